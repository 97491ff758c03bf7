"""Elo ratings follow from the results of games, by the model of Bradley and Terry (1952).

A player rated 400 above another is expected to score ten times as much. A draw counts half, and
each pair that met is given one more draw, which keeps a clean sweep finite.
"""

import math
from collections.abc import Sequence

import numpy as np
import scipy  # which loads each of its parts at first use

from rollick.evaluation.statistics import CONFIDENCE

ELO = 400 / math.log(10)  # points for each unit of log odds


def ratings(points: np.ndarray, anchor: int | None) -> tuple[np.ndarray, np.ndarray]:
    """Return the likeliest ratings, and half the width of each one's 95% interval.

    `points[i, j]` is what i scored against j. The `anchor` is rated 0, or with none, the mean is.
    """
    points = points + 0.5 * (points + points.T > 0)
    games, strength = points + points.T, np.zeros(len(points))
    # Newton's method, with no step longer than a unit.
    for _ in range(100):
        chance = scipy.special.expit(strength[:, None] - strength)
        weight = games * chance * chance.T
        covariance = np.linalg.pinv(np.diag(weight.sum(1)) - weight, rcond=1e-12)
        step = covariance @ (points - games * chance).sum(1)
        strength += step / max(np.abs(step).max(), 1)
        if np.abs(step).max() < 1e-9:
            break
    origin = np.eye(len(points)) - (
        1 / len(points) if anchor is None else np.arange(len(points)) == anchor
    )
    error = np.sqrt(np.abs(np.diag(origin @ covariance @ origin.T)))
    return ELO * origin @ strength, ELO * scipy.special.ndtri((1 + CONFIDENCE) / 2) * error


def performance(results: Sequence[tuple[float, float, int]]) -> float:
    """Return the rating that would score as much. A result is a rating, points and games."""
    theirs, points, games = np.transpose(results)

    def surplus(rating: float) -> float:
        return (points + 0.5 - (games + 1) * scipy.special.expit((rating - theirs) / ELO)).sum()

    return scipy.optimize.brentq(surplus, theirs.min() - 10_000, theirs.max() + 10_000)
