"""Python's and NumPy's plain values as JSON, from which they come back as they were."""

import collections
from typing import Any

import numpy as np

KINDS = "numbers, text, NumPy's arrays and generators, and lists, tuples, deques and dicts of those"


def encode(value: object) -> object:
    """Return the value in JSON's types. Raise TypeError if a part of it is anything else."""
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufU":
        shape = list(value.shape) if isinstance(value, np.ndarray) else None
        return {"array": value.tolist(), "dtype": value.dtype.str, "shape": shape}
    if type(value) is np.random.Generator and type(value.bit_generator) is np.random.PCG64:
        return {"generator": dict(value.bit_generator.state)}
    if type(value) is list:
        return [encode(item) for item in value]
    if type(value) is tuple:
        return {"tuple": encode([*value])}
    if type(value) is collections.deque:
        return {"deque": encode([*value]), "maxlen": value.maxlen}
    if type(value) is dict:
        return {"dict": [encode([*pair]) for pair in value.items()]}
    raise TypeError(f"a {type(value).__name__}")


def decode(data: object) -> Any:
    match data:
        case list():
            return [decode(item) for item in data]
        case {"array": items, "dtype": dtype, "shape": None}:
            return np.array(items, dtype)[()]
        case {"array": items, "dtype": dtype, "shape": shape}:
            return np.array(items, dtype).reshape(shape)
        case {"generator": state}:
            generator = np.random.default_rng()
            generator.bit_generator.state = state
            return generator
        case {"tuple": items}:
            return tuple(decode(items))
        case {"deque": items, "maxlen": maxlen}:
            return collections.deque(decode(items), maxlen)
        case {"dict": pairs}:
            return dict(decode(pairs))
    return data
