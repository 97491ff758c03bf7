"""The metrics of finished episodes, and the names that they are logged under."""

from typing import Any

import numpy as np

from rollick.core import Episode

SUMMED = "_sum"

RETURN = "return/"  # begins the metrics that are the returns of a team's members

FLAGS = bool, np.bool_


def is_flag(name: str, value: Any) -> bool:
    return isinstance(value, FLAGS) or "success" in name


def episode_of(score: float, length: int, metrics: dict[str, float]) -> Episode:
    """Only an episode that ends in a goal has steps per goal, so their mean is over the goals."""
    scored = {"steps_per_goal": float(length)} if metrics.get("goal") == 1 else {}
    return Episode(score, length, metrics | scored)


def logged_as(stage: str, metric: str) -> str:
    return f"{stage}/{metric}" if metric.startswith(RETURN) else f"{stage}/info/{metric}"


def episode_means(episodes: list[Episode]) -> dict[str, float]:
    """Each metric's mean. An episode that never reported a flag or a sum counts as 0 for it."""
    values: dict[str, list[float]] = {}
    for episode in episodes:
        for name, value in episode.metrics.items():
            values.setdefault(name, []).append(value)
    return {
        name: sum(seen) / (len(episodes) if counts_absence(name, seen[0]) else len(seen))
        for name, seen in values.items()
    }


def counts_absence(name: str, value: float) -> bool:
    return is_flag(name, value) or name.endswith(SUMMED)
