"""metrics.jsonl, a line at a time."""

import contextlib
import json
import os
from pathlib import Path

from rollick.callbacks.base import Callback, Line
from rollick.errors import warn
from rollick.files import write_atomically, writing
from rollick.storage import metrics
from rollick.storage.folder import METRICS, facts_of


class MetricsFile(Callback):
    def __init__(self, folder: Path, sizes: dict[str, int]) -> None:
        """With the sizes that a checkpoint noted, it is first taken back to that checkpoint."""
        self.path, kept = folder / METRICS, b""
        if sizes:
            facts = facts_of(folder)
            kept = metrics.up_to(metrics.content_of(folder), facts["progress"])
        if self.path.exists():
            write_atomically(self.path, kept)
        for fault in metrics.faults(folder, facts) if sizes else ():
            warn(fault)
        with writing(self.path):
            self.file = self.path.open("ab")

    def on_metrics(self, line: Line) -> None:
        with writing(self.path):
            self.file.write(json.dumps(line).encode() + b"\n")
            self.file.flush()

    def before_save(self) -> dict[str, int]:
        with writing(self.path):
            os.fsync(self.file.fileno())
            return {METRICS: self.path.stat().st_size}

    def close(self) -> None:
        # Whatever a checkpoint counts on was synced already.
        with contextlib.suppress(OSError):
            self.file.close()
