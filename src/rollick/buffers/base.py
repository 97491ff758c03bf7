"""Where experience waits to be learned from: a ring to sample, or a rollout to use once."""

from collections.abc import Callable
from typing import ClassVar, Protocol, TypeAlias

from jaxtyping import Array, PyTree

from rollick.core import Frame, Observation, Transition
from rollick.maths.counting import Clock

Preprocess = Callable[[Frame], Observation]
BufferState: TypeAlias = PyTree  # what a buffer's `init` gives


class Buffer(Protocol):
    """A buffer is replay or a rollout. Each method is pure, over the state that `init` gives."""

    is_on_policy: ClassVar[bool]  # a step is of use only if the current policy drew its action

    def init(self, example: Transition[Frame], preprocess: Preprocess) -> BufferState: ...

    def add(
        self,
        state: BufferState,
        transition: Transition[Frame],
        preprocess: Preprocess,
        clock: Clock,
    ) -> tuple[BufferState, Array]:
        """Store a step of every environment, and count the batches that it makes due."""

    def cut(self, state: BufferState) -> BufferState:
        """End every episode in progress, as a time limit would."""

    def sample(
        self, state: BufferState, preprocess: Preprocess, clock: Clock, key: Array
    ) -> tuple[PyTree, PyTree]:
        """Return a batch, and where in the buffer it came from."""

    def update_priorities(
        self, state: BufferState, origin: PyTree, errors: Array | None
    ) -> BufferState:
        """Take note of how wrong the agent was about that batch."""
        return state

    def report(self, state: BufferState) -> dict[str, float]:
        """Return the buffer's metrics for the log."""
        return {}
