"""A statistical test of whether a table's rows follow from each other.

If each row is a decision by itself, nothing that was seen or done in one row predicts what a later
one sees or earns. Rows are compared within short blocks, so that a slow drift, or a column by which
the table is sorted, is not mistaken for that. Every column is replaced by its ranks.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

FEWEST_ROWS, MOST_ROWS, MOST_COLUMNS, MOST_ACTIONS = 200, 2**14, 128, 4
BLOCK = 64  # rows
STEADY = 0.2  # times as many changes as the same column would have if it were shuffled
FALSE_ALARMS = 1e-3  # the most likely that each test is to find a link where there is none
# Customers who click twice make neighbouring observations a little alike. A state is more so.
LEAST_PERSISTENCE = 0.2  # as a correlation


class Steps(NamedTuple):
    """Each field is a list of a table's columns."""

    observations: Sequence[np.ndarray]
    calendar: Sequence[np.ndarray]  # observations such as the hour, which no action can move
    actions: Sequence[np.ndarray]
    rewards: Sequence[np.ndarray]


def rows_follow(steps: Steps, order: np.ndarray, groups: np.ndarray | None = None) -> bool:
    """Return True if the rows, in this order, look like consecutive steps.

    With `groups`, which has a number for each row of `order`, only those of one group are compared.
    """
    order, observations, half = order[:MOST_ROWS], steps.observations, MOST_COLUMNS // 2
    if len(observations) > MOST_COLUMNS:
        observations = [*observations[:half], *observations[-half:]]
    seen, calendar, actions, rewards = (
        _gather(columns, order)
        for columns in (observations, steps.calendar, steps.actions[:MOST_ACTIONS], steps.rewards)
    )
    is_steady = _are_steady(seen)
    is_slow = is_steady | _are_sorted(seen)
    # A slow state can hide what a long-held action does to it, so then the doubt goes to a series.
    is_key = _are_sorted(seen) & (_count_changes(seen) < len(seen) / BLOCK)
    if groups is None and 2 * (is_slow & ~is_key).sum() > (~is_key).sum():
        return True

    borders = [seen[:, is_steady], calendar[:, _are_steady(calendar)]]
    borders += [x[:, _are_sorted(x) & _are_steady(x)] for x in (actions, rewards)]
    if groups is not None:
        borders.append(groups[:MOST_ROWS])
    blocks = _number_blocks(np.column_stack(borders))
    quick, actions = (_centre(_describe(x), blocks) for x in (seen[:, ~is_slow], actions))
    changes = _describe(np.diff(seen[:, is_slow], axis=0))
    if groups is None and _predicts(actions[:-1], changes - changes.mean(0)):
        return True
    return _predicts_later_rows(quick, actions, _centre(_rank(rewards), blocks), blocks)


def _predicts_later_rows(
    seen: np.ndarray, actions: np.ndarray, rewards: np.ndarray, blocks: np.ndarray
) -> bool:
    """Return True if a row's observation or action bears on a later observation or reward."""
    products = _centre(seen * actions[:, :1], blocks) if actions.size else seen[:, :0]
    causes = np.hstack([seen, actions, products])
    least = np.where(np.arange(causes.shape[1]) < seen.shape[1], LEAST_PERSISTENCE, 0)
    # An action may be held for many rows, so what a row's own action explains is taken off.
    effects = np.hstack([seen, rewards - actions @ np.linalg.lstsq(actions, rewards)[0]])
    others = np.bincount(blocks)[blocks, None].astype(np.float32) - 1
    for lag in {1, _find_likeliest_lag(seen, actions, effects)}:
        # Centring makes the rows of a block disagree a little, which this undoes.
        share = (blocks[lag:] == blocks[:-lag])[:, None] / others[:-lag].clip(1)
        tries = 1 if lag == 1 else len(blocks)
        if _predicts(causes[:-lag], effects[lag:] + share * effects[:-lag], tries, least[:, None]):
            return True
    return False


def _gather(columns: Sequence[np.ndarray], order: np.ndarray) -> np.ndarray:
    """Return a table with these rows of the columns that vary."""
    table = np.nan_to_num(np.reshape([x[order] for x in columns], (-1, len(order))).T)
    return table[:, np.ptp(table, axis=0) > 0]


def _are_sorted(table: np.ndarray) -> np.ndarray:
    changes = np.diff(table, axis=0)
    return np.logical_or((changes >= 0).all(0), (changes <= 0).all(0))


def _count_changes(table: np.ndarray) -> np.ndarray:
    return (np.diff(table, axis=0) != 0).sum(0)


def _are_steady(table: np.ndarray) -> np.ndarray:
    shuffled = np.random.default_rng(0).permutation(table)
    return _count_changes(table) < STEADY * _count_changes(shuffled)


def _number_blocks(table: np.ndarray) -> np.ndarray:
    """Number the rows' blocks. One also ends wherever a column of this table changes."""
    is_first = np.arange(len(table)) % BLOCK == 0
    is_first[1:] |= (table[1:] != table[:-1]).any(1)
    return np.cumsum(is_first) - 1


def _rank(table: np.ndarray) -> np.ndarray:
    """Return each value's place in its column, from -1 to 1, which no unit or outlier changes."""
    ranks = np.empty(table.shape, np.float32)
    for column, own in zip(table.T, ranks.T, strict=True):
        _, kinds, counts = np.unique(column, return_inverse=True, return_counts=True)
        own[:] = ((2 * np.cumsum(counts) - counts) / len(column) - 1)[kinds]
    return ranks


def _describe(table: np.ndarray) -> np.ndarray:
    """Return the ranks and then their sizes, which show a link that is not monotonic."""
    return np.hstack([ranks := _rank(table), np.abs(ranks)])


def _centre(table: np.ndarray, blocks: np.ndarray) -> np.ndarray:
    counts = np.bincount(blocks)
    means = np.add.reduceat(table, np.cumsum(counts) - counts, dtype=float) / counts[:, None]
    return (table - means[blocks]).round(6).astype(np.float32)


def _predicts(
    causes: np.ndarray, effects: np.ndarray, tries: int = 1, least: np.ndarray | float = 0
) -> bool:
    """Return True if two of these centred columns correlate by over `least`, and not by chance.

    The threshold is Bonferroni's, for every pair of columns and for this many tries.
    """
    sums, squares = causes.T @ effects, (causes**2, effects**2)
    sizes = np.outer(*(x.sum(0) for x in squares))
    # Either estimate of the variance can be far too low where a column is nearly always the same.
    variances = np.maximum(squares[0].T @ squares[1], sizes / len(causes)) + 1e-6
    threshold = 2 * math.log(tries * sums.size / FALSE_ALARMS + 1) * variances
    return bool((sums**2 > np.maximum(threshold, least**2 * sizes)).any())


def _find_likeliest_lag(seen: np.ndarray, actions: np.ndarray, effects: np.ndarray) -> int:
    """Return how many rows later an effect may come, as when several machines take turns."""
    count = len(effects)
    seen, actions, effects = (
        np.fft.rfft(x / (np.linalg.norm(x, axis=0) + 1e-6), 2 * count, axis=0)
        for x in (seen, actions[:, : actions.shape[1] // 2], effects)
    )
    pairs = [np.abs(seen) ** 2, *(action.conj()[:, None] * effects for action in actions.T)]
    strengths = np.abs(np.fft.irfft(np.hstack(pairs), axis=0)[2 : count // 2])
    return 2 + int(strengths.max(1, initial=0).argmax())
