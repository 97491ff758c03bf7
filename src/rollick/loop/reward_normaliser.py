"""Normalising rewards by the running size of the discounted return."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array

from rollick.core import Spec
from rollick.maths.moments import Moments
from rollick.maths.trees import where_env


class RewardNormaliser(NamedTuple):
    discounted: Array  # [env] or [env, member]: the discounted return of each episode so far
    moments: Moments
    largest: Array | None = None  # the size of any such return so far, if it is wanted

    @staticmethod
    def empty(spec: Spec, bounded: bool = False) -> "RewardNormaliser":
        moments = Moments.empty(spec.rewards[1:], apart=spec.team is not None)
        largest = jnp.zeros(spec.rewards[1:], jnp.float32) if bounded else None
        return RewardNormaliser(jnp.zeros(spec.rewards, jnp.float32), moments, largest)

    def after(
        self, reward: Array, gamma: float | Array, valid: Array, rewarded: Array
    ) -> "RewardNormaliser":
        """Count a step. `valid` flags who took one, and `rewarded` the rewards that count."""
        discounted = where_env(valid, gamma * self.discounted + reward, self.discounted)
        largest = self.largest
        if largest is not None:
            largest = jnp.maximum(largest, jnp.abs(rewarded * discounted).max(0))
        return RewardNormaliser(discounted, self.moments.including(discounted, rewarded), largest)

    def restart(self, first: Array) -> "RewardNormaliser":
        discounted = where_env(first, jnp.zeros_like(self.discounted), self.discounted)
        return self._replace(discounted=discounted)

    def size(self, largest_return: float | None) -> Array:
        """Return the returns' root mean square. Their deviation would be 0 if all were equal.

        The bound is that of Lee et al. 2025, "Hyperspherical Normalization for Scalable Deep RL".
        """
        size = self.moments.root_mean_square()
        if self.largest is not None and largest_return:
            size = jnp.maximum(size, self.largest / largest_return)
        return size + (size < 1e-12)
