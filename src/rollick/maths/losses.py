"""Losses, and the averages that they are taken under."""

import jax.numpy as jnp
from jaxtyping import Array, Float, Shaped


def huber(error: Float[Array, "*batch"], threshold: Array | float = 1.0) -> Float[Array, "*batch"]:
    """Half the square up to `threshold`, and a straight line beyond it."""
    size = jnp.abs(error)
    return jnp.where(size <= threshold, error**2 / 2, threshold * (size - threshold / 2))


def expectile_loss(error: Float[Array, "*batch"], expectile: float) -> Float[Array, "*batch"]:
    """Squared, with errors above zero weighted by `expectile` and the rest by what it leaves."""
    return jnp.where(error > 0, expectile, 1 - expectile) * error**2


def clipped_surrogate(
    ratio: Float[Array, "*batch"], advantage: Float[Array, "*batch"], clip_range: Array | float
) -> Float[Array, "*batch"]:
    """PPO's pessimistic objective, to be maximised (Schulman et al. 2017, equation 7)."""
    clipped = jnp.clip(ratio, 1 - clip_range, 1 + clip_range)
    return jnp.minimum(ratio * advantage, clipped * advantage)


def estimated_kl(log_ratio: Float[Array, "*batch"]) -> Float[Array, "*batch"]:
    """An unbiased estimate of the KL divergence from the old policy that is never negative."""
    return jnp.expm1(log_ratio) - log_ratio


def mean_where(values: Float[Array, "*batch"], valid: Shaped[Array, "*batch"]) -> Float[Array, ""]:
    return jnp.where(valid, values, 0.0).sum() / jnp.maximum(valid.sum(), 1)


def standardised(
    values: Float[Array, "*batch"], valid: Shaped[Array, "*batch"]
) -> Float[Array, "*batch"]:
    centred = values - mean_where(values, valid)
    return centred / (jnp.sqrt(mean_where(centred**2, valid)) + 1e-8)
