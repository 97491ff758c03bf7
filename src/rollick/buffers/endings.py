"""What each stored step's episode went on to earn, filled in when that episode ends."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from rollick.maths.returns import discount_over


class Endings(NamedTuple):
    reward: Array  # [row, env] the discounted sum from this step to the episode's last
    steps: Array  # [row, env] and how many steps that is
    discount: Array | None = None  # [row, env] across them all, if steps have durations

    @staticmethod
    def empty(rows: int, num_envs: int, has_durations: bool = False) -> "Endings":
        reward, steps = (jnp.zeros((rows, num_envs), kind) for kind in (jnp.float32, jnp.int32))
        return Endings(reward, steps, jnp.zeros_like(reward) if has_durations else None)

    def filled(
        self,
        rewards: Array,
        cursor: Array,
        lengths: Array,
        gamma: float,
        durations: Array | None = None,
    ) -> "Endings":
        """Walk back over the `lengths` rows that lie behind each environment's `cursor`."""
        rows, envs = len(rewards), jnp.arange(len(cursor))

        def back(step: Array, carry: tuple[Endings, Array, Array]) -> tuple[Endings, Array, Array]:
            endings, later, across = carry
            row = (cursor - step) % rows
            own = discount_over(None if durations is None else durations[row, envs], gamma)
            total, across = rewards[row, envs] + own * later, own * across
            place = jnp.where(step <= lengths, row, rows), envs
            values = Endings(total, step, None if durations is None else across)
            endings = jax.tree.map(lambda x, y: x.at[place].set(y, mode="drop"), endings, values)
            return endings, total, across

        longest, zeros = jnp.minimum(lengths.max(), rows - 1), jnp.zeros(len(cursor))
        return jax.lax.fori_loop(1, longest + 1, back, (self, zeros, zeros + 1))[0]
