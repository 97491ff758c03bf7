"""When a run stops, and how much of it evaluation may take."""

import dataclasses
import math
from pathlib import Path
from typing import Any, NamedTuple

from rollick.callbacks.base import Counts, next_multiple
from rollick.config import file as config_file
from rollick.config.config import Config
from rollick.loop.drivers.base import Driver
from rollick.loop.state import RunState
from rollick.storage.progress import Progress
from rollick.training.pacing import Pacer
from rollick.training.step_cap import Quota, StepCap


class Allowance(NamedTuple):
    """What one evaluation may take."""

    seconds: float = math.inf
    quota: Quota | None = None  # on a single instance

    @property
    def is_empty(self) -> bool:
        return self.seconds <= 0 or self.quota == Quota(0)


class Budget:
    """A budget in steps or episodes. On a single instance, its `cap` counts every step."""

    def __init__(self, config: Config, progress: Progress, cap: StepCap | None) -> None:
        self.config, self.progress, self.cap = config, progress, cap

    @staticmethod
    def of(config: Config, progress: Progress, cap: StepCap | None, path: Path) -> "Budget":
        return (
            Timed(config, progress, cap, path)
            if config.run.is_paced
            else Budget(config, progress, cap)
        )

    @property
    def end(self) -> Counts:
        """The point at which training ends."""
        options = self.config.run
        steps = options.steps or math.inf
        if self.cap:
            # The environments of a vector step together, so the last round must fit whole.
            steps = min(steps, self.cap.training_limit() - options.num_envs + 1)
        return Counts(steps, options.episodes or math.inf)

    def is_spent(self, driver: Driver) -> bool:
        return driver.steps >= self.end.steps or driver.episodes >= self.end.episodes

    def share_spent(self, driver: Driver) -> float:
        return max(driver.steps / max(self.end.steps, 1), driver.episodes / self.end.episodes)

    def next_stop(self, driver: Driver) -> Counts:
        """Give the point at which the budget must next be looked at."""
        # Pausing at each episode's end makes the moment of a decision independent of timing.
        if self.cap or self.config.run.training_goal is not None:
            return self.end._replace(episodes=min(driver.episodes + 1, self.end.episodes))
        return self.end

    def next_line(self) -> float:
        """Give the step of the next line of training's metrics."""
        return next_multiple(self.progress.logged_at, self.config.run.log_every)

    def next_evaluation(self) -> float:
        return next_multiple(self.progress.evaluated_at, self.config.run.eval_every)

    def allow_evaluation(self, step: int, still_to_come: int, can_be_skipped: bool) -> Allowance:
        """`still_to_come` counts the evaluations that end the run, and is 0 before its end."""
        if not (self.cap and self.cap.is_evaluated):
            return Allowance()
        if still_to_come:
            return Allowance(quota=self.cap.quota_at_the_end(step, still_to_come))
        return Allowance(quota=self.cap.quota_on_the_way(step))

    def first_state(self, state: RunState) -> RunState:
        """Give the state whatever its schedules need to know of the budget."""
        return state

    def before_slice(self, driver: Driver) -> None:
        """Prepare for the driver to advance."""

    def after_slice(self, driver: Driver, steps: int, seconds: float) -> None:
        """Hear that the driver took these steps in this time."""

    def after_evaluation(self, seconds: float, is_whole: bool) -> None:
        """Hear how long an evaluation took, and whether it was played to its end."""


class Timed(Budget):
    """A budget in minutes, or the repeat of one. It writes its pace into the run's config."""

    def __init__(self, config: Config, progress: Progress, cap: StepCap | None, path: Path) -> None:
        super().__init__(config, progress, cap)
        rollout = config.agent.values().get("rollout_steps")
        cycle = config.round_steps * (rollout or 8)
        first = config.first_update - (cycle if rollout else 0)
        first += -first % config.run.num_envs
        self.pacer = Pacer.of(config.run, progress.steps, progress.elapsed, first, cycle)
        self.path = path
        self.paced_at = -1  # when the clock was last given its stretch
        self.evaluating = 0.0  # seconds so far

    def share_spent(self, driver: Driver) -> float:
        return max(self.pacer.spent(driver.steps), driver.episodes / self.end.episodes)

    def next_stop(self, driver: Driver) -> Counts:
        stop = super().next_stop(driver)
        return stop._replace(steps=min(stop.steps, self._end_of_stretch))

    def next_line(self) -> float:
        if self.config.run.log_every is None:
            return self.pacer.next_line(self.progress.logged_at)
        return super().next_line()

    def next_evaluation(self) -> float:
        if self.config.run.eval_every is None:
            return self.pacer.next_evaluation(self.progress.evaluated_at)
        return super().next_evaluation()

    def allow_evaluation(self, step: int, still_to_come: int, can_be_skipped: bool) -> Allowance:
        """Evaluations take about a sixth of the time at most, but for those at the end."""
        allowance = super().allow_evaluation(step, still_to_come, can_be_skipped)
        total, elapsed = self.pacer.seconds, self.progress.elapsed
        if not total:
            return allowance
        left = total + self.pacer.slack / 2 - elapsed
        if can_be_skipped and not still_to_come:
            left = 0 if self.evaluating > elapsed / 6 else min(left, total / 10 + 5)
        return allowance._replace(seconds=left)

    def first_state(self, state: RunState) -> RunState:
        return self._paced(state, self.progress.steps)

    def before_slice(self, driver: Driver) -> None:
        """At the end of a stretch, plan the next and hand it to the schedules."""
        pacer, is_idle = self.pacer, not driver.pending_batches
        if self.paced_at >= 0 and not (is_idle and driver.steps >= self._end_of_stretch):
            return
        if is_idle and pacer.needs_plan(driver.steps):
            pacer.plan(driver.steps, self.progress.elapsed)
        self._write_pace(pacer.points[-1][0] if pacer.is_whole and pacer.seconds else None)
        # Batches that are still pending belong to the stretch that made them due.
        self.paced_at = driver.steps - (0 if is_idle else self.config.run.num_envs)
        driver.packed_state.state = self._paced(driver.state, self.paced_at)

    def after_slice(self, driver: Driver, steps: int, seconds: float) -> None:
        self.pacer.note(steps, seconds)
        if self.pacer.is_late(self.progress.elapsed) and not driver.pending_batches:
            self.pacer.close()
            self._write_pace(driver.steps)

    def after_evaluation(self, seconds: float, is_whole: bool) -> None:
        self.evaluating += seconds
        if is_whole and self.pacer.seconds:
            # The last policy is still to be evaluated, and then the best one.
            self.pacer.reserve = 1 + min(2 * seconds, self.pacer.seconds / 10)

    @property
    def _end_of_stretch(self) -> int:
        return self.pacer.stretch(self.paced_at)[1][0]

    def _paced(self, state: RunState, step: int) -> RunState:
        return state._replace(clock=state.clock._replace(pace=self.pacer.line(step)))

    def _write_pace(self, steps: int | None) -> None:
        self.amend(pace=self.pacer.pace, steps=steps or self.config.run.steps)

    def amend(self, **found: Any) -> None:
        """Write into the config what a repeat must know of how this run's time was spent."""
        run = dataclasses.replace(self.config.run, **found)
        if run != self.config.run:
            self.config = dataclasses.replace(self.config, run=run)
            config_file.write(self.config, self.path)
