"""These layouts fit a policy that learned from a table alone to an environment's spaces."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any

import numpy as np
from gymnasium import spaces

from rollick.core import MASK, Actions, Array, Frame
from rollick.errors import Refused
from rollick.spaces import structure
from rollick.spaces.actions import ActionLayout, ActionLeaf
from rollick.spaces.layout import Layout
from rollick.spaces.mixed import ControlLayout
from rollick.spaces.names import match_names
from rollick.spaces.observations import ObservationLayout, ObservedLeaf
from rollick.spaces.rows import columns_for, names_in, split_columns
from rollick.spaces.structure import Shape, Shapes


def find_shapes(space: spaces.Space) -> Shapes:
    """Return the shape of each array of a space."""
    leaves = structure.leaves(space)
    return {path: leaf.shape or () for path, leaf in leaves if isinstance(leaf, structure.ARRAYS)}


def as_action(table: np.ndarray, columns: Sequence[str], layout: ControlLayout) -> Any:
    """Return a table's rows as a batch of a layout's actions."""
    shapes = layout.shapes
    order = columns_for(shapes, columns)
    if order is None:
        raise Refused(f"the {len(columns)} columns do not match the actions {layout}.")
    return structure.assemble(layout.outline, iter(split_columns(table, shapes, order)))


def as_columns(actions: object, columns: Sequence[str], layout: ControlLayout) -> np.ndarray:
    """Return a batch of a layout's actions as a table. This is the reverse of `as_action`."""
    parts = structure.take_apart(layout.outline, actions)
    table = np.hstack([np.reshape(part, (len(part), -1)) for part in parts])
    return table[:, np.argsort(columns_for(layout.shapes, columns) or ())]


def have_like_ranges(one: ControlLayout, other: ControlLayout) -> bool:
    """Return True if both have the same options, and ranges that differ by no more than 5%."""
    options = ([x and list(x) for leaf in own.leaves for x in leaf.options] for own in (one, other))
    if next(options) != next(options):
        return False
    ours, theirs = (np.hstack([leaf.bounds for leaf in own.leaves]) for own in (one, other))
    return bool((np.abs(ours - theirs) <= 0.05 * (theirs[1] - theirs[0])).all())


@dataclass(frozen=True)
class PlacedObservations(ObservationLayout):
    """This layout puts the numbers of an environment's arrays in a policy's order of columns."""

    order: tuple[int, ...]
    row: ObservedLeaf  # as the policy reads its columns

    @staticmethod
    def in_space(
        layout: ObservationLayout, columns: Sequence[str], space: spaces.Space
    ) -> ObservationLayout:
        """Return the layout for this space, or the same one if the space lacks its columns."""
        shapes, (leaf,) = find_shapes(space), layout.leaves
        if list(shapes) == [()]:
            if math.prod(shapes[()]) != leaf.size:
                return layout
            return dataclasses.replace(
                layout, leaves=(dataclasses.replace(leaf, shape=shapes[()]),)
            )
        if not columns or (order := match_names(tuple(columns), names_in(shapes))) is None:
            return layout
        leaves = tuple(ObservedLeaf(path, shape, "numbers") for path, shape in shapes.items())
        mask = next((path[: path.index(MASK) + 1] for path in shapes if MASK in path), None)
        return PlacedObservations(leaves, mask, order, leaf)

    @property
    def numbers(self) -> int:
        return len(self.order)

    @property
    def category_sizes(self) -> tuple[int, ...]:
        return self.row.sizes

    def encode(self, observation: object, batch: Shape = (), xp: ModuleType = np) -> Frame:
        frame = super().encode(observation, batch, xp)
        assert frame.numbers is not None
        numbers = frame.numbers[..., np.array(self.order)]
        categories = self.row.as_categories(numbers, xp) if self.row.categorical else None
        return frame._replace(numbers=numbers, categories=categories)


@dataclass(frozen=True, eq=False)
class PlacedActions(Layout):
    """This layout gives a policy's action columns the shapes and types of an environment's."""

    inner: ControlLayout
    space: spaces.Space
    order: tuple[int, ...]  # the column that fills each number of the space

    @staticmethod
    def in_space(layout: ControlLayout, columns: Sequence[str], space: spaces.Space) -> Layout:
        """Return the layout for this space, or the same one if the space lacks some action."""
        bounds = [bound for leaf in layout.leaves for bound in zip(*leaf.bounds, strict=True)]
        leaves = [leaf for _, leaf in structure.leaves(space)]
        if not all(isinstance(leaf, structure.ARRAYS) for leaf in leaves):
            return layout
        # The first policy files have no names, and fit only a lone array.
        if not columns and structure.outline(space) is not None:
            return layout
        order = columns_for(find_shapes(space), columns or [""] * len(bounds))
        if order is None or len(order) != len(bounds):
            return layout
        low, high = np.array(bounds)[list(order)].T
        if not structure.holds_range(leaves, low, high):
            return layout
        return PlacedActions(layout, space, order)

    @property
    def spec(self) -> Actions:
        return self.inner.spec

    @property
    def takes_mask(self) -> bool:
        return self.inner.takes_mask

    @property
    def mask_size(self) -> int:
        return self._mask_places[0].mask_size if self.takes_mask else 0

    def fits(self, space: spaces.Space) -> bool:
        return space == self.space

    def decode(self, action: Array, xp: ModuleType = np) -> Any:
        return structure.assemble(self._outline, (part[()] for part in self._split_row(action, xp)))

    def decode_each(self, actions: np.ndarray) -> list[Any]:
        rows = zip(*self._split_row(actions, np), strict=True)
        return [structure.assemble(self._outline, iter(row)) for row in rows]

    def encode(self, action: object, batch: Shape = ()) -> np.ndarray:
        parts = structure.take_apart(self._outline, action)
        pairs = zip(parts, find_shapes(self.space).values(), strict=True)
        table = np.hstack([np.reshape(part, (-1, math.prod(shape))) for part, shape in pairs])
        return self.inner.encode(table[:, np.argsort(self.order)], batch)

    def encode_mask(self, mask: object, batch: Shape = (), xp: ModuleType = np) -> Array:
        """Keep the environment's flags for those of its options that the policy has."""
        own, places = self._mask_places
        return self.inner.encode_mask(own.encode_mask(mask, batch, xp)[..., places], batch, xp)

    def has_a_move(self, mask: Array, xp: ModuleType = np) -> Array:
        return self.inner.has_a_move(mask, xp)

    def __str__(self) -> str:
        return str(self.inner)

    @functools.cached_property
    def _outline(self) -> structure.Outline:
        return structure.outline(self.space)

    def _split_row(self, action: Array, xp: ModuleType) -> list[Array]:
        table = xp.asarray(self.inner.decode(action, xp)).reshape(*action.shape[:-1], -1)
        parts, arrays = split_columns(table, find_shapes(self.space), self.order), []
        for part, (_, leaf) in zip(parts, structure.leaves(self.space), strict=True):
            is_whole = np.dtype(leaf.dtype).kind != "f"
            arrays.append((xp.round(part) if is_whole else part).astype(leaf.dtype))
        return arrays

    @functools.cached_property
    def _mask_places(self) -> tuple[ActionLayout, np.ndarray]:
        """The layout that reads the environment's mask, and the policy's options within that."""
        leaves = [leaf for _, leaf in structure.leaves(self.space)]
        columns, options = iter(self.order), _list_options(self.inner.leaves)
        places, chosen, start = dict[int, np.ndarray](), [], 0
        for leaf in leaves:
            own = [next(columns) for _ in range(math.prod(leaf.shape or ()))]
            if (whole := structure.integer_range(leaf)) is None:
                continue
            chosen.append(leaf)
            for column, first, size in zip(own, *whole, strict=True):
                places[column] = start + options[column] - int(first)
                start += int(size)
        flags = np.concatenate([places[column] for column in sorted(places)])
        return ActionLayout.of(spaces.Tuple(chosen), "choices"), flags


def _list_options(leaves: Sequence[ActionLeaf]) -> list[np.ndarray]:
    """Return each column's options, of which a continuous one has none."""
    return [np.array(values or (), int) for leaf in leaves for values in leaf.options]
