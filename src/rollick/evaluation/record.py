"""This module records episodes as a Minari data set."""

import contextlib
import itertools
from collections.abc import Mapping
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium.vector import VectorEnv

from rollick.core import MASK
from rollick.datasets import minari
from rollick.envs.episodes import is_faulted
from rollick.envs.factory import EnvFactory
from rollick.envs.info import info_of
from rollick.envs.options import EnvOptions
from rollick.envs.vector.base import EpisodePlan
from rollick.envs.vector.monitor import Step
from rollick.errors import Refused
from rollick.evaluation.evaluate import (
    DEFAULT_CAP,
    EvalOptions,
    check_fit,
    codec_of,
    env_options_of,
)
from rollick.evaluation.player import Chance, FramePlayer, Player
from rollick.evaluation.rollout import play_rounds
from rollick.evaluation.script import (
    Controller,
    Playable,
    Script,
    codec_for_scripts,
    load_controller,
)
from rollick.evaluation.watching import Moment, holds_mask
from rollick.policy.policy import Policy, contents_of, key_words


def record(
    policy: Playable,
    env: object,
    dataset: str,
    episodes: int = 100,
    *,
    seed: int = 0,
    stochastic: bool = False,
    env_args: Mapping[str, object] | None = None,
    max_episode_steps: int | None = None,
) -> Path:
    """Play episodes into a new Minari data set with this id, and give its folder.

    `policy` is a trained one, or any function from an observation to an action.
    """
    options = EvalOptions(episodes=episodes, seed=seed, stochastic=stochastic)
    minari.check_new(dataset)
    controller, factory = load_controller(policy), EnvFactory.of(env, env_args)
    codec, settings = codec_of(controller), env_options_of(controller, factory, max_episode_steps)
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
        plan = EpisodePlan(options.seed, 1, reseed_after=0, episodes=options.episodes, cap=limit)
        played = _play(single, controller, plan, options)
    origin = controller.about["algorithm"] if isinstance(controller, Policy) else "a controller"
    return minari.write(dataset, played, declared, origin)


class CountedChance(Chance):
    """With this chance, an episode's draws follow from its own seed, whatever came before."""

    def begin(self, seed: int, longest: int) -> None:
        self.space.seed(seed + 1)
        self.seeds = itertools.count(seed * longest + 1)

    def draw_words(self) -> np.ndarray:
        return key_words(next(self.seeds))


def _play(
    env: gymnasium.Env, controller: Controller, plan: EpisodePlan, options: EvalOptions
) -> list[list[tuple[object, ...]]]:
    """Return the episodes as the environment itself gave them, in the form that Minari takes."""
    info, moments = info_of(env), list[Moment]()
    codec = codec_of(controller) or codec_for_scripts(info)
    chance = CountedChance(np.random.default_rng(options.seed), info.action_space)
    player: Player
    if isinstance(controller, Script):
        player = controller
    else:
        repeat = contents_of(controller).options.action_repeat
        player = FramePlayer(controller, codec, options.stochastic, repeat)
    # The policy repeats its own actions, and not the environment, so the data set has every frame.
    rounds = play_rounds([env], codec, EnvOptions(), plan, player, chance, moments.append)
    next(rounds)
    episodes: list[list[tuple[object, ...]]] = []
    while len(episodes) < options.episodes:
        chance.begin(plan.seed_for(0, len(episodes)), plan.cap or 0)
        moments.clear()
        steps = list[Step]()
        while not (steps and steps[-1].episode):
            steps += next(rounds).steps
        if not is_faulted(steps[-1].episode):
            episodes.append(_as_minari_episode(moments, steps))
    return episodes


def _as_minari_episode(moments: list[Moment], steps: list[Step]) -> list[tuple[object, ...]]:
    start = moments[0]
    is_observed = holds_mask(start.observation) and MASK not in start.info

    def info(mask: object) -> dict[str, object]:
        return {} if mask is None or is_observed else {MASK: mask}

    rows: list[tuple[object, ...]] = [(start.observation, info(start.mask))]
    for moment, step in zip(moments, steps, strict=True):
        outcome = step.reward, step.terminated, step.truncated
        rows.append((moment.action, moment.next_observation, *outcome, info(moment.next_mask)))
    return rows
