"""What the trainer asks of either driver."""

import abc
from typing import Any

import numpy as np
from jaxtyping import Array

from rollick.core import Finished
from rollick.loop.drivers.packed_state import PackedState
from rollick.loop.loop import Loop
from rollick.loop.state import RunState

# A driver comes back about this often, so that signals and the progress bar are attended to.
SLICE_SECONDS = 0.25


class Driver(abc.ABC):
    always_masks = False  # its frames have a mask whether or not the environment gave one

    def __init__(self, loop: Loop, packed_state: PackedState) -> None:
        self.loop, self.packed_state = loop, packed_state
        self.finished: list[Finished] = []  # for the trainer to take
        self.read_counts()

    @property
    def state(self) -> RunState:
        """Return the run's state, whose large arrays are good only until the next `advance`."""
        return self.packed_state.state

    def read_counts(self) -> None:
        state = self.state
        self.steps, self.episodes = int(state.clock.steps), int(state.clock.episodes)
        self.pending_batches = int(state.pending_batches)

    @staticmethod
    @abc.abstractmethod
    def blank(loop: Loop, env: Any, seeds: Array) -> RunState:
        """Create the state before `begin`, as a pure function."""

    @abc.abstractmethod
    def begin(self) -> None:
        """Start a new episode in every environment."""

    @abc.abstractmethod
    def advance(self, until_step: float, until_episode: float) -> None:
        """Work for a slice of time, or until either count is reached and no batch is pending.

        Where the slices fall has no effect on the result.
        """

    @property
    def is_sound(self) -> bool:
        """Return True if the state is free of anything that the environment got wrong."""
        return True

    @property
    def is_between_episodes(self) -> bool:
        return False

    def masked(self) -> set[str]:
        """Name those that a Python environment has given masks. A JAX one's are always observed."""
        return set()

    def snapshot(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Return whatever restoring the environment needs that the run's state does not hold."""
        return {}, {}

    def restore(self, facts: dict[str, Any], arrays: dict[str, np.ndarray]) -> str | None:
        """Put the environment back as it was, or return the reason why that cannot be done."""
        return None


def resize_slice(limit: int, done: int, seconds: float) -> int:
    """Return the next limit on a slice's work, after one that did this much in this time."""
    if seconds > 2 * SLICE_SECONDS:
        return max(limit // 2, 1)
    return 2 * limit if seconds < SLICE_SECONDS / 2 and limit == done < 2**22 else limit
