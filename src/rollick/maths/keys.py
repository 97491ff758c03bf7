"""Random keys, and normal draws from them."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

ANY_WORDS = np.zeros(2, np.uint32)


def key_from(words: Array | np.ndarray = ANY_WORDS) -> Array:
    """Make a key of two 32-bit words.

    Philox, because on a CPU each draw of JAX's default is a loop that costs more than a small
    network does. Keys that differ by a counter give independent streams, with no hashing first.
    """
    return jax.random.wrap_key_data(jnp.asarray(words), impl="philox4x32")


def draw_words(random: np.random.Generator) -> np.ndarray:
    """Draw the two words of a key."""
    return random.integers(2**32, size=2, dtype=np.uint32)


def is_key(array: Array | np.ndarray | np.generic | jax.ShapeDtypeStruct) -> bool:
    return jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)


def unchanged(key: Array) -> Array:
    return key


def keys_for(play: Callable[[Array], PyTree]) -> Callable[[Array], Array]:
    """Find how to turn rollick's keys into those that a user's code takes, by tracing `play`.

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
    """Draw by Box and Muller's method. JAX's needs log1p, which XLA does not vectorise on a CPU."""
    radius, turn = jax.random.uniform(key, (2, *shape))
    # A quotient, which XLA keeps. It would work a product out anew for each use.
    return _cosine(turn) / jnp.abs(jax.lax.rsqrt(jnp.abs(2 * jnp.log(1 - radius))))


def _cosine(turn: Array) -> Array:
    """Compute the cosine of 0 to 1 turns by a series, since XLA does not vectorise it either."""
    angle, series = 2 * jnp.pi * (jnp.abs(turn - 0.5) - 0.25), jnp.ones_like(turn)
    for n in range(12, 0, -2):
        series = 1 - series * angle**2 * (1 / (n * (n + 1)))
    return angle * series
