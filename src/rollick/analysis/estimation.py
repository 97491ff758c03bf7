"""Off-policy evaluation: a player's expected return from a log alone, and an interval for it.

The player is played in several models of the log's task. The interval allows for the chance in the
log, for how far the models disagree, for their errors on the log itself, and for the steps that
the log does not support. Where no such allowance would do, it is withheld. A log of one-step
decisions needs no simulation, and has its own method in `doubly_robust`.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import asdict, dataclass, field
from typing import NamedTuple

import numpy as np
import scipy  # which loads each of its parts at first use

from rollick.analysis.dynamics import Dynamics, fit_models
from rollick.analysis.logged_steps import FEWEST_EPISODES, FEWEST_STEPS, LoggedSteps, States
from rollick.analysis.simulation import (
    Rollouts,
    Starts,
    act_along,
    ask_about,
    play,
    remembers,
    simulate,
)
from rollick.analysis.support import Behaviour
from rollick.analysis.weighting import FEWEST_EFFECTIVE, Scores, count_effective
from rollick.evaluation.script import Controller
from rollick.evaluation.statistics import CONFIDENCE, describe_difference, in_figures
from rollick.settings import Settings, setting

# In each model. A script that remembers plays one episode at a time, so it gets fewer steps.
STEPS, STEPS_IN_TURN, FEWEST_ROLLOUTS, MOST_ROLLOUTS = 6000, 1500, 2, 2048
LONGEST, STRETCH = 10_000, 1000  # a longer episode is estimated from stretches of this length
TESTED_STEPS = 256  # of each model's, for whether the log supports them
COMPARED_STEPS, FEWEST_AGREEING = 4000, 50  # of the log: for each model, and in all
WEIGHTED_STEPS = 200_000  # of the log, at most, about which a player is asked in order
MOST_STRAY, MOST_BLIND, MOST_OUTLASTING = 0.2, 0.05, 0.025  # shares of steps, and of episodes


@dataclass(frozen=True, kw_only=True)
class EstimateOptions(Settings):
    horizon: int | None = setting(
        None, "Steps that an episode may last; as in the log if unset.", least=1, most=10**8
    )
    updates: int = setting(3000, "Gradient updates of each network.", least=1, most=10**7)
    seed: int = setting(0, "Fixes all randomness.", least=0, below=2**53)


class Span(NamedTuple):
    """A span is a best guess, and the ends of its 95% interval."""

    middle: float
    low: float
    high: float


@dataclass(frozen=True)
class EstimatedDifference:
    """A difference is the policy's mean return minus one rival's, as judged from the same log.

    `low` to `high` is a 95% interval. They are None if either policy has no interval of its own.
    """

    name: str
    estimate: float  # of the rival's own return
    difference: float
    low: float | None
    high: float | None
    clear: bool  # whether the interval leaves out 0
    verdict: str
    warnings: list[str]  # why the rival has no interval

    @staticmethod
    def of(
        name: str, own: "Estimate", rival_name: str, rival: "Estimate", gap: Span
    ) -> "EstimatedDifference":
        ends: tuple[float | None, float | None] = gap.low, gap.high
        verdict, is_clear = describe_difference(name, rival_name, *gap), gap.low > 0 or gap.high < 0
        if gap == (0, 0, 0):
            verdict = f"{name} and {rival_name} act alike, as far as this log shows."
        elif own.warnings or rival.warnings:
            ends, is_clear = (None, None), False
            verdict = (
                f"The log cannot say whether {name} is better than {rival_name}: a difference of "
                f"{in_figures(gap.middle)} an episode is only a guess."
            )
        return EstimatedDifference(
            rival_name, rival.estimate, gap.middle, *ends, is_clear, verdict, rival.warnings
        )


@dataclass(frozen=True)
class Estimate:
    """A policy's mean undiscounted return, as judged from a log.

    `low` to `high` is a 95% interval. Where the log cannot support one they are None, `warnings`
    gives each reason with its cure, and `estimate` is only a guess.
    """

    estimate: float
    low: float | None
    high: float | None
    logged_return: float  # the logger's own mean
    stray: float  # the share of the policy's steps that are unlike any in the log
    episodes: int  # that count, which copies do not
    horizon: int
    warnings: list[str]
    against: list[EstimatedDifference] = field(default_factory=list)

    def as_dict(self) -> dict[str, object]:
        """Return plain data, as `rollick estimate --json` prints it."""
        return {name: x for name, x in asdict(self).items() if name != "against" or x}

    def describe(self) -> str:
        """Return the estimate with its interval, in words."""
        if self.low is None or self.high is None:
            return f"{in_figures(self.estimate)} (a guess, with no interval)"
        middle, low, high = map(in_figures, (self.estimate, self.low, self.high))
        return f"{middle} (95% interval {low} to {high})"

    def __repr__(self) -> str:
        logged = in_figures(self.logged_return)
        return f"<Estimate: {self.describe()}, where the logger got {logged}>"


class Check(NamedTuple):
    """The logger's return as the models have it, beside what it really got."""

    simulated: float
    logged: float
    bias: float  # the part of their difference that chance does not explain
    has_failed: bool

    @staticmethod
    def of(simulated: np.ndarray, logged: np.ndarray) -> "Check":
        """Compare the returns of simulated episodes with those of logged ones."""
        error = abs(simulated.mean() - logged.mean())
        chance = simulated.var() / simulated.size + logged.var() / logged.size
        rounding = 1e-3 * np.abs(logged).mean()
        has_failed = error > max(4 * math.sqrt(chance), logged.std(), rounding)
        bias = math.sqrt(max(error**2 - chance, 0))
        return Check(float(simulated.mean()), float(logged.mean()), bias, bool(has_failed))


class Played(NamedTuple):
    """This is a player's estimate, and what it rests on."""

    estimate: Estimate
    returns: np.ndarray  # [model, episode]
    bias: float  # of the models' rewards, over an episode
    allowance: float  # for the steps that the log does not support
    weighted: Scores | None  # the logged returns, if their probabilities let them stand for its own


class Estimator:
    """All that is learned from a log, by which these players are judged."""

    def __init__(
        self,
        data: LoggedSteps,
        options: EstimateOptions,
        random: np.random.Generator,
        players: Iterable[Controller],
    ) -> None:
        self.data, self.options, self.random = data, options, random
        log = data.log
        self.returns = log.returns[data.episodes]
        # The player might have outlasted a termination, but not a cut.
        self.limits = np.where(log.terminated, data.longest, log.lengths)[data.episodes]
        self.horizons = self.limits
        if options.horizon:
            self.horizons = np.full_like(self.limits, options.horizon)
        self.models = fit_models(data, options.updates, random)
        self.behaviour = Behaviour(data, self.models[0].with_history, options.updates, random)
        self.check = self._check_on_logger()
        # The logger's return is known only at the log's own horizon.
        self.scale = self.horizons.mean() / self.limits.mean()
        steps = STEPS_IN_TURN if any(map(remembers, players)) else STEPS
        self.plans = list(self._plan(self.horizons, steps))
        self.luck = [each.bit_generator.state for each in random.spawn(len(self.plans))]

    def judge(self, player: Controller) -> Played:
        played = []
        for (model, starts), luck in zip(self.plans, self.luck, strict=True):
            # Every player meets the same starts and the same draws, so that they can be paired.
            self.random.bit_generator.state = luck
            played.append(play(model, player, starts))
        returns = np.array([rollouts.returns for rollouts in played])
        stray = float(np.mean([self._share_unsupported(x) for x in played]))
        blind = float(np.mean([x.is_blind for x in played]))
        outlasting = float(
            np.mean([~x.terminated & (x.lengths == self.data.longest) for x in played])
        )
        reasons = self._reasons_to_withhold(stray, blind, outlasting)

        logged, middle, scale = float(self.returns.mean()), float(returns.mean()), self.scale
        if self.check.has_failed:
            # Models that miss the logger's return may still know how far the player is from it.
            middle += scale * (self.check.logged - self.check.simulated)
        least, most = self._possible_returns()
        guess = float(np.clip(discount_gain(middle, scale * logged, stray), least, most))
        rest = logged, stray, len(self.returns), int(self.horizons.max()), reasons
        if reasons:
            return Played(Estimate(guess, None, None, *rest), returns, 0, 0, None)
        length = float(np.mean([x.lengths for x in played]))
        bias, weighted = length * self._reward_bias(player), self._weigh_returns(player)
        allowance = self._allow_for_gaps(length, stray, blind)
        margin = half_width(returns, self.returns, math.hypot(scale * self.check.bias, bias))
        span = self._heed_weights(guess, middle, margin + allowance, weighted)
        guess, low, high = np.clip(span, least, most).tolist()
        return Played(Estimate(guess, low, high, *rest), returns, bias, allowance, weighted)

    def compare(self, own: Played, rival: Played) -> Span:
        gaps = own.returns - rival.returns
        if not gaps.any():
            return Span(0.0, 0.0, 0.0)
        bias = math.hypot(self.scale * self.check.bias, own.bias, rival.bias)
        margin = half_width(gaps, self.returns - self.returns.mean() + gaps.mean(), bias)
        margin += own.allowance + rival.allowance
        weighted = own.weighted and rival.weighted and own.weighted.minus(rival.weighted)
        guess = own.estimate.estimate - rival.estimate.estimate
        return self._heed_weights(guess, float(gaps.mean()), margin, weighted)

    def _weigh_returns(self, player: Controller) -> Scores | None:
        """Weight each logged episode by the player's chance of its actions, over the logger's."""
        data, log = self.data, self.data.log
        if log.probabilities is None or self.options.horizon or not data.are_choices.all():
            return None
        episodes = data.episodes[np.cumsum(log.lengths[data.episodes]) <= WEIGHTED_STEPS]
        episode, ages = log.ages()
        rows = np.flatnonzero(np.isin(episode, episodes) & (ages < log.lengths[episode]))
        if len(episodes) < FEWEST_EFFECTIVE or np.isnan(log.probabilities[rows]).any():
            return None
        agrees = (act_along(player, data, rows) == data.actions[rows]).all(1)
        surprises = np.where(agrees, -np.log(log.probabilities[rows], dtype=float), -np.inf)
        totals = np.add.reduceat(surprises, np.flatnonzero(ages[rows] == 0))
        weights = np.exp(totals.clip(None, 100))
        # Their mean is 1, unless the log lacks some of the episodes that the player would have.
        doubt = 3 * weights.std() / len(weights) ** 0.5
        if count_effective(weights) < FEWEST_EFFECTIVE or abs(weights.mean() - 1) > doubt + 0.01:
            return None
        returns = log.returns[episodes]
        mean = np.average(returns, weights=weights)
        return Scores.of(mean, returns - mean, weights)

    def _heed_weights(
        self, guess: float, middle: float, margin: float, weighted: Scores | None
    ) -> Span:
        """Return the models' interval, widened if the weighted returns tell against them.

        Those need no model, and hold even if the logger went by something that the log leaves out.
        """
        span = Span(guess, min(middle - margin, guess), max(middle + margin, guess))
        if weighted is None:
            return span
        spread = self.returns.std()
        low, high = weighted.interval(-spread, spread)
        if low <= guess <= high:
            return span
        is_refuted = high < span.low or low > span.high
        if is_refuted or high - low < span.high - span.low:
            guess = float(weighted.values.mean())
        return Span(guess, min(low, span.low), max(high, span.high))

    def _plan(self, horizons: np.ndarray, steps: int) -> Iterator[tuple[Dynamics, Starts]]:
        """Give each model enough episodes to take about this many steps."""
        data = self.data
        firsts, lengths = data.log.starts[data.episodes], data.log.lengths[data.episodes]
        # With no interval to give, a long simulation is not worth its time.
        in_stretches = horizons.max() > (STRETCH if data.is_too_small else LONGEST)
        played = np.minimum(horizons, STRETCH) if in_stretches else horizons
        expected = np.mean(played * np.maximum(lengths / self.limits, 0.25))
        count = int(np.clip(steps / expected, FEWEST_ROLLOUTS, MOST_ROLLOUTS))
        # Between them, the models go through the logged starts as evenly as they can.
        dealt = np.resize(self.random.permutation(len(horizons)), (len(self.models), count))
        for model, own in zip(self.models, dealt, strict=True):
            rows = firsts[own]
            if in_stretches:
                rows = rows + self.random.integers(np.maximum(lengths[own] - STRETCH, 1))
            yield model, Starts(rows, played[own], self.limits[own], horizons[own] / played[own])

    def _check_on_logger(self) -> Check:
        def act(states: States, running: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            return self.behaviour.act(states), np.zeros(len(running), bool)

        plans = self._plan(self.limits, STEPS)
        returns = [simulate(model, act, starts).returns for model, starts in plans]
        return Check.of(np.array(returns), self.returns)

    def _reward_bias(self, player: Controller) -> float:
        """Return the models' error in the reward where the logger acted most like the player.

        A model that missed what an action does may still be right on average for the logger. An
        error that all steps share does not count, since matching cancels it.
        """
        data, coding = self.data, self.data.action_coding
        rows = np.concatenate([model.rows[:COMPARED_STEPS] for model in self.models])
        errors = np.concatenate(
            [x.reward_errors[:COMPARED_STEPS] - x.reward_errors.mean() for x in self.models]
        )
        rows, firsts = np.unique(rows, return_index=True)
        differences = (ask_about(player, data, rows) - data.actions[rows]) / coding.deviation
        distances = np.linalg.norm(differences, axis=1)
        limit = 0 if np.sum(distances == 0) >= FEWEST_AGREEING else np.quantile(distances, 0.2)
        rows, errors = rows[distances <= limit], errors[firsts][distances <= limit]
        if data.log.probabilities is not None and not np.isnan(data.log.probabilities[rows]).any():
            # Otherwise the states where the logger most often agrees would count for too much.
            weights = 1 / data.log.probabilities[rows]
            errors = errors * weights / weights.mean()
        # What is within two standard errors is put down to chance.
        return math.sqrt(max(errors.mean() ** 2 - 4 * errors.var() / len(errors), 0))

    def _share_unsupported(self, rollouts: Rollouts) -> float:
        states, actions, is_far = rollouts.steps
        some = self.random.permutation(len(actions))[:TESTED_STEPS]
        is_rare = self.behaviour.is_rare(states.take(some), actions[some])
        return float(np.mean(is_rare | is_far[some]))

    def _possible_returns(self) -> tuple[float, float]:
        rewards = self.data.log.rewards
        lengths = (
            [self.horizons.mean(), 1] if self.data.terminated.any() else [self.horizons.mean()]
        )
        totals = np.outer(lengths, [rewards.min(), rewards.max()])
        return float(totals.min()), float(totals.max())

    def _allow_for_gaps(self, length: float, stray: float, blind: float) -> float:
        """Return how far the steps that the log does not support might move the mean return.

        A stray step might be off by as much as rewards vary. An episode with a blind step might
        be off by the whole range of the logged returns.
        """
        spread = max(length * self.data.log.rewards[self.data.rows].std(), self.returns.std())
        return float(stray * spread + blind * np.ptp(self.returns))

    def _reasons_to_withhold(self, stray: float, blind: float, outlasting: float) -> list[str]:
        data, check, reasons = self.data, self.check, []
        lengths = data.log.lengths[data.episodes]
        if data.is_too_small:
            reasons.append(
                f"the log has only {len(lengths):,} distinct episode(s), of {lengths.sum():,} "
                f"steps in all. Log at least {FEWEST_EPISODES} that differ, and {FEWEST_STEPS} "
                "steps. Cut one long history into episodes with an episode column."
            )
        cure = "Log some episodes that are played more like the policy."
        if (stray > MOST_STRAY or blind > MOST_BLIND) and not self.behaviour.has_varied():
            reasons.append(
                "the logged controller never varied, so the log cannot show what any other "
                "action leads to. Log some episodes with noise in the actions."
            )
        elif stray > MOST_STRAY:
            reasons.append(f"{stray:.0%} of the policy's steps are unlike any in the log. {cure}")
        elif blind > MOST_BLIND:
            reasons.append(
                f"{blind:.0%} of the policy's episodes have a step that the log never shows. {cure}"
            )
        if check.has_failed and not data.is_too_small:
            reasons.append(
                f"the models learned from the log give the logger {in_figures(check.simulated)}, "
                f"where it really got {in_figures(check.logged)}. Log more episodes, see that the "
                "observation has all that the task depends on, or raise --updates."
            )
        if self.horizons.max() > LONGEST:
            reasons.append(
                f"episodes of over {LONGEST:,} steps are estimated from short stretches. Give a "
                f"--horizon of at most {LONGEST:,}."
            )
        if outlasting > MOST_OUTLASTING and not (self.options.horizon or data.shows_time_limit):
            reasons.append(
                f"{outlasting:.0%} of the policy's episodes outlast the longest in the log, so "
                "its return depends on a time limit that the log does not show. Give --horizon."
            )
        return [f"There is no interval, because {reason}" for reason in reasons]


def half_width(returns: np.ndarray, logged: np.ndarray, bias: float) -> float:
    """Return half the width of the interval for the mean of returns, which are [model, episode].

    A model has half of the log, so models differ by about as much as their mean does from one log
    to the next. That variance is not divided by their number, since they share their errors.
    """
    models, count = returns.shape
    noise = returns.var(1, ddof=1).mean()
    # Models also differ by the luck of their episodes. Only its lower quartile is taken off.
    luck = noise / count * scipy.special.chdtri(models - 1, 0.75) / (models - 1)
    disagreement = max(returns.mean(1).var(ddof=1) - luck, 0) * (1 + 1 / models)
    # Episodes that all agree may have missed a rare one, so the log's best and worst are added.
    extremes = (logged.min() - returns.mean()) ** 2 + (logged.max() - returns.mean()) ** 2
    chance = (noise + extremes / len(logged)) / len(logged) + noise / returns.size
    quantile = scipy.special.stdtrit(models - 1, (1 + CONFIDENCE) / 2)
    return float(quantile * math.sqrt(disagreement + chance + bias**2))


def discount_gain(value: float, logged: float, stray: float) -> float:
    """Count a gain over the logger only as far as it is supported, since models extend trends."""
    return value - stray * max(value - logged, 0)
