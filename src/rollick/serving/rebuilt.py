"""A policy keeps layouts and no spaces. These functions give spaces that have those layouts."""

from collections.abc import Mapping

import numpy as np
from gymnasium import spaces

from rollick.spaces import structure
from rollick.spaces.actions import ActionLayout, ActionLeaf
from rollick.spaces.described import discrete
from rollick.spaces.layout import Layout
from rollick.spaces.lists import ListLeaf
from rollick.spaces.logged import LoggedChoices, LoggedMixture
from rollick.spaces.mixed import MixedLayout
from rollick.spaces.observations import ObservationLayout, ObservedLeaf
from rollick.spaces.parameterised import ParameterisedLayout
from rollick.spaces.teams import TeamActions, TeamObservations


def observation_space_of(layout: ObservationLayout) -> spaces.Space:
    """Return a space of the leaves that are read. Its plain numbers are unbounded floats."""
    if isinstance(layout, TeamObservations):
        members = layout.agents
        return spaces.Dict([(x, observation_space_of(layout.of_member(x))) for x in members])  # type: ignore[misc]
    found = {leaf.path: _observed(leaf) for leaf in layout.leaves}
    edges = {each.path: each for each in layout.lists or () if each.kind == "edges"}
    for each in layout.lists or ():
        if each.kind == "table":
            found[each.path] = spaces.Box(-np.inf, np.inf, (each.rows, *each.item[0].shape))
        elif each.kind == "nodes":
            own = edges[each.path]
            found[each.path] = spaces.Graph(_item(each), _item(own) if own.item else None)  # type: ignore[arg-type]
        elif each.kind != "edges":
            found[each.path] = spaces.Sequence(_item(each), stack=each.kind == "stacked")
    return _nest(found)


def _item(listed: ListLeaf) -> spaces.Space:
    return _nest({leaf.path: _observed(leaf) for leaf in listed.item})


def _observed(leaf: ObservedLeaf) -> spaces.Space:
    if leaf.kind == "categories" and not leaf.shape:
        return discrete(leaf.sizes[0], leaf.starts[0])
    if leaf.kind == "categories":
        sizes, starts = (np.reshape(x, leaf.shape) for x in (leaf.sizes, leaf.starts))
        return spaces.MultiDiscrete(sizes, start=starts)
    if leaf.is_image or leaf.codes:
        most = leaf.codes - 1 if leaf.codes else leaf.brightest
        return spaces.Box(0, most, leaf.shape, np.dtype(leaf.dtype).type)
    return spaces.Box(-np.inf, np.inf, leaf.shape)


def _nest(found: Mapping[structure.Path, spaces.Space]) -> spaces.Space:
    if () in found:
        return found[()]
    keys = list(dict.fromkeys(path[0] for path in found))
    parts = {
        key: _nest({path[1:]: x for path, x in found.items() if path[0] == key}) for key in keys
    }
    if set(keys) == set(range(len(keys))):
        return spaces.Tuple(parts[index] for index in range(len(keys)))
    return spaces.Dict(list(parts.items()))  # type: ignore[arg-type]


def action_space_of(layout: Layout) -> spaces.Space:
    if isinstance(layout, TeamActions):
        members = map(action_space_of, layout.members)
        return spaces.Dict(list(zip(layout.agents, members, strict=True)))  # type: ignore[arg-type]
    if isinstance(layout, ParameterisedLayout):
        return _with_parameters(layout)
    if isinstance(layout, MixedLayout):
        parts = [_box(x) if box else _choices(x) for x, box in zip(layout.leaves, layout.is_box)]  # noqa: B905
        return _as_row(layout.leaves) if layout.inferred else _assemble(layout.outline, parts)
    assert isinstance(layout, ActionLayout)
    flags, parts = iter(layout.ordered or ()), []
    for leaf in layout.leaves:
        # A layout does not say if whole numbers were a Box. Those that it learned as amounts are.
        is_ordered = all([next(flags, layout.kind == "continuous") for _ in leaf.low])  # noqa: C419
        is_whole_box = is_ordered and leaf.shape and not _is_binary(leaf)
        is_box = leaf.dtype.startswith(("float", "bool")) or is_whole_box
        parts.append(_box(leaf) if is_box and not leaf.logged else _choices(leaf))
    return _assemble(layout.outline, parts)


def _with_parameters(layout: ParameterisedLayout) -> spaces.Space:
    if layout.chooser is None:
        chooser = ActionLeaf((), "int64", (0,), (len(layout.sizes) - 1,))
        others = [leaf for leaf, size in zip(layout.leaves, layout.sizes, strict=True) if size]
    else:
        others = list(layout.leaves)
        chooser = others.pop(layout.chooser)
    if layout.flat:
        return _as_row((chooser, *others))
    parts = [
        _box(leaf) if leaf.dtype.startswith("float") or leaf.shape else _choices(leaf)
        for leaf in layout.leaves
    ]
    return spaces.OneOf(parts) if layout.chooser is None else _assemble(layout.outline, parts)


def _as_row(leaves: tuple[ActionLeaf, ...]) -> LoggedMixture:
    return LoggedMixture(
        [
            spaces.Box(low, high, ()) if options is None else LoggedChoices([options])
            for leaf in leaves
            for low, high, options in zip(leaf.low, leaf.high, leaf.options, strict=True)
        ]
    )


def _box(leaf: ActionLeaf) -> spaces.Space:
    low, high = (np.array(x, leaf.dtype).reshape(leaf.shape) for x in (leaf.low, leaf.high))
    return spaces.Box(low, high, dtype=np.dtype(leaf.dtype).type)


def _is_binary(leaf: ActionLeaf) -> bool:
    return leaf.dtype == "int8" and {*leaf.low} == {0} and {*leaf.high} == {1}


def _choices(leaf: ActionLeaf) -> spaces.Space:
    if leaf.logged:
        return LoggedChoices(leaf.logged)
    low, high = (np.array(x, int).reshape(leaf.shape) for x in (leaf.low, leaf.high))
    if not leaf.shape:
        return discrete(int(high - low) + 1, int(low), leaf.dtype)
    if _is_binary(leaf):
        return spaces.MultiBinary(leaf.shape)
    return spaces.MultiDiscrete(high - low + 1, leaf.dtype, start=low)


def _assemble(outline: structure.Outline, leaves: list[spaces.Space]) -> spaces.Space:
    def as_space(node: spaces.Space | dict | tuple) -> spaces.Space:
        if isinstance(node, dict):
            return spaces.Dict([(key, as_space(part)) for key, part in node.items()])
        return spaces.Tuple(map(as_space, node)) if isinstance(node, tuple) else node

    return as_space(structure.assemble(outline, iter(leaves)))
