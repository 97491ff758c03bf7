"""A player as a function from one table to another: the numbers of observations and of actions."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from rollick.analysis.trace import WIDEST, places_in
from rollick.errors import Refused
from rollick.evaluation.script import ARRAYS, Player, Script
from rollick.evaluation.watching import Moment
from rollick.policy.policy import contents_of
from rollick.spaces import structure
from rollick.spaces.codec import SpaceCodec
from rollick.spaces.pointers import pointed

BATCH = 1024  # always, so that a policy is compiled once


@dataclass(frozen=True)
class Columns:
    """The numbers of a space, side by side."""

    space: spaces.Space

    def check(self, what: str) -> None:
        if not all(isinstance(leaf, ARRAYS) for _, leaf in self.leaves) or not (
            0 < sum(map(size_of, dict(self.leaves).values())) <= WIDEST
        ):
            raise Refused(
                f"Rules are over a fixed set of at most {WIDEST:,} numbers, and the {what} is "
                f"{str(self.space)[:200]}. To see what the policy does, use `rollick play`."
            )

    @functools.cached_property
    def leaves(self) -> list[tuple[structure.Path, Any]]:
        return list(structure.leaves(self.space))

    @functools.cached_property
    def places(self) -> list[structure.Path]:
        return places_in(self.space)

    @functools.cached_property
    def owners(self) -> list[Any]:
        """The leaf of each column."""
        return [leaf for _, leaf in self.leaves for _ in range(size_of(leaf))]

    def table(self, values: Sequence[Any]) -> np.ndarray:
        parts = [[np.ravel(structure.at(x, path)) for x in values] for path, _ in self.leaves]
        return np.concatenate(parts, -1, dtype=float)

    def table_of_batch(self, batch: Any, count: int) -> np.ndarray:
        parts = [np.reshape(structure.at(batch, path), (count, -1)) for path, _ in self.leaves]
        return np.concatenate(parts, -1, dtype=float)

    def value(self, numbers: np.ndarray) -> Any:
        """The member of the space for a row, or a batch of them for a table."""
        ends = np.cumsum([size_of(leaf) for _, leaf in self.leaves])[:-1]
        pairs = zip(self.leaves, np.split(numbers, ends, -1), strict=True)
        batch = numbers.shape[:-1]
        parts = (x.reshape(batch + leaf.shape).astype(leaf.dtype)[()] for (_, leaf), x in pairs)
        return structure.assemble(structure.outline(self.space), parts)


def size_of(leaf: Any) -> int:
    return math.prod(leaf.shape)


@dataclass(frozen=True)
class States:
    inputs: np.ndarray  # [state, input]
    masks: np.ndarray | None  # [state, option]

    def __len__(self) -> int:
        return len(self.inputs)

    def __getitem__(self, rows: Any) -> "States":
        return States(self.inputs[rows], None if self.masks is None else self.masks[rows])

    def __add__(self, other: "States") -> "States":
        masks = None if self.masks is None else np.vstack([self.masks, other.masks])  # type: ignore[list-item]
        return States(np.vstack([self.inputs, other.inputs]), masks)

    def changing(self, column: int, values: Any) -> "States":
        inputs = self.inputs.copy()
        inputs[:, column] = values
        return States(inputs, self.masks)


@dataclass(frozen=True)
class Teacher:
    """Says what a player would do in any states, whoever came to them."""

    player: Player
    inputs: Columns
    actions: Columns
    codec: SpaceCodec  # the player's, as it is fitted to this environment

    def states(self, moments: Sequence[Moment]) -> States:
        inputs = self.inputs.table([moment.observation for moment in moments])
        if moments[0].mask is None:
            return States(inputs, None)
        return States(inputs, np.array([np.hstack(moment.mask) != 0 for moment in moments]))

    def __call__(self, states: States) -> np.ndarray:
        """[state, number of the action]"""
        if isinstance(self.player, Script):
            masks = [None] * len(states) if states.masks is None else states.masks
            pairs = zip(map(self.inputs.value, states.inputs), masks, strict=True)
            return self.actions.table([self.player(*x, self.actions.space) for x in pairs])
        contents, parts = contents_of(self.player), []
        actions: Any = self.codec.actions
        for start in range(0, len(states), BATCH):
            part = states[np.arange(start, start + BATCH) % len(states)]
            frame = self.codec.observations.encode(self.inputs.value(part.inputs), (BATCH,))
            if part.masks is not None and actions.takes_mask:
                frame = frame._replace(mask=actions.encode_mask(part.masks, (BATCH,)))
            action, past = contents.act(None, pointed(self.codec, frame), None, None)
            if past is not None:
                raise Refused(
                    "This policy remembers earlier observations, so rules over the present one "
                    "cannot describe it. Train one without --memory or --frame-stack."
                )
            parts.append(self.actions.table_of_batch(actions.decode(np.array(action)), BATCH))
        return np.vstack(parts)[: len(states)]
