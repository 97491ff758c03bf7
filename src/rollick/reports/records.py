"""Reading run folders for a report, however far each has got."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from rollick.config import file as config_file
from rollick.config.run import RunOptions
from rollick.errors import Refused
from rollick.files import write_output
from rollick.reports import report
from rollick.settings import settings_of
from rollick.storage import folder

# The run's own settings say how it is watched and saved, but for these.
BEARING = (
    "steps",
    "episodes",
    "num_envs",
    "twin",
    "stop_at",
    "init_from",
    "eval_env",
    "demonstrations",
    "clone_updates",
)
IGNORED = settings_of(RunOptions).keys() - {*BEARING} | {"metrics_function", "single_instance"}


def run_folders(path: Path) -> Iterator[Path]:
    for place, inner, files in os.walk(path):
        inner.sort()
        if config_file.NAME in files:
            inner.clear()
            yield Path(place)


def record(path: Path) -> report.Record:
    written, lines = config_file.read(path), folder.read_metrics(path)
    settings = {name: x for name, x in written.settings.items() if name not in IGNORED}
    columns = [*report.AXES, "train/recent_return"]
    curve = [[line[name] for name in columns] for line in lines if columns[-1] in line]
    arguments = (f"{name}={value}" for name, value in written.env_args.items())
    return report.Record(
        name=str(path),
        algorithm=Path(str(written.algorithm)).name,
        env=" ".join([_short(str(written.env)), *arguments]),
        seed=written.settings.get("seed", 0),
        settings={
            k: " ".join(map(str, x)) if isinstance(x, list) else str(x) for k, x in settings.items()
        },
        finished=folder.is_finished(path),
        totals={axis: lines[-1][axis] if lines else 0 for axis in report.AXES},
        curve=np.array(curve, float).reshape(-1, len(columns)),
        evaluation=next((x["eval/return"] for x in reversed(lines) if "eval/return" in x), None),
    )


def _short(env: str) -> str:
    return Path(env).name if Path(env).is_absolute() else env


def write_report(paths: Sequence[Path], out: Path) -> int:
    """Writes the page to `out` and the CSV beside it. Gives the number of runs."""
    if out.suffix.lower() not in (".html", ".htm"):
        raise Refused(f"A report is a page, so --out must end in .html, and {out.name} does not.")
    found: dict[Path, Path] = {}
    for path in paths:
        if not (inside := list(run_folders(path))):
            raise Refused(f"There is no run in or under {path}. Give folders that training wrote.")
        found |= {run.resolve(): run for run in inside}
    runs = [record(path) for path in found.values()]
    write_output(out, report.page(runs))
    write_output(out.with_suffix(".csv"), report.table(runs))
    return len(runs)
