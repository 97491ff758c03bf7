"""Noticing an environment that has stopped answering, and letting a signal end the wait for it."""

import sys
import threading
import traceback
from collections.abc import Iterable
from types import FrameType

from rollick import importing
from rollick.envs.vector.host import HostEnv
from rollick.errors import warn
from rollick.storage import stopwatch
from rollick.training.signals import Signals

PATIENCE = 30.0  # seconds before the first warning
GRACE = 10.0  # seconds that a step may still take once the run has been told to stop
CALLS = HostEnv.step.__code__, HostEnv.reset.__code__


def _call_in(stack: Iterable[tuple[FrameType, int]]) -> FrameType | None:
    return next((frame for frame, _ in stack if frame.f_code in CALLS), None)


def came_from_environment(error: BaseException) -> bool:
    """Return True if it broke into a call to an environment, which leaves the run whole."""
    return _call_in(traceback.walk_tb(error.__traceback__)) is not None


class Watchdog:
    """It looks at the run's thread from another, which costs the steps nothing."""

    def __init__(self) -> None:
        self.thread = threading.get_ident()
        self.call: FrameType | None = None
        self.since, self.patience = 0.0, PATIENCE

    def look(self) -> None:
        innermost = sys._current_frames().get(self.thread)
        stack = list(traceback.walk_stack(innermost)) if innermost else []
        if (call := _call_in(stack)) is not self.call or call is None:
            self.call, self.since = call, stopwatch.now()
            return
        waited, signals = stopwatch.now() - self.since, Signals.listening
        if signals and signals.has_come() and waited > GRACE:
            warn(
                f"The environment has not answered for {waited:.0f} s, so the run stops without it."
            )
            self.since = stopwatch.now()
            signals.repeat()
        elif waited > self.patience:
            # Doubling for good spares a simulator whose every step is slow.
            self.patience *= 2
            warn(
                f"The environment has not answered for {waited:.0f} s{_place(stack)}. The run goes "
                "on waiting. Ctrl-C or SIGTERM saves it, and it can then be resumed."
            )


def _place(stack: list[tuple[FrameType, int]]) -> str:
    """Name the innermost line, unless that is rollick's own wait for a worker."""
    frame, line = stack[0]
    file = frame.f_code.co_filename
    return "" if file.startswith(importing.PACKAGE) else f", and is at line {line} of {file}"
