"""Scoring a policy on the real environment."""

import collections
import contextlib
import dataclasses
import itertools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv

from rollick.core import Episode
from rollick.envs.episodes import counts_absence
from rollick.envs.factory import EnvFactory
from rollick.envs.info import info_of
from rollick.envs.options import EnvOptions
from rollick.envs.vector.base import EpisodePlan
from rollick.envs.vector.host import HostEnv, in_process
from rollick.errors import Refused
from rollick.maths.keys import key_from
from rollick.maths.noise import uniform_action
from rollick.maths.trees import where_env
from rollick.policy.policy import Policy, contents_of
from rollick.settings import Function, Settings, setting
from rollick.spaces.codec import SpaceCodec
from rollick.spaces.info import EnvInfo

DEFAULT_CAP = 10_000
# Enough environments that choosing their actions together costs little beside stepping them.
MOST_ENVS = 16
KEPT_ACTIONS = 10_000  # rounds of the latest evaluation, for histograms


@dataclass(frozen=True, kw_only=True)
class EvalOptions(Settings):
    episodes: int = setting(100, "Episodes to play.", least=1, most=10**7)
    seed: int = setting(0, "Fixes where the episodes start.", least=0, below=2**53)
    stochastic: bool = setting(False, "Sample actions instead of taking the greedy one.")
    num_envs: int | None = setting(None, "Environments that play at once.", least=1, most=2**20)
    max_steps: int | None = setting(
        None, "Cut episodes here; 10,000 if unset and there is no time limit.", least=1
    )
    epsilon: float | None = setting(
        None, "Chance of a random action; 0.01 on Atari if unset.", least=0, most=1
    )
    stall_steps: int | None = setting(
        None,
        "Cut an episode after this many steps with no reward; 2,000 on Atari if unset.",
        least=0,
    )


@dataclass(frozen=True)
class Evaluation:
    """One entry for each episode, in the order of their seeds."""

    returns: list[float]
    lengths: list[int]
    metrics: dict[str, list[float]]  # NaN where an episode did not report one
    cut: int  # how many were stopped by the cap on their length

    @property
    def mean_return(self) -> float:
        return float(np.mean(self.returns))

    def means(self) -> dict[str, float]:
        """Of each of the environment's own metrics."""
        return {name: float(np.nanmean(values)) for name, values in self.metrics.items()}

    def __repr__(self) -> str:
        spread = np.std(self.returns)
        return f"<Evaluation: {self.mean_return:.6g} +- {spread:.3g}, {len(self.returns)} episodes>"


class Interrupted(Exception):
    pass


class Evaluator:
    """Keeps its environments open from one evaluation to the next."""

    def __init__(
        self, envs: list[Any], factory: EnvFactory, codec: SpaceCodec, env_options: EnvOptions
    ) -> None:
        self.envs, self.codec, self.info = envs, codec, info_of(envs[0])
        check_fit(codec, self.info, factory.label)
        self.actions: collections.deque[np.ndarray] = collections.deque(maxlen=KEPT_ACTIONS)
        self.usual = factory.adapter.evaluation_defaults
        self.env_options = dataclasses.replace(
            env_options, reward_function=None, end_on_life_loss=False
        )
        # Finds what cannot work with these environments now, and not at the first evaluation.
        in_process(envs, codec, self.env_options, EpisodePlan(0, len(envs)))

    @staticmethod
    def open(
        factory: EnvFactory,
        codec: SpaceCodec,
        env_options: EnvOptions,
        options: EvalOptions,
        opened: contextlib.ExitStack,
    ) -> "Evaluator":
        factory = factory.as_team() if codec.is_team else factory
        num_envs = options.num_envs or (MOST_ENVS if factory.is_harmless else 1)
        envs = factory.open(env_options, opened, min(num_envs, options.episodes))
        return Evaluator(envs, factory, codec, env_options)

    def __call__(
        self, policy: Policy, options: EvalOptions, interrupted: Callable[[], bool] = lambda: False
    ) -> Evaluation:
        """Each environment plays a share fixed beforehand, or short episodes would be favoured."""
        unset = {name: x for name, x in self.usual.items() if getattr(options, name) is None}
        options = dataclasses.replace(options, **unset)
        is_vector = isinstance(self.envs[0], VectorEnv)
        envs = self.envs[: options.episodes]
        num_envs = envs[0].num_envs if is_vector else len(envs)
        limited = self.env_options.max_episode_steps or self.info.time_limit
        cap = options.max_steps or (None if limited else DEFAULT_CAP)
        plan = EpisodePlan(
            options.seed,
            num_envs,
            reseed_after=0,
            episodes=options.episodes,
            cap=cap,
            stall_steps=options.stall_steps,
        )
        env = HostEnv(in_process(envs, self.codec, self.env_options, plan), num_envs)
        played: dict[int, Episode] = {}
        numbers = [itertools.count(index, num_envs) for index in range(num_envs)]
        self.actions.clear()
        act = contents_of(policy).act
        random = np.random.default_rng(options.seed)
        frame, past, first, new = env.frame, None, None, [True]
        while len(played) < options.episodes:
            if interrupted():
                raise Interrupted
            words = random.integers(2**32, size=2, dtype=np.uint32) if options.stochastic else None
            action, later = act(past, frame, first, words)
            # An environment with no new frame has nothing more to remember.
            past = later if past is None or all(new) else where_env(np.array(new), later, past)
            action = np.array(action)
            if options.epsilon and (at_random := random.random(num_envs) < options.epsilon).any():
                key = key_from(random.integers(2**32, size=2, dtype=np.uint32))
                uniform = uniform_action(self.codec.actions.spec, num_envs, frame.mask, key)
                action[at_random] = np.array(uniform)[at_random]
            steps = env.step(action)
            self.actions.append(action[[step.valid for step in steps]])
            frame = env.frame
            first = None if past is None else np.array([bool(x.first_frame) for x in steps])
            new = [step.valid or bool(step.first_frame) for step in steps]
            played |= {next(n): x.episode for n, x in zip(numbers, steps, strict=True) if x.episode}
        return _summary([played[number] for number in sorted(played)], cap)


def evaluate(
    policy: Policy,
    env: Any,
    episodes: int = 100,
    *,
    seed: int = 0,
    stochastic: bool = False,
    env_args: Mapping[str, Any] | None = None,
    num_envs: int | None = None,
    max_steps: int | None = None,
    epsilon: float | None = None,
    stall_steps: int | None = None,
    max_episode_steps: int | None = None,
    metrics_function: Function | None = None,
) -> Evaluation:
    """Play `episodes` with the policy's greedy actions. One seed gives any policy the same starts.

    `max_episode_steps` replaces the environment's time limit, as it does in training. `max_steps`
    cuts episodes that last too long; without either, and with no time limit, the cut is at 10,000.
    `epsilon` is the chance of a random action, and `stall_steps` cuts an episode that goes that
    long with no reward. They are off, except on Atari, where they are 0.01 and 2,000.
    """
    options = EvalOptions(
        episodes=episodes,
        seed=seed,
        stochastic=stochastic,
        num_envs=num_envs,
        max_steps=max_steps,
        epsilon=epsilon,
        stall_steps=stall_steps,
    )
    env_options = env_options_of(policy, max_episode_steps, metrics_function)
    factory, codec = EnvFactory.of(env, env_args), contents_of(policy).codec
    with contextlib.ExitStack() as opened:
        return Evaluator.open(factory, codec, env_options, options, opened)(policy, options)


def env_options_of(
    policy: Policy, max_episode_steps: int | None, metrics_function: Function | None = None
) -> EnvOptions:
    return EnvOptions(
        **contents_of(policy).options.values(),
        max_episode_steps=max_episode_steps,
        metrics_function=metrics_function,
    )


def _summary(episodes: list[Episode], cap: int | None) -> Evaluation:
    examples = {name: value for episode in episodes for name, value in episode.metrics.items()}
    absent = {name: 0.0 if counts_absence(name, x) else math.nan for name, x in examples.items()}
    return Evaluation(
        returns=[episode.score for episode in episodes],
        lengths=[episode.length for episode in episodes],
        metrics={
            name: [float(e.metrics.get(name, x)) for e in episodes] for name, x in absent.items()
        },
        cut=sum(episode.length == cap for episode in episodes),
    )


def check_fit(codec: SpaceCodec, info: EnvInfo, label: str) -> None:
    observations, actions = codec.observations, codec.actions
    fits = actions.fits(info.action_space) and observations.fits(info.observation_space)
    if not fits or info.is_team != codec.is_team:
        raise Refused(
            f"The policy reads {codec.observations} and gives {actions} actions, but {label} "
            f"has the spaces {info.observation_space} and {info.action_space}. Evaluate "
            "on an environment with the spaces that it was trained on."
        )
