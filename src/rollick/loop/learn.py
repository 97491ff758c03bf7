"""The half of the loop that learns from the buffer. It needs no environment."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
from jaxtyping import Array

from rollick.agents.base import Agent, Learned
from rollick.buffers.base import Buffer
from rollick.core import Spec
from rollick.loop.state import MetricSums, Purpose, RunState
from rollick.maths.sharding import whole


@dataclass(frozen=True)
class Learner:
    agent: Agent
    spec: Spec
    buffer: Buffer

    def learn(self, state: RunState, batches: Array) -> RunState:
        """Learn from `batches` of those pending. How they are split over calls changes nothing."""
        reward_scale = self.reward_scale(state)

        def once(_: Array, carry: tuple[Any, ...]) -> tuple[Any, ...]:
            agent, buffer, updates, metric_sums, guide = carry
            clock = state.clock._replace(updates=updates)
            now = state._replace(agent=agent, buffer=buffer, clock=clock)
            learned, batch, origin = self._update(now, reward_scale)
            agent = learned.state
            if guide:
                guide, agent = guide.pulling(self.agent, agent, batch, clock)
            buffer = self.buffer.update_priorities(buffer, *whole((origin, learned.errors)))
            updates = updates.plus(self.agent.updates_per_batch(self.spec))
            return whole((agent, buffer, updates, metric_sums.plus(learned.metrics), guide))

        carry = state.agent, state.buffer, state.clock.updates, state.metric_sums, state.guide
        agent, buffer, updates, metric_sums, guide = jax.lax.fori_loop(0, batches, once, carry)
        return state._replace(
            agent=agent,
            buffer=buffer,
            clock=state.clock._replace(updates=updates),
            pending_batches=state.pending_batches - batches,
            metric_sums=metric_sums,
            guide=guide,
        )

    def _update(self, state: RunState, reward_scale: Any) -> tuple[Learned, Any, Any]:
        """Also gives the batch, and where in the buffer it came from."""
        clock, preprocessor = state.clock, state.observer.preprocessor
        keys = (state.key(purpose, clock.updates) for purpose in (Purpose.SAMPLE, Purpose.LEARN))
        prices = None
        if lagrangian := state.lagrangian:
            prices = lagrangian.cost_scale(reward_scale), lagrangian.multiplier
        return self._traced_once(
            state.agent, state.buffer, preprocessor, clock, reward_scale, prices, *keys
        )

    @functools.cached_property
    def _traced_once(self) -> Callable[..., tuple[Learned, Any, Any]]:
        """Tracing it takes as long as a short run does, and `empty_sums` needs it too."""

        def update(agent: Any, buffer: Any, preprocessor: Any, clock: Any, *rest: Any) -> Any:
            reward_scale, prices, sample_key, key = rest
            batch, origin = self.buffer.sample(buffer, preprocessor, clock, sample_key)
            if prices:
                batch = batch._replace(cost=prices[0] * batch.cost, multiplier=prices[1])
            return self.agent.learn(agent, batch.scaled(reward_scale), clock, key), batch, origin

        return jax.jit(update, inline=True)

    def empty_sums(self, state: RunState) -> MetricSums:
        learned = jax.eval_shape(lambda: self._update(state, self.reward_scale(state))[0])
        return MetricSums.empty(learned.metrics)

    def reward_scale(self, state: RunState) -> Any:
        normaliser = state.reward_normaliser
        return self.agent.reward_scale / (
            normaliser.size(self.agent.largest_return) if normaliser else 1
        )
