"""What an earlier call left in a run's folder, and which changes of setting it can follow."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from rollick.config import file as config_file
from rollick.config.config import RunSettings
from rollick.config.layers import all_settings
from rollick.config.run import EVALUATION
from rollick.errors import Refused, flag, warn
from rollick.storage import folder
from rollick.storage.checkpoint import MANIFEST, Checkpoint
from rollick.storage.progress import Progress
from rollick.storage.run_config import RunConfig

# After a change to these or to the environment's arguments, the best policy is scored again.
SHAPING_SCORES = (
    *(f"eval_{name}" for name in (*EVALUATION, "env", "env_args", "episodes", "opponent")),
    *("opponent", "vary_env", "team_score"),
)


@dataclass(frozen=True)
class Earlier:
    path: Path
    saved: Checkpoint | None  # None if the run ended before its first save
    progress: Progress

    @staticmethod
    def in_folder(path: Path) -> "Earlier":
        saved = Checkpoint.open(path / folder.CHECKPOINT)
        if saved:
            try:
                return Earlier(path, saved, Progress(**saved.facts["progress"]))
            except TypeError as error:
                raise saved.misfit(f"its manifest has an unknown entry ({error})") from None
        # A policy is written after its checkpoint, so there was one.
        if (path / folder.LATEST).exists():
            raise Refused(
                f"{path} has a policy but no {folder.CHECKPOINT}/{MANIFEST}, so it cannot be "
                f"resumed. Put that back, or start a new run with --init-from {path}"
            )
        return Earlier(path, None, Progress())

    def make_room(self) -> None:
        """Set aside what a run with no checkpoint left, since it starts again."""
        names = {*folder.CONTENTS, folder.POLICIES, folder.VIDEOS} - {config_file.NAME}
        left = [name for name in names if (self.path / name).exists()]
        if left and not self.saved:
            warn(
                f"{self.path} has no checkpoint, so it starts again from step 0. What it held is "
                f"in {folder.set_aside(self.path, left)}."
            )


def check_algorithm(config: RunConfig) -> None:
    """Refuse another algorithm. Its file may have moved, but it must have kept its name."""
    old, new = (str(x.algorithm).rpartition(":")[2] for x in (config.trained, config.written))
    if old.lower() != new.strip().lower():
        raise Refused(
            f"The algorithm cannot change from {old} to {new} on a resume. Put it back in "
            f"{config.written.path}, or start a new run."
        )


def _are_same(old: object, new: object) -> bool:
    """Compare two values. One that a config could not hold is taken to be unchanged."""
    if isinstance(old, Mapping) and isinstance(new, Mapping):
        return old.keys() == new.keys() and all(_are_same(old[key], new[key]) for key in old)
    if isinstance(old, str) and old == config_file.NOT_SAVED:
        return True
    if not isinstance(new, str | int | float | tuple | list | None):
        return True
    return old == new


def check_changes(before: RunSettings, after: RunSettings, progress: Progress) -> None:
    """Refuse a change that the checkpoint could not follow.

    It also clears a goal that has been moved, and notes if the best policy's score is out of date.
    """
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
    tasks = [{"name": x.factory.name, "arguments": x.factory.arguments} for x in (before, after)]
    if not (_are_same(*tasks) and all(_are_same(old[name], new[name]) for name in SHAPING_SCORES)):
        progress.is_best_stale = True
    if old["stop_at"] != new["stop_at"]:
        progress.reached = None
    budgets = (before.run.steps, after.run.steps), (before.run.episodes, after.run.episodes)
    if not any((now or math.inf) > (earlier or math.inf) for earlier, now in budgets):
        return
    if progress.reached:
        raise Refused(f"{progress.reached} To go on, give a higher --stop-at, or --stop-at none.")
    for name in after.spent_rates(progress.steps, progress.episodes):
        if (rate := new[name]) == old[name]:
            raise Refused(
                f"The {name} ({rate}) has reached 0, so more steps would learn nothing. Give a new "
                f"one, such as {flag(name)} 1e-4 or {flag(name)} linear 3e-4 0."
            )
