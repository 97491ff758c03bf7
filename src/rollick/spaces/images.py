"""These functions tell images from other arrays, and bring them to one layout and size."""

from types import ModuleType
from typing import Literal

import numpy as np
from gymnasium import spaces
from PIL import Image

from rollick.core import Array
from rollick.networks.image_plans import CONVOLUTIONS

ImageLayout = Literal["auto", "channels-first", "channels-last", "flat"]

SMALLEST_SIDE = 5
# The same weights as Pillow's, which are ITU-R 601's.
GREY = np.array([[0.299], [0.587], [0.114]], np.float32)


def is_image(space: spaces.Box, layout: ImageLayout) -> bool:
    if layout == "flat" or not 2 <= len(space.shape) <= 4:
        return False
    if layout != "auto":
        return len(space.shape) > 2 or min(space.shape) >= SMALLEST_SIDE
    first = find_channel_side(space.shape) == "channels-first" or len(space.shape) == 2
    sides = space.shape[-2:] if first else space.shape[-3:-1]
    return min(sides) >= SMALLEST_SIDE and space.low.min() >= 0 and space.high.max() <= 255


def find_channel_side(shape: tuple[int, ...]) -> Literal["channels-first", "channels-last"]:
    """Two equal sides are the height and width; otherwise the channels are the shorter end."""
    if len(shape) < 3:
        return "channels-last"
    first, middle, last = shape[-3:]
    if (first == middle) != (middle == last) and middle >= SMALLEST_SIDE:
        return "channels-last" if first == middle else "channels-first"
    return "channels-first" if first < last else "channels-last"


def count_covered(side: int, shortest: int) -> int:
    """Count the pixels of a side that the convolutions reach. They have no padding."""
    layers = next(layers for least, layers in CONVOLUTIONS.items() if shortest >= least)
    for _, kernel, stride in layers:
        side = (side - kernel) // stride + 1
    for _, kernel, stride in reversed(layers):
        side = (side - 1) * stride + kernel
    return side


def put_channels_last(image: Array, shape: tuple[int, ...], first: bool, xp: ModuleType) -> Array:
    """Return [..., height, width, channel]. An axis of stacked frames joins the channels."""
    batch = image.shape[: image.ndim - len(shape)]
    if first or len(shape) == 2:
        return xp.moveaxis(image.reshape(*batch, -1, *shape[-2:]), -3, -1)
    if len(shape) == 3:
        return image
    return xp.moveaxis(image, -4, -2).reshape(*batch, *shape[-3:-1], -1)


def reduce_image(
    image: Array, grey: bool, size: tuple[int, int] | None, xp: ModuleType = np
) -> Array:
    """Make a channels-last image, or a batch of them, grey, and resize it by averaging areas."""
    if xp is not np:
        return _reduce_by_products(image, grey, size, xp)
    if image.ndim > 3:
        return np.stack([reduce_image(each, grey, size) for each in image])
    if grey and image.dtype == np.uint8:
        planes = [Image.fromarray(image).convert("L")]
    else:
        image = image @ GREY if grey else image
        planes = [Image.fromarray(image[..., channel]) for channel in range(image.shape[-1])]
    if size is not None:
        planes = [plane.resize(size[::-1], Image.Resampling.BOX) for plane in planes]
    return np.stack([np.asarray(plane) for plane in planes], -1)


def _reduce_by_products(
    image: Array, grey: bool, size: tuple[int, int] | None, xp: ModuleType
) -> Array:
    """Do to a traced image what Pillow does, which includes rounding bytes after every pass."""

    def round_bytes(x: Array) -> Array:
        return xp.floor(x + 0.5) if image.dtype == np.uint8 else x

    def build_averager(old: int, new: int) -> np.ndarray:
        return reduce_image(np.eye(old, dtype=np.float32)[..., None], False, (old, new))[..., 0]

    x = image.astype(np.float32)
    x = round_bytes(x @ GREY) if grey else x
    if size is not None:
        x = round_bytes(xp.einsum("...hwc,wv->...hvc", x, build_averager(x.shape[-2], size[1])))
        x = round_bytes(xp.einsum("...hwc,hv->...vwc", x, build_averager(x.shape[-3], size[0])))
    return x.astype(image.dtype)
