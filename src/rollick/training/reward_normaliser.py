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

    @staticmethod
    def empty(spec: Spec) -> "RewardNormaliser":
        moments = Moments.empty(spec.rewards[1:], apart=spec.team is not None)
        return RewardNormaliser(jnp.zeros(spec.rewards, jnp.float32), moments)

    def after(
        self, reward: Array, gamma: float, valid: Array, rewarded: Array
    ) -> "RewardNormaliser":
        """`valid` flags those that took a step, and `rewarded` the rewards that count."""
        discounted = where_env(valid, gamma * self.discounted + reward, self.discounted)
        return RewardNormaliser(discounted, self.moments.including(discounted, rewarded))

    def restarted(self, first: Array) -> "RewardNormaliser":
        discounted = where_env(first, jnp.zeros_like(self.discounted), self.discounted)
        return self._replace(discounted=discounted)

    @property
    def size(self) -> Array:
        """Not the deviation, which is 0 where every return is the same."""
        size = self.moments.root_mean_square()
        return size + (size < 1e-12)
