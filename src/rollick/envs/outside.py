"""An environment that rollick cannot step, because the user's own loop does."""

import contextlib
import copy
import dataclasses
import functools
import math
from collections.abc import Mapping
from typing import NoReturn

import gymnasium
import numpy as np
from numpy.typing import ArrayLike

from rollick.core import DURATION, MASK, Frame
from rollick.envs.adapters.gym import convert_space
from rollick.envs.factory import EnvFactory
from rollick.envs.options import EnvOptions
from rollick.envs.protocols import ResetAnswer
from rollick.envs.vector.monitor import Monitor, Step
from rollick.envs.vector.stacking import stack_frames
from rollick.errors import Refused
from rollick.spaces.base_controller import BaseController
from rollick.spaces.codec import SpaceCodec


class OwnLoop(gymnasium.Env):
    """This stands in for the user's environment. It has the spaces, and an example observation."""

    def __init__(self, observation_space: gymnasium.Space, action_space: gymnasium.Space) -> None:
        self.observation_space, self.action_space = observation_space, action_space

    def reset(self, *, seed: int | None = None, options: object = None) -> ResetAnswer:
        # A copy, since the user's own space may be seeded.
        space = copy.deepcopy(self.observation_space)
        space.seed(0)
        return space.sample(), {}

    def step(self, action: object) -> NoReturn:
        raise AssertionError("Only the user's own loop takes steps.")


@dataclasses.dataclass(frozen=True)
class Outside(EnvFactory):
    """This is the factory of a run whose steps come from the user's own loop."""

    @staticmethod
    def with_spaces(observation_space: object, action_space: object) -> "Outside":
        spaces = [convert_space(space) for space in (observation_space, action_space)]
        for space in spaces:
            if not isinstance(space, gymnasium.Space):
                raise Refused(
                    "A Learner takes an observation space and then an action space, each one of "
                    f"gymnasium.spaces, and was given a {type(space).__name__}."
                )
        return Outside(OwnLoop(*spaces), {}, None)

    @property
    def label(self) -> str:
        return "your loop"

    def make(self, options: EnvOptions, opened: contextlib.ExitStack) -> OwnLoop:
        return self.recipe

    def example_frame(self, codec: SpaceCodec, options: EnvOptions) -> Frame:
        reader = Reader(codec, options, ())
        # A made-up observation is not for the user's own code.
        base, reader.base = reader.base and np.zeros(codec.actions.spec.columns, np.float32), None
        return stack_frames([reader.read(self.recipe.reset()[0], None, True)._replace(base=base)])


class Reader(Monitor):
    """A reader checks what the user's loop says of one episode, and keeps its score.

    Masks are not known of until one is given, so discrete actions always have one.
    """

    def __init__(self, codec: SpaceCodec, options: EnvOptions, room: tuple[int, ...]) -> None:
        super().__init__(codec, options, 0, None)
        self.is_training, self.room = True, room  # the rows that the run has for each list
        if self.base:
            self.base.reset()

    @functools.cached_property
    def all_legal(self) -> np.ndarray:
        return np.ones(self.codec.actions.spec.size, bool)

    def base_for(self, base: BaseController, live: bool) -> BaseController:
        """An outcome's observation comes again with the next action, and must count only once."""
        return base if live else base.fork()

    def failure(self, fault: str) -> Refused:
        return Refused(f"The Learner cannot use this call, and has ignored it: {fault}.")

    def given_mask(self, observation: object, info: Mapping[str, object]) -> object:
        return info[MASK] if MASK in info else self.codec.observations.mask_in(observation)

    def mask(
        self, observation: object, info: Mapping[str, object], live: bool
    ) -> np.ndarray | None:
        if not info and self.codec.observations.mask_path is None:
            return self.all_legal
        return super().mask(observation, info, live)

    def read(self, observation: object, mask: object, live: bool) -> Frame:
        if mask is not None and not self.takes_mask:
            raise self.failure(
                f"a mask is for discrete actions, and these are {self.codec.actions}"
            )
        frame = self.frame(observation, {} if mask is None else {MASK: mask}, live)
        for rows, most in zip(frame.lists, self.room, strict=False) if frame.lists else ():
            if len(rows) > most and rows[most:, 0].any():
                raise self.failure(
                    f"a list has {rows[:, 0].sum():.0f} items, and the run has room for {most}. "
                    "Show fewer, or start a run with a larger most_items"
                )
        self.latest = frame if live else self.latest
        return frame

    def add_outcome(
        self,
        observation: object,
        reward: object,
        ends: tuple[ArrayLike, ArrayLike],
        given: object,
        duration: object,
    ) -> Step:
        """Add a step to the episode, unless a value is refused. `ends` are its two flags."""
        terminated, truncated = map(self.flag, ends)
        info = {} if given is None else self.info(given)
        reward = self.number(reward, "the reward")
        if duration is not None:
            if not self.options.durations:
                raise self.failure("a duration needs a Learner that was made with durations=True")
            info = {**info, DURATION: duration}
        for name in self.limits:
            self.number(info.get(name, 0.0), f"info[{name!r}]")
        if self.options.durations:
            self.read_duration(info)
        if observation is not None:
            frame = self.read(observation, info.get(MASK) if self.takes_mask else None, False)
            truncated |= self.length + 1 >= (self.options.max_episode_steps or math.inf)
        elif truncated and not terminated:
            raise self.failure(
                "the agent values what would have followed a truncation, so give its observation"
            )
        else:
            assert self.latest
            frame = self.latest
        self.length += 1
        learned, cost = self.clip_reward(self.add_reward(reward, info)), self.take_cost()
        episode = self.episode() if terminated or truncated else None
        return Step(
            frame,
            learned,
            terminated,
            truncated,
            True,
            episode=episode,
            cost=cost,
            duration=self.take_duration(),
        )

    def flag(self, given: ArrayLike) -> bool:
        if type(given) is bool:
            return given
        if np.asarray(given).dtype.kind not in "biuf":
            raise self.failure(f"terminated and truncated are flags, but one is {given!r}")
        return super().flag(given)
