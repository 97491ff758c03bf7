"""The half of the loop that acts, and stores what comes of it.

The next action is chosen before any learning, so that the environment can take it meanwhile.
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array

from rollick.agents.base import Agent, Decision
from rollick.buffers.base import Buffer
from rollick.core import Frame, Spec, Timestep
from rollick.loop.random_actions import Hold, at_rate
from rollick.loop.state import Purpose, RunState
from rollick.maths.noise import uniform_action
from rollick.maths.sharding import spread_off_cpu
from rollick.maths.trees import where_env
from rollick.networks.observer import Observer


@dataclass(frozen=True)
class Collector:
    agent: Agent
    spec: Spec
    buffer: Buffer
    limits: tuple[float, ...] = ()

    def begin(self, state: RunState, frame: Frame) -> RunState:
        """Start a new episode in every environment, cutting short any that was in progress."""
        everywhere = jnp.ones(self.spec.num_envs, bool)
        state = state._replace(
            buffer=self.buffer.cut(state.buffer),
            agent=self.agent.after_interruption(state.agent),
            lagrangian=state.lagrangian and state.lagrangian.restarted(),
        )
        observer = state.observer.after(frame, ~everywhere, frame, everywhere)
        return self._choose(state, observer, everywhere, everywhere)

    def collect(self, state: RunState, timestep: Timestep) -> RunState:
        """Store what the last actions led to, and choose the next."""
        return self.record(state.counting(timestep), timestep, timestep.valid | timestep.first)

    def record(self, state: RunState, timestep: Timestep, new: Array) -> RunState:
        """The same, once the clock has moved on. `new` flags those with a frame to act on."""
        valid, first, observer, clock = timestep.valid, timestep.first, state.observer, state.clock
        transition = observer.transition(state.decision.action, timestep, state.decision.extras)
        if lagrangian := state.lagrangian:
            if self.buffer.is_on_policy:
                # A greedy action is no sample of the policy, which is what a rollout is of.
                transition = transition._replace(valid=valid & ~lagrangian.is_greedy)
            lagrangian = lagrangian.after(timestep, self.limits, self.agent.gamma, clock)
        buffer, due = self.buffer.add(state.buffer, transition, observer.preprocessor, clock)
        key = jax.random.fold_in(state.key(Purpose.INIT, state.rounds), 1)
        if normaliser := state.reward_normaliser:
            rewarded = self.spec.rewarded(valid, observer.stack)
            normaliser = normaliser.after(timestep.reward, self.agent.gamma, valid, rewarded)
        state = state._replace(
            agent=self.agent.observe(state.agent, timestep, key),
            buffer=buffer,
            reward_normaliser=normaliser,
            lagrangian=lagrangian,
            pending_batches=state.pending_batches + due,
        )
        observer = observer.after(timestep.next_frame, valid, timestep.first_frame, first)
        return self._choose(state, observer, first, new)

    def _choose(self, state: RunState, observer: Observer, first: Array, new: Array) -> RunState:
        """`first` flags the environments that begin an episode, and `new` any with a new frame."""
        agent, key = self.agent, state.key(Purpose.ACT, state.rounds)
        observer = observer.counting(self.spec.observed(new, observer.stack))
        observation = spread_off_cpu(observer.observation())
        carry = where_env(first, agent.carry(self.spec), state.decision.carry)
        chosen = agent.act(state.agent, observation, carry, state.clock, key)
        action, hold = self._or_random(state, chosen.action, observation.mask, first)
        networks = agent.policy_networks(state.agent)
        if state.lagrangian:
            best = networks.actor.distribution(networks.torso(observation), observation.mask).mode()
            is_greedy = state.lagrangian.is_greedy & (state.clock.steps.capped() >= agent.warm_up())
            action = where_env(is_greedy, best, action)
        return state._replace(
            rounds=state.rounds.plus(1),
            observer=observer.having_seen(observation, networks.recurrent_part),
            decision=_where_new(new, chosen._replace(action=action), state.decision),
            hold=where_env(new, hold, state.hold),
            reward_normaliser=state.reward_normaliser and state.reward_normaliser.restarted(first),
        )

    def _or_random(
        self, state: RunState, action: Array, mask: Array | None, first: Array
    ) -> tuple[Array, Hold | None]:
        agent, spec, clock, hold = self.agent, self.spec, state.clock, state.hold
        warm_up, rate = agent.warm_up(), agent.exploration_rate()
        if not (warm_up or rate):
            return action, hold
        key, instead = state.key(Purpose.WARM_UP, state.rounds), clock.steps.capped() < warm_up
        if hold:
            share = jnp.where(instead, 1.0, clock.read(rate))
            hold = hold.after(first, share, agent.longest_hold(), key)
            return jnp.where(hold.left[:, None] > 0, hold.action(spec, mask), action), hold
        if rate:
            instead |= at_rate(spec, clock.read(rate), key)
        random = uniform_action(spec.actions, spec.num_envs, mask, key)
        return jnp.where(instead, random, action), None


def _where_new(new: Array, chosen: Decision, before: Decision) -> Decision:
    """An environment with no new frame is still carrying out its last action, but hears orders."""
    held = where_env(new, chosen._replace(orders=None), before._replace(orders=None))
    return held._replace(orders=chosen.orders)
