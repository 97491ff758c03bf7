"""Python objects that Arrow's threads may still hold after a file has been read.

A thread that drops one while Python is shutting down aborts the process, so the exit waits.
"""

import atexit
import gc
import time
import weakref
from typing import TypeVar

MOST_SECONDS = 1.0
Lent = TypeVar("Lent")
_lent = weakref.WeakSet[object]()


def lend(thing: Lent) -> Lent:
    _lent.add(thing)
    return thing


@atexit.register
def _wait_for_arrow() -> None:
    if _lent:
        gc.collect()
    deadline = time.monotonic() + MOST_SECONDS
    while _lent and time.monotonic() < deadline:
        time.sleep(0.01)
