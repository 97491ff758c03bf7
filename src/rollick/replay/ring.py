"""Replay as a ring, laid out by time and copy, that stores each frame once.

A slot holds a frame and the step taken from it, so the result of a step is in the next slot. An
episode's last frame gets a slot to itself, marked as holding no step. That one rule gives the
true observation at a time limit, stops n-step sums at every end, and lets stacks of frames be
rebuilt when they are sampled. Each copy has its own cursor, since their episodes differ.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from rollick.core import Batch, Frame, Transition
from rollick.maths.counting import Clock
from rollick.maths.returns import n_step_return
from rollick.replay import Perceive
from rollick.replay.cadence import Cadence, Debt

# At least half of a copy's slots hold a step, so a draw almost never misses this often.
MOST_REDRAWS = 40


class Slots(NamedTuple):
    frame: Frame
    action: Array
    reward: Array
    terminated: Array
    age: Array  # steps since the episode began; -1 where the slot holds no step


class RingState(NamedTuple):
    slots: Slots  # [row, copy, ...]
    cursor: Array  # [copy] the row of the next step
    size: Array  # [copy] rows in use behind the cursor
    age: Array  # [copy] steps in the episode in progress
    score: Array  # [copy] and the sum of their rewards
    debt: Debt


@dataclass(frozen=True)
class Ring:
    rows: int
    frames: int
    batch_size: int
    gamma: float
    n_step: int
    store_above: float | None
    cadence: Cadence

    def init(self, example: Transition[Frame], perceive: Perceive) -> RingState:
        zero = jnp.zeros(example.reward.shape, jnp.int32)
        row = Slots(_newest(example.observation), example.action, example.reward, zero > 0, zero)
        slots = jax.tree.map(lambda x: jnp.zeros((self.rows, *x.shape), x.dtype), row)
        return RingState(slots, zero, zero, zero, zero.astype(jnp.float32), self.cadence.init())

    def add(
        self, state: RingState, transition: Transition[Frame], perceive: Perceive, clock: Clock
    ) -> tuple[RingState, Array]:
        valid = transition.valid
        ended = valid & (transition.terminated | transition.truncated)
        step = Slots(
            _newest(transition.observation),
            transition.action,
            transition.reward,
            transition.terminated,
            state.age,
        )
        result = step._replace(
            frame=_newest(transition.next_observation), age=jnp.full_like(state.age, -1)
        )
        # A copy that took no step writes past the last row, which drops the write.
        rows = jnp.where(valid, (state.cursor + jnp.arange(2)[:, None]) % self.rows, self.rows)
        copies = jnp.arange(len(valid))

        def write(column: Array, *pair: Array) -> Array:
            return column.at[rows, copies].set(jnp.stack(pair), mode="drop")

        debt, due = self.cadence.advance(state.debt, valid.sum(), ended.sum(), clock)
        state = RingState(
            slots=jax.tree.map(write, state.slots, step, result),
            cursor=state.cursor + valid,
            size=state.size + valid,
            age=state.age + valid,
            score=state.score + valid * transition.reward,
            debt=debt,
        )
        state = self._close(state, ended)
        return state, jnp.where((state.size > self._held_back(state)).any(), due, 0)

    def cut(self, state: RingState) -> RingState:
        return self._close(state, state.age > 0)

    def _close(self, state: RingState, ended: Array) -> RingState:
        """Step past the last frame of each ended episode, or back over one that is not wanted."""
        move = ended.astype(jnp.int32)
        size = jnp.minimum(state.size, self.rows - 1)
        if self.store_above is not None:
            move = jnp.where(ended & (state.score <= self.store_above), -state.age, move)
        return state._replace(
            cursor=(state.cursor + move) % self.rows,
            size=jnp.clip(size + move, 0, self.rows - 1),
            age=jnp.where(ended, 0, state.age),
            score=jnp.where(ended, 0.0, state.score),
        )

    def _held_back(self, state: RingState) -> Array:
        """How many of each copy's newest rows may not be sampled yet."""
        return state.age * (self.store_above is not None)

    def sample(self, state: RingState, perceive: Perceive, key: Array) -> Batch:
        row, copy, found = self._draw(state, key)
        slots, copy = state.slots, copy[:, None]
        window = (row[:, None] + jnp.arange(self.n_step)) % self.rows
        taken = jnp.cumsum(slots.age[window, copy] < 0, axis=1) == 0
        reward, discount = n_step_return(
            slots.reward[window, copy], slots.terminated[window, copy], taken, self.gamma
        )
        age = slots.age[row[:, None], copy]

        def stack(ahead: Array) -> Frame:
            back = jnp.minimum(jnp.arange(self.frames)[::-1], jnp.maximum(age + ahead, 0))
            rows = (row[:, None] + ahead - back) % self.rows
            return jax.tree.map(lambda column: column[rows, copy], slots.frame)

        return Batch(
            observation=perceive(stack(jnp.int32(0))),
            action=slots.action[row, copy[:, 0]],
            reward=reward,
            discount=discount,
            next_observation=perceive(stack(taken.sum(1, keepdims=True))),
            weight=found.astype(jnp.float32),
        )

    def _draw(self, state: RingState, key: Array) -> tuple[Array, Array, Array]:
        """Uniform rows and copies. A draw that lands on no usable step is made again."""
        held_back = self._held_back(state)
        ranges = jnp.stack([jnp.maximum((state.size - held_back).max(), 1), len(state.size)])

        def redraw(draws: Any) -> Any:
            tries, old_row, old_copy, found = draws
            bits = jax.random.bits(jax.random.fold_in(key, tries), (2, self.batch_size))
            offset, copy = (bits % ranges[:, None].astype(jnp.uint32)).astype(jnp.int32)
            behind = held_back[copy] + offset + 1
            row = (state.cursor[copy] - behind) % self.rows
            age = state.slots.age[row, copy]
            usable = (age >= 0) & (behind + jnp.minimum(age, self.frames - 1) <= state.size[copy])
            row, copy = jnp.where(found, old_row, row), jnp.where(found, old_copy, copy)
            return tries + 1, row, copy, found | usable

        zero = jnp.zeros(self.batch_size, jnp.int32)
        _, row, copy, found = jax.lax.while_loop(
            lambda draws: (draws[0] < MOST_REDRAWS) & ~draws[-1].all(),
            redraw,
            (jnp.int32(0), zero, zero, zero > 0),
        )
        return row, copy, found

    def report(self, state: RingState) -> dict[str, float]:
        return {"replay_size": int(np.sum(np.asarray(state.size)))}


def _newest(stack: Frame) -> Frame:
    return jax.tree.map(lambda x: x[:, -1], stack)
