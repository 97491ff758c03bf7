"""The sub-environments' frames as one batch."""

import numpy as np

from rollick.core import Frame
from rollick.spaces.lists import stack_padded


def stack_frames(frames: list[Frame]) -> Frame:
    def rows(name: str) -> np.ndarray | None:
        return (
            None
            if getattr(frames[0], name) is None
            else np.array([getattr(f, name) for f in frames])
        )

    lists = tuple(map(stack_padded, zip(*(frame.lists for frame in frames), strict=True)))
    images = stacked_images(frames)
    frame = Frame(rows("numbers"), rows("categories"), images, rows("mask"), rows("status"), lists)
    return frame if frames[0].base is None else frame._replace(base=rows("base"))


def stacked_images(frames: list[Frame]) -> tuple[np.ndarray, ...]:
    return tuple(map(np.array, zip(*(frame.images for frame in frames), strict=True)))
