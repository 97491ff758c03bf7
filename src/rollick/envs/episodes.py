"""The metrics of finished episodes, and the names that they are logged under."""

from collections.abc import Collection, Iterable, Mapping

import numpy as np

from rollick.core import Episode
from rollick.errors import nearest

SUMMED = "_sum"

RETURN = "return/"  # begins the metrics that are the returns of a team's members
COST, OVER = "cost/", "over_limit/"  # begin the total of a cost with a limit, and its flag

NO_DURATION = "--durations needs the time that each step took, as a number info['duration']"

FAULT = "<fault>"  # the only metric of an episode that was cut by a step that raised

FLAGS = bool, np.bool_


def is_flag(name: str, value: object) -> bool:
    return isinstance(value, FLAGS) or "success" in name


def is_faulted(episode: Episode | None) -> bool:
    """Return True if a step raised, which leaves the episode without a return to go by."""
    return episode is not None and FAULT in episode.metrics


def episode_of(score: float, length: int, metrics: dict[str, float]) -> Episode:
    """Only an episode that ends in a goal has steps per goal, so their mean is over the goals."""
    scored = {"steps_per_goal": float(length)} if metrics.get("goal") == 1 else {}
    return Episode(score, length, metrics | scored)


def is_within(total: float, limit: float) -> bool:
    """Compare with room for rounding, by which fifty tenths are more than 5."""
    return total <= limit + 1e-6 * abs(limit)


def cost_metrics(totals: Iterable[float], limits: Mapping[str, float]) -> dict[str, float]:
    metrics: dict[str, float] = {}
    for total, (name, limit) in zip(totals, limits.items(), strict=True):
        metrics |= {COST + name: float(total), OVER + name: not is_within(total, limit)}
    return metrics


def logged_as(stage: str, metric: str) -> str:
    return (
        f"{stage}/{metric}" if metric.startswith((RETURN, COST, OVER)) else f"{stage}/info/{metric}"
    )


def episode_means(episodes: list[Episode]) -> dict[str, float]:
    """Average each metric. An episode that never gave a flag or a sum counts as 0 for it."""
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


def no_such_cost(name: str, known: Collection[str], where: str) -> str:
    return (
        f"--limit needs a number info[{name!r}], and the environment gave none in {where}."
        f"{nearest(name, known)} It gave: {', '.join(known) or 'nothing'}. Where there is no cost, "
        "give 0."
    )
