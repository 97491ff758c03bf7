"""Stepping an environment as training does, with no agent and so nothing to compile."""

import contextlib

import numpy as np

from rollick.envs.factory import EnvFactory
from rollick.envs.info import info_of
from rollick.envs.options import EnvOptions
from rollick.envs.vector.base import EpisodePlan
from rollick.envs.vector.host import HostEnv, in_process
from rollick.spaces.actions import ActionLayout
from rollick.spaces.codec import SpaceCodec
from rollick.spaces.observations import ObservationLayout
from rollick.spaces.teams import TeamActions, TeamObservations


def played(env, steps, num_envs=1, between=lambda: None, seed=0, **plan):
    """Each round's `Step`s, from always taking the first option."""
    options, rounds = EnvOptions(), []
    with contextlib.ExitStack() as opened:
        envs = EnvFactory.of(env).open(options, opened, num_envs)
        info = info_of(envs[0])
        seen, moves = info.observation_space, info.action_space
        if info.is_team:
            actions = TeamActions.of(moves, ["team"], False, False, None)
            codec = SpaceCodec(TeamObservations.by_agent(seen, None, options), actions)
        else:
            codec = SpaceCodec(ObservationLayout.of(seen), ActionLayout.of(moves, "choices"))
        host = HostEnv(
            in_process(envs, codec, options, EpisodePlan(seed, num_envs, **plan)), num_envs
        )
        for _ in range(steps):
            rounds.append(host.step(np.zeros((num_envs, codec.actions.spec.columns), np.int32)))
            between()
    return rounds
