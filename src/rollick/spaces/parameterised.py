"""Actions that are a choice together with that choice's own continuous parameters."""

import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from rollick.core import Array, Parameterised
from rollick.errors import Refused
from rollick.spaces import structure
from rollick.spaces.actions import (
    ActionLayout,
    ActionLeaf,
    read_leaf,
    reading_an_action,
)

EXAMPLE = (
    "Tuple((Discrete(2), Box(0, 1, (2,)), Box(-1, 1, (1,)))): a Discrete, then one Box for each "
    "of its choices"
)


def has_parameters(space: spaces.Space) -> bool:
    """Whether it is one Discrete beside nothing but Boxes, or a OneOf of Boxes."""
    if isinstance(space, spaces.OneOf):
        return all(isinstance(x, spaces.Box) or x == spaces.Discrete(1) for x in space.spaces)
    kinds = [(len(path), type(leaf)) for path, leaf in structure.leaves(space)]
    others = [kind for depth, kind in kinds if (depth, kind) != (1, spaces.Discrete)]
    return len(kinds) - len(others) == 1 and set(others) == {spaces.Box}


def shows_owners(space: spaces.Space) -> bool:
    """Whether a space that `has_parameters` says by its form which choice each belongs to."""
    if isinstance(space, spaces.OneOf):
        return True
    chooser = next(x for _, x in structure.leaves(space) if isinstance(x, spaces.Discrete))
    return _sizes_by_form(space, chooser) is not None


@dataclass(frozen=True)
class ParameterisedLayout:
    """An agent's action is a score for each choice and then every parameter, in [-1, 1].

    The choice with the highest score is the one taken.
    """

    outline: Any  # None for a OneOf
    leaves: tuple[ActionLeaf, ...]
    chooser: int | None  # which leaf is the Discrete
    sizes: tuple[int, ...]  # how many parameters each choice has
    flat: bool  # the environment reads one vector: the choice, then every parameter

    takes_mask = True

    @staticmethod
    def of(
        space: Any,
        bounds: tuple[float, float] | None = None,
        sizes: tuple[int, ...] | None = None,
        flat: bool = False,
    ) -> "ParameterisedLayout":
        if isinstance(space, spaces.OneOf):
            leaves = tuple(read_leaf((k,), x, bounds) for k, x in enumerate(space.spaces))
            own = tuple(_numbers(part) for part in space.spaces)
            layout = ParameterisedLayout(None, leaves, None, own, flat)
        else:
            found = list(structure.leaves(space))
            leaves = tuple(read_leaf(path, leaf, bounds) for path, leaf in found)
            chooser = next(k for k, (_, x) in enumerate(found) if isinstance(x, spaces.Discrete))
            own = _sizes(space, found[chooser][1], sizes)
            layout = ParameterisedLayout(structure.outline(space), leaves, chooser, own, flat)
        if not sum(own):
            raise Refused(f"No choice in {space} has a parameter. Declare it as a Discrete.")
        return layout

    def fits(self, space: spaces.Space) -> bool:
        boxes = [leaf for k, leaf in enumerate(self.leaves) if k != self.chooser and leaf.low]
        bounds = min(min(x.low) for x in boxes), max(max(x.high) for x in boxes)
        try:
            return has_parameters(space) and self.of(space, bounds, self.sizes, self.flat) == self
        except Refused:
            return False

    @property
    def spec(self) -> Parameterised:
        return Parameterised(self.sizes)

    @property
    def mask_size(self) -> int:
        return len(self.sizes)

    def decode(self, action: Array, xp: Any = np) -> Any:
        """Any leading axes are kept, except that a batch of OneOf actions is a tuple of them."""
        if self.chooser is None and xp is not np and not self.flat:
            raise Refused(f"A JAX environment cannot take a OneOf. Declare a space like {EXAMPLE}.")
        if self.chooser is None and action.ndim > 1 and not self.flat:
            return tuple(self.decode_each(action))
        choice, values = self.parts(action, xp)
        if self.flat:
            first = choice if self.chooser is None else values.pop(self.chooser)
            rows = [x.reshape(*action.shape[:-1], -1) for x in (first, *values) if x.size]
            return xp.concatenate(rows, -1).astype(np.float32)
        if self.chooser is None:
            return choice, values[choice][()]
        return structure.assemble(self.outline, (value[()] for value in values))

    def parts(self, action: Array, xp: Any) -> tuple[Array, list[Array]]:
        """The index of the choice, and the value of every leaf."""
        start, action = len(self.sizes), action.astype(float)
        choice, values = action[..., :start].argmax(-1), []
        for index, leaf in enumerate(self.leaves):
            if index == self.chooser:
                values.append(leaf.decode(choice[..., None], False, xp))
            elif self.chooser is None and not self.sizes[index]:
                values.append(np.zeros(leaf.shape, leaf.dtype))
            else:
                part = action[..., start : (start := start + len(leaf.low))]
                values.append(leaf.decode(part, True, xp))
        return choice, values

    def encode(self, action: Any, batch: tuple[int, ...] = ()) -> np.ndarray:
        """The reverse of `decode`, with a score of 1 for the choice and -1 for the others."""
        if self.flat or (self.chooser is None and batch):
            raise Refused("only a single OneOf action, or those of a Tuple or Dict, can be read.")
        with reading_an_action():
            if self.chooser is None:
                choice = self._choice.encode(action[0])
                own = self.leaves[choice[0]].encode(action[1], True, ())
                parts = [
                    own[:size] if k == choice else np.zeros(size)
                    for k, size in enumerate(self.sizes)
                ]
            else:
                pairs = enumerate(
                    zip(self.leaves, structure.taken_apart(self.outline, action), strict=True)
                )
                parts = [leaf.encode(x, k != self.chooser, batch) for k, (leaf, x) in pairs]
                choice = parts.pop(self.chooser)
        scores = np.where(np.arange(len(self.sizes)) == choice, 1, -1)
        return np.concatenate([scores, *parts], -1).astype(np.float32)

    def decode_each(self, actions: np.ndarray) -> list[Any]:
        return [self.decode(row) for row in actions]

    @functools.cached_property
    def _choice(self) -> ActionLayout:
        return ActionLayout.of(spaces.Discrete(len(self.sizes)), "choice")

    def encode_mask(self, mask: Any, batch: tuple[int, ...] = (), xp: Any = np) -> Array:
        return self._choice.encode_mask(mask, batch, xp)

    def has_a_move(self, mask: Array, xp: Any = np) -> Array:
        return mask.any(-1)

    def __str__(self) -> str:
        return f"{len(self.sizes)} choices, with {', '.join(map(str, self.sizes))} parameters"


def _numbers(space: spaces.Space) -> int:
    boxes = (leaf for _, leaf in structure.leaves(space) if isinstance(leaf, spaces.Box))
    return sum(box.low.size for box in boxes)


def _parts(space: Any) -> list[Any]:
    if isinstance(space, spaces.Dict):
        return list(space.values())
    return list(space) if isinstance(space, spaces.Tuple) else []


def _sizes_by_form(space: spaces.Space, chooser: Any) -> tuple[int, ...] | None:
    """The parts beside the Discrete belong to its choices in order, directly or one level down."""
    beside = [part for part in _parts(space) if part is not chooser]
    for parts in (beside, _parts(beside[0]) if len(beside) == 1 else []):
        if len(parts) == chooser.n:
            return tuple(map(_numbers, parts))
    return None


def _sizes(space: spaces.Space, chooser: Any, given: tuple[int, ...] | None) -> tuple[int, ...]:
    count, total = int(chooser.n), _numbers(space)
    if given is not None:
        if (len(given), sum(given)) != (count, total):
            raise Refused(
                f"--parameter-sizes must be {count} counts that sum to {total}, one for each "
                f"choice of {space}. It is {' '.join(map(str, given))}."
            )
        return given
    if (sizes := _sizes_by_form(space, chooser)) is not None:
        return sizes
    raise Refused(
        f"The action space {space} does not show which of its {total} parameters belong to each of "
        f"its {count} choices. Count them in order with --parameter-sizes, or declare a space like "
        f"{EXAMPLE}. A choice with no parameter has a Box of shape (0,)."
    )


NOTHING_FITS = (
    "No algorithm takes that: the actions must be Box, Discrete, MultiDiscrete or MultiBinary, in "
    "any nesting of Dict and Tuple, or a OneOf of Boxes. In a team, each agent's must be all "
    "continuous or all discrete."
)
