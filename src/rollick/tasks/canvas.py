"""A canvas draws a task in its own units, with y pointing up."""

from collections.abc import Iterable, Sequence

import numpy as np
from jaxtyping import Array
from PIL import Image, ImageDraw

Point = Sequence[float] | np.ndarray | Array

INK, PAPER, GREY = "#22303c", "#f6f4ee", "#b9bec4"
BLUE, RED, GREEN, YELLOW = "#2f6fde", "#d9503f", "#3f9d5a", "#e3b505"
# Pillow draws hard edges, so a picture is drawn this much larger and then shrunk.
OVERSAMPLING = 2


class Canvas:
    def __init__(
        self, x: tuple[float, float], y: tuple[float, float], width: int = 480, colour: str = PAPER
    ) -> None:
        self.left, self.top, self.scale = x[0], y[1], OVERSAMPLING * width / (x[1] - x[0])
        # Video encoders want even sides.
        height = 2 * round(width * (y[1] - y[0]) / (x[1] - x[0]) / 2)
        self.image = Image.new("RGB", (OVERSAMPLING * width, OVERSAMPLING * height), colour)
        self.draw = ImageDraw.Draw(self.image)

    def _pixel(self, point: Point) -> tuple[float, float]:
        return float(point[0] - self.left) * self.scale, float(self.top - point[1]) * self.scale

    def disc(self, centre: Point, radius: float, colour: str) -> None:
        (x, y), reach = self._pixel(centre), radius * self.scale
        self.draw.ellipse((x - reach, y - reach, x + reach, y + reach), colour)

    def line(self, points: Iterable[Point], width: float, colour: str) -> None:
        pixels = [self._pixel(point) for point in points]
        self.draw.line(pixels, colour, max(round(width * self.scale), 1), joint="curve")

    def polygon(self, points: Iterable[Point], colour: str) -> None:
        self.draw.polygon([self._pixel(point) for point in points], colour)

    def box(self, x: tuple[float, float], y: tuple[float, float], colour: str) -> None:
        self.polygon([(x[0], y[0]), (x[1], y[0]), (x[1], y[1]), (x[0], y[1])], colour)

    def array(self) -> np.ndarray:
        return np.array(self.image.reduce(OVERSAMPLING))
