"""The commands that take many runs."""

import importlib.util
from pathlib import Path
from typing import Any

from rollick import runtime
from rollick.cli.flags import ENV_HELP, Parser
from rollick.cli.training import add_preset_flags, add_training_flags
from rollick.errors import Refused, missing_extra
from rollick.experiments import seeds, sweep
from rollick.experiments.planning import StudyOptions, read_axes
from rollick.reports import records
from rollick.settings import Setting, settings_of

TRIALS = Setting("trials", int, False, 30, "Trials in all.", least=1, most=sweep.MOST_TRIALS)


def run_report(words: list[str]) -> None:
    parser = Parser("report", "RUN ... [--out FILE]", "Compare runs on one self-contained page.")
    parser.add_argument(
        "paths", nargs="+", type=Path, metavar="RUN", help="A run, or a folder of runs."
    )
    parser.add_argument(
        "--out",
        type=Path,
        metavar="FILE",
        help="The page; the CSV goes beside it. [report.html]",
    )
    parser.add_argument(
        "--show-env-args", action="store_true", help="Show the environments' text arguments too."
    )
    given = parser.read(words)
    is_named, out = "out" in given, given.pop("out", Path(records.PAGE))
    count = records.write_report(out=out, is_named=is_named, **given)
    print(f"{count} run(s) are compared in {out}, with their scores in a CSV beside it.")


def run_sweep(words: list[str]) -> None:
    parser = Parser(
        "sweep",
        "ALGORITHM[,...] [ENV ...] --out FOLDER [--vary NAME VALUE ...] [--seeds N ...] [settings]",
        "Train every combination. Run it again to finish what was cut short.",
    )
    parser.add_argument("algorithms", help="One name, or several with commas between.")
    parser.add_argument("envs", nargs="*", default=[], metavar="env", help=ENV_HELP)
    parser.add_argument("--seeds", nargs="+", metavar="N", help="Each trial runs on each. [0]")
    given, axes, out, options, quiet = _study(
        parser, words, "A setting and its values; 64,64 is one value."
    )
    if "seed" in axes or {"seed", "seeds"} <= given.keys():
        raise Refused("Give a sweep's seeds with --seeds alone.")
    seed_list = seeds.read(given.pop("seeds", given.pop("seed", 0)))
    algorithms, envs = given.pop("algorithms").split(","), given.pop("envs")
    sweep.sweep(sweep.grid(out, algorithms, envs, axes, seed_list, given), out, options, quiet)


def run_tune(words: list[str]) -> None:
    parser = Parser(
        "tune",
        "ALGORITHM [ENV] --out FOLDER --vary NAME VALUES ... [settings]",
        "Search for the settings with the best score within any --limit, or with --stop-at, for "
        "those that get there soonest. The winner is then trained once more, on a new seed. Run it "
        "again to continue.",
    )
    parser.add_argument("algorithm")
    parser.add_argument("env", nargs="?", default=None, help=ENV_HELP)
    parser.add_settings("the search", {"trials": TRIALS})
    given, axes, out, options, quiet = _study(
        parser, words, "A setting, and its choices or a range LOW..HIGH."
    )
    if importlib.util.find_spec("optuna") is None:
        raise missing_extra("Tuning", "tune")
    from rollick.experiments.tune import Search, tune

    count = TRIALS.read(given.pop("trials", TRIALS.default))
    tune(Search(out, axes, given), count, options, quiet)


def _study(
    parser: Parser, words: list[str], vary: str
) -> tuple[dict[str, Any], dict[str, list[str]], Path, StudyOptions, bool]:
    parser.add_argument(
        "--out", type=Path, required=True, metavar="FOLDER", help="Where the trials go."
    )
    parser.add_argument("--vary", nargs="+", action="append", metavar=("NAME", "VALUE"), help=vary)
    parser.add_settings("where to run", settings_of(StudyOptions))
    add_preset_flags(parser)
    add_training_flags(parser, words)
    given = parser.read(words)
    runtime.tune()  # before an environment's import can start JAX, and take most of a GPU
    options = StudyOptions(**{x: given.pop(x) for x in settings_of(StudyOptions) if x in given})
    return (
        given,
        read_axes(given.pop("vary", []), given),
        given.pop("out"),
        options,
        given.pop("quiet", False),
    )
