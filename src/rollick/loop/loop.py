"""The one loop, as pure functions of the run's whole state. It names no algorithm.

A driver calls the collector's `begin` once, and then its `collect` for each answer of the
environment, with the learner's `learn` whenever that leaves batches pending.
"""

import functools
from dataclasses import dataclass
from typing import Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from rollick.agents.base import Agent, AgentState, Decision
from rollick.buffers.base import Buffer
from rollick.core import Frame, Spec, Timestep, Transition
from rollick.loop.collect import Collector
from rollick.loop.extension import Extension
from rollick.loop.learn import Learner
from rollick.loop.reward_normaliser import RewardNormaliser
from rollick.loop.state import MetricSums, Purpose, RunState
from rollick.maths.counting import Clock, Count
from rollick.maths.keys import key_from
from rollick.maths.moments import USUAL_FLOOR, Moments, Sparsity
from rollick.maths.trees import firmly_typed
from rollick.networks.actuator import Actuator
from rollick.networks.observer import Observer
from rollick.networks.preprocessor import Preprocessor
from rollick.policy.model import Model


def learns_little(agent: Agent, spec: Spec, state: AgentState) -> bool:
    """Return True if one update is too little arithmetic to share between threads."""
    weights = sum(leaf.size for leaf in jax.tree.leaves(agent.policy_networks(state)))
    return not (spec.pictures or spec.lists) and weights * agent.batch_size < 3e6


class Collects(Protocol):
    """A driver collects through this, whether it is a `Collector` or a wrapper of one."""

    def begin(self, state: RunState, frame: Frame) -> RunState: ...

    def collect(self, state: RunState, timestep: Timestep) -> RunState: ...


@dataclass(frozen=True)
class Loop:
    agent: Agent
    spec: Spec
    buffer: Buffer
    category_sizes: tuple[int, ...]
    frames: int
    extensions: tuple[Extension, ...]
    # Then `learn` is never traced, since it may read its values, and names its metrics as it goes.
    is_debugged: bool = False
    actuator: Actuator | None = None

    @functools.cached_property
    def collector(self) -> Collects:
        return Collector(self.agent, self.spec, self.buffer, self.extensions)

    @functools.cached_property
    def learner(self) -> Learner:
        return Learner(self.agent, self.spec, self.buffer, self.extensions)

    @property
    def rewards(self) -> tuple[int, ...]:
        """Return the shape of one step's rewards, as the environments give them."""
        return self.spec.rewards

    def init(self, seeds: Array, frame: Frame) -> RunState:
        """Create a state of the right shape, from a frame of the right shape."""
        agent, spec, key = self.agent, self.spec, key_from(seeds[Purpose.INIT])
        networks = agent.init(spec, key)
        recurrent_part = agent.policy_networks(networks).recurrent_part
        observer = Observer.starting(self._create_preprocessor(frame), frame, recurrent_part)
        shapes = jax.eval_shape(
            lambda: agent.act(networks, observer.observation(), agent.carry(spec), Clock.at(), key)
        )
        decision: Decision = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), shapes)
        following = observer.preprocessor.reached_by(decision.action, frame)
        timestep = jax.tree.map(jnp.asarray, Timestep.blank(following, spec))
        example = self.complete(observer.transition(decision.action, timestep, decision.extras))
        state = RunState(
            seeds=seeds,
            clock=Clock.at(),
            rounds=Count.of(0),
            agent=networks,
            buffer=self.buffer.init(example, observer.preprocessor),
            observer=observer,
            decision=decision,
            reward_normaliser=RewardNormaliser.empty(spec, agent.largest_return is not None)
            if agent.normalise_rewards
            else None,
            pending_batches=jnp.int32(0),
            metric_sums=MetricSums.empty(()),
            extensions={},
        )
        state = self.start_extensions(state)
        if self.is_debugged:
            return state
        return state._replace(metric_sums=self.learner.empty_sums(firmly_typed(state)))

    def complete(self, transition: Transition[Frame]) -> Transition[Frame]:
        """Give a transition that the extensions have not seen the form of one that they have."""
        for each in self.extensions:
            transition = each.on_example(transition)
        return transition

    def start_extensions(self, state: RunState) -> RunState:
        return state._replace(extensions={x.name: x.init(state) for x in self.extensions})

    def _create_preprocessor(self, frame: Frame) -> Preprocessor:
        moments = sparsity = None
        if self.agent.normalise_observations and frame.numbers is not None:
            moments = Moments.empty(frame.numbers.shape[1:], apart=self.spec.owners is not None)
            if self.agent.sparse_observations:
                sparsity = Sparsity.empty(frame.numbers.shape[1:])
        floor, of_items = self.agent.variance_floor, None
        if self.agent.normalise_observations and self.spec.lists:
            of_items = tuple(
                Moments.empty((x.width,)) if x.width else None for x in self.spec.lists
            )
        own_floor = floor if (moments or of_items) and floor != USUAL_FLOOR else None
        sizes = self.category_sizes
        changes = moments if self.agent.frame_changes and self.frames > 1 else None
        return Preprocessor(
            moments, sizes, self.frames, own_floor, of_items, sparsity, self.actuator, changes
        )

    def learns_little(self, state: RunState) -> bool:
        return learns_little(self.agent, self.spec, state.agent)

    def metrics(self, state: RunState) -> dict[str, float]:
        """Return all the metrics of learning for one line of the log."""
        metrics = state.metric_sums.means() | self.buffer.report(state.buffer)
        metrics |= self.agent.report(state.agent)
        for each in self.extensions:
            metrics |= each.metrics(state.extensions[each.name])
        return metrics

    def model(self, state: RunState) -> Model:
        """Copy the policy's arrays, so that later updates in place leave them alone."""
        scale = np.asarray(self.learner.reward_scale(state), np.float32)
        networks = self.agent.policy_networks(state.agent)
        return jax.tree.map(np.array, Model(state.observer.preprocessor, networks, scale))  # type: ignore[arg-type]
