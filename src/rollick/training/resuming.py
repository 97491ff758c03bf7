"""What an earlier call left in a run's folder, and which changes of setting it can follow."""

import math
from dataclasses import dataclass
from pathlib import Path

from rollick.config.config import RunSettings
from rollick.config.request import all_settings
from rollick.errors import Refused, flag
from rollick.storage import folder
from rollick.storage.checkpoint import Checkpoint
from rollick.storage.progress import Progress


@dataclass(frozen=True)
class Earlier:
    path: Path
    saved: Checkpoint | None  # None if the run ended before its first save
    progress: Progress

    @staticmethod
    def in_folder(path: Path) -> "Earlier":
        saved = Checkpoint.open(path / folder.CHECKPOINT)
        return Earlier(path, saved, Progress(**saved.facts["progress"]) if saved else Progress())


def check_changes(before: RunSettings, after: RunSettings, progress: Progress) -> None:
    """Refuse a change that the checkpoint could not follow. Clears a goal that has been moved."""
    old, new = before.values(), after.values()
    for name, declared in all_settings(type(after.agent)).items():
        if declared.fixed and old[name] != new[name]:
            raise Refused(
                f"{name} cannot change from {old[name]} to {new[name]} on a resume, because the "
                "saved state depends on it. Start a new run instead; --init-from carries the "
                "weights over."
            )
    for name in ("steps", "episodes"):
        done = getattr(progress, name)
        if new[name] and new[name] != old[name] and new[name] < done:
            raise Refused(
                f"The run has {done:,} {name} already, and {flag(name)} is the new total."
            )
    if old["stop_at"] != new["stop_at"]:
        progress.reached = None
    if not any((new[name] or math.inf) > (old[name] or math.inf) for name in ("steps", "episodes")):
        return
    if progress.reached:
        raise Refused(f"{progress.reached} To go on, give a higher --stop-at, or --stop-at none.")
    for name in after.spent_rates(progress.steps, progress.episodes):
        if (rate := new[name]) == old[name]:
            raise Refused(
                f"The {name} ({rate}) has reached 0, so more steps would learn nothing. Give a new "
                f"one, such as {flag(name)} 1e-4 or {flag(name)} linear 3e-4 0."
            )
