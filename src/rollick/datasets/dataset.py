"""Logged episodes, from any source, and how an agent would have met them."""

import functools
import itertools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import jax
import numpy as np
import xxhash
from jaxtyping import PyTree

from rollick.buffers.slots import Slots
from rollick.core import Frame
from rollick.errors import Refused
from rollick.spaces.codec import SpaceCodec, find_mask
from rollick.spaces.info import EnvInfo
from rollick.spaces.names import match_names
from rollick.spaces.observations import MASK
from rollick.spaces.placed import as_action, as_columns
from rollick.spaces.rows import as_observation, columns_for, observed_shapes

BLOCK_BYTES = 2**22
MANY_OPTIONS = 20  # whole numbers, from which a column is more likely a quantity than a code

ONE_STEP_ROWS = "one_step_rows"  # in a policy's `about`: hashes of some rows that it learned from
KEPT_HASHES, MOST_HASHED = 64, 1024  # rows, and numbers of each array

Block = TypeVar("Block", Frame, Slots)


@dataclass(frozen=True)
class Dataset:
    """A log holds episodes end to end. Its arrays have a row for each step and each last frame."""

    label: str
    info: EnvInfo
    observations: PyTree  # in the form of the space, as are the actions
    actions: PyTree
    rewards: np.ndarray
    lengths: np.ndarray  # [episode]
    terminated: np.ndarray  # [episode]
    place: Callable[[int], str]  # where the user would look for a row
    masks: PyTree = None  # flags for each row, or in a team a dict of those
    # A table's spaces are inferred, and it does not show what an episode's last step led to.
    is_table: bool = False
    has_quantities: bool = False  # whole numbers as its actions, too many to be mere codes
    words: dict[str, list[str]] = field(default_factory=dict)  # that a column's numbers stand for

    columns: dict[str, list[str]] = field(default_factory=dict)  # by role
    choices: dict[str, list[float]] = field(default_factory=dict)  # of each discrete action column
    has_rewards: bool = True  # if not, they are all 0
    # The behaviour policy's chance of each row's action, or its density if any part is continuous.
    # It is NaN in a row that does not say.
    probabilities: np.ndarray | None = None
    # [episode] true if it does not show what the last step led to, where that differs among them.
    lacks_result: np.ndarray | None = None
    has_pointer: bool = False  # an action picks an item of an observed list

    @property
    def about(self) -> dict[str, object]:
        """Return what a policy that learned from this log must remember of it."""
        parts = {"columns": self.columns, "words": self.words, "choices": self.choices}
        about: dict[str, object] = {name: part for name, part in parts.items() if part}
        if self.is_one_step:
            about[ONE_STEP_ROWS] = list(map(hex, self.row_hashes[:KEPT_HASHES].tolist()))
        return about

    @property
    def is_one_step(self) -> bool:
        """Return True if every episode is a single decision."""
        return bool(self.rows == 2 * len(self.lengths) and self.terminated.all())

    @functools.cached_property
    def row_hashes(self) -> np.ndarray:
        """Hash each episode's first step, in a way that no order of rows or columns changes."""
        parts = jax.tree.leaves((self.observations, self.actions))
        columns = (x for part in parts for x in part.reshape(self.rows, -1).T[:MOST_HASHED])
        names = [
            *self.columns.get("observation", ())[:MOST_HASHED],
            *self.columns.get("action", ()),
        ]
        total = hash_rows(self.rewards[self.starts])
        for column, name in itertools.zip_longest(columns, names):
            values = column[self.starts]
            if name in self.words:
                hashes = [xxhash.xxh3_64_intdigest(word.encode()) for word in self.words[name]]
                values = np.array(hashes, np.uint64)[values.astype(int)]
            total += hash_rows(values)
        return np.unique(total)

    def has_taught(self, about: Mapping[str, Any]) -> bool:
        """Return True if a policy may have learned from some rows of this one-step log."""
        if ONE_STEP_ROWS not in about:
            return "columns" in about
        hashes = np.array([int(text, 16) for text in about[ONE_STEP_ROWS]], np.uint64)
        return bool(np.isin(hashes, self.row_hashes).any())

    def check_has_rewards(self, user: str) -> None:
        if not self.has_rewards:
            raise Refused(
                f"{user} needs rewards, and no column of {self.label} is named as the reward. Name "
                "it, as in --columns reward=profit. Only bc learns without one."
            )

    @property
    def rows(self) -> int:
        return len(self.rewards)

    @property
    def steps(self) -> int:
        return int(self.lengths.sum())

    @functools.cached_property
    def ends(self) -> np.ndarray:
        """Return the row of each episode's last frame."""
        return np.cumsum(self.lengths + 1) - 1

    @functools.cached_property
    def starts(self) -> np.ndarray:
        return self.ends - self.lengths

    @functools.cached_property
    def usable(self) -> np.ndarray:
        """Count how many of each episode's steps have a known result."""
        if self.lacks_result is not None:
            return self.lengths - self.lacks_result
        return self.lengths - (self.is_table & ~self.terminated)

    @property
    def returns(self) -> np.ndarray:
        return np.add.reduceat(self.rewards, self.starts, dtype=float)

    def ages(self, start: int = 0, stop: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Return the episode of each of these rows, and how many steps came before it there."""
        rows = np.arange(start, self.rows if stop is None else stop)
        episode = np.searchsorted(self.ends, rows)
        return episode, rows - self.starts[episode]

    def check_fits(self, codec: SpaceCodec, reader: str) -> None:
        """Refuse a codec that cannot read this log. `reader` says whose spaces it has."""
        layout, actions = codec.observations, codec.actions
        seen, done = self.info.observation_space, self.info.action_space
        if codec.is_team != self.info.is_team:
            whose = "a team's steps" if self.info.is_team else "one agent's steps"
            raise Refused(f"{self.label} holds {whose}, but {reader}. Give a log of that.")
        if not self.is_table:
            if not (layout.fits(seen) and actions.fits(done)):
                raise Refused(
                    f"The data set {self.label} has the spaces {seen} and {done}, but {reader}. "
                    "Record it again there."
                )
            return
        if actions.controls is None:
            raise Refused(
                f"A table's actions are numbers and choices that all apply, but {reader}. Give a "
                "data set of Minari's, which `rollick record` writes, or use an algorithm that "
                "takes mixed actions."
            )
        if any(each.kind != "table" for each in layout.lists or ()):
            raise Refused(
                f"A table has as many numbers in every row, so it holds no list of varying length, "
                f"but {reader}. Declare the list as a padded Box, and give --tables."
            )
        sides = {"observation": observed_shapes(layout), "action": actions.controls.shapes}
        for role, shapes in sides.items():
            names, own = self.columns[role], self._names(role, codec)
            size = sum(map(math.prod, shapes.values()))
            is_paired = match_names(own, tuple(names)) is not None
            if (
                not is_paired
                or columns_for(shapes, own) is None
                or (role == "action" and size != len(own))
            ):
                raise Refused(
                    f"The {role} has {len(names)} columns in {self.label}, and needs {size}: "
                    f"{reader}. Give --columns {role}= a column for each number, in order."
                )

    def _names(self, role: str, codec: SpaceCodec) -> tuple[str, ...]:
        """Return the names by which a codec knows a role's columns: its own, if it has any."""
        return getattr(codec.columns, role) if codec.columns else tuple(self.columns[role])

    def _arrange(self, table: np.ndarray, role: str, codec: SpaceCodec) -> np.ndarray:
        table = table[:, match_names(self._names(role, codec), tuple(self.columns[role]))]
        for place, name, ours, theirs in self._list_renumbered(role, codec):
            table[:, place] = _renumber(numbers := table[:, place].copy(), ours, theirs)
            if (is_new := table[:, place] < 0).any():
                word = ours[int(numbers[is_new][0])]
                raise Refused(f"{name} is {word!r}, a word that the policy's own log did not have.")
        return table

    def _list_renumbered(
        self, role: str, codec: SpaceCodec
    ) -> Iterator[tuple[int, str, Sequence[str], Sequence[str]]]:
        """Give a codec's columns whose words have other numbers here, with both lists of them.

        A log is read in one policy's terms, and another that is compared with it has its own.
        """
        names, words = self._names(role, codec), codec.columns.words if codec.columns else {}
        for place, column in enumerate(match_names(names, tuple(self.columns[role])) or ()):
            ours, theirs = self.words.get(self.columns[role][column]), words.get(names[place])
            if ours and theirs and ours != list(theirs):
                yield place, names[place], ours, theirs

    def as_actions(self, table: np.ndarray, codec: SpaceCodec) -> PyTree:
        """Return rows of this table's action columns as a batch of a codec's actions."""
        assert codec.actions.controls
        table = self._arrange(table, "action", codec)
        return as_action(table, self._names("action", codec), codec.actions.controls)

    def as_columns(self, actions: PyTree, codec: SpaceCodec) -> np.ndarray:
        """Return a batch of a codec's actions as rows of this table's action columns."""
        assert codec.actions.controls
        names = self._names("action", codec)
        order = match_names(names, tuple(self.columns["action"])) or ()
        table = as_columns(actions, names, codec.actions.controls)
        for place, _, ours, theirs in self._list_renumbered("action", codec):
            table[:, place] = _renumber(table[:, place], theirs, ours)
        return table[:, np.argsort(order)]

    def blocks(self, codec: SpaceCodec) -> Iterator[tuple[int, Slots]]:
        """Give blocks of rows as replay holds them, each with the number of its first row."""
        return self._in_blocks(functools.partial(self._slots, codec))

    def slots(self, codec: SpaceCodec) -> Slots:
        return _concatenate(self.blocks(codec))

    def frames(self, codec: SpaceCodec) -> Frame:
        return _concatenate(self._in_blocks(functools.partial(self._frames, codec)))

    def digest(self, codec: SpaceCodec) -> str:
        """Hash all that an agent would see of this log, and refuse what it could not read."""
        digest = xxhash.xxh3_64(str(codec.actions).encode())
        for _, block in self.blocks(codec):
            for array in jax.tree.leaves(block):
                digest.update(np.ascontiguousarray(array).tobytes())
        return digest.hexdigest()

    def _in_blocks(self, encode: Callable[[int, int], Block]) -> Iterator[tuple[int, Block]]:
        def checked(start: int, stop: int) -> Block:
            try:
                return encode(start, stop)
            except Refused as reason:
                if stop - start == 1:
                    raise Refused(f"In {self.place(start)}, {reason}") from None
                fault = reason
            # Halving finds the first row that is at fault.
            checked(start, middle := (start + stop) // 2)
            checked(middle, stop)
            raise fault

        arrays = jax.tree.leaves((self.observations, self.actions, self.rewards))
        size = max(BLOCK_BYTES * self.rows // sum(x.nbytes for x in arrays), 1)
        for start in range(0, self.rows, size):
            yield start, checked(start, min(start + size, self.rows))

    def _frames(self, codec: SpaceCodec, start: int, stop: int) -> Frame:
        layout, actions, batch = codec.observations, codec.actions, (stop - start,)
        seen = jax.tree.map(lambda x: x[start:stop], self.observations)
        if self.is_table:
            seen = self._arrange(seen, "observation", codec)
            seen = as_observation(seen, self._names("observation", codec), layout)
        if fault := layout.fault(seen, batch):
            raise Refused(f"{fault}. Mend the log.")
        frame = layout.encode(seen, batch)
        if self.is_table or not actions.takes_mask:
            return frame
        info = (
            {} if self.masks is None else {MASK: jax.tree.map(lambda x: x[start:stop], self.masks)}
        )
        if (given := find_mask(layout, seen, info, None)) is None:
            return frame
        mask = actions.encode_mask(given, batch)
        return frame._replace(mask=mask | ~actions.has_a_move(mask)[:, None])

    def _slots(self, codec: SpaceCodec, start: int, stop: int) -> Slots:
        done = jax.tree.map(lambda x: x[start:stop], self.actions)
        done = self.as_actions(done, codec) if self.is_table else done
        episode, age = self.ages(start, stop)
        columns: tuple[PyTree, ...] = (
            self._frames(codec, start, stop),
            codec.actions.encode(done, (stop - start,)),
            self.rewards[start:stop],
            self.terminated[episode] & (age == self.lengths[episode] - 1),
            np.where(age < self.usable[episode], age, -1).astype(np.int32),
        )
        return Slots(*columns)


def _renumber(numbers: np.ndarray, words: Sequence[str], others: Sequence[str]) -> np.ndarray:
    """Return the place of each number's word among the others, or -1 where they lack it."""
    places = np.array([others.index(word) if word in others else -1 for word in words])
    return places[numbers.round().astype(int).clip(0, len(words) - 1)]


def hash_rows(*columns: np.ndarray) -> np.ndarray:
    """Mix each row into 64 bits. A hash library would need a Python call for each row."""
    mixed = np.ones(len(columns[0]), np.uint64)
    for column in columns:
        mixed += column if column.dtype == np.uint64 else (column + 0.0).astype(float).view("u8")
        for multiplier in (0xBF58476D1CE4E5B9, 0x94D049BB133111EB):  # SplitMix64's
            mixed = (mixed ^ (mixed >> np.uint64(31))) * np.uint64(multiplier)
    return mixed


def _concatenate(blocks: Iterator[tuple[int, Block]]) -> Block:
    return jax.tree.map(lambda *each: np.concatenate(each), *(block for _, block in blocks))
