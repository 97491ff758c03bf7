"""These are the named arrays that an exported or a served policy is given."""

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
from jaxtyping import ArrayLike, PyTree

from rollick.core import MASK, STATE
from rollick.errors import Refused
from rollick.policy.policy import Policy, contents_of
from rollick.spaces import structure
from rollick.spaces.codec import SpaceCodec
from rollick.spaces.lists import MOST_ITEMS, ListLeaf, Padded
from rollick.spaces.observations import ObservationLayout, ObservedLeaf
from rollick.spaces.pointers import with_options

Item = TypeVar("Item")
Leaf = TypeVar("Leaf", ObservedLeaf, ListLeaf)


@dataclass(frozen=True)
class Input:
    """An input is one array, described without its batch axis."""

    shape: structure.Shape
    dtype: np.dtype  # whole numbers have 64 bits, like Gymnasium's
    # Whole numbers lie from the first to just below the second, which may be another input's name.
    span: tuple[np.ndarray | int, np.ndarray | int | str] | None = None
    length: str | None = None  # the input that says how many of its rows are not padding


def inputs_of(
    policy: Policy, mask: bool = False, most_items: int | None = None
) -> dict[str, Input]:
    """Return the ONNX model's inputs by name and in order, but for its `state`.

    There is a mask if the policy was trained with masks outside its observation, or if `mask` is
    set. Lists have the rows that they had in training, or `most_items`.
    """
    codec = codec_of(policy, most_items)
    observations, actions = codec.observations, codec.actions
    if mask and not actions.takes_mask:
        raise Refused("This policy's actions are continuous, so it takes no mask. Leave that out.")
    pairs = [(name_for("observation", x.path), _input_for(x)) for x in _own(observations.leaves)]
    inputs = by_name(pairs + [x for leaf in _own(observations.lists) for x in _list_inputs(leaf)])
    # A pointer's mask is not among the leaves that are read, even if it is in the observation.
    mask |= bool(codec.pointing and observations.mask_path)
    blanks = {name: np.zeros(x.shape) for name, x in inputs.items()}
    observed = observed_mask(observations, nest_observation(observations, blanks))
    masked = policy.about.get("masked")
    if isinstance(masked, list):
        # A team names the agents that had masks, of whom some may observe theirs.
        mask |= not {*masked} <= set(map(str, observed or ()))
    if mask or (masked and observed is None):
        inputs[MASK] = Input((actions.mask_size,), np.dtype(bool))
    return inputs


def codec_of(policy: Policy, most_items: int | None) -> SpaceCodec:
    """Return the policy's codec, with this many rows in each list if a number is given."""
    codec, rows = contents_of(policy).codec, most_items
    if rows is None:
        return codec
    if not (codec.observations.lists and isinstance(rows, int) and 1 <= rows <= MOST_ITEMS):
        raise Refused(f"--most-items is from 1 to {MOST_ITEMS:,}, for a policy that reads lists.")
    old = codec.observations.lists
    # Edges grow in step with their nodes.
    sizes = (
        math.ceil(x.rows * rows / old[n - 1].rows) if x.kind == "edges" else rows
        for n, x in enumerate(old)
    )
    lists = tuple(replace(x, rows=size) for x, size in zip(old, sizes, strict=True))
    if codec.pointing:
        codec = with_options(codec, codec.actions.mask_size + rows - codec.pointing.rows)
    return replace(codec, observations=replace(codec.observations, lists=lists))


def nest_observation(layout: ObservationLayout, given: Mapping[str, ArrayLike]) -> PyTree:
    """Build the observation from its inputs, with dicts standing for its tuples too."""
    root: PyTree = {}
    values: dict[structure.Path, object] = {
        leaf.path: given[name_for("observation", leaf.path)] for leaf in _own(layout.leaves)
    }
    for each in _own(layout.lists):
        own, count = [given[name] for name, _ in _list_inputs(each)], len(each.item)
        if each.kind == "table":
            values[each.path] = own[0]
        else:
            values[(*each.path, each.kind)] = Padded(own[:count], *own[count:])
    for path, value in values.items():
        *parents, last = "observation", *path
        place = root
        for key in parents:
            place = place.setdefault(key, {})
        place[last] = value
    return _with_tuples(root["observation"], ())


def observed_mask(layout: ObservationLayout, observation: PyTree) -> PyTree:
    """Return the mask if it is among the leaves that are read, and otherwise None."""
    is_read = any(MASK in leaf.path for leaf in layout.leaves)
    return layout.mask_in(observation) if is_read else None


def name_for(stem: str, path: Iterable[object]) -> str:
    return ".".join([stem, *map(str, path)])


def by_name(pairs: Iterable[tuple[str, Item]]) -> dict[str, Item]:
    """Make a dict, but refuse two leaves of one name, as the key "a.b" is beside "a" and "b"."""
    named: dict[str, Item] = {}
    for name, item in pairs:
        if name in named:
            raise Refused(f"Two leaves would both be named {name}. Rename one in the space.")
        named[name] = item
    return named


def _own(leaves: Iterable[Leaf] | None) -> list[Leaf]:
    """Leave out a team's global state, which only its critics read."""
    return [leaf for leaf in leaves or () if leaf.path[:1] != (STATE,)]


def _input_for(leaf: ObservedLeaf) -> Input:
    if leaf.kind == "categories":
        starts, sizes = np.reshape(leaf.starts, leaf.shape), np.reshape(leaf.sizes, leaf.shape)
        return Input(leaf.shape, np.dtype(np.int64), (starts, starts + sizes))
    dtype = np.dtype(np.int64 if leaf.dtype == "int32" else leaf.dtype)
    count = leaf.codes or (256 if dtype == np.uint8 else None)
    return Input(leaf.shape, dtype, (0, count) if count else None)


def _list_inputs(leaf: ListLeaf) -> Iterator[tuple[str, Input]]:
    """Yield each leaf of its items, then its length unless it is a table, and then any links."""
    length, whole = None if leaf.kind == "table" else name_for("length", leaf.place), np.dtype("i8")
    for part in leaf.item:
        column = replace(_input_for(part), shape=(leaf.rows, *part.shape), length=length)
        yield name_for("observation", (*leaf.place, *part.path)), column
    if length:
        yield length, Input((), whole, (0, leaf.rows + 1))
    if leaf.kind == "edges":
        nodes = name_for("length", (*leaf.path, "nodes"))
        yield name_for("edge_links", leaf.path), Input((leaf.rows, 2), whole, (0, nodes), length)


def _with_tuples(node: PyTree, path: structure.Path) -> PyTree:
    """A mask in several parts is read as a tuple."""
    if not isinstance(node, dict):
        return node
    parts = {key: _with_tuples(part, (*path, key)) for key, part in node.items()}
    return tuple(parts.values()) if path[-1:] == (MASK,) else parts
