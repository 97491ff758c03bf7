"""A model of the behaviour policy, which wrote the log. It says which actions the log supports."""

import numpy as np

from rollick.analysis.logged_steps import LoggedSteps, States
from rollick.analysis.regression import Examples, Neighbours, Regression, principal_axes

LIKE_STATES = 256  # an action taken in none of these has a chance of about 1% at most
NEIGHBOURS = 16  # from which an action is drawn
STEADY = 0.05  # of an action's deviation, left unexplained by the state


class Behaviour:
    """It acts as the logger did in a logged state where the same action is predicted."""

    def __init__(
        self, data: LoggedSteps, with_history: bool, updates: int, random: np.random.Generator
    ) -> None:
        self.data, self.with_history, self.random = data, with_history, random
        first, second = data.split(random)
        self.rows = np.r_[first, second]
        fitted, held_out = self._examples(first), self._examples(second)
        self.regression = Regression.fit(fitted, held_out, updates, random)
        self.predicted = self._predict(data.states_at(self.rows))
        self.axes = principal_axes(self.predicted)
        self.nearest = Neighbours(self.predicted @ self.axes, NEIGHBOURS)
        self.alike = Neighbours(self.predicted @ self.axes, LIKE_STATES)

    def act(self, states: States) -> np.ndarray:
        return self._draw(states, self.nearest, 1)[:, 0]

    def is_rare(self, states: States, actions: np.ndarray) -> np.ndarray:
        """Flag each action that the logger took in no like state, nor one close to it."""
        coding, taken = self.data.action_coding, self._draw(states, self.alike, LIKE_STATES)
        slack = np.where(coding.is_choice, 0, taken.std(1) / 4) + 0.01 * coding.deviation
        return (np.abs(taken - actions[:, None]).min(1) > slack).any(1)

    def has_varied(self) -> bool:
        """Return True if the logger mostly acted in different ways in like states."""
        states = self.data.states_at(self.rows[:200])
        spread = np.median(self._draw(states, self.alike, LIKE_STATES).std(1), 0)
        return bool((spread > STEADY * self.data.action_coding.deviation).any())

    def _draw(self, states: States, neighbours: Neighbours, size: int) -> np.ndarray:
        """Return [state, size, column]: neighbours' actions, moved as the predictions differ."""
        coding, predicted = self.data.action_coding, self._predict(states)
        found, _ = neighbours.draw(predicted @ self.axes, self.random.random(len(predicted)), size)
        columns = slice(len(coding.mean))
        shift = predicted[:, None, columns] - self.predicted[found, columns]
        shift = np.where(coding.is_choice, 0, shift * coding.deviation)
        return coding.snap(self.data.actions[self.rows[found]] + shift)

    def _predict(self, states: States) -> np.ndarray:
        return self.regression.predict(self.data.encode(states, self.with_history))[:, :-1]

    def _examples(self, rows: np.ndarray) -> Examples:
        actions = self.data.action_coding.encode(self.data.actions[rows])
        # There is no event to predict.
        targets, known = (np.pad(x, ((0, 0), (0, 1))) for x in (actions, np.isfinite(actions)))
        inputs = self.data.encode(self.data.states_at(rows), self.with_history)
        return Examples(inputs, targets, known, np.ones(targets.shape[1]))
