"""Finding each role's columns: those that were named, and those that plainly have one."""

import re
from collections.abc import Mapping, Sequence

import numpy as np

from rollick.datasets.amounts import holds_words
from rollick.datasets.cells import Cells
from rollick.datasets.columns import (
    EXAMPLE,
    FLAGS,
    KINDS,
    MARKS,
    NEEDED,
    ROLES,
    SEVERAL,
    Columns,
    Header,
)
from rollick.datasets.labels import holds_flags
from rollick.datasets.memory import Remembered
from rollick.datasets.times import Times, kind_of
from rollick.errors import Refused
from rollick.spaces.names import plain_name

Places = dict[str, list[int]]

SAMPLE_ROWS = 2000


def find_roles(columns: Columns, sample: Sequence[Cells], known: Remembered) -> Places:
    """Return the places of each role's columns, among those of a table's first rows."""
    header = Header([cells.name for cells in sample], sample[0].label)
    sample, given = [cells.head(SAMPLE_ROWS) for cells in sample], columns.given
    places = {
        role: [place for name in given[role] for place in header.find(name)]
        for role in (*ROLES, *KINDS)
        if role in given
    }
    taken = {place for role in ROLES for place in places.get(role, ())}
    for role in ROLES:
        if role not in places:
            places[role] = _find_usual(role, known.usual_names(role), header, sample, taken)
            taken.update(places[role])
        names = [header.names[place] for place in places[role]]
        if not names and role in NEEDED:
            raise Refused(
                f"No column of {header.label} is named as the {role}. Name it, as in {EXAMPLE}, "
                f"or by its number, as in {role}=#3. The table has: {header}."
            )
        if len(set(names)) < len(names) or (len(names) > 1 and role not in SEVERAL):
            raise Refused(
                f"The {role} matches the columns {', '.join(names[:40])} of {header.label}. Give "
                "each column a name of its own, and name it once."
            )
    for cells in (sample[place] for place in places["episode"]):
        is_flag = plain_name(cells.name) in ROLES["terminated"] + ROLES["truncated"]
        if (is_flag and holds_flags(cells)) or cells.matching("^(true|false)$").all():
            raise Refused(
                f"The column {cells.name} of {cells.label} holds flags, and as names they would "
                "put the rows out of order. Give it to --columns as terminated= or truncated=."
            )
    is_open = "episode" not in given and not (places["episode"] or known.is_from_first_release)
    places["next"] = _find_next(header, places["observation"]) if is_open else []
    return {kind: [] for kind in KINDS} | places


def _find_usual(
    role: str, usual: Sequence[str], header: Header, sample: Sequence[Cells], taken: set[int]
) -> list[int]:
    def free(name: str) -> list[int]:
        found = header.matching(name) if role in NEEDED else header.named(name)
        return [place for place in found if place not in taken]

    for name in usual:
        if not (found := free(name)):
            continue
        # An airport has a terminal too, and a meal a time.
        if role in FLAGS and name != role and not holds_flags(sample[found[0]]):
            continue
        if role == "probability" and holds_words(sample[found[0]]):
            continue
        if role != "time":
            return found
        first = sample[found[0]].head(1)
        if first.is_text and not first.matching(r"\d").any():
            continue
        if name == "time" and "date" in usual and kind_of(first) == "clock":
            return free("date") + found
        return found + (free("hour") or free("hr") if name == "date" else [])
    # In lower case only, since T is a temperature.
    return [x for x in free("t") if header.names[x] == "t"] if usual == ROLES["time"] else []


def _find_next(header: Header, observed: Sequence[int]) -> list[int]:
    """Return the columns that hold what each step led to, if every observed one has its own."""
    names = [header.names[place] for place in observed]
    # Under other names, such as next_demand, it may be a forecast.
    if not all(name.lower().startswith(ROLES["observation"]) for name in names):
        return []
    found = [header.named(f"next_{name}") for name in names]
    return [places[0] for places in found] if all(found) else []


def refuse_unnamed_marks(
    columns: Columns, names: Mapping[str, Sequence[str]], unused: Sequence[Cells]
) -> None:
    """Refuse to read rows as consecutive steps, if a column that is not read says they are not."""
    sample, given = [cells.head(SAMPLE_ROWS) for cells in unused], columns.given
    if "time" not in given and not names["time"]:
        _refuse_unnamed_time(sample)
    if "episode" not in given and not any(names[role] for role in MARKS):
        _refuse_unnamed_episode(sample)


def is_an_id(name: str) -> bool:
    return re.search(r"(^|[\W_])(?i:id)$|[a-z]I[dD]$", name) is not None


def _refuse_unnamed_time(unused: Sequence[Cells]) -> None:
    """Refuse a column of dates that runs backward, since the log would be learned backward."""
    for cells in unused:
        if len(cells.rows) < 3 or kind_of(cells) == "count":
            continue
        try:
            (times := Times(cells, None)).add(cells)
        except Refused:
            continue
        for timeline in times.result(set(), None):
            waits = np.diff(timeline.values)
            if (waits < 0).mean() > 0.5 and (waits > 0).mean() < 0.2:
                raise Refused(
                    f"The column {cells.name} of {cells.label} holds times that run backward. If "
                    f"the rows are newest first, add time={cells.name} to --columns. If they are "
                    "in order as they stand, add time= with no name."
                )


def _refuse_unnamed_episode(unused: Sequence[Cells]) -> None:
    """Refuse to take a table for one episode, if its rows have ids that come again and again."""
    for cells in unused:
        if is_an_id(cells.name) and 1 < len(cells.distinct[0]) <= len(cells.rows) / 3:
            raise Refused(
                f"Nothing in {cells.label} is named as the episode, and its rows come in groups by "
                f"{cells.name}. If each is an episode, add episode={cells.name} to --columns. If "
                "the table is all one episode, add episode= with no name."
            )
