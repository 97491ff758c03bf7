"""This module scores a policy or a script on the real environment."""

import collections
import contextlib
import dataclasses
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv

from rollick import notebook, sb3
from rollick.config.run import OPPONENTS, RANDOM, SELF, opponent_named
from rollick.core import Episode
from rollick.envs.episodes import COST, OVER, counts_absence, is_faulted, is_within
from rollick.envs.factory import EnvFactory
from rollick.envs.info import info_of
from rollick.envs.options import EnvOptions
from rollick.envs.vector.base import EpisodePlan
from rollick.envs.vector.host import in_process
from rollick.errors import Refused
from rollick.evaluation.evidence import Transcriber, Transcript, sample_labels
from rollick.evaluation.player import Chance, FramePlayer, Player
from rollick.evaluation.rollout import play_rounds
from rollick.evaluation.script import (
    Controller,
    Playable,
    Script,
    codec_for_scripts,
    load_controller,
)
from rollick.evaluation.statistics import independent_values, mean_interval
from rollick.evaluation.versus import Versus
from rollick.evaluation.watching import OnReset, OnStep
from rollick.policy.policy import contents_of
from rollick.settings import Function, Settings, setting
from rollick.spaces.codec import SpaceCodec
from rollick.spaces.info import EnvInfo
from rollick.spaces.pointers import resize_for_space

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
    opponent: Any = setting(
        None, f"Who has a game's other seats: {OPPONENTS}. In turns, random if unset."
    )


@dataclass(frozen=True)
class Evaluation:
    """An evaluation has one entry for each episode, in the order of their seeds."""

    returns: list[float]
    lengths: list[int]
    metrics: dict[str, list[float]]  # NaN where an episode did not report one
    cut: int  # how many were stopped by the cap on their length
    limits: dict[str, float] | None = None  # the policy's, by cost
    rating: float | None = None  # during self-play
    training_return: float | None = None  # during a run with a validation split, on the other one
    transcripts: Sequence[Transcript] = field(default=(), repr=False, compare=False)
    faults: int = 0  # further episodes, which were cut by a step that raised and are left out

    @staticmethod
    def concatenate(parts: Sequence["Evaluation"]) -> "Evaluation":
        """Join evaluations of one player, end to end."""
        examples = {name: values[0] for part in parts for name, values in part.metrics.items()}
        metrics: dict[str, list[float]] = {name: [] for name in examples}
        for part, (name, example) in itertools.product(parts, examples.items()):
            metrics[name] += part.metrics.get(name, [_absent(name, example)] * len(part.returns))
        return Evaluation(
            returns=[each for part in parts for each in part.returns],
            lengths=[each for part in parts for each in part.lengths],
            metrics=metrics,
            cut=sum(part.cut for part in parts),
            faults=sum(part.faults for part in parts),
            limits=parts[0].limits,
            transcripts=[each for part in parts for each in part.transcripts],
        )

    @property
    def distinct_episodes(self) -> int:
        """Count the episodes, with those that replay another counted once."""
        return len(set(self._labels()))

    @property
    def is_one_history(self) -> bool:
        """Return True if several seeds all gave the same episode."""
        return self.distinct_episodes == 1 < len(self.returns)

    def interval(self, values: Sequence[float]) -> tuple[float, float]:
        """Give the 95% interval for the mean of one number from each episode."""
        return mean_interval(independent_values(values, self._labels()))

    def _labels(self) -> np.ndarray:
        return sample_labels(self.transcripts) if self.transcripts else np.arange(len(self.returns))

    @property
    def mean_return(self) -> float:
        return float(np.mean(self.returns))

    @property
    def costs(self) -> dict[str, float]:
        """Give the mean episode total of each cost that has a limit."""
        return {name: float(np.mean(self.metrics[COST + name])) for name in self.limits or ()}

    @property
    def over_limit(self) -> dict[str, float]:
        """Give the share of episodes in which each cost went over its limit."""
        return {name: float(np.mean(self.metrics[OVER + name])) for name in self.limits or ()}

    @property
    def keeps_limits(self) -> bool:
        return all(is_within(self.costs[name], x) for name, x in (self.limits or {}).items())

    def costs_in_words(self) -> list[str]:
        costs, over = self.costs, self.over_limit
        return [
            f"{name} {costs[name]:.6g} is {'within' if is_within(costs[name], limit) else 'over'} "
            f"its limit of {limit:g} ({over[name]:.0%} of episodes over)"
            for name, limit in (self.limits or {}).items()
        ]

    def means(self) -> dict[str, float]:
        """Give the mean of each of the environment's own metrics."""
        return {name: float(np.nanmean(values)) for name, values in self.metrics.items()}

    def __repr__(self) -> str:
        spread = np.std(self.returns)
        return f"<Evaluation: {self.mean_return:.6g} +- {spread:.3g}, {len(self.returns)} episodes>"

    def _repr_html_(self) -> str:
        columns = {"return": self.returns, "steps": self.lengths, **self.metrics}
        measures: tuple[Callable[..., Any], ...] = np.nanmean, np.nanstd, np.nanmin, np.nanmax
        rows = [(name, *(each(x) for each in measures)) for name, x in columns.items()]
        heading = [f"{len(self.returns):,} episodes", "mean", "deviation", "lowest", "highest"]
        interval = notebook.interval(*self.interval(self.returns))
        notes = [f"95% interval of the mean return: {interval}."]
        notes += [f"The mean {words}." for words in self.costs_in_words()]
        if self.is_one_history:
            notes.append("Every seed gave the same episode.")
        if self.cut:
            notes.append(f"{self.cut:,} episodes were cut at {max(self.lengths):,} steps.")
        if self.faults:
            notes.append(f"{self.faults:,} more episodes are left out, since a step raised.")
        return notebook.output(notebook.table(heading, rows), notebook.paragraphs(notes))


class Interrupted(Exception):
    pass


class Evaluator:
    """An evaluator keeps its environments open between evaluations. Scripts need no codec."""

    def __init__(
        self,
        envs: list[Any],
        factory: EnvFactory,
        codec: SpaceCodec | None,
        env_options: EnvOptions,
        opponent: Playable | None = None,
    ) -> None:
        opponent = opponent_named(opponent)
        self.plays_itself = opponent == SELF
        if opponent is not None or info_of(envs[0]).takes_turns:
            other = load_controller(RANDOM if opponent is None or self.plays_itself else opponent)
            games = (env.game if isinstance(env, Versus) else env for env in envs)
            envs = [Versus(game, other, factory.label) for game in games]
        self.envs, self.info = envs, info_of(envs[0])
        if codec:
            codec = resize_for_space(codec, self.info.action_space)
            check_fit(codec := codec.placed_in(self.info), self.info, factory.label)
        self.codec = codec or codec_for_scripts(self.info)
        self.actions: collections.deque[np.ndarray] = collections.deque(maxlen=KEPT_ACTIONS)
        self.on_steps: Callable[[int], None] = lambda steps: None  # hears how many each call took
        self.replays_faults = True  # whether an episode in which a step raised is replaced
        self.usual = factory.adapter.evaluation_defaults
        self.env_options = dataclasses.replace(
            env_options, reward_function=None, end_on_life_loss=False
        )
        # Finds what cannot work with these environments now, and not at the first evaluation.
        in_process(envs, self.codec, self.env_options, EpisodePlan(0, len(envs)))

    @staticmethod
    def open(
        factory: EnvFactory,
        codec: SpaceCodec | None,
        env_options: EnvOptions,
        options: EvalOptions,
        opened: contextlib.ExitStack,
    ) -> "Evaluator":
        factory = factory.as_team() if options.opponent or (codec and codec.is_team) else factory
        num_envs = options.num_envs or (MOST_ENVS if factory.is_harmless else 1)
        envs = factory.open(env_options, opened, min(num_envs, options.episodes) if codec else 1)
        return Evaluator(envs, factory, codec, env_options, options.opponent)

    def __call__(
        self,
        controller: Controller,
        options: EvalOptions,
        interrupted: Callable[[], bool] = lambda: False,
        on_step: OnStep | None = None,
        on_reset: OnReset | None = None,
    ) -> Evaluation:
        """Give each environment a share fixed beforehand, or short episodes would be favoured."""
        unset = {name: x for name, x in self.usual.items() if getattr(options, name) is None}
        options = dataclasses.replace(options, **unset)
        is_vector = isinstance(self.envs[0], VectorEnv)
        envs = self.envs[: options.episodes]
        if self.plays_itself:
            for env in envs:
                env.seats = env.table.players_for(controller, options.stochastic)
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
        chance = Chance(
            np.random.default_rng(options.seed), self.info.action_space, options.epsilon
        )
        player: Player
        if isinstance(controller, Script):
            player = controller
            chance.seed_space()
        else:
            player = FramePlayer(controller, self.codec, options.stochastic)
        env_options = self.env_options
        if on_step:
            # What has been shown or traced of an episode cannot be left out afterwards.
            env_options = dataclasses.replace(env_options, max_faults=0)
        rounds = play_rounds(envs, self.codec, env_options, plan, player, chance, on_step, on_reset)
        played: dict[int, tuple[Episode, Transcript]] = {}
        transcribers = [Transcriber(step) for step in next(rounds).steps]
        numbers = [itertools.count(index, num_envs) for index in range(num_envs)]
        taken = faults = 0
        self.actions.clear()
        try:
            while len(played) + (0 if self.replays_faults else faults) < options.episodes:
                if interrupted():
                    raise Interrupted
                actions, steps = next(rounds)
                valid = [step.valid for step in steps]
                taken += sum(valid)
                if isinstance(actions, np.ndarray):
                    self.actions.append(actions if all(valid) else actions[valid])
                for index, step in enumerate(steps):
                    transcript = transcribers[index].add(actions[index], step)
                    if is_faulted(step.episode):
                        faults += 1
                    elif step.episode and transcript:
                        played[next(numbers[index])] = step.episode, transcript
        finally:
            self.on_steps(taken + faults)
        if not played:
            raise Interrupted("An evaluation was given up, since a step raised in each episode.")
        episodes, transcripts = zip(*(played[number] for number in sorted(played)), strict=True)
        summary, limits = _summary(episodes, cap), self.env_options.limits or None
        return dataclasses.replace(summary, limits=limits, transcripts=transcripts, faults=faults)


@sb3.explains_keywords
def evaluate(
    policy: Playable,
    env: object,
    episodes: int = 100,
    *,
    seed: int = 0,
    stochastic: bool = False,
    env_args: Mapping[str, object] | None = None,
    num_envs: int | None = None,
    max_steps: int | None = None,
    epsilon: float | None = None,
    stall_steps: int | None = None,
    max_episode_steps: int | None = None,
    metrics_function: Function | None = None,
    opponent: Playable | None = None,
) -> Evaluation:
    """Play `episodes` with the policy's greedy actions. One seed gives any policy the same starts.

    `policy` may also be a script: any function from an observation to an action.
    `max_episode_steps` replaces the environment's time limit, as it does in training. `max_steps`
    cuts episodes that last too long; without either, and with no time limit, the cut is at 10,000.
    `epsilon` is the chance of a random action, and `stall_steps` cuts an episode that goes that
    long with no reward. They are off, except on Atari, where they are 0.01 and 2,000.
    In a game, the policy has one seat and the `opponent` the others: by default, random moves.
    """
    options = EvalOptions(
        episodes=episodes,
        seed=seed,
        stochastic=stochastic,
        num_envs=num_envs,
        max_steps=max_steps,
        epsilon=epsilon,
        stall_steps=stall_steps,
        opponent=opponent,
    )
    player, factory = load_controller(policy), EnvFactory.of(env, env_args)
    env_options = env_options_of(player, factory, max_episode_steps, metrics_function)
    with contextlib.ExitStack() as opened:
        evaluator = Evaluator.open(factory, codec_of(player), env_options, options, opened)
        return evaluator(player, options)


def codec_of(player: Controller) -> SpaceCodec | None:
    return None if isinstance(player, Script) else contents_of(player).codec


def env_options_of(
    player: Controller,
    factory: EnvFactory,
    max_episode_steps: int | None,
    metrics_function: Function | None = None,
) -> EnvOptions:
    """Return a policy's own options, or for a script those that the environment usually has."""
    usual = {k: x for k, x in factory.defaults().items() if k == "team_score"}
    return EnvOptions(
        **(usual if isinstance(player, Script) else contents_of(player).options.values()),
        max_episode_steps=max_episode_steps,
        metrics_function=metrics_function,
    )


def _absent(name: str, example: float) -> float:
    """Give the value of a metric in an episode that did not report it."""
    return 0.0 if counts_absence(name, example) else math.nan


def _summary(episodes: Sequence[Episode], cap: int | None) -> Evaluation:
    examples = {name: value for episode in episodes for name, value in episode.metrics.items()}
    absent = {name: _absent(name, x) for name, x in examples.items()}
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
        is_seat = info.is_team and not codec.is_team
        raise Refused(
            f"The policy reads {codec.observations} and gives {actions} actions, but {label} "
            f"has the spaces {info.observation_space} and {info.action_space}. Evaluate "
            "on an environment with the spaces that it was trained on."
            + (" To play one seat of a game, give --opponent." if is_seat else "")
        )
