"""What a session asks of either driver."""

import abc
from typing import Any, NamedTuple

import numpy as np

from rollick.core import Episode
from rollick.training.loop import Loop, RunState
from rollick.training.store import Store

# A driver comes back about this often, so that signals and the progress bar are attended to.
SLICE_SECONDS = 0.25


class Finished(NamedTuple):
    step: int  # of the run, when the episode ended
    episode: Episode


class Driver(abc.ABC):
    def __init__(self, loop: Loop, store: Store) -> None:
        self.loop, self.store = loop, store
        self.finished: list[Finished] = []  # for the session to take
        self.read_counts()

    def read_counts(self) -> None:
        state = self.store.state
        self.steps, self.episodes = int(state.clock.steps), int(state.clock.episodes)
        self.owed = int(state.owed)

    @staticmethod
    @abc.abstractmethod
    def blank(loop: Loop, env: Any, seeds: Any) -> RunState:
        """A pure function that gives the state before `begin`."""

    @abc.abstractmethod
    def begin(self) -> None:
        """Start a new episode in every copy."""

    @abc.abstractmethod
    def advance(self, until_step: float, until_episode: float) -> None:
        """Work for a slice of time, or until either count is reached and no batch is owed.

        Where the slices fall has no effect on the result.
        """

    @property
    def is_sound(self) -> bool:
        """Whether the state is free of anything that the environment got wrong."""
        return True

    @property
    def is_between_episodes(self) -> bool:
        return False

    def snapshot(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Whatever restoring the environment needs that the run's state does not hold."""
        return {}, {}

    def restore(self, facts: dict[str, Any], arrays: dict[str, np.ndarray]) -> str | None:
        """Gives the reason if the environment could not be put back as it was."""
        return None
