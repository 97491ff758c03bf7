"""Finding each step's reward from sums of rewards, by least squares.

If a payment is the sum of rewards that are linear in some features, then it is linear in the sum of
those features (Efroni et al. 2021, "Reinforcement Learning with Trajectory Feedback").
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

HINGES = 64
PENALTIES = np.geomspace(1e-5, 10, 13, dtype=np.float32)  # of ridge regression, for each row
ROUNDING = 1e-5  # of the targets' variance, below which float32 cannot tell an error


def features_of(inputs: Float[Array, "*batch input"]) -> Float[Array, "*batch feature"]:
    """Expand standardised inputs into a constant, themselves, their squares and random hinges."""
    size, random = inputs.shape[-1], np.random.default_rng(0)
    weights = random.normal(size=(size, HINGES)).astype(np.float32) / size**0.5
    hinges = jnp.maximum(inputs @ weights + np.linspace(-1, 1, HINGES, dtype=np.float32), 0)
    return jnp.concatenate([jnp.ones_like(inputs[..., :1]), inputs, inputs**2 / 2, hinges / 2], -1)


class Fit(NamedTuple):
    weights: Float[Array, " feature"]
    error: Float[Array, ""]  # the mean square that is expected on a new row


def fit_ridge(products: Float[Array, "column column"]) -> Fit:
    """Fit the last column of a table to the others, of which the first is 1, from table.T @ table.

    The penalty is the one that generalised cross-validation prefers (Golub et al. 1979).
    """
    count = jnp.maximum(products[0, 0], 1)
    means = products[0, 1:] / count
    covariance = products[1:, 1:] / count - jnp.outer(means, means)
    spreads, axes = jnp.linalg.eigh(covariance[:-1, :-1])
    spreads, along, variance = (
        jnp.maximum(spreads, 0),
        covariance[-1, :-1] @ axes,
        covariance[-1, -1],
    )
    slopes = along / (spreads + PENALTIES[:, None])
    left = variance - (slopes * (2 * along - slopes * spreads)).sum(1)
    used = 1 + (spreads / (spreads + PENALTIES[:, None])).sum(1)
    errors = jnp.maximum(left, ROUNDING * variance) / jnp.maximum(1 - used / count, 1e-3) ** 2
    weights = axes @ slopes[errors.argmin()]
    return Fit(jnp.append(means[-1] - means[:-1] @ weights, weights), errors.min())
