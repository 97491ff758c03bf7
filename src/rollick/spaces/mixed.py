"""This layout is of actions whose discrete and continuous controls all apply at once."""

import functools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any, TypeVar

import numpy as np
from gymnasium import spaces

from rollick.core import Array, MixedActions, Pointing
from rollick.errors import Refused
from rollick.spaces import structure
from rollick.spaces.actions import (
    ActionLayout,
    ActionLeaf,
    Ordered,
    choose_kind,
    read_leaf,
    reading_an_action,
)
from rollick.spaces.layout import Layout
from rollick.spaces.logged import LoggedMixture
from rollick.spaces.structure import Shape, Shapes

LARGEST_EXACT = 2**24  # of the whole numbers that float32 holds

Part = TypeVar("Part")


def _split_space(space: spaces.Space) -> tuple[spaces.Tuple, spaces.Tuple]:
    """Return the leaves that are choices, and the Boxes. A Box of whole numbers is rounded."""
    space = space.parts if isinstance(space, LoggedMixture) else space
    leaves = [leaf for _, leaf in structure.leaves(space)]
    return (
        spaces.Tuple([leaf for leaf in leaves if not isinstance(leaf, spaces.Box)]),
        spaces.Tuple([leaf for leaf in leaves if isinstance(leaf, spaces.Box)]),
    )


def is_mixed(space: spaces.Space) -> bool:
    choices, boxes = _split_space(space)
    return bool(choose_kind(choices, ["choices"])) and any(np.prod(x.shape or 1) for x in boxes)


@dataclass(frozen=True)
class MixedLayout(Layout):
    """An agent's action is the index of each choice, and then every number, in [-1, 1]."""

    outline: structure.Outline
    is_box: tuple[bool, ...]  # for each leaf
    choices: ActionLayout
    numbers: ActionLayout
    # True if the space was inferred from a table. An action is then one row of single numbers.
    inferred: bool | None = None

    @staticmethod
    def of(
        space: spaces.Space,
        bounds: tuple[float, float] | None = None,
        ordered: Ordered | None = None,
    ) -> "MixedLayout":
        if isinstance(space, LoggedMixture):
            return replace(
                MixedLayout.of(space.parts, bounds, ordered), outline=None, inferred=True
            )
        found, (choices, boxes) = list(structure.leaves(space)), _split_space(space)
        # Read here, so that a refusal names a Box by its place in the whole space.
        leaves = tuple(read_leaf(at, x, bounds) for at, x in found if isinstance(x, spaces.Box))
        return MixedLayout(
            structure.outline(space),
            tuple(isinstance(leaf, spaces.Box) for _, leaf in found),
            ActionLayout.of(choices, "choices", ordered=ordered),
            ActionLayout(structure.outline(boxes), leaves, "continuous"),
        )

    def fits(self, space: spaces.Space) -> bool:
        choices, boxes = _split_space(space)
        is_box = tuple(isinstance(leaf, spaces.Box) for _, leaf in structure.leaves(space))
        is_alike = (structure.outline(space), is_box) == (self.outline, self.is_box)
        return is_alike and self.choices.fits(choices) and self.numbers.fits(boxes)

    @property
    def leaves(self) -> tuple[ActionLeaf, ...]:
        """The choices' leaves and the Boxes', in the order of the space."""
        return tuple(self._interleave(self.choices.leaves, self.numbers.leaves))

    @property
    def controls(self) -> "MixedLayout":
        return self

    @property
    def shapes(self) -> Shapes:
        """The shape of each array of an action."""
        if self.inferred:
            return {(): (len(self.leaves),)}
        pairs = zip(structure.paths_in(self.outline), self.leaves, strict=True)
        return {path: leaf.shape for path, leaf in pairs}

    def is_choice(self, leaf: spaces.Space) -> bool:
        return not isinstance(leaf, spaces.Box)

    @property
    def sizes(self) -> tuple[int, ...]:
        return self.choices.sizes

    @property
    def pointing(self) -> Pointing | None:
        return self.choices.pointing

    def with_pointing(self, pointing: Pointing, more: int = 0) -> "MixedLayout":
        return replace(self, choices=self.choices.with_pointing(pointing, more))

    @functools.cached_property
    def spec(self) -> MixedActions:
        return MixedActions((self.choices.spec, self.numbers.spec))

    @property
    def mask_size(self) -> int:
        return self.choices.mask_size

    def decode(self, action: Array, xp: ModuleType = np) -> Any:
        count = len(self.sizes)
        choices = self.choices.decode(action[..., :count], xp)
        return self._assemble(choices, self.numbers.decode(action[..., count:], xp), xp)

    def decode_each(self, actions: np.ndarray) -> list[Any]:
        choices = self.choices.decode_each(actions[:, : len(self.sizes)])
        numbers = self.numbers.decode_each(actions[:, len(self.sizes) :])
        return list(map(self._assemble, choices, numbers))

    def _interleave(self, choices: Iterable[Part], numbers: Iterable[Part]) -> Iterator[Part]:
        sides = iter(choices), iter(numbers)
        return (next(sides[is_box]) for is_box in self.is_box)

    def _assemble(
        self, choices: Iterable[Array], numbers: Iterable[Array], xp: ModuleType = np
    ) -> object:
        parts = self._interleave(choices, numbers)
        if not self.inferred:
            return structure.assemble(self.outline, parts)
        bounds = [leaf.bounds for leaf in self.choices.leaves]
        if xp is not np and np.abs(bounds).max() > LARGEST_EXACT:
            raise Refused(
                f"A compiled policy gives this action as float32, which would round codes over "
                f"{LARGEST_EXACT:,}. Train with their column under words= in --columns."
            )
        return xp.stack([part.astype(float if xp is np else np.float32) for part in parts], -1)

    def encode(self, action: object, batch: Shape = ()) -> np.ndarray:
        with reading_an_action():
            if self.inferred:
                parts = list(np.unstack(np.asarray(action, float), axis=-1))
            else:
                parts = list(structure.take_apart(self.outline, action))
            pairs = list(zip(parts, self.is_box, strict=True))
        choices = self.choices.encode([x for x, is_box in pairs if not is_box], batch)
        numbers = self.numbers.encode([x for x, is_box in pairs if is_box], batch)
        return np.concatenate([choices, numbers], -1, dtype=np.float32)

    def encode_mask(self, mask: object, batch: Shape = (), xp: ModuleType = np) -> Array:
        """Encode the choices' flags. As in a team, each number has one too, which is true."""
        free = np.ones((*batch, len(self.numbers.sizes)), bool)
        return xp.concatenate([self.choices.encode_mask(mask, batch, xp), free], -1)

    def has_a_move(self, mask: Array, xp: ModuleType = np) -> Array:
        return self.choices.has_a_move(mask[..., : self.mask_size], xp)

    def encode_mask_with_a_move(
        self, mask: object, batch: Shape = (), xp: ModuleType = np
    ) -> Array:
        return self.encode_mask(self.choices.encode_mask_with_a_move(mask, batch, xp), batch, xp)

    def __str__(self) -> str:
        return f"{self.choices} and {self.numbers}, all at once"


# The layouts of one agent's numbers and choices that all apply at once.
ControlLayout = ActionLayout | MixedLayout
