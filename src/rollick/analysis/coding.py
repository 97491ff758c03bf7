"""What kind of number each of a log's columns holds, and how a model reads and writes it."""

import functools
from dataclasses import dataclass

import numpy as np

from rollick.analysis.flat_space import WIDEST
from rollick.datasets.dataset import MANY_OPTIONS

MOST_LEVELS, MOST_FLAGGED = 256, 32  # values of one column
SAMPLE = 2**16  # about as many rows show whether a column has few values
ROUGHNESS = 0.1  # of the rewards' variance; a straight line over 20 values has 0.03


@dataclass(frozen=True)
class Coding:
    """What the log shows of some columns, by which they become a model's inputs."""

    mean: np.ndarray
    deviation: np.ndarray
    least: np.ndarray
    most: np.ndarray
    floor: np.ndarray  # what a simulated value may not fall below
    ceiling: np.ndarray
    is_whole: np.ndarray
    is_code: np.ndarray  # whether a column's many whole numbers are names, with no order
    is_choice: np.ndarray  # whether it is such a column, or has few values
    levels: dict[int, np.ndarray]  # the values of each column that has few

    @staticmethod
    def of(table: np.ndarray, rewards: np.ndarray, is_named: list[bool]) -> "Coding":
        """`is_named` flags the columns whose numbers are known to stand for names."""
        least, most, deviation = table.min(0), table.max(0), table.std(0, dtype=float)
        is_whole, levels = (table == table.round()).all(0), {}
        is_code = np.zeros(table.shape[1], bool)
        for column, values in enumerate(table.T):
            limit = MOST_FLAGGED if is_whole[column] else min(MOST_LEVELS, len(table) // 8)
            count = len(np.unique(values[:: len(values) // SAMPLE + 1]))
            if is_whole[column] and MANY_OPTIONS <= count <= WIDEST:
                is_code[column] = is_named[column] or _has_no_order(values, rewards)
            if is_code[column] or count <= limit:
                levels[column] = np.unique(values)
        counts = np.array([len(levels.get(column, table)) for column in range(table.shape[1])])
        # An extreme that recurs is a bound, as with an empty store. Others can be passed.
        margin = (most - least) / 2
        return Coding(
            mean=table.mean(0, dtype=float).astype(np.float32),
            deviation=np.where(least < most, deviation, 1).astype(np.float32),
            least=least,
            most=most,
            floor=np.where((table == least).sum(0) > 2, least, least - margin),
            ceiling=np.where((table == most).sum(0) > 2, most, most + margin),
            is_whole=is_whole,
            is_code=is_code,
            is_choice=is_code | (counts < MANY_OPTIONS),
            levels=levels,
        )

    @functools.cached_property
    def _flags(self) -> tuple[np.ndarray, np.ndarray]:
        """The column and the value of each flag."""
        pairs = [
            (column, level)
            for column, levels in self.levels.items()
            if self.is_code[column] or 2 < len(levels) <= MOST_FLAGGED
            for level in levels
        ][:WIDEST]
        return np.array([x for x, _ in pairs], int), np.array([x for _, x in pairs], np.float32)

    def standardise(self, table: np.ndarray) -> np.ndarray:
        return ((table - self.mean) / self.deviation).clip(-10, 10)

    def encode(self, table: np.ndarray) -> np.ndarray:
        """Return each column standardised, and then a flag for each value of those with few."""
        columns, values = self._flags
        # Many options are mostly quantities, so their flags count for less than their number.
        weights = np.where(self.is_choice[columns], np.float32(1), np.float32(0.3))
        return np.hstack([self.standardise(table), (table[:, columns] == values) * weights])

    def snap(self, table: np.ndarray) -> np.ndarray:
        """Return the nearest values that the columns can hold."""
        table = table.clip(self.floor, self.ceiling)
        table = np.where(self.is_whole, table.round(), table).astype(np.float32)
        for column, levels in self.levels.items():
            middles = (levels[1:] + levels[:-1]) / 2
            table[..., column] = levels[np.searchsorted(middles, table[..., column])]
        return table

    def is_unseen(self, table: np.ndarray) -> np.ndarray:
        """Flag each row with a choice that was never logged, or an amount well past them all."""
        margin = (self.most - self.least) / 10
        is_past = (table < self.least - margin) | (table > self.most + margin)
        is_new = ~np.isclose(self.snap(table), table, atol=1e-4 * self.deviation)
        return np.where(self.is_choice, is_new, is_past).any(1)


def _has_no_order(values: np.ndarray, rewards: np.ndarray) -> bool:
    """Return True if the mean reward jumps from each value to the next, as with product codes."""
    _, kinds, counts = np.unique(values, return_inverse=True, return_counts=True)
    weights = 1 / (1 / counts[1:] + 1 / counts[:-1])
    jumps = np.diff(np.bincount(kinds, rewards) / counts) ** 2
    # Chance alone gives each weighted jump the rewards' variance.
    chance = rewards.var() * len(jumps)
    return bool(weights @ jumps > 2 * chance + ROUGHNESS * rewards.var() * weights.sum())
