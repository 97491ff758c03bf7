"""This module plays a script on an environment, and keeps its episodes as a log in memory."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import gymnasium
import jax
import numpy as np
from gymnasium import spaces
from jaxtyping import PyTree

from rollick.datasets.dataset import Dataset
from rollick.envs.info import info_of
from rollick.envs.options import EnvOptions
from rollick.envs.vector.base import EpisodePlan
from rollick.envs.vector.monitor import Step
from rollick.evaluation.player import Chance, PolicyPlayer
from rollick.evaluation.rollout import play_rounds
from rollick.evaluation.script import Controller, Script, codec_for_scripts
from rollick.evaluation.watching import Moment
from rollick.spaces import structure
from rollick.spaces.info import EnvInfo


class Shown(NamedTuple):
    """This is one step that a script took."""

    moment: Moment | None  # None if the step raised
    step: Step


def play_on(
    env: gymnasium.Env, controller: Controller, options: EnvOptions, seed: int
) -> Iterator[Shown]:
    """Take a step whenever one is asked for."""
    info, moments = info_of(env), list[Moment]()
    player = controller if isinstance(controller, Script) else PolicyPlayer(controller, False)
    chance = Chance(np.random.default_rng(seed), info.action_space)
    chance.seed_space()
    # The log is to hold the environment's own rewards and frames, as one from a file does.
    plain = EnvOptions(max_episode_steps=options.max_episode_steps, max_faults=options.max_faults)
    plan, codec = EpisodePlan(seed, 1), codec_for_scripts(info)
    rounds = play_rounds([env], codec, plain, plan, player, chance, moments.append)
    for _, (step,) in itertools.islice(rounds, 1, None):
        yield Shown(moments.pop() if moments else None, step)


def as_dataset(shown: Sequence[Shown], info: EnvInfo, label: str) -> Dataset:
    """Join the steps into episodes. One that was broken off counts as cut by a time limit."""
    steps = [(moment, step) for moment, step in shown if moment]
    episodes = [list(own) for _, own in itertools.groupby(steps, lambda x: x[0].episode)]
    rows = []
    for episode in episodes:
        rows += [(x.observation, x.mask, x.action, step.reward) for x, step in episode]
        last = episode[-1][0]
        mask = last.mask if last.next_mask is None else last.next_mask
        rows.append((last.next_observation, mask, last.action, 0))
    observations, masks, actions, rewards = zip(*rows, strict=True)
    return Dataset(
        label,
        info,
        _stack(info.observation_space, observations),
        _stack(info.action_space, actions),
        np.array(rewards, np.float32),
        lengths=np.array([len(episode) for episode in episodes]),
        terminated=np.array([episode[-1][1].terminated for episode in episodes]),
        place=lambda row: f"the episodes that {label} played",
        masks=jax.tree.map(lambda *x: np.array(x), *masks, is_leaf=lambda x: isinstance(x, list)),
    )


def _stack(space: spaces.Space, members: Sequence[object]) -> PyTree:
    """Stack members of a space, which may have come as lists or with extra axes of length 1."""
    columns = (
        np.stack([np.reshape(structure.at(x, path), leaf.shape or ()) for x in members])
        for path, leaf in structure.leaves(space)
    )
    return structure.assemble(structure.outline(space), columns)
