"""From an environment's frames to what a network sees. It is saved with the policy.

A stack is a `Frame` whose arrays have the axes [env, frame, ...], oldest frame first.
"""

import dataclasses

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array

from rollick.core import Frame, Observation
from rollick.maths.moments import USUAL_FLOOR, Moments


class Preprocessor(eqx.Module):
    moments: Moments | None  # of the numbers, if they are normalised
    category_sizes: tuple[int, ...] = eqx.field(static=True)
    frames: int = eqx.field(static=True)
    variance_floor: float | None = eqx.field(static=True, default=None)  # None for the usual one

    def filled(self, frame: Frame) -> Frame:
        """The stack at an episode's start: its first frame, repeated."""
        return jax.tree.map(lambda x: jnp.repeat(x[:, None], self.frames, axis=1), frame)

    def pushed(self, stack: Frame, frame: Frame) -> Frame:
        return jax.tree.map(lambda old, x: jnp.hstack([old[:, 1:], x[:, None]]), stack, frame)

    def including(self, stack: Frame, valid: Array) -> "Preprocessor":
        """With the newest frame in the statistics where `valid`, by environment or by number."""
        if self.moments is None or stack.numbers is None:
            return self
        moments = self.moments.including(stack.numbers[:, -1], valid)
        return dataclasses.replace(self, moments=moments)

    def __call__(self, stack: Frame) -> Observation:
        parts = []
        if stack.numbers is not None:
            floor = USUAL_FLOOR if self.variance_floor is None else self.variance_floor
            parts.append(
                self.moments.standardise(stack.numbers, floor) if self.moments else stack.numbers
            )
        if stack.categories is not None:
            for index, size in enumerate(self.category_sizes):
                parts.append(jax.nn.one_hot(stack.categories[..., index], size))
        return Observation(
            vector=jnp.concatenate(parts, -1).reshape(len(parts[0]), -1) if parts else None,
            images=tuple(map(_as_channels, stack.images)),
            mask=None if stack.mask is None else stack.mask[:, -1],
            status=None if stack.status is None else stack.status[:, -1],
        )


def _as_channels(frames: Array) -> Array:
    """Frames side by side in the last axis. Concatenating them takes four times as long."""
    return jax.lax.collapse(jnp.moveaxis(frames, 1, -2), -2)
