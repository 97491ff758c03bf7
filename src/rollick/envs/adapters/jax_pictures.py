"""Pictures of the tasks in suites that are written in JAX."""

from typing import Any

import jax
import numpy as np
from jaxtyping import PyTree
from PIL import ImageColor

from rollick.tasks import canvas

COLOURS = canvas.BLUE, canvas.RED, canvas.YELLOW, canvas.GREEN, canvas.INK, canvas.GREY
SIDE = 320  # of a picture, in pixels


def picture_of(observation: PyTree) -> np.ndarray:
    """Draw a task that cannot draw itself: a grid with a colour for each channel, or bars."""
    largest = np.asarray(max(jax.tree.leaves(observation), key=np.size), np.float32)
    if largest.ndim in (2, 3):
        grid = np.atleast_3d(largest) != 0
        palette = np.array([ImageColor.getrgb(x) for x in (canvas.PAPER, *COLOURS)], np.uint8)
        cells = np.where(grid.any(-1), 1 + grid.argmax(-1) % len(COLOURS), 0)
        scale = 2 * max(SIDE // max(cells.shape) // 2, 1)
        return palette[cells].repeat(scale, 0).repeat(scale, 1)
    heights, drawing = np.tanh(largest.ravel()), canvas.Canvas((0, 3), (-1, 1), SIDE)
    edges = np.linspace(0, 3, len(heights) + 1)
    for left, right, height in zip(edges, edges[1:], heights, strict=False):
        drawing.box((left, right), (0, height), canvas.BLUE)
    return drawing.array()


def pixels_of(figure: Any) -> np.ndarray:
    """Give the pixels of a Matplotlib figure."""
    figure.canvas.draw()
    return np.array(figure.canvas.buffer_rgba())[..., :3]
