"""Sums of rewards over time. Only termination removes a bootstrap; any end stops a sum."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float


def discount_over(duration: Array | None, gamma: float | Array) -> float | Array:
    """Return the discount across each step. With durations, gamma is for one unit of time."""
    return gamma if duration is None else gamma**duration


def advantages(
    reward: Float[Array, "time *env"],
    value: Float[Array, "time *env"],
    next_value: Float[Array, "time *env"],
    terminated: Bool[Array, "time *env"],
    truncated: Bool[Array, "time *env"],
    valid: Bool[Array, "time *env"],
    gamma: float | Float[Array, "time *#env"],
    gae_lambda: float,
) -> Float[Array, "time *env"]:
    """Compute generalised advantage estimates (Schulman et al. 2016, equation 16).

    Adding `value` gives the lambda-return. A step that is not valid is passed over, unless it
    is a cut. `gamma` may be each step's own discount.
    """
    error = jnp.where(valid, reward + gamma * ~terminated * next_value - value, 0.0)
    decay = jnp.where(valid, gamma * gae_lambda * ~terminated, 1.0) * ~truncated

    def backwards(later: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
        error, decay = step
        return (error + decay * later,) * 2

    return jax.lax.scan(backwards, jnp.zeros_like(error[0]), (error, decay), reverse=True)[1]


def n_step_return(
    reward: Float[Array, "*batch time"],
    terminated: Bool[Array, "*batch time"],
    taken: Bool[Array, "*batch time"],
    gamma: float | Array,
    duration: Float[Array, "*batch time"] | None = None,
) -> tuple[Float[Array, "*batch"], Float[Array, "*batch"]]:
    """Return the discounted sum over the steps `taken`, and the discount for the value after."""
    total = jnp.where(taken, reward * gamma ** starts_of(reward.shape[-1], duration), 0.0).sum(-1)
    elapsed = (taken if duration is None else taken * duration).sum(-1)
    return total, gamma**elapsed * ~(terminated & taken).any(-1)


def starts_of(steps: int, duration: Float[Array, "*batch time"] | None) -> Array:
    """Return the time at which each of some consecutive steps begins, counted from the first."""
    if duration is None:
        return jnp.arange(steps)
    return jnp.cumsum(jnp.roll(duration, 1, -1).at[..., 0].set(0), -1)
