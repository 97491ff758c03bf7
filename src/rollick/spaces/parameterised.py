"""This layout is of actions that are a choice with its own continuous parameters."""

import functools
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np
from gymnasium import spaces

from rollick.core import Array, Parameterised
from rollick.errors import Refused
from rollick.spaces import structure
from rollick.spaces.actions import ActionLayout, ActionLeaf, read_leaf, reading_an_action
from rollick.spaces.layout import Layout
from rollick.spaces.structure import Shape

EXAMPLE = (
    "Tuple((Discrete(2), Box(0, 1, (2,)), Box(-1, 1, (1,)))): a Discrete, then one Box for each "
    "of its choices"
)


def has_parameters(space: spaces.Space) -> bool:
    """Return True if the space is one Discrete beside nothing but Boxes, or a OneOf of Boxes."""
    if isinstance(space, spaces.OneOf):
        return all(isinstance(x, spaces.Box) or x == spaces.Discrete(1) for x in space.spaces)
    kinds = [(len(path), type(leaf)) for path, leaf in structure.leaves(space)]
    others = [kind for depth, kind in kinds if (depth, kind) != (1, spaces.Discrete)]
    return len(kinds) - len(others) == 1 and set(others) == {spaces.Box}


def shows_owners(space: spaces.Space) -> bool:
    """Return True if the form of a space that `has_parameters` says which choice each is for."""
    if isinstance(space, spaces.OneOf):
        return True
    return _sizes_by_form(space) is not None


@dataclass(frozen=True)
class ParameterisedLayout(Layout):
    """An agent's action is a score for each choice and then every parameter, in [-1, 1].

    The choice with the highest score is the one taken.
    """

    outline: structure.Outline  # None for a OneOf
    leaves: tuple[ActionLeaf, ...]
    chooser: int | None  # which leaf is the Discrete
    sizes: tuple[int, ...]  # how many parameters each choice has
    flat: bool  # the environment reads one vector: the choice, then every parameter

    has_parameters = True

    @staticmethod
    def of(
        space: spaces.Space,
        bounds: tuple[float, float] | None = None,
        sizes: tuple[int, ...] | None = None,
        flat: bool = False,
    ) -> "ParameterisedLayout":
        if isinstance(space, spaces.OneOf):
            leaves = tuple(read_leaf((k,), x, bounds) for k, x in enumerate(space.spaces))
            own = tuple(_count_numbers(part) for part in space.spaces)
            layout = ParameterisedLayout(None, leaves, None, own, flat)
        else:
            found = list(structure.leaves(space))
            leaves = tuple(read_leaf(path, leaf, bounds) for path, leaf in found)
            chooser = next(k for k, (_, x) in enumerate(found) if isinstance(x, spaces.Discrete))
            own = _count_parameters(space, sizes)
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

    def decode(self, action: Array, xp: ModuleType = np) -> Any:
        """Keep any leading axes, except that a batch of OneOf actions is a tuple of them."""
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

    def decode_for_export(self, action: Array, xp: ModuleType) -> object:
        if self.chooser is not None or self.flat:
            return self.decode(action, xp)
        # A OneOf is its choice and that choice's parameters. A model gives every choice's.
        choice, values = self.parts(action, xp)
        return choice, dict(enumerate(values))

    def parts(self, action: Array, xp: ModuleType) -> tuple[Array, list[Array]]:
        """Return the index of the choice, and the value of every leaf."""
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

    def encode(self, action: Any, batch: Shape = ()) -> np.ndarray:
        """Reverse `decode`, with a score of 1 for the choice and -1 for the others."""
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
                    zip(self.leaves, structure.take_apart(self.outline, action), strict=True)
                )
                parts = [leaf.encode(x, k != self.chooser, batch) for k, (leaf, x) in pairs]
                choice = parts.pop(self.chooser)
        scores = np.where(np.arange(len(self.sizes)) == choice, 1, -1)
        return np.concatenate([scores, *parts], -1).astype(np.float32)

    @functools.cached_property
    def _choice(self) -> ActionLayout:
        return ActionLayout.of(spaces.Discrete(len(self.sizes)), "choice")

    def encode_mask(self, mask: object, batch: Shape = (), xp: ModuleType = np) -> Array:
        return self._choice.encode_mask(mask, batch, xp)

    def has_a_move(self, mask: Array, xp: ModuleType = np) -> Array:
        return mask.any(-1)

    def __str__(self) -> str:
        return f"{len(self.sizes)} choices, with {', '.join(map(str, self.sizes))} parameters"


def _count_numbers(space: spaces.Space) -> int:
    boxes = (leaf for _, leaf in structure.leaves(space) if isinstance(leaf, spaces.Box))
    return sum(box.low.size for box in boxes)


def _find_chooser(space: spaces.Space) -> spaces.Discrete:
    return next(leaf for _, leaf in structure.leaves(space) if isinstance(leaf, spaces.Discrete))


def _parts(space: spaces.Space) -> list[spaces.Space]:
    if isinstance(space, spaces.Dict):
        return list(space.values())
    return list(space) if isinstance(space, spaces.Tuple) else []


def _sizes_by_form(space: spaces.Space) -> tuple[int, ...] | None:
    """Give each choice a part beside the Discrete, in order, directly or from one level down."""
    chooser = _find_chooser(space)
    beside = [part for part in _parts(space) if part is not chooser]
    for parts in (beside, _parts(beside[0]) if len(beside) == 1 else []):
        if len(parts) == chooser.n:
            return tuple(map(_count_numbers, parts))
    return None


def _count_parameters(space: spaces.Space, given: tuple[int, ...] | None) -> tuple[int, ...]:
    count, total = int(_find_chooser(space).n), _count_numbers(space)
    if given is not None:
        if (len(given), sum(given)) != (count, total):
            raise Refused(
                f"--parameter-sizes must be {count} counts that sum to {total}, one for each "
                f"choice of {space}. It is {' '.join(map(str, given))}."
            )
        return given
    if (sizes := _sizes_by_form(space)) is not None:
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
