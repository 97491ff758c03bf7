"""Reading run folders for a report, however far each has got."""

import collections
import dataclasses
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from rollick.envs.episodes import COST, is_within
from rollick.envs.factory import NO_ENV
from rollick.envs.options import EnvOptions
from rollick.errors import Refused, warn
from rollick.files import check_replaceable, write_output
from rollick.policy import file as policy_file
from rollick.reports import pages, report
from rollick.reports.groups import AXES, Record
from rollick.reports.methods import Description
from rollick.storage import folder, metrics, run_config
from rollick.storage.checkpoint import Checkpoint
from rollick.storage.outcome import RunOutcome, outcome_of

PAGE = "report.html"


def run_folders(path: Path) -> Iterator[Path]:
    for place, inner, _ in os.walk(path):
        inner.sort()
        if folder.holds_run(run := Path(place)):
            yield run
        # A config alone may be the user's own, with runs in the folders beside it.
        if folder.holds_results(run):
            inner.clear()
        inner[:] = [name for name in inner if not name.startswith(folder.SET_ASIDE)]


def record(path: Path, show_env_args: bool = False) -> Record:
    """Read a run, with a warning for anything that has happened to its files."""
    config, lines = run_config.read(path), folder.read_metrics(path)
    written = config.trained
    limits = EnvOptions(limit=written.saved_settings.get("limit")).limits
    faults = _faults(path, bool(limits))
    if edits := config.edits():
        faults.append(f"{written.path} has changed {', '.join(edits.values())}, since training.")
    for fault in faults:
        warn(fault)
    progress = folder.progress_of(path)
    is_whole = max((line["step"] for line in lines), default=0) >= progress.get("logged_at", 0)
    finished = folder.is_finished(path) and is_whole
    columns = [*AXES, "eval/return" if written.env == NO_ENV else "train/recent_return"]
    curve = [[line[name] for name in columns] for line in lines if columns[-1] in line]

    description = Description(path, written, show_env_args)
    settings = description.settings(progress.get("seconds") if finished else None)
    if progress.get("log_digest"):
        settings["data_digest"] = progress["log_digest"][:8]
    env = Path(description.env_name)
    env_name = env.name if env.is_absolute() else description.env_name
    outcome = _outcome(path, lines, limits)
    costs = outcome.costs if outcome else _last_costs(lines, "train", limits)
    return Record(
        name=str(path),
        algorithm=Path(str(written.algorithm)).name,
        env=" ".join([env_name, *description.env_arguments]),
        seed=written.settings.get("seed", 0),
        settings=settings,
        finished=finished,
        totals={axis: lines[-1][axis] if lines else 0 for axis in AXES},
        curve=np.array(curve, float).reshape(-1, len(columns)),
        evaluation=outcome.score if outcome else None,
        env_folder=str(env.parent) if env.is_absolute() else "",
        is_automatic=written.given_to_auto is not None,
        limits=limits,
        costs=costs,
        keeps_limits=outcome.keeps_limits if outcome else are_within(costs, limits),
    )


def _outcome(
    path: Path, lines: list[dict[str, float]], limits: dict[str, float]
) -> RunOutcome | None:
    """Return its policy's figures if they are from fresh episodes, or else its last evaluation."""
    if (outcome := outcome_of(path)) and outcome.is_fresh:
        return outcome
    last = next((line for line in reversed(lines) if "eval/return" in line), None)
    if last is None:
        return None
    costs = _last_costs([last], "eval", limits)
    return RunOutcome(last["eval/return"], costs, are_within(costs, limits), is_fresh=False)


def are_within(costs: dict[str, float], limits: dict[str, float]) -> bool:
    return all(is_within(costs[name], limit) for name, limit in limits.items() if name in costs)


def _last_costs(
    lines: list[dict[str, float]], stage: str, limits: dict[str, float]
) -> dict[str, float]:
    keys = {name: f"{stage}/{COST}{name}" for name in limits}
    return {name: line[key] for name, key in keys.items() for line in lines if key in line}


def _faults(path: Path, has_limits: bool) -> list[str]:
    try:
        saved = Checkpoint.open(path / folder.CHECKPOINT)
    except Refused:
        saved = None
    faults = metrics.faults(path, saved.facts if saved else {})
    if not saved and (path / folder.LATEST).exists():
        faults.append(f"{path} has no checkpoint that can be read, so it counts as unfinished.")
    progress = saved.facts["progress"] if saved else {}
    instead = "so the run's score may be its last evaluation's"
    # With limits, a run has no best policy until one keeps them.
    if progress.get("evaluated_at") and not has_limits and not (path / folder.BEST).exists():
        faults.append(f"{path / folder.BEST} is missing, {instead}.")
    for policy in filter(Path.exists, (path / folder.BEST, path / folder.LATEST)):
        try:
            policy_file.opened(policy)
        except Refused:
            faults.append(f"{policy} is damaged, {instead}.")
    return faults


def check_outputs(out: Path, is_named: bool) -> None:
    """Refuse to replace a CSV that is no report's, or such a page unless the user named it."""
    pages.check(out)
    cure = "Move it, or give --out another name."
    if not is_named:
        check_replaceable(out, report.is_page, cure)
    check_replaceable(out.with_suffix(".csv"), report.is_table, cure)


def write_report(
    paths: Sequence[Path], out: Path, is_named: bool = True, show_env_args: bool = False
) -> int:
    """Write the page to `out` and the CSV beside it, and return the number of runs."""
    check_outputs(out, is_named)
    found: dict[Path, Path] = {}
    for path in paths:
        if not (inside := list(run_folders(path))):
            raise Refused(f"There is no run in or under {path}. Give folders that training wrote.")
        found |= {run.resolve(): run for run in inside}
    runs, refusals = [], []
    for path in found.values():
        try:
            runs.append(record(path, show_env_args))
        except Refused as reason:
            refusals.append(str(reason))
    if not runs:
        raise Refused("\n".join(refusals))
    for refusal in refusals:
        warn(f"A run is left out of the report. {refusal}")
    runs = _with_folders_where_needed(runs)
    write_output(out, report.page(runs))
    write_output(out.with_suffix(".csv"), report.table(runs))
    return len(runs)


def _with_folders_where_needed(runs: list[Record]) -> list[Record]:
    """Files of one name in different folders are different environments."""
    folders = collections.defaultdict(set)
    for run in runs:
        folders[run.env].add(run.env_folder)
    return [
        dataclasses.replace(run, env=f"{run.env} in {run.env_folder}")
        if run.env_folder and len(folders[run.env]) > 1
        else run
        for run in runs
    ]
