"""A table can show these action spaces, for which Gymnasium has no class."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces


class LoggedChoices(spaces.MultiDiscrete):
    """These choices are among whole numbers that need not be consecutive, such as article numbers.

    `nvec` counts each choice's options, and `logged` has their values, in increasing order.
    """

    def __init__(self, logged: Sequence[Sequence[int]]) -> None:
        self.logged = tuple(tuple(map(int, values)) for values in logged)
        sizes = np.array([len(values) for values in self.logged])
        super().__init__(sizes if len(sizes) > 1 else sizes.reshape(()))

    def sample(self, mask: object = None, probability: object = None) -> np.ndarray:
        values = [self.np_random.choice(values) for values in self.logged]
        return np.reshape(values, self.shape)[()]

    def contains(self, x: Any) -> bool:
        if np.shape(x) != self.shape:
            return False
        return all(value in own for value, own in zip(np.ravel(x), self.logged, strict=True))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, LoggedChoices) and self.logged == other.logged

    def __repr__(self) -> str:
        return " x ".join(
            f"{{{', '.join(map(str, values))}}}"
            if len(values) <= 8
            else f"{{{len(values)} values from {values[0]} to {values[-1]}}}"
            for values in self.logged
        )


class LoggedMixture(spaces.Box):
    """An action is a row of numbers, of which some are choices. `parts` has a space for each."""

    def __init__(self, parts: Sequence[spaces.Box | LoggedChoices]) -> None:
        self.parts = spaces.Tuple(parts)
        bounds = [
            (part.logged[0][0], part.logged[0][-1])
            if isinstance(part, LoggedChoices)
            else (part.low, part.high)
            for part in parts
        ]
        low, high = np.array(bounds, float).T
        super().__init__(low, high, dtype=np.float64)

    def sample(self, mask: None = None, probability: None = None) -> np.ndarray:
        self.parts.seed(int(self.np_random.integers(2**31)))
        return np.array(self.parts.sample(), float)

    def __repr__(self) -> str:
        return " x ".join(
            f"[{part.low:g}, {part.high:g}]" if isinstance(part, spaces.Box) else repr(part)
            for part in self.parts
        )


def choices_among(logged: Sequence[Sequence[int]]) -> spaces.Space:
    """Return the space of these choices, as one of Gymnasium's own if their values have no gaps."""
    if any(values[-1] - values[0] >= len(values) for values in logged):
        return LoggedChoices(logged)
    sizes, starts = [len(values) for values in logged], [values[0] for values in logged]
    if len(logged) == 1:
        return spaces.Discrete(sizes[0], start=starts[0])
    return spaces.MultiDiscrete(sizes, start=starts)
