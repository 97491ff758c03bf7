"""Distributions over actions. The last axis is the action's; any before it are a batch."""

import math
from typing import NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from rollick.maths.keys import normal

LOG_ROOT_TWO_PI = math.log(2 * math.pi) / 2


class Distribution(Protocol):
    def mode(self) -> Array: ...

    def sample(self, key: Array) -> Array: ...


class Certain(NamedTuple):
    """This distribution has all its mass on one action."""

    action: Array

    def mode(self) -> Array:
        return self.action

    def sample(self, key: Array) -> Array:
        return self.action


class Gaussian(NamedTuple):
    mean: Array
    log_std: Array

    def mode(self) -> Array:
        return self.mean

    def sample(self, key: Array) -> Array:
        return self.mean + jnp.exp(self.log_std) * normal(key, self.mean.shape)

    def log_probability(self, action: Float[Array, "*batch action"]) -> Float[Array, "*batch"]:
        return self.log_densities(action).sum(-1)

    def log_densities(self, action: Array) -> Array:
        draw = (action - self.mean) * jnp.exp(-self.log_std)
        return -(draw**2) / 2 - self.log_std - LOG_ROOT_TWO_PI

    def entropies(self) -> Array:
        return self.log_std + 0.5 + LOG_ROOT_TWO_PI

    def entropy(self) -> Array:
        return jnp.broadcast_to(self.entropies(), self.mean.shape).sum(-1)


class SquashedGaussian(NamedTuple):
    """This distribution is a Gaussian passed through tanh."""

    mean: Array
    log_std: Array

    def mode(self) -> Array:
        return jnp.tanh(self.mean)

    def sample(self, key: Array) -> Array:
        return self.from_draw(normal(key, self.mean.shape))[0]

    def from_draw(
        self, draw: Float[Array, "*batch action"]
    ) -> tuple[Float[Array, "*batch action"], Float[Array, "*batch"]]:
        """Return the action that a standard normal draw gives, and its log-probability.

        Haarnoja et al. 2018, appendix C. The slope of tanh is written out in full because
        log(1 - tanh^2) loses every digit once the action saturates.
        """
        raw = self.mean + jnp.exp(self.log_std) * draw
        log_density = -(draw**2) / 2 - self.log_std - LOG_ROOT_TWO_PI
        log_slope = 2 * (math.log(2) - jnp.abs(raw) - jnp.log(1 + jnp.exp(-2 * jnp.abs(raw))))
        return jnp.tanh(raw), (log_density - log_slope).sum(-1)


class Categorical(NamedTuple):
    """Independent choices are kept as log-probabilities [..., choice, option], padded alike."""

    log_probabilities: Array

    @staticmethod
    def of(
        logits: Float[Array, "*batch option"],
        sizes: tuple[int, ...],
        mask: Bool[Array, "*batch option"] | None,
    ) -> "Categorical":
        """Create the distribution from the choices' logits, laid end to end."""
        # Finite, so that an impossible option adds 0 * log 0 = 0 to the entropy and not NaN.
        impossible = -1e9
        if mask is not None:
            logits = jnp.where(mask, logits, impossible)
        padding = [(0, 0)] * (logits.ndim - 1)
        rows = [
            jnp.pad(row, [*padding, (0, max(sizes) - row.shape[-1])], constant_values=impossible)
            for row in jnp.split(logits, np.cumsum(sizes)[:-1], axis=-1)
        ]
        return Categorical(jax.nn.log_softmax(jnp.stack(rows, axis=-2)))

    def mode(self) -> Array:
        return self.log_probabilities.argmax(-1)

    def sample(self, key: Array) -> Array:
        return jax.random.categorical(key, self.log_probabilities)

    def log_probability(self, action: Int[Array, "*batch choice"]) -> Float[Array, "*batch"]:
        return pick(self.log_probabilities, action[..., None]).sum(-1)

    def entropy(self) -> Array:
        return -(jnp.exp(self.log_probabilities) * self.log_probabilities).sum((-2, -1))


def bell(outputs: Float[Array, "*batch 2"], size: int) -> Float[Array, "*batch option"]:
    """Return a Gaussian's logits at `size` points from -1 to 1, from its centre and log spread.

    At a quarter of the points' spacing it is all but certain, so it need get no narrower.
    """
    spread = 0.5 / size + 0.5 * jnp.exp(jnp.minimum(outputs[..., 1:], 5))
    distance = (np.linspace(-1, 1, size, dtype=np.float32) - outputs[..., :1]) / spread
    # Never as low as an impossible option's.
    return jnp.maximum(-(distance**2) / 2, -1e8)


def gumbel_softmax(
    logits: Float[Array, "*batch option"],
    noise: Float[Array, "*batch option"],
    sizes: tuple[int, ...],
    mask: Bool[Array, "*batch option"] | None,
    temperature: float,
) -> Float[Array, "*batch option"]:
    """Sample one-hot from Gumbel noise, with the softmax's gradient (Jang et al. 2017)."""
    soft = jnp.exp(Categorical.of((logits + noise) / temperature, sizes, mask).log_probabilities)
    hard = jax.nn.one_hot(soft.argmax(-1), max(sizes)) + soft - jax.lax.stop_gradient(soft)
    return jnp.concatenate([hard[..., index, :size] for index, size in enumerate(sizes)], -1)


def pick(
    values: Float[Array, "*batch option"], index: Int[Array, "*#batch 1"]
) -> Float[Array, "*batch"]:
    """Take values[index] along the last axis by a masked sum, since a gather's gradient is slow."""
    return jnp.where(jnp.arange(values.shape[-1]) == index, values, 0.0).sum(-1)
