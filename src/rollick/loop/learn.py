"""The half of the loop that learns from the buffer. It needs no environment."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
from jaxtyping import Array, PyTree

from rollick.agents.base import UPDATES_MADE, Agent, AgentState, Experience, Learned
from rollick.agents.common.extra_losses import learn_from
from rollick.buffers.base import Buffer, BufferState
from rollick.core import Spec
from rollick.loop.extension import Extension
from rollick.loop.state import ExtensionStates, MetricSums, Purpose, RunState
from rollick.maths.counting import Clock, Count
from rollick.maths.sharding import replicate
from rollick.networks.preprocessor import Preprocessor

# All that learning changes.
Carry = tuple[AgentState, BufferState, Count, MetricSums, ExtensionStates]


class Update(NamedTuple):
    learned: Learned
    batch: Experience
    origin: PyTree  # where in the buffer the batch came from


@dataclass(frozen=True)
class Learner:
    agent: Agent
    spec: Spec
    buffer: Buffer
    extensions: tuple[Extension, ...]

    def learn(self, state: RunState, batches: Array) -> RunState:
        """Learn from `batches` of those pending. How they are split over calls changes nothing."""
        reward_scale = self.reward_scale(state)

        def with_carry(carry: Carry) -> RunState:
            agent, buffer, updates, metric_sums, extensions = carry
            return state._replace(
                agent=agent,
                buffer=buffer,
                clock=state.clock._replace(updates=updates),
                metric_sums=metric_sums,
                extensions=extensions,
            )

        def learn_once(_: Array, carry: Carry) -> Carry:
            run = with_carry(carry)
            learned, batch, origin = self._update(run, reward_scale)
            agent, own = learned.state, dict(run.extensions)
            for each in self.extensions:
                updated = run._replace(agent=agent)
                own[each.name], agent = each.on_update(own[each.name], updated, batch)
            buffer = self.buffer.update_priorities(run.buffer, *replicate((origin, learned.errors)))
            made = learned.metrics.get(UPDATES_MADE, self.agent.updates_per_batch(self.spec))
            updates = run.clock.updates.plus(made)
            return replicate((agent, buffer, updates, run.metric_sums.plus(learned.metrics), own))

        carry = state.agent, state.buffer, state.clock.updates, state.metric_sums, state.extensions
        carry = jax.lax.fori_loop(0, batches, learn_once, carry)
        return with_carry(carry)._replace(pending_batches=state.pending_batches - batches)

    def _update(self, state: RunState, reward_scale: Array | float) -> Update:
        clock, preprocessor = state.clock, state.observer.preprocessor
        keys = (state.key(purpose, clock.updates) for purpose in (Purpose.SAMPLE, Purpose.LEARN))
        return self._traced_update(
            state.agent, state.buffer, state.extensions, preprocessor, clock, reward_scale, *keys
        )

    @functools.cached_property
    def _traced_update(self) -> Callable[..., Update]:
        """The update is traced once for all callers, since that takes as long as a short run."""

        def update(
            agent: AgentState,
            buffer: BufferState,
            own: ExtensionStates,
            preprocessor: Preprocessor,
            clock: Clock,
            reward_scale: Array,
            sample_key: Array,
            key: Array,
        ) -> Update:
            batch, origin = self.buffer.sample(buffer, preprocessor, clock, sample_key)
            for each in self.extensions:
                batch = each.on_batch(own[each.name], batch, reward_scale)
            learned = learn_from(self.agent, agent, batch.scaled(reward_scale), clock, key)
            return Update(learned, batch, origin)

        return jax.jit(update, inline=True)

    def empty_sums(self, state: RunState) -> MetricSums:
        learned = jax.eval_shape(lambda: self._update(state, self.reward_scale(state)).learned)
        return MetricSums.empty(learned.metrics)

    def reward_scale(self, state: RunState) -> Array | float:
        normaliser = state.reward_normaliser
        return self.agent.reward_scale / (
            normaliser.size(self.agent.largest_return) if normaliser else 1
        )
