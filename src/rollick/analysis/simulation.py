"""Playing a policy or a script in a model that was learned from a log."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import jax
import numpy as np
from gymnasium import spaces

from rollick.analysis.dynamics import Dynamics
from rollick.analysis.flat_space import FlatSpace, size_of
from rollick.analysis.logged_steps import LoggedSteps, States
from rollick.datasets.dataset import Dataset
from rollick.errors import Refused, RunFailed
from rollick.evaluation.script import Controller, Script
from rollick.policy.following import Follower, actions_along
from rollick.policy.policy import Policy, contents_of
from rollick.spaces import structure
from rollick.spaces.codec import SpaceCodec

# Takes the states and the numbers of the episodes that still run. Gives their actions, and flags
# those where the player could not read the state.
Actor = Callable[[States, np.ndarray], tuple[np.ndarray, np.ndarray]]


class Steps(NamedTuple):
    states: States
    actions: np.ndarray
    is_far: np.ndarray


class Rollouts(NamedTuple):
    """Simulated episodes, and all their steps."""

    returns: np.ndarray
    lengths: np.ndarray
    terminated: np.ndarray
    is_blind: np.ndarray  # whether an episode has a step of which the log can say nothing
    steps: Steps


class Starts(NamedTuple):
    """Where episodes begin, and how long they may last."""

    rows: np.ndarray  # of the log
    horizons: np.ndarray
    limits: np.ndarray  # the length at which the log's time limit comes
    scales: np.ndarray  # of a return, where only a stretch of a long episode is played


def simulate(model: Dynamics, actor: Actor, starts: Starts) -> Rollouts:
    count, states = len(starts.rows), model.data.states_at(starts.rows)
    returns, lengths = np.zeros(count), np.zeros(count, int)
    terminated, is_blind = np.zeros((2, count), bool)
    running, steps = np.arange(count), []
    while len(running):
        actions, is_unread = actor(states, running)
        # An episode's draws must not depend on which others have ended, or pairs would drift apart.
        draws = model.random.random(count)[running]
        outcome = model.step(states, actions, states.ages + 1 == starts.limits[running], draws)
        steps.append(Steps(states, actions, outcome.is_far | is_unread))
        returns[running] += outcome.rewards
        lengths[running] += 1
        terminated[running] = outcome.terminated
        is_blind[running] |= outcome.is_unseen | is_unread
        goes_on = ~outcome.terminated & (lengths[running] < starts.horizons[running])
        states, running = outcome.states.take(goes_on), running[goes_on]
    joined = jax.tree.map(lambda *parts: np.concatenate(parts), *steps)
    episodes = np.concatenate([np.flatnonzero(lengths > age) for age in range(len(steps))])
    is_blind[episodes[model.data.action_coding.is_unseen(joined.actions)]] = True
    returns *= np.where(terminated, 1, starts.scales)
    return Rollouts(returns, lengths, terminated, is_blind, joined)


def play(model: Dynamics, player: Controller, starts: Starts) -> Rollouts:
    actor = _actor_of(player, model.data, len(starts.rows))
    if not remembers(player):
        return simulate(model, actor, starts)
    episodes = []
    for one in np.arange(len(starts.rows))[:, None]:
        player.reset()
        episodes.append(simulate(model, actor, Starts(*(part[one] for part in starts))))
    return jax.tree.map(lambda *parts: np.concatenate(parts), *episodes)


def ask_about(player: Controller, data: LoggedSteps, rows: np.ndarray) -> np.ndarray:
    """Return the player's actions at rows of the log. One that remembers lacks their history."""
    return _actor_of(player, data, len(rows))(data.states_at(rows), np.arange(len(rows)))[0]


def act_along(player: Controller, data: LoggedSteps, rows: np.ndarray) -> np.ndarray:
    """Return the player's actions at these rows, which are whole episodes in order."""
    past = np.zeros((len(rows), 0), np.float32)
    states = States(data.observations[rows], past, data.ages[rows], rows)
    if not isinstance(player, Script):
        contents = contents_of(player)
        frames = _as_log(data, states).frames(contents.codec)
        return _as_rows(data, actions_along(contents, frames, states.ages == 0), contents.codec)
    actor, parts = _script_actor(player, data), []
    is_new = (states.ages == 0) & remembers(player)
    for own in np.split(np.arange(len(rows)), np.flatnonzero(is_new)[1:]):
        player.reset()
        parts.append(actor(states.take(own), own)[0])
    return np.concatenate(parts)


def remembers(player: Controller) -> bool:
    """Return True for a script with a state of its own, which plays one episode at a time."""
    return isinstance(player, Script) and hasattr(player.function, "reset")


def check_player(player: Controller, data: LoggedSteps) -> None:
    """Refuse, before anything is fitted, a player that cannot act on the log's own observations."""
    if isinstance(player, Script):
        player.reset()
        ask_about(player, data, data.rows[:1])
        return
    contents = contents_of(player)
    codec = contents.codec
    data.log.check_fits(
        codec, f"the policy reads {codec.observations} and gives {codec.actions} actions"
    )
    if codec.actions.controls is None or contents.options.action_repeat > 1:
        raise Refused(
            "An estimate is for a policy that acts at every step, with numbers and choices that "
            "all apply. Judge this one with `rollick eval`."
        )
    data.log.frames(codec)


def _as_log(data: LoggedSteps, states: States) -> Dataset:
    """Give states the log's form. Masks, and whatever is not a number, come from their rows."""
    log, count, start = data.log, len(states.rows), 0
    observations = jax.tree.map(lambda x: x[states.rows], log.observations)
    for path, leaf in FlatSpace(log.info.observation_space).leaves.items():
        part, size = structure.at(observations, path), size_of(leaf)
        numbers = states.observations[:, start : start + size].reshape(part.shape)
        part[...] = numbers.clip(leaf.low, leaf.high) if isinstance(leaf, spaces.Box) else numbers
        start += size
    masks = None if log.masks is None else log.masks[states.rows]
    return replace(log, observations=observations, masks=masks, rewards=np.zeros(count))


def _actor_of(player: Controller, data: LoggedSteps, size: int) -> Actor:
    if isinstance(player, Script):
        return _script_actor(player, data)
    return _policy_actor(player, data, size)


def _policy_actor(policy: Policy, data: LoggedSteps, size: int) -> Actor:
    contents = contents_of(policy)
    codec, follower = contents.codec, Follower(contents, size)
    coding = data.observation_coding

    def act(states: States, running: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        try:
            frames, is_unread = _as_log(data, states).frames(codec), np.zeros(len(running), bool)
        except Refused:
            # A table does not say which of its columns the policy reads as codes with a range.
            inside = states.observations.clip(coding.least, coding.most)
            frames = _as_log(data, states._replace(observations=inside)).frames(codec)
            is_unread = (inside != states.observations).any(1)
        return _as_rows(data, follower.act(frames, running), codec), is_unread

    return act


def _as_rows(data: LoggedSteps, encoded: np.ndarray, codec: SpaceCodec) -> np.ndarray:
    """Return a policy's own form of some actions as the log has them."""
    actions = codec.actions.decode(encoded)
    if data.log.is_table:
        return data.log.as_columns(actions, codec).astype(np.float32)
    return FlatSpace(data.log.info.action_space).table_of_batch(actions, np.float32)


def _script_actor(script: Script, data: LoggedSteps) -> Actor:
    space = data.log.info.action_space
    if data.log.is_table and script.function:
        # It may go past all that was logged, which is for the estimate to point out.
        space = spaces.Box(-np.inf, np.inf, data.log.actions.shape[1:])
    columns = FlatSpace(space)

    def ask(log: Dataset, row: int) -> object:
        observation = jax.tree.map(lambda x: x[row], log.observations)
        return script(observation, None if log.masks is None else log.masks[row], space)

    def act(states: States, running: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        simulated, actions, is_unread = _as_log(data, states), [], np.zeros(len(running), bool)
        for place, row in enumerate(states.rows):
            try:
                actions.append(ask(simulated, place))
            except (Refused, RunFailed):
                # A script such as a look-up table may know only the states that can really occur.
                actions.append(ask(data.log, row))
                is_unread[place] = True
        return columns.table(actions).astype(np.float32), is_unread

    return act
