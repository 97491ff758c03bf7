"""Reading run folders for a report, however far each has got."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from rollick.config.run import RunOptions
from rollick.envs.factory import NO_ENV
from rollick.errors import Refused, warn
from rollick.files import write_output
from rollick.reports import pages, report
from rollick.settings import settings_of
from rollick.storage import folder, metrics, run_config
from rollick.storage.checkpoint import Checkpoint

# The run's own settings say how it is watched and saved, but for these.
BEARING = (
    "steps",
    "episodes",
    "num_envs",
    "twin",
    "stop_at",
    "init_from",
    "eval_env",
    "data",
    "columns",
    "guide_steps",
    "demonstrations",
    "clone_updates",
)
IGNORED = settings_of(RunOptions).keys() - {*BEARING} | {"metrics_function", "single_instance"}


def run_folders(path: Path) -> Iterator[Path]:
    for place, inner, _ in os.walk(path):
        inner.sort()
        if folder.holds_run(run := Path(place)):
            yield run
        # A config alone may be the user's own, with runs in the folders beside it.
        if folder.holds_results(run):
            inner.clear()
        inner[:] = [name for name in inner if not name.startswith(folder.SET_ASIDE)]


def record(path: Path) -> report.Record:
    """With a warning for anything that has happened to the run's files."""
    config, lines = run_config.read(path), folder.read_metrics(path)
    written, faults = config.trained, _faults(path)
    if edits := config.edits():
        faults.append(f"{written.path} has changed {', '.join(edits.values())}, since training.")
    for fault in faults:
        warn(fault)
    progress = folder.progress_of(path)
    is_whole = max((line["step"] for line in lines), default=0) >= progress.get("logged_at", 0)
    settings = {name: x for name, x in written.settings.items() if name not in IGNORED}
    is_offline = written.env == NO_ENV
    columns = [*report.AXES, "eval/return" if is_offline else "train/recent_return"]
    curve = [[line[name] for name in columns] for line in lines if columns[-1] in line]
    arguments = (f"{name}={value}" for name, value in written.env_args.items())
    return report.Record(
        name=str(path),
        algorithm=Path(str(written.algorithm)).name,
        env=" ".join(
            [_short(str(written.settings["data"] if is_offline else written.env)), *arguments]
        ),
        seed=written.settings.get("seed", 0),
        settings={
            k: " ".join(map(str, x)) if isinstance(x, list) else str(x) for k, x in settings.items()
        },
        finished=folder.is_finished(path) and is_whole,
        totals={axis: lines[-1][axis] if lines else 0 for axis in report.AXES},
        curve=np.array(curve, float).reshape(-1, len(columns)),
        evaluation=next((x["eval/return"] for x in reversed(lines) if "eval/return" in x), None),
    )


def _faults(path: Path) -> list[str]:
    try:
        saved = Checkpoint.open(path / folder.CHECKPOINT)
    except Refused:
        saved = None
    faults = metrics.faults(path, saved.facts if saved else {})
    if not saved and (path / folder.LATEST).exists():
        faults.append(f"{path} has no checkpoint that can be read, so it counts as unfinished.")
    return faults


def _short(env: str) -> str:
    return Path(env).name if Path(env).is_absolute() else env


def write_report(paths: Sequence[Path], out: Path) -> int:
    """Writes the page to `out` and the CSV beside it. Gives the number of runs."""
    pages.check(out)
    found: dict[Path, Path] = {}
    for path in paths:
        if not (inside := list(run_folders(path))):
            raise Refused(f"There is no run in or under {path}. Give folders that training wrote.")
        found |= {run.resolve(): run for run in inside}
    runs, refusals = [], []
    for path in found.values():
        try:
            runs.append(record(path))
        except Refused as reason:
            refusals.append(str(reason))
    if not runs:
        raise Refused("\n".join(refusals))
    for refusal in refusals:
        warn(f"A run is left out of the report. {refusal}")
    write_output(out, report.page(runs))
    write_output(out.with_suffix(".csv"), report.table(runs))
    return len(runs)
