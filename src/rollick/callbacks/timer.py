"""Doing something every few seconds, without it taking over the run."""

import math
import time
from collections.abc import Callable


class Timer:
    """Due every `seconds`, or less often if what it times would take over 1% of the run."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds or math.inf
        self.next = time.monotonic() + self.seconds

    @property
    def is_due(self) -> bool:
        return time.monotonic() >= self.next

    def run_if_due(self, task: Callable[[], None]) -> None:
        if self.is_due:
            started = time.monotonic()
            task()
            now = time.monotonic()
            self.next = now + max(self.seconds, 100 * (now - started))
