"""Choosing a run's best policy by its training episodes, where there is nothing to evaluate on.

Those episodes explore, and the policy changes while they are played. So they are weak evidence,
and the last policy stands unless they show clearly that an earlier one did better.
"""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from rollick.callbacks.base import Callback, RunView
from rollick.envs.episodes import is_within
from rollick.loop.drivers.base import Driver
from rollick.policy.file import BEST, PREFERRED
from rollick.policy.policy import Policy
from rollick.storage.folder import RunFolder
from rollick.storage.progress import Progress

FEWEST_EPISODES = 10  # in a stretch, which ends at a line of the log
CLEARLY = 2  # standard errors


class TrackRecord(Callback):
    """A policy is scored by the stretches of episodes just before it and just after it."""

    def __init__(
        self, driver: Driver, folder: RunFolder, progress: Progress, limits: Mapping[str, float]
    ) -> None:
        self.driver, self.folder, self.limits = driver, folder, limits
        if progress.is_best_stale and (folder.path / BEST).exists():
            folder.retire_best()
        progress.is_best_stale, self.best = False, folder.best_score(may_have_none=True)
        self.ended_at = progress.episodes  # the last stretch
        self.candidate: Policy | None = None
        self.before: list[float] = []

    def on_pause(self, run: RunView) -> None:
        progress, keeps_limits = run.progress, self._keeps_limits()
        count = progress.episodes - self.ended_at
        returns = progress.recent[-max(count, FEWEST_EPISODES) :]
        if count >= FEWEST_EPISODES and progress.logged_at == run.steps:
            self._score_candidate([*self.before, *returns])
            self.candidate = run.policy() if keeps_limits else None
            self.before, self.ended_at = returns, progress.episodes
        is_good = keeps_limits and bounds(returns)[1] >= self.best
        progress.evaluation = {"step": run.steps, PREFERRED: is_good}

    def _score_candidate(self, returns: list[float]) -> None:
        if self.candidate and (score := bounds(returns)[0]) > self.best:
            figures = {"score": score, "return": float(np.mean(returns)), "episodes": len(returns)}
            self.candidate.about["selection"], self.best = figures, score
            self.folder.save_best(self.candidate)

    def _keeps_limits(self) -> bool:
        """Judge by the greedy episodes that a run with limits plays among the others."""
        metrics = self.driver.loop.metrics(self.driver.state) if self.limits else {}
        return all(
            is_within(metrics.get(f"greedy_cost/{name}", math.inf), limit)
            for name, limit in self.limits.items()
        )


def bounds(returns: Sequence[float]) -> tuple[float, float]:
    """Return the least and the most that the true mean of these returns may well be."""
    if len(returns) < 2:
        return -math.inf, math.inf
    mean, error = np.mean(returns), CLEARLY * np.std(returns, ddof=1) / math.sqrt(len(returns))
    return float(mean - error), float(mean + error)
