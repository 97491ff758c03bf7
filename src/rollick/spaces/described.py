"""Spaces and their members are read from plain JSON here. No code is named or run."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from rollick.errors import Refused
from rollick.spaces import structure
from rollick.spaces.coercion import conform
from rollick.spaces.logged import LoggedChoices, LoggedMixture

# A JSON object, whose `type` says which other keys it has.
Description = dict[str, Any]


def describe(space: spaces.Space) -> Description:
    match space:
        case LoggedMixture():
            return {"type": "Row", "parts": list(map(describe, space.parts.spaces))}
        case LoggedChoices():
            return {"type": "Values", "values": list(map(list, space.logged))}
        case spaces.Box():
            bounds = {"low": _describe_bound(space.low), "high": _describe_bound(space.high)}
            return {"type": "Box", "shape": list(space.shape), "dtype": str(space.dtype)} | bounds
        case spaces.Discrete():
            sizes = {"n": int(space.n), "start": int(space.start)}
            return {"type": "Discrete", "dtype": str(space.dtype)} | sizes
        case spaces.MultiDiscrete():
            ranges = {"nvec": space.nvec.tolist(), "start": space.start.tolist()}
            return {"type": "MultiDiscrete", "dtype": str(space.dtype)} | ranges
        case spaces.MultiBinary():
            return {"type": "MultiBinary", "shape": list(space.shape)}
        case spaces.Dict():
            return {"type": "Dict", "parts": [[key, describe(x)] for key, x in space.items()]}
        case spaces.Tuple():
            return {"type": "Tuple", "parts": list(map(describe, space.spaces))}
        case spaces.OneOf():
            return {"type": "OneOf", "parts": list(map(describe, space.spaces))}
        case spaces.Sequence():
            return {"type": "Sequence", "item": describe(space.feature_space), "stack": space.stack}
        case spaces.Graph():
            edge = None if space.edge_space is None else describe(space.edge_space)
            return {"type": "Graph", "node": describe(space.node_space), "edge": edge}
    raise Refused(f"A {type(space).__name__} space cannot be stored. Give it as numbers.")


def _describe_bound(bound: np.ndarray) -> object:
    """Give one number if all are the same. JSON has no infinity, so that is text."""
    values = [x if np.isfinite(x) else str(x) for x in np.unique(bound).tolist()]
    if len(values) == 1:
        return values[0]
    return [x if np.isfinite(x) else str(x) for x in bound.ravel().tolist()]


def build(description: Description) -> spaces.Space:
    """Reverse `describe`. Anything else raises a LookupError, TypeError or ValueError."""
    match description:
        case {"type": "Row", "parts": parts}:
            return LoggedMixture([build(part) for part in parts])  # type: ignore[misc]
        case {"type": "Values", "values": values}:
            return LoggedChoices(values)
        case {"type": "Box", "shape": shape, "dtype": dtype, "low": low, "high": high}:
            low, high = (np.resize(np.array(x, dtype), shape) for x in (low, high))
            return spaces.Box(low, high, dtype=dtype)
        case {"type": "Discrete", "n": n, "start": start, "dtype": dtype}:
            return discrete(n, start, dtype)
        case {"type": "MultiDiscrete", "nvec": sizes, "start": start, "dtype": dtype}:
            return spaces.MultiDiscrete(sizes, dtype, start=start)
        case {"type": "MultiBinary", "shape": shape}:
            return spaces.MultiBinary(shape[0] if len(shape) == 1 else shape)
        case {"type": "Dict", "parts": parts}:
            return spaces.Dict([(key, build(part)) for key, part in parts])
        case {"type": "Tuple", "parts": parts}:
            return spaces.Tuple(map(build, parts))
        case {"type": "OneOf", "parts": parts}:
            return spaces.OneOf(map(build, parts))
        case {"type": "Sequence", "item": item, "stack": stack}:
            return spaces.Sequence(build(item), stack=stack)
        case {"type": "Graph", "node": node, "edge": edge}:
            return spaces.Graph(build(node), edge and build(edge))  # type: ignore[arg-type]
    raise ValueError(f"{str(description)[:80]} describes no space")


def discrete(options: int, start: int, dtype: str = "int64") -> spaces.Discrete:
    """Make a Discrete. Only the later releases of Gymnasium take a type for one."""
    if dtype == "int64":
        return spaces.Discrete(options, start=start)
    return spaces.Discrete(options, start=start, dtype=dtype)


def read_member(space: spaces.Space, plain: Any) -> Any:
    """Return nested lists and objects in a space's own types. Its bounds are not checked."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return _gather(space, [read_member(x, plain[key]) for key, x in _keyed(space)])
    if isinstance(space, spaces.OneOf):
        return np.int64(plain[0]), read_member(space.spaces[plain[0]], plain[1])
    if isinstance(space, spaces.Sequence) and not space.stack:
        return tuple(read_member(space.feature_space, item) for item in plain)
    if isinstance(space, spaces.Sequence):
        return _read_stacked(space.feature_space, plain)
    if isinstance(space, spaces.Graph):
        edges = None if space.edge_space is None else _read_stacked(space.edge_space, plain[1])
        links = np.array(plain[2], int).reshape(-1, 2)
        return spaces.GraphInstance(_read_stacked(space.node_space, plain[0]), edges, links)
    return _read_array(space, plain, ())[()]


def read_batch(space: spaces.Space, rows: Sequence[Any]) -> Any:
    """Return many members, as arrays with a leading axis. Those of lists hold objects."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return _gather(space, [read_batch(x, [row[k] for row in rows]) for k, x in _keyed(space)])
    if isinstance(space, structure.ARRAYS):
        return _read_array(space, rows, (len(rows),))
    return np.fromiter((read_member(space, row) for row in rows), object, len(rows))


def _read_stacked(space: spaces.Space, plain: Any) -> Any:
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return _gather(space, [_read_stacked(x, plain[key]) for key, x in _keyed(space)])
    return read_batch(space, plain)


def _read_array(space: spaces.Space, plain: object, batch: structure.Shape) -> np.ndarray:
    dtype, shape = np.dtype(space.dtype), space.shape or ()
    if 0 in batch:
        return np.zeros(batch + shape, dtype)
    whole = None if dtype.kind == "f" else "uint8" if dtype.kind == "b" else dtype.name
    return conform(np.array(plain, float), shape, batch, whole).astype(dtype)


def _keyed(space: spaces.Dict | spaces.Tuple) -> list[tuple[str | int, spaces.Space]]:
    """Return each part under its key in JSON, whose objects have only text as keys."""
    is_dict = isinstance(space, spaces.Dict)
    return [(str(key) if is_dict else key, part) for key, part in structure.parts_of(space)]


def _gather(space: spaces.Dict | spaces.Tuple, values: list[object]) -> object:
    is_dict = isinstance(space, spaces.Dict)
    return dict(zip(space.keys(), values, strict=True)) if is_dict else tuple(values)  # type: ignore[union-attr]
