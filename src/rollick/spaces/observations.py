"""An observation layout turns an observation of any ordinary space into a `Frame`."""

import contextlib
import dataclasses
import functools
import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass
from types import ModuleType
from typing import Any, Literal

import numpy as np
from gymnasium import spaces

from rollick.core import MASK, Array, Frame, ImageSpec
from rollick.errors import Refused, nearest
from rollick.spaces import images, structure
from rollick.spaces.coercion import LARGEST, Unreadable, conform
from rollick.spaces.lists import ListLeaf, UnreadablePart, is_list, name_of, read_list
from rollick.spaces.logged import LoggedRow
from rollick.spaces.options import SpaceOptions
from rollick.spaces.structure import Path, Shape

MOST_CATEGORIES = 1_000_000
SUPPORTED = "Box, Discrete, MultiDiscrete, MultiBinary, Sequence and Graph, in any Dict or Tuple"


@dataclass(frozen=True)
class ObservedLeaf:
    path: Path
    shape: Shape
    kind: Literal["numbers", "categories", "channels-first", "channels-last"]
    starts: tuple[int, ...] = ()  # of categories
    sizes: tuple[int, ...] = ()
    dtype: str = "float32"  # what an image, or numbers with codes, are kept as
    brightest: float = 1.0
    grey: bool = False
    resized: tuple[int, int] | None = None
    codes: int | None = None  # each number is spread over this many, one-hot
    categorical: tuple[int, ...] | None = None  # the numbers that are read as categories too

    @functools.cached_property
    def size(self) -> int:
        return math.prod(self.shape)

    @functools.cached_property
    def blank(self) -> np.ndarray:
        """The value that stands for one that is absent."""
        return np.broadcast_to(self.starts or False, self.size).reshape(self.shape)

    @property
    def width(self) -> int:
        """The count of a frame's numbers that this leaf makes."""
        return self.size * (self.codes or 1) if self.kind == "numbers" else 0

    def read(self, value: Array, batch: Shape = ()) -> np.ndarray:
        """Return the value in its declared shape, or raise `Unreadable` if that would change it."""
        if self.kind == "categories":
            # A lone Discrete is usual, and NumPy is slow on scalars.
            is_lone = isinstance(value, int | np.integer) and len(self.sizes) == 1 and not batch
            if is_lone and 0 <= int(value) - self.starts[0] < self.sizes[0]:
                return np.array(value, np.int64).reshape(self.shape)
            array = conform(value, self.shape, batch, "int64")
            least, most = self._range
            if (outside := (array < least) | (array > most)).any():
                fault = f"is {array[outside].astype(int)}, which is outside its space"
                raise Unreadable(fault, "widen the space, or give its first value as start=")
            return array
        whole = None if self.dtype == "float32" else self.dtype
        array = conform(value, self.shape, batch, whole, not self.is_image)
        if self.codes and (array.min() < 0 or array.max() >= self.codes):
            fault = f"holds a value outside 0 to {self.codes - 1} (--codes)"
            raise Unreadable(fault, "raise --codes")
        return array

    @functools.cached_property
    def _range(self) -> tuple[np.ndarray, np.ndarray]:
        least = np.reshape(self.starts, self.shape)
        return least, least + np.reshape(self.sizes, self.shape) - 1

    def as_numbers(self, value: Array, batch: Shape, xp: ModuleType) -> Array:
        numbers = xp.array(value, np.float32).reshape(*batch, self.size)
        if self.codes is None:
            return numbers
        flags = numbers[..., None] == np.arange(self.codes, dtype=np.float32)
        return flags.astype(np.float32).reshape(*batch, self.width)

    def as_categories(self, numbers: Array, xp: ModuleType) -> Array:
        pairs = zip(self.categorical or (), self.starts, strict=True)
        columns = [numbers[..., place : place + 1] - start for place, start in pairs]
        return xp.concatenate(columns, -1).astype(np.int32)

    @property
    def name(self) -> str:
        return structure.describe("observation", self.path)

    @property
    def is_image(self) -> bool:
        return self.kind.startswith("channels")

    @property
    def picture(self) -> ImageSpec:
        return ImageSpec(self.as_image(np.zeros(self.shape, self.dtype), np).shape, self.brightest)

    def as_image(self, value: Array, xp: ModuleType) -> Array:
        value = images.put_channels_last(value, self.shape, self.kind == "channels-first", xp)
        if self.grey or self.resized:
            return images.reduce_image(value, self.grey, self.resized, xp)
        return value


@dataclass(frozen=True)
class ObservationLayout:
    leaves: tuple[ObservedLeaf, ...]
    mask_path: Path | None
    lists: tuple[ListLeaf, ...] | None = dataclasses.field(default=None, kw_only=True)

    @staticmethod
    def of(space: spaces.Space, options: SpaceOptions | None = None) -> "ObservationLayout":
        found, options = dict(structure.leaves(space)), options or SpaceOptions()
        paths = _select_paths(list(found), options.observe)
        lists = _read_lists({path: found[path] for path in paths}, options)
        listed = {each.path for each in lists}
        leaves = [_read(path, found[path], options) for path in paths if path not in listed]
        leaves = [leaf for leaf in leaves if leaf.size]
        if not (leaves or lists):
            raise Refused("The observation space is empty. Give the agent at least one number.")
        if (options.greyscale or options.image_size) and not any(leaf.is_image for leaf in leaves):
            raise Refused(
                "--greyscale and --image-size change images, and this observation has none. To "
                "learn from rendered frames, add --pixels."
            )
        if options.codes and not any(leaf.codes for leaf in leaves):
            raise Refused("--codes reads a Box of integers, and this observation has none.")
        mask = next((path[: path.index(MASK) + 1] for path in found if MASK in path), None)
        return ObservationLayout(tuple(leaves), mask, lists=lists or None)

    @property
    def numbers(self) -> int:
        return sum(leaf.width for leaf in self.leaves)

    @property
    def category_sizes(self) -> tuple[int, ...]:
        return tuple(size for leaf in self.leaves for size in leaf.sizes)

    @property
    def pictures(self) -> tuple[ImageSpec, ...]:
        return tuple(leaf.picture for leaf in self.leaves if leaf.is_image)

    def encode(self, observation: object, batch: Shape = (), xp: ModuleType = np) -> Frame:
        """Return a frame without its mask. It shares no memory with the observation.

        `xp` is NumPy or jax.numpy. With NumPy, it raises for whatever `fault` would name.
        """
        if (
            type(observation) is np.ndarray
            and observation.shape == self._lone_vector
            and observation.dtype.char in "fd"
            and xp is np
            and batch in ((), (1,))
            and np.vdot(observation, observation) < LARGEST
        ):
            return Frame(np.array(observation, np.float32, ndmin=len(batch) + 1), None, (), None)
        numbers, categories, pictures = [], [], []
        for leaf in self.leaves:
            value = self.value_at(observation, leaf, batch)
            value = leaf.read(value, batch) if xp is np else value
            if leaf.kind == "numbers":
                numbers.append(leaf.as_numbers(value, batch, xp))
                if leaf.categorical:
                    categories.append(leaf.as_categories(numbers[-1], xp))
            elif leaf.kind == "categories":
                offsets = xp.asarray(value).reshape(*batch, leaf.size) - np.array(leaf.starts)
                categories.append(offsets.astype(np.int32))
            else:
                value = xp.array(value, leaf.dtype).reshape(*batch, *leaf.shape)
                pictures.append(leaf.as_image(value, xp))
        frame = Frame(_join(numbers, xp), _join(categories, xp), tuple(pictures), None)
        if not self.lists:
            return frame
        lists = (each.encode(self.list_at(observation, each), batch, xp) for each in self.lists)
        return frame._replace(lists=tuple(lists))

    def list_at(self, observation: object, leaf: ListLeaf) -> object:
        if (value := structure.at(observation, leaf.path)) is None:
            raise Unreadable("is None", "give an empty list")
        return value

    def value_at(self, observation: object, leaf: ObservedLeaf, batch: Shape) -> Array:
        return structure.at(observation, leaf.path)

    def mask_in(self, observation: object) -> Any:
        """Return the mask as it is given, if it is a part of the observation."""
        return self.mask_path and structure.at(observation, self.mask_path)

    @functools.cached_property
    def _lone_vector(self) -> tuple[int] | None:
        """The shape of an observation that is one row of floats: usual, and worth a short cut."""
        if len(self.leaves) != 1 or self.lists:
            return None
        leaf = self.leaves[0]
        is_lone = leaf.path == () and leaf.shape == (leaf.width,) and not leaf.categorical
        return (leaf.size,) if is_lone else None

    def fits(self, space: spaces.Space) -> bool:
        """Return True if the space has every leaf that is read, in the same form."""
        found = dict(structure.leaves(space))
        for leaf in self.leaves:
            if leaf.path not in found or found[leaf.path].shape != leaf.shape:
                return False
            if (
                leaf.kind == "categories"
                and _read(leaf.path, found[leaf.path], SpaceOptions()) != leaf
            ):
                return False
        for own in self.lists or ():
            part = found.get(own.path)
            if part is None or is_list(part) == (own.kind == "table"):
                return False
            if not any(map(own.is_like, read_list(own.path, part, _read_item))):
                return False
        return True

    def batch_shape(self, observation: object) -> Shape:
        """Return () for one observation, and (n,) for n of them along a leading axis."""
        if self.lists and not self.leaves:
            value: Array = self.list_at(observation, self.lists[0])
            return (len(value),) if self.lists[0].is_batch(value) else ()
        leaf = self.leaves[0]
        value = structure.at(observation, leaf.path)
        shape = value.shape if type(value) is np.ndarray else np.shape(value)
        return shape[:1] if len(shape) == len(leaf.shape) + 1 else ()

    def fault(self, observation: object, batch: Shape = ()) -> str | None:
        """Say what makes this observation unusable, and in which leaf. This is slow."""
        for leaf in self.leaves:
            try:
                leaf.read(self.value_at(observation, leaf, batch), batch)
            except Unreadable as reason:
                return f"{leaf.name} {reason.fault}; {reason.fix}"
            except (LookupError, TypeError, ValueError):
                return f"{leaf.name} is missing, or is not an array of numbers"
        for each in self.lists or ():
            if fault := self.fault_in_list(observation, each, batch):
                return f"{fault.fault}; {fault.fix}"
        return None

    def fault_in_list(
        self, observation: object, leaf: ListLeaf, batch: Shape = ()
    ) -> Unreadable | None:
        """Find what is wrong with one list, in words that begin with the name of that part."""
        try:
            leaf.encode(self.list_at(observation, leaf), batch)
        except UnreadablePart as reason:
            return Unreadable(f"{reason.part} {reason.fault}", reason.fix)
        except Unreadable as reason:
            return Unreadable(f"{leaf.name} {reason.fault}", reason.fix)
        except (LookupError, TypeError, ValueError):
            fault = f"{leaf.name} is missing, or is not a list of its space's items"
            return Unreadable(fault, "make it agree with its space")
        return None

    def __str__(self) -> str:
        parts = [f"{self.numbers} numbers"] if self.numbers else []
        if self.category_sizes:
            parts.append(f"{len(self.category_sizes)} categorical")
        for leaf in self.leaves:
            if leaf.is_image:
                size = "x".join(map(str, leaf.shape))
                seen = "x".join(map(str, leaf.picture.shape))
                layout = f"read as {leaf.kind} (--image-layout changes that)"
                parts.append(f"a {size} image {layout} and seen as {seen}{_describe_crop(leaf)}")
        return ", ".join([*parts, *map(str, self.lists or ())])


def readable_leaves(space: spaces.Space) -> tuple[ObservedLeaf, ...]:
    """Return the leaves that rollick can read, even beside one that it cannot."""
    found = []
    for path, part in structure.leaves(space):
        with contextlib.suppress(Refused):
            found.append(_read(path, part, SpaceOptions()))
    return tuple(leaf for leaf in found if leaf.size)


def find_whole_leaves(leaves: Iterable[ObservedLeaf], space: spaces.Space) -> list[ObservedLeaf]:
    """Return the leaves that are declared as integers and read as floats, which keep a fraction."""
    found = dict(structure.leaves(space))
    floats = (x for x in leaves if x.kind != "categories" and x.dtype == "float32")
    return [x for x in floats if x.path in found and np.dtype(found[x.path].dtype).kind in "iub"]


def _describe_crop(leaf: ObservedLeaf) -> str:
    sides = leaf.picture.shape[:2]
    rows, columns = (side - images.count_covered(side, min(sides)) for side in sides)
    return f", less its last {rows} rows and {columns} columns" if rows or columns else ""


def _join(parts: list[Array], xp: ModuleType) -> Array | None:
    return xp.concatenate(parts, -1) if len(parts) > 1 else parts[0] if parts else None


def _select_paths(paths: list[Path], observe: tuple[str, ...] | None) -> list[Path]:
    if observe is None:
        return paths
    names = {path: {structure.dotted(path[: n + 1]) for n in range(len(path))} for path in paths}
    known = sorted(set().union(*names.values()))
    for name in observe:
        if name not in known:
            offer = f"It has: {', '.join(known)}." if known else "It is a single array."
            raise Refused(f"The observation has no leaf {name}.{nearest(name, known)} {offer}")
    return [path for path in paths if names[path].intersection(observe)]


def _read_lists(found: dict[Path, spaces.Space], options: SpaceOptions) -> tuple[ListLeaf, ...]:
    names, tables = [name_of(path) for path in found], options.tables or ()
    if unknown := [name for name in tables if name not in names]:
        name = unknown[0]
        raise Refused(
            f"--tables names {name}, which is no leaf of the observation.{nearest(name, names)} "
            f"It has: {', '.join(names)}."
        )
    listed = (pair for pair in found.items() if is_list(pair[1]) or name_of(pair[0]) in tables)
    lists = [each for pair in listed for each in read_list(*pair, _read_item)]
    varying = [index for index, each in enumerate(lists) if each.kind != "table"]
    if rows := options.most_items:
        if len(rows) not in (1, len(varying)):
            raise Refused(
                f"--most-items takes one number, or one for each of the {len(varying)} lists. A "
                "graph counts as its nodes and then its edges."
            )
        for index, count in zip(varying, itertools.cycle(rows)):
            lists[index] = dataclasses.replace(lists[index], rows=count)
    return tuple(lists)


def _read_item(path: Path, space: spaces.Space) -> ObservedLeaf:
    return _read(path, space, SpaceOptions(image_layout="flat"))


def _read(path: Path, space: spaces.Space, options: SpaceOptions) -> ObservedLeaf:
    name = structure.describe("observation", path)
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        starts, sizes = (tuple(x.tolist()) for x in structure.integer_range(space) or ())
        if sum(sizes) > MOST_CATEGORIES:
            raise Refused(
                f"{name} has {sum(sizes):,} categories, above the limit of {MOST_CATEGORIES:,}. "
                "Declare it as a Box, or split it into several smaller Discretes."
            )
        return ObservedLeaf(path, space.shape or (), "categories", starts, sizes)
    if not isinstance(space, spaces.Box | spaces.MultiBinary):
        cure = "Leave it out by naming the other leaves with --observe" if path else "Encode it so"
        raise Refused(
            f"{name} is a {type(space).__name__} space, but rollick reads {SUPPORTED}. {cure}."
        )
    if options.codes and isinstance(space, spaces.Box) and np.dtype(space.dtype).kind in "iu":
        dtype = "uint8" if space.dtype == np.uint8 else "int32"
        return ObservedLeaf(path, space.shape, "numbers", dtype=dtype, codes=options.codes)
    if isinstance(space, LoggedRow) and (ranges := space.categories.values()):
        starts, sizes = tuple(x.start for x in ranges), tuple(map(len, ranges))
        places = tuple(space.categories)
        return ObservedLeaf(path, space.shape, "numbers", starts, sizes, categorical=places)
    if isinstance(space, spaces.Box) and images.is_image(space, options.image_layout):
        return _read_image(path, space, options)
    return ObservedLeaf(path, space.shape, "numbers")


def _read_image(path: Path, space: spaces.Box, options: SpaceOptions) -> ObservedLeaf:
    layout, size = options.image_layout, options.image_size
    whole = np.dtype(space.dtype).kind in "iub"
    in_bytes = whole and space.low.min() >= 0 and space.high.max() <= 255
    brightest = float(np.abs([space.low, space.high]).max())
    leaf = ObservedLeaf(
        path,
        space.shape,
        images.find_channel_side(space.shape) if layout in ("auto", "flat") else layout,
        dtype="uint8" if in_bytes else "float32",
        brightest=brightest if 0 < brightest < 1e6 else 1.0,
    )
    channels = leaf.picture.shape[-1]
    if options.greyscale and channels not in (1, 3):
        raise Refused(f"--greyscale takes 3 colours, but {leaf.name} has {channels} channels.")
    return dataclasses.replace(
        leaf,
        grey=options.greyscale and channels == 3,
        resized=(size[0], size[-1]) if size else None,
    )
