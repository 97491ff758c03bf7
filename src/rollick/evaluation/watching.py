"""This module shows what an environment is told and answers, before any of it is encoded."""

import copy
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, SupportsFloat, TypeGuard, TypeVar

import gymnasium
import numpy as np
from gymnasium.vector import VectorEnv

from rollick.core import MASK
from rollick.envs.proxy import Proxy
from rollick.spaces.codec import mask_method

Value = TypeVar("Value")
Mask = np.ndarray | tuple[np.ndarray, ...] | None  # of one agent, as an environment gives it
UNCHANGING = int, float, np.number, type(None)


class Moment(NamedTuple):
    """A moment is one step as the environment had it. The first observation was acted on."""

    episode: int
    observation: object
    mask: Mask
    action: object
    reward: SupportsFloat | Mapping[str, SupportsFloat]
    terminated: bool | np.ndarray
    info: Mapping[str, object]
    next_observation: object
    next_mask: Mask


OnStep = Callable[[Moment], None]
OnReset = Callable[[], None]


def snapshot(value: Value) -> Value:
    """Copy a value that its owner may later write into. `deepcopy` is slow on the usual ones."""
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        return value.__copy__()
    return value if isinstance(value, UNCHANGING) else copy.deepcopy(value)


class Watched(Proxy):
    """A watched environment keeps what it last showed, and tells of each reset and step.

    Its episodes are numbered `first`, `first + stride` and so on. An answer in the wrong form is
    passed on to the monitor, which says what is wrong with it.
    """

    episode: int
    shown: list[Any]  # the observation and the mask

    def __init__(
        self,
        env: gymnasium.Env | VectorEnv,
        first: int,
        stride: int,
        on_step: OnStep | None,
        on_reset: OnReset | None,
    ) -> None:
        ask_mask = None if isinstance(env, VectorEnv) else mask_method(env)
        own = {"episode": first - stride, "shown": [None, None], "ask_mask": ask_mask}
        super().__init__(env, stride=stride, on_step=on_step, on_reset=on_reset, **own)

    def reset(self, **options: object) -> object:
        answer = self.inner.reset(**options)
        if isinstance(answer, tuple) and len(answer) == 2:
            self.episode += self.stride
            self._keep(answer[0], answer[1] if isinstance(answer[1], Mapping) else {})
            if self.on_reset:
                self.on_reset()
        return answer

    def step(self, action: object) -> object:
        answer = self.inner.step(snapshot(action))
        if isinstance(answer, (tuple, list)) and len(answer) == 5:
            observation, reward, terminated, _, info = answer
            if type(info) is not dict and not isinstance(info, Mapping):
                info = {}
            seen, mask = shown = self.shown
            # At the end of an episode, an environment may show nothing.
            if observation is not None:
                self._keep(observation, info)
            if self.on_step:
                outcome = action, reward, terminated, info
                self.on_step(Moment(self.episode, seen, mask, *outcome, shown[0], shown[1]))
        return answer

    def _keep(self, observation: object, info: Mapping[str, object]) -> None:
        if holds_mask(observation):
            mask = observation[MASK]
        else:
            mask = info.get(MASK) if MASK in info or self.ask_mask is None else self.ask_mask()
        self.shown[:] = snapshot(observation), snapshot(mask)


def holds_mask(observation: object) -> TypeGuard[Mapping[str, object]]:
    return isinstance(observation, Mapping) and MASK in observation
