"""Normalising rewards by the running size of the discounted return."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array

from rollick.core import Spec
from rollick.maths.moments import Moments
from rollick.nets.perception import per_copy


class ReturnScale(NamedTuple):
    discounted: Array  # [copy] or [copy, member]: the discounted return of each episode so far
    moments: Moments

    @staticmethod
    def empty(spec: Spec) -> "ReturnScale":
        moments = Moments.empty(spec.rewards[1:], apart=spec.team is not None)
        return ReturnScale(jnp.zeros(spec.rewards, jnp.float32), moments)

    def after(self, reward: Array, gamma: float, valid: Array, paid: Array) -> "ReturnScale":
        """`valid` flags the copies that took a step, and `paid` those or their members in it."""
        discounted = per_copy(valid, gamma * self.discounted + reward, self.discounted)
        return ReturnScale(discounted, self.moments.including(discounted, paid))

    def restarted(self, first: Array) -> "ReturnScale":
        discounted = per_copy(first, jnp.zeros_like(self.discounted), self.discounted)
        return self._replace(discounted=discounted)

    @property
    def size(self) -> Array:
        """Not the deviation, which is 0 where every return is the same."""
        size = self.moments.root_mean_square()
        return size + (size < 1e-12)
