"""Putting a table's rows in order, and finding where its episodes begin."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple, NoReturn

import numpy as np
import pyarrow as pa

from rollick.datasets.times import DAY, Timeline
from rollick.errors import Refused, warn

GAP = 1.5  # times the usual time between rows
FEWEST_WAITS = 20  # from which steps can be seen to have no usual length
INTERLEAVED = 3  # rows at a stretch, below which episodes are taking turns
RARE = 0.01  # of the rows: times that go back, as when summer time ends


class Episodes(NamedTuple):
    order: np.ndarray | None  # of the rows that are kept; None for all of them, as they stand
    starts: np.ndarray  # in that order
    terminated: np.ndarray  # [episode]
    notes: list[str]


@dataclass
class Marks:
    """All that a table says of its episodes. Each array has an entry for each row, as read."""

    file_starts: np.ndarray
    terminated: np.ndarray
    ends: np.ndarray  # terminated, or cut
    starts: np.ndarray
    is_missing: np.ndarray  # a value, in a row that is to be left out
    names: np.ndarray | None  # a number for each episode's name
    timelines: list[Timeline]  # each way to read the times
    time_column: str
    is_time_named: bool  # by the user, and not just found
    cuts_at_gaps: bool
    place: Callable[[int], str]
    notes: list[str] = field(default_factory=list)

    def refuse(self, row: int, fault: str) -> NoReturn:
        raise Refused(f"In {self.place(row)}, the column {self.time_column} {fault}")


def find_episodes(marks: Marks) -> Episodes:
    """Return the order of the rows, by episode and then by time, and where episodes begin."""
    timeline = _choose_timeline(marks) if marks.timelines else None
    groups, order = _group_rows(marks, timeline)
    first = _marked_starts(marks, groups, order)
    if timeline is not None:
        order, first = _follow_times(marks, timeline, groups, order, first)
    if marks.is_missing.any():
        order, first = _leave_out_missing(marks, order, first)
    starts = first.nonzero()[0]
    last_rows = order[np.append(starts[1:], len(order)) - 1]
    is_as_read = len(order) == len(marks.ends) and bool((order[1:] > order[:-1]).all())
    return Episodes(None if is_as_read else order, starts, marks.terminated[last_rows], marks.notes)


def separate_rows(marks: Marks) -> Episodes:
    """Return each row as an episode of its own, whatever the table's times and flags."""
    order, first = None, np.ones(len(marks.ends), bool)
    if marks.is_missing.any():
        order, first = _leave_out_missing(marks, np.arange(len(first)), first)
    return Episodes(order, np.arange(len(first)), first, marks.notes)


def number_by_appearance(values: np.ndarray) -> np.ndarray:
    """Return a number for each value, counting the different ones as they first come."""
    return pa.array(values).dictionary_encode().indices.to_numpy()


def _changes(values: np.ndarray) -> np.ndarray:
    return np.append(True, values[1:] != values[:-1])


def _waits_within(names: np.ndarray | None, times: np.ndarray) -> np.ndarray:
    """Return the waits between the first rows of each name, as they stand in the file."""
    times = times[:1_000_000]
    if names is None:
        return np.diff(times)
    order = np.argsort(names[: len(times)], kind="stable")
    return np.diff(times[order])[~_changes(names[order])[1:]]


def _choose_timeline(marks: Marks) -> Timeline:
    """Return day first or month first, whichever has the rows in order and the fewer gaps."""
    if len(marks.timelines) == 1:
        return marks.timelines[0]
    scored = []
    for timeline in marks.timelines:
        waits = _waits_within(marks.names, timeline.values)
        disorder = min((waits > 0).sum(), (waits < 0).sum())
        lengths = np.abs(waits)
        gaps = (lengths > GAP * _usual_wait(lengths)[0]).sum()
        scored.append((disorder, gaps, lengths.sum(), timeline))
    (disorder, *_, best), (rival_disorder, *_, rival) = sorted(scored, key=lambda x: x[:3])
    ours, theirs = (np.sign(np.diff(timeline.values)) for timeline in (best, rival))
    is_same_order = (
        np.argsort(best.values, stable=True) == np.argsort(rival.values, stable=True)
    ).all()
    if not is_same_order and 2 * disorder >= rival_disorder:
        row = int((ours != theirs).argmax()) + 1
        marks.refuse(
            row,
            f"could be read in two ways, as {best.shown(row)} or {rival.shown(row)}, which order "
            "the rows differently. Write dates like 2024-01-31.",
        )
    return best


def _group_rows(marks: Marks, timeline: Timeline | None) -> tuple[np.ndarray, np.ndarray]:
    """Return an order that brings each name's rows together, after the group of each row in it."""
    count, names = len(marks.ends), marks.names
    bounds = np.append(marks.file_starts, count)
    order = np.arange(count, dtype=np.int32)
    if timeline is not None:
        _reverse_newest_first(marks, timeline.values, bounds, order)
    files = np.repeat(
        np.arange(len(bounds) - 1, dtype=np.min_scalar_type(len(bounds))), np.diff(bounds)
    )
    if names is None:
        return files, order
    if files[-1] and not _names_span_files(names, files, timeline):
        names = files.astype(np.int64) * (int(names.max()) + 1) + names
    del files
    groups = number_by_appearance(names[order])
    if (groups[1:] >= groups[:-1]).all():
        return groups, order
    stretches = _changes(groups)
    if timeline is None and count >= INTERLEAVED * stretches.sum():
        marks.notes.append("Where an episode's name comes again, a new episode is taken to begin.")
        return np.cumsum(stretches), order
    by_group = np.argsort(groups, kind="stable")
    return groups[by_group], order[by_group]


def _reverse_newest_first(
    marks: Marks, times: np.ndarray, bounds: np.ndarray, order: np.ndarray
) -> None:
    """Reverse the stretch of `order` of each file whose times run backward."""
    for own in itertools.starmap(slice, itertools.pairwise(bounds)):
        waits = _waits_within(None if marks.names is None else marks.names[own], times[own])
        if (waits < 0).sum() > 3 * (waits > 0).sum():
            order[own] = order[own][::-1].copy()
            marks.notes[:] = [f"The rows are newest first by {marks.time_column}."]


def _names_span_files(names: np.ndarray, files: np.ndarray, timeline: Timeline | None) -> bool:
    """Return True if a name means one episode in every file, and False if each file counts anew."""
    pairs = number_by_appearance(files.astype(np.int64) * (int(names.max()) + 1) + names)
    owners = np.zeros(pairs.max() + 1, int)
    owners[pairs] = names
    if timeline is None:
        has_several = np.bincount(files[_changes(pairs)]).min() > 1
        return bool(has_several and _changes(names).sum() == names.max() + 1)
    earliest, latest = np.full(len(owners), np.inf), np.full(len(owners), -np.inf)
    np.minimum.at(earliest, pairs, timeline.values)
    np.maximum.at(latest, pairs, timeline.values)
    order = np.lexsort((earliest, owners))
    overlaps = ~_changes(owners[order])[1:] & (earliest[order][1:] <= latest[order][:-1])
    return not overlaps.any()


def _marked_starts(marks: Marks, groups: np.ndarray, order: np.ndarray) -> np.ndarray:
    first = _changes(groups) | marks.starts[order]
    first[1:] |= marks.ends[order[:-1]]
    return first


def _waits(times: np.ndarray) -> np.ndarray:
    """Return the time from the row above to each row."""
    waits = np.zeros(len(times), np.float32)
    np.subtract(times[1:], times[:-1], out=waits[1:], casting="same_kind")
    return waits


def _usual_wait(waits: np.ndarray) -> tuple[float, bool]:
    """Return the median of these waits, and whether most of them are about that long."""
    waits = waits[:: len(waits) // 100_000 + 1]
    if not len(waits):
        return 0.0, True
    usual = float(np.quantile(waits, 0.5, method="lower"))
    return usual, bool((np.abs(waits - usual) <= 0.1 * usual).mean() >= 0.5)


def _follow_times(
    marks: Marks, timeline: Timeline, groups: np.ndarray, order: np.ndarray, first: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Sort the rows that are out of order, and begin an episode where a count starts again."""
    values = _in_working_days(timeline)
    waits = _waits(values[order])
    # A named episode has one timeline, whatever its flags. Without names, each has its own.
    is_back = (waits < 0) & ~(first if marks.names is None else _changes(groups))
    if is_back.any():
        by_time = _sorted_by_time(values, groups, order, is_back)
        sorted_first, sorted_waits = _marked_starts(marks, groups, by_time), _waits(values[by_time])
        # A column that is only called `time` may be a duration, and its order would mean nothing.
        is_sure = marks.is_time_named and marks.names is not None and (is_back & ~first).any()
        if (by_time != order).any() and (is_sure or _usual_wait(sorted_waits[~sorted_first])[1]):
            order, first, waits = by_time, sorted_first, sorted_waits
            marks.notes.append(f"The rows were put in the order of {marks.time_column}.")
        drops = (~first & (waits < 0)).nonzero()[0]
        beginnings = order[np.searchsorted(groups, groups[drops])]
        first[drops[values[order[drops]] == values[beginnings]]] = True
    is_marked = marks.names is not None or marks.ends.any() or marks.starts.any()
    is_coarse = (
        is_marked and not marks.is_time_named and (waits[~first] == 0).sum() > len(waits) / 4
    )
    is_early = ~first & ((waits < 0) if is_coarse else (waits <= 0))
    if is_early.any() and not (marks.cuts_at_gaps and is_early.mean() <= RARE):
        row = int(order[is_early.argmax()])
        or_cut = " Or add gaps=cut, to start an episode there." if is_early.mean() <= RARE else ""
        marks.refuse(
            row,
            f"holds {timeline.shown(row)}, which is no later than its episode's row before, so the "
            "rows are out of order. In --columns, name what tells episodes apart with episode=, "
            "add a finer column to time=, or give time= with no name to go by the rows' "
            f"order.{or_cut}",
        )
    first |= is_early
    if not is_coarse:
        first |= _gaps(marks, timeline, order, first, waits)
    return order, first


def _in_working_days(timeline: Timeline) -> np.ndarray:
    """Return the times, in which a weekend is no gap if they are all whole working days."""
    if (
        timeline.kind != "date"
        or (timeline.values[:1000] % DAY).any()
        or (timeline.values % DAY).any()
    ):
        return timeline.values
    days = (timeline.values // DAY).astype("datetime64[D]")
    return (
        np.busday_count(days.min(), days).astype(float)
        if np.is_busday(days).all()
        else timeline.values
    )


def _sorted_by_time(
    times: np.ndarray, groups: np.ndarray, order: np.ndarray, is_early: np.ndarray
) -> np.ndarray:
    """Return the order with each disordered group sorted, unless a time comes twice in it."""
    by_time = order[np.lexsort((times[order], groups))]
    is_repeat = ~_changes(groups) & ~_changes(times[by_time])
    sortable = np.setdiff1d(groups[is_early], groups[is_repeat])
    return np.where(np.isin(groups, sortable), by_time, order)


def _gaps(
    marks: Marks, timeline: Timeline, order: np.ndarray, first: np.ndarray, waits: np.ndarray
) -> np.ndarray:
    """Return the rows that come after a gap, if episodes may be cut there."""
    usual, is_steady = _usual_wait(waits[~first])
    if not is_steady and (~first).sum() >= FEWEST_WAITS:
        marks.notes.append(f"The steps are of uneven length, so {marks.time_column} shows no gaps.")
        return np.zeros_like(first)
    is_late = ~first & (waits > GAP * usual)
    late = is_late.nonzero()[0]
    files, files_before = (
        np.searchsorted(marks.file_starts, order[x], "right") for x in (late, late - 1)
    )
    late = late[files == files_before]
    if len(late) and not marks.cuts_at_gaps:
        row = int(order[late[0]])
        marks.refuse(
            row,
            f"jumps to {timeline.shown(row)}, after a gap of {waits[late[0]] / usual:.3g} steps. "
            "Add gaps=cut to --columns to start an episode after each gap, or time= with no name "
            "if the steps are just uneven.",
        )
    if len(late):
        marks.notes.append(f"Episodes were cut at {len(late):,} gaps in {marks.time_column}.")
    return is_late


def _leave_out_missing(
    marks: Marks, order: np.ndarray, first: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    is_missing = marks.is_missing[order]
    place = marks.place(int(marks.is_missing.argmax()))
    if is_missing.all():
        raise Refused(f"Every row lacks a value, from {place} on. Leave out the emptiest columns.")
    warn(
        f"{is_missing.sum():,} of {len(order):,} rows lack a value, starting with {place}. They "
        "are left out, and their episodes are cut there."
    )
    first[1:] |= is_missing[:-1]
    return order[~is_missing], first[~is_missing]
