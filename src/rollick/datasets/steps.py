"""A sheet's rows of steps: with arrays taken apart, and without the rows that are no steps."""

import itertools
import re
from collections.abc import Iterator, Sequence

import numpy as np

from rollick.datasets.cells import MISSING, Cells
from rollick.datasets.columns import Columns, Header
from rollick.datasets.roles import Places
from rollick.datasets.sheets import Sheet
from rollick.errors import Refused, warn

TOTAL = r"^((grand|sub) ?)?(totals?|sum|summe|gesamt|totale|totaal|average|mean):?$|. total$"
LIKE_A_NUMBER = r"^\W*\d"


def columns_of(sheet: Sheet, columns: Columns) -> Iterator[list[Cells]]:
    """Yield some rows at a time, with a column for each number, and without the blank rows."""
    header, names = Header(sheet.header), None
    stems = {name.rsplit(".", cuts)[0] for name in columns.wanted() for cuts in range(3)}
    stems |= {f"next_{stem}" for stem in stems}
    wanted = {place for stem in stems for place in header.matching(stem)}
    for values, rows in sheet.batches:
        batch = [
            Cells.of(sheet.label, *pair, rows) for pair in zip(sheet.header, values, strict=True)
        ]
        batch = _without(batch, _blank_rows(batch))
        if not batch or not len(batch[0].rows):
            continue
        batch = [
            part
            for place, cells in enumerate(batch)
            for part in (cells.parts() if place in wanted else [cells])
        ]
        names = names or [cells.name for cells in batch]
        for name, cells in itertools.zip_longest(names, batch, fillvalue=batch[-1]):
            if cells.name != name:
                raise Refused(
                    f"From row {rows[0]:,} of {sheet.label} on, an array has another size than in "
                    f"the rows above, near the column {cells.name}. Give each row as many numbers."
                )
        yield batch


def _blank_rows(batch: Sequence[Cells]) -> np.ndarray:
    rows = np.arange(len(batch[0].rows) if batch else 0)
    for index, cells in enumerate(batch):
        if not len(rows):
            break
        rows = rows[(cells.take(rows) if index else cells).are_blank()]
    return rows


def _without(batch: list[Cells], indices: Sequence[int] | np.ndarray) -> list[Cells]:
    if not len(indices):
        return batch
    kept = np.delete(np.arange(len(batch[0].rows)), indices)
    return [cells.take(kept) for cells in batch]


def steps_of(batch: list[Cells], places: Places, is_first: bool) -> list[Cells]:
    """Return the batch without any units under the header, repeated headers or totals."""
    used = [batch[place] for role in ("observation", "action", "reward") for place in places[role]]
    found = {
        "holds units": [0] if is_first and _starts_with_units(used) else [],
        "repeats the header": _repeated_headers(batch, places["action"][0]),
        "is a total": _totals(batch, places),
    }
    for reason, indices in found.items():
        if len(indices):
            more = f" So are {len(indices) - 1:,} more like it." if len(indices) > 1 else ""
            row = batch[0].rows[indices[0]]
            warn(f"Row {row:,} of {batch[0].label} {reason}, and is left out.{more}")
    return _without(batch, sorted({index for indices in found.values() for index in indices}))


def _starts_with_units(used: Sequence[Cells]) -> bool:
    """Return True if the first row has text, or nothing, wherever the next ones have numbers."""
    tops = [cells.head(3) for cells in used[:100]]
    numeric = [top for top in tops if len(top.rows) == 3 and top.matching(LIKE_A_NUMBER)[1:].all()]
    has_text = any(not top.matching(MISSING)[0] for top in numeric)
    return has_text and not any(top.matching(LIKE_A_NUMBER)[0] for top in numeric)


def _repeated_headers(batch: Sequence[Cells], place: int) -> list[int]:
    """Return the rows that a logger wrote as it opened the file again."""
    if not (batch[place].is_text and batch[place].may_hold(batch[place].name)):
        return []
    named = [cells for cells in batch[:100] if cells.is_text and cells.name]
    repeats = [cells.matching(f"^#? ?{re.escape(cells.name.lower())}$") for cells in named]
    return np.flatnonzero(np.mean(repeats, 0) > 0.5).tolist()


def _totals(batch: Sequence[Cells], places: Places) -> list[int]:
    """Return the lone rows that say "Total" where the others have a name, a time or a number."""
    first = next((place for place, cells in enumerate(batch) if cells.name), 0)
    found = set()
    for place in {first, *places["episode"], *places["time"]}:
        if not (cells := batch[place]).is_text or not cells.may_hold(
            "tota", "sum", "gesamt", "average", "mean"
        ):
            continue
        is_total = cells.matching(TOTAL)
        if place in (*places["observation"], *places["action"]):
            # Among a step's own words, "average" is just one more.
            is_total &= cells.matching(LIKE_A_NUMBER).mean() > 0.5
        elif is_total.mean() > 0.5:
            continue
        is_repeated = np.diff(cells.distinct[1]) == 0
        is_alone = ~np.append(False, is_repeated) & ~np.append(is_repeated, False)
        if place not in (*places["episode"], *places["time"]):
            # In a column that is not read, only the foot of the table is believed.
            is_alone[:-3] = False
            is_alone &= is_total.sum() <= 3
        found.update(np.flatnonzero(is_total & is_alone).tolist())
    return sorted(found)
