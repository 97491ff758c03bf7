"""Importance weights, by which a log's steps stand for those of another policy."""

from typing import NamedTuple

import numpy as np

from rollick.evaluation.statistics import mean_interval

FEWEST_EFFECTIVE = 20  # samples


def count_effective(weights: np.ndarray) -> float:
    """Return how many samples of equal weight would be worth as much (Kish 1965)."""
    return float(weights.sum() ** 2 / (weights @ weights)) if weights.any() else 0.0


class Scores(NamedTuple):
    """Each of a log's episodes gives one of these, and their mean estimates a return."""

    values: np.ndarray
    weights: np.ndarray  # with which each episode's error counts in its value

    @staticmethod
    def of(predicted: np.ndarray, errors: np.ndarray, weights: np.ndarray) -> "Scores":
        """Correct a prediction by its weighted errors (Dudik et al. 2011, equation 1)."""
        weights = weights / (weights.mean() or 1)
        return Scores(predicted + weights * errors, weights)

    def minus(self, other: "Scores", differ: np.ndarray | bool = True) -> "Scores":
        """Pair two policies' scores. Where both take the same action, both earn the same."""
        weights = np.maximum(self.weights, other.weights)
        return Scores((self.values - other.values) * differ, weights * differ)

    def interval(self, least: float, most: float) -> tuple[float, float]:
        """Return a 95% interval for the mean, given the least and the greatest error.

        Weights rest it on few episodes, which may all have missed a rare reward. So each end allows
        for one more episode, of a usual weight and the most extreme error.
        """
        usual = self.weights @ self.weights / (self.weights.sum() or 1)
        more = (np.append(self.values, self.values.mean() + usual * x) for x in (least, most))
        return mean_interval(next(more))[0], mean_interval(next(more))[1]
