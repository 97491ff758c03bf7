"""Running means and variances."""

from typing import NamedTuple

import jax.numpy as jnp

from rollick.core import Array
from rollick.maths.counting import Count

USUAL_FLOOR = 1e-8


class Moments(NamedTuple):
    mean: Array
    variance: Array
    sample_count: Count

    @staticmethod
    def empty(shape: tuple[int, ...], apart: bool = False) -> "Moments":
        """Create moments of no samples. With `apart`, each entry has a count of its own."""
        sample_count = Count(jnp.zeros((2, *shape), jnp.uint32)) if apart else Count.of(0)
        return Moments(jnp.zeros(shape, jnp.float32), jnp.ones(shape, jnp.float32), sample_count)

    def including(self, samples: Array, valid: Array) -> "Moments":
        """Merge in the valid rows of `samples` (Chan, Golub and LeVeque, 1979).

        Every term of the variance is a square with a weight in [0, 1], so rounding cannot make
        it negative however long the run.
        """
        sample_count = self.sample_count.plus(valid.sum(0))
        share = valid.sum(0) / jnp.maximum(sample_count.roughly(), 1)
        return self.blend(samples, valid, share)._replace(sample_count=sample_count)

    def blend(self, samples: Array, valid: Array, share: Array) -> "Moments":
        """Merge in the valid rows as this `share` of the whole, and leave the count as it is."""
        weights = valid / jnp.maximum(valid.sum(0), 1)
        weights = weights.reshape(*valid.shape, *[1] * (samples.ndim - valid.ndim))
        offsets = samples - self.mean
        shift = (weights * offsets).sum(0)
        spread = (weights * (offsets - shift) ** 2).sum(0)
        variance = (1 - share) * (self.variance + share * shift**2) + share * spread
        return Moments(self.mean + share * shift, variance, self.sample_count)

    def standardise(self, samples: Array, floor: float = USUAL_FLOOR) -> Array:
        """Standardise values. With no `floor`, a variance gains only what rounding explains."""
        least = floor or (1e-5 * self.mean) ** 2 + 1e-30
        return jnp.clip((samples - self.mean) / jnp.sqrt(self.variance + least), -10, 10)

    def root_mean_square(self) -> Array:
        return jnp.sqrt(self.variance + self.mean**2)


class Sparsity(NamedTuple):
    """This counts how often each number is away from its first value, as a contact force is."""

    resting: Array
    share_away: Array

    @staticmethod
    def empty(shape: tuple[int, ...]) -> "Sparsity":
        return Sparsity(jnp.zeros(shape, jnp.float32), jnp.zeros(shape, jnp.float32))

    def including(self, samples: Array, valid: Array, sample_count: Count) -> "Sparsity":
        """Merge in the valid rows of `samples`, after that many earlier ones."""
        valid = jnp.broadcast_to(valid.reshape(len(valid), -1), samples.shape)
        earlier, first = sample_count.roughly(), valid.argmax(0, keepdims=True)
        resting = jnp.where(earlier > 0, self.resting, jnp.take_along_axis(samples, first, 0)[0])
        change = (valid * ((samples != resting) - self.share_away)).sum(0)
        return Sparsity(resting, self.share_away + change / jnp.maximum(earlier + valid.sum(0), 1))

    def widened(self, moments: Moments) -> Moments:
        """Widen the moments, so that a rare departure standardises to a size near 1."""
        share = jnp.where(self.share_away > 0, self.share_away, 1)
        return moments._replace(variance=moments.variance / share)
