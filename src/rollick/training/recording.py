"""Recording episodes as a Minari data set."""

import contextlib
import copy
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from gymnasium.vector import VectorEnv

from rollick.envs import datasets
from rollick.envs.copies import Plan
from rollick.envs.host import open_copies
from rollick.envs.observations import MASK
from rollick.envs.opening import Declared
from rollick.envs.options import EnvOptions
from rollick.envs.reader import mask_method
from rollick.envs.source import Source
from rollick.errors import Refused
from rollick.policy.policy import Policy
from rollick.training.evaluation import DEFAULT_CAP, EvalOptions, check_fit, protocol_of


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
    datasets.check_new(dataset)
    protocol = protocol_of(policy, max_episode_steps) if isinstance(policy, Policy) else None
    settings = protocol.options if protocol else EnvOptions(max_episode_steps=max_episode_steps)
    source, plan, played = Source.of(env, env_args), Plan(options.seed, 1), []
    with contextlib.ExitStack() as opened:
        (single,) = open_copies(source, 1, settings, opened)
        if (declared := Declared.by(single)).is_team or isinstance(single, VectorEnv):
            raise Refused(f"A data set holds one agent's episodes, and {source.label} has several.")
        if protocol:
            check_fit(protocol, declared, source.label)
        limit = settings.max_episode_steps or declared.time_limit or DEFAULT_CAP
        for number in range(options.episodes):
            played.append(_episode(policy, single, plan.seed_for(0, number), limit, options))
    origin = policy.about["algorithm"] if isinstance(policy, Policy) else "a controller"
    return datasets.write(dataset, played, declared, origin)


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
