"""Where experience waits to be learned from: a ring to sample, or a rollout to use once."""

from collections.abc import Callable
from typing import Any, Protocol

from jaxtyping import Array

from rollick.core import Frame, Observation, Transition
from rollick.maths.counting import Clock

Perceive = Callable[[Frame], Observation]


class Experience(Protocol):
    """The loop's view of either store. Each method is pure, over the state that `init` gives."""

    def init(self, example: Transition[Frame], perceive: Perceive) -> Any: ...

    def add(
        self, state: Any, transition: Transition[Frame], perceive: Perceive, clock: Clock
    ) -> tuple[Any, Array]:
        """Store a step of every copy. Gives the number of batches that it makes due."""

    def cut(self, state: Any) -> Any:
        """End every episode in progress, as a time limit would."""

    def sample(self, state: Any, perceive: Perceive, clock: Clock, key: Array) -> tuple[Any, Any]:
        """A batch, and where it came from."""

    def rank(self, state: Any, origin: Any, errors: Array | None) -> Any:
        """Take note of how wrong the agent was about that batch."""

    def report(self, state: Any) -> dict[str, float]:
        """Figures for the log."""
