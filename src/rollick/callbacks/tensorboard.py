"""TensorBoard's events: the metrics, the actions taken, and the frames that are seen."""

import contextlib
import io
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image
from tensorboardX.proto.event_pb2 import Event
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.record_writer import RecordWriter

from rollick.callbacks.base import Callback, Line
from rollick.callbacks.extras import Extra
from rollick.core import Frame, ImageSpec
from rollick.files import cut_back
from rollick.storage.folder import TENSORBOARD

FILES = "events.out.tfevents.*.rollick"
MOST_HISTOGRAMS, BINS = 32, 30


class TensorBoard(Callback):
    """Not tensorboardX's SummaryWriter, whose thread cannot be flushed at a checkpoint."""

    def __init__(self, run: Path, sizes: dict[str, int], pictures: tuple[ImageSpec, ...]) -> None:
        """Earlier files are first taken back to the sizes that a checkpoint noted."""
        self.folder, self.pictures = run / TENSORBOARD, pictures
        self.extra = Extra(f"Writing to {self.folder}")
        self.events: RecordWriter | None = None
        with self.extra.attempt():
            self.folder.mkdir(exist_ok=True)
            path = self.folder / FILES.replace("*", f"{time.time():.6f}")
            for earlier in self.folder.glob(FILES):
                # One that is open elsewhere keeps its last steps, which are then shown twice.
                with contextlib.suppress(PermissionError):
                    cut_back(earlier, sizes.get(earlier.name, 0))
            self.events = RecordWriter(str(path.resolve()))
        self._add(file_version="brain.Event:2")

    def _add(self, **fields: object) -> None:
        # TensorBoard reads nothing after a record that was cut short.
        if self.events and not self.extra.has_failed:
            with self.extra.attempt():
                self.events.write(Event(wall_time=time.time(), **fields).SerializeToString())

    def on_metrics(self, line: Line) -> None:
        values = [Summary.Value(tag=k, simple_value=x) for k, x in line.items() if k != "step"]
        self._add(step=line["step"], summary=Summary(value=values))

    def on_illustration(self, step: int, actions: np.ndarray, stack: Frame) -> None:
        with self.extra.attempt():
            values = [*histograms(actions), *frames(stack, self.pictures)]
            self._add(step=step, summary=Summary(value=values))

    def before_save(self) -> dict[str, int]:
        with self.extra.attempt():
            if self.events:
                self.events.flush()
        with self.extra.attempt():
            return {path.name: path.stat().st_size for path in self.folder.glob(FILES)}
        return {}

    def close(self) -> None:
        with contextlib.suppress(OSError):
            if self.events:
                self.events.close()


def histograms(actions: np.ndarray) -> Iterator[Summary.Value]:
    """Make a histogram for each column of [step, column], in the agent's units."""
    for index, column in enumerate(actions.T[:MOST_HISTOGRAMS].astype(float)):
        counts, edges = np.histogram(column, BINS)
        sums = {"num": len(column), "sum": column.sum(), "sum_squares": column @ column}
        buckets = {"bucket_limit": edges[1:], "bucket": counts}
        histogram = {"min": column.min(), "max": column.max(), **sums, **buckets}
        yield Summary.Value(tag=f"actions/{index}", histo=histogram)


def frames(stack: Frame, pictures: tuple[ImageSpec, ...]) -> Iterator[Summary.Value]:
    """Show the first stack, oldest frame on the left. Channels that are no colours go down."""
    for index, (images, picture) in enumerate(zip(stack.images, pictures, strict=True)):
        strip = np.hstack(np.array(images[0]) * (255 / picture.brightest))
        strip = strip if strip.shape[-1] == 3 else np.vstack(np.unstack(strip, axis=-1))
        Image.fromarray(strip.clip(0, 255).astype(np.uint8)).save(file := io.BytesIO(), "PNG")
        sides = {"height": len(strip), "width": strip.shape[1]}
        image = {"encoded_image_string": file.getvalue(), **sides}
        yield Summary.Value(tag=f"observations/{index}", image=image)
