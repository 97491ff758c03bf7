"""Tables in which each row is a decision by itself, such as an offer to one customer."""

from collections.abc import Iterator, Sequence

import numpy as np

from rollick.datasets import roles
from rollick.datasets.episodes import Episodes, Marks, find_episodes, separate_rows
from rollick.datasets.gathering import Gathered
from rollick.datasets.labels import Labels
from rollick.datasets.succession import FEWEST_ROWS, rows_follow

MOSTLY_ALONE = 1.5  # rows for each episode's name, on average
MOST_IDS = 4  # columns, whose groups of rows are tested
SEPARATE = (
    "Each row is taken as a one-step decision, which does not follow from the rows above. If they "
    "are steps of one history, add rows=consecutive to --columns."
)
CONSECUTIVE = (
    "The rows are taken as consecutive steps. If each is a decision by itself, add rows=separate "
    "to --columns."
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
    known, told = gathered.known, gathered.columns.rows
    if told == "separate":
        return separate_rows(marks)
    if told is None and _is_open(marks) and not gathered.names["next"]:
        if known.is_resumed or known.is_one_step or len(marks.ends) < FEWEST_ROWS:
            is_separate = known.is_one_step
        else:
            orders = _list_orders(gathered, marks)
            is_separate = not any(rows_follow(seen, done, rewards, *each) for each in orders)
        marks.notes.append(SEPARATE if is_separate else CONSECUTIVE)
        if is_separate:
            return separate_rows(marks)
    # Nothing that a run did without is questioned as it resumes.
    if not known.is_resumed:
        roles.refuse_unnamed_marks(gathered.columns, gathered.names, gathered.unread[0])
    return find_episodes(marks)


def _is_open(marks: Marks) -> bool:
    """Return True unless the table's own marks say which rows go together."""
    if marks.terminated.any() or any(x.any() and not x.all() for x in (marks.ends, marks.starts)):
        return False
    return marks.names is None or len(marks.names) < MOSTLY_ALONE * (marks.names.max() + 1)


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
