"""A timestep in the form that is cheapest to hand to compiled code.

Every NumPy call, and every array that crosses into JAX, costs microseconds whatever its size. So
all but the images travel as one float32 array, which holds flags and categories exactly, and the
sorting out is left to the compiled side.
"""

from typing import NamedTuple

import numpy as np

from rollick.core import Array, Frame, Timestep
from rollick.envs.reader import Step


class Parcel(NamedTuple):
    rows: Array  # for each copy: six scalars, the next frame, and the frame to act on
    next_images: tuple[Array, ...]
    first_images: tuple[Array, ...]

    @staticmethod
    def of(steps: list[Step]) -> "Parcel":
        parts: list[Array] = []
        for step in steps:
            ends = step.episode is not None, step.first_frame is not None
            parts.append((step.reward, step.terminated, step.truncated, step.valid, *ends))
            for numbers, categories, _, mask in (step.next_frame, step.current):
                parts += [part for part in (numbers, categories, mask) if part is not None]
        rows = np.concatenate(parts, dtype=np.float32)
        if not steps[0].next_frame.images:
            return Parcel(rows, (), ())
        images = stacked_images([step.next_frame for step in steps])
        if not any(step.first_frame for step in steps):
            return Parcel(rows, images, images)
        return Parcel(rows, images, stacked_images([step.current for step in steps]))

    def opened(self, like: Frame, copies: int) -> Timestep:
        rows, start = self.rows.reshape(copies, -1), 6

        def take(example: Array | None) -> Array | None:
            nonlocal start
            if example is None:
                return None
            return rows[:, start : (start := start + example.shape[-1])].astype(example.dtype)

        next_frame, first_frame = (
            Frame(take(like.numbers), take(like.categories), images, take(like.mask))
            for images in (self.next_images, self.first_images)
        )
        terminated, truncated, valid, finished, first = (rows[:, 1:6] > 0).T
        return Timestep(
            next_frame, rows[:, 0], terminated, truncated, valid, finished, first, first_frame
        )


def stacked(frames: list[Frame]) -> Frame:
    def rows(name: str) -> np.ndarray | None:
        return (
            None
            if getattr(frames[0], name) is None
            else np.array([getattr(f, name) for f in frames])
        )

    return Frame(rows("numbers"), rows("categories"), stacked_images(frames), rows("mask"))


def stacked_images(frames: list[Frame]) -> tuple[np.ndarray, ...]:
    return tuple(map(np.array, zip(*(frame.images for frame in frames), strict=True)))
