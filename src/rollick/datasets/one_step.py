"""Tables in which each row is a decision by itself, such as an offer to one customer."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from rollick.datasets import roles
from rollick.datasets.episodes import Episodes, Marks, find_episodes, separate_rows
from rollick.datasets.gathering import Gathered
from rollick.datasets.labels import Labels
from rollick.datasets.succession import FEWEST_ROWS, Steps, rows_follow
from rollick.errors import Refused

MOSTLY_ALONE = 1.5  # rows for each episode's name, on average
MOST_IDS = 4  # columns, whose groups of rows are tested
SEPARATE = (
    "Each row is taken as a one-step decision, which does not follow from the rows above. If they "
    "are steps of one history, add rows=consecutive to --columns."
)
IF_SEPARATE = "If each row is a decision by itself, add rows=separate to --columns."
CALENDAR = re.compile(
    r"(.*\.)?(is.?)?(hour|time.?of.?day|day|weekday|weekend|holiday|week|month|quarter|season|year)"
    r"(.?of.?(day|week|month|year))?(.?(sin|cos))?",
    re.IGNORECASE,
)

Column = np.ndarray


def divide_rows(
    gathered: Gathered,
    marks: Marks,
    seen: Sequence[Column],
    done: Sequence[Column],
    rewards: Sequence[Column],
) -> Episodes:
    """Return the table's episodes, which are its rows if those are separate decisions."""
    told = gathered.columns.rows
    if told == "separate":
        return separate_rows(marks)
    if told or gathered.names["next"] or _marks_episodes(marks):
        return _as_consecutive(gathered, marks)
    if _are_separate(gathered, marks, seen, done, rewards):
        marks.notes.append(SEPARATE)
        return separate_rows(marks)
    try:
        episodes = _as_consecutive(gathered, marks)
    except Refused as reason:
        raise Refused(f"{reason} {IF_SEPARATE}") from None
    episodes.notes.append(f"The rows are taken as consecutive steps. {IF_SEPARATE}")
    return episodes


def _as_consecutive(gathered: Gathered, marks: Marks) -> Episodes:
    # Nothing that a run did without is questioned as it resumes.
    if not gathered.known.is_resumed:
        roles.refuse_unnamed_marks(gathered.columns, gathered.names, gathered.unread[0])
    return find_episodes(marks)


def _marks_episodes(marks: Marks) -> bool:
    """Return True if the table's own marks say which rows go together."""
    if marks.terminated.any() or any(x.any() and not x.all() for x in (marks.ends, marks.starts)):
        return True
    return marks.names is not None and len(marks.names) >= MOSTLY_ALONE * (marks.names.max() + 1)


def _are_separate(
    gathered: Gathered,
    marks: Marks,
    seen: Sequence[Column],
    done: Sequence[Column],
    rewards: Sequence[Column],
) -> bool:
    known, count = gathered.known, len(marks.ends)
    if known.is_resumed or known.is_one_step:
        return known.is_one_step
    if count < FEWEST_ROWS:
        return bool(marks.names is not None and 1 < count == marks.names.max() + 1)
    observations, calendar = list[Column](), list[Column]()
    for name, column in zip(gathered.names["observation"], seen, strict=True):
        (calendar if CALENDAR.fullmatch(name) else observations).append(column)
    steps = Steps(observations, calendar, done, rewards)
    return not any(rows_follow(steps, *each) for each in _list_orders(gathered, marks))


def _list_orders(gathered: Gathered, marks: Marks) -> Iterator[tuple[Column, Column | None]]:
    """Give each order in which rows might follow: as written, by time, and by an id or a name."""
    yield (order := np.arange(len(marks.ends))), None
    times = marks.timelines[0].values if marks.timelines else order
    if (np.diff(times) < 0).any():
        yield np.argsort(times, stable=True), None
    for names in _list_names(gathered, marks):
        if names.max() + 1 < len(names):
            order = np.lexsort((times[: len(names)], names))
            yield order, names[order]


def _list_names(gathered: Gathered, marks: Marks) -> Iterator[Column]:
    """Give the first rows of the columns that may say whose step each is, as numbers."""
    if marks.names is not None:
        yield marks.names
    columns = [x for x in zip(*gathered.unread, strict=False) if x[0].name]
    columns.sort(key=lambda batches: (not roles.is_an_id(batches[0].name), not batches[0].is_text))
    for batches in columns[:MOST_IDS]:
        labels = Labels(are_words=False, allows_missing=True)
        for cells in batches:
            labels.add(cells)
        yield labels.result()[0]
