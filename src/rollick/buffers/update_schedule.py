"""When a replay method learns, and how much."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array

from rollick.maths.counting import Clock


class UpdateScheduleState(NamedTuple):
    steps: Array  # taken since the last round of updates
    ticks: Array  # steps or episodes toward the next round
    fraction: Array  # of an update, left over from the last round


@dataclass(frozen=True)
class UpdateSchedule:
    """Each step after `starts` earns `ratio` updates, paid once in `every` of the `unit`."""

    starts: int
    ratio: float
    every: int
    unit: Literal["steps", "episodes"]

    def init(self) -> UpdateScheduleState:
        return UpdateScheduleState(jnp.int32(0), jnp.int32(0), jnp.float32(0))

    def advance(
        self, state: UpdateScheduleState, steps: Array, ends: Array, clock: Clock
    ) -> tuple[UpdateScheduleState, Array]:
        """Count the updates due after `steps` more steps, which `clock` already counts."""
        steps = jnp.clip(clock.steps.capped() - self.starts, 0, steps)
        ticks = state.ticks + (steps if self.unit == "steps" else ends * (steps > 0))
        paid = jnp.where(ticks >= self.every, state.steps + steps, 0)
        earned = state.fraction + self.ratio * paid
        # In float32, ten times 0.1 can fall just short of 1.
        due = jnp.floor(earned + 1e-3)
        state = UpdateScheduleState(state.steps + steps - paid, ticks % self.every, earned - due)
        return state, due.astype(jnp.int32)
