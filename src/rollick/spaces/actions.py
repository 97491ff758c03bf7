"""This layout is of actions that an agent sees as all continuous, or as all discrete."""

import contextlib
import functools
import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from types import ModuleType
from typing import Any, Literal

import numpy as np
from gymnasium import spaces

from rollick.core import Array, Choices, Continuous, Pointing
from rollick.errors import Refused
from rollick.spaces import structure
from rollick.spaces.layout import Layout
from rollick.spaces.logged import LoggedChoices, LoggedMixture
from rollick.spaces.structure import Shape, Shapes

# "choice" numbers every combination of the space's choices, for methods that value each action.
Kind = Literal["continuous", "choices", "choice"]

# Which whole numbers are quantities: those of a Box, or those of a Discrete too.
Ordered = Literal["boxes", "all"]

MOST_COMBINATIONS = 1024
# Fewer values are learned as quickly one by one, and more are better rounded from a number.
FEWEST_ORDERED, MOST_ORDERED = 8, 1024
MOST_OPTIONS = 1_000_000
# Spaces declare "no bound" as infinity, or as the largest value of their type.
UNBOUNDED = 2**31 - 1
FEW = 32  # numbers, which Python handles faster than NumPy does


@dataclass(frozen=True)
class ActionLeaf:
    """A leaf is one array of an action space."""

    shape: Shape
    dtype: str
    low: tuple[float, ...]
    high: tuple[float, ...]
    # The value of each option, where a dataset showed only some. `low` and `high` count those.
    logged: tuple[tuple[float, ...], ...] | None = None

    @property
    def bounds(self) -> tuple[tuple[float, ...], tuple[float, ...]]:
        """The least and the greatest value of each number."""
        if self.logged is None:
            return self.low, self.high
        return tuple(own[0] for own in self.logged), tuple(own[-1] for own in self.logged)

    @property
    def is_amount(self) -> bool:
        """Whether it can take any value between its bounds."""
        return self.dtype.startswith("float") and self.logged is None

    @property
    def options(self) -> list[Sequence[float] | None]:
        """The values that each number can take, or None where it is continuous."""
        if self.is_amount:
            return [None] * len(self.low)
        ends = zip(self.low, self.high, strict=True)
        return list(self.logged or (range(int(low), int(high) + 1) for low, high in ends))

    @functools.cached_property
    def span(self) -> tuple[np.ndarray, ...]:
        """The low bound, the high bound, their middle and half the distance between them."""
        low, high = np.array(self.low), np.array(self.high)
        return low, high, (low + high) / 2, (high - low) / 2

    def decode(self, action: Array, continuous: bool, xp: ModuleType) -> Array:
        low, high, middle, half = self.span
        if not continuous:
            value = action + low
        else:
            value = xp.minimum(xp.maximum(middle + action * half, low), high)
            # Halves round down, so that a bit is on only above zero.
            value = value if self.is_amount else xp.ceil(value - 0.5)
        dtype = self.dtype if xp is np else self.dtype.replace("64", "32")
        if self.logged is not None:
            value = self._logged_values(value, xp)
        return value.astype(dtype).reshape(action.shape[:-1] + self.shape)

    def _logged_values(self, indices: Array, xp: ModuleType) -> Array:
        columns = []
        for column, values in enumerate(map(np.array, self.logged or ())):
            index = indices[..., column]
            if xp is np:
                columns.append(values[index.astype(int)])
                continue
            if np.abs(values).max() > UNBOUNDED:
                raise Refused(
                    f"The action {values[np.abs(values).argmax()]} does not fit in the 32 bits of "
                    "a compiled policy. Train with its column under words= in --columns."
                )
            # Without a gather, which cannot be exported.
            is_chosen = index[..., None] == np.arange(len(values), dtype=np.float32)
            columns.append((is_chosen * values.astype(self.dtype.replace("64", "32"))).sum(-1))
        return xp.stack(columns, -1)

    def _logged_indices(self, given: np.ndarray) -> np.ndarray:
        given = given.astype(self.dtype) if self.dtype == "float32" else given
        columns = list(zip(np.unstack(given, axis=-1), self.logged or (), strict=True))
        if not all(np.isin(column, values).all() for column, values in columns):
            raise ValueError("it is none of the actions that the policy's log had")
        return np.stack([np.searchsorted(values, column) for column, values in columns], -1)

    def encode(self, value: object, continuous: bool, batch: Shape) -> np.ndarray:
        low, high, middle, half = self.span
        given = np.asarray(value, float)
        if given.size not in (len(low), math.prod(batch) * len(low)):
            raise ValueError(f"a part of it has the shape {given.shape}, not {batch + self.shape}")
        given = given.reshape(*(batch if given.size > len(low) else ()), len(low))
        if self.logged is not None:
            given = self._logged_indices(given)
        # A bound that was rounded to float32 is still inside.
        inside = np.abs(given - middle) <= half + 1e-6 * np.maximum(np.abs(low), np.abs(high))
        if not (inside & (continuous or given % 1 == 0)).all():
            raise ValueError("it is outside the action space")
        own = (given - middle) / np.where(half > 0, half, 1) if continuous else given - low
        return np.broadcast_to(own, (*batch, len(low)))


@dataclass(frozen=True)
class ActionLayout(Layout):
    """An agent's action is a number in [-1, 1] for each element, or an index for each choice."""

    outline: structure.Outline
    leaves: tuple[ActionLeaf, ...]
    kind: Kind
    ordered: tuple[bool, ...] | None = field(default=None, kw_only=True)  # of the choices
    pointing: Pointing | None = field(default=None, kw_only=True)
    # True if the space was inferred from a table, which shows only the actions that were taken.
    inferred: bool | None = field(default=None, kw_only=True)

    @staticmethod
    def of(
        space: spaces.Space,
        kind: Kind,
        bounds: tuple[float, float] | None = None,
        ordered: Ordered | None = None,
    ) -> "ActionLayout":
        leaves = tuple(read_leaf(path, leaf, bounds) for path, leaf in structure.leaves(space))
        flags = quantities(space, ordered) if kind == "choices" else ()
        outline = structure.outline(space)
        return ActionLayout(outline, leaves, kind, ordered=flags if any(flags) else None)

    @functools.cached_property
    def sizes(self) -> tuple[int, ...]:
        """The number of options in each of the space's own choices."""
        pairs = (pair for leaf in self.leaves for pair in zip(leaf.low, leaf.high, strict=True))
        return tuple(int(high - low) + 1 for low, high in pairs)

    @functools.cached_property
    def spec(self) -> Continuous | Choices:
        if self.kind == "continuous":
            return Continuous(len(self.sizes))
        sizes = self.sizes if self.kind == "choices" else (math.prod(self.sizes),)
        return Choices(sizes, self.ordered, self.pointing)

    @property
    def takes_mask(self) -> bool:
        return self.kind != "continuous"

    @property
    def mask_size(self) -> int:
        return sum(self.sizes) if self.takes_mask else 0

    @property
    def controls(self) -> "ActionLayout":
        return self

    @property
    def shapes(self) -> Shapes:
        """The shape of each array of an action."""
        pairs = zip(structure.paths_in(self.outline), self.leaves, strict=True)
        return {path: leaf.shape for path, leaf in pairs}

    def is_choice(self, leaf: spaces.Space) -> bool:
        """Return True if the elements of this leaf of the space count among `sizes`."""
        return True

    def fits(self, space: spaces.Space) -> bool:
        if self.inferred:
            (leaf,) = self.leaves
            is_alike = isinstance(space, structure.ARRAYS) and space.shape == leaf.shape
            return is_alike and structure.holds_range([space], *map(np.array, leaf.bounds))
        if choose_kind(space, [self.kind], "all") is None:
            return False
        low, high = min(min(x.low) for x in self.leaves), max(max(x.high) for x in self.leaves)
        bounds = (low, high) if low < high and self.kind == "continuous" else None
        return ActionLayout.of(space, self.kind, bounds) == replace(
            self, ordered=None, pointing=None
        )

    def with_pointing(self, pointing: Pointing, more: int = 0) -> "ActionLayout":
        """Return the layout in which a Discrete points at items, and has `more` options."""
        ends, leaves = np.cumsum([len(leaf.low) for leaf in self.leaves]), list(self.leaves)
        index = int(np.searchsorted(ends, pointing.choice, "right"))
        leaves[index] = replace(leaves[index], high=(leaves[index].high[0] + more,))
        flags = tuple(x and n != pointing.choice for n, x in enumerate(self.ordered or ()))
        ordered = flags if any(flags) else None
        return ActionLayout(self.outline, (*leaves,), "choices", ordered=ordered, pointing=pointing)

    @functools.cached_property
    def combinations(self) -> np.ndarray:
        """The options that each index of a single "choice" stands for, as [combination, choice]."""
        return np.indices(self.sizes).reshape(len(self.sizes), -1).T

    def decode(self, action: Array, xp: ModuleType = np) -> Any:
        return structure.assemble(self.outline, (value[()] for value in self._values(action, xp)))

    def encode(self, action: object, batch: Shape = ()) -> np.ndarray:
        with reading_an_action():
            pairs = zip(self.leaves, structure.take_apart(self.outline, action), strict=True)
            row = np.concatenate(
                [x.encode(value, self.kind == "continuous", batch) for x, value in pairs], -1
            )
        if self.kind == "continuous":
            return row.astype(np.float32)
        if self.kind == "choice":
            row = np.ravel_multi_index(np.unstack(row.astype(int), axis=-1), self.sizes)[..., None]
        return row.astype(np.int32)

    def decode_each(self, actions: np.ndarray) -> list[Any]:
        if self._members:
            return [self._members[index] for (index,) in actions.tolist()]
        if self._lone_vector and actions.size <= FEW:
            # The same arithmetic as below, without nine calls into NumPy.
            spans, dtype = self._lone_vector, self.leaves[0].dtype
            rows = (zip(row, spans, strict=True) for row in actions.tolist())
            return [
                np.array(
                    [min(max(mid + x * half, low), high) for x, (low, high, mid, half) in row],
                    dtype,
                )
                for row in rows
            ]
        values = self._values(actions, np)
        if self.outline is None:
            return [values[0][row] for row in range(len(actions))]
        return [structure.assemble(self.outline, iter(row)) for row in zip(*values, strict=True)]

    @functools.cached_property
    def _members(self) -> list[np.integer]:
        """Every action of a lone Discrete. They are scalars, so handing one out twice is safe."""
        is_lone = self.outline is None and self.leaves[0].shape == () and self.kind != "continuous"
        return list(self.decode(np.arange(self.sizes[0])[:, None])) if is_lone else []

    @functools.cached_property
    def _lone_vector(self) -> list[list[float]]:
        """The span of each element, if the space is one flat Box of floats."""
        leaf = self.leaves[0]
        is_lone = self.outline is None and len(leaf.shape) == 1 and leaf.is_amount
        return np.transpose(leaf.span).tolist() if is_lone and self.kind == "continuous" else []

    def _values(self, action: Array, xp: ModuleType) -> list[Array]:
        if self.kind == "choice" and len(self.sizes) > 1:
            action = action // np.cumprod((1, *self.sizes[:0:-1]))[::-1] % np.array(self.sizes)
        # In NumPy this is float64, which holds any bounds, and spares a cast in each operation.
        action, values, start = action.astype(float), [], 0
        for leaf in self.leaves:
            part = action[..., start : (start := start + len(leaf.low))]
            values.append(leaf.decode(part, self.kind == "continuous", xp))
        return values

    def encode_mask(self, mask: object, batch: Shape = (), xp: ModuleType = np) -> Array:
        """Encode one flag for each option, given end to end or as an array for each choice."""
        if isinstance(mask, tuple | list) and np.ndim(mask[0]) > len(batch):
            mask = xp.concatenate([xp.asarray(part).reshape(*batch, -1) for part in mask], -1)
        flags = xp.asarray(mask) != 0
        if flags.size != math.prod(batch) * sum(self.sizes):
            raise Refused(
                f"the action mask has shape {flags.shape}, but it needs {sum(self.sizes)} flags, "
                "one for each option"
            )
        flags = flags.reshape(*batch, -1)
        if self.kind == "choice" and len(self.sizes) > 1:
            starts = np.cumsum((0, *self.sizes[:-1]))
            if xp is np:
                return flags[..., self.combinations + starts].all(-1)
            # Without a gather, which is slow when compiled and cannot be exported.
            uses = np.eye(flags.shape[-1], dtype=np.float32)[self.combinations + starts].sum(1)
            return flags @ uses.T == len(self.sizes)
        return flags

    def has_a_move(self, mask: Array, xp: ModuleType = np) -> Array:
        if self.kind == "choice" or len(self.sizes) == 1:
            return mask.any(-1)
        parts = xp.split(mask, np.cumsum(self.sizes)[:-1], axis=-1)
        return xp.stack([part.any(-1) for part in parts]).all(0)

    def encode_mask_with_a_move(
        self, mask: object, batch: Shape = (), xp: ModuleType = np
    ) -> Array:
        flags = replace(self, kind="choices").encode_mask(mask, batch, xp)
        parts = xp.split(flags, np.cumsum(self.sizes)[:-1], -1)
        flags = xp.concatenate([part | ~part.any(-1, keepdims=True) for part in parts], -1)
        return self.encode_mask(flags, batch, xp)

    def __str__(self) -> str:
        if self.kind == "continuous":
            return f"{len(self.sizes)} continuous"
        order = ", in order" if self.ordered else ""
        pointer = ", pointing at an item" if self.pointing else ""
        return f"{' x '.join(map(str, self.sizes))} discrete{order}{pointer}"


@contextlib.contextmanager
def reading_an_action() -> Iterator[None]:
    try:
        yield
    except (LookupError, TypeError, ValueError) as error:
        raise Refused(f"an action cannot be read: {error}. Give a member of the space.") from None


def quantities(space: spaces.Space, ordered: Ordered | None) -> tuple[bool, ...]:
    """Return a flag for each whole number of the space, true if it is learned as ordered."""
    flags: list[bool] = []
    for _, leaf in structure.leaves(space):
        is_counted = ordered == "all" or (ordered == "boxes" and isinstance(leaf, spaces.Box))
        if whole := structure.integer_range(leaf):
            flags += (is_counted & (whole[1] >= FEWEST_ORDERED)).tolist()
    return tuple(flags)


def choose_kind(
    space: spaces.Space, accepted: Collection[str], ordered: Ordered | None = None
) -> Kind | None:
    """Return the kind by which an algorithm that takes the `accepted` ones can act here, if any."""
    if isinstance(space, LoggedMixture):
        return None
    parts = [part for _, part in structure.leaves(space)]
    ranges = [structure.integer_range(part) for part in parts]
    if parts and None not in ranges:
        sizes = [int(size) for pair in ranges if pair for size in pair[1]]
        can_round = "continuous" in accepted and all(quantities(space, ordered))
        if can_round and ("choices" not in accepted or max(sizes, default=0) > MOST_ORDERED):
            return "continuous"
        if "choices" in accepted and sum(sizes) <= MOST_OPTIONS:
            return "choices"
        limit = MOST_OPTIONS if len(sizes) == 1 else MOST_COMBINATIONS
        if "choice" in accepted and math.prod(sizes) <= limit:
            return "choice"
        if "branches" in accepted and sum(sizes) <= MOST_OPTIONS:
            return "choices"
    # Rounding suits a count or a bit, but not a Discrete, whose neighbours need not be alike.
    roundable = parts and all(isinstance(part, spaces.Box | spaces.MultiBinary) for part in parts)
    return "continuous" if roundable and "continuous" in accepted else None


def read_leaf(
    path: structure.Path, space: spaces.Space, bounds: tuple[float, float] | None
) -> ActionLeaf:
    low, high = (bound.astype(float) for bound in structure.find_bounds(space))
    if bounds is not None and isinstance(space, spaces.Box):
        # Rounded to the space's own type, or an action at a bound could land just outside it.
        least, most = np.array(bounds).astype(space.dtype)
        low, high = np.clip(least, low, high), np.clip(most, low, high)
    if np.abs([low, high]).max(initial=0) >= UNBOUNDED:
        raise Refused(
            f"{structure.describe('action', path)} has no finite bounds ({space}), so there is no "
            "range to explore. Declare bounds in the space, or pass --action-bounds LOW HIGH."
        )
    dtype = np.dtype(space.dtype).name
    logged = space.logged if isinstance(space, LoggedChoices) else None
    return ActionLeaf(space.shape or (), dtype, tuple(low.tolist()), tuple(high.tolist()), logged)
