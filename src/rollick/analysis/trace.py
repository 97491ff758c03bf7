"""A trace holds episodes as a table, with a row for each step and a column for each number."""

import itertools
import numbers
import struct
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from rollick.analysis.flat_space import WIDEST, places_of
from rollick.envs.adapters.pettingzoo import STATUS
from rollick.envs.vector.base import EpisodePlan
from rollick.errors import warn
from rollick.evaluation.watching import Moment
from rollick.spaces import structure
from rollick.spaces.observations import MASK
from rollick.spaces.structure import Path

Row = Mapping[str, Any]
Form = tuple[Path, int, str]  # an array's path, its size, and its type as `struct` spells it
Fields = dict[str, tuple[int, str]]  # each column's offset in a packed step, and its type
NUMBERS = np.ndarray, np.generic, int, float
# The columns of a step that did not terminate, and of one that did. `rows` flags a truncation.
ENDINGS = [
    [(("terminated",), np.array(x)), (("truncated",), np.array(False))] for x in (False, True)
]


def argument_to_show(value: object, varied: Sequence[object]) -> object:
    """Return an argument of the environment as a trace may hold it, or None if it may not.

    Text may be a secret, unless it is one of the values that the user asked to vary.
    """
    if isinstance(value, numbers.Real):
        return value
    if isinstance(value, tuple | list) and all(isinstance(x, numbers.Real) for x in value):
        return value
    return value if isinstance(value, str) and value in varied else None


class PackedRow(Row):
    """This row of a trace packs its numbers, since a dict would take ten times the memory."""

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
    """A tracer is given each `Moment` of one evaluation, and keeps the first `episodes`."""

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
        arrays: list[tuple[Path, np.ndarray]] = []
        self._gather(moment.observation, ("observation",), arrays)
        self._gather(moment.action, ("action",), arrays)
        self._gather(moment.reward, ("reward",), arrays)
        arrays += ENDINGS[bool(moment.terminated is not False and np.all(moment.terminated))]
        if moment.info:
            info = {name: x for name, x in moment.info.items() if name not in (STATUS, MASK)}
            self._gather(info, ("info",), arrays)
        forms = tuple([(path, array.size, array.dtype.char) for path, array in arrays])
        if (fields := self.fields.get(forms)) is None:
            fields = self.fields[forms] = self._fields_for(forms)
        packed = b"".join([array.tobytes() for _, array in arrays])
        self.kept.setdefault(moment.episode, []).append((fields, packed))

    def _gather(self, value: object, path: Path, arrays: list[tuple[Path, np.ndarray]]) -> None:
        """Append the numbers in a value to `arrays`. Text is left out."""
        if not isinstance(value, NUMBERS):
            if isinstance(value, Mapping | tuple | list) and len(path) <= structure.DEEPEST:
                if len(value) > WIDEST:
                    self.left_out.add(structure.dotted(path))
                elif isinstance(value, list) and all(map(np.isscalar, value)):
                    self._gather(np.array(value), path, arrays)
                else:
                    for key, x in value.items() if isinstance(value, Mapping) else enumerate(value):
                        self._gather(x, (*path, key), arrays)
                return
            if not hasattr(value, "__array__"):
                return
        array = np.asarray(value)
        if array.size > WIDEST:
            self.left_out.add(structure.dotted(path))
        elif (dtype := array.dtype).kind in "fiub":
            arrays.append(
                (path, array if dtype.isnative and dtype.char != "g" else array.astype(float))
            )

    def _fields_for(self, forms: Sequence[Form]) -> Fields:
        found, offset = {}, 0
        for path, size, code in forms:
            for place in places_of(path, size):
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
            rows += [PackedRow(start, number, *step) for number, step in enumerate(steps)]
        return rows

    def warn_of_omissions(self) -> None:
        if self.left_out:
            names = ", ".join(sorted(self.left_out))
            warn(f"The trace leaves out {names}, with over {WIDEST:,} numbers a step.")
