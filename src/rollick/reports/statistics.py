"""Summaries over seeds that one lucky run cannot sway (Agarwal et al. 2021)."""

import numpy as np
from scipy import stats

RESAMPLES = 2000


def interquartile_mean(scores: np.ndarray, axis: int = -1) -> np.ndarray:
    """The mean of the middle half. With under four runs, that is all of them."""
    return stats.trim_mean(scores, 0.25, axis=axis)


def interval(scores: np.ndarray, resamples: int = RESAMPLES) -> tuple[np.ndarray, np.ndarray]:
    """The middle 95% of that mean, when the runs on the last axis are drawn with replacement."""
    runs = scores.shape[-1]
    draws = np.random.default_rng(0).integers(runs, size=(resamples, runs))
    rows = [interquartile_mean(row[draws]) for row in scores.reshape(-1, runs)]
    low, high = np.percentile(rows, [2.5, 97.5], axis=-1).reshape(2, *scores.shape[:-1])
    return low, high
