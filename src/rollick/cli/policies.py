"""These commands show, record and export a trained policy."""

import dataclasses
import itertools
from pathlib import Path

import jax
import numpy as np

from rollick import runtime
from rollick.cli.flags import Flags, Parser
from rollick.cli.games import run_with_a_person
from rollick.cli.shared import (
    ENV_HOOKS,
    add_policy_flags,
    load_policy,
    print_places,
    read_policy_and_env,
)
from rollick.config.run import EVALUATION, RunOptions
from rollick.errors import Refused
from rollick.evaluation.evaluate import EvalOptions
from rollick.evaluation.play import play
from rollick.evaluation.record import record
from rollick.evaluation.script import Controller, load_controller, names_a_script
from rollick.policy.export.files import export, header_of
from rollick.settings import Setting, settings_of
from rollick.storage import run_config
from rollick.storage.folder import find_run


def run_play(words: list[str]) -> None:
    if "--human" in map(str.lower, words):
        run_with_a_person(words)
        return
    parser = Parser("play", "RUN [--video FILE] [settings]", "Show a policy at play.")
    parser.add_argument(
        "--human", action="store_true", help="Play a game against it. It has its own --help."
    )
    parser.add_argument(
        "--video", metavar="FILE", help="A .gif or .mp4 to write, in place of a window."
    )
    parser.add_argument(
        "--log", metavar="FILE", help="Write each action and reward as a line of JSON."
    )
    settings = {k: x for k, x in settings_of(EvalOptions).items() if k != "num_envs"}
    settings["episodes"] = dataclasses.replace(settings["episodes"], default=1)
    policy, _, given = read_policy_and_env(parser, words, settings, ENV_HOOKS[:1])
    steps = play(policy, **given)
    for episode, own in itertools.groupby(steps, lambda step: step["episode"]):
        rewards = [step["reward"] for step in own]
        total = sum(np.sum(jax.tree.leaves(reward)) for reward in rewards)
        print(f"episode {episode}: {len(rewards):,} steps, with rewards that sum to {total:.6g}")
    print_places(given, video="video", log="log")


def run_record(words: list[str]) -> None:
    parser = Parser(
        "record", "RUN --dataset ID [settings]", "Record a policy's episodes for Minari."
    )
    parser.add_argument(
        "--dataset", metavar="ID", required=True, help="Such as cartpole/expert-v0."
    )
    settings = {x: settings_of(EvalOptions)[x] for x in ("episodes", "seed", "stochastic")}
    policy, _, given = read_policy_and_env(parser, words, settings, ENV_HOOKS[:1])
    given = {name: value for name, value in given.items() if name not in (*EVALUATION, "opponent")}
    print(f"The data set is in {record(policy, **given)}")


def run_export(words: list[str]) -> None:
    parser = Parser(
        "export", "RUN [--onnx FILE] [--c FILE]", "Write a policy for use outside Python."
    )
    add_policy_flags(parser)
    parser.add_argument("--onnx", type=Path, metavar="FILE", help="An ONNX model to write.")
    parser.add_argument("--c", type=Path, metavar="FILE", help="C99 to write, with its header.")
    parser.add_argument(
        "--c-name", metavar="NAME", help="What each name in the C begins with. [policy]"
    )
    parser.add_argument(
        "--mask", action="store_true", help="Take a mask, though trained with none."
    )
    parser.add_argument(
        "--most-items", type=int, metavar="N", help="Rows for each list, if not those of training."
    )
    given = parser.read(words)
    if "c_name" in given and "c" not in given:
        raise Refused("--c-name is for C. Add --c policy.c, or leave it out.")
    if not given.keys() & {"onnx", "c"}:
        raise Refused("Say what to write: --onnx policy.onnx, --c policy.c, or both.")
    options = {x: given[x] for x in ("onnx", "c", "c_name", "mask", "most_items") if x in given}
    # A base's action is an input of an export, so its code is not needed.
    given.setdefault("base", lambda observation: None)
    export(load_policy(given, is_judged=False), **options)
    if "onnx" in given:
        print(f"The model is {given['onnx']}")
    if "c" in given:
        print(f"The C is {given['c']}, and {header_of(given['c'])} says how to call it")


def policy_and_log(
    parser: Parser, words: list[str], settings: dict[str, Setting]
) -> tuple[Controller, Flags]:
    """Return the policy or script, and the rest of the flags over the run's own log and columns."""
    add_policy_flags(parser, "A run's folder, a policy file, or a script as file.py:name.")
    own = {name: settings_of(RunOptions)[name] for name in ("data", "columns")}
    parser.add_settings("settings", own | settings)
    given = parser.read(words)
    runtime.tune()
    player = load_controller(given["path"]) if names_a_script(given["path"]) else load_policy(given)
    given["name"] = given.pop("path")
    if run := find_run(Path(given["name"])):
        stored = run_config.read(run).written.saved_settings
        given = {name: own[name].read(stored.get(name)) for name in own} | given
    if given.get("data") is None:
        raise Refused("An estimate is from a log. Give one with --data.")
    return player, given
