"""The run folder: claiming it, and the logs that grow inside it."""

import contextlib
import itertools
import json
import os
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
from tensorboardX.proto.event_pb2 import Event
from tensorboardX.record_writer import RecordWriter

from rollick.errors import Refused
from rollick.files import PARTIAL, writing
from rollick.policy.file import BEST, LATEST
from rollick.training import config_file

METRICS, CHECKPOINT, TENSORBOARD, CURVE = "metrics.jsonl", "checkpoint", "tensorboard", "curve.png"
POLICIES = "policies"
CONTENTS = config_file.NAME, METRICS, CHECKPOINT, TENSORBOARD, CURVE, LATEST, BEST


def check_free(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise Refused(f"{folder} is a file. Give --out a folder.")
    if any((folder / name).exists() for name in CONTENTS):
        raise Refused(
            f"{folder} already holds a run. Continue it with `rollick resume {folder}`, or choose "
            "another --out."
        )


def create(out: Path | None, algorithm: str, env: str) -> Path:
    """Make `out`, or else the first of runs/ALGORITHM-ENV, -2, -3 and so on that is not there."""
    stem = re.sub(r"[^\w.-]+", "-", f"{algorithm}-{env}").strip("-")[:100]
    numbered = (Path("runs", f"{stem}-{n}" if n > 1 else stem) for n in itertools.count(1))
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
    # The text after the last line end is either nothing or a line that a crash cut short.
    return [json.loads(line) for line in (folder / METRICS).read_bytes().split(b"\n")[:-1]]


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
