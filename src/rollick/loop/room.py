"""More room for a run's lists, once one is longer than any before it.

Training keeps arrays of one shape, and a better policy may meet longer lists, as a snake's tail
grows. No weight depends on the number of rows, so the run's state is padded and the run goes on.
"""

import dataclasses
from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from rollick.core import Frame
from rollick.envs.vector.monitor import Step
from rollick.errors import RunFailed, in_bytes
from rollick.loop import capacity
from rollick.loop.loop import Loop
from rollick.loop.state import RunState
from rollick.spaces.lists import with_rows
from rollick.spaces.observations import ObservationLayout

Room = tuple[int, ...]  # the number of rows for each of a frame's lists


def room_of(frame: Frame) -> Room:
    return tuple(rows.shape[-2] for rows in frame.lists)


def in_room(frame: Frame, room: Sequence[int]) -> Frame:
    """Pad or cut a frame's lists. A room for one seat of a game serves for each of its seats."""
    if not room:
        return frame
    sizes = [*room] * (len(frame.lists) // len(room))
    return frame._replace(lists=tuple(map(with_rows, frame.lists, sizes)))


def step_in_room(step: Step, room: Room) -> Step:
    first_frame = step.first_frame and in_room(step.first_frame, room)
    return step._replace(next_frame=in_room(step.next_frame, room), first_frame=first_frame)


def room_for(frames: Sequence[Frame], room: Room) -> Room:
    """Give the least room that is as large as this one and holds all these frames."""
    needed = tuple(map(max, zip(room, *map(room_of, frames), strict=True)))
    if needed == room or frames[0].status is None:
        return needed
    # Members of a team that are alike are stacked, so their lists must grow together.
    kinds = [(size, rows.shape[-1]) for size, rows in zip(room, frames[0].lists, strict=True)]
    return tuple(max(n for n, x in zip(needed, kinds, strict=True) if x == kind) for kind in kinds)


def enlarge(state: RunState, loop: Loop, like: Frame) -> RunState:
    """Pad every list that the state holds, for frames like this one."""
    wanted = jax.eval_shape(loop.init, state.seeds, like)
    needed, free = capacity.size_of(wanted), capacity.available()
    if needed > capacity.USABLE * free:
        raise RunFailed(
            f"The observed lists have grown to {max(room_of(like)):,} rows, for which this run "
            f"needs {in_bytes(needed)} of memory, and {in_bytes(free)} is available. Resume it "
            "where there is more, or start one with --init-from and a lower --buffer-size."
        )
    return state._replace(
        buffer=_enlarge_buffer(state.buffer, wanted.buffer),
        observer=_pad(state.observer, wanted.observer),
        game=_pad(state.game, wanted.game),
    )


def _enlarge_buffer(buffer: PyTree, wanted: PyTree) -> PyTree:
    if not hasattr(buffer, "packing"):
        return _pad(buffer, wanted)
    # A rollout keeps each step as one row of words.
    shapes, pack = jax.eval_shape(wanted.packing.unpack, wanted.rows), wanted.packing.pack
    for _ in buffer.rows[0].shape[:-1]:
        pack = jax.vmap(pack)
    rows = jax.jit(lambda rows: pack(_pad(buffer.packing.unpack(rows), shapes)))(buffer.rows)
    return dataclasses.replace(buffer, rows=rows, packing=wanted.packing)


def _pad(tree: PyTree, shapes: PyTree) -> PyTree:
    def pad(array: Array, wanted: jax.ShapeDtypeStruct) -> Array:
        more = [(0, new - old) for old, new in zip(array.shape, wanted.shape, strict=True)]
        return array if array.shape == wanted.shape else jnp.pad(array, more)

    return jax.tree.map(pad, tree, shapes)


def layout_in_room(layout: ObservationLayout, state: RunState) -> ObservationLayout:
    """Give the layout with the room that training has now, which an exported model then has too."""
    if not layout.lists:
        return layout
    lists = tuple(
        leaf if leaf.kind == "table" else dataclasses.replace(leaf, rows=rows)
        for leaf, rows in zip(layout.lists, room_of(state.observer.stack), strict=True)
    )
    return dataclasses.replace(layout, lists=lists)
