"""Recording episodes as a Minari data set."""

import contextlib
import copy
import dataclasses
from collections.abc import Callable, Mapping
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
from rollick.evaluation.evaluate import DEFAULT_CAP, EvalOptions, check_fit, env_options_of
from rollick.policy.policy import Policy, contents_of
from rollick.spaces.actions import ActionLayout, fitting_kind
from rollick.spaces.codec import SpaceCodec, find_mask, mask_method, with_a_move
from rollick.spaces.info import EnvInfo
from rollick.spaces.observations import MASK, ObservationLayout, readable_leaves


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
    factory = EnvFactory.of(env, env_args)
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
        copy_of_env = SubEnv(Kept(single), 0, codec or _codec_for(declared), EnvOptions(), plan)
        played = [_episode(policy, copy_of_env, n, options) for n in range(options.episodes)]
    origin = policy.about["algorithm"] if isinstance(policy, Policy) else "a controller"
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


def _codec_for(declared: EnvInfo) -> SpaceCodec:
    """A controller gives members of the space itself, so only a mask needs the actions' layout."""
    is_discrete = fitting_kind(declared.action_space, ["choices"])
    actions = ActionLayout(None, (), "continuous")
    if is_discrete:
        actions = ActionLayout.of(declared.action_space, "choices")
    return SpaceCodec(ObservationLayout(readable_leaves(declared.observation_space), None), actions)


def _episode(policy: Any, env: SubEnv, number: int, options: EvalOptions) -> list[Any]:
    """Through the same checks as in evaluation, but keeping what the environment itself said."""

    def seen(before: Any = None) -> tuple[Any, dict[str, Any]]:
        observation, *_, info = env.env.latest
        if observation is None:
            return before
        given = info.get(MASK) if MASK in (info or ()) else ask and ask()
        return copy.deepcopy((observation, {} if given is None else {MASK: given}))

    ask, is_trained = mask_method(env.env), isinstance(policy, Policy)
    env.idle, env.episodes_left, batch = None, 1, SerialVecEnv([env])
    (step,) = batch.reset([number])
    observation, info = seen()
    steps: list[Any] = [(observation, info)]
    if is_trained:
        policy.reset()
    while not step.episode:
        if is_trained:
            seed = env.plan.seed_for(0, number) * int(env.limit) + len(steps)
            mask = find_mask(env.codec.observations, observation, info, None)
            if mask is not None and env.codec.actions.takes_mask:
                mask = with_a_move(_as_given(env.codec.actions), mask)
            action = policy(observation, mask=mask, seed=seed if options.stochastic else None)
        else:
            action = policy(observation)
        (step,) = batch.step_decoded([action])
        observation, info = seen((observation, info))
        steps.append((action, observation, step.reward, step.terminated, step.truncated, info))
    return steps


def _as_given(actions: Any) -> Any:
    """A layout whose encoded mask is in the environment's own form, which a policy takes."""
    is_plain = isinstance(actions, ActionLayout)
    return dataclasses.replace(actions, kind="choices") if is_plain else actions
