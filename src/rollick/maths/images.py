"""Augmenting images, and bringing out what moves in them."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Shaped


def random_shift(
    images: Shaped[Array, "batch height width channel"], most: int, key: Array
) -> Shaped[Array, "batch height width channel"]:
    """Move each image by up to `most` pixels, repeating its edge (Kostrikov et al. 2021)."""
    padded = jnp.pad(images, ((0, 0), (most, most), (most, most), (0, 0)), mode="edge")
    corners = jax.random.randint(key, (len(images), 2), 0, 2 * most + 1)

    def crop(image: Array, corner: Array) -> Array:
        return jax.lax.dynamic_slice(image, (corner[0], corner[1], 0), images.shape[1:])

    return jax.vmap(crop)(padded, corners)


def frame_differences(channels: int, frames: int, gain: float) -> np.ndarray:
    """A stack times this has each frame but the newest as its difference from the next, amplified.

    Nothing is lost, and a still background cancels, beside which a small ball is a faint signal.
    """
    each = channels // frames
    matrix = np.eye(channels, dtype=np.float32) - np.eye(channels, k=-each, dtype=np.float32)
    matrix[:, :-each] *= gain
    return matrix
