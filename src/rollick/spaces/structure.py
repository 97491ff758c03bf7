"""These functions walk the nested Dicts and Tuples of a space, and of the values in it."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from rollick.errors import Refused

Path = tuple[str | int, ...]
Shape = tuple[int, ...]
Shapes = dict[Path, Shape]  # of the arrays that a value is made of
# A space's nesting alone: [key, outline] pairs under "dict" or "tuple", and None at a leaf.
Outline = dict[str, list[list[Any]]] | None

DEEPEST = 32
ARRAYS = spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary


def parts_of(space: spaces.Dict | spaces.Tuple) -> list[tuple[str | int, spaces.Space]]:
    return list(space.spaces.items() if isinstance(space, spaces.Dict) else enumerate(space.spaces))


def leaves(space: spaces.Space, path: Path = ()) -> Iterator[tuple[Path, spaces.Space]]:
    if len(path) > DEEPEST:
        raise Refused(f"The space nests more than {DEEPEST} deep. Flatten it.")
    if isinstance(space, spaces.Dict | spaces.Tuple):
        for key, part in parts_of(space):
            yield from leaves(part, (*path, key))
    else:
        yield path, space


def dotted(path: Path) -> str:
    return ".".join(map(str, path))


def describe(what: str, path: Path) -> str:
    """Return a name as the user's own code would spell it, such as `observation['arm'][0]`."""
    return what + "".join(f"[{key!r}]" for key in path)


def at(value: Any, path: Path) -> Any:
    for key in path:
        value = value[key]
    return value


def outline(space: spaces.Space) -> Outline:
    if isinstance(space, spaces.Dict):
        return {"dict": [[key, outline(part)] for key, part in space.spaces.items()]}
    if isinstance(space, spaces.Tuple):
        return {"tuple": [[key, outline(part)] for key, part in enumerate(space.spaces)]}
    return None


def paths_in(shape: Outline, path: Path = ()) -> Iterator[Path]:
    """Yield the path to each leaf of an `outline`."""
    if shape is None:
        yield path
    else:
        for key, part in shape.get("dict") or shape["tuple"]:
            yield from paths_in(part, (*path, key))


def assemble(shape: Outline, values: Iterator[object]) -> Any:
    """Put values, in the order of `leaves`, into the nesting of an `outline`."""
    if shape is None:
        return next(values)
    if "dict" in shape:
        return {key: assemble(part, values) for key, part in shape["dict"]}
    return tuple(assemble(part, values) for _, part in shape["tuple"])


def take_apart(shape: Outline, value: Any) -> Iterator[Any]:
    """Yield the leaves of a value. This is the reverse of `assemble`."""
    if shape is None:
        yield value
    else:
        for key, part in shape.get("dict") or shape["tuple"]:
            yield from take_apart(part, value[key])


def integer_range(space: spaces.Space) -> tuple[np.ndarray, np.ndarray] | None:
    """Return each element's first value and number of values, if the space is of whole numbers."""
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


def find_bounds(space: spaces.Space) -> tuple[np.ndarray, np.ndarray]:
    """Return the least and the greatest value of each element of an array space."""
    if whole := integer_range(space):
        return whole[0], whole[0] + whole[1] - 1
    assert isinstance(space, spaces.Box)
    return space.low.ravel(), space.high.ravel()


def holds_range(arrays: Sequence[spaces.Space], low: np.ndarray, high: np.ndarray) -> bool:
    """Return True if these spaces, laid end to end, reach from `low` to `high` in every number."""
    lows, highs = zip(*map(find_bounds, arrays), strict=True)
    # A bound that was rounded to float32 is still inside.
    slack = 1e-6 * np.maximum(np.abs(low), np.abs(high))
    return bool((low >= np.hstack(lows) - slack).all() and (high <= np.hstack(highs) + slack).all())
