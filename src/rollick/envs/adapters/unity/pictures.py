"""Camera observations, as bytes [height, width, channel]."""

import io
import struct
from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image

SIGNATURE = 8  # bytes at the start of a PNG


def decode(file: bytes) -> np.ndarray:
    return np.array(Image.open(io.BytesIO(file)).convert("RGB"))


def to_grey(image: np.ndarray) -> np.ndarray:
    return image.mean(-1, keepdims=True).round().astype(np.uint8)


def join_pngs(data: bytes, shape: Sequence[int], mapping: Sequence[int]) -> np.ndarray:
    """Join RGB files that lie end to end. `mapping` sends each channel to one of the result."""
    image = np.concatenate([decode(file) for file in _files(data)], -1)
    if mapping:
        groups = (np.equal(mapping, channel) for channel in range(max(mapping) + 1))
        return np.concatenate([to_grey(image[..., group]) for group in groups], -1)
    # Releases differ in where `shape` has the channels, and the file's own size tells.
    channels = shape[2] if tuple(shape[:2]) == image.shape[:2] else shape[0]
    return to_grey(image[..., :3]) if channels == 1 else image[..., :channels]


def _files(data: bytes) -> Iterator[bytes]:
    """Split the files by their chunks, since the bytes of a signature can occur inside one."""
    start, at = 0, SIGNATURE
    while at < len(data):
        length, kind = struct.unpack_from(">I4s", data, at)
        at += 12 + length
        if kind == b"IEND":
            yield data[start:at]
            start, at = at, at + SIGNATURE
