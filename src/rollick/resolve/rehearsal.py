"""A few random steps before a run, for what an environment's spaces do not say."""

import contextlib
import time
from collections.abc import Iterator

import numpy as np

from rollick.envs.episodes import SUMMED, no_such_cost
from rollick.envs.factory import EnvFactory
from rollick.envs.inspection import Inspected
from rollick.envs.options import EnvOptions
from rollick.envs.vector.base import EpisodePlan
from rollick.envs.vector.gymnasium import GymnasiumVecEnv
from rollick.envs.vector.host import HostEnv, in_process
from rollick.envs.vector.serial import SerialVecEnv
from rollick.errors import Refused
from rollick.resolve.probe import RandomPlay
from rollick.spaces.codec import SpaceCodec

SECONDS, STEPS_FOR_A_COST = 10, 5000


def rehearse(
    factory: EnvFactory, options: EnvOptions, inspected: Inspected, codec: SpaceCodec, steps: int
) -> Iterator[HostEnv]:
    """Give the environment after its reset and after each step that the run can spare."""
    with contextlib.ExitStack() as opened:
        envs, count = factory.open(options, opened, 1, inspected.instance), inspected.info.num_envs
        # With a count of episodes it is no training, and so takes lists of any length.
        plan = EpisodePlan(0, count or 1, episodes=2**30)
        env = HostEnv(in_process(envs, codec, options, plan), plan.num_envs)
        player = RandomPlay(env, codec.actions.spec, inspected.allowance)
        deadline = time.monotonic() + SECONDS
        yield env
        rounds = int(min(steps, inspected.allowance.left / env.num_envs))
        for _ in player.play(np.array([step, 0], np.uint32) for step in range(rounds)):
            yield env
            if time.monotonic() > deadline:
                return


def check_costs(
    factory: EnvFactory, options: EnvOptions, inspected: Inspected, codec: SpaceCodec
) -> set[str]:
    """Refuse a cost that no info holds. It would count as 0, so a misspelt one is never missed.

    Return the names that training must look for itself, if too few steps could be spared here.
    """
    seen: set[str] = set()
    for env in rehearse(factory, options, inspected, codec, STEPS_FOR_A_COST):
        vec_env = env.vec_env
        assert isinstance(vec_env, SerialVecEnv | GymnasiumVecEnv)
        monitors = vec_env.monitors
        seen.update(*(monitor.metrics for monitor in monitors))
        seen.update(*(step.episode.metrics for step in env.latest if step.episode))
        if seen >= options.limits.keys():
            return set()
    if inspected.allowance.left < env.num_envs:
        return options.limits.keys() - seen
    known = sorted(name for name in seen if "/" not in name and not name.endswith(SUMMED))
    where = f"{monitors[0].steps:,} random steps"
    raise Refused(no_such_cost(min(options.limits.keys() - seen), known, where))
