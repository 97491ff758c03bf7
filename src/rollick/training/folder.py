"""The run folder: claiming it, and the logs that grow inside it."""

import contextlib
import itertools
import json
import math
import os
import re
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import filelock
from tensorboardX.proto.event_pb2 import Event
from tensorboardX.proto.summary_pb2 import Summary
from tensorboardX.record_writer import RecordWriter

from rollick.errors import Refused
from rollick.files import PARTIAL, writing
from rollick.policy.file import BEST, LATEST
from rollick.training import config_file
from rollick.training.checkpoint import Checkpoint

METRICS, CHECKPOINT, TENSORBOARD, CURVE = "metrics.jsonl", "checkpoint", "tensorboard", "curve.png"
POLICIES, VIDEOS = "policies", "videos"
CONTENTS = config_file.NAME, METRICS, CHECKPOINT, TENSORBOARD, CURVE, LATEST, BEST


def check_free(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise Refused(f"{folder} is a file. Give --out a folder.")
    if any((folder / name).exists() for name in CONTENTS) or any(
        folder.glob(f"seed-*/{config_file.NAME}")
    ):
        raise Refused(
            f"{folder} already holds a run. Continue it with `rollick resume {folder}`, or choose "
            "another --out."
        )


def stem(*words: str) -> str:
    """A folder's name from these words."""
    return re.sub(r"[^\w.=-]+", "-", "-".join(words)).strip("-")[:200]


def create(out: Path | None, *words: str) -> Path:
    """Make `out`, or else the first of runs/WORDS, -2, -3 and so on that is not there."""
    name = stem(*words)
    numbered = (Path("runs", f"{name}-{n}" if n > 1 else name) for n in itertools.count(1))
    for folder in [out] if out else numbered:
        try:
            folder.mkdir(parents=True, exist_ok=out is not None)
            break
        except OSError as error:
            if out or not folder.exists():
                raise Refused(
                    f"Cannot make {folder}: {error.strerror}. Choose another --out."
                ) from None
    return folder


@contextlib.contextmanager
def locked(folder: Path) -> Iterator[None]:
    """The operating system holds this lock, so it goes when its process does, however that ends."""
    lock = filelock.FileLock(folder / ".lock")
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout:
        raise Refused(
            f"Another process is writing to {folder}. Stop it or wait for it, or choose another "
            "--out."
        ) from None
    except OSError as error:
        raise Refused(
            f"Cannot write in {folder}: {error.strerror}. Copy the run elsewhere."
        ) from None
    try:
        yield
    finally:
        lock.release()


def read_metrics(folder: Path) -> list[dict[str, Any]]:
    """Every line up to the first that a crash cut short or garbled."""
    lines = []
    with contextlib.suppress(FileNotFoundError, ValueError):
        for line in (folder / METRICS).read_text("utf-8-sig", "replace").splitlines():
            lines.append(json.loads(line))
    return lines


def progress_of(folder: Path) -> dict[str, Any]:
    """As its checkpoint has it. Empty if none can be read."""
    with contextlib.suppress(Refused):
        if saved := Checkpoint.open(folder / CHECKPOINT):
            return saved.facts["progress"]
    return {}


def is_finished(folder: Path) -> bool:
    progress = progress_of(folder)
    # Older checkpoints do not say, but know their budget.
    spent = progress.get("steps", 0) >= (progress.get("longest_budget") or math.inf)
    return progress.get("finished", spent or bool(progress.get("reached")))


class Logs:
    """metrics.jsonl and TensorBoard's events, taken back to the `sizes` that a checkpoint noted."""

    def __init__(self, folder: Path, sizes: dict[str, int]) -> None:
        self.folder = folder
        with writing(folder):
            (folder / TENSORBOARD).mkdir(exist_ok=True)
            for path in self._paths():
                size = sizes.get(path.name, 0)
                if size == 0:
                    path.unlink(missing_ok=True)
                elif path.exists() and path.stat().st_size > size:
                    os.truncate(path, size)
            for path in folder.glob(f"{CHECKPOINT}/*{PARTIAL}"):
                path.unlink()
            self.metrics = (folder / METRICS).open("ab")
            # Not tensorboardX's SummaryWriter, whose thread cannot be flushed at a checkpoint.
            self.events_path = (
                folder / TENSORBOARD / f"events.out.tfevents.{time.time():.6f}.rollick"
            )
            self.events = RecordWriter(str(self.events_path.resolve()))
            self.events.write(
                Event(wall_time=time.time(), file_version="brain.Event:2").SerializeToString()
            )

    def _paths(self) -> list[Path]:
        return [self.folder / METRICS, *self.folder.glob(f"{TENSORBOARD}/events.out.*.rollick")]

    def write(self, line: dict[str, Any]) -> None:
        event = Event(wall_time=time.time(), step=line["step"])
        for name, value in line.items():
            if name != "step":
                event.summary.value.add(tag=name, simple_value=value)
        with writing(self.folder / METRICS):
            self.metrics.write(json.dumps(line).encode() + b"\n")
            self.metrics.flush()
            self.events.write(event.SerializeToString())

    def show(self, step: int, values: Iterable[Summary.Value]) -> None:
        """For TensorBoard alone."""
        event = Event(wall_time=time.time(), step=step, summary=Summary(value=values))
        with writing(self.events_path):
            self.events.write(event.SerializeToString())

    def sync(self) -> dict[str, int]:
        """Put everything on disk, and give each file's size."""
        with writing(self.folder / METRICS):
            os.fsync(self.metrics.fileno())
            self.events.flush()
        return {path.name: path.stat().st_size for path in self._paths()}

    def close(self) -> None:
        # Whatever a checkpoint counts on was synced already.
        for file in (self.metrics, self.events):
            with contextlib.suppress(OSError):
                file.close()
