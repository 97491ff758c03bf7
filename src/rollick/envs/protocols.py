"""The types of what environments take and give, whichever library they were written for."""

from collections.abc import Mapping
from typing import Any, Protocol, TypeVar

import numpy as np

T = TypeVar("T")

Arguments = Mapping[str, object]  # of an environment's constructor, by keyword
AgentId = str | int
ByAgent = dict[AgentId, T]
Info = dict[str, Any]

# The form of an observation depends on its space. A reward is a number, or a team's dict of them.
ResetAnswer = tuple[Any, Info]
StepAnswer = tuple[Any, Any, bool, bool, Info]
BatchStepAnswer = tuple[object, np.ndarray, np.ndarray, np.ndarray, Info]


class LegacyEnv(Protocol):
    """An environment of any class, whose methods follow some version of gym's conventions."""

    observation_space: object
    action_space: object

    def reset(self, *arguments: Any, **keywords: Any) -> object: ...

    def step(self, action: object, /) -> object: ...

    def render(self) -> np.ndarray | None: ...
