"""Which of a log's episodes are evidence, and which are only copies."""

import numpy as np

from rollick.datasets.dataset import hash_rows

FEW_VALUES = 64
UNLIKELY = 0.01  # as the number of times that an episode is expected in the log


def choose_episodes(
    observations: np.ndarray, actions: np.ndarray, rewards: np.ndarray, lengths: np.ndarray
) -> np.ndarray:
    """Return the numbers of the episodes that count. The tables have a row for each step.

    Identical episodes count once. The exception is a task so small that short episodes repeat by
    chance, such as an offer that most customers of one kind turn down. There, how often each
    occurs is the evidence itself.
    """
    starts = np.cumsum(lengths) - lengths
    ages = np.arange(len(rewards)) - np.repeat(starts, lengths)
    states = hash_rows(*observations.T)
    steps = hash_rows(states, *actions.T, rewards)
    _, firsts, kinds, counts = np.unique(
        np.add.reduceat(hash_rows(steps, ages), starts),
        return_index=True,
        return_inverse=True,
        return_counts=True,
    )
    is_first = np.isin(np.arange(len(lengths)), firsts)
    distinct = np.repeat(is_first, lengths)
    recurs = _count_equals(states[distinct]) > 1
    most = max(FEW_VALUES, distinct.sum() / 2)
    if lengths.max() == 1:
        # One common context is enough, and dropping its usual reward would bias every mean.
        own = rewards[firsts]
        is_usual = (own == own.round()) | (_count_equals(own) > 1) | _is_discrete(own, most)
        may_repeat = is_usual & recurs.any()
    else:
        is_discrete = all(_is_discrete(column, most) for column in (*actions.T, rewards))
        may_repeat = np.array(recurs.mean() >= 0.5 and is_discrete)
    if not may_repeat.any():
        return np.flatnonzero(is_first)
    log_chances = np.add.reduceat(np.log(_count_equals(steps) / _count_equals(states)), starts)
    is_likely = len(lengths) * np.exp(log_chances[firsts]) >= UNLIKELY
    # A factor that all the counts share shows that the whole log was copied.
    kept = np.where(is_likely & may_repeat, counts // np.gcd.reduce(counts), 1)
    order = np.argsort(kinds, kind="stable")
    ranks = np.arange(len(order)) - np.repeat(np.cumsum(counts) - counts, counts)
    return np.sort(order[ranks < kept[kinds[order]]])


def _is_discrete(values: np.ndarray, most: float) -> bool:
    return bool((values == values.round()).all() or len(np.unique(values)) <= most)


def _count_equals(values: np.ndarray) -> np.ndarray:
    _, kinds, counts = np.unique(values, return_inverse=True, return_counts=True)
    return counts[kinds]
