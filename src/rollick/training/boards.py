"""What TensorBoard shows beside the numbers: the actions taken, and the frames that are seen."""

import io
from collections.abc import Iterator

import numpy as np
from PIL import Image
from tensorboardX.proto.summary_pb2 import Summary

from rollick.core import Frame, Picture

MOST_HISTOGRAMS, BINS = 32, 30


def histograms(actions: np.ndarray) -> Iterator[Summary.Value]:
    """One for each column of [step, column], in the agent's units."""
    for index, column in enumerate(actions.T[:MOST_HISTOGRAMS].astype(float)):
        counts, edges = np.histogram(column, BINS)
        sums = {"num": len(column), "sum": column.sum(), "sum_squares": column @ column}
        buckets = {"bucket_limit": edges[1:], "bucket": counts}
        histogram = {"min": column.min(), "max": column.max(), **sums, **buckets}
        yield Summary.Value(tag=f"actions/{index}", histo=histogram)


def frames(stack: Frame, pictures: tuple[Picture, ...]) -> Iterator[Summary.Value]:
    """The first copy's stack, oldest on the left. Channels that are no colours go down the page."""
    for index, (images, picture) in enumerate(zip(stack.images, pictures, strict=True)):
        strip = np.hstack(np.array(images[0]) * (255 / picture.brightest))
        strip = strip if strip.shape[-1] == 3 else np.vstack(np.unstack(strip, axis=-1))
        Image.fromarray(strip.clip(0, 255).astype(np.uint8)).save(file := io.BytesIO(), "PNG")
        sides = {"height": len(strip), "width": strip.shape[1]}
        image = {"encoded_image_string": file.getvalue(), **sides}
        yield Summary.Value(tag=f"observations/{index}", image=image)
