"""A pointer is an action that picks one item of an observed list, however long that is."""

from dataclasses import replace
from types import ModuleType

import numpy as np
from gymnasium import spaces

from rollick.core import Array, Frame, Pointing
from rollick.errors import Refused, nearest
from rollick.spaces import structure
from rollick.spaces.codec import SpaceCodec
from rollick.spaces.coercion import Unreadable
from rollick.spaces.lists import MOST_ITEMS, name_of, with_rows
from rollick.spaces.mixed import ControlLayout
from rollick.spaces.observations import MASK


def find_discretes(space: spaces.Space, actions: ControlLayout) -> dict[str, int]:
    """Return the place of each Discrete among the choices, by the name that --pointer takes."""
    found, choice = {}, 0
    for path, leaf in structure.leaves(space):
        if isinstance(leaf, spaces.Discrete):
            found[structure.dotted(path) or "action"] = choice
        if actions.is_choice(leaf):
            choice += int(np.prod(leaf.shape or ()))
    return found


def with_pointer(
    codec: SpaceCodec, space: spaces.Space, pointer: str, is_sized: bool
) -> SpaceCodec:
    """Return the codec in which the Discrete that `pointer` names picks an item of a list.

    The list gets a row for each option, unless it `is_sized` by --most-items or is a table.
    """
    layout, lists = codec.observations, list(codec.observations.lists or ())
    actions = codec.actions.controls
    if not (lists and actions and actions.takes_mask):
        raise Refused(
            "--pointer is for one agent's Discrete, beside a Sequence, a Graph or one of --tables. "
            f"This observes {layout}, and its actions are {codec.actions}."
        )
    action, _, source = (word.strip() for word in pointer.partition("="))
    sources = {name_of(x.path): index for index, x in enumerate(lists) if x.kind != "edges"}
    if not source and len(sources) > 1:
        raise Refused(f"Say which list, as in --pointer {action}={min(sources)}.")
    choice = _look_up(action, find_discretes(space, actions), "Discrete")
    index = _look_up(source or min(sources), sources, "list")
    options = actions.sizes[choice]
    rows = lists[index].rows if is_sized or lists[index].kind == "table" else options
    if not rows <= min(options, MOST_ITEMS):
        raise Refused(
            f"{lists[index].name} has room for {rows:,} items, and {action} has {options:,} "
            f"options. It needs one for each, up to {MOST_ITEMS:,}; see --most-items."
        )
    lists[index] = replace(lists[index], rows=rows)
    # Read as numbers, a mask would tie the policy to one order and one length.
    leaves = tuple(leaf for leaf in layout.leaves if MASK not in leaf.path)
    return SpaceCodec(
        replace(layout, leaves=leaves, lists=tuple(lists)),
        actions.with_pointing(Pointing(choice, index, rows)),
    )


def _look_up(name: str, known: dict[str, int], what: str) -> int:
    if name not in known:
        raise Refused(
            f"--pointer names {name}, which is no {what} here.{nearest(name, known)} There is: "
            f"{', '.join(known) or 'none'}."
        )
    return known[name]


def _get_pointer(codec: SpaceCodec) -> tuple[ControlLayout, Pointing]:
    assert codec.actions.controls and codec.pointing
    return codec.actions.controls, codec.pointing


def with_options(codec: SpaceCodec, options: int) -> SpaceCodec:
    """Return the codec with this many options in all, by adding or removing rows of the list."""
    (actions, pointing), lists = _get_pointer(codec), list(codec.observations.lists or ())
    if not (more := options - actions.mask_size):
        return codec
    if not 1 <= (rows := pointing.rows + more) <= MOST_ITEMS:
        raise Refused(f"A policy points among 1 to {MOST_ITEMS:,} items, and this is {rows:,}.")
    lists[pointing.source] = replace(lists[pointing.source], rows=rows)
    return SpaceCodec(
        replace(codec.observations, lists=tuple(lists)),
        actions.with_pointing(replace(pointing, rows=rows), more),
    )


def resize_for_space(codec: SpaceCodec, space: spaces.Space) -> SpaceCodec:
    """Return the codec with as many rows as the action space points among, if the policy points."""
    if not codec.pointing:
        return codec
    actions, _ = _get_pointer(codec)
    leaves = (leaf for _, leaf in structure.leaves(space) if actions.is_choice(leaf))
    ranges = filter(None, map(structure.integer_range, leaves))
    return with_options(codec, sum(int(sizes.sum()) for _, sizes in ranges))


def resize_for_call(codec: SpaceCodec, frame: Frame, mask: Array | None, batch: int) -> SpaceCodec:
    """Return the codec with as many rows as the mask has flags for, or else as the list has."""
    actions, pointing = _get_pointer(codec)
    if mask is not None:
        flags = sum(map(np.size, mask)) if isinstance(mask, tuple) else np.size(mask)
        return with_options(codec, flags // batch)
    more = frame.lists[pointing.source].shape[-2] - pointing.rows
    is_table = (codec.observations.lists or ())[pointing.source].kind == "table"
    if more and not is_table and actions.sizes[pointing.choice] > pointing.rows:
        raise Refused(
            f"The list has over {pointing.rows} items, and the action has options after those for "
            "items, whose numbers are now unknown. Pass mask=..., with a flag for every option."
        )
    return with_options(codec, actions.mask_size + more)


def apply_pointer(codec: SpaceCodec, frame: Frame, xp: ModuleType = np) -> Frame:
    """Give a frame a row for each option that points, and mask the options that have no item."""
    if not (pointing := codec.pointing):
        return frame
    actions, lists = codec.actions.controls, list(frame.lists)
    assert actions
    if lists[pointing.source].shape[-2] != pointing.rows:
        if lists[pointing.source][..., pointing.rows :, 0].any():
            fault = f"has more items than the {pointing.rows} that the action can point at"
            raise Unreadable(fault, "give the action, and any mask, an option for each")
        lists[pointing.source] = with_rows(lists[pointing.source], pointing.rows)
    present = lists[pointing.source][..., 0] > 0
    start, batch = sum(actions.sizes[: pointing.choice]), present.shape[:-1]
    ends = start, actions.spec.size - start - pointing.rows
    before, after = (np.ones((*batch, count), bool) for count in ends)
    given = True if frame.mask is None else frame.mask
    mask = given & xp.concatenate([before, present, after], -1)
    # With no item to point at, as at the end of an episode, any that the environment allows.
    has_one = mask[..., start : start + actions.sizes[pointing.choice]].any(-1, keepdims=True)
    return frame._replace(lists=tuple(lists), mask=mask | (given & ~has_one))
