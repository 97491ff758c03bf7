"""Runs of consecutive slots, for a torso with memory (Kapturowski et al. 2019).

A run may cross the end of an episode, where the memory is cleared, so no slot of it is padding.
"""

from dataclasses import dataclass

import jax.numpy as jnp
from jaxtyping import Array

from rollick.nets.memory import Recall
from rollick.replay.slots import Drawn, RingState


@dataclass(frozen=True)
class Sequences:
    steps: int
    burn_in: int
    carried: int  # the width of a carry

    def each_step(self, first: Drawn, rows: int) -> Drawn:
        """From the first step of every sequence, all of their steps in one flat batch."""
        row = (first.row[:, None] + jnp.arange(self.steps)) % rows
        return Drawn(row.ravel(), *(jnp.repeat(x, self.steps) for x in first[1:]))

    def window(
        self, state: RingState, first: Drawn, beyond: int, ahead: Array | None
    ) -> tuple[Array, Recall]:
        """The rows that the torso runs through, with `beyond` more after the last step."""
        rows, copy = len(state.slots.age), first.copy[:, None]
        row = (first.row[:, None] + jnp.arange(-self.burn_in, self.steps + beyond)) % rows
        # What lies before the oldest row belongs to the newest episode.
        restart = (state.slots.age[row, copy] == 0) | (
            (state.cursor[copy] - row) % rows == state.size[copy]
        )
        ahead = None if ahead is None else ahead.reshape(-1, self.steps)
        carry = jnp.zeros((*row.shape, self.carried), jnp.float32)
        return row, Recall(carry, restart, ahead, self.steps, self.burn_in)
