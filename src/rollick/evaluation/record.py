"""Recording episodes as a Minari data set."""

import contextlib
import copy
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from gymnasium.vector import VectorEnv

from rollick.datasets import minari
from rollick.envs.factory import EnvFactory
from rollick.envs.info import info_of
from rollick.envs.options import EnvOptions
from rollick.envs.vector.base import EpisodePlan
from rollick.errors import Refused
from rollick.evaluation.evaluate import DEFAULT_CAP, EvalOptions, check_fit, env_options_of
from rollick.policy.policy import Policy, contents_of
from rollick.spaces.codec import mask_method
from rollick.spaces.observations import MASK


def record(
    policy: Callable[[Any], Any],
    env: Any,
    dataset: str,
    episodes: int = 100,
    *,
    seed: int = 0,
    stochastic: bool = False,
    env_args: Mapping[str, Any] | None = None,
    max_episode_steps: int | None = None,
) -> Path:
    """Play episodes into a new Minari data set with this id, and give its folder.

    `policy` is a trained one, or any function from an observation to an action.
    """
    options = EvalOptions(episodes=episodes, seed=seed, stochastic=stochastic)
    minari.check_new(dataset)
    codec, settings = None, EnvOptions(max_episode_steps=max_episode_steps)
    if isinstance(policy, Policy):
        codec, settings = contents_of(policy).codec, env_options_of(policy, max_episode_steps)
    factory, plan, played = EnvFactory.of(env, env_args), EpisodePlan(options.seed, 1), []
    with contextlib.ExitStack() as opened:
        (single,) = factory.open(settings, opened)
        if (declared := info_of(single)).is_team or isinstance(single, VectorEnv):
            raise Refused(
                f"A data set holds one agent's episodes, and {factory.label} has several."
            )
        if codec:
            check_fit(codec, declared, factory.label)
        limit = settings.max_episode_steps or declared.time_limit or DEFAULT_CAP
        for number in range(options.episodes):
            played.append(_episode(policy, single, plan.seed_for(0, number), limit, options))
    origin = policy.about["algorithm"] if isinstance(policy, Policy) else "a controller"
    return minari.write(dataset, played, declared, origin)


def _episode(policy: Any, env: Any, seed: int, limit: int, options: EvalOptions) -> list[Any]:
    def kept(observation: Any, info: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        mask = info.get(MASK) if MASK in info or not ask else ask()
        return copy.deepcopy((observation, {} if mask is None else {MASK: mask}))

    ask, is_trained = mask_method(env), isinstance(policy, Policy)
    observation, info = start = kept(*env.reset(seed=seed))
    if is_trained:
        policy.reset()
    steps: list[Any] = [start]
    for step in range(1, limit + 1):
        draw = seed * limit + step if options.stochastic else None
        action = (
            policy(observation, mask=info.get(MASK), seed=draw)
            if is_trained
            else policy(observation)
        )
        observation, reward, terminated, truncated, info = env.step(copy.deepcopy(action))
        observation, info = kept(observation, info)
        steps.append((action, observation, reward, terminated, truncated or step == limit, info))
        if terminated or truncated:
            break
    return steps
