"""This module holds the one loop in which a player plays. Everything that judges one reads it."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import gymnasium
import numpy as np
from gymnasium.vector import VectorEnv
from gymnasium.vector.utils import iterate

from rollick.envs.adapters.pettingzoo import AsOne
from rollick.envs.options import EnvOptions
from rollick.envs.vector.base import EpisodePlan
from rollick.envs.vector.host import in_process
from rollick.envs.vector.monitor import Step
from rollick.envs.vector.stacking import stack_frames
from rollick.evaluation.player import Chance, FramePlayer, Moves, Player, PlayerTurn
from rollick.evaluation.watching import OnReset, OnStep, Watched
from rollick.spaces.codec import SpaceCodec


class Round(NamedTuple):
    """A round is one action in every environment, and the checked result of each."""

    actions: Moves
    steps: list[Step]


def play_rounds(
    envs: Sequence[gymnasium.Env | VectorEnv],
    codec: SpaceCodec,
    options: EnvOptions,
    plan: EpisodePlan,
    player: Player,
    chance: Chance,
    on_step: OnStep | None = None,
    on_reset: OnReset | None = None,
) -> Iterator[Round]:
    """Yield the reset, as a round with no actions, and then a round for as long as one is asked.

    `on_step` and `on_reset` hear of an environment's own answers at once, while it can still be
    rendered as it then was. `on_step` hears of every frame of a repeated action.
    """
    reads_frames, is_vector = isinstance(player, FramePlayer), isinstance(envs[0], VectorEnv)
    watched = []
    if on_step or on_reset or not reads_frames:
        watched = [Watched(x, n, plan.num_envs, on_step, on_reset) for n, x in enumerate(envs)]
    if isinstance(player, FramePlayer) and player.contents.base:
        options = dataclasses.replace(options, base=player.contents.base)
    batch = in_process([*(watched or envs)], codec, options, plan)
    steps = batch.reset([0] * plan.num_envs)
    yield Round((), steps)
    state, first = player.start(), [False] * plan.num_envs
    while True:
        if reads_frames:
            # Outside a vector, an environment shows nothing new only when it has finished for good.
            is_new = [x.valid or x.first_frame is not None for x in steps] if is_vector else ()
            turn = PlayerTurn(
                first, frame=stack_frames([step.current for step in steps]), is_new=is_new
            )
        else:
            turn = _raw_turn(envs[0], watched[0], first)
        state, actions = player.act(state, turn, chance)
        steps = (
            batch.step(actions) if isinstance(actions, np.ndarray) else batch.step_decoded(actions)
        )
        yield Round(actions, steps)
        first = [step.first_frame is not None for step in steps]


def _raw_turn(env: gymnasium.Env | VectorEnv, watched: Watched, first: list[bool]) -> PlayerTurn:
    """Build the turn of one environment, one team or one vector, from what it last showed."""
    observation, mask = watched.shown
    if isinstance(env, AsOne):
        return PlayerTurn(
            first, [{x: observation[x] for x in env.playing}], [mask], agents=env.playing
        )
    if isinstance(env, VectorEnv):
        masks = [None] * len(first) if mask is None else mask
        return PlayerTurn(first, list(iterate(env.observation_space, observation)), masks)
    return PlayerTurn(first, [observation], [mask])
