"""Noticing that a run has stopped improving, and choosing what it tries next.

A recipe that stalls is paused, and a fallback gets a fifth of the budget. It goes on if it does
clearly better, and otherwise the run tries another or goes back. Each decision rests on the steps
of training and never on a clock, so a repeat or a resume makes the same ones.
"""

import math
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rollick.buffers.slots import ReplayState
from rollick.callbacks.base import Callback, Counts, RunView, next_multiple
from rollick.config.fallbacks import HIDDEN_STATE, HORIZON, METHOD, SEED, Fallback
from rollick.loop.drivers.base import Driver
from rollick.storage.checkpoint import PAUSED
from rollick.storage.folder import CHECKPOINT, read_metrics
from rollick.storage.metrics import Line
from rollick.storage.progress import Attempt
from rollick.training.budget import Budget, Timed

# Shares of the budget: that an attempt gets before it is judged, that it gets if it has learned
# nothing or is plainly short-sighted, and by which the last trial starts and ends.
TRIAL, PATIENT_TRIAL, SHORT_TRIAL, LAST_START, LAST_END = 0.2, 0.3, 0.1, 0.55, 0.75
REVIEW, REVIEWS = "review", 20  # so many in a budget of steps
FEWEST_LINES = 8
CLEARLY = 2  # standard errors
LITTLE, BETTER = 0.02, 0.1  # of all that an attempt has gained: no rise, and a real lead
TRYING = {
    HORIZON: "looks further ahead",
    HIDDEN_STATE: "remembers more",
    SEED: "starts afresh, in case it began badly",
    METHOD: "learns in another way",
}


class Curve(NamedTuple):
    """This sums up the returns of one attempt's training."""

    level: float  # in its last quarter
    rise: float  # since its second quarter
    gain: float  # since its start
    noise: float  # the standard error of that rise

    @staticmethod
    def of(returns: Sequence[float]) -> "Curve | None":
        if len(returns) < FEWEST_LINES:
            return None
        _, second, _, last = np.array_split(np.array(returns), 4)
        # From one line to the next, so that the trend is not taken for noise.
        noise = np.diff(returns[len(returns) // 4 :]).std() / math.sqrt(len(last))
        level = float(last.mean())
        return Curve(level, level - second.mean(), level - returns[0], float(noise))

    @property
    def has_stalled(self) -> bool:
        return self.rise <= max(CLEARLY * self.noise, LITTLE * self.gain)

    @property
    def has_learned(self) -> bool:
        return self.gain > 2 * CLEARLY * self.noise


def measure_forgone(replay: ReplayState, gamma: float, length: int) -> float:
    """Estimate the return that is lost because only the start of an episode has improved.

    A short horizon can do that: it finds a lunge that pays at once, and never a steady gait.
    """
    horizon, size = 1 / max(1 - gamma, 1e-9), int(np.min(np.array(replay.size)))
    if not 4 * horizon <= length <= size / 3:
        return 0.0
    ages, rewards = np.array(replay.slots.age), np.array(replay.slots.reward)

    def early_and_late(behind: int) -> np.ndarray:
        rows = (np.array(replay.cursor) - behind + np.arange(length)[:, None]) % len(ages)
        age, reward = (np.take_along_axis(x, rows, 0) for x in (ages, rewards))
        parts = reward[(age >= 0) & (age < horizon)], reward[age >= 2 * horizon]
        return np.array([part.mean() if len(part) else math.nan for part in parts])

    early, late = early_and_late(length) - early_and_late(size)
    return float((early - max(late, 0)) * length) if early > 4 * max(late, 0) else 0.0


class Stalls(Callback):
    def __init__(self, budget: Budget, driver: Driver, folder: Path) -> None:
        self.budget, self.driver, self.progress = budget, driver, budget.progress
        self.folder = folder
        self.fallbacks = [*map(Fallback.read, budget.config.run.fallbacks or ())]
        # A run that is given more steps still decides as it was planned to.
        self.planned = self.fallbacks[0].settings.get("steps", budget.config.run.steps)

    def next_due(self, run: RunView) -> Counts:
        return Counts(self._find_review()[0])

    def on_pause(self, run: RunView) -> None:
        if run.steps < self.next_due(run).steps or run.is_over:
            return
        share, attempt = self._find_review()[1], self.progress.attempt
        self.progress.shown_at[REVIEW] = run.steps
        if share - attempt.share < SHORT_TRIAL:
            return
        lines = [x for x in read_metrics(run.path) if x["step"] > attempt.step]
        curve = Curve.of([line["train/return"] for line in lines if "train/return" in line])
        if self.progress.paused:
            self._judge_trial(run, curve, share)
        elif curve and share <= LAST_START and not self._has_curriculum:
            judge = self._judge_search if _is_exploring(lines) else self._judge_leader
            judge(run, curve, share)

    def on_save(self) -> None:
        if not (self.progress.paused or self.progress.is_changing):
            shutil.rmtree(self.folder / CHECKPOINT / PAUSED, ignore_errors=True)

    @property
    def _has_curriculum(self) -> bool:
        """Where a callback changes the task, a flat return may be steady progress."""
        return any(record["changes_envs"] for record in self.progress.callbacks.values())

    def _find_review(self) -> tuple[float, float]:
        """Give the step of the next review, and the share of the budget that is spent by then."""
        last = self.progress.shown_at.get(REVIEW, 0)
        if isinstance(self.budget, Timed):
            return self.budget.pacer.stretch(last)[1]
        if not isinstance(self.planned, int):
            return math.inf, 1
        step = next_multiple(last, math.ceil(self.planned / REVIEWS))
        return step, step / self.planned

    def _judge_search(self, run: RunView, curve: Curve, share: float) -> None:
        """A search for the first reward is given longer, and only another method can help it."""
        number = self._find_untried(METHOD)
        is_late = share - self.progress.attempt.share >= PATIENT_TRIAL
        if is_late and number and self.fallbacks[number - 1].cause == METHOD:
            self._pause(run, curve)
            self._try(run, number, share, "No reward has been found")

    def _judge_leader(self, run: RunView, curve: Curve, share: float) -> None:
        progress, buffer = self.progress, self.driver.state.buffer
        forgone, spent = 0.0, share - progress.attempt.share
        if isinstance(buffer, ReplayState):
            gamma = self.budget.config.agent.gamma
            forgone = measure_forgone(buffer, gamma, progress.longest_episode)
        if forgone > max(2 * abs(curve.gain), 10 * curve.rise):
            seen, likely = "Only the start of each episode has improved", HORIZON
        elif curve.has_stalled and curve.has_learned and spent >= TRIAL:
            seen, likely = f"The return has stopped rising, at {curve.level:.4g}", None
        elif curve.has_stalled and spent >= PATIENT_TRIAL:
            seen, likely = f"The return has not risen from {curve.level:.4g}", HIDDEN_STATE
        else:
            return
        if number := self._find_untried(likely):
            self._pause(run, curve)
            self._try(run, number, share, seen)

    def _pause(self, run: RunView, curve: Curve) -> None:
        to_beat = curve.level + max(CLEARLY * curve.noise, BETTER * curve.gain)
        self.progress.paused = self.progress.attempt._replace(paused_at=run.steps, to_beat=to_beat)

    def _judge_trial(self, run: RunView, curve: Curve | None, share: float) -> None:
        progress, paused = self.progress, self.progress.paused
        assert paused
        if curve and curve.level > paused.to_beat + curve.noise:
            progress.paused = None
            run.say(f"That does better, at {curve.level:.4g}, so the run goes on with it.")
            return
        is_catching_up = curve and curve.level + 2 * curve.rise > paused.to_beat
        is_young = share - progress.attempt.share < TRIAL
        if share < LAST_END and (is_young or (is_catching_up and curve and not curve.has_stalled)):
            return
        seen = "That did no better"
        if share <= LAST_START and (number := self._find_untried(None)):
            self._try(run, number, share, seen)
            return
        run.say(f"{seen}, so the run goes back to where it paused, at step {paused.paused_at:,}.")
        progress.tried = list(range(1, len(self.fallbacks) + 1))
        progress.attempt, progress.paused, progress.is_changing = paused, None, True

    def _find_untried(self, likely: str | None) -> int | None:
        """Give the number of the first fallback for the likely cause, or else of the first."""
        untried = [x for x in enumerate(self.fallbacks, 1) if x[0] not in self.progress.tried]
        return min(untried, key=lambda x: x[1].cause != likely)[0] if untried else None

    def _try(self, run: RunView, number: int, share: float, seen: str) -> None:
        fallback, progress = self.fallbacks[number - 1], self.progress
        run.say(f"{seen}, so it tries {fallback.algorithm}, which {TRYING[fallback.cause]}.")
        progress.tried.append(number)
        progress.attempt, progress.is_changing = Attempt(number, run.steps, share), True


def _is_exploring(lines: Sequence[Line]) -> bool:
    returns = [line["train/return"] for line in lines if "train/return" in line]
    return max(returns) == min(returns) or any(x.get("learn/novelty") == 1 for x in lines[-2:])
