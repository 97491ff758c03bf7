"""Random keys, and normal draws from them."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtri
from jaxtyping import Array

ANY_WORDS = np.zeros(2, np.uint32)


def key_from(words: Any = ANY_WORDS) -> Array:
    """A key made of two 32-bit words.

    Philox, because on a CPU each draw of JAX's default is a loop that costs more than a small
    network does. Keys that differ by a counter give independent streams, with no hashing first.
    """
    return jax.random.wrap_key_data(words, impl="philox4x32")


def is_key(array: Any) -> bool:
    return jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)


def unchanged(key: Array) -> Array:
    return key


def keys_for(play: Callable[[Array], Any]) -> Callable[[Array], Array]:
    """From rollick's keys to those that a user's code is given, found by tracing `play(key)`.

    They are the same if it can take them, since they are quick. But `jax.random.poisson` takes
    only JAX's default kind, and older code reads a key as two integers.
    """
    try:
        jax.eval_shape(play, key_from())
    except Exception:
        # A fault of any other kind is met again with these keys, and reported then.
        return jax.random.key_data
    return unchanged


def normal(key: Array, shape: tuple[int, ...]) -> Array:
    """By the inverse CDF. JAX's own needs log1p, which XLA does not vectorise on a CPU."""
    # Uniform draws are multiples of 2^-23 from 0. Half of that keeps them off both ends.
    share = jax.random.uniform(key, shape) + 2.0**-24
    # A division by 1, since XLA keeps a quotient. It would work the rest out anew for each use.
    return ndtri(share) / jnp.ceil(share)
