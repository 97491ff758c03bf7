"""These functions are of vectors in a plane, which lie along the last axis."""

from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

Vector = Array | np.ndarray
Tree = TypeVar("Tree")


def length(vector: Vector) -> Array:
    return jnp.hypot(vector[..., 0], vector[..., 1])


def bearing(vector: Vector) -> Array:
    return jnp.arctan2(vector[..., 1], vector[..., 0])


def heading(angle: ArrayLike) -> Array:
    return jnp.stack([jnp.cos(angle), jnp.sin(angle)], -1)


def unit(vector: Array) -> Array:
    return vector / jnp.maximum(length(vector), 1e-9)[..., None]


def cap_length(vector: Array, longest: ArrayLike) -> Array:
    return vector * (longest / jnp.maximum(length(vector), longest))[..., None]


def wrap_angle(angle: Array) -> Array:
    return (angle + jnp.pi) % (2 * jnp.pi) - jnp.pi


def select_tree(condition: ArrayLike, chosen: Tree, otherwise: Tree) -> Tree:
    """Apply `where` to each pair of leaves of two like trees."""
    return jax.tree.map(lambda *pair: jnp.where(condition, *pair), chosen, otherwise)
