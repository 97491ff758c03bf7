"""Losses, and the averages that they are taken under."""

import jax.numpy as jnp
from jaxtyping import Array, Float, Shaped


def huber(error: Float[Array, "*batch"], threshold: Array | float = 1.0) -> Float[Array, "*batch"]:
    """The Huber loss is half the square up to `threshold`, and a straight line beyond it."""
    size = jnp.abs(error)
    return jnp.where(size <= threshold, error**2 / 2, threshold * (size - threshold / 2))


def expectile_loss(error: Float[Array, "*batch"], expectile: float) -> Float[Array, "*batch"]:
    """Square each error, weighting positive ones by `expectile` and the rest by 1 - `expectile`."""
    return jnp.where(error > 0, expectile, 1 - expectile) * error**2


def clipped_surrogate(
    ratio: Float[Array, "*batch"], advantage: Float[Array, "*batch"], clip_range: Array | float
) -> Float[Array, "*batch"]:
    """Return PPO's pessimistic objective, to be maximised (Schulman et al. 2017, equation 7)."""
    clipped = jnp.clip(ratio, 1 - clip_range, 1 + clip_range)
    return jnp.minimum(ratio * advantage, clipped * advantage)


def estimated_kl(log_ratio: Float[Array, "*batch"]) -> Float[Array, "*batch"]:
    """Estimate the KL divergence from the old policy, without bias and never below zero."""
    return jnp.expm1(log_ratio) - log_ratio


def mean_where(values: Float[Array, "*batch"], valid: Shaped[Array, "*batch"]) -> Float[Array, ""]:
    return jnp.where(valid, values, 0.0).sum() / jnp.maximum(valid.sum(), 1)


def standardised(
    values: Float[Array, "*batch"], valid: Shaped[Array, "*batch"]
) -> Float[Array, "*batch"]:
    centred = values - mean_where(values, valid)
    return centred / (jnp.sqrt(mean_where(centred**2, valid)) + 1e-8)
