"""What each stored step's episode went on to earn, filled in when that episode ends."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array


class Endings(NamedTuple):
    reward: Array  # [row, env] the discounted sum from this step to the episode's last
    steps: Array  # [row, env] and how many steps that is

    @staticmethod
    def empty(rows: int, num_envs: int) -> "Endings":
        return Endings(
            jnp.zeros((rows, num_envs), jnp.float32), jnp.zeros((rows, num_envs), jnp.int32)
        )

    def filled(self, rewards: Array, cursor: Array, lengths: Array, gamma: float) -> "Endings":
        """Walk back over the `lengths` rows that lie behind each environment's `cursor`."""
        rows, envs = len(rewards), jnp.arange(len(cursor))

        def back(step: Array, carry: tuple[Endings, Array]) -> tuple[Endings, Array]:
            (sums, steps), later = carry
            row = (cursor - step) % rows
            total = rewards[row, envs] + gamma * later
            place = jnp.where(step <= lengths, row, rows), envs
            sums, steps = (
                sums.at[place].set(total, mode="drop"),
                steps.at[place].set(step, mode="drop"),
            )
            return Endings(sums, steps), total

        longest = jnp.minimum(lengths.max(), rows - 1)
        return jax.lax.fori_loop(1, longest + 1, back, (self, jnp.zeros(len(cursor))))[0]
