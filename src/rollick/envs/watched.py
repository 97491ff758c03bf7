"""An environment, or a team's, that tells of each reset and step."""

import copy
from collections.abc import Callable
from typing import Any


class Watched:
    def __init__(self, env: Any, note: Callable[[Any, tuple[Any, ...]], None]) -> None:
        """`note` is given the action, or None at a reset, and the environment's answer."""
        self.env, self.note = env, note

    def __getattr__(self, name: str) -> Any:
        return getattr(self.env, name)

    def reset(self, **options: Any) -> Any:
        self.note(None, answer := self.env.reset(**options))
        return answer

    def step(self, action: Any) -> Any:
        # An environment may write into the array that it is given.
        self.note(action, answer := self.env.step(copy.deepcopy(action)))
        return answer
