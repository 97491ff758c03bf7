"""Every combination of some algorithms, environments, settings and seeds."""

import itertools
import math
from collections.abc import Mapping, Sequence
from pathlib import Path

from rollick.agents import ALGORITHMS
from rollick.config.layers import AUTO, all_settings
from rollick.config.request import find_algorithm, request_for
from rollick.envs.factory import EnvFactory
from rollick.errors import Refused
from rollick.experiments import seeds
from rollick.experiments.planning import StudyOptions, plan_trial
from rollick.experiments.trials import Trial, raise_failures, run_all
from rollick.reports import records
from rollick.storage import folder

MOST_TRIALS = 10_000


def grid(
    out: Path,
    algorithms: Sequence[str],
    envs: Sequence[str],
    axes: Mapping[str, Sequence[str]],
    seed_list: Sequence[int],
    common: Mapping[str, object],
) -> list[Trial]:
    """A setting that some of the algorithms lack goes to those that have it."""
    places: Sequence[str | None] = envs or [None]  # with none, a log is all that there is
    if math.prod(map(len, [algorithms, places, seed_list, *axes.values()])) > MOST_TRIALS:
        raise Refused(f"That is over {MOST_TRIALS:,} trials. Vary less, or use `rollick tune`.")
    known = dict(map(_with_its_settings, algorithms))
    someones = {name for own in known.values() for name in own}
    trials: dict[Path, Trial] = {}
    for algorithm, env in itertools.product(known, places):
        lacked, labels = someones - known[algorithm], [EnvFactory.of(env).label] if env else []
        own = {name: values for name, values in axes.items() if name not in lacked}
        fixed = {name: value for name, value in common.items() if name not in lacked}
        for seed, values in itertools.product(seed_list, itertools.product(*own.values())):
            chosen = dict(zip(own, values, strict=True))
            words = [Path(algorithm).name, *labels, *(f"{k}={x}" for k, x in chosen.items())]
            if (path := seeds.folder_of(out / folder.stem(*words), seed)) in trials:
                raise Refused(f"Two trials would share the folder {path}. Sweep them separately.")
            arguments = fixed | chosen | {"algorithm": algorithm, "env": env, "seed": seed}
            trials[path] = plan_trial(path, arguments)
    # A seed of everything comes before the next seed, so that a part of a sweep says something.
    return sorted(trials.values(), key=lambda trial: seed_list.index(trial.arguments["seed"]))


def _with_its_settings(algorithm: str) -> tuple[str, set[str]]:
    """The automatic choice is among the algorithms that have whatever is given."""
    if algorithm.strip().lower() == AUTO:
        return AUTO, {name for kind in ALGORITHMS.values() for name in all_settings(kind)}
    name, kind = find_algorithm(algorithm)
    return name, set(all_settings(kind))


def sweep(trials: Sequence[Trial], out: Path, options: StudyOptions, quiet: bool) -> None:
    request = request_for(**trials[0].arguments)
    show_env_args = request.settings.run.show_env_args
    records.check_outputs(page := out / records.PAGE, is_named=False)
    with options.runner(request) as runner:
        failures = run_all(trials, len(trials), runner, quiet, "The same command continues them.")
    if any(records.run_folders(out)):
        records.write_report([out], page, is_named=False, show_env_args=show_env_args)
        if not quiet:
            print(f"The trials are compared in {page}")
    raise_failures(failures, len(trials))
