"""Seeing what an environment is told and what it answers, before any of it is encoded."""

import copy
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from rollick.envs.proxy import Proxy
from rollick.spaces.codec import mask_method
from rollick.spaces.observations import MASK


class Watched(Proxy):
    """An environment, or a team's, that tells of each reset and step."""

    def __init__(self, env: Any, note: Callable[[Any, tuple[Any, ...]], None]) -> None:
        """`note` is given the action, or None at a reset, and the environment's answer."""
        super().__init__(env, note=note)

    def reset(self, **options: Any) -> Any:
        answer = self.inner.reset(**options)
        # An answer in the wrong form is left for the monitor, which says what is wrong with it.
        if isinstance(answer, tuple) and len(answer) == 2:
            self.note(None, answer)
        return answer

    def step(self, action: Any) -> Any:
        # An environment may write into the array that it is given.
        answer = self.inner.step(copy.deepcopy(action))
        if isinstance(answer, tuple | list) and len(answer) == 5:
            self.note(action, tuple(answer))
        return answer


class Moment(NamedTuple):
    """One step, as the environment had it. The observation and the mask are those acted on."""

    episode: int
    observation: Any
    mask: Any
    action: Any
    reward: Any
    terminated: Any
    info: Mapping[str, Any]


OnStep = Callable[[Moment], None]


class Follower:
    """Keeps what one environment last showed. Its episodes are `first`, `first + stride`, ..."""

    def __init__(self, env: Any, first: int, stride: int, on_step: OnStep | None) -> None:
        self.env = Watched(env, self._note)
        self.episode, self.stride, self.on_step = first - stride, stride, on_step
        self.ask_mask = mask_method(env) if hasattr(env, "has_wrapper_attr") else None
        self.observation: Any = None
        self.mask: Any = None
        self.is_new = True  # nothing has been done in this episode yet

    def _note(self, action: Any, answer: tuple[Any, ...]) -> None:
        observation, *outcome, info = answer
        info = info if isinstance(info, Mapping) else {}
        self.is_new = not outcome
        self.episode += self.stride * self.is_new
        if outcome and self.on_step:
            seen = self.observation, self.mask
            self.on_step(Moment(self.episode, *seen, action, outcome[0], outcome[1], info))
        # An environment may reuse its arrays.
        if observation is not None:
            self.observation = copy.deepcopy(observation)
        self.mask = copy.deepcopy(mask_given(observation, info, self.ask_mask))


def mask_given(observation: Any, info: Mapping[str, Any], ask: Callable[[], Any] | None) -> Any:
    if isinstance(observation, Mapping) and MASK in observation:
        return observation[MASK]
    return info.get(MASK) if MASK in info or ask is None else ask()
