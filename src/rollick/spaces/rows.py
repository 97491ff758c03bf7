"""A table's rows are read as observations, with each column put in its place by its name."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rollick.core import Array
from rollick.errors import Refused, nearest
from rollick.spaces import structure
from rollick.spaces.names import find_names, is_numbered, match_names, plain_word, short_name
from rollick.spaces.observations import ObservationLayout
from rollick.spaces.structure import Shapes

FLAG_WORDS = {"false": 0.0, "true": 1.0}


def names_in(shapes: Shapes) -> tuple[str, ...]:
    """Return a name for each number of these arrays, as a trace would give it."""
    return tuple(
        structure.dotted(path if math.prod(shape) == 1 else (*path, index))
        for path, shape in shapes.items()
        for index in range(math.prod(shape))
    )


def columns_for(shapes: Shapes, columns: Sequence[str]) -> tuple[int, ...] | None:
    """Return the column that fills each number of these arrays, or None if they do not match.

    A lone array's numbers have no names, so it takes the columns in their order.
    """
    if list(shapes) == [()]:
        return tuple(range(len(columns))) if math.prod(shapes[()]) == len(columns) else None
    return match_names(names_in(shapes), tuple(columns))


def observed_shapes(layout: ObservationLayout) -> Shapes:
    """Return the shape of each array that a layout reads. A padded table is one such array."""
    tables = (each for each in layout.lists or () if each.kind == "table")
    shapes = {leaf.path: leaf.shape for leaf in layout.leaves}
    return shapes | {each.path: (each.rows, each.item[0].size) for each in tables}


def split_columns(table: Array, shapes: Shapes, order: Sequence[int]) -> list[Array]:
    """Cut a table's last axis into arrays of these shapes, taking its columns in this order."""
    if list(order) != list(range(table.shape[-1])):
        table = table[..., np.array(order)]
    parts, start = [], 0
    for shape in shapes.values():
        stop = start + math.prod(shape)
        parts.append(table[..., start:stop].reshape((*table.shape[:-1], *shape)))
        start = stop
    return parts


def as_observation(table: np.ndarray, columns: Sequence[str], layout: ObservationLayout) -> Any:
    """Return a table's rows as observations, in which dicts stand for tuples too."""
    shapes, root = observed_shapes(layout), dict[str | int | None, Any]()
    order = columns_for(shapes, columns)
    if order is None:
        raise Refused(f"the {len(columns)} columns do not match {layout}.")
    for path, part in zip(shapes, split_columns(table, shapes, order), strict=True):
        *parents, last = None, *path
        node = root
        for key in parents:
            node = node.setdefault(key, {})
        node[last] = part
    return root[None]


@dataclass(frozen=True)
class TableColumns:
    """These are the columns that a policy learned from, and the words that stand for numbers."""

    observation: tuple[str, ...]
    action: tuple[str, ...]
    words: Mapping[str, Sequence[str]]

    @staticmethod
    def of(about: Mapping[str, Any]) -> "TableColumns | None":
        """Return what a policy's `about` holds of its table, or None if it had none."""
        if not (roles := about.get("columns")):
            return None
        return TableColumns((*roles["observation"],), (*roles["action"],), about.get("words", {}))

    def observation_from(self, given: object, layout: ObservationLayout) -> object:
        """Return the observation for a row, or rows, given by name. Anything else is left alone."""
        cells = _read_cells(given, layout, self.observation)
        if cells is None:
            return given
        if not all(name in cells for name in self.observation):
            cells = self._spell_as_columns(cells)
        columns = [self._read_numbers(name, cells[name]) for name in self.observation]
        if len({column.shape for column in columns}) > 1 or columns[0].ndim > 1:
            raise Refused("Give one value for each column, or as many values for each.")
        return as_observation(np.stack(columns, -1), self.observation, layout)

    def _spell_as_columns(self, cells: Mapping[str, Any]) -> dict[str, object]:
        flat = dict(cells)
        widths: dict[str, int] = {}
        for name in self.observation:
            stem, _, index = short_name(name).rpartition(".")
            if index.isdigit():
                widths[stem] = widths.get(stem, 0) + 1
        for name, value in cells.items():
            if short_name(name) in widths:
                flat |= _split_array(name, flat.pop(name), widths[short_name(name)])
            elif np.shape(value) == (1,) and not hasattr(value, "to_numpy"):
                # An environment gives a lone number as an array of one.
                flat[name] = value[0]
        names, values = list(flat), list(flat.values())
        spelled = {}
        for column, place in zip(
            self.observation, find_names(self.observation, names), strict=True
        ):
            if place is None:
                raise Refused(
                    f"The row has no {column}.{nearest(column, names)} This policy reads the "
                    f"columns {', '.join(self.observation[:40])}."
                )
            spelled[column] = values[place]
        return spelled

    def _read_numbers(self, name: str, value: object) -> np.ndarray:
        array = np.asarray(value)
        if name in self.words:
            return self._read_words(name, array)
        if array.dtype.kind not in "fiub":
            cells = [FLAG_WORDS.get(plain_word(cell), cell) for cell in array.flat]
            try:
                array = np.array(cells, float).reshape(array.shape)
            except (TypeError, ValueError):
                raise Refused(f"{name} takes a number, and is {str(value)[:80]!r}.") from None
        if not np.isfinite(array).all():
            raise Refused(f"{name} has no value, or an infinite one. Give it a number.")
        return array.astype(float)

    def _read_words(self, name: str, array: np.ndarray) -> np.ndarray:
        numbers = {plain_word(word): number for number, word in enumerate(self.words[name])}
        # A label such as 3 is read back from a DataFrame as 3.0.
        cells = (
            plain_word(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)
            for cell in array.ravel().tolist()
        )
        try:
            return np.array([numbers[cell] for cell in cells], float).reshape(array.shape)
        except KeyError as error:
            raise Refused(
                f"{name} is {error}, a word that this policy's log did not have. Give one of: "
                f"{', '.join(self.words[name][:40])}."
            ) from None


def _read_cells(
    given: Any, layout: ObservationLayout, columns: Sequence[str]
) -> dict[str, object] | None:
    """Return the cells of a dict, a Series or a DataFrame, or None if it is given by position."""
    if isinstance(given, Mapping):
        paths = observed_shapes(layout)
        is_own_form = all(path and path[0] in given for path in paths)
        if is_own_form and not any(isinstance(given[path[0]], str) for path in paths):
            return None
        return _flatten(given, "")
    if not hasattr(given, "iloc"):
        return None
    cells = {str(name): value for name, value in given.items()}
    # pandas numbers what has no names, and so does a trace.
    is_unnamed = all(map(str.isdigit, cells)) or all(map(is_numbered, columns))
    is_flat = len(cells) == len(columns) and is_unnamed
    return None if is_flat and None in find_names(columns, list(cells)) else cells


def _flatten(row: Mapping[object, object], prefix: str) -> dict[str, object]:
    cells: dict[str, object] = {}
    for key, value in row.items():
        if isinstance(value, Mapping):
            cells |= _flatten(value, f"{prefix}{key}.")
        else:
            cells[f"{prefix}{key}"] = value
    return cells


def _split_array(name: str, value: Any, width: int) -> dict[str, np.ndarray]:
    """Return a cell for each number of an array, or of each array in a column of them."""
    try:
        array = np.array(list(value), float)
        rows = () if array.size == width and not hasattr(value, "iloc") else (len(array),)
        array = array.reshape(*rows, width)
    except (TypeError, ValueError):
        raise Refused(f"{name} takes an array of {width} numbers.") from None
    return {f"{name}.{index}": array[..., index] for index in range(width)}
