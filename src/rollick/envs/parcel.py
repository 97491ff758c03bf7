"""A timestep in the form that is cheapest to hand to compiled code.

Every NumPy call, and every array that crosses into JAX, costs microseconds whatever its size. So
all but the images travel as one float32 array, which holds flags and categories exactly, and the
sorting out is left to the compiled side.
"""

import math
from typing import NamedTuple

import numpy as np

from rollick.core import Array, Frame, Timestep
from rollick.envs.reader import Step


class Parcel(NamedTuple):
    rows: Array  # rewards; five flags a copy; then each copy's next frame and frame to act on
    next_images: tuple[Array, ...]
    first_images: tuple[Array, ...]

    @staticmethod
    def of(steps: list[Step]) -> "Parcel":
        rewards, flags = [step.reward for step in steps], list[bool]()
        parts: list[Array] = [*rewards] if type(rewards[0]) is np.ndarray else [rewards]
        parts.append(flags)
        for next_frame, _, terminated, truncated, valid, first_frame, episode, _, _ in steps:
            flags += terminated, truncated, valid, bool(episode), bool(first_frame)
            for numbers, categories, _, mask, status in (next_frame, first_frame or next_frame):
                parts += numbers, categories, mask, status
        rows = np.concatenate([part for part in parts if part is not None], dtype=np.float32)
        if not steps[0].next_frame.images:
            return Parcel(rows, (), ())
        images = stacked_images([step.next_frame for step in steps])
        if not any(step.first_frame for step in steps):
            return Parcel(rows, images, images)
        return Parcel(rows, images, stacked_images([step.current for step in steps]))

    def opened(self, like: Frame, rewards: tuple[int, ...]) -> Timestep:
        copies, paid = rewards[0], math.prod(rewards)
        reward, rest = self.rows[:paid].reshape(rewards), self.rows[paid:]
        flags, rows = (x.reshape(copies, -1) for x in (rest[: 5 * copies], rest[5 * copies :]))
        start = 0

        def take(example: Array | None) -> Array | None:
            nonlocal start
            if example is None:
                return None
            return rows[:, start : (start := start + example.shape[-1])].astype(example.dtype)

        next_frame, first_frame = (
            Frame(
                take(like.numbers),
                take(like.categories),
                images,
                take(like.mask),
                take(like.status),
            )
            for images in (self.next_images, self.first_images)
        )
        terminated, truncated, valid, finished, first = (flags > 0).T
        return Timestep(
            next_frame, reward, terminated, truncated, valid, finished, first, first_frame
        )


def stacked(frames: list[Frame]) -> Frame:
    def rows(name: str) -> np.ndarray | None:
        return (
            None
            if getattr(frames[0], name) is None
            else np.array([getattr(f, name) for f in frames])
        )

    return Frame(
        rows("numbers"), rows("categories"), stacked_images(frames), rows("mask"), rows("status")
    )


def stacked_images(frames: list[Frame]) -> tuple[np.ndarray, ...]:
    return tuple(map(np.array, zip(*(frame.images for frame in frames), strict=True)))
