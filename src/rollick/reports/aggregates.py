"""Methods compared over several tasks at once.

The measures are those of Agarwal et al. 2021, "Deep Reinforcement Learning at the Edge of the
Statistical Precipice". Every task counts equally here, however many seeds it has.
"""

from collections.abc import Callable, Sequence

import numpy as np

# A method's scores: an array for each task, with its seeds along the last axis.
Scores = Sequence[np.ndarray]

RESAMPLES = 2000


def pool(scores: Scores) -> tuple[np.ndarray, np.ndarray]:
    """Join all runs, and give each one's weight. The weights add up to 1."""
    counts = np.array([task.shape[-1] for task in scores])
    return np.concatenate(scores, -1), np.repeat(1 / counts / len(counts), counts)


def interquartile_mean(scores: Scores) -> np.ndarray:
    """Return the mean of the middle half of all runs. A run on its edge counts in part."""
    values, weights = pool(scores)
    order = np.argsort(values)
    edges = np.clip(np.cumsum(weights[order], -1), 0.25, 0.75)
    return 2 * (np.diff(edges, prepend=0.25) * np.take_along_axis(values, order, -1)).sum(-1)


def performance_profile(scores: Scores, levels: np.ndarray) -> np.ndarray:
    """Return the share of runs that score at least each level."""
    values, weights = pool(scores)
    return (values >= levels[:, None]) @ weights


def probability_of_improvement(first: Scores, second: Scores) -> np.ndarray:
    """Return the chance that a run of the first beats one of the second, on a random task."""
    pairs = zip(first, second, strict=True)
    signs = [np.sign(x[..., :, None] - y[..., None, :]).mean((-2, -1)) for x, y in pairs]
    return (np.mean(signs, 0) + 1) / 2  # so a tie counts as half


def bootstrap(measure: Callable[..., np.ndarray], *methods: Scores) -> tuple[float, float]:
    """Return a 95% interval for a measure, by drawing each task's seeds again.

    A draw has one seed fewer than the task. With as many, the interval of a few is too narrow.
    """
    random = np.random.default_rng(0)
    drawn = ([random.choice(x, (RESAMPLES, len(x) - 1)) for x in own] for own in methods)
    low, high = np.quantile(measure(*drawn), [0.025, 0.975])
    return float(low), float(high)
