"""Models of what a step leads to, each learned from its own random halves of a log.

One half fits a regression. A simulated step is its prediction, plus the error that it made on a
like step of the other half. So the noise has the shape that the log shows there, the regression's
bias is cancelled wherever the log has data, and a tabular task is played from its own counts. This
is bias-corrected matching (Abadie and Imbens 2011), applied one step at a time.
"""

from typing import NamedTuple

import numpy as np

from rollick.analysis.coding import Coding
from rollick.analysis.logged_steps import LoggedSteps, States
from rollick.analysis.regression import (
    RARE_LOGIT,
    SAME,
    Examples,
    Neighbours,
    Regression,
    apply_linear,
    fit_linear,
    principal_axes,
)

# How much like predictions count beside like inputs, when steps are matched. No value suits every
# task, so each model has its own, and their disagreement shows how much the choice matters.
EMPHASES = np.geomspace(4, 80, 8)
OPTIONS_APART = 3  # so that a step is matched with one that has the same choices and codes
NEIGHBOURS = 48  # with few, a policy that settles in one state would never meet a rare event
FEWEST_LAST_STEPS = 10
FULLY_WEIGHTED = 8  # observed numbers; more share the weight of this many
FAR = 2  # times the distance within which 99% of the logger's own steps have a neighbour
HISTORY_GAIN = 0.02  # the share of a target's variance that makes earlier steps worth reading
# A model's targets are the change in each observed number, and then these.
REWARD, TERMINAL_REWARD, TERMINATION = -3, -2, -1


class Outcome(NamedTuple):
    states: States
    rewards: np.ndarray
    terminated: np.ndarray
    is_far: np.ndarray  # whether the step is unlike any in the log
    is_unseen: np.ndarray  # whether the log, which is tabular, lacks it


def fit_models(data: LoggedSteps, updates: int, random: np.random.Generator) -> list["Dynamics"]:
    with_history = _needs_history(data, updates, random)
    return [Dynamics(data, with_history, emphasis, updates, random) for emphasis in EMPHASES]


class Dynamics:
    def __init__(
        self,
        data: LoggedSteps,
        with_history: bool,
        emphasis: float,
        updates: int,
        random: np.random.Generator,
    ) -> None:
        self.data, self.with_history, self.random = data, with_history, random
        fitted_rows, self.rows = data.split(random)
        fitted, held_out = (_examples(data, x, with_history) for x in (fitted_rows, self.rows))
        self.regression = Regression.fit(fitted, held_out, updates, random)
        predicted = self.regression.predict(held_out.inputs)
        self.residuals = (held_out.targets - predicted) * held_out.known

        # Predictions are matched as far as they are noisy, since the noise's shape follows them.
        self.noise = np.sqrt(np.mean(self.residuals[:, :REWARD] ** 2, 0))
        self.weights = emphasis * self.noise.clip(0, 1)
        rewards = data.log.rewards[data.rows]
        self.reward_limits = rewards.min() - np.ptp(rewards), rewards.max() + np.ptp(rewards)
        seen, done = data.observation_coding, data.action_coding
        self.stretches = np.r_[_stretch(seen, seen.is_code), _stretch(done, done.is_choice)]
        steps = data.standardise(data.observations[self.rows], data.actions[self.rows])
        self.axes = principal_axes(self._features(steps, predicted))
        points = self._locate(steps, predicted)

        # What a last step led to is unknown, and it may pay what no other step does.
        known = data.known[self.rows]
        pools = [np.flatnonzero(known if known.any() else ~known)]
        if (~known).sum() >= FEWEST_LAST_STEPS:
            pools.append(np.flatnonzero(~known))
        errors = np.c_[self.residuals[:, :REWARD], self.reward_errors / (rewards.std() or 1)]
        luck = errors @ principal_axes(errors, 1)[:, 0]
        self.pools = [
            (pool, Neighbours(points[pool], NEIGHBOURS, prefer_equal=True, luck=luck[pool]))
            for pool in pools
        ]
        self.usual_distances = self._measure_distances(fitted_rows, fitted)
        self.walls = self._find_walls()

    def step(
        self, states: States, actions: np.ndarray, is_last: np.ndarray, draws: np.ndarray
    ) -> Outcome:
        """Simulate a step of each episode. `is_last` flags those at the log's time limit."""
        data, coding = self.data, self.data.observation_coding
        predicted = self.regression.predict(_inputs(data, states, actions, self.with_history))
        steps = data.standardise(states.observations, actions)
        points = self._locate(steps, predicted)
        matches, distances = np.zeros(len(points), int), np.zeros(len(points))
        kinds = np.where(is_last, len(self.pools) - 1, 0)
        for kind, (pool, neighbours) in enumerate(self.pools):
            if (own := kinds == kind).any():
                found, distances[own] = neighbours.draw(points[own], draws[own])
                matches[own] = pool[found[:, 0]]
        drawn, rows = predicted + self.residuals[matches], self.rows[matches]
        moved = states.observations + drawn[:, :REWARD] * coding.deviation
        observations = coding.snap(self._keep_at_bounds(moved, rows))
        hits_wall = (np.hstack([observations, -observations]) > self.walls).any(1)
        terminated = data.terminated[rows] | (hits_wall & ~is_last)
        rewards = np.where(terminated, drawn[:, TERMINAL_REWARD], drawn[:, REWARD])
        past = np.hstack([steps, states.past])[:, : states.past.shape[1]]
        usual = self.usual_distances[kinds]
        is_far = distances > FAR * usual + SAME
        return Outcome(
            States(observations, past, states.ages + 1, rows + data.known[rows]),
            rewards.clip(*self.reward_limits),
            terminated,
            is_far,
            is_far & (usual < SAME),
        )

    @property
    def reward_errors(self) -> np.ndarray:
        """How much more each held-out step paid than the regression predicts."""
        return self.residuals[:, REWARD] + self.residuals[:, TERMINAL_REWARD]

    def _keep_at_bounds(self, observations: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Leave a store empty, or full, if the matched step did and this one nearly does.

        Otherwise the small differences between like steps could only ever add to an empty store.
        """
        coding, matched = self.data.observation_coding, self.data.observations[rows + 1]
        is_at_bound = (matched == coding.floor) | (matched == coding.ceiling)
        is_near = np.abs(observations - matched) < 2 * self.noise * coding.deviation
        return np.where(is_at_bound & is_near & self.data.known[rows, None], matched, observations)

    def _features(self, steps: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        following = steps[:, : len(self.weights)] + predicted[:, :REWARD]
        return np.hstack([steps * self.stretches, following * self.weights])

    def _locate(self, steps: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        """Place steps so that like ones are near. One that may end the episode is unlike others."""
        danger = (predicted[:, TERMINATION, None] + RARE_LOGIT).clip(-6, 4) / 2
        return np.hstack([self._features(steps, predicted) @ self.axes, danger])

    def _measure_distances(self, rows: np.ndarray, examples: Examples) -> np.ndarray:
        """For each pool, return the distance within which 99% of other steps have a match."""
        data, limits = self.data, []
        for pool, neighbours in self.pools:
            is_alike = data.known[rows] == data.known[self.rows[pool[0]]]
            some = np.flatnonzero(is_alike if is_alike.any() else ~is_alike)[:1500]
            steps = data.standardise(data.observations[rows[some]], data.actions[rows[some]])
            points = self._locate(steps, self.regression.predict(examples.inputs[some]))
            limits.append(np.quantile(neighbours.tree.query(points, eps=1)[0], 0.99))
        return np.array(limits)

    def _find_walls(self) -> np.ndarray:
        """Return a limit for each observed number and for its negative, past which episodes end.

        No log has states beyond such a limit, so no neighbour could show it. A side of the log's
        range is one if a terminal step crossed it, and crossed no side that more of them did.
        """
        data, coding = self.data, self.data.observation_coding
        rows = data.rows[data.terminated[data.rows]][:10_000]
        inputs = _inputs(data, data.states_at(rows), data.actions[rows], self.with_history)
        changes = self.regression.predict(inputs)[:, :REWARD] * coding.deviation
        after = coding.snap(data.observations[rows] + changes)
        edges = np.r_[coding.most, -coding.least]
        beyond, walls = np.hstack([after, -after]) - edges, np.full(len(edges), np.inf)
        while (crossed := beyond > 0).any():
            side = crossed.sum(0).argmax()
            # The limit is somewhere between the last state that went on and the first that did not.
            walls[side] = edges[side] + self.random.random() * beyond[crossed[:, side], side].min()
            beyond = beyond[~crossed[:, side]]
        return walls


def _stretch(coding: Coding, is_discrete: np.ndarray) -> np.ndarray:
    """Return the factors that set the standardised values of these columns well apart."""
    factors = np.ones(len(is_discrete))
    for column in np.flatnonzero(is_discrete & (coding.least < coding.most)).tolist():
        gap = np.median(np.diff(coding.levels[column]))
        factors[column] = OPTIONS_APART * coding.deviation[column] / gap
    return factors


def _inputs(
    data: LoggedSteps, states: States, actions: np.ndarray, with_history: bool
) -> np.ndarray:
    return np.hstack([data.encode(states, with_history), data.action_coding.encode(actions)])


def _examples(data: LoggedSteps, rows: np.ndarray, with_history: bool) -> Examples:
    known, terminated, rewards = data.known[rows], data.terminated[rows], data.log.rewards[rows]
    changes = data.observations[rows + 1] - data.observations[rows]
    width = changes.shape[1]
    goes_on = np.broadcast_to((known & ~terminated)[:, None], changes.shape)
    changes = np.where(goes_on, changes / data.observation_coding.deviation, 0)
    return Examples(
        _inputs(data, data.states_at(rows), data.actions[rows], with_history),
        np.column_stack([changes, rewards, rewards, terminated]),
        np.column_stack([goes_on, ~terminated, terminated, known]),
        # However many numbers are observed, they must not drown the reward.
        np.r_[np.full(width, min(FULLY_WEIGHTED / width, 1)), 1, 1, 1],
    )


def _needs_history(data: LoggedSteps, updates: int, random: np.random.Generator) -> bool:
    """Return True if earlier steps or the clock explain what a model without them misses."""
    halves = data.split(random)
    going_on = [rows[data.known[rows] & ~data.terminated[rows]] for rows in halves]
    if not all(map(len, going_on)):
        return False
    plain = [_examples(data, rows, with_history=False) for rows in going_on]
    regression = Regression.fit(plain[0], plain[1], updates, random)
    errors = [(x.targets - regression.predict(x.inputs))[:, :TERMINAL_REWARD] for x in plain]
    inputs = [_examples(data, rows, with_history=True).inputs for rows in going_on]
    left = errors[1] - apply_linear(fit_linear(inputs[0], errors[0]), inputs[1])
    gains = np.mean(errors[1] ** 2 - left**2, 0)
    variances = plain[1].targets[:, :TERMINAL_REWARD].var(0)
    return bool((gains > HISTORY_GAIN * variances)[variances > 1e-9].any())
