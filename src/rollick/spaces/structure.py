"""Walking the nested Dicts and Tuples of a space, and of the values in it."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from rollick.errors import Refused

Path = tuple[str | int, ...]

DEEPEST = 32
ARRAYS = spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary


def leaves(space: spaces.Space, path: Path = ()) -> Iterator[tuple[Path, spaces.Space]]:
    if len(path) > DEEPEST:
        raise Refused(f"The space nests more than {DEEPEST} deep. Flatten it.")
    if isinstance(space, spaces.Dict | spaces.Tuple):
        parts = space.items() if isinstance(space, spaces.Dict) else enumerate(space)
        for key, part in parts:
            yield from leaves(part, (*path, key))
    else:
        yield path, space


def dotted(path: Path) -> str:
    return ".".join(map(str, path))


def describe(what: str, path: Path) -> str:
    """Such as `observation['arm'][0]`, as the user's own code would spell it."""
    return what + "".join(f"[{key!r}]" for key in path)


def at(value: Any, path: Path) -> Any:
    for key in path:
        value = value[key]
    return value


def outline(space: spaces.Space) -> Any:
    """The nesting alone: a list of [key, outline] pairs under "dict" or "tuple", None at a leaf."""
    if isinstance(space, spaces.Dict):
        return {"dict": [[key, outline(part)] for key, part in space.spaces.items()]}
    if isinstance(space, spaces.Tuple):
        return {"tuple": [[key, outline(part)] for key, part in enumerate(space.spaces)]}
    return None


def paths_in(shape: Any, path: Path = ()) -> Iterator[Path]:
    """Yield the path to each leaf of an `outline`."""
    if shape is None:
        yield path
    else:
        for key, part in shape.get("dict") or shape["tuple"]:
            yield from paths_in(part, (*path, key))


def assemble(shape: Any, values: Iterator[Any]) -> Any:
    """Put values, in the order of `leaves`, into the nesting of an `outline`."""
    if shape is None:
        return next(values)
    if "dict" in shape:
        return {key: assemble(part, values) for key, part in shape["dict"]}
    return tuple(assemble(part, values) for _, part in shape["tuple"])


def taken_apart(shape: Any, value: Any) -> Iterator[Any]:
    """The reverse of `assemble`."""
    if shape is None:
        yield value
    else:
        for key, part in shape.get("dict") or shape["tuple"]:
            yield from taken_apart(part, value[key])


def integer_range(space: spaces.Space) -> tuple[np.ndarray, np.ndarray] | None:
    """Each element's first value and number of values, if the space is of whole numbers."""
    if isinstance(space, spaces.Discrete):
        return np.array([space.start]), np.array([space.n])
    if isinstance(space, spaces.MultiDiscrete):
        return space.start.ravel(), space.nvec.ravel()
    if isinstance(space, spaces.MultiBinary):
        return np.zeros(space.shape, int).ravel(), np.full(space.shape, 2).ravel()
    if isinstance(space, spaces.Box) and np.dtype(space.dtype).kind in "iub":
        low, high = space.low.ravel().astype(float), space.high.ravel().astype(float)
        return low, high - low + 1
    return None


def holds_range(arrays: Sequence[Any], low: np.ndarray, high: np.ndarray) -> bool:
    """Return True if these spaces, laid end to end, reach from `low` to `high` in every number."""
    lows, highs = [], []
    for space in arrays:
        whole = integer_range(space)
        lows.append(whole[0] if whole else space.low.ravel())
        highs.append(whole[0] + whole[1] - 1 if whole else space.high.ravel())
    # A bound that was rounded to float32 is still inside.
    slack = 1e-6 * np.maximum(np.abs(low), np.abs(high))
    return bool((low >= np.hstack(lows) - slack).all() and (high <= np.hstack(highs) + slack).all())
