"""Recording episodes as a Minari data set."""

import contextlib
import copy
import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from gymnasium.vector import VectorEnv

from rollick.datasets import minari
from rollick.envs.factory import EnvFactory
from rollick.envs.info import info_of
from rollick.envs.options import EnvOptions
from rollick.envs.proxy import Proxy
from rollick.envs.vector.base import EpisodePlan
from rollick.envs.vector.serial import SerialVecEnv, SubEnv
from rollick.errors import Refused
from rollick.evaluation.evaluate import (
    DEFAULT_CAP,
    EvalOptions,
    check_fit,
    codec_of,
    env_options_of,
)
from rollick.evaluation.script import Playable, codec_for_scripts, player_of
from rollick.evaluation.watching import mask_given
from rollick.policy.policy import Policy
from rollick.spaces.actions import ActionLayout
from rollick.spaces.codec import find_mask, mask_method, with_a_move
from rollick.spaces.observations import MASK


def record(
    policy: Playable,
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
    player, factory = player_of(policy), EnvFactory.of(env, env_args)
    codec, settings = codec_of(player), env_options_of(player, factory, max_episode_steps)
    with contextlib.ExitStack() as opened:
        (single,) = factory.open(settings, opened)
        if (declared := info_of(single)).is_team or isinstance(single, VectorEnv):
            raise Refused(
                f"A data set holds one agent's episodes, and {factory.label} has several."
            )
        minari.check_spaces(declared)
        if codec:
            check_fit(codec, declared, factory.label)
        limit = settings.max_episode_steps or declared.time_limit or DEFAULT_CAP
        # A policy holds its own actions, so the data set has every frame.
        plan = EpisodePlan(options.seed, 1, episodes=1, cap=limit)
        copy_of_env = SubEnv(
            Kept(single), 0, codec or codec_for_scripts(declared), EnvOptions(), plan
        )
        played = [_episode(player, copy_of_env, n, options) for n in range(options.episodes)]
    origin = player.about["algorithm"] if isinstance(player, Policy) else "a controller"
    return minari.write(dataset, played, declared, origin)


class Kept(Proxy):
    """Keeps the latest answer as the environment gave it."""

    latest: Any

    def __init__(self, env: Any) -> None:
        super().__init__(env, latest=None)

    def reset(self, **arguments: Any) -> Any:
        self.latest = answer = self.inner.reset(**arguments)
        return answer

    def step(self, action: Any) -> Any:
        self.latest = answer = self.inner.step(copy.deepcopy(action))
        return answer


def _episode(policy: Any, env: SubEnv, number: int, options: EvalOptions) -> list[Any]:
    """Through the same checks as in evaluation, but keeping what the environment itself said."""

    def seen(before: Any = None) -> tuple[Any, dict[str, Any]]:
        observation, *_, info = env.env.latest
        if observation is None:
            return before
        given = info.get(MASK) if MASK in (info or ()) else ask and ask()
        return copy.deepcopy((observation, {} if given is None else {MASK: given}))

    ask, is_trained = mask_method(env.env), isinstance(policy, Policy)
    space = copy.deepcopy(info_of(env.env).action_space)
    space.seed(env.plan.seed_for(0, number) + 1)
    env.idle, env.episodes_left, batch = None, 1, SerialVecEnv([env])
    (step,) = batch.reset([number])
    observation, info = seen()
    steps: list[Any] = [(observation, info)]
    policy.reset()
    while not step.episode:
        if is_trained:
            seed = env.plan.seed_for(0, number) * int(env.limit) + len(steps)
            mask = find_mask(env.codec.observations, observation, info, None)
            if mask is not None and env.codec.actions.takes_mask:
                mask = with_a_move(_as_given(env.codec.actions), mask)
            action = policy(observation, mask=mask, seed=seed if options.stochastic else None)
        else:
            action = policy(observation, mask_given(observation, info, None), space)
        (step,) = batch.step_decoded([action])
        observation, info = seen((observation, info))
        steps.append((action, observation, step.reward, step.terminated, step.truncated, info))
    return steps


def _as_given(actions: Any) -> Any:
    """A layout whose encoded mask is in the environment's own form, which a policy takes."""
    is_plain = isinstance(actions, ActionLayout)
    return dataclasses.replace(actions, kind="choices") if is_plain else actions
