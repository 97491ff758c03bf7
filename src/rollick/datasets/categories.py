"""Which columns of a table's observation are categories, whose neighbours need not be alike."""

from dataclasses import replace

import numpy as np

from rollick.datasets.dataset import Dataset
from rollick.spaces.logged import LoggedRow

MOST_CODES = 32  # whole numbers in a column's range, beyond which they are only amounts


def mark_categories(log: Dataset) -> Dataset:
    """Return the log with a space in which words, and a few whole numbers, are categories too."""
    names, categories = log.columns["observation"], {}
    for place, (name, column) in enumerate(zip(names, log.observations.T, strict=True)):
        values = range(len(log.words.get(name, ())))
        if not values and np.ptp(column) < MOST_CODES and not (column % 1).any():
            values = range(int(column.min()), int(column.max()) + 1)
        if len(values) > 2:
            categories[place] = values
    space = LoggedRow(len(names), categories)
    return replace(log, info=replace(log.info, observation_space=space))
