"""The commands that take a policy share these flags, and print their tables alike."""

import dataclasses
import sys
from collections.abc import Sequence
from pathlib import Path

from rollick import runtime
from rollick.cli.flags import ENV_HELP, Flags, Parser
from rollick.config import file as config_file
from rollick.config import trust
from rollick.config.file import ConfigFile
from rollick.config.run import EVALUATION, fixed_opponent
from rollick.envs.factory import NO_ENV
from rollick.envs.options import EnvOptions
from rollick.errors import Refused, flag, warn
from rollick.evaluation.script import Controller, load_controller, names_a_script
from rollick.policy.file import file_of, load
from rollick.policy.policy import Policy
from rollick.settings import Setting, settings_of
from rollick.storage import run_config
from rollick.storage.folder import find_run

ENV_HOOKS = "max_episode_steps", "metrics_function"
POLICY_FLAGS = "last", "best", "agent", "network", "base"


def add_policy_flags(
    parser: Parser, kinds: str = "A run's folder, or a policy file.", is_optional: bool = False
) -> None:
    parser.add_argument("path", metavar="RUN", nargs="?" if is_optional else None, help=kinds)
    parser.add_argument("--last", action="store_true", help="The run's last policy, not its best.")
    parser.add_argument("--best", action="store_true", help="Refuse a run that has no best policy.")
    parser.add_argument("--agent", help="One agent of a team, alone.")
    parser.add_argument(
        "--network", metavar="FILE:NAME", help="The network of your own that it has."
    )
    parser.add_argument(
        "--base", metavar="FILE:NAME", help="The controller that it corrects, if not the run's."
    )


def add_against(parser: Parser, purpose: str) -> None:
    parser.add_argument(
        "--against",
        nargs="+",
        action="extend",
        metavar="RUN",
        help=f"{purpose} with these: runs, policy files, file.py:name or random.",
    )


def load_policy(given: Flags, is_judged: bool = True) -> Policy:
    """A policy that breaks a limit may be judged, which shows its costs, but is not handed out."""
    runtime.tune()
    runtime.checked_default()
    path, options = Path(given["path"]), {x: given.pop(x) for x in POLICY_FLAGS if x in given}
    if "base" not in options:
        options["base"] = run_config.find_base(path, given.get("trust", False))
    if is_judged:
        path = file_of(path, options.pop("last", False), options.pop("best", False))
    return load(path, **options)


def read_policy_and_env(
    parser: Parser, words: list[str], settings: dict[str, Setting], hooks: Sequence[str]
) -> tuple[Controller, str, Flags]:
    """Return the policy or script, its name as it was typed, and the rest of the flags."""
    add_policy_flags(parser, "A run's folder, a policy file, or a script as file.py:name.")
    parser.add_argument("--env", help="Another environment than the run's. " + ENV_HELP)
    parser.add_env_args()
    parser.add_trust()
    parser.add_settings("settings", settings | {x: settings_of(EnvOptions)[x] for x in hooks})
    given = parser.read(words)
    if not names_a_script(name := given["path"]):
        return load_policy(given), name, add_run_settings(Path(given.pop("path")), given, hooks)
    given.pop("trust", None)
    if setting := next((x for x in POLICY_FLAGS if x in given), None):
        raise Refused(f"--{setting} is for a trained policy, and {name} is a script. Leave it out.")
    if "env" not in given:
        raise Refused(f"The script {name} does not say which environment it plays. Give --env.")
    runtime.tune()
    return load_controller(given.pop("path")), name, given


def add_run_settings(path: Path, given: Flags, hooks: Sequence[str]) -> Flags:
    """Return what was typed, over what the run's config says."""
    run, is_trusted = find_run(path), given.pop("trust", False)
    if run is None:
        if "env" not in given:
            raise Refused(
                f"{path} has no {config_file.NAME} beside it to name its environment. Give --env."
            )
        return given
    try:
        config = run_config.read(run)
    except Refused as reason:
        if "env" in given:
            return given
        raise Refused(f"{reason} To go without it, give --env.") from None
    written = config.written
    if written.env == NO_ENV or written.is_own_loop:
        other = written.saved_settings.get("eval_env", NO_ENV)
        if other == NO_ENV and "env" not in given and written.is_own_loop:
            raise Refused(
                f"{run} learned in a loop of your own, so it has no environment. Give --env."
            )
        if other == NO_ENV and "env" not in given:
            raise Refused(
                f"{run} learned from a log alone. Give --env, or use `rollick estimate {run}`."
            )
        written = dataclasses.replace(written, env=other, settings=written.saved_settings)
    names = {name: name for name in hooks} | {name: f"eval_{name}" for name in EVALUATION}
    stored = {name: written.saved_settings.get(key) for name, key in names.items()}
    saved = {k: x for k, x in written.saved_settings.items() if x != "none"}
    stored["opponent"] = saved.get("eval_opponent") or fixed_opponent(saved.get("opponent"))
    code = trust.code_in(written)
    if "env" in given and not _is_moved(str(written.env), given["env"]):
        if written.env != config_file.NOT_SAVED:
            return given
        return _without_code(stored, written, given) | given
    run_config.check_not_moved(written, {"env", *hooks} - given.keys())
    env_args = written.env_args | _validation_split(written, given) | given.get("env_args", {})
    lost = {name: x for name, x in env_args.items() if x == config_file.NOT_SAVED}
    dataclasses.replace(written, env_args=lost, settings={}).need(given.get("env"), {}, {})
    used = {"env", *hooks} - given.keys()
    used |= {
        "eval_env_args",
        *(f"env_args.{x}" for x in env_args.keys() - given.get("env_args", {})),
    }
    if "opponent" not in given:
        used.add("eval_opponent" if "eval_opponent" in saved else "opponent")
    trust.check(written, is_trusted, code.keys() - used)
    for name, edit in config.edits().items():
        if name.partition(".")[0] in ("env", *config_file.ARGUMENTS, *names.values()):
            warn(f"{written.path} has changed {edit} since training, and is followed.")
    return {"env": written.env} | stored | given | {"env_args": env_args}


def _without_code(stored: Flags, written: ConfigFile, given: Flags) -> Flags:
    """Whoever names the environment has not asked for any code that the folder names."""
    named = {name for name, value in stored.items() if isinstance(value, str) and ":" in value}
    for name in sorted(named - given.keys()):
        warn(f"With --env, the {name} of {written.path} is not imported. Give {flag(name)} for it.")
    return {name: value for name, value in stored.items() if name not in named}


def _validation_split(written: ConfigFile, given: Flags) -> Flags:
    """A run that kept some data apart is judged on that, since it may know the rest by heart."""
    has_own_env = written.saved_settings.get("eval_env", NO_ENV) not in (NO_ENV, written.env)
    split = {} if has_own_env else written.eval_env_args
    if names := sorted(split.keys() - given.get("env_args", {})):
        cure = f"To play another, give --env-args {names[0]}=..."
        print(f"This plays the run's validation split. {cure}", file=sys.stderr)
    return split


def _is_moved(old: str, new: str) -> bool:
    """Return True for the run's own environment in a new place, which keeps its arguments."""
    return run_config.has_gone(old) and old.rpartition(":")[2] == new.rpartition(":")[2]


def print_table(rows: Sequence[Sequence[str]]) -> None:
    # A control character in a name would act on the terminal.
    rows = [[x if x.isprintable() else repr(x) for x in row] for row in rows]
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    for label, *cells in rows:
        print("  ".join([label.ljust(first), *map(str.rjust, cells, widths)]).rstrip())


def print_places(given: Flags, **outputs: str) -> None:
    for name, what in outputs.items():
        if name in given:
            print(f"The {what} is {given[name]}")
