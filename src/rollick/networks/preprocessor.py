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

SMALLEST_CHANGE = 1e-3  # of a number's deviation, so that rounding is never magnified


class Preprocessor(eqx.Module):
    moments: Moments | None  # of the numbers, if they are normalised
    category_sizes: tuple[int, ...] = eqx.field(static=True)
    frames: int = eqx.field(static=True)
    variance_floor: float | None = eqx.field(static=True, default=None)  # None for the usual one
    # Of each list's numbers, if they are normalised: over all its items, and none of its padding.
    item_moments: tuple[Moments | None, ...] | None = None
    sparsity: Sparsity | None = None  # of the numbers, if their scale allows for it
    actuator: Actuator | None = eqx.field(static=True, default=None)  # if past actions are seen
    changes: Moments | None = None  # of the numbers from one frame to the next, if those are shown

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
        changes = self.changes
        if moments is not None and stack.numbers is not None:
            newest = stack.numbers[:, -1]
            changes = changes and changes.including(newest - stack.numbers[:, -2], valid)
            sparsity = sparsity and sparsity.including(newest, valid, moments.sample_count)
            moments = moments.including(newest, valid)
        if item_moments:
            # In a team, a member that is absent has empty lists.
            is_new = valid[:, None] if valid.ndim == 1 else True
            pairs = zip(item_moments, stack.lists, strict=True)
            item_moments = tuple(x and _with_items(x, rows[:, -1], is_new) for x, rows in pairs)
        return dataclasses.replace(
            self, moments=moments, item_moments=item_moments, sparsity=sparsity, changes=changes
        )

    def __call__(self, stack: Frame) -> Observation:
        parts = [] if stack.numbers is None else [self._normalise(stack.numbers)]
        lists = zip(self.item_moments or [None] * len(stack.lists), stack.lists, strict=True)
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
            lists=tuple(_standardise(x, rows[:, -1], self._floor) for x, rows in lists),
        )

    def moved_on(self, vector: Array, change: Array) -> Array:
        """Return the vector that follows this one, if its newest frame's inputs change so."""
        kept, newest = vector[:, change.shape[1] :], vector[:, -change.shape[1] :]
        if self.changes:
            ratio = jnp.sqrt(self._scale.variance / self._scale_of_changes.variance)
            start = kept.shape[1] - change.shape[1]
            kept = kept.at[:, start : start + len(ratio)].set(change[:, : len(ratio)] * ratio)
        return jnp.hstack([kept, newest + change])

    def _normalise(self, numbers: Array) -> Array:
        if self.moments is None:
            return numbers
        if self.changes is None:
            return self._scale.standardise(numbers, self._floor)
        # Frames differ by little beside a number's spread, so a network is slow to find a speed.
        changes = self._scale_of_changes.standardise(numbers[:, 1:] - numbers[:, :-1], self._floor)
        return jnp.concatenate([changes, self._scale.standardise(numbers[:, -1:], self._floor)], 1)

    @property
    def _floor(self) -> float:
        return USUAL_FLOOR if self.variance_floor is None else self.variance_floor

    @property
    def _scale(self) -> Moments:
        assert self.moments
        return self.sparsity.widened(self.moments) if self.sparsity else self.moments

    @property
    def _scale_of_changes(self) -> Moments:
        """These are not centred, so that no change is shown as 0."""
        assert self.moments and self.changes
        least = SMALLEST_CHANGE**2 * self.moments.variance + 1e-30
        square = self.changes.variance + self.changes.mean**2 + least
        return self.changes._replace(mean=jnp.zeros_like(square), variance=square)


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
