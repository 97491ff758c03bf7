"""Sequences, graphs and padded tables are read as rows whose order and number mean nothing."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
from gymnasium import spaces

from rollick.core import Array, ListSpec
from rollick.errors import Refused
from rollick.spaces import structure
from rollick.spaces.coercion import Unreadable, conform
from rollick.spaces.structure import Shape

if TYPE_CHECKING:
    from rollick.spaces.observations import ObservedLeaf

# A Sequence is a tuple of items, or is stacked like a batch of them.
ListKind = Literal["table", "tuple", "stacked", "nodes", "edges"]

MOST_ITEMS, WIDEST_ITEM = 4096, 4096
USUAL_ROWS = 64


class UnreadablePart(Unreadable):
    """This fault is in one part of a list or a graph, which is named in place of the whole."""

    def __init__(self, part: str, fault: str, fix: str) -> None:
        super().__init__(fault, fix)
        self.part, self.args = part, (part, fault, fix)


@contextlib.contextmanager
def _blame(part: str) -> Iterator[None]:
    try:
        yield
    except Unreadable as reason:
        raise UnreadablePart(part, reason.fault, reason.fix) from None


class Padded(NamedTuple):
    """An exported model is given a list in this form."""

    columns: list[Array]  # [row, ...] for each leaf of an item
    length: Array
    links: Array | None = None


@dataclass(frozen=True)
class ListLeaf:
    path: structure.Path
    kind: ListKind
    item: tuple["ObservedLeaf", ...]
    rows: int  # that training keeps room for

    @functools.cached_property
    def spec(self) -> ListSpec:
        width = sum(leaf.width + sum(leaf.sizes) for leaf in self.item)
        return ListSpec(self.rows, width, self.kind == "edges")

    @property
    def place(self) -> structure.Path:
        return (*self.path, self.kind) if self.kind in ("nodes", "edges") else self.path

    @property
    def name(self) -> str:
        part = f".{self.kind}" if self.kind in ("nodes", "edges") else ""
        return structure.describe("observation", self.path) + part

    def encode(self, value: Any, batch: Shape = (), xp: ModuleType = np) -> Array:
        """Return the list's rows, more than `rows` if it needs them. None is an empty list."""
        if value is None:
            return xp.tile(self._encode_one(None), (*batch, 1, 1))
        if xp is not np and self.kind == "table":
            value = xp.asarray(value, np.float32).reshape(*batch, self.rows, -1)
            return self._join([value], (value != 0).any(-1), None, xp)
        if xp is not np:
            if not isinstance(value, dict):
                raise Refused(f"A JAX environment gives {self.name} as a Box, with --tables.")
            columns, length, links = value[self.kind]
            rows = self._join(columns, np.arange(self.rows) < length, links, xp)
            return rows.reshape(*batch, *rows.shape)
        if not batch:
            return self._encode_one(value)
        each = (
            list(map(self._encode_one, value))
            if self.is_batch(value)
            else [self._encode_one(value)]
        )
        if len(each) != batch[0]:
            raise Unreadable(f"is {len(each)} lists, in a batch of {batch[0]}", "give one for each")
        return stack_padded(each)

    def is_batch(self, value: Any) -> bool:
        if self.kind in ("nodes", "edges"):
            return isinstance(value, tuple | list | np.ndarray) and not hasattr(value, "nodes")
        try:
            column = np.asarray(self._columns(value[0])[0])
        except (LookupError, TypeError, ValueError):
            return False
        return column.ndim == len(self.item[0].shape) + 1 or not column.size

    def _columns(self, items: Any) -> list[Array]:
        if self.kind == "tuple":
            return [[structure.at(x, leaf.path) for x in items] for leaf in self.item]
        return [structure.at(items, leaf.path) for leaf in self.item]

    def _encode_one(self, value: Any) -> np.ndarray:
        spec, links = self.spec, None
        if value is None:
            return np.zeros((self.rows, 1 + spec.width + 2 * spec.is_edges), np.float32)
        if self.kind in ("nodes", "edges"):
            if not hasattr(value, "edge_links"):
                raise Unreadable(f"is in a {type(value).__name__}", "give a GraphInstance")
            if spec.is_edges:
                with _blame(structure.describe("observation", self.path) + ".edge_links"):
                    links = _read_links(value)
            value = getattr(value, self.kind)
        columns = [] if links is not None and not len(links) else self._columns(value)
        if not (count := len(columns[0] if links is None else links)):
            return self._encode_one(None)
        if count > MOST_ITEMS:
            raise Unreadable(f"has {count:,} items", f"the limit is {MOST_ITEMS:,}")
        columns = [self._read(leaf, x, count) for leaf, x in zip(self.item, columns, strict=True)]
        if self.kind == "table":
            return self._join(columns, columns[0].reshape(count, -1).any(-1), None, np)
        # To a power of two, so that a policy is not compiled again for every length.
        size = self.rows if count <= self.rows else 1 << (count - 1).bit_length()
        return with_rows(self._join(columns, np.ones(count, bool), links, np), size)

    def _read(self, leaf: "ObservedLeaf", column: Array, count: int) -> np.ndarray:
        try:
            return leaf.read(column, (count,))
        except Unreadable as reason:
            fault, fix = reason.fault, reason.fix
        whole = f"{self.name}[i]" if self.kind == "tuple" and leaf.path else self.name
        part = structure.describe(whole, leaf.path)
        if hasattr(column, "__len__") and len(column) != count:
            others = "edge_links has" if self.kind == "edges" else "the other parts have"
            fault, fix = f"has {len(column)} rows, and {others} {count}", "give each as many"
        raise UnreadablePart(part, fault, fix)

    def _join(
        self, columns: list[Array], present: Array, links: Array | None, xp: ModuleType
    ) -> Array:
        parts = [present[..., None]]
        for leaf, column in zip(self.item, columns, strict=True):
            column = column.reshape(*present.shape, leaf.size)
            if leaf.kind == "numbers":
                parts.append(column)
            for index, (start, size) in enumerate(zip(leaf.starts, leaf.sizes, strict=True)):
                parts.append(column[..., index : index + 1] == np.arange(start, start + size))
        if links is not None:
            parts.append(links)
        rows = xp.concatenate([part.astype(np.float32) for part in parts], -1)
        return rows if xp is np else xp.where(present[..., None], rows, 0)

    def is_like(self, other: "ListLeaf") -> bool:
        """Return True if the two lists differ in nothing but their number of rows."""
        return dataclasses.replace(other, rows=self.rows) == self

    def __str__(self) -> str:
        things = {"nodes": "nodes", "edges": "edges", "table": "rows"}.get(self.kind, "items")
        return f"up to {self.rows} {things} of {self.spec.width} numbers, in any order"


def _read_links(graph: spaces.GraphInstance) -> np.ndarray:
    if graph.edge_links is None or not len(graph.edge_links):
        return np.zeros((0, 2))
    if np.ndim(graph.edge_links) == 2 and len(graph.edge_links) == 2 != len(graph.edge_links[0]):
        fault = f"has shape {np.shape(graph.edge_links)}, with a column for each edge"
        raise Unreadable(fault, "give a row for each, as edge_links.T does")
    links = conform(graph.edge_links, (2,), (len(graph.edge_links),), "int64", flattens=False)
    nodes: Array = graph.nodes
    while isinstance(nodes, dict | tuple):
        nodes = next(iter(nodes.values() if isinstance(nodes, dict) else nodes))
    if links.min() < 0 or links.max() >= len(nodes):
        fault = f"joins nodes {links.min():g} to {links.max():g}, but there are {len(nodes)}"
        raise Unreadable(fault, "count the nodes in edge_links from 0")
    return links


def with_rows(rows: np.ndarray, count: int) -> np.ndarray:
    """Pad or cut a list to this many rows."""
    if rows.shape[-2] >= count:
        return rows[..., :count, :]
    whole = np.zeros((*rows.shape[:-2], count, rows.shape[-1]), np.float32)
    whole[..., : rows.shape[-2], :] = rows
    return whole


def stack_padded(lists: Sequence[np.ndarray]) -> np.ndarray:
    """Stack lists into one batch, with as many rows as the longest."""
    most = max(map(len, lists))
    return np.array([with_rows(rows, most) for rows in lists])


def name_of(path: structure.Path) -> str:
    """Return the name by which a setting refers to a leaf."""
    return structure.dotted(path) or "observation"


def is_list(space: spaces.Space | None) -> bool:
    return isinstance(space, spaces.Sequence | spaces.Graph)


def has_lists(space: spaces.Space) -> bool:
    return any(is_list(leaf) for _, leaf in structure.leaves(space))


def read_list(
    path: structure.Path,
    space: spaces.Space,
    read: Callable[[structure.Path, spaces.Space], "ObservedLeaf"],
) -> list[ListLeaf]:
    """Return a space's list, or a graph's two. `read` describes one leaf of an item."""
    name = structure.describe("observation", path)

    def one(kind: ListKind, item: spaces.Space | None, rows: int = USUAL_ROWS) -> ListLeaf:
        found = [] if item is None else list(structure.leaves(item))
        for _, part in found:
            if not isinstance(part, structure.ARRAYS):
                raise Refused(
                    f"The items of {name} hold a {type(part).__name__} space. Make each of Box, "
                    "Discrete, MultiDiscrete and MultiBinary, in any nesting of Dict and Tuple."
                )
        leaf = ListLeaf(path, kind, tuple(x for pair in found if (x := read(*pair)).size), rows)
        narrowest = 0 if kind == "edges" else 1
        if not narrowest <= leaf.spec.width <= WIDEST_ITEM or rows > MOST_ITEMS:
            raise Refused(
                f"{name} would be {rows:,} items of {leaf.spec.width:,} numbers, counting one for "
                f"each category. Keep to {MOST_ITEMS:,} items of 1 to {WIDEST_ITEM:,}."
            )
        return leaf

    if isinstance(space, spaces.Graph):
        return [one("nodes", space.node_space), one("edges", space.edge_space)]
    if isinstance(space, spaces.Sequence):
        return [one("stacked" if space.stack else "tuple", space.feature_space)]
    if not (isinstance(space, spaces.Box) and space.shape and space.shape[0]):
        raise Refused(f"--tables takes a Box with a row for each item, and {name} is {space}.")
    return [one("table", spaces.Box(0, 1, space.shape[1:]), space.shape[0])]
