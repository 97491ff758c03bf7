"""Off-policy evaluation of one-step decisions.

Dudik et al. 2011, "Doubly Robust Policy Evaluation and Learning". A model predicts the reward of
the player's action. Its errors in the rows where the log took that action, weighted by how unlikely
that was, correct it. So the estimate is right if either the model or the probabilities are. Both
are cross-fitted (Chernozhukov et al. 2018), and a continuous action is matched within a window.

A policy that learned from the log prefers the actions that were lucky in it, and that correction
would count their luck as skill. Such a policy also gets a second estimate, whose correction is that
of the models' own favourite actions, in the rows that they never saw. The interval covers both.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from rollick.analysis.estimation import MOST_STRAY, Estimate, Span
from rollick.analysis.logged_steps import FEWEST_STEPS, LoggedSteps
from rollick.analysis.one_step_models import CrossFitted
from rollick.analysis.simulation import act_along
from rollick.analysis.weighting import FEWEST_EFFECTIVE, Scores, count_effective
from rollick.evaluation.script import Controller, Script
from rollick.networks.one_step import BINS

RARE = 0.01  # of an even chance, below which the log is taken not to have an action
SURE = 3  # standard errors
STRAY_ERROR = 2  # deviations of the reward, by which an unsupported action's value may be off
# A script that acts at random is asked about each row several times, within a number of calls.
TESTED_ROWS, MOST_DRAWS, MOST_CALLS = 200, 16, 200_000


class Scored(NamedTuple):
    """This is a player's estimate, and what it rests on."""

    estimate: Estimate
    actions: np.ndarray  # [draw, row, column]
    scores: list[Scores]  # of which the lowest gives the estimate


class DoublyRobust:
    """This holds all that is learned from a one-step log, and judges any number of players."""

    def __init__(self, data: LoggedSteps, models: CrossFitted) -> None:
        self.data, self.models, self.rows = data, models, models.rows
        self.choices, self.rewards = len(models.coding.levels), models.rewards.astype(float)
        self.errors = self.rewards - models.predict(models.actions)
        chances = models.propensities(models.actions)
        # A number's density is over its encoded range, of -1 to 1.
        widths = np.where(np.arange(chances.shape[1]) < self.choices, 1, 2 / BINS)
        densities = np.maximum(chances, RARE * models.even_chances) / widths
        logged = np.full(len(self.rows), np.nan)
        if data.log.probabilities is not None:
            stretch = np.prod(models.coding.spans / 2, dtype=float)
            logged = data.log.probabilities[self.rows] * stretch
        self.is_logged = ~np.isnan(logged)
        self.probabilities = np.where(self.is_logged, logged, densities.prod(1))
        # Each window is a share of the behaviour policy's own spread, which shrinks as logs grow.
        spreads = np.exp(-np.log(densities[:, self.choices :]).mean(0))
        self.reach = spreads / 2 * len(self.rows) ** (-1 / (4 + len(spreads)))

    def judge(self, player: Controller) -> Scored:
        draws, models = self._draw_actions(player), self.models
        encoded = [(models.coding.encode(x), self.data.action_coding.is_unseen(x)) for x in draws]

        def mean_of(measure: Callable[[np.ndarray, np.ndarray], np.ndarray]) -> np.ndarray:
            return np.mean([measure(actions, is_unseen) for actions, is_unseen in encoded], 0)

        weights = mean_of(lambda actions, is_unseen: self._weigh(actions) * ~is_unseen)
        scores = [Scores.of(mean_of(lambda x, _: models.predict(x)), self.errors, weights)]
        if not isinstance(player, Script) and self.data.log.has_taught(player.about):
            pooled = mean_of(lambda x, _: models.predict(x, pooled=True))
            scores.append(Scores.of(pooled, self.errors, self._weights_of_favourites))

        stray = float(mean_of(lambda x, is_unseen: self._is_rare(x) | is_unseen).mean())
        # The weights' mean is the share of actions that the behaviour policy might have taken.
        doubt, excess = SURE * weights.std() / len(weights) ** 0.5, 0.0
        if self.is_logged.all() or not len(self.reach):
            stray = max(stray, float(1 - weights.mean() - doubt))
        if self.is_logged.any() and not len(self.reach):
            excess = weights.mean() - doubt - 1
        reasons = self._reasons_to_withhold(stray, excess, count_effective(weights))

        span = min(x.values.mean() for x in scores), *self._bracket(scores, stray, self.errors)
        middle, low, high = np.clip(span, self.rewards.min(), self.rewards.max()).tolist()
        low, high = (None, None) if reasons else (low, high)
        logged = float(self.rewards.mean())
        estimate = Estimate(middle, low, high, logged, stray, len(self.rows), 1, reasons)
        return Scored(estimate, draws, scores)

    def compare(self, own: Scored, rival: Scored) -> Span:
        differ = (own.actions != rival.actions).any((0, 2))
        if not differ.any():
            return Span(0.0, 0.0, 0.0)
        gaps = [ours.minus(theirs, differ) for ours in own.scores for theirs in rival.scores]
        stray = min(own.estimate.stray + rival.estimate.stray, differ.mean())
        low, high = self._bracket(gaps, stray, np.r_[self.errors, -self.errors])
        middle = own.estimate.estimate - rival.estimate.estimate
        return Span(middle, min(low, middle), max(high, middle))

    def _draw_actions(self, player: Controller) -> np.ndarray:
        """Return the player's action in each row, or several draws of it if it acts at random."""
        draws, some = [act_along(player, self.data, self.rows)], self.rows[:TESTED_ROWS]
        is_random = isinstance(player, Script) and not np.array_equal(
            act_along(player, self.data, some), draws[0][:TESTED_ROWS]
        )
        while is_random and len(draws) < min(MOST_DRAWS, MOST_CALLS // len(self.rows)):
            draws.append(act_along(player, self.data, self.rows))
        return np.array(draws)

    def _is_rare(self, actions: np.ndarray) -> np.ndarray:
        return (self.models.propensities(actions) < RARE * self.models.even_chances).any(1)

    def _bracket(
        self, scores: list[Scores], stray: float, errors: np.ndarray
    ) -> tuple[float, float]:
        """Return an interval that covers those of all these scores, and what is unsupported."""
        lows, highs = zip(*(x.interval(errors.min(), errors.max()) for x in scores), strict=True)
        allowance = float(stray * STRAY_ERROR * self.rewards.std())
        return min(lows) - allowance, max(highs) + allowance

    def _weigh(self, actions: np.ndarray) -> np.ndarray:
        """Return each row's importance weight, which is 0 unless it took about this action."""
        choices, numbers = np.split(actions, [self.choices], 1)
        logged_choices, logged_numbers = np.split(self.models.actions, [self.choices], 1)
        is_near = (np.abs(numbers - logged_numbers) <= self.reach).all(1)
        window = np.minimum(numbers + self.reach, 1) - np.maximum(numbers - self.reach, -1)
        return (is_near & (choices == logged_choices).all(1)) / (
            window.prod(1) * self.probabilities
        )

    @functools.cached_property
    def _weights_of_favourites(self) -> np.ndarray:
        return self._weigh(self.models.find_favourites())

    def _reasons_to_withhold(self, stray: float, excess: float, effective: float) -> list[str]:
        if len(self.rows) < FEWEST_STEPS:
            reason = (
                f"the log has only {len(self.rows)} distinct rows. Log at least {FEWEST_STEPS}."
            )
        elif stray > MOST_STRAY:
            reason = (
                f"{stray:.0%} of the policy's actions are unlike any that the log took in such a "
                "context. Log some decisions that are made at random, or more like the policy's."
            )
        elif excess > MOST_STRAY:
            reason = (
                "the log takes the policy's actions far more often than its probabilities say. "
                "Mend those, or add probability= with no name to --columns to have them estimated."
            )
        elif effective < FEWEST_EFFECTIVE:
            reason = (
                f"the rows that took the policy's action are worth only {effective:.0f} samples. "
                "Log more decisions, or more that are like the policy's."
            )
        else:
            return []
        return [f"There is no interval, because {reason}"]
