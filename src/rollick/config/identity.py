"""Telling apart objects that have no importable name: lambdas, instances, a notebook's classes.

A fingerprint covers an object's code and the values that it refers to, so it is the same in any
process that defines it again. Where in doubt it differs, since that only keeps two runs apart.
"""

import collections
import dis
import functools
import inspect
import logging
import math
import numbers
import os
import random
import types
import typing
from collections.abc import Iterator, Mapping

import gymnasium
import numpy as np
import xxhash

from rollick import importing

# What these methods assign is where an environment has got to, and not which one it is.
PLAYING = "reset", "step", "render", "close", "seed"
WITHOUT_IDENTITY = np.random.Generator, np.random.RandomState, random.Random, logging.Logger
MOST_CELLS = 2**21
PLAIN = str, bytes, numbers.Number, os.PathLike, type(None), np.generic


@typing.runtime_checkable
class _Array(typing.Protocol):
    shape: tuple[int, ...]

    def __array__(self) -> np.ndarray: ...


@typing.runtime_checkable
class _Environment(typing.Protocol):
    def step(self, action: object) -> object: ...


def fingerprint(thing: object) -> str:
    digest, waiting = xxhash.xxh3_128(), collections.deque([thing])
    # Each is kept with its place, so that nothing else is given its id.
    seen: dict[int, tuple[int, object]] = {}
    while waiting:
        part = waiting.popleft()
        if isinstance(part, PLAIN):
            digest.update(f"{part!r},".encode(errors="replace"))
        elif id(part) in seen:
            digest.update(f"@{seen[id(part)][0]},".encode())
        else:
            if not isinstance(part, tuple | frozenset | types.CodeType):
                seen[id(part)] = len(seen), part
            try:
                inner = _parts(part)
            except Exception:  # a user's object may raise anything, and is then like no other
                inner = [os.urandom(8)]
            digest.update(f"{type(part).__name__}[{len(inner)}],".encode())
            waiting.extend(inner)
    return digest.hexdigest()


def label(thing: object) -> str:
    """Return what its owner would call it."""
    if isinstance(thing, functools.partial):
        return label(thing.func)
    return str(getattr(thing, "__name__", type(thing).__name__))


def _parts(thing: object) -> list[object]:
    if isinstance(thing, types.ModuleType):
        return [thing.__name__]
    if isinstance(thing, type | types.FunctionType) and importing.name_of(thing):
        return [thing.__module__, thing.__qualname__]
    if isinstance(thing, type):
        own = vars(thing).items()
        members = [(k, x) for k, x in own if callable(x) or not k.startswith(("__", "_abc_"))]
        return [thing.__qualname__, thing.__bases__, *sorted(members, key=lambda pair: pair[0])]
    if isinstance(thing, types.FunctionType):
        return _parts_of_function(thing)
    if isinstance(thing, types.CodeType):
        return [thing.co_code, thing.co_consts, thing.co_names]
    if isinstance(thing, types.MethodType):
        return [thing.__func__, thing.__self__]
    if isinstance(thing, functools.partial):
        return [thing.func, thing.args, thing.keywords]
    if isinstance(thing, property):
        return [thing.fget]
    if isinstance(thing, staticmethod | classmethod):
        return [thing.__func__]
    return _parts_of_data(thing)


def _parts_of_data(thing: object) -> list[object]:
    if isinstance(thing, WITHOUT_IDENTITY):
        return []
    if isinstance(thing, gymnasium.Space):
        return [repr(thing)]
    if isinstance(thing, Mapping):
        return list(thing.items())
    if isinstance(thing, list | tuple | collections.deque):
        return list(thing)
    if isinstance(thing, set | frozenset):
        return sorted(thing, key=repr)
    if isinstance(thing, _Array):
        return _parts_of_array(typing.cast("np.ndarray", thing))
    if attributes := _attributes(thing):
        return [type(thing), *sorted(attributes.items(), key=lambda pair: pair[0])]
    # An address in memory would differ in every process.
    return [type(thing), "" if " at 0x" in (text := repr(thing)) else text]


def _parts_of_array(table: np.ndarray) -> list[object]:
    """A large table may be on disk or of mixed types, so only evenly spaced rows are read."""
    stride = math.ceil(math.prod(table.shape) / MOST_CELLS)
    array = np.asarray(table[::stride] if stride > 1 else table)
    content = repr(array.tolist()).encode() if array.dtype.hasobject else array.tobytes()
    return [tuple(table.shape), str(array.dtype), xxhash.xxh3_128_hexdigest(content)]


def _parts_of_function(function: types.FunctionType) -> list[object]:
    used = (x.argval for x in _instructions(function.__code__) if x.opname == "LOAD_GLOBAL")
    values = {name: function.__globals__.get(name) for name in used}
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        try:
            values[name] = cell.cell_contents
        except ValueError:  # it has not been assigned yet
            continue
    return [function.__code__, function.__defaults__, function.__kwdefaults__, values]


def _instructions(code: types.CodeType) -> Iterator[dis.Instruction]:
    yield from dis.get_instructions(code)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _instructions(constant)


def _attributes(instance: object) -> dict[str, object]:
    kind = type(instance)
    slots = [name for base in kind.__mro__ for name in vars(base).get("__slots__", ())]
    values = {name: getattr(instance, name, None) for name in slots if not name.startswith("__")}
    values |= getattr(instance, "__dict__", {})
    state = _assigned_in_play(kind) if issubclass(kind, _Environment) else set()
    return {name: value for name, value in values.items() if name not in state}


def _assigned_in_play(kind: type) -> set[str]:
    """Return the attributes that playing assigns, less those that its constructor is given."""
    methods: dict[str, list[types.CodeType]] = {}
    waiting = list(PLAYING)
    for base in kind.__mro__:
        for name, member in vars(base).items():
            if isinstance(member, property):
                member = member.fget
                waiting.append(name)
            if inspect.isfunction(member):
                methods.setdefault(name, []).append(inspect.unwrap(member).__code__)
    constructors = methods.pop("__init__", [])
    given = {
        x
        for code in constructors
        for x in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    }
    assigned = set()
    while waiting:
        for code in methods.pop(waiting.pop(), []):
            waiting += code.co_names
            assigned |= {x.argval for x in _instructions(code) if x.opname == "STORE_ATTR"}
    return {name for name in assigned if name.lstrip("_") not in given}
