"""A clock that stands still while the process is suspended, so that a pause costs a run no time.

A suspended process cannot look at a clock. So a thread looks often, and a long gap between two
looks in which the process did no work was a pause.
"""

import contextlib
import threading
import time
from collections.abc import Callable, Iterator

BEAT, SHORTEST_PAUSE = 0.5, 3.0  # seconds


class Stopwatch:
    def __init__(
        self,
        wall: Callable[[], float] = time.monotonic,
        worked: Callable[[], float] = time.process_time,
    ) -> None:
        self._wall, self._worked, self._lock = wall, worked, threading.Lock()
        self._last_look = wall(), worked()
        self._watchers = 0
        self.paused = 0.0  # seconds, in all

    def now(self) -> float:
        with self._lock:
            before, self._last_look = self._last_look, (self._wall(), self._worked())
            idle = (self._last_look[0] - before[0]) - (self._last_look[1] - before[1])
            if self._watchers and idle > SHORTEST_PAUSE:
                self.paused += idle - BEAT
            return self._last_look[0] - self.paused

    @contextlib.contextmanager
    def watching(self, on_beat: Callable[[], None]) -> Iterator[None]:
        """Notice pauses for as long as this lasts, and call `on_beat` from the thread that does."""
        ended = threading.Event()

        def beat() -> None:
            while not ended.wait(BEAT):
                self.now()
                on_beat()

        self.now()
        with self._lock:
            self._watchers += 1
        thread = threading.Thread(target=beat, daemon=True)
        thread.start()
        try:
            yield
        finally:
            with self._lock:
                self._watchers -= 1
            ended.set()
            thread.join()


shared = Stopwatch()
now = shared.now
