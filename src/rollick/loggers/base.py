"""What a run tells whoever is listening."""

from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np

from rollick.core import Frame

Line = dict[str, Any]
Callback = Callable[[Line], bool | None]
Ending = Literal["finished", "was stopped", "failed"]


class Status(NamedTuple):
    step: int
    fraction: float  # of the budget
    text: str
    is_over: bool


class Logger:
    """Each method does nothing here, so that a logger has only those that it needs."""

    def write(self, line: Line) -> bool | None:
        """A line of metrics. True asks the run to end."""
        return None

    def say(self, text: str) -> None:
        """A sentence for a person."""

    def illustrate(self, step: int, actions: np.ndarray, stack: Frame) -> None:
        """The actions of an evaluation, and the frames that training sees."""

    def tick(self, status: Status) -> None:
        """Called about four times a second."""

    def sync(self) -> dict[str, int]:
        """Put everything on disk before a checkpoint, which notes the size of each file given."""
        return {}

    def saved(self) -> None:
        """The run's folder is whole."""

    def ended(self, ending: Ending, status: Status, detail: str) -> None:
        """After the last save."""

    def close(self) -> None:
        pass


class UserCallback(Logger):
    def __init__(self, callback: Callback) -> None:
        self.callback = callback

    def write(self, line: Line) -> bool | None:
        return self.callback(dict(line))
