"""Reads what one environment says: encodes it, checks it, and keeps its score."""

import functools
import math
from collections.abc import Callable, Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from rollick.core import DURATION, Episode, Frame
from rollick.envs.adapters.gym import convert_space
from rollick.envs.episodes import FLAGS, NO_DURATION, SUMMED, cost_metrics, episode_of, is_flag
from rollick.envs.options import EnvOptions
from rollick.errors import Refused, RunFailed, warn
from rollick.spaces.base_controller import BaseController
from rollick.spaces.codec import SpaceCodec, find_mask
from rollick.spaces.coercion import Unreadable, fraction_in
from rollick.spaces.observations import MASK, ObservedLeaf, find_whole_leaves
from rollick.spaces.pointers import apply_pointer

SCALARS = float, int, np.floating, np.integer, np.bool_
DEAD_END = "the action mask allows no move, yet the episode goes on. Any move is allowed there"
LARGEST = 3e38  # that float32 holds
Reward = float | np.ndarray  # to learn from; a team has one for each member


class Step(NamedTuple):
    """One environment's part of a `Timestep`."""

    next_frame: Frame
    reward: Any = 0.0  # for a team, an array by member
    terminated: bool = False
    truncated: bool = False
    valid: bool = False
    first_frame: Frame | None = None
    episode: Episode | None = None  # if one has just ended
    seeding: int | None = None  # which of the environment's seeds `first_frame` had, if any
    score: float = 0.0  # of the episode in progress
    cost: np.ndarray | None = None  # of each that has a limit
    duration: float = 0.0  # with the setting `durations`

    @property
    def current(self) -> Frame:
        """Give the frame that the environment has to act on next."""
        return self.first_frame or self.next_frame


@functools.lru_cache(maxsize=1024)
def _names(key: Hashable, is_boolean: bool) -> tuple[str, str, bool]:
    """Give a number's name, the name of its total, and whether it is a flag."""
    return str(key), f"{key}{SUMMED}", is_boolean or is_flag(str(key), None)


class Monitor:
    no_reward: Reward = 0.0

    def __init__(
        self,
        codec: SpaceCodec,
        options: EnvOptions,
        index: int,
        ask_mask: Callable[[], object] | None,
    ) -> None:
        self.codec, self.options = codec, options
        self.index = index
        self.ask_mask = ask_mask
        self.takes_mask = codec.actions.takes_mask
        self.masked: bool | None = None  # settled by the first observation
        self.steps = 0
        self.latest: Frame | None = None
        self.met_a_dead_end = self.is_training = False
        self.whole: list[ObservedLeaf] = []  # that are watched for a fraction
        self.score, self.length = 0.0, 0
        self.metrics: dict[str, float] = {}
        self.base = BaseController(options.base, codec.actions) if options.base else None
        self.limits = options.limits
        self.cost = self.total_cost = np.zeros(len(self.limits))  # of the step, and of the episode
        self.duration = 0.0

    def watch_fractions(self, space: object) -> None:
        self.whole = find_whole_leaves(self.codec.observations.leaves, convert_space(space))

    def _warn_of_fractions(self, observation: object) -> None:
        for leaf in self.whole:
            value = self.codec.observations.value_at(observation, leaf, ())
            if odd := fraction_in(np.asarray(value)):
                warn(f"The {leaf.name} {odd.fault}. It is used as it is; {odd.fix}.")
                self.whole = []
                return

    def failure(self, fault: str) -> Exception:
        return RunFailed(
            f"Copy {self.index} of the environment, at its step {self.steps}: {fault}. "
            "`rollick check` tests an environment for faults like this."
        )

    def clear(self) -> None:
        self.score, self.length, self.metrics = 0.0, 0, {}
        self.total_cost = np.zeros(len(self.limits))

    def begin(self, observation: object, info: Mapping[str, object]) -> Frame:
        self.clear()
        if self.base:
            self.base.reset()
        self.latest = self.frame(observation, info, live=True)
        return self.latest

    def after(
        self, observation: object, info: Mapping[str, object], terminated: bool, live: bool
    ) -> Frame:
        """Encode what a step led to. Nothing is valued after a termination, so any will do."""
        if observation is None and not live and self.latest:
            if terminated:
                return self.latest
            raise self.failure(
                "the observation is None at a time limit, where the agent values what would have "
                "followed; return the last observation"
            )
        self.latest = self.frame(observation, info, live)
        return self.latest

    def info(self, given: object) -> Mapping[str, object]:
        if not isinstance(given, Mapping | None):
            raise self.failure(f"info is a {type(given).__name__}, but it must be a dict")
        return given or {}

    def flag(self, given: ArrayLike) -> bool:
        if not isinstance(given, SCALARS) and np.size(given) != 1:
            raise self.failure(f"terminated and truncated are one flag each, but one is {given!r}")
        return bool(given[0] if isinstance(given, list | tuple) else given)

    def add_reward(self, reward: Any, info: Mapping[str, object]) -> Reward:
        """Add the environment's own reward and the numbers in `info` to the episode."""
        if type(reward) is not float or not -LARGEST < reward < LARGEST:
            reward = self.number(reward, "the reward")
        self.score += reward
        if info:
            self.note(info)
        if self.limits:
            self.add_cost(info)
        if self.options.durations and self.is_training:
            self.duration += self.read_duration(info)
        return reward

    def read_duration(self, info: Mapping[str, object]) -> float:
        if DURATION not in info:
            raise self.failure(NO_DURATION)
        if (duration := self.number(info[DURATION], "the duration")) < 0:
            raise self.failure(f"the duration is {duration:g}, but it cannot be negative")
        return duration

    def take_duration(self) -> float:
        """Give the time that the steps have taken since it was last asked for."""
        duration, self.duration = self.duration, 0.0
        return duration

    def add_cost(self, info: Mapping[str, object]) -> None:
        cost = [self.number(info.get(name, 0.0), f"info[{name!r}]") for name in self.limits]
        self.cost, self.total_cost = self.cost + cost, self.total_cost + cost

    def take_cost(self) -> np.ndarray | None:
        """Give the cost of the steps since it was last taken."""
        if not self.limits:
            return None
        cost, self.cost = self.cost, np.zeros(len(self.limits))
        return cost

    def note(self, numbers: Mapping[str, object], summed: bool = True) -> None:
        metrics = self.metrics
        for key, value in numbers.items():
            if not isinstance(value, SCALARS):
                if not (isinstance(value, np.ndarray) and value.shape in ((), (1,))):
                    continue
                if not isinstance(value := value.item(), SCALARS):
                    continue
            name, total, flag = _names(key, isinstance(value, FLAGS))
            if not math.isfinite(number := float(value)):
                continue
            metrics[name] = bool(number) if flag and number in (0, 1) else number
            if summed and not flag:
                metrics[total] = metrics.get(total, 0) + number

    def number(self, value: object, what: str) -> float:
        if not isinstance(value, SCALARS):
            array = np.asarray(value)
            if array.size != 1:
                raise self.failure(f"{what} has shape {array.shape}, but it must be one number")
            if array.dtype.kind not in "fiub":
                raise self.failure(f"{what} is {value!r}, but it must be a number")
            value = array.item()
        if not abs(value := float(value)) < LARGEST:
            raise self.failure(f"{what} is {'NaN' if math.isnan(value) else 'infinite'}")
        return value

    def reward(self, value: object, what: str) -> Reward:
        """Give the reward to learn from, for one in the environment's form."""
        return self.number(value, what)

    def clip_reward(self, reward: Reward) -> Reward:
        limit = self.options.reward_clip
        return reward if limit is None else np.minimum(np.maximum(reward, -limit), limit)

    def episode(self) -> Episode:
        costs = cost_metrics(self.total_cost, self.limits)
        return episode_of(self.score, self.length, self.metrics | costs)

    def frame(self, observation: object, info: Mapping[str, object], live: bool) -> Frame:
        """Encode an observation. `live` says that the agent will have to act on it."""
        layout = self.codec.observations
        try:
            frame = layout.encode(observation)
        except (LookupError, TypeError, ValueError) as error:
            raise self.failure(layout.fault(observation) or str(error)) from None
        if self.whole:
            self._warn_of_fractions(observation)
        if self.base:
            frame = frame._replace(base=self.base_for(self.base, live)(observation))
        if self.takes_mask and (self.masked is not False or MASK in info):
            mask = self.mask(observation, info, live)
            frame = frame if mask is None else frame._replace(mask=mask)
        return self._fit_lists(frame) if frame.lists else frame

    def base_for(self, base: BaseController, live: bool) -> BaseController:
        """Give the copy of the base that is to see an observation."""
        return base

    def _fit_lists(self, frame: Frame) -> Frame:
        """Check the lists. In training a table keeps its declared size, but at play any will do."""
        try:
            frame = apply_pointer(self.codec, frame)
        except Unreadable as reason:
            raise self.failure(f"the observed list {reason.fault}; {reason.fix}") from None
        for leaf, rows in zip(self.codec.observations.lists or (), frame.lists, strict=True):
            if self.is_training and leaf.kind == "table" and len(rows) != leaf.rows:
                raise self.failure(f"{leaf.name} has {len(rows)} rows, and not {leaf.rows}")
        return frame

    def given_mask(self, observation: object, info: Mapping[str, object]) -> object:
        return find_mask(self.codec.observations, observation, info, self.ask_mask)

    def name_of_mask(self, given: object) -> str:
        """Name the part of a mask that allows no move."""
        return "the action mask"

    def mask(
        self, observation: object, info: Mapping[str, object], live: bool
    ) -> np.ndarray | None:
        actions, given = self.codec.actions, self.given_mask(observation, info)
        if self.masked is None:
            self.masked = given is not None
        if not self.masked:
            if given is not None:
                raise self.failure(f"step gives info[{MASK!r}] but reset did not; give it in both")
            return None
        try:
            mask = None if given is None else actions.encode_mask(given)
        except Refused as reason:
            raise self.failure(str(reason)) from None
        if mask is not None and actions.has_a_move(mask):
            return mask
        if live and mask is None:
            raise self.failure(f"info[{MASK!r}] is missing; give it at every reset and step")
        if not live:
            return np.ones(actions.spec.size, bool)
        if not self.length:
            raise self.failure(
                f"{self.name_of_mask(given)} allows no move at the start of an episode"
            )
        if not (self.met_a_dead_end or self.index):
            warn(f"At step {self.steps} of the environment, {DEAD_END}.")
        self.met_a_dead_end = True
        return actions.encode_mask_with_a_move(given)
