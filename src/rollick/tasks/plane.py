"""Vectors in a plane, along the last axis."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array


def length(vector: Any) -> Array:
    return jnp.hypot(vector[..., 0], vector[..., 1])


def bearing(vector: Any) -> Array:
    return jnp.arctan2(vector[..., 1], vector[..., 0])


def heading(angle: Any) -> Array:
    return jnp.stack([jnp.cos(angle), jnp.sin(angle)], -1)


def unit(vector: Any) -> Array:
    return vector / jnp.maximum(length(vector), 1e-9)[..., None]


def capped(vector: Any, longest: Any) -> Array:
    return vector * (longest / jnp.maximum(length(vector), longest))[..., None]


def wrapped(angle: Any) -> Array:
    return (angle + jnp.pi) % (2 * jnp.pi) - jnp.pi


def either(condition: Any, chosen: Any, otherwise: Any) -> Any:
    """`where`, over two like trees."""
    return jax.tree.map(lambda *pair: jnp.where(condition, *pair), chosen, otherwise)
