"""Any number of episodes that take turns in a loop of one environment.

A lane is what the run's state holds for one environment: its frames, its memory, its last decision
and so on. To act in another episode, one lane is lifted out of the state and another put in.
"""

import contextlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Array

from rollick.loop.drivers.packed_state import PackedState
from rollick.loop.extension import Extension
from rollick.loop.state import RunState

# New lanes start as the environments of a run with this many do, since an extension may have them
# take turns at something.
STAGGERED = 4


class Lane(NamedTuple):
    """A lane is kept in NumPy's arrays, which a step cannot donate."""

    words: np.ndarray
    large: list[np.ndarray]  # that are not packed


class Lanes:
    def __init__(self, packed_state: PackedState, wide: Sequence[Extension]) -> None:
        """`wide` are the run's extensions, as they would be with `STAGGERED` environments."""
        self.packed_state, state, packing = packed_state, packed_state.state, packed_state.packing
        starts = _start_extensions(state, wide)
        normaliser = state.reward_normaliser and state.reward_normaliser.discounted
        parts = state.observer.stack, state.observer.memory, state.decision, normaliser
        own = {*map(id, jax.tree.leaves(parts)), *starts}
        leaves = jax.tree.leaves(state)
        pairs = list(zip(leaves, packing.packed, strict=True))
        self.is_own = np.concatenate([np.full(x.size, id(x) in own) for x, form in pairs if form])
        large = [leaf for leaf, form in pairs if form is None]
        self.places = [1 + index for index, leaf in enumerate(large) if id(leaf) in own]

        def blank(index: int) -> Lane:
            rows = [starts[id(x)][index : index + 1] if id(x) in starts else x for x in leaves]
            return self._lift(packing.pack(packing.structure.unflatten(rows), np))

        # Counting from the episodes so far keeps the turns going in a run that is often reopened.
        self.count = int(state.clock.episodes)
        self.blanks = [blank(index) for index in range(STAGGERED)]
        self.lifted: dict[int, Lane] = {}
        self.free: list[int] = []
        self.seated: int | None = None

    def take(self) -> int:
        """Return the number of a lane in which no episode is in progress."""
        if self.free:
            return self.free.pop()
        self.lifted[self.count] = self.blanks[self.count % STAGGERED]
        self.count += 1
        return self.count - 1

    def release(self, lane: int) -> None:
        """Hand back a lane whose episode has ended."""
        self.free.append(lane)

    def discard(self, lane: int) -> None:
        """Forget a lane whose episode will never end."""
        self.lifted.pop(lane, None)
        self.seated = None if self.seated == lane else self.seated

    def seat(self, lane: int) -> None:
        if lane == self.seated:
            return
        arrays, wanted = self.packed_state.arrays, self.lifted.pop(lane)
        if self.seated is not None:
            self.lifted[self.seated] = self._lift(arrays)
        arrays[0], self.seated = np.array(arrays[0]), lane
        arrays[0][self.is_own] = wanted.words
        for place, array in zip(self.places, wanted.large, strict=True):
            arrays[place] = array

    @contextlib.contextmanager
    def preserving(self, lane: int) -> Iterator[None]:
        """Undo whatever happens to this lane meanwhile."""
        self.seat(lane)
        before = self._lift(self.packed_state.arrays)
        yield
        self.lifted[lane], self.seated = before, None

    def _lift(self, arrays: Sequence[Array]) -> Lane:
        large = [np.array(arrays[place]) for place in self.places]
        return Lane(np.array(arrays[0])[self.is_own], large)


def _start_extensions(state: RunState, wide: Sequence[Extension]) -> dict[int, np.ndarray]:
    """Find the extensions' arrays that have a row for each environment, and start those anew."""
    starts: dict[int, np.ndarray] = {}
    for each in wide:
        own = jax.tree.leaves(state.extensions[each.name])
        shapes = jax.tree.leaves(jax.eval_shape(each.init, state))
        places = [i for i, leaf in enumerate(own) if leaf.shape != shapes[i].shape]
        if places:
            fresh = jax.tree.leaves(jax.jit(each.init)(state))
            starts |= {id(own[place]): np.array(fresh[place]) for place in places}
    return starts
