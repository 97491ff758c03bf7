"""What a whole process shares, and an environment may change: how to read and set each part."""

import contextlib
import logging
import operator
import os
import pickle
import random
import signal
import sys
import threading
import warnings
from collections.abc import Callable
from types import FrameType
from typing import Any, Generic, NamedTuple, TextIO, TypeVar

import numpy as np

T = TypeVar("T")
# An entry of `warnings.filters`: its action, message, category, module and line.
Filter = tuple[str, object, object, object, int]
NumpyGenerator = tuple[np.random.BitGenerator, dict[str, Any]]  # with its state
LoggingState = tuple[int, int, tuple[logging.Handler, ...]]


class Part(NamedTuple, Generic[T]):
    get: Callable[[], T]
    put: Callable[[T], object]
    same: Callable[[T, T], bool] = operator.eq
    lent: bool = True  # whether an environment has its own value back while it runs


def _numpy_generator() -> NumpyGenerator:
    return np.random.get_bit_generator(), np.random.get_state(legacy=False)  # type: ignore[attr-defined]


def _put_numpy_generator(saved: NumpyGenerator) -> None:
    # Swapping is far quicker than copying a state in, but it forgets a spare normal draw.
    np.random.set_bit_generator(saved[0])  # type: ignore[attr-defined]
    if saved[1]["has_gauss"]:
        np.random.set_state(saved[1])


def directory() -> str | None:
    """Return the working directory. At every step, `suppress` and `Path` would triple the cost."""
    try:
        return os.getcwd()  # noqa: PTH109
    except FileNotFoundError:
        return None


def _put_directory(path: str | None) -> None:
    if path:
        with contextlib.suppress(FileNotFoundError):
            os.chdir(path)


def _is_broad(entry: Filter) -> bool:
    """Libraries filter their own warnings as they are imported. Those filters may stay."""
    action, message, category, module, _ = entry
    return action == "error" or not (message or module or category.__module__ != "builtins")


def _same_filters(first: tuple[Filter, ...], second: tuple[Filter, ...]) -> bool:
    return first == second or [*filter(_is_broad, first)] == [*filter(_is_broad, second)]


def _put_filters(filters: tuple[Filter, ...]) -> None:
    added = [x for x in warnings.filters if not (_is_broad(x) or x in filters)]
    warnings.filters[:] = [*added, *filters]  # type: ignore[index]


def _logging() -> LoggingState:
    return logging.root.level, logging.root.manager.disable, tuple(logging.root.handlers)


def _put_logging(saved: LoggingState) -> None:
    logging.root.level, logging.root.handlers = saved[0], list(saved[2])
    logging.disable(saved[1])  # which also has every logger read the level again


def _signal(number: int) -> Part:
    def put(handler: Callable[[int, FrameType | None], object] | int | None) -> None:
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(number, handler)

    return Part(lambda: signal.getsignal(number), put, lent=False)


# A stream that is collected closes the file under it, which the real one may share.
_replaced_streams: dict[int, TextIO] = {}


def _stream(name: str) -> Part:
    def put(stream: TextIO) -> None:
        # One that was detached raises, and cannot be written to again.
        with contextlib.suppress(ValueError):
            if not getattr(stream, "closed", False):
                _replaced_streams[id(getattr(sys, name))] = getattr(sys, name)
                setattr(sys, name, stream)

    return Part(lambda: getattr(sys, name), put, operator.is_)


DIRECTORY = "directory"
GENERATORS: dict[str, Part] = {
    "random": Part(random.getstate, random.setstate),
    "np.random": Part(
        _numpy_generator,
        _put_numpy_generator,
        lambda a, b: pickle.dumps(a[1]) == pickle.dumps(b[1]),
    ),
}
SETTINGS: dict[str, Part] = {
    DIRECTORY: Part(directory, _put_directory),
    "warnings": Part(lambda: tuple(warnings.filters), _put_filters, _same_filters),
    "np.seterr": Part(np.geterr, lambda saved: np.seterr(**saved)),
    "logging": Part(_logging, _put_logging),
    "stdout": _stream("stdout"),
    "stderr": _stream("stderr"),
    **{
        name: _signal(getattr(signal, name))
        for name in ("SIGINT", "SIGTERM", "SIGHUP")
        if hasattr(signal, name)
    },
}


def seeded_generators(seed: int) -> dict[str, object]:
    bits = np.random.MT19937(seed)
    state = {**bits.state, "has_gauss": 0, "gauss": 0.0}
    return {"random": random.Random(seed).getstate(), "np.random": (bits, state)}
