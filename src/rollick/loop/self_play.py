"""The loop of a game that the learner plays against itself and its pool.

Each chair at each game is a lane, and to the agent a lane is an ordinary environment. Its step
begins with its move, and ends at its next turn or the game's end, with every reward in between.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from rollick.agents.common.search import Lookahead, Rules
from rollick.core import CUT, GONE, PLAYING, Frame, Timestep
from rollick.loop.collect import Collector
from rollick.loop.loop import Loop
from rollick.loop.pool import Pool
from rollick.loop.state import Purpose, RunState
from rollick.maths.noise import uniform_action
from rollick.maths.trees import Tree, where_env
from rollick.networks.heads import PolicyNetworks
from rollick.policy.model import Model
from rollick.schedules import Schedule
from rollick.spaces.games import Seating

# Folded into the key for acting, past any number that an agent would fold in.
SHIFT, KEEP, REPLY, SLIP, BLUNDER, SEARCH = range(2**29, 2**29 + 6)


class Lanes(NamedTuple):
    shift: Array  # [game] the seat of its first chair
    has_moved: Array  # [lane] and is waiting for what comes of it
    earned: Array  # [lane] since that move

    def after(
        self, step: Timestep, shift: Array, seating: Seating
    ) -> tuple["Lanes", Timestep, Array]:
        """Turn the games' timestep into the lanes', and flag the lanes that are now to move.

        `shift` is for the games that begin.
        """
        game, shift = seating.places[0], jnp.where(step.first, shift, self.shift)
        status = seating.own(step.next_frame.status, self.shift)
        earned = self.earned + self.has_moved * seating.own(step.reward, self.shift)
        terminated = self.has_moved & (step.terminated[game] | (status == GONE))
        truncated = self.has_moved & ~terminated & (step.truncated[game] | (status == CUT))
        # A player whose game is cut while it waits has no next frame, so that move is not learned.
        valid = terminated | (self.has_moved & ((status == PLAYING) | (status == CUT)))
        now = where_env(step.first, step.first_frame, step.next_frame)
        to_move = seating.own(now.status, shift) == PLAYING
        goes_on = self.has_moved & ~terminated & ~truncated
        own = Timestep(
            next_frame=seating.frames(step.next_frame, self.shift, jnp),
            reward=valid * earned,
            terminated=terminated,
            truncated=truncated,
            valid=valid,
            finished=terminated | truncated,
            first=to_move & ~goes_on,
            first_frame=seating.frames(now, shift, jnp),
        )
        return Lanes(shift, goes_on | to_move, (goes_on & ~valid) * earned), own, to_move


class GameState(NamedTuple):
    lanes: Lanes
    pool: Pool | None
    action: Array  # [game, column] of every seat. Only those who are to move are heard.


@dataclass(frozen=True)
class SelfPlay:
    """Self-play wraps a `Collector`, and hands the learner's lanes on to it."""

    collector: Collector
    seating: Seating
    pool_epsilon: Schedule
    look_ahead: Callable[[RunState], Lookahead] | None

    def begin(self, state: RunState, frame: Frame) -> RunState:
        seating, shift = self.seating, self._shift(state)
        to_move, frame = (
            seating.own(frame.status, shift) == PLAYING,
            seating.frames(frame, shift, jnp),
        )
        state = self.collector.begin(state, self.learners(frame))
        lanes = Lanes(shift, to_move, jnp.zeros(len(to_move), jnp.float32))
        return self._add_replies(state, lanes, frame, to_move, to_move)

    def collect(self, state: RunState, timestep: Timestep) -> RunState:
        lanes, own, to_move = state.game.lanes.after(timestep, self._shift(state), self.seating)
        new, memory = self.learners(to_move), state.observer.memory
        state = self.collector.record(state.counting(timestep), self.learners(own), new)
        # Waiting is no break in a player's sequence, which its memory learns along.
        observer = state.observer._replace(memory=where_env(new, state.observer.memory, memory))
        state = state._replace(observer=observer)
        return self._add_replies(state, lanes, own.first_frame, own.first, to_move)

    def _add_replies(
        self, state: RunState, lanes: Lanes, frame: Frame, first: Array, to_move: Array
    ) -> RunState:
        """Add the pool's moves to the learner's."""
        if self.look_ahead:
            state = self._plan(state, self.look_ahead(state), self.learners(to_move))
        pool, action = state.game.pool, state.observer.applied(state.decision.action)
        if pool:
            frame, first, to_move = self.opponents((frame, first, to_move))
            pool = pool.offered(self.latest(state), state.rounds, self._key(state, KEEP))
            pool, reply = pool.act(frame, first, to_move, self._key(state, REPLY))
            if self.pool_epsilon:
                draws = jax.random.uniform(self._key(state, SLIP), first.shape)
                actions, key = self.collector.spec.actions, self._key(state, BLUNDER)
                blunder = uniform_action(actions, len(first), frame.mask, key)
                reply = where_env(draws < state.clock.read(self.pool_epsilon), blunder, reply)
            action = jnp.concatenate([action, reply])
        action = self.seating.joined(action, lanes.shift, jnp)
        return state._replace(game=GameState(lanes, pool, action))

    def _plan(self, state: RunState, lookahead: Lookahead, to_move: Array) -> RunState:
        """There is one search for each game, whoever's turn it is there."""
        plan = self.collector.agent.plan(state.agent, lookahead, self._key(state, SEARCH))
        own = jax.tree.map(lambda x: x[self.learners(self.seating.places[0])], plan)
        return state._replace(decision=where_env(to_move, own, state.decision))

    def latest(self, state: RunState) -> Model:
        networks = self.collector.agent.policy_networks(state.agent)
        acting = PolicyNetworks(networks.torso, networks.actor)
        return Model(state.observer.preprocessor, acting, jnp.float32(1))

    def learners(self, by_lane: Tree) -> Tree:
        return jax.tree.map(lambda x: x[: self.seating.learners], by_lane)

    def opponents(self, by_lane: Tree) -> Tree:
        return jax.tree.map(lambda x: x[self.seating.learners :], by_lane)

    def _shift(self, state: RunState) -> Array:
        seating = self.seating
        return jax.random.randint(self._key(state, SHIFT), (seating.games,), 0, seating.players)

    def _key(self, state: RunState, use: int) -> Array:
        return jax.random.fold_in(state.key(Purpose.ACT, state.rounds), use)


@dataclass(frozen=True, kw_only=True)
class GameLoop(Loop):
    seating: Seating
    pool_epsilon: Schedule
    rules: Rules | None  # of a JAX game, for an agent that plans

    @functools.cached_property
    def collector(self) -> SelfPlay:
        ordinary = Collector(self.agent, self.spec, self.buffer, self.extensions)
        return SelfPlay(
            ordinary, self.seating, self.pool_epsilon, self._look_ahead if self.rules else None
        )

    def _look_ahead(self, state: RunState) -> Lookahead:
        assert self.rules
        layout, scale = self.seating.codec.seat.observations, self.learner.reward_scale(state)
        positions = state.env.state.position
        return Lookahead(self.rules, positions, layout, state.observer.preprocessor, scale)

    @property
    def rewards(self) -> tuple[int, ...]:
        return self.seating.games, self.seating.players

    def init(self, seeds: Array, frame: Frame) -> RunState:
        seating, play, pool = self.seating, self.collector, None
        shift, count = jnp.zeros(seating.games, jnp.int32), seating.lanes.size
        frame = seating.frames(jax.tree.map(jnp.asarray, frame), shift, jnp)
        state = super().init(seeds, play.learners(frame))
        if seating.pool_size:
            pool = Pool.of(play.latest(state), seating.pool_size, play.opponents(frame))
        lanes = Lanes(shift, jnp.zeros(count, bool), jnp.zeros(count, jnp.float32))
        own = state.decision.action
        action = jnp.zeros((seating.games, seating.players * own.shape[1]), own.dtype)
        return state._replace(game=GameState(lanes, pool, action))
