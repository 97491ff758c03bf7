"""These functions give what a sample of episodes says of their mean."""

import math

import numpy as np
import scipy  # which loads each of its parts at first use
from numpy.typing import ArrayLike

CONFIDENCE, POWER = 0.95, 0.8
FEWEST_EQUAL = 6  # fair coins all fall alike less than one time in twenty


def mean_interval(values: ArrayLike) -> tuple[float, float]:
    """Return Student's 95% interval, lengthened on the side of the longer tail.

    Costs are often skewed, and a sample that happens to lack their rare extremes has both a mean
    that is off and a small variance. The extra length is Johnson's (1978) term for that.

    One value, or a few that are all equal, show nothing of the spread, and have no finite interval.
    """
    sample = np.asarray(values, float)
    count, mean, spread = len(sample), sample.mean(), sample.std()
    if sample.min() == sample.max():
        return (float(sample[0]),) * 2 if count >= FEWEST_EQUAL else (-math.inf, math.inf)
    error = spread / math.sqrt(count - 1)
    quantile = scipy.special.stdtrit(count - 1, (1 + CONFIDENCE) / 2)
    skewness = np.mean(((sample - mean) / spread) ** 3)
    extra = skewness * (2 * quantile**2 + 1) / (6 * math.sqrt(count))
    low, high = min(extra, 0) - quantile, max(extra, 0) + quantile
    return float(mean + low * error), float(mean + high * error)


def independent_values(values: ArrayLike, labels: ArrayLike) -> np.ndarray:
    """Merge the values that share a label, keeping the mean and giving its clustered variance."""
    sample = np.asarray(values, float)
    _, cluster = np.unique(labels, return_inverse=True)
    count = cluster.max() + 1
    if count == len(sample):
        return sample
    if sample.min() == sample.max():
        return sample[:count]
    return sample.mean() + np.bincount(cluster, sample - sample.mean()) * count / len(sample)


def worst_tenth(returns: ArrayLike) -> float:
    """Return the mean of the lowest tenth, which has at least one episode."""
    ordered = np.sort(np.asarray(returns, float))
    return float(ordered[: math.ceil(len(ordered) / 10)].mean())


def episodes_to_tell(differences: ArrayLike) -> int | None:
    """Count the episodes that would show a true difference of this size four times in five."""
    sample = np.asarray(differences, float)
    if abs(sample.mean()) <= 1e-9 * sample.std():
        return None
    margin = scipy.special.ndtri((1 + CONFIDENCE) / 2) + scipy.special.ndtri(POWER)
    # That formula is for many episodes. A few that did not tell need more than it says.
    count = max((margin * sample.std(ddof=1) / sample.mean()) ** 2, 2 * len(sample))
    unit = 10 ** max(math.floor(math.log10(count)) - 1, 0)
    return math.ceil(count / unit) * unit


def in_figures(number: float) -> str:
    return f"{number:,.0f}" if abs(number) >= 1000 else f"{number:.4g}"


def verdict_on(name: str, rival_name: str, gaps: np.ndarray, low: float, high: float) -> str:
    """Say which is better, from the gaps between their returns and the interval of the mean."""
    if not gaps.any():
        return f"{name} and {rival_name} had the same return in all {len(gaps):,} episodes."
    return describe_difference(name, rival_name, float(gaps.mean()), low, high)


def describe_difference(name: str, rival_name: str, mean: float, low: float, high: float) -> str:
    if low > 0 or high < 0:
        better, sign = ("better", 1) if low > 0 else ("worse", -1)
        ends = " to ".join(map(in_figures, sorted((sign * low, sign * high))))
        doubt = "the same in every episode" if low == high else f"95% interval {ends}"
        return (
            f"{name} is clearly {better} than {rival_name}, by {in_figures(abs(mean))} an episode "
            f"({doubt})."
        )
    doubt = "too few samples for an interval"
    if math.isfinite(low):
        doubt = f"95% interval {in_figures(low)} to {in_figures(high)}"
    return (
        f"It is not clear whether {name} is better than {rival_name}: the difference is "
        f"{in_figures(mean)} an episode ({doubt})."
    )
