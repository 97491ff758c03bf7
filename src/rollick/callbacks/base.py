"""Callbacks: everything that hears of a run, or that happens now and then during one."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Literal, NamedTuple, Protocol

import numpy as np

from rollick.config.config import Config
from rollick.core import Frame
from rollick.loop.drivers.base import Driver
from rollick.policy.policy import Policy
from rollick.storage.metrics import Line
from rollick.storage.progress import Progress

MetricsFunction = Callable[[Line], object]
Ending = Literal["finished", "was stopped", "failed"]


class Counts(NamedTuple):
    """A point in a run, which is reached when either of its counts is."""

    steps: float = math.inf
    episodes: float = math.inf


class Status(NamedTuple):
    step: int
    fraction: float  # of the budget
    text: str
    is_over: bool


class RunView(Protocol):
    """What a callback can see of a run, and do with it."""

    driver: Driver
    is_told_to_stop: bool

    @property
    def config(self) -> Config: ...
    @property
    def path(self) -> Path: ...
    @property
    def steps(self) -> int: ...
    @property
    def episodes(self) -> int: ...
    @property
    def is_over(self) -> bool: ...
    @property
    def progress(self) -> Progress: ...
    def policy(self) -> Policy: ...
    def status(self) -> Status: ...
    def log(self, metrics: dict[str, float]) -> None: ...
    def say(self, text: str) -> None: ...
    def illustrate(self, actions: np.ndarray) -> None: ...


class Callback:
    """Each method does nothing here, so that a callback has only those that it needs."""

    def next_due(self, run: RunView) -> Counts:
        """Give the point at which the run must next pause for this callback."""
        return Counts()

    def on_pause(self, run: RunView) -> None:
        """Do whatever is due. The run pauses at every `next_due`, with no update left pending."""

    def on_metrics(self, line: Line) -> bool | None:
        """Hear a line of metrics. Return True to end the run."""
        return None

    def on_text(self, text: str) -> None:
        """Hear a sentence that is meant for a person."""

    def on_illustration(self, step: int, actions: np.ndarray, stack: Frame) -> None:
        """See the actions of an evaluation, and the frames that training sees."""

    def on_status(self, status: Status) -> None:
        """Hear how far the run has come, about four times a second."""

    def before_save(self) -> dict[str, int]:
        """Put everything on disk, and give the size of each file for the checkpoint to note."""
        return {}

    def on_save(self) -> None:
        """Hear that the run's folder is whole."""

    def on_finish(self, run: RunView) -> None:
        """Do any last work, once the budget is spent and before the last save."""

    def on_end(self, ending: Ending, status: Status, detail: str) -> None:
        """Hear how the run ended, after its last save."""

    def close(self) -> None:
        """Release whatever the callback holds."""


def next_multiple(last: int, every: int | None) -> float:
    """Give the first step after `last` that is a multiple of `every`. With none, it never comes."""
    return (last // every + 1) * every if every else math.inf


class Periodic(Callback):
    """Calls a function every so many steps. A resume finds its last call under the `name`."""

    def __init__(self, name: str, every: int, task: Callable[[RunView], None]) -> None:
        self.name, self.every, self.task = name, every, task

    def next_due(self, run: RunView) -> Counts:
        return Counts(next_multiple(run.progress.shown_at.get(self.name, 0), self.every))

    def on_pause(self, run: RunView) -> None:
        if run.steps >= self.next_due(run).steps:
            run.progress.shown_at[self.name] = run.steps
            self.task(run)
