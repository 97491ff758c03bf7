"""Sharing `--steps` between the survey, training and evaluation, on a single instance."""

import dataclasses
from dataclasses import dataclass
from typing import NamedTuple

from rollick.config.config import Config
from rollick.config.run import RunOptions
from rollick.envs.inspection import Inspected
from rollick.storage.progress import EVALUATION, SURVEY, Progress
from rollick.training.build import Built

# Few evaluations of several episodes choose a policy better than many of one episode do.
FEWEST_EVALUATIONS = 4


class Quota(NamedTuple):
    """What one evaluation may play."""

    episodes: int
    max_steps: int | None = None  # of each


@dataclass(frozen=True)
class StepCap:
    steps: int
    options: RunOptions
    progress: Progress
    time_limit: int | None
    is_evaluated: bool  # on this same instance
    rivals: int = 0  # that play the episodes of the final score too

    @property
    def allowance(self) -> int:
        """The steps that all evaluations together may take."""
        return int(self.options.eval_share * self.steps) if self.is_evaluated else 0

    @property
    def spent(self) -> int:
        return self.progress.other_steps.get(EVALUATION, 0) if self.is_evaluated else 0

    @property
    def _left(self) -> int:
        """The steps for training and for the evaluations to come. One that raised was taken too."""
        return self.steps - self.options.survey_steps - self.spent - self.progress.faults

    @property
    def episode_length(self) -> int:
        """A better policy may last longer, so the time limit is planned for wherever it fits."""
        if self.time_limit and self.time_limit <= self.allowance:
            return self.time_limit
        return self.progress.longest_episode or max(self.allowance, 1)

    @property
    def episodes(self) -> int:
        """The size of each of several evaluations."""
        wanted = self.allowance // self.episode_length // FEWEST_EVALUATIONS
        return min(max(wanted, 1), self.options.eval_episodes)

    def training_limit(self) -> int:
        """Give the step at which training must end, to leave room for the last evaluations."""
        # After a choice among several policies, the one that was chosen is scored afresh.
        episodes = (2 + self.rivals) * self.episodes
        if not self.progress.evaluation:
            episodes = (1 + self.rivals) * self.options.eval_episodes
        affordable = max(self.allowance - self.spent, 0) // self.episode_length
        reserve = min(episodes, affordable) * self.episode_length
        return self._left - reserve

    def quota_on_the_way(self, step: int) -> Quota:
        """Evaluations before the end spend their part of the allowance evenly over the run."""
        part = self.allowance - (2 + self.rivals) * self.episodes * self.episode_length
        earned = min(part * step // (self.steps - self.allowance), part) - self.spent
        if earned < self.episodes * self.episode_length:
            return Quota(0)
        return Quota(self.episodes, earned // self.episodes)

    def quota_at_the_end(self, step: int, evaluations: int) -> Quota:
        """Share what is left among the `evaluations` that are still to come."""
        left = self._left - step
        evaluations += self.rivals
        most = self.episodes if self.progress.evaluation else self.options.eval_episodes
        episodes = min(max(left, 0) // evaluations // self.episode_length, most)
        return Quota(episodes, left // evaluations // episodes) if episodes else Quota(0)


def cap_steps(built: Built, inspected: Inspected) -> tuple[Config, StepCap | None]:
    """On a single instance, the survey's steps are written down and come out of the budget."""
    config, progress, taken = built.config, built.progress, inspected.allowance.taken
    progress.count_steps("the script" if config.run.script else SURVEY, taken)
    if not config.run.has_own_steps:
        progress.step_cap = config.run.steps
    if not (progress.step_cap and (inspected.is_single or built.shares_env)):
        progress.step_cap = None
        return config, None
    run = dataclasses.replace(config.run, survey_steps=max(config.run.survey_steps, taken))
    is_evaluated = built.shares_env or (built.evaluator is not None and run.eval_env is None)
    time_limit = config.env.max_episode_steps or inspected.info.time_limit
    cap = StepCap(
        progress.step_cap, run, progress, time_limit, is_evaluated, int(bool(config.env.base))
    )
    return dataclasses.replace(config, run=run), cap
