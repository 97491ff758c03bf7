"""A fixed number of steps from every copy, learned from once and then replaced."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array

from rollick.core import Frame, Observation, Transition
from rollick.maths.counting import Clock
from rollick.replay import Perceive

State = TypeVar("State")
Samples = TypeVar("Samples")


class RolloutState(NamedTuple):
    steps: Transition[Observation]  # [time, copy, ...]
    cursor: Array


@dataclass(frozen=True)
class Rollout:
    """Keeps observations as the agent saw them, so later statistics cannot change its ratios."""

    length: int

    def init(self, example: Transition[Frame], perceive: Perceive) -> RolloutState:
        seen = _as_seen(example, perceive)
        steps = jax.tree.map(lambda x: jnp.zeros((self.length, *x.shape), x.dtype), seen)
        return RolloutState(steps, jnp.int32(0))

    def add(
        self, state: RolloutState, transition: Transition[Frame], perceive: Perceive, clock: Clock
    ) -> tuple[RolloutState, Array]:
        def write(rows: Array, row: Array) -> Array:
            return jax.lax.dynamic_update_index_in_dim(rows, row, state.cursor, axis=0)

        steps = jax.tree.map(write, state.steps, _as_seen(transition, perceive))
        full = state.cursor + 1 == self.length
        return RolloutState(steps, jnp.where(full, 0, state.cursor + 1)), full.astype(jnp.int32)

    def cut(self, state: RolloutState) -> RolloutState:
        truncated = state.steps.truncated.at[state.cursor - 1].set(True)
        return state._replace(steps=state.steps._replace(truncated=truncated))

    def sample(
        self, state: RolloutState, perceive: Perceive, key: Array
    ) -> Transition[Observation]:
        return state.steps

    def report(self, state: RolloutState) -> dict[str, float]:
        return {}


def _as_seen(transition: Transition[Frame], perceive: Perceive) -> Transition[Observation]:
    observation, action, reward, next_observation, *rest = transition
    return Transition(perceive(observation), action, reward, perceive(next_observation), *rest)


def minibatches(samples: int, batch_size: int) -> int:
    return max(samples // batch_size, 1)


def over_epochs(
    update: Callable[[State, Samples], tuple[State, dict[str, Array]]],
    state: State,
    samples: Samples,
    epochs: int,
    batch_size: int,
    key: Array,
) -> tuple[State, dict[str, Array]]:
    """Apply `update` to shuffled minibatches of [time, copy] samples, and average its metrics.

    Every minibatch is whole. Samples left over sit an epoch out, and differ in the next.
    """
    samples = jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:]), samples)
    total = len(jax.tree.leaves(samples)[0])
    size = min(batch_size, total)
    orders = jax.vmap(lambda key: jax.random.permutation(key, total))(jax.random.split(key, epochs))
    indices = orders[:, : minibatches(total, size) * size].reshape(-1, size)

    def on_minibatch(state: State, index: Array) -> tuple[State, dict[str, Array]]:
        return update(state, jax.tree.map(lambda x: x[index], samples))

    state, metrics = jax.lax.scan(on_minibatch, state, indices)
    return state, jax.tree.map(jnp.mean, metrics)
