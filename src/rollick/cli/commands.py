"""Each command: its flags, and the one call that it makes."""

import json
import math
from pathlib import Path
from typing import Any

import numpy as np

from rollick import presets
from rollick.agents import ALGORITHMS
from rollick.cli.flags import Parser
from rollick.envs.options import EnvOptions
from rollick.errors import Refused
from rollick.policy.file import load
from rollick.settings import Setting, settings_of
from rollick.training import api, config_file
from rollick.training.check import check
from rollick.training.evaluation import EvalOptions, evaluate
from rollick.training.options import EVALUATION, RunOptions

ENV_HELP = "A Gymnasium id, module:id, file.py:name, package.module:name, unity:PATH or torcs:PATH."
ENV_HOOKS = "max_episode_steps", "metrics_function"
ACTION_WORDS = {
    "continuous": "continuous",
    "choice": "discrete",
    "choices": "multi-discrete",
    "parameterised": "a choice with parameters",
    "team": "a team's, of any of these kinds",
}


def run_train(words: list[str]) -> None:
    parser = Parser(
        "train",
        "ALGORITHM ENV [settings]",
        "Train an agent. A flag wins over --config, which wins over the preset, which wins over "
        "the default in brackets. A BOOL may be left out for true, and --no-NAME means false. A "
        "SCHEDULE is a number, `linear START END [OVER]`, `piecewise AT:VALUE ...` or "
        "`exponential START DECAY [FLOOR]`. `none` unsets a setting.",
    )
    parser.add_argument("algorithm", nargs="?", default=None, help=", ".join(ALGORITHMS))
    parser.add_argument("env", nargs="?", default=None, help=ENV_HELP)
    parser.add_argument("--out", metavar="FOLDER", help="Where the run goes; under runs/ if unset.")
    parser.add_argument("--config", metavar="FILE", help="Read settings from this TOML file.")
    parser.add_argument("--preset", metavar="NAME", help="Borrow another task's preset.")
    parser.add_argument(
        "--no-preset", dest="preset", action="store_false", help="Use the paper's defaults."
    )
    _add_training_flags(parser, words)
    api.train(**parser.read(words))


def run_resume(words: list[str]) -> None:
    parser = Parser(
        "resume",
        "RUN [--steps TOTAL] [settings]",
        "Continue a run from its last checkpoint. Settings may change where that is safe.",
    )
    parser.add_argument("path", metavar="RUN", help="The run's folder.")
    parser.add_argument("--env", help="Where the environment is now, if the run cannot find it.")
    _add_training_flags(parser, [])
    api.resume(**parser.read(words))


def _add_training_flags(parser: Parser, words: list[str]) -> None:
    parser.add_env_args()
    parser.add_argument("--quiet", action="store_true", help="Print nothing but errors.")
    parser.add_argument(
        "--debug", action="store_true", help="Turn compilation off, for breakpoints."
    )
    parser.add_settings("the run", settings_of(RunOptions))
    parser.add_settings("the environment", settings_of(EnvOptions))
    named = next((word.lower() for word in words if word.lower() in ALGORITHMS), None)
    if named and {"-h", "--help"} & set(words):
        parser.add_settings(named, settings_of(ALGORITHMS[named]))
    else:
        # Every algorithm's flags, since a config file may be what names the algorithm.
        every: dict[str, Setting] = {}
        for kind in ALGORITHMS.values():
            every |= settings_of(kind)
        parser.add_settings(
            "algorithms (name one before --help for its own)", every, defaults=False
        )


def run_eval(words: list[str]) -> None:
    parser = Parser("eval", "RUN [settings]", "Score a policy on the real environment.")
    parser.add_argument("path", metavar="RUN", help="A run's folder, or a policy file.")
    parser.add_argument(
        "--best", action="store_true", help="The best evaluated policy, not the latest."
    )
    parser.add_argument("--agent", help="One agent of a team, on a single-agent --env.")
    parser.add_argument("--json", action="store_true", help="Print one JSON object.")
    parser.add_argument("--env", help="Another environment than the run's. " + ENV_HELP)
    parser.add_env_args()
    hooks = {name: settings_of(EnvOptions)[name] for name in ENV_HOOKS}
    parser.add_settings("settings", settings_of(EvalOptions) | hooks)
    given = parser.read(words)
    path, as_json = Path(given.pop("path")), given.pop("json", False)
    policy = load(path, best=given.pop("best", False), agent=given.pop("agent", None))
    result = evaluate(policy, **_as_the_run_had_it(path, given))
    if as_json:
        metrics = {
            k: [None if math.isnan(x) else x for x in xs] for k, xs in result.metrics.items()
        }
        figures = {"mean_return": result.mean_return, "std_return": np.std(result.returns)}
        print(json.dumps(figures | vars(result) | {"metrics": metrics}))
        return
    print(
        f"mean return {result.mean_return:.6g} +- {np.std(result.returns):.3g} over "
        f"{len(result.returns):,} episodes, from {min(result.returns):.6g} to "
        f"{max(result.returns):.6g}"
    )
    for name, mean in {"length": np.mean(result.lengths), **result.means()}.items():
        print(f"mean {name} {mean:.6g}")
    if result.cut:
        print(f"{result.cut} were cut at {max(result.lengths):,} steps; --max-steps changes that.")


def _as_the_run_had_it(path: Path, given: dict[str, Any]) -> dict[str, Any]:
    """The arguments of `evaluate`: what was typed, over what the run's config says."""
    folder = next((x for x in (path, *path.parents[:2]) if (x / config_file.NAME).is_file()), None)
    if folder is None:
        if "env" not in given:
            raise Refused(
                f"{path} has no {config_file.NAME} beside it to name its environment. Give --env."
            )
        return given
    written = config_file.read(folder)
    stored = {name: written.settings.get(name) for name in ENV_HOOKS}
    stored |= {name: written.settings.get(f"eval_{name}") for name in EVALUATION}
    stored = {name: value for name, value in stored.items() if value != config_file.NOT_SAVED}
    if "env" in given:
        return stored | given if written.env == config_file.NOT_SAVED else given
    written.need(None, given.get("env_args", {}), written.settings)
    return (
        stored
        | given
        | {"env": written.env, "env_args": written.env_args | given.get("env_args", {})}
    )


def run_check(words: list[str]) -> None:
    parser = Parser("check", "ENV", "Run an environment briefly, and say what is wrong with it.")
    parser.add_argument("env", help=ENV_HELP)
    parser.add_env_args()
    report = check(**parser.read(words))
    print(report)
    if report.faults:
        raise Refused(f"{report.label} has the {len(report.faults)} fault(s) above.")


def run_list(words: list[str]) -> None:
    Parser("list", "", "Show the algorithms, the actions that each takes, and its presets.").read(
        words
    )
    for name, kind in ALGORITHMS.items():
        print(f"{name:<6} {kind.__doc__}")
        print(f"       actions: {', '.join(ACTION_WORDS[each] for each in kind.accepts)}")
        print(f"       presets: {', '.join(presets.tables(name))}")
