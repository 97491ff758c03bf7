"""A log as tables of numbers, beside what a player would have done in it."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jaxtyping import Array

from rollick.datasets.log import MANY_OPTIONS, Log
from rollick.errors import Refused
from rollick.evaluation.numbers import Columns, size_of
from rollick.evaluation.script import ARRAYS, Player, Script
from rollick.evaluation.trace import WIDEST
from rollick.policy.following import actions_along
from rollick.policy.policy import contents_of
from rollick.spaces import structure
from rollick.spaces.actions import ActionLayout

MOST_STEPS = 1_000_000  # that are fitted to; a longer log is sampled


class Values(NamedTuple):
    """[step, column]: each standardised, and as its place among a choice's logged options."""

    amounts: Any
    options: Any


@dataclass(frozen=True)
class Coding:
    """How some columns become a network's inputs."""

    mean: np.ndarray
    deviation: np.ndarray
    options: tuple[np.ndarray | None, ...]  # by column; None for an amount

    @staticmethod
    def of(table: np.ndarray, is_choice: list[bool]) -> "Coding":
        seen = (np.unique(x) if on else None for x, on in zip(table.T, is_choice, strict=True))
        options = tuple(x if x is not None and len(x) <= WIDEST else None for x in seen)
        deviation = table.std(0, dtype=float)
        return Coding(table.mean(0, dtype=float), deviation + (deviation == 0), options)

    @property
    def sizes(self) -> tuple[int, ...]:
        return tuple(len(x) for x in self.options if x is not None)

    def values(self, table: np.ndarray) -> Values:
        places = [
            np.where(np.isin(column, own), np.searchsorted(own, column), -1)
            for column, own in zip(table.T, self.options, strict=True)
            if own is not None
        ]
        amounts = ((table - self.mean) / self.deviation).clip(-10, 10).astype(np.float32)
        return Values(amounts, np.array(places, np.int32).reshape(-1, len(table)).T)


def inputs(values: Values, sizes: tuple[int, ...]) -> Array:
    """Many options are mostly quantities, so their flags count for less than their number."""
    flags = (
        jax.nn.one_hot(values.options[:, place], size) * (1 if size < MANY_OPTIONS else 0.2)
        for place, size in enumerate(sizes)
    )
    return jnp.hstack([values.amounts, *flags])


class Steps(NamedTuple):
    seen: Values
    logged: Values
    chosen: Values  # by the player, in the same state
    reward: Any
    terminated: Any
    known: Any  # whether the step's result is
    next_seen: Values
    next_chosen: Values


@dataclass(frozen=True)
class LoggedSteps:
    steps: Steps
    rows: np.ndarray  # of the log
    starts: tuple[Values, Values]  # what was seen, and would be chosen, as each episode began
    observations: Coding
    actions: Coding

    @staticmethod
    def of(log: Log, player: Player, random: np.random.Generator) -> "LoggedSteps":
        seen, done = (_numeric(x) for x in (log.info.observation_space, log.info.action_space))
        if sum(size_of(leaf) for leaf in seen.values()) > WIDEST:
            raise Refused(f"An estimate takes observations of at most {WIDEST:,} numbers.")
        episode, age = log.ages()
        rows = np.flatnonzero(age < log.lengths[episode])
        if len(rows) > MOST_STEPS:
            rows = np.sort(random.choice(rows, MOST_STEPS, replace=False))
        observed, logged = _table(log.observations, seen), _table(log.actions, done)
        chosen = _chosen(log, player, age == 0, np.unique(np.r_[rows, rows + 1, log.starts]))
        states = Coding.of(observed[rows], _are_choices(seen))
        actions = Coding.of(logged[rows], _are_choices(done))
        episode, age = episode[rows], age[rows]
        is_last = age == log.lengths[episode] - 1
        # An end that comes only at the longest length may be a time limit, whatever it is called.
        known = ~is_last | ((age < log.usable[episode]) & (age < log.lengths.max() - 1))
        steps = Steps(
            states.values(observed[rows]),
            actions.values(logged[rows]),
            actions.values(chosen[rows]),
            log.rewards[rows],
            is_last & known & log.terminated[episode],
            known,
            states.values(observed[rows + 1]),
            actions.values(chosen[rows + 1]),
        )
        starts = states.values(observed[log.starts]), actions.values(chosen[log.starts])
        return LoggedSteps(steps, rows, starts, states, actions)


def _numeric(space: spaces.Space) -> dict[structure.Path, Any]:
    return {path: leaf for path, leaf in structure.leaves(space) if isinstance(leaf, ARRAYS)}


def _table(values: Any, leaves: dict[structure.Path, Any]) -> np.ndarray:
    parts = [structure.at(values, path) for path in leaves]
    return np.hstack([np.reshape(part, (len(part), -1)) for part in parts], dtype=np.float32)


def _are_choices(leaves: dict[structure.Path, Any]) -> list[bool]:
    return [not isinstance(x, spaces.Box) for x in leaves.values() for _ in range(size_of(x))]


def _chosen(log: Log, player: Player, first: np.ndarray, needed: np.ndarray) -> np.ndarray:
    """[row, number of the action]"""
    if isinstance(player, Script):
        return _scripted(log, player, first, needed)
    contents = contents_of(player)
    codec = contents.codec
    log.check_fits(
        codec, f"the policy reads {codec.observations} and gives {codec.actions} actions"
    )
    if not isinstance(codec.actions, ActionLayout) or contents.options.action_repeat > 1:
        raise Refused("An estimate is for a policy of all numbers or all choices, at every step.")
    decoded = codec.actions.decode(actions_along(contents, log.frames(codec), first))
    parts = structure.taken_apart(codec.actions.outline, decoded)
    return np.hstack([np.reshape(part, (log.rows, -1)) for part in parts], dtype=np.float32)


def _scripted(log: Log, script: Script, first: np.ndarray, needed: np.ndarray) -> np.ndarray:
    space = log.info.action_space
    if log.is_table and script.function:
        # It may go past all that was logged, which is for the estimate to point out.
        space = spaces.Box(-np.inf, np.inf, log.actions.shape[1:])
    space.seed(0)
    columns = Columns(space)
    table = np.zeros((log.rows, len(columns.owners)), np.float32)
    for row in range(log.rows) if hasattr(script.function, "reset") else needed:
        if first[row]:
            script.reset()
        observation = jax.tree.map(lambda x, row=row: x[row], log.observations)
        action = script(observation, None if log.masks is None else log.masks[row], space)
        table[row] = columns.table([action])[0]
    return table
