"""A log as tables of numbers, and as the inputs of a model."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from gymnasium import spaces

from rollick.analysis.coding import Coding
from rollick.analysis.flat_space import WIDEST, FlatSpace, size_of
from rollick.analysis.repeats import choose_episodes
from rollick.datasets.dataset import Dataset
from rollick.errors import Refused

MOST_STEPS = 1_000_000  # that are looked at; a longer log is sampled
MOST_FITTED = 2**16  # steps, by any one model
FEWEST_STEPS, FEWEST_EPISODES, STRETCHES = 100, 10, 20
LAGS, WIDEST_PAST = 4, 128  # earlier steps that a model may look at, and their numbers in all


class States(NamedTuple):
    """Where some episodes stand, whether logged or simulated."""

    observations: np.ndarray
    past: np.ndarray  # earlier observations and actions, standardised, with the latest first
    ages: np.ndarray  # steps since the episode began
    rows: np.ndarray  # of the log, where it has these observations or ones like them

    def take(self, chosen: np.ndarray) -> "States":
        return States(*(part[chosen] for part in self))


@dataclass(frozen=True)
class LoggedSteps:
    """The tables have all the log's rows. `rows` says which of them are steps to learn from."""

    log: Dataset
    episodes: np.ndarray  # the numbers of those that count
    rows: np.ndarray
    observations: np.ndarray
    actions: np.ndarray
    ages: np.ndarray
    known: np.ndarray  # whether the log shows what a step led to
    terminated: np.ndarray
    observation_coding: Coding
    action_coding: Coding

    @staticmethod
    def of(log: Dataset, random: np.random.Generator) -> "LoggedSteps":
        if log.steps < FEWEST_STEPS:
            raise Refused(
                f"{log.label} has {log.steps} steps, and an estimate needs {FEWEST_STEPS}."
            )
        leaves = FlatSpace(log.info.observation_space).leaves.values()
        if not 0 < sum(map(size_of, leaves)) <= WIDEST:
            raise Refused(f"An estimate takes observations of 1 to {WIDEST:,} numbers.")
        observations = FlatSpace(log.info.observation_space).table_of_batch(
            log.observations, np.float32
        )
        actions = FlatSpace(log.info.action_space).table_of_batch(log.actions, np.float32)
        episode, ages = log.ages()
        is_step = ages < log.lengths[episode]
        episodes = choose_episodes(
            observations[is_step], actions[is_step], log.rewards[is_step], log.lengths
        )
        rows = np.flatnonzero(is_step & np.isin(episode, episodes))
        if len(rows) > MOST_STEPS:
            rows = np.sort(random.choice(rows, MOST_STEPS, replace=False))
        # Once its copies are gone, a log may be too short to split.
        rows = np.resize(rows, max(len(rows), FEWEST_STEPS))
        is_last = ages == log.lengths[episode] - 1
        # An end that comes only at the longest length may be a time limit, whatever it is called.
        known = ~is_last | ((ages < log.usable[episode]) & (ages < log.lengths.max() - 1))
        terminated = is_last & known & log.terminated[episode]
        codings = [
            Coding.of(table[rows], log.rewards[rows], _are_named(log, role))
            for role, table in (("observation", observations), ("action", actions))
        ]
        return LoggedSteps(
            log, episodes, rows, observations, actions, ages, known, terminated, *codings
        )

    @functools.cached_property
    def is_too_small(self) -> bool:
        """Whether the log has too few episodes to show how much they differ."""
        steps = self.log.lengths[self.episodes].sum()
        return bool(len(self.episodes) < FEWEST_EPISODES or steps < FEWEST_STEPS)

    @property
    def shows_time_limit(self) -> bool:
        """Whether some episode was cut short, or several ended at the longest length."""
        lengths, terminated = self.log.lengths[self.episodes], self.log.terminated[self.episodes]
        is_longest = lengths == self.longest
        return bool(len(lengths) == 1 or is_longest.sum() > 1 or not terminated[is_longest].all())

    @functools.cached_property
    def are_choices(self) -> np.ndarray:
        """Flag the action's columns that are discrete, or of which few values were logged."""
        log = self.log
        if log.is_table:
            declared = [name in log.choices for name in log.columns["action"]]
        else:
            declared = [
                np.dtype(x.dtype).kind != "f" for x in FlatSpace(log.info.action_space).owners
            ]
        return self.action_coding.is_choice | declared

    @functools.cached_property
    def longest(self) -> int:
        return int(self.log.lengths.max())

    @functools.cached_property
    def lags(self) -> int:
        return min(LAGS, WIDEST_PAST // (self.observations.shape[1] + self.actions.shape[1]))

    def split(self, random: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Deal whole episodes into two halves, or stretches if they are few, and give the rows."""
        if self.is_too_small:
            groups = np.arange(len(self.rows)) * STRETCHES // len(self.rows)
        else:
            groups = np.unique(np.searchsorted(self.log.ends, self.rows), return_inverse=True)[1]
        is_first = (random.permutation(groups.max() + 1) % 2 == 0)[groups]
        first, second = (random.permutation(self.rows[half]) for half in (is_first, ~is_first))
        return first[:MOST_FITTED], second[:MOST_FITTED]

    def standardise(self, observations: np.ndarray, actions: np.ndarray) -> np.ndarray:
        seen = self.observation_coding.standardise(observations)
        return np.hstack([seen, self.action_coding.standardise(actions)])

    def states_at(self, rows: np.ndarray) -> States:
        ages, past = self.ages[rows], [np.zeros((len(rows), 0), np.float32)]
        for lag in range(1, self.lags + 1):
            step = self.standardise(self.observations[rows - lag], self.actions[rows - lag])
            past.append(step * (ages >= lag)[:, None])
        return States(self.observations[rows], np.hstack(past), ages, rows)

    def encode(self, states: States, with_history: bool) -> np.ndarray:
        seen = self.observation_coding.encode(states.observations)
        if not with_history:
            return seen
        is_missing = states.ages[:, None] < np.arange(1, self.lags + 1)
        clock = np.minimum(states.ages[:, None] / self.longest, 1)
        return np.hstack([seen, states.past, is_missing, clock], dtype=np.float32)


def _are_named(log: Dataset, role: str) -> list[bool]:
    """Flag a table's words, and a data set's discrete observations. Actions are often amounts."""
    if log.is_table:
        return [name in log.words for name in log.columns[role]]
    is_seen = role == "observation"
    columns = FlatSpace(log.info.observation_space if is_seen else log.info.action_space)
    return [is_seen and not isinstance(leaf, spaces.Box) for leaf in columns.owners]
