"""Random keys, and normal draws from them."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

ANY_WORDS = np.zeros(2, np.uint32)


def key_from(words: Any = ANY_WORDS) -> Array:
    """A key made of two 32-bit words.

    Philox, because on a CPU each draw of JAX's default is a loop that costs more than a small
    network does. Keys that differ by a counter give independent streams, with no hashing first.
    """
    return jax.random.wrap_key_data(words, impl="philox4x32")


def normal(key: Array, shape: tuple[int, ...]) -> Array:
    """By Box and Muller's method. JAX's own needs log1p, which XLA does not vectorise on a CPU."""
    radius, turn = jax.random.uniform(key, (2, *shape))
    return jnp.sqrt(-2 * jnp.log(1 - radius)) * jnp.cos(2 * jnp.pi * turn)
