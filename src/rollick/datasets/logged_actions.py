"""The actions that a table shows: each column's logged values, or its range."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from gymnasium import spaces

from rollick.datasets.dataset import MANY_OPTIONS
from rollick.datasets.memory import Remembered
from rollick.errors import Refused
from rollick.spaces.actions import FEWEST_ORDERED
from rollick.spaces.logged import LoggedChoices, LoggedMixture, choices_among
from rollick.spaces.mixed import LARGEST_EXACT

MOST_OPTIONS = 1024  # different whole numbers, beyond which a column is continuous
REPEATS = 10  # rows for each of a few fractions, on average, that show them to be a list of options


class Options(NamedTuple):
    """What one column of the action can be."""

    low: float
    high: float
    values: Sequence[float] | None  # None if it is continuous


def find_options(
    columns: Sequence[np.ndarray],
    order: np.ndarray | None,
    names: Mapping[str, Sequence[str]],
    words: Mapping[str, Sequence[str]],
    known: Remembered,
    place: Callable[[int], str],
    is_one_step: bool,
) -> list[Options]:
    """Return each column's options in the rows that are kept, or those of a policy that goes on."""
    kept = [
        Options(low, high, values)
        for leaf in known.actions
        for low, high, values in zip(*leaf.bounds, leaf.options, strict=True)
    ]
    found = []
    for index, (name, column) in enumerate(zip(names["action"], columns, strict=True)):
        logged = column if order is None else column[order]
        own = Options(logged.min(), logged.max(), None)
        if len(kept) == len(columns):
            _check_known(name, column, kept[index], place)
            own = Options(
                min(own.low, kept[index].low), max(own.high, kept[index].high), kept[index].values
            )
        elif name in words:
            own = own._replace(values=range(len(words[name])))
        elif name not in names["amounts"]:
            values = _whole_values(logged)
            own = own._replace(values=values or (_few_values(logged) if is_one_step else None))
        found.append(own)
    if len(kept) != len(columns) and any(own.values is None for own in found):
        # Beside amounts, a control that was never moved is one of them.
        is_still = [
            own.low == own.high and name not in words
            for own, name in zip(found, names["action"], strict=True)
        ]
        found = [
            own._replace(values=None) if still else own
            for own, still in zip(found, is_still, strict=True)
        ]
    return found


def _whole_values(column: np.ndarray) -> list[int] | None:
    if (column[:1000] % 1).any() or max(-column.min(), column.max()) > 2**53:
        return None
    values = pa.array(column).unique().to_numpy()
    return None if len(values) > MOST_OPTIONS or (values % 1).any() else sorted({*map(int, values)})


def _few_values(column: np.ndarray) -> list[float] | None:
    """Return the values if they are a short list, as of prices. The log has nothing between."""
    values = np.unique(column.astype(np.float32))
    is_short = 1 < len(values) < min(MANY_OPTIONS, len(column) / REPEATS)
    return values.tolist() if is_short else None


def _check_known(name: str, column: np.ndarray, kept: Options, place: Callable[[int], str]) -> None:
    if (
        kept.values is not None
        and (is_new := ~np.isin(column, kept.values) & ~np.isnan(column)).any()
    ):
        row = int(is_new.argmax())
        raise Refused(
            f"In {place(row)}, the column {name} holds {column[row]:.15g}, an action that the "
            "policy's own log did not have, so its network has no place for it. Train a new "
            "policy on both logs, without --init-from."
        )


def space_of(options: Sequence[Options]) -> spaces.Space:
    """Return the space of what was logged, since a log says nothing of the rest."""
    choices = [own.values for own in options if own.values is not None]
    if len(choices) == len(options):
        return choices_among(choices)
    low, high = (np.array([own[side] for own in options], np.float32) for side in (0, 1))
    if not choices:
        return spaces.Box(low, high)
    return LoggedMixture(
        [
            spaces.Box(least, most, ()) if own.values is None else LoggedChoices([own.values])
            for own, least, most in zip(options, low.tolist(), high.tolist(), strict=True)
        ]
    )


def dtype_for(options: Sequence[Options]) -> type:
    """Return float32, unless it would round a code."""
    is_long = (own.values and max(-own.low, own.high) > LARGEST_EXACT for own in options)
    return np.float64 if any(is_long) else np.float32


def are_quantities(
    options: Sequence[Options], names: Sequence[str], words: Mapping[str, Sequence[str]]
) -> bool:
    """Return True if a choice has too many numbers to be codes, and no codes would be ordered."""
    pairs = zip(names, options, strict=True)
    sizes = [(name in words, len(own.values)) for name, own in pairs if own.values is not None]
    is_quantity = [size >= MANY_OPTIONS and not is_words for is_words, size in sizes]
    is_few = [size < FEWEST_ORDERED for _, size in sizes]
    return any(is_quantity) and all(np.logical_or(is_quantity, is_few))


def choices_by_column(options: Sequence[Options], names: Sequence[str]) -> dict[str, list[float]]:
    pairs = zip(names, options, strict=True)
    return {name: list(own.values) for name, own in pairs if own.values is not None}
