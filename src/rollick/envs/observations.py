"""Turns an observation of any ordinary space into a `Frame`."""

import functools
import math
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
from gymnasium import spaces

from rollick.core import Array, Frame, Picture
from rollick.envs import structure
from rollick.envs.structure import Path
from rollick.errors import Refused, nearest

ImageLayout = Literal["auto", "channels-first", "channels-last", "flat"]

MASK = "action_mask"
SMALLEST_IMAGE = 5
MOST_CATEGORIES = 1_000_000
SUPPORTED = "Box, Discrete, MultiDiscrete and MultiBinary, in any nesting of Dict and Tuple"


@dataclass(frozen=True)
class ObservedLeaf:
    path: Path
    shape: tuple[int, ...]
    kind: Literal["numbers", "categories", "channels-first", "channels-last"]
    starts: tuple[int, ...] = ()  # of categories
    sizes: tuple[int, ...] = ()
    dtype: str = "float32"  # of an image
    brightest: float = 1.0

    @functools.cached_property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def name(self) -> str:
        return structure.describe("observation", self.path)

    @property
    def is_image(self) -> bool:
        return self.kind.startswith("channels")

    @property
    def picture(self) -> Picture:
        return Picture(self.as_image(np.zeros(self.shape, bool), (), np).shape, self.brightest)

    def as_image(self, value: Array, batch: tuple[int, ...], xp: Any) -> Array:
        """As [height, width, channel]. A fourth axis, of stacked frames, joins the channels."""
        if self.kind == "channels-first" or len(self.shape) == 2:
            return xp.moveaxis(value.reshape(*batch, -1, *self.shape[-2:]), -3, -1)
        value = xp.moveaxis(value.reshape(*batch, -1, *self.shape[-3:]), -4, -2)
        return value.reshape(*batch, *self.shape[-3:-1], -1)


@dataclass(frozen=True)
class ObservationLayout:
    leaves: tuple[ObservedLeaf, ...]
    mask_path: Path | None

    @staticmethod
    def of(
        space: spaces.Space, observe: tuple[str, ...] | None = None, images: ImageLayout = "auto"
    ) -> "ObservationLayout":
        found = dict(structure.leaves(space))
        chosen = _chosen(list(found), observe)
        leaves = [_read(path, found[path], images) for path in chosen]
        leaves = [leaf for leaf in leaves if leaf.size]
        if not leaves:
            raise Refused("The observation space is empty. Give the agent at least one number.")
        mask = next((path[: path.index(MASK) + 1] for path in found if MASK in path), None)
        return ObservationLayout(tuple(leaves), mask)

    @property
    def numbers(self) -> int:
        return sum(leaf.size for leaf in self.leaves if leaf.kind == "numbers")

    @property
    def category_sizes(self) -> tuple[int, ...]:
        return tuple(size for leaf in self.leaves for size in leaf.sizes)

    @property
    def pictures(self) -> tuple[Picture, ...]:
        return tuple(leaf.picture for leaf in self.leaves if leaf.is_image)

    def encode(self, observation: Any, batch: tuple[int, ...] = (), xp: Any = np) -> Frame:
        """A frame without its mask. It shares no memory with the observation, which may be reused.

        `xp` is NumPy or jax.numpy.
        """
        numbers, categories, images = [], [], []
        for leaf in self.leaves:
            value = structure.at(observation, leaf.path) if leaf.path else observation
            if leaf.kind == "numbers":
                numbers.append(xp.array(value, np.float32).reshape(*batch, leaf.size))
            elif leaf.kind == "categories":
                offsets = xp.asarray(value).reshape(*batch, leaf.size) - np.array(leaf.starts)
                categories.append(offsets.astype(np.int32))
            else:
                value = xp.array(value, leaf.dtype).reshape(*batch, *leaf.shape)
                images.append(leaf.as_image(value, batch, xp))
        return Frame(_joined(numbers, xp), _joined(categories, xp), tuple(images), None)

    def fits(self, space: spaces.Space) -> bool:
        """Whether observations from this space have every leaf that is read, in the same form."""
        found = dict(structure.leaves(space))
        for leaf in self.leaves:
            if leaf.path not in found or found[leaf.path].shape != leaf.shape:
                return False
            if leaf.kind == "categories" and _read(leaf.path, found[leaf.path], "flat") != leaf:
                return False
        return True

    def batch_shape(self, observation: Any) -> tuple[int, ...]:
        """() for one observation, and (n,) for n of them along a leading axis."""
        leaf = self.leaves[0]
        shape = np.shape(structure.at(observation, leaf.path))
        return shape[:1] if len(shape) == len(leaf.shape) + 1 else ()

    def fault(self, observation: Any, batch: tuple[int, ...] = ()) -> str | None:
        """What makes this observation unusable, and in which leaf. It is slow."""
        for leaf in self.leaves:
            try:
                value = np.asarray(structure.at(observation, leaf.path), float)
            except (LookupError, TypeError, ValueError):
                return f"{leaf.name} is missing, or is not an array of numbers"
            if value.size != math.prod((*batch, *leaf.shape)):
                return f"{leaf.name} has shape {value.shape}, but its space says {leaf.shape}"
            if not (np.abs(value) <= np.finfo(np.float32).max).all():
                return f"{leaf.name} holds {'NaN' if np.isnan(value).any() else 'infinity'}"
            if leaf.kind == "categories":
                offsets = value.reshape(-1, len(leaf.sizes)) - leaf.starts
                if ((offsets < 0) | (offsets >= leaf.sizes)).any():
                    return f"{leaf.name} is {value.astype(int)}, which is outside its space"
        return None

    def __str__(self) -> str:
        parts = [f"{self.numbers} numbers"] if self.numbers else []
        if self.category_sizes:
            parts.append(f"{len(self.category_sizes)} categorical")
        for leaf in self.leaves:
            if leaf.is_image:
                size = "x".join(map(str, leaf.shape))
                parts.append(f"a {size} image read as {leaf.kind} (--image-layout changes that)")
        return ", ".join(parts)


def _joined(parts: list[Array], xp: Any) -> Array | None:
    return xp.concatenate(parts, -1) if len(parts) > 1 else parts[0] if parts else None


def _chosen(paths: list[Path], observe: tuple[str, ...] | None) -> list[Path]:
    if observe is None:
        return paths
    names = {path: {structure.dotted(path[: n + 1]) for n in range(len(path))} for path in paths}
    known = sorted(set().union(*names.values()))
    for name in observe:
        if name not in known:
            offer = f"It has: {', '.join(known)}." if known else "It is a single array."
            raise Refused(f"The observation has no leaf {name}.{nearest(name, known)} {offer}")
    return [path for path in paths if names[path].intersection(observe)]


def _read(path: Path, space: spaces.Space, images: ImageLayout) -> ObservedLeaf:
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
    if isinstance(space, spaces.Box) and _is_image(space, images):
        kind = _channel_side(space.shape) if images in ("auto", "flat") else images
        whole = np.dtype(space.dtype).kind in "iub"
        in_bytes = whole and space.low.min() >= 0 and space.high.max() <= 255
        brightest = float(np.abs([space.low, space.high]).max())
        dtype = "uint8" if in_bytes else "float32"
        return ObservedLeaf(
            path,
            space.shape,
            kind,
            dtype=dtype,
            brightest=brightest if 0 < brightest < 1e6 else 1.0,
        )
    return ObservedLeaf(path, space.shape, "numbers")


def _is_image(space: spaces.Box, images: ImageLayout) -> bool:
    if images == "flat" or not 2 <= len(space.shape) <= 4:
        return False
    first = _channel_side(space.shape) == "channels-first" or len(space.shape) == 2
    sides = space.shape[-2:] if first else space.shape[-3:-1]
    like_pixels = space.low.min() >= 0 and space.high.max() <= 255
    return (images != "auto" and len(space.shape) > 2) or (
        min(sides) >= SMALLEST_IMAGE and (like_pixels or images != "auto")
    )


def _channel_side(shape: tuple[int, ...]) -> Literal["channels-first", "channels-last"]:
    """Two equal sides are the height and width; otherwise the channels are the shorter end."""
    if len(shape) < 3:
        return "channels-last"
    first, middle, last = shape[-3:]
    if (first == middle) != (middle == last) and middle >= SMALLEST_IMAGE:
        return "channels-last" if first == middle else "channels-first"
    return "channels-first" if first < last else "channels-last"
