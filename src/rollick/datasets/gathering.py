"""Reading the columns of one or more tables, end to end, into arrays."""

import bisect
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from rollick.datasets import steps
from rollick.datasets.amounts import Amounts, holds_words
from rollick.datasets.cells import Cells
from rollick.datasets.columns import FLAGS, ROLES, Columns
from rollick.datasets.labels import Flags, Labels
from rollick.datasets.memory import Remembered
from rollick.datasets.roles import Places, find_roles
from rollick.datasets.sheets import Sheet
from rollick.datasets.succession import MOST_ROWS
from rollick.datasets.times import Timeline, Times, combine_times
from rollick.errors import Refused, warn
from rollick.spaces.names import find_names

Key = tuple[str, int]  # a role, and a place among its columns


class RowNumbers:
    """Says where each row is in its file. It keeps only the places where the numbering jumps."""

    def __init__(self) -> None:
        self.count = 0
        self.starts: list[int] = []
        self.stretches: list[tuple[str, int]] = []  # the table, and the row that it begins at

    def add(self, label: str, rows: np.ndarray) -> None:
        for index in np.flatnonzero(np.diff(rows, prepend=-2) != 1).tolist():
            self.starts.append(self.count + index)
            self.stretches.append((label, int(rows[index])))
        self.count += len(rows)

    def place(self, index: int) -> str:
        stretch = bisect.bisect_right(self.starts, index) - 1
        label, row = self.stretches[stretch]
        return f"row {row + index - self.starts[stretch]:,} of {label}"


@dataclass
class File:
    """What is read file by file, since each may write its numbers and dates in its own way."""

    label: str
    start: int
    usual_mark: str | None
    amounts: dict[Key, Amounts] = field(default_factory=dict)
    times: dict[Key, Times] = field(default_factory=dict)
    flags: dict[Key, Flags] = field(default_factory=dict)
    shown_marks: set[str] = field(default_factory=set)


class Gathered:
    """Give it each sheet, and then take each column from it once."""

    def __init__(self, columns: Columns, known: Remembered) -> None:
        self.columns, self.known = columns, known
        self.names: dict[str, list[str]] = {}  # of each role's columns, in the first file
        self.unused: list[str] = []
        self.unread: list[list[Cells]] = []  # the first file's other columns, in its first batches
        self.labels: dict[Key, Labels] = {}
        self.files: list[File] = []
        self.rows = RowNumbers()

    def add(self, sheet: Sheet, columns: Columns) -> None:
        file, places = File(sheet.label, self.rows.count, sheet.usual_mark), None
        for index, batch in enumerate(steps.columns_of(sheet, columns)):
            if places is None:
                arrange = self._later_places if self.names else self._first_places
                places = arrange(find_roles(columns, batch, self.known), batch)
            batch = steps.steps_of(batch, places, is_first=index == 0)
            if not len(batch[0].rows):
                continue
            for role in (*ROLES, "next"):
                for key in itertools.product([role], range(len(places[role]))):
                    cells = batch[places[role][key[1]]]
                    self._reader(file, key, cells).add(cells)
            if not self.files and self.rows.count < MOST_ROWS:
                self.unread.append(_list_unread(batch, places))
            self.rows.add(sheet.label, batch[0].rows)
        if self.rows.count > file.start:
            self.files.append(file)
            marks = (amounts.shown_mark for amounts in file.amounts.values())
            file.shown_marks = {mark for mark in marks if mark}
        elif self.files:
            warn(f"{sheet.label} has no rows under its header.")

    def _first_places(self, places: Places, batch: Sequence[Cells]) -> Places:
        """Return the first file's columns, in the order of any policy's, and keep their names."""
        for role in ("observation", "action"):
            names, is_named = [batch[x].name for x in places[role]], role in self.columns.given
            order = self.known.order_of(role, names, is_named, batch[0].label)
            places[role] = [places[role][index] for index in order]
            if role == "observation" and places["next"]:
                places["next"] = [places["next"][index] for index in order]
        self.names = {role: [batch[place].name for place in own] for role, own in places.items()}
        used = {place for own in places.values() for place in own}
        self.unused = [x.name for place, x in enumerate(batch) if place not in used and x.name]
        return places

    def _later_places(self, places: Places, batch: Sequence[Cells]) -> Places:
        """Return another file's columns, in the order of the first's."""
        for role in (*ROLES, "next"):
            first, own = self.names[role], [batch[place].name for place in places[role]]
            if len(first) == len(own) == 1 and role != "observation":
                continue
            order = [index for index in find_names(first, own) if index is not None]
            if not len(order) == len(own) == len(first):
                raise Refused(
                    f"The {role} is {', '.join(own[:40]) or 'absent'} in {batch[0].label}, and "
                    f"{', '.join(first[:40]) or 'absent'} in the tables before it. Name the "
                    "columns that they all have with --columns, or leave that file out of --data."
                )
            places[role] = [places[role][index] for index in order]
        return places

    def _reader(self, file: File, key: Key, cells: Cells) -> Amounts | Times | Flags | Labels:
        """Return what gathers a column. Its first rows show whether it holds words."""
        role, mark, may_lack = key[0], self.columns.decimal_mark, self.columns.cuts_at_gaps
        if role in FLAGS:
            return file.flags.setdefault(key, Flags())
        if role == "time":
            return file.times.get(key) or file.times.setdefault(key, Times(cells, mark))
        if not self.rows.count and self._holds_labels(key, cells):
            self.labels[key] = Labels(
                role != "episode", (may_lack and role != "episode") or role == "next"
            )
        if key in self.labels:
            return self.labels[key]
        may_lack = may_lack or role in ("next", "probability")
        amounts = Amounts(np.float32, mark, may_lack, role == "action")
        return file.amounts.setdefault(key, amounts)

    def _holds_labels(self, key: Key, cells: Cells) -> bool:
        role, index = key
        if role == "next":
            return ("observation", index) in self.labels
        if role not in ("observation", "action"):
            return role == "episode"
        if cells.name in self.names["words"] or cells.name in self.names["amounts"]:
            return cells.name in self.names["words"]
        if self.known.words_of(role, self.names[role], index) is not None:
            return True
        return role not in self.known.columns and holds_words(cells)

    def _marks(self, file: File) -> tuple[set[str], str | None]:
        shown = file.shown_marks or set().union(*(other.shown_marks for other in self.files))
        return shown, file.usual_mark

    def take_amounts(self, key: Key) -> np.ndarray:
        return _joined([file.amounts.pop(key).result(*self._marks(file)) for file in self.files])

    def take_flags(self, role: str) -> np.ndarray:
        if not self.names[role]:
            return np.zeros(self.rows.count, bool)
        return _joined([file.flags.pop((role, 0)).result() for file in self.files])

    def take_timelines(self) -> list[Timeline]:
        """Return the times month first and day first, or once if that makes no difference."""
        names = self.names["time"]
        columns = [
            [file.times.pop(("time", index)).result(*self._marks(file)) for file in self.files]
            for index in range(len(names))
        ]
        is_open = any(len(readings) > 1 for files in columns for readings in files)
        timelines = []
        for way in ((0, -1) if is_open else (0,)) if names else ():
            parts = [
                Timeline(_joined([readings[way].values for readings in files]), files[0][0].kind)
                for files in columns
            ]
            timelines.append(combine_times(parts, names))
        return timelines


def _list_unread(batch: Sequence[Cells], places: Places) -> list[Cells]:
    used = {place for role in ROLES for place in places[role]}
    return [
        cells.take(np.arange(min(len(cells.rows), MOST_ROWS)))
        for place, cells in enumerate(batch)
        if place not in used and not pa.types.is_nested(cells.values.type)
    ]


def _joined(arrays: list[np.ndarray]) -> np.ndarray:
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays)
