"""Counters that outlast 32 bits, without switching all of JAX to 64."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from rollick.core import Array
from rollick.schedules import Schedule, value_at


class Count(NamedTuple):
    words: Array  # uint32: low, high

    @staticmethod
    def of(number: int) -> "Count":
        return Count(jnp.asarray(np.array(divmod(number, 2**32)[::-1], np.uint32)))

    def plus(self, amount: Array) -> "Count":
        low = self.words[0] + jnp.asarray(amount).astype(jnp.uint32)
        return Count(jnp.stack([low, self.words[1] + (low < self.words[0])]))

    def completes(self, period: int) -> Array:
        """Return True if one more would make the count a multiple of `period`."""
        return (self.words[0] + 1) % period == 0

    def roughly(self) -> Array:
        """Return the count as a float32, which is good for a schedule but not for counting."""
        return self.words[0].astype(jnp.float32) + 2.0**32 * self.words[1].astype(jnp.float32)

    def capped(self) -> Array:
        """Return the count as an int32 that stops at its largest, to compare with a setting."""
        largest = np.uint32(2**31 - 1)
        low = jnp.minimum(self.words[0], largest)
        return jnp.where(self.words[1] > 0, largest, low).astype(jnp.int32)

    def __int__(self) -> int:
        low, high = np.asarray(self.words).tolist()
        return high * 2**32 + low


class Clock(NamedTuple):
    """The clock says how far a run has come."""

    steps: Count  # real environment steps, summed over environments
    episodes: Count
    updates: Count  # gradient updates
    # In a timed run: a step and the share of the budget spent at it, and then a later such pair.
    pace: Array | None = None

    @staticmethod
    def at(steps: int = 0, episodes: int = 0, updates: int = 0) -> "Clock":
        return Clock(Count.of(steps), Count.of(episodes), Count.of(updates))

    def read(self, schedule: Schedule) -> Array:
        steps, spent = self.steps.roughly(), None
        if self.pace is not None:
            start, before, end, after = self.pace
            along = (steps - start) / jnp.maximum(end - start, 1)
            spent = before + (after - before) * along.clip(0, 1)
        return value_at(schedule, steps, self.episodes.roughly(), spent)
