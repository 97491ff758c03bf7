"""Episodes as a table, with a row for each step and a column for each number."""

import itertools
import numbers
import struct
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from rollick.envs.adapters.pettingzoo import STATUS
from rollick.envs.vector.base import EpisodePlan
from rollick.errors import Refused, warn
from rollick.evaluation.script import ARRAYS
from rollick.evaluation.watching import Moment
from rollick.spaces import structure
from rollick.spaces.observations import MASK
from rollick.spaces.structure import Path

WIDEST = 1000  # numbers in one array; a larger one is an image, or as unreadable as one
Row = Mapping[str, Any]
Form = tuple[Path, int, str]  # an array's path, its size, and its type as `struct` spells it
Fields = dict[str, tuple[int, str]]  # each column's offset in a packed step, and its type


def places_in(space: spaces.Space) -> list[Path]:
    """Where each number of a space is: its leaf's path, then its flat index if it has company."""
    sizes = (
        (path, int(np.prod(leaf.shape or ())))
        for path, leaf in structure.leaves(space)
        if isinstance(leaf, ARRAYS)
    )
    return [place for path, size in sizes if size <= WIDEST for place in _places(path, size)]


def _places(path: Path, size: int) -> list[Path]:
    return [path] if size == 1 else [(*path, index) for index in range(size)]


def observation_names(space: spaces.Space, given: Sequence[str] | None) -> dict[Path, str]:
    """The user's names for an observation's numbers, by place."""
    places = places_in(space)
    if given is not None and not len(places) == len(given) == len(set(given)):
        raise Refused(
            f"--names takes a different name for each of the observation's {len(places)} numbers, "
            f"in order. It was given {len(given)}: {' '.join(map(str, given))[:200]}."
        )
    return dict(zip(places, map(str, given or ()), strict=False))


def argument_to_show(value: object, varied: Sequence[object]) -> object:
    """Return an argument of the environment as a trace may hold it, or None if it may not.

    Text may be a secret, unless it is one of the values that the user asked to vary.
    """
    if isinstance(value, numbers.Real):
        return value
    if isinstance(value, tuple | list) and all(isinstance(x, numbers.Real) for x in value):
        return value
    return value if isinstance(value, str) and value in varied else None


class Step(Mapping[str, Any]):
    """A row of a trace. Its numbers are packed, since a dict would take ten times the memory."""

    __slots__ = "fields", "labels", "number", "packed"

    def __init__(self, labels: Row, number: int, fields: Fields, packed: bytes) -> None:
        self.labels, self.number, self.fields, self.packed = labels, number, fields, packed

    def __getitem__(self, name: str) -> Any:
        if place := self.fields.get(name):
            return struct.unpack_from(place[1], self.packed, place[0])[0]
        return self.number if name == "step" else self.labels[name]

    def __iter__(self) -> Iterator[str]:
        return itertools.chain(self.labels, ["step"], self.fields)

    def __len__(self) -> int:
        return len(self.labels) + 1 + len(self.fields)


class Tracer:
    """Give it each `Moment` of one evaluation. It keeps the first `episodes`."""

    def __init__(self, names: Mapping[Path, str], episodes: int) -> None:
        self.names, self.episodes = names, episodes
        self.kept: dict[int, list[tuple[Fields, bytes]]] = {}
        self.columns: dict[Path, str] = {}
        self.taken: set[str] = set()
        self.fields: dict[tuple[Form, ...], Fields] = {}
        self.left_out: set[str] = set()

    def __call__(self, moment: Moment) -> None:
        if moment.episode >= self.episodes:
            return
        info = {name: x for name, x in moment.info.items() if name not in (STATUS, MASK)}
        parts = {
            "observation": moment.observation,
            "action": moment.action,
            "reward": moment.reward,
            "terminated": bool(np.all(moment.terminated)),
            "truncated": False,
            "info": info,
        }
        arrays = list(self._arrays(parts, ()))
        forms = tuple((path, array.size, array.dtype.char) for path, array in arrays)
        if forms not in self.fields:
            self.fields[forms] = self._fields_for(forms)
        packed = b"".join(array.tobytes() for _, array in arrays)
        self.kept.setdefault(moment.episode, []).append((self.fields[forms], packed))

    def _arrays(self, value: Any, path: Path) -> Iterator[tuple[Path, np.ndarray]]:
        """Yield the numbers in a value. Text is left out."""
        if isinstance(value, Mapping | tuple | list) and len(path) <= structure.DEEPEST:
            if len(value) > WIDEST:
                self.left_out.add(structure.dotted(path))
                return
            if isinstance(value, list) and all(map(np.isscalar, value)):
                yield from self._arrays(np.array(value), path)
                return
            for key, part in value.items() if isinstance(value, Mapping) else enumerate(value):
                yield from self._arrays(part, (*path, key))
        elif isinstance(value, int | float) or hasattr(value, "__array__"):
            array = np.asarray(value)
            if array.size > WIDEST:
                self.left_out.add(structure.dotted(path))
            elif array.dtype.kind in "fiub":
                is_packable = array.dtype.isnative and array.dtype.char != "g"
                yield path, array if is_packable else array.astype(float)

    def _fields_for(self, forms: Sequence[Form]) -> Fields:
        found, offset = {}, 0
        for path, size, code in forms:
            for place in _places(path, size):
                found[place], offset = (offset, code), offset + struct.calcsize(code)
        # The user's names are in the order of the space, which an environment's dict need not be.
        named = [place for name in self.names if (place := ("observation", *name)) in found]
        return {self._column(place): found[place] for place in dict.fromkeys([*named, *found])}

    def _column(self, place: Path) -> str:
        if place not in self.columns:
            given = self.names.get(place[1:]) if place[0] == "observation" else None
            name = f"observation.{given}" if given else structure.dotted(place)
            # The key "a.b" and the key "b" inside "a" would share a name.
            while name in self.taken:
                name += "_"
            self.columns[place] = name
            self.taken.add(name)
        return self.columns[place]

    def rows(self, seed: int, first: int, labels: Row) -> list[Row]:
        """Episodes are numbered from `first`. Those with one `seed` column had the same start."""
        rows, plan = list[Row](), EpisodePlan(seed, 1)
        for episode, steps in sorted(self.kept.items()):
            # The evaluation's own cut is one that the environment never hears of.
            fields, packed = steps[-1][0], bytearray(steps[-1][1])
            packed[fields["truncated"][0]] = not packed[fields["terminated"][0]]
            steps[-1] = fields, bytes(packed)
            start = {**labels, "seed": plan.seed_for(0, episode), "episode": first + episode}
            rows += [Step(start, number, *step) for number, step in enumerate(steps)]
        return rows

    def warn_of_omissions(self) -> None:
        if self.left_out:
            names = ", ".join(sorted(self.left_out))
            warn(f"The trace leaves out {names}, with over {WIDEST:,} numbers a step.")
