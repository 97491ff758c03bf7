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
    rows: Array  # six scalars for each copy; then each copy's next frame and frame to act on
    next_images: tuple[Array, ...]
    first_images: tuple[Array, ...]

    @staticmethod
    def of(steps: list[Step]) -> "Parcel":
        scalars: list[float] = []
        parts: list[Array] = [scalars]
        for next_frame, reward, terminated, truncated, valid, first_frame, episode, _, _ in steps:
            scalars += reward, terminated, truncated, valid, bool(episode), bool(first_frame)
            for numbers, categories, _, mask in (next_frame, first_frame or next_frame):
                parts += numbers, categories, mask
        rows = np.concatenate([part for part in parts if part is not None], dtype=np.float32)
        if not steps[0].next_frame.images:
            return Parcel(rows, (), ())
        images = stacked_images([step.next_frame for step in steps])
        if not any(step.first_frame for step in steps):
            return Parcel(rows, images, images)
        return Parcel(rows, images, stacked_images([step.current for step in steps]))

    def opened(self, like: Frame, copies: int) -> Timestep:
        scalars, rows = (
            x.reshape(copies, -1) for x in (self.rows[: 6 * copies], self.rows[6 * copies :])
        )
        start = 0

        def take(example: Array | None) -> Array | None:
            nonlocal start
            if example is None:
                return None
            return rows[:, start : (start := start + example.shape[-1])].astype(example.dtype)

        next_frame, first_frame = (
            Frame(take(like.numbers), take(like.categories), images, take(like.mask))
            for images in (self.next_images, self.first_images)
        )
        terminated, truncated, valid, finished, first = (scalars[:, 1:] > 0).T
        return Timestep(
            next_frame, scalars[:, 0], terminated, truncated, valid, finished, first, first_frame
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
