"""The run folder: claiming it, saving to it and reading it back."""

import contextlib
import itertools
import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from rollick.config import file as config_file
from rollick.errors import Refused
from rollick.files import PARTIAL, writing
from rollick.policy import file as policy_file
from rollick.policy.file import BEST, LATEST
from rollick.policy.policy import Policy
from rollick.settings import Function
from rollick.storage import checkpoint
from rollick.storage.checkpoint import Checkpoint

METRICS, CHECKPOINT, TENSORBOARD, CURVE = "metrics.jsonl", "checkpoint", "tensorboard", "curve.png"
POLICIES, VIDEOS = "policies", "videos"
CONTENTS = config_file.NAME, METRICS, CHECKPOINT, TENSORBOARD, CURVE, LATEST, BEST


@dataclass(frozen=True)
class RunFolder:
    """The policies and the checkpoint of one run. The loggers write the rest."""

    path: Path

    def save(
        self, policy: Policy, state: Any, outside: dict[str, np.ndarray], facts: dict[str, Any]
    ) -> None:
        checkpoint.save(self.path / CHECKPOINT, state, outside, facts)
        policy_file.save(policy, self.path / LATEST)

    def save_best(self, policy: Policy) -> None:
        policy_file.save(policy, self.path / BEST)

    def keep(self, policy: Policy, name: str, replace: bool = True) -> None:
        if replace or not self.kept(name).exists():
            policy_file.save(policy, self.kept(name))

    def kept(self, name: str) -> Path:
        return self.path / POLICIES / f"{name}.safetensors"

    def best_score(self, network: Function | None) -> float:
        if not (self.path / BEST).exists():
            return -math.inf
        return policy_file.load(self.path, best=True, network=network).about["score"]

    def clear_partial_files(self) -> None:
        with writing(self.path):
            for path in self.path.glob(f"{CHECKPOINT}/*{PARTIAL}"):
                path.unlink()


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


@contextlib.contextmanager
def claimed(out: Path | None, *words: str) -> Iterator[Path]:
    """A folder for a new run, made as by `create` and locked."""
    with locked(path := create(out, *words)):
        check_free(path)
        yield path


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
