"""The one loop, as pure functions of the run's whole state. It names no algorithm.

A driver calls `begin` once, and then `step` for each answer of the environment, with `learn`
whenever `step` leaves batches owed. The next action is chosen before that learning, so that the
environment can take it while the update runs.
"""

import enum
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from rollick.agents.base import Agent, Decision
from rollick.core import PLAYING, Frame, Spec, Timestep, Transition
from rollick.maths.counting import Clock, Count
from rollick.maths.keys import key_from
from rollick.maths.moments import Moments
from rollick.maths.noise import uniform_action
from rollick.nets.memory import Recall
from rollick.nets.perception import Perception, per_copy
from rollick.policy.policy import Model
from rollick.replay import Experience
from rollick.training.return_scale import ReturnScale

MOST_METRICS, MOST_BY_MEMBER = 31, 4


class Purpose(enum.IntEnum):
    """Each use of randomness has its own stream, so that adding one disturbs no other."""

    INIT, ACT, WARM_UP, SAMPLE, LEARN, ENV_STEP, ENV_RESET, EVALUATE = range(8)


def seeds_from(seed: int) -> np.ndarray:
    return np.random.SeedSequence(seed).generate_state(2 * len(Purpose)).reshape(-1, 2)


class Remembering(NamedTuple):
    before: Recall  # the frame that each copy sees now
    after: Array  # the carry once it has

    def recall(self, first: Array, new: Array) -> Recall:
        """What is remembered before the next frame. With no new one, nothing has moved on."""
        held = per_copy(new, self.after, self.before.carry)
        return Recall(per_copy(first, jnp.zeros_like(held), held), first | ~new)

    @property
    def around_step(self) -> tuple[Recall, Recall]:
        return self.before, Recall(self.after, jnp.zeros_like(self.before.restart))


class RunState(NamedTuple):
    seeds: Array
    clock: Clock
    rounds: Count  # actions chosen for each copy
    agent: Any
    experience: Any
    perception: Perception
    return_scale: ReturnScale | None
    stack: Frame  # what each copy sees now
    decision: Decision  # and what it is about to do
    owed: Array  # batches still to be learned from
    tally: Array  # batches learned from since the last log line, then each metric's sum
    env: Any = None  # a compiled environment's state
    memory: Remembering | None = None

    def key(self, purpose: Purpose, count: Count) -> Array:
        return key_from(self.seeds[purpose] ^ count.words)


def _playing(stack: Any) -> Array:
    return stack.status[:, -1] == PLAYING


@dataclass(frozen=True)
class Loop:
    agent: Agent
    spec: Spec
    experience: Experience
    category_sizes: tuple[int, ...]
    frames: int
    owners: tuple[int, ...] | None = None  # in a team, the member whose each number is, or -1
    metric_names: list[str] = field(default_factory=list)  # filled in when `learn` is traced

    def init(self, seeds: Array, frame: Frame) -> RunState:
        """A state of the right shape. `begin` gives it its first observation."""
        agent, copies = self.agent, self.spec.copies
        normalised = agent.normalise_observations and frame.numbers is not None
        shape, team = np.shape(frame.numbers)[1:], self.spec.team  # type: ignore[arg-type]
        moments = Moments.empty(shape, apart=self.owners is not None) if normalised else None
        perception = Perception(moments, self.category_sizes, self.frames)
        zeros, no = jnp.zeros(self.spec.rewards, jnp.float32), jnp.zeros(copies, bool)
        metrics = MOST_METRICS + (MOST_BY_MEMBER * len(team.members) if team else 0)
        state = RunState(
            seeds=seeds,
            clock=Clock.at(),
            rounds=Count.of(0),
            agent=None,
            experience=None,
            perception=perception,
            return_scale=ReturnScale.empty(self.spec) if agent.normalise_rewards else None,
            stack=perception.filled(frame),
            decision=Decision(zeros, agent.carry(self.spec)),
            owed=jnp.int32(0),
            tally=jnp.zeros(1 + metrics, jnp.float32),
        )
        state = state._replace(agent=agent.init(self.spec, state.key(Purpose.INIT, state.rounds)))
        seen, key = perception(state.stack), state.key(Purpose.ACT, state.rounds)
        if (blank := agent.behaviour(state.agent).keeper.blank(copies)) is not None:
            seen = seen._replace(memory=Recall(blank, ~no))
            state = state._replace(memory=Remembering(seen.memory, blank))
        shapes = jax.eval_shape(
            lambda: agent.act(state.agent, seen, state.decision.carry, state.clock, key)
        )
        decision = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), shapes)
        stack, kept = state.stack, (decision.extras, state.memory and state.memory.around_step)
        example = Transition(stack, decision.action, zeros, stack, no, no, no, *kept)
        experience = self.experience.init(example, perception)
        return state._replace(decision=decision, experience=experience)

    def begin(self, state: RunState, frame: Frame) -> RunState:
        """Start a new episode in every copy, cutting short any that was in progress."""
        everywhere = jnp.ones(self.spec.copies, bool)
        experience = self.experience.cut(state.experience)
        state = state._replace(experience=experience, agent=self.agent.interrupted(state.agent))
        return self._choose(state, state.perception.filled(frame), everywhere, everywhere)

    def step(self, state: RunState, timestep: Timestep) -> RunState:
        """Record what the last actions led to, and choose the next."""
        valid, perception = timestep.valid, state.perception
        clock = state.clock._replace(
            steps=state.clock.steps.plus(valid.sum()),
            episodes=state.clock.episodes.plus(timestep.finished.sum()),
        )
        transition = Transition(
            observation=state.stack,
            action=state.decision.action,
            reward=timestep.reward,
            next_observation=perception.pushed(state.stack, timestep.next_frame),
            terminated=timestep.terminated,
            truncated=timestep.truncated,
            valid=valid,
            extras=state.decision.extras,
            memory=state.memory and state.memory.around_step,
        )
        experience, due = self.experience.add(state.experience, transition, perception, clock)
        key = jax.random.fold_in(state.key(Purpose.INIT, state.rounds), 1)
        agent = self.agent.observe(state.agent, timestep, key)
        state = state._replace(
            clock=clock, agent=agent, experience=experience, owed=state.owed + due
        )
        if scale := state.return_scale:
            paid = valid[:, None] & _playing(state.stack) if self.spec.team else valid
            scale = scale.after(timestep.reward, self.agent.gamma, valid, paid)
            state = state._replace(return_scale=scale)
        stack = per_copy(valid, transition.next_observation, state.stack)
        stack = per_copy(timestep.first, perception.filled(timestep.first_frame), stack)
        return self._choose(state, stack, timestep.first, valid | timestep.first)

    def _choose(self, state: RunState, stack: Frame, first: Array, new: Array) -> RunState:
        """`first` flags the copies that begin an episode, and `new` those that see a new frame."""
        agent, memory = self.agent, state.memory
        perception = state.perception.including(stack, self._counted(stack, new))
        seen = perception(stack)
        if memory:
            seen = seen._replace(memory=memory.recall(first, new))
            memory = Remembering(seen.memory, agent.behaviour(state.agent).keeper.remembered(seen))
        carry = per_copy(first, agent.carry(self.spec), state.decision.carry)
        key = state.key(Purpose.ACT, state.rounds)
        decision = agent.act(state.agent, seen, carry, state.clock, key)
        decision = decision._replace(action=self._or_random(state, decision.action, seen.mask))
        if not agent.gives_orders:
            # A copy with no new frame is still carrying out what was decided before.
            decision = per_copy(new, decision, state.decision)
        return state._replace(
            rounds=state.rounds.plus(1),
            perception=perception,
            return_scale=state.return_scale and state.return_scale.restarted(first),
            stack=stack,
            decision=decision,
            memory=memory,
        )

    def _counted(self, stack: Frame, new: Array) -> Array:
        """What the normaliser takes in: new frames, without the numbers of absent members."""
        if self.owners is None:
            return new
        present = jnp.pad(_playing(stack), ((0, 0), (0, 1)), constant_values=True)
        return new[:, None] & present[:, np.array(self.owners, int)]

    def _or_random(self, state: RunState, action: Array, mask: Array | None) -> Array:
        """A uniform action instead, during the agent's warm-up and whenever it slips."""
        warm_up, slips = self.agent.warm_up(), self.agent.slips()
        if not (warm_up or slips):
            return action
        key = state.key(Purpose.WARM_UP, state.rounds)
        instead = state.clock.steps.capped() < warm_up
        if slips:
            draws = jax.random.uniform(jax.random.fold_in(key, 1), (self.spec.copies, 1))
            instead |= draws < state.clock.read(slips)
        random = uniform_action(self.spec.actions, self.spec.copies, mask, key)
        return jnp.where(instead, random, action)

    def learn(self, state: RunState, batches: Array) -> RunState:
        """Learn from `batches` of those owed. How they are split over calls changes nothing."""
        reward_scale = self.reward_scale(state)

        def once(_: Array, carry: tuple[Any, Any, Count, Array]) -> tuple[Any, Any, Count, Array]:
            agent_state, experience, updates, tally = carry
            clock, key = state.clock._replace(updates=updates), state.key(Purpose.SAMPLE, updates)
            batch, origin = self.experience.sample(experience, state.perception, clock, key)
            batch = batch.scaled(reward_scale)
            learned = self.agent.learn(agent_state, batch, clock, state.key(Purpose.LEARN, updates))
            self.metric_names[:] = sorted(learned.metrics)
            row = jnp.array(
                [1.0, *(learned.metrics[name] for name in self.metric_names)], jnp.float32
            )
            return (
                learned.state,
                self.experience.rank(experience, origin, learned.errors),
                updates.plus(self.agent.updates_per_batch(self.spec)),
                tally + jnp.pad(row, (0, len(tally) - len(row))),
            )

        carry = state.agent, state.experience, state.clock.updates, state.tally
        agent_state, experience, updates, tally = jax.lax.fori_loop(0, batches, once, carry)
        return state._replace(
            agent=agent_state,
            experience=experience,
            clock=state.clock._replace(updates=updates),
            owed=state.owed - batches,
            tally=tally,
        )

    def learns_little(self, state: RunState) -> bool:
        """Whether one update is too little arithmetic to be worth sharing between threads."""
        weights = sum(leaf.size for leaf in jax.tree.leaves(self.agent.behaviour(state.agent)))
        return not self.spec.pictures and weights * self.agent.batch_size < 1e6

    def reward_scale(self, state: RunState) -> Any:
        return self.agent.reward_scale / (state.return_scale.size if state.return_scale else 1)

    def model(self, state: RunState) -> Model:
        """A copy of the policy's arrays, which later updates in place leave alone."""
        scale: Any = np.asarray(self.reward_scale(state), np.float32)
        return jax.tree.map(
            np.array, Model(state.perception, self.agent.behaviour(state.agent), scale)
        )
