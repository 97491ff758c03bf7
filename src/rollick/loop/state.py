"""The whole state of a run, as one pytree. A checkpoint is that tree."""

import enum
from collections.abc import Iterable
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from rollick.agents.base import AgentState, Decision, Metrics
from rollick.buffers.base import BufferState
from rollick.core import Timestep
from rollick.loop.reward_normaliser import RewardNormaliser
from rollick.maths.counting import Clock, Count
from rollick.maths.keys import key_from
from rollick.networks.observer import Observer

ExtensionStates = dict[str, PyTree]  # each `Extension`'s own, by its name


class Purpose(enum.IntEnum):
    """Each use of randomness has its own stream, so that adding one disturbs no other.

    A checkpoint holds a seed for each, by position. Derive any new stream with `fold_in`.
    """

    INIT, ACT, WARM_UP, SAMPLE, LEARN, ENV_STEP, ENV_RESET, EVALUATE = range(8)


def seeds_from(seed: int) -> np.ndarray:
    return np.random.SeedSequence(seed).generate_state(2 * len(Purpose)).reshape(-1, 2)


class MetricSums(eqx.Module):
    """These are the sums of what `learn` has reported since the last line of the log."""

    values: Array  # the number of batches, and then each metric's sum
    names: tuple[str, ...] = eqx.field(static=True)

    @staticmethod
    def empty(names: Iterable[str]) -> "MetricSums":
        names = tuple(sorted(names))
        return MetricSums(jnp.zeros(1 + len(names), jnp.float32), names)

    def plus(self, metrics: Metrics) -> "MetricSums":
        if metrics and not self.names:
            return MetricSums.empty(metrics).plus(metrics)
        row = jnp.array([1.0, *(metrics[name] for name in self.names)], jnp.float32)
        return MetricSums(self.values + row, self.names)

    def means(self) -> dict[str, float]:
        batches, *sums = np.asarray(self.values).tolist()
        return {k: x / batches for k, x in zip(self.names, sums, strict=True) if batches}

    def cleared(self) -> "MetricSums":
        return MetricSums(0 * self.values, self.names)


class RunState(NamedTuple):
    seeds: Array
    clock: Clock
    rounds: Count  # actions chosen for each environment
    agent: AgentState
    buffer: BufferState
    observer: Observer  # what each environment shows now
    decision: Decision  # and what it is about to do
    reward_normaliser: RewardNormaliser | None
    pending_batches: Array  # that the buffer has made due, and `learn` has yet to take
    metric_sums: MetricSums
    extensions: ExtensionStates
    env: PyTree = None  # a compiled environment's state
    game: PyTree = None  # a `GameState`, in self-play

    @property
    def action(self) -> Array:
        """Return the actions that the environments are to take next."""
        return self.game.action if self.game else self.observer.applied(self.decision.action)

    def counting(self, timestep: Timestep) -> "RunState":
        clock = self.clock._replace(
            steps=self.clock.steps.plus(timestep.valid.sum()),
            episodes=self.clock.episodes.plus(timestep.finished.sum()),
        )
        return self._replace(clock=clock)

    def key(self, purpose: Purpose, count: Count) -> Array:
        return key_from(self.seeds[purpose] ^ count.words)
