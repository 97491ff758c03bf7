"""One run for each of several seeds, in the folders seed-N of one folder."""

import contextlib
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from rollick import runtime
from rollick.callbacks.base import Line
from rollick.callbacks.public import Callback
from rollick.callbacks.users import Given, says_stop
from rollick.config import file as config_file
from rollick.config.request import Request
from rollick.config.run import RunOptions
from rollick.errors import Refused
from rollick.experiments import mapped
from rollick.experiments.planning import StudyOptions
from rollick.experiments.processes import Processes
from rollick.experiments.trials import Runner, Trial, raise_failures, run_all
from rollick.settings import settings_of
from rollick.storage import folder, run_config

MOST_SEEDS = 1000


def read(seeds: object) -> list[int]:
    words = seeds if isinstance(seeds, Iterable) and not isinstance(seeds, str) else [seeds]
    parts = [part for word in words for part in str(word).replace(",", " ").split()]
    numbers = [settings_of(RunOptions)["seed"].read(part) for part in parts[: MOST_SEEDS + 1]]
    if not 0 < len(set(numbers)) == len(numbers) <= MOST_SEEDS:
        raise Refused(f"--seeds takes from 1 to {MOST_SEEDS:,} different seeds, as in 0 1 2.")
    return numbers


def folder_of(group: Path, seed: int) -> Path:
    return group / f"seed-{seed}"


def found_in(group: Path) -> list[int]:
    """List the seeds in a folder, of which the folder of one run has none."""
    matches = (re.fullmatch(r"seed-(\d+)", path.name) for path in group.glob("seed-*/"))
    seeds = sorted(int(match[1]) for match in matches if match)
    return [] if (group / config_file.NAME).exists() else seeds


def model_in(group: Path) -> Path:
    """Find the config of the first seed that has a whole one."""
    refusal = Refused(f"No seed in {group} has a {config_file.NAME}. Train them again elsewhere.")
    for path in sorted(group.glob(f"seed-*/{config_file.NAME}")):
        try:
            run_config.read(path.parent)
        except Refused as reason:
            refusal = reason
        else:
            return path
    raise refusal


def run(
    group: Path,
    seeds: Sequence[int],
    arguments: dict[str, object],
    request: Request,
    changes: dict[str, object] | None,
    callbacks: Sequence[Given],
    quiet: bool,
) -> list[Path]:
    options = request.settings.run
    functions = [each for each in callbacks if not isinstance(each, Callback)]
    objects = tuple(each for each in callbacks if isinstance(each, Callback))

    def trial(seed: int) -> Trial:
        def watch(line: Line) -> bool:
            return any(map(says_stop, [function(line | {"seed": seed}) for function in functions]))

        # Made now, so that a resume finds the seeds that never got their turn.
        (path := folder_of(group, seed)).mkdir(exist_ok=True)
        budget = options.steps, options.episodes
        return Trial(path, arguments | {"seed": seed}, budget, changes, watch, objects)

    if changes is None:
        for seed in seeds:
            folder.check_free(folder_of(group, seed))
    trials = [trial(seed) for seed in seeds]
    is_mapped = not objects and mapped.suits(request, len(trials))
    jobs = StudyOptions().count_jobs(request)
    runner: Runner = mapped.Mapped(trials) if is_mapped else Processes(jobs, options.threads)
    again = f"Continue with: rollick resume {group}"
    # Set around them all, so that the first run to end does not unset it for the others.
    with runtime.using(options.device) if is_mapped else contextlib.nullcontext():
        raise_failures(run_all(trials, len(trials), runner, quiet, again), len(trials))
    if not quiet:
        print(f"Results are in {group}. Compare them with: rollick report {group}")
    return [trial.path for trial in trials]
