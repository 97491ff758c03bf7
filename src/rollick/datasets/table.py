"""A table with a row for each step, as a `Log`."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from rollick.datasets import cells
from rollick.datasets.cells import Cells, pc
from rollick.datasets.columns import Columns
from rollick.datasets.log import MANY_OPTIONS, Log
from rollick.errors import Refused
from rollick.spaces import structure
from rollick.spaces.info import EnvInfo

MOST_OPTIONS = 1024  # of a column of words, or of whole numbers that are read as options
GAP = 1.5  # times the usual time between rows


class Part(NamedTuple):
    """Some rows. All but the first two are flags or numbers, one a row."""

    observations: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    first: np.ndarray
    terminated: np.ndarray


class Episodes:
    """Finds where episodes begin, and that their rows are whole and in order."""

    def __init__(self) -> None:
        self.met: set[str] = set()
        self.name: str | None = None
        self.has_ended, self.time, self.interval = True, 0.0, 0.0

    def beginnings(self, terminated: np.ndarray, names: Cells | None) -> np.ndarray:
        first = np.r_[self.has_ended, terminated[:-1]]
        self.has_ended = terminated[-1]
        if names is None:
            return first
        text = names.text()
        changes = np.r_[text[0].as_py() != self.name, pc.not_equal(text[1:], text[:-1])] != 0
        for index, name in zip(changes.nonzero()[0], text.filter(changes).to_pylist(), strict=True):
            if name in self.met:
                names.refuse(
                    index,
                    f"goes back to {name!r}, so the rows are out of order. Sort them by episode, "
                    "and then by time.",
                )
            self.met.add(name)
            self.name = name
        return first | changes

    def check(self, first: np.ndarray, column: Cells) -> None:
        times = column.times()
        waits, self.time = np.diff(times, prepend=self.time), times[-1]
        if (is_early := ~first & (waits <= 0)).any():
            column.refuse(
                is_early.argmax(),
                f"holds {column.shown(is_early.argmax())}, which is no later than the row above, "
                "so the rows are out of order. Sort them by episode and then by time, or name the "
                "episode's column.",
            )
        if not first.all():
            self.interval = self.interval or np.quantile(waits[~first], 0.5, method="lower")
        if (is_late := ~first & (waits > GAP * self.interval)).any():
            index = is_late.argmax()
            column.refuse(
                index,
                f"jumps to {column.shown(index)}, after a gap of "
                f"{waits[index] / self.interval:.3g} steps. Put the missing rows back, or start a "
                "new episode there. If the steps are uneven, give time= with no name.",
            )


def read(
    source: Any, label: str, columns: Columns, known: Mapping[str, Sequence[str]] | None = None
) -> Log:
    """With the words that a policy is `known` to have learned, they keep their numbers."""
    sheet = cells.opened(source, label, columns.wanted())
    places, episodes = columns.found_in(sheet.header, label), Episodes()
    words = {name: list(own) for name, own in (known or {}).items()}
    parts, rows, count, shift = list[Part](), list[np.ndarray](), 0, -1

    def side_by_side(own: Sequence[Cells]) -> np.ndarray:
        table = np.empty((len(own[0].rows), len(own)), np.float32)
        for place, column in enumerate(own):
            if not parts and column.name not in words and column.holds_words():
                words[column.name] = []
            if (met := words.get(column.name)) is None:
                table[:, place] = column.numbers()
                continue
            table[:, place] = column.codes(met, column.name not in (known or ()))
            if len(met) > MOST_OPTIONS:
                fault = (
                    f"has passed {MOST_OPTIONS:,} different words. Leave it out, or use numbers."
                )
                column.refuse(table[:, place].argmax(), fault)
        return table

    for part in sheet.parts():
        own = {role: [part[place] for place in found] for role, found in places.items()}
        (reward,) = own["reward"]
        tables = side_by_side(own["observation"]), side_by_side(own["action"])
        ended = own["terminated"][0].flags() if own["terminated"] else reward.rows < 0
        first = episodes.beginnings(ended, next(iter(own["episode"]), None))
        for time in own["time"]:
            episodes.check(first, time)
        parts.append(Part(*tables, reward.numbers().astype(np.float32), first, ended))
        # Only where blank rows have shifted the numbering.
        shifts = reward.rows - np.arange(count, count := count + len(first))
        moved = np.diff(shifts, prepend=shift).nonzero()[0]
        rows.append(np.column_stack([count - len(first) + moved, shifts[moved]]))
        shift = shifts[-1]
    if not parts:
        raise Refused(f"{label} has no rows under its header. Give a log with a row for each step.")
    names = {role: [sheet.header[place] for place in found] for role, found in places.items()}
    return _log(label, parts, names, words, known or {}, np.vstack(rows))


def _log(
    label: str,
    parts: list[Part],
    names: dict[str, list[str]],
    words: dict[str, list[str]],
    known: Mapping[str, Any],
    shifts: np.ndarray,
) -> Log:
    first, ended = (np.concatenate([part[k] for part in parts]) for k in (3, 4))
    starts = first.nonzero()[0]
    lengths = np.diff(starts, append=len(first))
    ends = np.cumsum(lengths + 1) - 1
    arrays = [np.zeros((ends[-1] + 1, *x.shape[1:]), np.float32) for x in parts[0][:3]]
    stop = len(first)
    # Each part is let go as it is copied, so that the table is never held twice.
    while parts:
        part = parts.pop()
        steps = np.arange(stop - len(part.first), stop)
        rows, stop = steps + np.searchsorted(starts, steps, "right") - 1, steps[0]
        for array, values in zip(arrays, part, strict=False):
            array[rows] = values
    observations, actions, rewards = arrays
    for role, table in (("observation", observations), ("action", actions)):
        table[ends] = table[ends - 1]
        for place, name in enumerate(names[role]):
            if name in words and name not in known:
                table[:, place] = np.argsort(np.argsort(words[name]))[table[:, place].astype(int)]
    words = {name: own if name in known else sorted(own) for name, own in words.items()}
    seen = spaces.Box(-np.inf, np.inf, observations.shape[1:])
    done = _action_space(actions, [words.get(name) for name in names["action"]], label)
    terminated = ended[starts + lengths - 1]

    def place_of(row: int) -> str:
        step = row - np.searchsorted(ends, row, "right")
        return (
            f"row {step + shifts[np.searchsorted(shifts[:, 0], step, 'right') - 1, 1]:,} of {label}"
        )

    notes = [
        f"Read {len(first):,} steps in {len(starts):,} episodes, with the actions {done}.",
        "Its columns: " + "; ".join(f"{k} = {', '.join(x[:12])}" for k, x in names.items() if x),
        *(f"In {k}, {_numbered(x)}." for k, x in words.items()),
    ]
    info = EnvInfo(seen, done, None, repeatable=True, notes=tuple(notes), is_inferred=True)
    ending = lengths, terminated, place_of
    whole = None if words.keys() & {*names["action"]} else structure.integer_range(done)
    has_quantities = bool(whole and (whole[1] >= MANY_OPTIONS).all())
    return Log(
        label,
        info,
        observations,
        actions,
        rewards,
        *ending,
        is_table=True,
        has_quantities=has_quantities,
        words=words,
    )


def _numbered(words: Sequence[str]) -> str:
    shown = ", ".join(f"{number} is {word!r}" for number, word in enumerate(words[:12]))
    return shown + ", and so on in alphabetical order" * (len(words) > 12)


def _action_space(actions: np.ndarray, words: Sequence[Any], label: str) -> spaces.Space:
    """From the least to the most that was logged, since a log says nothing of the rest."""
    low, high = (np.array([extreme(x) for x in actions.T]) for extreme in (np.min, np.max))
    is_whole = all((np.floor(x) == x).all() for x in actions.T)
    if is_whole and (high - low < MOST_OPTIONS).all():
        start, sizes = low.astype(int), (high - low + 1).astype(int)
        if len(sizes) == 1:
            return spaces.Discrete(sizes[0], start=start[0])
        return spaces.MultiDiscrete(sizes, start=start)
    if any(words):
        raise Refused(
            f"The action of {label} has both words and amounts, and a log's actions must be of one "
            "kind. Round the amounts to whole numbers, or give --columns action= one kind."
        )
    return spaces.Box(low, high)
