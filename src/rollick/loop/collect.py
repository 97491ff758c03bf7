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
from rollick.loop.extension import Extension, Turn
from rollick.loop.state import Purpose, RunState
from rollick.maths.returns import discount_over
from rollick.maths.sharding import shard_off_cpu
from rollick.maths.trees import where_env
from rollick.networks.observer import Observer


@dataclass(frozen=True)
class Collector:
    agent: Agent
    spec: Spec
    buffer: Buffer
    extensions: tuple[Extension, ...]

    def begin(self, state: RunState, frame: Frame) -> RunState:
        """Start a new episode in every environment, cutting short any that was in progress."""
        everywhere = jnp.ones(self.spec.num_envs, bool)
        state = state._replace(
            buffer=self.buffer.cut(state.buffer),
            agent=self.agent.after_interruption(state.agent),
            extensions={
                x.name: x.on_interruption(state.extensions[x.name]) for x in self.extensions
            },
        )
        observer = state.observer.after(frame, ~everywhere, frame, everywhere)
        return self._choose(state, observer, everywhere, everywhere)

    def collect(self, state: RunState, timestep: Timestep) -> RunState:
        """Store what the last actions led to, and choose the next."""
        return self.record(state.counting(timestep), timestep, timestep.valid | timestep.first)

    def record(self, state: RunState, timestep: Timestep, new: Array) -> RunState:
        """Collect a step that the clock has counted. `new` flags those with a frame to act on."""
        valid, first, observer, clock = timestep.valid, timestep.first, state.observer, state.clock
        taken = observer.applied(state.decision.action)
        next_frame = observer.preprocessor.reached_by(taken, timestep.next_frame)
        timestep = timestep._replace(next_frame=next_frame)
        transition = observer.transition(state.decision.action, timestep, state.decision.extras)
        own = dict(state.extensions)
        for each in self.extensions:
            own[each.name], transition = each.on_step(own[each.name], state, timestep, transition)
        buffer, due = self.buffer.add(state.buffer, transition, observer.preprocessor, clock)
        key = jax.random.fold_in(state.key(Purpose.INIT, state.rounds), 1)
        if normaliser := state.reward_normaliser:
            rewarded = self.spec.rewarded(valid, observer.stack)
            discount = discount_over(timestep.duration, self.agent.gamma)
            normaliser = normaliser.after(timestep.reward, discount, valid, rewarded)
        agent = self.agent.observe(state.agent, timestep, key)
        state = state._replace(
            agent=agent,
            buffer=buffer,
            reward_normaliser=normaliser,
            extensions=own,
            pending_batches=state.pending_batches + due + self.agent.batches_due(agent),
        )
        observer = observer.after(timestep.next_frame, valid, timestep.first_frame, first)
        return self._choose(state, observer, first, new)

    def _choose(self, state: RunState, observer: Observer, first: Array, new: Array) -> RunState:
        """Choose actions. `first` flags where an episode begins, and `new` any new frame."""
        agent, key = self.agent, state.key(Purpose.ACT, state.rounds)
        observer = observer.counting(self.spec.observed(new, observer.stack))
        observation = shard_off_cpu(observer.observation())
        carry = where_env(first, agent.carry(self.spec), state.decision.carry)
        chosen = agent.act(state.agent, observation, carry, state.clock, key)
        turn = Turn(observation, first, new, observer.frame)
        action, own = chosen.action, dict(state.extensions)
        for each in self.extensions:
            own[each.name], action = each.on_action(own[each.name], state, turn, action)
        recurrent_part = agent.policy_networks(state.agent).recurrent_part
        return state._replace(
            rounds=state.rounds.plus(1),
            observer=observer.having_seen(observation, recurrent_part),
            decision=_where_new(new, chosen._replace(action=action), state.decision),
            extensions=own,
            reward_normaliser=state.reward_normaliser and state.reward_normaliser.restart(first),
        )


def _where_new(new: Array, chosen: Decision, before: Decision) -> Decision:
    """An environment with no new frame is still carrying out its last action, but hears orders."""
    held = where_env(new, chosen._replace(orders=None), before._replace(orders=None))
    return held._replace(orders=chosen.orders)
