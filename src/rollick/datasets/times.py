"""A column of times: counts, dates, times of day or durations. pandas reads their text."""

import re
import warnings
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from rollick.datasets.amounts import Amounts
from rollick.datasets.cells import Cells, matches

Kind = Literal["count", "date", "clock"]

DAY = 86_400
CLOCK = r"^\d{1,2}:\d\d(:\d\d([.,]\d+)?)? ?([ap]m)?$"
DURATION = r"^(\d+ days?,? )?\d+:\d\d:\d\d(\.\d+)?$"
DATE = r"\d[-/:]\d|\d\.\d\d?\.\d|\d[ -]?[a-z]{3,9}\.?,?[ -]?\d|^[a-z]{3,9}\.?[ -]\d\d|\d-?[tqw]\d"
ISO = r"\d{4}[-/.]\d\d?([-/.]\d\d?([T ][\d:.]+ ?(Z|[-+][\d:]+)?)?)?"
# Where pandas's own guess is too strict, or takes a spreadsheet's Dec-23 for a day.
FORMATS = {"ISO8601": ISO, "%b-%y": r"[A-Za-z]{3}-\d\d"}
END_OF_DAY = r"([ T])24(:00(:00)?)$"
NO_TIME = "Write times like 2024-01-31 13:00, or add time= to --columns to go by the rows' order."


class Timeline(NamedTuple):
    """One way to read the times. Dates and times of day are in seconds."""

    values: np.ndarray
    kind: Kind

    def shown(self, index: int) -> str:
        if self.kind == "count":
            return repr(f"{self.values[index]:.15g}")
        text = str(np.datetime64(round(self.values[index]), "s")).replace("T", " ")
        return repr(text[-8:] if self.kind == "clock" else text.removesuffix(" 00:00:00"))


def kind_of(cells: Cells) -> Kind:
    """Return what a column's first cell shows it to be."""
    first, kind = cells.head(1), cells.values.type
    if pa.types.is_time(kind) or (cells.is_text and first.matching(CLOCK).any()):
        return "clock"
    is_typed = pa.types.is_timestamp(kind) or pa.types.is_date(kind)
    is_written = cells.is_text and (first.matching(DATE) & ~first.matching(DURATION)).any()
    return "date" if is_typed or is_written else "count"


class Times:
    """Gathers one file's column of times, day first and month first as long as both fit."""

    def __init__(self, first: Cells, mark: str | None) -> None:
        self.kind, self.example = kind_of(first), first.head(1)
        self.is_duration = first.is_text and bool(self.example.matching(DURATION).any())
        is_number = self.kind == "count" and not (self.is_duration or _is_temporal(first))
        self.counts = Amounts(np.float64, mark, allows_missing=False) if is_number else None
        is_open = (
            self.kind == "date" and first.is_text and self.example.matching(r"^\d\d?\D\d").any()
        )
        self.readings = {
            day_first: bytearray() for day_first in ((False, True) if is_open else (False,))
        }

    def add(self, cells: Cells) -> None:
        cells.check(cells.are_blank(), f"has no value. {NO_TIME}")
        if self.counts:
            self.counts.add(cells)
            return
        seconds = {day_first: self._seconds(cells, day_first) for day_first in self.readings}
        misfits = {day_first: np.isnan(values) for day_first, values in seconds.items()}
        if all(is_bad.any() for is_bad in misfits.values()):
            furthest = max(misfits.values(), key=np.argmax)
            cells.check(furthest, f"holds {{}}, which is no time like those above. {NO_TIME}")
        self.readings = {key: kept for key, kept in self.readings.items() if not misfits[key].any()}
        for day_first, kept in self.readings.items():
            kept += seconds[day_first].tobytes()

    def result(self, shown: set[str], usual: str | None) -> list[Timeline]:
        """Return each way to read them. The arguments are those of `Amounts.result`."""
        if self.counts:
            return [_as_dates_if_they_are(self.counts.result(shown, usual))]
        return [Timeline(np.frombuffer(kept), self.kind) for kept in self.readings.values()]

    def _seconds(self, cells: Cells, day_first: bool) -> np.ndarray:
        if _is_temporal(cells):
            return _typed_seconds(cells.values)
        import pandas as pd

        # pandas takes its format from the first text, which has to be the same for every batch.
        example, (text, indices) = self.example.distinct[0], cells.distinct
        text = pa.concat_arrays([example, text])
        ends_day = np.zeros(len(text), bool)
        if self.is_duration:
            times = pd.to_timedelta(text.to_pylist(), errors="coerce")
        else:
            if self.kind == "clock":
                text = pc.binary_join_element_wise("1970-01-01", text, " ")
            # Meters and EnergyPlus end a day at 24:00, which pandas does not take.
            ends_day = matches(text, END_OF_DAY)
            text = pc.replace_substring_regex(text, END_OF_DAY, r"\100\2")
            form = next((x for x in FORMATS if re.fullmatch(FORMATS[x], text[0].as_py())), None)
            with warnings.catch_warnings(action="ignore"):
                dates = pd.to_datetime(
                    text.to_pylist(), "coerce", dayfirst=day_first, utc=True, format=form
                )
            times = dates - pd.Timestamp(0, tz="UTC", unit="s")
        return (np.asarray(times.total_seconds()) + DAY * ends_day)[1:][indices]


def _is_temporal(cells: Cells) -> bool:
    return pa.types.is_temporal(cells.values.type)


def _typed_seconds(values: pa.Array) -> np.ndarray:
    if pa.types.is_time(values.type):
        return values.cast(pa.time64("ns")).cast(pa.int64()).to_numpy() / 1e9
    array = values.to_numpy(zero_copy_only=False)
    return (array - array.dtype.type(0, "s")) / np.timedelta64(1, "s")


def _as_dates_if_they_are(counts: np.ndarray) -> Timeline:
    """Return numbers such as 20240131 or 202401 as dates, and any others as they are."""
    for digits, form in (
        (8, "%Y%m%d"),
        (6, "%Y%m"),
        (10, "%Y%m%d%H"),
        (12, "%Y%m%d%H%M"),
        (14, "%Y%m%d%H%M%S"),
    ):
        scale = 10 ** (digits - 4)
        if 1900 * scale <= counts.min() and counts.max() < 2100 * scale and not (counts % 1).any():
            text = pa.array(counts.astype(np.int64)).cast(pa.string())
            dates = pc.strptime(text, form, "s", error_is_null=True)
            if not dates.null_count:
                return Timeline(_typed_seconds(dates), "date")
    return Timeline(counts, "count")


def combine_times(parts: list[Timeline], names: list[str]) -> Timeline:
    """Return one time from several columns, such as a date and a time of day."""
    whole, *others = parts
    if whole.kind == "clock" and not others:
        return Timeline(np.unwrap(whole.values, period=DAY), "clock")
    values = whole.values
    for part, name in zip(others, names[1:], strict=True):
        seconds = 1 if part.kind == "clock" else _seconds_in(name)
        if whole.kind != "date" or seconds is None:
            # Such as a year and a week. Only their order is known.
            table = np.column_stack([own.values for own in parts])
            return Timeline(np.unique(table, axis=0, return_inverse=True)[1].astype(float), "count")
        values = values + seconds * part.values
    return Timeline(values, whole.kind)


def _seconds_in(name: str) -> int | None:
    units = {"hour": 3600, "hr": 3600, "minute": 60, "min": 60, "second": 1, "sec": 1}
    return units.get(name.strip().lower().removesuffix("s"))
