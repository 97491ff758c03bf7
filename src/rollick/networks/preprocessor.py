"""A preprocessor turns frames into what a network sees. It is saved with the policy.

A stack is a `Frame` whose arrays have the axes [env, frame, ...], oldest frame first.
"""

import dataclasses

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array

from rollick.core import Frame, Observation
from rollick.maths.moments import USUAL_FLOOR, Moments, Sparsity
from rollick.networks.actuator import Actuator


class Preprocessor(eqx.Module):
    moments: Moments | None  # of the numbers, if they are normalised
    category_sizes: tuple[int, ...] = eqx.field(static=True)
    frames: int = eqx.field(static=True)
    variance_floor: float | None = eqx.field(static=True, default=None)  # None for the usual one
    # Of each list's numbers, if they are normalised: over all its items, and none of its padding.
    item_moments: tuple[Moments | None, ...] | None = None
    sparsity: Sparsity | None = None  # of the numbers, if their scale allows for it
    actuator: Actuator | None = eqx.field(static=True, default=None)  # if past actions are seen

    def filled(self, frame: Frame) -> Frame:
        """Return the stack at an episode's start: its first frame, repeated."""
        frame = self.actuator.at_start(frame) if self.actuator else frame
        return jax.tree.map(lambda x: jnp.repeat(x[:, None], self.frames, axis=1), frame)

    def pushed(self, stack: Frame, frame: Frame) -> Frame:
        if self.actuator and frame.action is None:
            frame = self.actuator.at_start(frame)
        return jax.tree.map(lambda old, x: jnp.hstack([old[:, 1:], x[:, None]]), stack, frame)

    def reached_by(self, action: Array, frame: Frame) -> Frame:
        """Return the frame that follows an action which was taken, ready to be pushed."""
        return self.actuator.reached_by(action, frame) if self.actuator else frame

    def including(self, stack: Frame, valid: Array) -> "Preprocessor":
        """Add the newest frame to the statistics where `valid`, by environment or by number."""
        moments, item_moments, sparsity = self.moments, self.item_moments, self.sparsity
        if moments is not None and stack.numbers is not None:
            newest = stack.numbers[:, -1]
            sparsity = sparsity and sparsity.including(newest, valid, moments.sample_count)
            moments = moments.including(newest, valid)
        if item_moments:
            # In a team, a member that is absent has empty lists.
            is_new = valid[:, None] if valid.ndim == 1 else True
            pairs = zip(item_moments, stack.lists, strict=True)
            item_moments = tuple(x and _with_items(x, rows[:, -1], is_new) for x, rows in pairs)
        return dataclasses.replace(
            self, moments=moments, item_moments=item_moments, sparsity=sparsity
        )

    def __call__(self, stack: Frame) -> Observation:
        parts, floor = [], USUAL_FLOOR if self.variance_floor is None else self.variance_floor
        lists = zip(self.item_moments or [None] * len(stack.lists), stack.lists, strict=True)
        if stack.numbers is not None:
            moments = self.moments
            if moments and self.sparsity:
                moments = self.sparsity.widened(moments)
            parts.append(moments.standardise(stack.numbers, floor) if moments else stack.numbers)
        if stack.categories is not None:
            for index, size in enumerate(self.category_sizes):
                parts.append(jax.nn.one_hot(stack.categories[..., index], size))
        if self.actuator:
            parts += self.actuator.inputs(stack)
        return Observation(
            vector=jnp.concatenate(parts, -1).reshape(len(parts[0]), -1) if parts else None,
            images=tuple(map(_as_channels, stack.images)),
            mask=None if stack.mask is None else stack.mask[:, -1],
            status=None if stack.status is None else stack.status[:, -1],
            lists=tuple(_standardise(x, rows[:, -1], floor) for x, rows in lists),
        )


def _with_items(moments: Moments, rows: Array, is_new: Array | bool) -> Moments:
    items = rows[..., 1 : 1 + len(moments.mean)].reshape(-1, len(moments.mean))
    return moments.including(items, (is_new & (rows[..., 0] > 0)).ravel())


def _standardise(moments: Moments | None, rows: Array, floor: float) -> Array:
    if moments is None:
        return rows
    present, end = rows[..., :1], 1 + len(moments.mean)
    items = present * moments.standardise(rows[..., 1:end], floor)
    return jnp.concatenate([present, items, rows[..., end:]], -1)


def _as_channels(frames: Array) -> Array:
    """Put frames side by side in the last axis. Concatenating them takes four times as long."""
    return jax.lax.collapse(jnp.moveaxis(frames, 1, -2), -2)
