"""Random keys."""

from typing import Any

import jax
import numpy as np
from jaxtyping import Array

ANY_WORDS = np.zeros(2, np.uint32)


def key_from(words: Any = ANY_WORDS) -> Array:
    """A key made of two 32-bit words.

    Philox, because on a CPU each draw of JAX's default is a loop that costs more than a small
    network does. Keys that differ by a counter give independent streams, with no hashing first.
    """
    return jax.random.wrap_key_data(words, impl="philox4x32")
