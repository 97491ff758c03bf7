"""A table can show these spaces, for which Gymnasium has no class."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces


class LoggedChoices(spaces.MultiDiscrete):
    """These choices are among numbers that need not be consecutive, such as articles or prices.

    `nvec` counts each choice's options, and `logged` has their values, in increasing order.
    """

    def __init__(self, logged: Sequence[Sequence[float]]) -> None:
        kind = int if _are_whole(logged) else float
        self.logged = tuple(tuple(map(kind, values)) for values in logged)
        sizes = np.array([len(values) for values in self.logged])
        super().__init__(sizes if len(sizes) > 1 else sizes.reshape(()))
        if kind is float:
            self.dtype = np.dtype(np.float32)  # type: ignore[assignment]

    def sample(self, mask: object = None, probability: object = None) -> np.ndarray:
        values = [self.np_random.choice(values) for values in self.logged]
        return np.array(values, self.dtype).reshape(self.shape)[()]

    def contains(self, x: Any) -> bool:
        if np.shape(x) != self.shape:
            return False
        values = np.ravel(x).astype(self.dtype if self.dtype == np.float32 else float).tolist()
        return all(value in own for value, own in zip(values, self.logged, strict=True))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, LoggedChoices) and self.logged == other.logged

    def __repr__(self) -> str:
        return " x ".join(
            f"{{{', '.join(map(str, values))}}}"
            if len(values) <= 8
            else f"{{{len(values)} values from {values[0]!s} to {values[-1]!s}}}"
            for values in (np.array(own, self.dtype) for own in self.logged)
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


class LoggedRow(spaces.Box):
    """An observation is a row of numbers, of which some may stand for categories, with no order."""

    def __init__(self, size: int, categories: dict[int, range]) -> None:
        self.categories = categories  # the values of each such column
        super().__init__(-np.inf, np.inf, (size,), dtype=np.float32)


def _are_whole(logged: Sequence[Sequence[float]]) -> bool:
    return not any(value % 1 for values in logged for value in values)


def choices_among(logged: Sequence[Sequence[float]]) -> spaces.Space:
    """Return the space of these choices, as one of Gymnasium's own if their values have no gaps."""
    if not _are_whole(logged) or any(values[-1] - values[0] >= len(values) for values in logged):
        return LoggedChoices(logged)
    sizes, starts = [len(values) for values in logged], [int(values[0]) for values in logged]
    if len(logged) == 1:
        return spaces.Discrete(sizes[0], start=starts[0])
    return spaces.MultiDiscrete(sizes, start=starts)
