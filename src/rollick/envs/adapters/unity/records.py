"""What a game says, in a form that is the same for both protocols."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from gymnasium import spaces

STEP, RESET = range(2)


class Entry(NamedTuple):
    """One agent's part of a report. Unless it has ended, it wants an action."""

    behaviour: str
    agent: int
    observations: tuple[np.ndarray, ...] | None  # None if the game did not send its last
    reward: float = 0.0
    terminated: bool = False
    truncated: bool = False
    mask: np.ndarray | None = None  # true where an option is legal

    @property
    def key(self) -> tuple[str, int]:
        return self.behaviour, self.agent

    @property
    def ended(self) -> bool:
        return self.terminated or self.truncated

    @property
    def observation(self) -> np.ndarray | tuple[np.ndarray, ...] | None:
        seen = self.observations
        return seen[0] if seen and len(seen) == 1 else seen

    @property
    def space(self) -> spaces.Space:
        parts = [_space_of(array) for array in self.observations or ()]
        return parts[0] if len(parts) == 1 else spaces.Tuple(parts)


def _space_of(array: np.ndarray) -> spaces.Space:
    if array.dtype == np.uint8:
        return spaces.Box(0, 255, array.shape, np.uint8)
    # Three axes are an uncompressed camera or a grid.
    low, high = (0, 1) if array.ndim == 3 else (-np.inf, np.inf)
    return spaces.Box(low, high, array.shape)


@dataclass(frozen=True)
class Controls:
    """A behaviour's actions. With both kinds, a score for each option follows the numbers."""

    continuous: int
    branches: tuple[int, ...]

    @property
    def space(self) -> spaces.Space:
        if self.continuous:
            return spaces.Box(-1, 1, (self.continuous + sum(self.branches),))
        branches = list(self.branches)
        return (
            spaces.Discrete(branches[0]) if len(branches) == 1 else spaces.MultiDiscrete(branches)
        )

    def split(
        self, action: np.ndarray | None, mask: np.ndarray | None
    ) -> tuple[list[float], list[int]]:
        """Give the numbers and the indices to send. None stands still, if the mask allows."""
        if action is not None and not self.continuous:
            return [], np.ravel(action).tolist()
        action = np.zeros(self.continuous + sum(self.branches)) if action is None else action
        numbers, scores = action[: self.continuous], action[self.continuous :]
        if not self.branches:
            return numbers.tolist(), []
        scores = scores if mask is None else np.where(mask, scores, -np.inf)
        each = np.split(scores, np.cumsum(self.branches)[:-1])
        return numbers.tolist(), [int(branch.argmax()) for branch in each]
