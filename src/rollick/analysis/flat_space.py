"""The members of a space are flattened to columns here, for traces, trees and learned models."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from gymnasium import spaces
from numpy.typing import DTypeLike

from rollick.errors import Refused
from rollick.spaces import structure
from rollick.spaces.structure import ARRAYS, Path

WIDEST = 1000  # numbers in one array; a larger one is an image, or as unreadable as one


@dataclass(frozen=True)
class FlatSpace:
    """Columns put the numbers of a space side by side. Text, lists and graphs have none."""

    space: spaces.Space

    @functools.cached_property
    def leaves(self) -> dict[Path, spaces.Space]:
        return {path: x for path, x in structure.leaves(self.space) if isinstance(x, ARRAYS)}

    @property
    def is_whole(self) -> bool:
        """Return True if the columns hold all of the space."""
        return len(self.leaves) == len(list(structure.leaves(self.space)))

    @functools.cached_property
    def owners(self) -> list[spaces.Space]:
        """List the leaf of each column."""
        return [leaf for leaf in self.leaves.values() for _ in range(size_of(leaf))]

    @functools.cached_property
    def places(self) -> list[Path]:
        """List where each number is, but for those of an array that is too wide to show."""
        sizes = ((path, size_of(leaf)) for path, leaf in self.leaves.items())
        return [place for path, size in sizes if size <= WIDEST for place in places_of(path, size)]

    def name_places(self, names: Sequence[str] | None) -> dict[Path, str]:
        """Match the user's names for an observation's numbers to their places."""
        if names is not None and not len(self.places) == len(names) == len(set(names)):
            raise Refused(
                f"--names takes a different name for each of the observation's {len(self.places)} "
                f"numbers, in order. It was given {len(names)}: {' '.join(map(str, names))[:200]}."
            )
        return dict(zip(self.places, map(str, names or ()), strict=False))

    def table(self, values: Sequence[object]) -> np.ndarray:
        """Return a row for each of these members of the space."""
        parts = [[np.ravel(structure.at(x, path)) for x in values] for path in self.leaves]
        return np.concatenate(parts, -1, dtype=float)

    def table_of_batch(self, batch: object, dtype: DTypeLike = float) -> np.ndarray:
        """Return a row for each member of a batch, whose arrays have a leading axis."""
        parts = [structure.at(batch, path) for path in self.leaves]
        return np.hstack([np.reshape(part, (len(part), -1)) for part in parts], dtype=dtype)

    def value(self, numbers: np.ndarray) -> object:
        """Return the member of the space for a row, or a batch of them for a table."""
        ends = np.cumsum([size_of(leaf) for leaf in self.leaves.values()])[:-1]
        pairs = zip(self.leaves.values(), np.split(numbers, ends, -1), strict=True)
        batch = numbers.shape[:-1]
        parts = (x.reshape(batch + (leaf.shape or ())).astype(leaf.dtype)[()] for leaf, x in pairs)
        return structure.assemble(structure.outline(self.space), parts)


def size_of(leaf: spaces.Space) -> int:
    return math.prod(leaf.shape or ())


def places_of(path: Path, size: int) -> list[Path]:
    """Give each number of an array its path, and then its flat index if there are several."""
    return [path] if size == 1 else [(*path, index) for index in range(size)]
