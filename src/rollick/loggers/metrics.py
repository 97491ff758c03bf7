"""metrics.jsonl, a line at a time."""

import contextlib
import json
import os
from pathlib import Path

from rollick.files import cut_back, writing
from rollick.loggers.base import Line, Logger
from rollick.storage.folder import METRICS


class MetricsFile(Logger):
    def __init__(self, folder: Path, sizes: dict[str, int]) -> None:
        """It is first taken back to the size that a checkpoint noted."""
        self.path = folder / METRICS
        with writing(self.path):
            cut_back(self.path, sizes.get(METRICS, 0))
            self.file = self.path.open("ab")

    def write(self, line: Line) -> None:
        with writing(self.path):
            self.file.write(json.dumps(line).encode() + b"\n")
            self.file.flush()

    def sync(self) -> dict[str, int]:
        with writing(self.path):
            os.fsync(self.file.fileno())
            return {METRICS: self.path.stat().st_size}

    def close(self) -> None:
        # Whatever a checkpoint counts on was synced already.
        with contextlib.suppress(OSError):
            self.file.close()
