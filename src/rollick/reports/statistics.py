"""Summaries over seeds that one lucky run cannot sway (Agarwal et al. 2021).

Seeds' scores often pile up at a ceiling, or split into those that learned and those that did not.
The bootstrap and Student's interval both fail there, so the interval here rests on ranks alone.
"""

import numpy as np
from scipy import stats

# The lowest and highest of five scores lie on either side of the median 15 times in 16. Of four
# they do so only 7 times in 8, and nothing wider is known without assuming the scores' shape.
FEWEST_SEEDS = 5
TAIL = 0.04  # the chance that each end of an interval may have of being wrong


def interquartile_mean(scores: np.ndarray, axis: int = -1) -> np.ndarray:
    """Return the mean of the middle half. With under four runs, that is all of them."""
    return stats.trim_mean(scores, 0.25, axis=axis)


def interval(scores: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return bounds on the median and the interquartile mean of all seeds, from the last axis.

    Both are infinite with too few seeds to bound anything.
    """
    if scores.shape[-1] < FEWEST_SEEDS:
        unbounded = np.full(scores.shape[:-1], np.inf)
        return -unbounded, unbounded
    return _lower_bound(scores), -_lower_bound(-scores)


def _lower_bound(scores: np.ndarray) -> np.ndarray:
    ordered, count = np.sort(scores), scores.shape[-1]
    ranks = np.arange(1, count + 1)
    # Each score is a lower bound on every quantile from this one up (Clopper and Pearson 1934).
    quantiles = stats.beta.ppf(1 - TAIL, ranks, count + 1 - ranks)
    median = ordered[..., np.searchsorted(quantiles, 0.5) - 1]
    # Those bounds are averaged over the middle half, where the lowest score stands in for none.
    edges = np.clip([0, *quantiles[1:], 1], 0.25, 0.75)
    return np.minimum(median, ordered @ (2 * np.diff(edges)))
