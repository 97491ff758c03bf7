"""The commands that train, and those that say what can be trained."""

import itertools
from pathlib import Path

from rollick import api
from rollick.agents import ALGORITHMS
from rollick.agents.base import Agent
from rollick.cli.flags import ENV_HELP, Parser
from rollick.config import file as config_file
from rollick.config import presets, trust
from rollick.config.layers import AUTO
from rollick.config.request import find_algorithm, is_algorithm
from rollick.config.run import RunOptions, prepare_process
from rollick.envs.check import check
from rollick.envs.options import EnvOptions
from rollick.errors import Refused
from rollick.resolve.compatibility import algorithms_for
from rollick.settings import Setting, settings_of
from rollick.storage import folder
from rollick.training import hosts

DEBUG_HELP = "Turn compilation off, for breakpoints."
ACTION_WORDS = {
    "continuous": "continuous",
    "choice": "discrete",
    "choices": "multi-discrete",
    "branches": "multi-discrete",
    "mixed": "discrete and continuous at once",
    "parameterised": "a choice with parameters",
    "game": "a move in a JAX game",
    "team": "a team's, of any of these kinds",
}
FIRST_SCREEN = """\
Train an agent. With no algorithm, rollick tries the task and chooses everything.

    rollick train my_task.py:make_env --minutes 5
    rollick train sac Pendulum-v1 --steps 20000 --out runs/a
    rollick train --data log.csv

The flags that most people need:
    --minutes X         a budget in time
    --steps N           a budget in environment steps
    --out FOLDER        where the run goes
    --env-args K=V ...  arguments for the environment's constructor
    --seed N            the random seed; --seeds 0 1 2 makes a run for each
    --workers N         processes that step a slow environment
    --single-instance   the environment is a real machine, or opens only once
    --base FILE:NAME    learn a correction to the controller that is in use
    --limit NAME=X      keep an episode's cost within this limit
    --data LOG          learn from a table of logged steps
    --init-from RUN     start from an earlier policy
    --config FILE       repeat a run, or read settings from TOML

Every flag follows."""


def run_train(words: list[str]) -> None:
    parser = Parser(
        "train",
        "[ALGORITHM] (ENV | --data LOG) [settings]",
        "A flag wins over --config, which wins over the preset or the automatic choice, which wins "
        "over the default in brackets. A BOOL may be left out for true, and --no-NAME means false. "
        "A SCHEDULE is a number, `linear START END [OVER]`, `piecewise AT:VALUE ...` or "
        "`exponential START DECAY [FLOOR]`. `none` unsets a setting.",
        FIRST_SCREEN,
    )
    parser.add_argument(
        "algorithm",
        nargs="?",
        default=None,
        help=", ".join([AUTO, *ALGORITHMS]) + " or file.py:Name",
    )
    parser.add_argument("env", nargs="?", default=None, help=ENV_HELP)
    parser.add_argument("--out", metavar="FOLDER", help="Where the run goes; under runs/ if unset.")
    parser.add_argument("--config", metavar="FILE", help="Read settings from this TOML file.")
    parser.add_argument("--seeds", nargs="+", metavar="N", help="A run for each, one to a core.")
    parser.add_argument("--debug", action="store_true", help=DEBUG_HELP)
    parser.add_trust()
    add_preset_flags(parser)
    add_training_flags(parser, words)
    api.train(**parser.read(words))


def run_resume(words: list[str]) -> None:
    parser = Parser(
        "resume",
        "RUN [--steps TOTAL] [settings]",
        "Continue a run from its last checkpoint. Settings may change where that is safe.",
    )
    parser.add_argument("path", metavar="RUN", help="The folder of a run, or of several seeds.")
    parser.add_argument("--env", help="Where the environment is now, if the run cannot find it.")
    parser.add_argument("--debug", action="store_true", help=DEBUG_HELP)
    parser.add_trust()
    add_training_flags(parser, words)
    api.resume(**parser.read(words))


def run_join(words: list[str]) -> None:
    parser = Parser(
        "join",
        "HOST:PORT --hosts N --host I",
        "Lend this machine's devices to a run that has --hosts, until it ends. This imports the "
        "environment and the algorithm that the run names, so join only your own.",
    )
    parser.add_argument("coordinator", metavar="HOST:PORT", help="The run's --coordinator.")
    parser.add_argument("--hosts", type=int, required=True, metavar="N", help="The run's --hosts.")
    parser.add_argument("--host", type=int, required=True, metavar="I", help="From 1 to N - 1.")
    hosts.join(**parser.read(words))


def add_preset_flags(parser: Parser) -> None:
    parser.add_argument("--preset", metavar="NAME", help="Borrow another task's preset.")
    parser.add_argument(
        "--no-preset", dest="preset", action="store_false", help="Use the paper's defaults."
    )


def add_training_flags(parser: Parser, words: list[str]) -> None:
    parser.add_env_args()
    parser.add_argument("--quiet", action="store_true", help="Print nothing but errors.")
    parser.add_settings("the run", settings_of(RunOptions))
    parser.add_settings("the environment", settings_of(EnvOptions))
    kinds = ALGORITHMS | _own_algorithms(words)
    named = next((x for word in words for x in (word, word.lower()) if x in kinds), None)
    if named and {"-h", "--help"} & set(words):
        parser.add_settings(named, settings_of(kinds[named]))
    else:
        # Every algorithm's flags, since a config file may be what names the algorithm.
        every: dict[str, Setting] = {}
        for kind in kinds.values():
            every |= settings_of(kind)
        parser.add_settings(
            "algorithms (name one before --help for its own)", every, defaults=False
        )


def _own_algorithms(words: list[str]) -> dict[str, type[Agent]]:
    """Find a user's own algorithms, whose settings need flags: named first, or by a config."""
    stored: dict[str, object] = {}
    names = words[0].split(",") if words else []
    configs = [Path(path) for flag, path in itertools.pairwise(words) if flag == "--config"]
    configs += [x for run in words[:1] for x in Path(run).glob(config_file.NAME)]
    configs += [x for run in words[:1] for x in Path(run).glob(f"seed-*/{config_file.NAME}")][:1]
    for written in map(config_file.read, configs):
        # This is imported before the flags are read, so the user's say is looked for here.
        if "--config" not in words or folder.holds_results(Path(str(written.path)).parent):
            others = trust.code_in(written).keys() - {"algorithm"}
            trust.check(written, "--trust" in map(str.lower, words), others)
        names.append(str(written.algorithm))
        stored |= written.settings
    own = [name for name in names if ":" in name and not Path(name).is_dir()]
    if own:
        pairs = itertools.pairwise(part for word in words for part in word.split("=", 1))
        prepare_process(stored | {x[2:].lower(): value for x, value in pairs if x.startswith("--")})
    # A lone name may be the environment's.
    is_alone = len(words) < 2 or words[1].startswith("-")
    return {
        x: find_algorithm(x)[1] for x in own if not is_alone or x not in words or is_algorithm(x)
    }


def run_check(words: list[str]) -> None:
    parser = Parser("check", "ENV", "Run an environment briefly, and say what is wrong with it.")
    parser.add_argument("env", help=ENV_HELP)
    parser.add_env_args()
    report = check(**parser.read(words))
    print(report.text(algorithms_for(report.info, EnvOptions())))
    if report.faults:
        raise Refused(f"{report.label} has the {len(report.faults)} fault(s) above.")


def run_list(words: list[str]) -> None:
    Parser("list", "", "Show each algorithm, the actions that it takes and its presets.").read(
        words
    )
    print(f"{AUTO:<6} Tries the environment, then chooses one of these and all its settings.")
    for name, kind in ALGORITHMS.items():
        print(f"{name:<6} {kind.__doc__}")
        print(f"       actions: {', '.join(ACTION_WORDS[each] for each in kind.accepts)}")
        print(f"       presets: {', '.join(presets.tables(name))}")
