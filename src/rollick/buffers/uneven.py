"""A rollout of players who take turns, and so do not all have a step to add at once."""

from dataclasses import dataclass, replace
from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from rollick.buffers.base import Buffer, Preprocess
from rollick.buffers.rollout import preprocess_transition
from rollick.core import Frame, Observation, Transition
from rollick.maths.counting import Clock
from rollick.maths.packing import Packing


class UnevenState(eqx.Module):
    """Pairing and packing also copy a step, which matters: where one of the loop's own arrays is
    scattered as it is, XLA's region analysis can let the next step overwrite it first."""

    rows: list[Array]  # [time, lane, ...] packed transitions, each with its observations paired
    truncated: Array  # [time, lane]
    cursor: Array  # [lane]
    packing: Packing = eqx.field(static=True)


@dataclass(frozen=True)
class UnevenRolloutBuffer(Buffer):
    """Each lane has its own cursor, so waiting takes no room. It is due when any lane is full."""

    is_on_policy: ClassVar[bool] = True

    length: int

    def init(self, example: Transition[Frame], preprocess: Preprocess) -> UnevenState:
        row, lanes = _pair(preprocess_transition(example, preprocess)), len(example.valid)
        packing = Packing.of(jax.tree.map(lambda x: x[0], row))
        rows = [jnp.zeros((self.length, *x.shape), x.dtype) for x in jax.vmap(packing.pack)(row)]
        truncated = jnp.zeros((self.length, lanes), bool)
        return UnevenState(rows, truncated, jnp.zeros(lanes, jnp.int32), packing)

    def add(
        self,
        state: UnevenState,
        transition: Transition[Frame],
        preprocess: Preprocess,
        clock: Clock,
    ) -> tuple[UnevenState, Array]:
        valid, was_full = transition.valid, (state.cursor == self.length).any()
        cursor, truncated = ~was_full * state.cursor, ~was_full & state.truncated
        row = jax.vmap(state.packing.pack)(_pair(preprocess_transition(transition, preprocess)))
        # A lane with no step writes past the last row, which drops the write.
        at = jnp.where(valid, cursor, self.length), jnp.arange(len(valid))
        rows = [old.at[at].set(x, mode="drop") for old, x in zip(state.rows, row, strict=True)]
        state = UnevenState(rows, truncated, cursor + valid, state.packing)
        due = (state.cursor == self.length).any()
        return self._cut(state, transition.truncated), due.astype(jnp.int32)

    def cut(self, state: UnevenState) -> UnevenState:
        return self._cut(state, True)

    def _cut(self, state: UnevenState, lanes: Array | bool) -> UnevenState:
        is_last = jnp.arange(self.length)[:, None] == state.cursor - 1
        return replace(state, truncated=state.truncated | (is_last & lanes))

    def sample(
        self, state: UnevenState, preprocess: Preprocess, clock: Clock, key: Array
    ) -> tuple[Transition[Observation], None]:
        steps = state.packing.unpack(state.rows)
        now, following = (
            jax.tree.map(lambda x, n=n: x[:, :, n], steps.observation) for n in (0, 1)
        )
        steps = steps._replace(observation=now, next_observation=following)
        valid = jnp.arange(self.length)[:, None] < state.cursor
        return steps._replace(truncated=state.truncated, valid=valid), None


def _pair(step: Transition[PyTree]) -> Transition[PyTree]:
    pair = jax.tree.map(lambda *x: jnp.stack(x, 1), step.observation, step.next_observation)
    return step._replace(observation=pair, next_observation=None, truncated=None, valid=None)
