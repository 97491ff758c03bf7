"""Whether a table's rows follow from each other, or are each a decision by itself.

If they are separate decisions, neighbouring rows could be swapped and nobody could tell. So nothing
that was seen or done in one row predicts what a later one sees or earns. Rows are compared within
short blocks, so that a slow drift, or a column by which the table is sorted, is not taken for that.
"""

import math
from collections.abc import Sequence

import numpy as np

FEWEST_ROWS, MOST_ROWS, MOST_COLUMNS, MOST_ACTIONS = 200, 2**14, 128, 4
BLOCK = 64  # rows
STEADY = 0.2  # times as many changes as the same column would have if it were shuffled
FALSE_ALARMS = 1e-3  # at most, for each test


def rows_follow(
    observations: Sequence[np.ndarray],
    actions: Sequence[np.ndarray],
    rewards: Sequence[np.ndarray],
    order: np.ndarray,
    groups: np.ndarray | None = None,
) -> bool:
    """Return True if the rows, in this order, look like consecutive steps. The rest are columns.

    With `groups`, which has a number for each row of `order`, only those of one group are compared.
    """
    order, half = order[:MOST_ROWS], MOST_COLUMNS // 2
    if len(observations) > MOST_COLUMNS:
        observations = [*observations[:half], *observations[-half:]]
    seen, done, earned = (
        _table(columns, order) for columns in (observations, actions[:MOST_ACTIONS], rewards)
    )
    is_steady, is_sorted = _are_steady(seen), _are_sorted(seen)
    is_context = is_steady | is_sorted  # such as the day, or a region by which rows are grouped
    if groups is None and 2 * is_context.sum() > seen.shape[1]:
        return True
    sorted_by = [table[:, _are_sorted(table) & _are_steady(table)] for table in (done, earned)]
    names = [] if groups is None else [groups[:MOST_ROWS]]
    blocks = _number_blocks(np.column_stack([seen[:, is_steady], *sorted_by, *names]))

    seen_now, done_now = (_centre(_describe(x), blocks) for x in (seen[:, ~is_context], done))
    changes = _describe(np.diff(seen[:, is_context], axis=0))
    if groups is None and _predicts(done_now[:-1], changes - changes.mean(0)):
        return True
    both = _centre(seen_now * done_now[:, :1], blocks) if done.size else seen_now[:, :0]
    causes, reward = np.hstack([seen_now, done_now, both]), _centre(_rank(earned), blocks)
    # A logger may hold an action for many rows, so what a row's own action explains is taken off.
    reward -= done_now @ np.linalg.lstsq(done_now, reward)[0]
    effects = np.hstack([seen_now, reward])
    others = np.bincount(blocks)[blocks, None].astype(np.float32) - 1
    for lag in {1, _find_likeliest_lag(seen_now, done_now, effects)}:
        # Centring makes the rows of a block disagree a little, which this undoes.
        share = (blocks[lag:] == blocks[:-lag])[:, None] / others[:-lag].clip(1)
        tries = 1 if lag == 1 else len(order)
        if _predicts(causes[:-lag], effects[lag:] + share * effects[:-lag], tries):
            return True
    return False


def _table(columns: Sequence[np.ndarray], order: np.ndarray) -> np.ndarray:
    """Return these rows of the columns that vary."""
    table = np.nan_to_num(np.reshape([x[order] for x in columns], (-1, len(order))).T)
    return table[:, np.ptp(table, axis=0) > 0]


def _are_sorted(table: np.ndarray) -> np.ndarray:
    changes = np.diff(table, axis=0)
    return np.logical_or((changes >= 0).all(0), (changes <= 0).all(0))


def _are_steady(table: np.ndarray) -> np.ndarray:
    shuffled = np.random.default_rng(0).permutation(table)
    own, by_chance = ((np.diff(x, axis=0) != 0).sum(0) for x in (table, shuffled))
    return own < STEADY * by_chance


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


def _predicts(causes: np.ndarray, effects: np.ndarray, tries: int = 1) -> bool:
    """Return True if any pair of these centred columns is related by more than chance explains."""
    sums, squares = causes.T @ effects, (causes**2, effects**2)
    # Either estimate of the variance can be far too low where a column is nearly always the same.
    usual = np.outer(*(x.sum(0) for x in squares)) / len(causes)
    variances = np.maximum(squares[0].T @ squares[1], usual) + 1e-6
    return bool((sums**2 > 2 * math.log(tries * sums.size / FALSE_ALARMS + 1) * variances).any())


def _find_likeliest_lag(seen: np.ndarray, done: np.ndarray, effects: np.ndarray) -> int:
    """Return how many rows later an effect may come, as when several machines take turns."""
    count = len(effects)
    seen, done, effects = (
        np.fft.rfft(x / (np.linalg.norm(x, axis=0) + 1e-6), 2 * count, axis=0)
        for x in (seen, done[:, : done.shape[1] // 2], effects)
    )
    pairs = [np.abs(seen) ** 2, *(action.conj()[:, None] * effects for action in done.T)]
    strengths = np.abs(np.fft.irfft(np.hstack(pairs), axis=0)[2 : count // 2])
    return 2 + int(strengths.max(1, initial=0).argmax())
