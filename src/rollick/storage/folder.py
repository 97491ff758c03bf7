"""The run folder: claiming it, saving to it and reading it back."""

import contextlib
import itertools
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import filelock
import numpy as np

from rollick.config import file as config_file
from rollick.errors import Refused, warn
from rollick.files import PARTIAL, writing
from rollick.policy import file as policy_file
from rollick.policy.file import BEST, LATEST
from rollick.policy.policy import Policy
from rollick.storage import checkpoint, metrics
from rollick.storage.checkpoint import Checkpoint

METRICS, CHECKPOINT, TENSORBOARD, CURVE = metrics.NAME, "checkpoint", "tensorboard", "curve.png"
POLICIES, VIDEOS, SET_ASIDE, RIVAL = "policies", "videos", "set-aside", "rival"
CONTENTS = config_file.NAME, METRICS, CHECKPOINT, TENSORBOARD, CURVE, LATEST, BEST


@dataclass(frozen=True)
class RunFolder:
    """The policies and the checkpoint of one run. The callbacks write the rest."""

    path: Path

    def save(
        self,
        policy: Policy,
        state: object,
        outside: dict[str, np.ndarray],
        facts: Mapping[str, object],
    ) -> None:
        # By these, a later reader can tell that a file has been edited.
        seals = {
            "config": config_file.last_written.get(self.path),
            "metrics_digest": metrics.digest(metrics.content_of(self.path)),
        }
        checkpoint.save(self.path / CHECKPOINT, state, outside, {**facts, **seals})
        policy_file.save(policy, self.path / LATEST)

    def save_best(self, policy: Policy) -> None:
        policy_file.save(policy, self.path / BEST)

    def retire_best(self) -> None:
        """Put a best policy that can no longer be ranked among those that are kept."""
        step = policy_file.opened(self.path / BEST)[0]["about"]["step"]
        with writing(place := self.kept(f"best-at-step-{step:012}")):
            place.parent.mkdir(exist_ok=True)
            (self.path / BEST).replace(place)

    def keep(self, policy: Policy, name: str, replace: bool = True) -> None:
        if replace or not self.kept(name).exists():
            policy_file.save(policy, self.kept(name))

    def kept(self, name: str) -> Path:
        return self.path / POLICIES / f"{name}.safetensors"

    def best_score(self, may_have_none: bool) -> float:
        """Read the best policy's score. A lost or damaged file is no reason to stop training."""
        path, anew = self.path / BEST, "The best policy from here on takes its place."
        if not path.exists():
            if _was_evaluated(progress_of(self.path)) and not may_have_none:
                warn(f"{path} is missing. {anew}")
            return -math.inf
        try:
            return selection_score(policy_file.opened(path)[0]["about"])
        except (Refused, LookupError):
            warn(f"{path} is damaged, and is now in {set_aside(self.path, [BEST])}. {anew}")
            return -math.inf

    def clear_partial_files(self) -> None:
        with writing(self.path):
            for name in (f"{CHECKPOINT}/*", *(f"{name}.{'[0-9a-f]' * 12}" for name in CONTENTS)):
                for path in self.path.glob(name + PARTIAL):
                    path.unlink()


def _was_evaluated(progress: Mapping[str, object]) -> bool:
    """An evaluation that was due may have been put off. Older checkpoints do not say."""
    return bool(progress.get("evaluation", progress.get("evaluated_at")))


def selection_score(about: dict[str, Any]) -> float:
    """Give the score by which a policy became the best. The first files held no other."""
    return float(about.get("selection", about)["score"])


def holds_results(folder: Path) -> bool:
    """Return True if a run has logged or saved here, whatever has become of its config."""
    is_logged = (folder / METRICS).exists() and (folder / LATEST).exists()
    return is_logged or (folder / CHECKPOINT / checkpoint.MANIFEST).exists()


def find_run(path: Path) -> Path | None:
    """Find the run that a path is, or is a policy file of."""
    return next(filter(holds_run, (path, *path.parents[:2])), None)


def holds_run(folder: Path) -> bool:
    return (folder / config_file.NAME).exists() or holds_results(folder)


def set_aside(folder: Path, names: Iterable[str]) -> Path:
    """Move these into a new folder inside the run's, so that nothing writes over them."""
    places = (folder / f"{SET_ASIDE}-{number}" for number in itertools.count(1))
    with writing(place := next(x for x in places if not x.exists())):
        place.mkdir()
        for name in names:
            (folder / name).rename(place / name)
    return place


def check_free(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise Refused(f"{folder} is a file. Give --out a folder.")
    if holds_run(folder) or any(folder.glob(f"seed-*/{config_file.NAME}")):
        raise Refused(
            f"{folder} already holds a run. Continue it with `rollick resume {folder}`, or choose "
            "another --out."
        )
    patterns = *CONTENTS, RIVAL, f"{POLICIES}/step-*", f"{POLICIES}/score-*", f"{VIDEOS}/step-*"
    if taken := [path for pattern in patterns for path in folder.glob(pattern)]:
        raise Refused(f"A run would write over {taken[0]}. Move it, or choose another --out.")


def stem(*words: str) -> str:
    """Make a folder's name from these words."""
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
def claim(out: Path | None, *words: str) -> Iterator[Path]:
    """Make a folder for a new run as `create` does, and lock it."""
    with locked(path := create(out, *words)):
        check_free(path)
        yield path


def read_metrics(folder: Path) -> list[metrics.Line]:
    """Read every line of metrics that is whole."""
    return list(filter(None, map(metrics.parsed, metrics.content_of(folder).splitlines())))


def facts_of(folder: Path) -> dict[str, Any]:
    """Read the facts in a run's checkpoint, which are empty if none can be read."""
    with contextlib.suppress(Refused):
        if saved := Checkpoint.open(folder / CHECKPOINT):
            return saved.facts
    return {}


def progress_of(folder: Path) -> dict[str, Any]:
    return facts_of(folder).get("progress", {})


def is_finished(folder: Path) -> bool:
    progress = progress_of(folder)
    # Older checkpoints do not say, but know their budget.
    spent = progress.get("steps", 0) >= (progress.get("longest_budget") or math.inf)
    return progress.get("finished", spent or bool(progress.get("reached")))
