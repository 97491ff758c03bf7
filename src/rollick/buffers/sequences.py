"""Runs of consecutive slots, for a torso with memory (Kapturowski et al. 2019).

A run may cross the end of an episode, where the memory is cleared, so no slot of it is padding.
"""

from dataclasses import dataclass

import jax.numpy as jnp
from jaxtyping import Array

from rollick.buffers.slots import Drawn, ReplayState
from rollick.networks.recurrent import RecurrentState


@dataclass(frozen=True)
class Sequences:
    steps: int
    burn_in: int
    carried: int  # the width of a carry

    def each_step(self, first: Drawn, rows: int) -> Drawn:
        """List every step of the sequences that begin at these steps, as one flat batch."""
        row = (first.row[:, None] + jnp.arange(self.steps)) % rows
        return Drawn(row.ravel(), *(jnp.repeat(x, self.steps) for x in first[1:]))

    def window(
        self, state: ReplayState, first: Drawn, beyond: int, ahead: Array | None
    ) -> tuple[Array, RecurrentState]:
        """Return the rows that the torso runs through, with `beyond` more after the last step."""
        rows, env = len(state.slots.age), first.env[:, None]
        row = (first.row[:, None] + jnp.arange(-self.burn_in, self.steps + beyond)) % rows
        # What lies before the oldest row belongs to the newest episode.
        restart = (state.slots.age[row, env] == 0) | (
            (state.cursor[env] - row) % rows == state.size[env]
        )
        ahead = None if ahead is None else ahead.reshape(-1, self.steps)
        carry = jnp.zeros((*row.shape, self.carried), jnp.float32)
        return row, RecurrentState(carry, restart, ahead, self.steps, self.burn_in)
