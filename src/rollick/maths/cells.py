"""Hashing an observation to the cells that it lies in, at several resolutions and in any units."""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, UInt32

from rollick.core import Frame

# Cells across a number's span. Fine ones tell a few numbers apart, and coarse ones serve for many.
RESOLUTIONS = np.array([16, 5, 1.5], np.float32)
LONGEST_SIDE = 32  # pixels of an image that are read


class Ruler(NamedTuple):
    """A ruler measures each number from its first value, in spans of how far it has strayed."""

    origin: Float[Array, " column"]
    span: Float[Array, " column"]

    def including(self, numbers: Array, valid: Array, is_first: Array, is_open: Array) -> "Ruler":
        """Once it is no longer open, only a span of 0 may change, since that moves no old cell."""
        origin = jnp.where(is_first, numbers[valid.argmax()], self.origin)
        furthest = (valid[:, None] * jnp.abs(numbers - origin)).max(0)
        span = jnp.where(is_open | (self.span == 0), jnp.maximum(self.span, furthest), self.span)
        return Ruler(origin, span)

    def codes(self, numbers: Float[Array, "env column"]) -> Array:
        """Return [env, resolution, column]. Cells widen far out, so that there are never many."""
        spans = (numbers - self.origin) / jnp.where(self.span > 0, self.span, 1)
        return jnp.round(jnp.arcsinh(spans)[:, None] * RESOLUTIONS[:, None]).astype(jnp.int32)


def numbers_of(frame: Frame) -> Float[Array, "env column"]:
    """Join a frame's numbers, some of its pixels, and the sum of each list's items."""
    parts = [] if frame.numbers is None else [frame.numbers]
    for image in frame.images:
        stride = math.ceil(max(image.shape[1:3]) / LONGEST_SIDE)
        parts.append(image[:, ::stride, ::stride].reshape(len(image), -1))
    parts += [rows.sum(1) for rows in frame.lists]
    return jnp.concatenate(parts or [frame.categories[:, :0]], -1, jnp.float32)  # type: ignore[index]


def hash_cells(codes: Array, categories: Array | None) -> UInt32[Array, "env resolution"]:
    """Hash each resolution's codes, with the categories, to 32 bits of which the top are best."""
    random = np.random.default_rng(0)

    def combine(columns: Array) -> Array:
        factors = random.integers(2**32, size=(len(RESOLUTIONS), columns.shape[-1])) | 1
        return (columns.astype(jnp.uint32) * factors.astype(np.uint32)).sum(-1, dtype=jnp.uint32)

    total = combine(codes) + combine(jnp.ones((1, 1)))
    return total if categories is None else total + combine(categories[:, None])
