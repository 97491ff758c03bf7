"""Reads what one copy of an environment says: encodes it, checks it, and keeps its score."""

import functools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from rollick.core import Episode, Frame
from rollick.envs.actions import ActionLayout
from rollick.envs.observations import MASK, ObservationLayout
from rollick.envs.options import EnvOptions
from rollick.envs.parameterised import ParameterisedLayout
from rollick.envs.teams.layouts import TeamActions
from rollick.errors import Refused, RunFailed

SUMMED = "_sum"
RETURN = "return/"  # begins the metrics that are the returns of a team's members
SCALARS = float, int, np.floating, np.integer, np.bool_
LARGEST = 3e38  # that float32 holds
FLAGS = bool, np.bool_


Layout = ActionLayout | ParameterisedLayout | TeamActions


@dataclass(frozen=True)
class Protocol:
    """How to talk to every copy of one environment."""

    observations: ObservationLayout
    actions: Layout
    options: EnvOptions

    @property
    def is_team(self) -> bool:
        return isinstance(self.actions, TeamActions)


class Step(NamedTuple):
    """One copy's part of a `Timestep`."""

    next_frame: Frame
    reward: Any = 0.0  # for a team, an array by member
    terminated: bool = False
    truncated: bool = False
    valid: bool = False
    first_frame: Frame | None = None
    episode: Episode | None = None  # if one has just ended
    seeding: int | None = None  # which of the copy's seeds `first_frame` was reset with, if any
    score: float = 0.0  # of the episode in progress

    @property
    def current(self) -> Frame:
        """What the copy has to act on next."""
        return self.first_frame or self.next_frame


def is_flag(name: str, value: Any) -> bool:
    return isinstance(value, FLAGS) or "success" in name


@functools.lru_cache(maxsize=1024)
def _names(key: Any, is_boolean: bool) -> tuple[str, str, bool]:
    """A number's name, the name of its total, and whether it is a flag."""
    return str(key), f"{key}{SUMMED}", is_boolean or is_flag(str(key), None)


class Reader:
    no_reward: Any = 0.0

    def __init__(self, protocol: Protocol, copy: int, ask_mask: Callable[[], Any] | None) -> None:
        self.protocol = protocol
        self.copy = copy
        self.ask_mask = ask_mask
        self.category_sizes = np.array(protocol.observations.category_sizes, np.uint32)
        self.zeros = np.zeros(protocol.observations.numbers, np.float32)
        self.takes_mask = protocol.actions.takes_mask
        self.masked: bool | None = None  # settled by the first observation
        self.steps = 0
        self.score, self.length = 0.0, 0
        self.metrics: dict[str, float] = {}

    def failure(self, fault: str) -> RunFailed:
        return RunFailed(
            f"Copy {self.copy} of the environment, at its step {self.steps}: {fault}. "
            "`rollick check` tests an environment for faults like this."
        )

    def begin(self, observation: Any, info: Mapping[str, Any]) -> Frame:
        self.score, self.length, self.metrics = 0.0, 0, {}
        return self.frame(observation, info, live=True)

    def tally(self, reward: Any, info: Mapping[str, Any]) -> Any:
        """Add the environment's own reward and the numbers in `info` to the episode."""
        if type(reward) is not float or not -LARGEST < reward < LARGEST:
            reward = self.number(reward, "the reward")
        self.score += reward
        if info:
            self.note(info)
        return reward

    def note(self, numbers: Mapping[str, Any], summed: bool = True) -> None:
        metrics = self.metrics
        for key, value in numbers.items():
            if not isinstance(value, SCALARS):
                is_one = isinstance(value, np.ndarray) and value.shape in ((), (1,))
                if not (is_one and isinstance(value := value.item(), SCALARS)):
                    continue
            name, total, flag = _names(key, isinstance(value, FLAGS))
            if not math.isfinite(number := float(value)):
                continue
            metrics[name] = bool(number) if flag and number in (0, 1) else number
            if summed and not flag:
                metrics[total] = metrics.get(total, 0) + number

    def number(self, value: Any, what: str) -> float:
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

    def reward(self, value: Any, what: str) -> Any:
        """What to learn from, given a reward in the environment's form."""
        return self.number(value, what)

    def clipped(self, reward: Any) -> Any:
        limit = self.protocol.options.reward_clip
        return reward if limit is None else np.minimum(np.maximum(reward, -limit), limit)

    def episode(self) -> Episode:
        return episode_of(self.score, self.length, self.metrics)

    def frame(self, observation: Any, info: Mapping[str, Any], live: bool) -> Frame:
        """`live` says that the agent will have to act on it."""
        layout = self.protocol.observations
        try:
            frame = layout.encode(observation)
        except (LookupError, TypeError, ValueError) as error:
            raise self.failure(layout.fault(observation) or str(error)) from None
        if not self.is_sound(frame):
            raise self.failure(layout.fault(observation) or "the observation is outside its space")
        if not self.takes_mask or (self.masked is False and MASK not in info):
            return frame
        mask = self.mask(observation, info, live)
        return frame if mask is None else frame._replace(mask=mask)

    def is_sound(self, frame: Frame) -> bool:
        numbers, categories, images, *_ = frame
        # Zero times anything finite is zero, and this is five times quicker than isfinite.
        if numbers is not None and numbers.dot(self.zeros) != 0:
            return False
        # Viewed as unsigned, a negative index is a huge one.
        if categories is not None and (categories.view(np.uint32) >= self.category_sizes).any():
            return False
        return not images or all(x.dtype == np.uint8 or np.isfinite(x).all() for x in images)

    def given_mask(self, observation: Any, info: Mapping[str, Any]) -> Any:
        return find_mask(self.protocol.observations, observation, info, self.ask_mask)

    def mask(self, observation: Any, info: Mapping[str, Any], live: bool) -> np.ndarray | None:
        actions, given = self.protocol.actions, self.given_mask(observation, info)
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
        if live:
            raise self.failure("the action mask allows no move, yet the episode has not ended")
        return np.ones(actions.spec.size, bool)


def episode_of(score: float, length: int, metrics: dict[str, float]) -> Episode:
    """Only an episode that ends in a goal has steps per goal, so their mean is over the goals."""
    scored = {"steps_per_goal": float(length)} if metrics.get("goal") == 1 else {}
    return Episode(score, length, metrics | scored)


def mask_method(env: Any) -> Callable[[], Any] | None:
    return env.get_wrapper_attr("action_masks") if env.has_wrapper_attr("action_masks") else None


def find_mask(
    layout: ObservationLayout,
    observation: Any,
    info: Mapping[str, Any],
    ask: Callable[[], Any] | None,
) -> Any:
    """From the observation, or else from info, or else by asking the environment."""
    if layout.mask_path is not None:
        return layout.mask_in(observation)
    return info.get(MASK) if MASK in info or ask is None else ask()


def logged_as(stage: str, metric: str) -> str:
    return f"{stage}/{metric}" if metric.startswith(RETURN) else f"{stage}/info/{metric}"


def episode_means(episodes: list[Episode]) -> dict[str, float]:
    """Each metric's mean. An episode that never reported a flag or a sum counts as 0 for it."""
    values: dict[str, list[float]] = {}
    for episode in episodes:
        for name, value in episode.metrics.items():
            values.setdefault(name, []).append(value)
    return {
        name: sum(seen) / (len(episodes) if counts_absence(name, seen[0]) else len(seen))
        for name, seen in values.items()
    }


def counts_absence(name: str, value: float) -> bool:
    return is_flag(name, value) or name.endswith(SUMMED)
