"""What a log settles of a run: its spaces, its replay, and with no algorithm named, everything."""

import contextlib
import dataclasses
import textwrap
from pathlib import Path
from typing import Any

import jax
import numpy as np
from gymnasium import spaces

from rollick.agents import ALGORITHMS
from rollick.config import presets
from rollick.config.request import AUTO, Request, having
from rollick.datasets import reading
from rollick.datasets.columns import Columns
from rollick.datasets.log import Log
from rollick.datasets.memory import Remembered
from rollick.errors import Refused, flag
from rollick.policy import file as policy_file
from rollick.policy.policy import Policy, contents_of
from rollick.spaces.actions import fitting_kind
from rollick.spaces.info import EnvInfo
from rollick.spaces.mixed import is_mixed
from rollick.spaces.placed import TableLayout, action_shapes
from rollick.spaces.rows import columns_for, names_in, observed_shapes

FROM_LOGS = [name for name, kind in ALGORITHMS.items() if kind.needs_log]
# These act on an environment's steps, or on replay as those are added.
ONLINE: tuple[str, ...] = (
    "episodes",
    "workers",
    "vary_env",
    "prioritised",
    "hindsight",
    "store_above",
)
ONLINE += "opponent", "pointer"
EVALUATED = "eval_every", "stop_at", "keep_at", "video_every", "watch_every"
UPDATES_PER_HORIZON, FEWEST_UPDATES, FEW_NUMBERS = 400, 6000, 8
FAR, FURTHEST = 100, 333  # steps ahead
LONG_RUN = 5  # minutes, which have room for wider networks


def check(request: Request) -> None:
    """Refuse what cannot go with a log, or without one, before a long one is read."""
    name, kind, run = request.label, request.kind, request.settings.run
    for setting in run.changed(("columns", "clone_updates")) if run.log is None else ():
        raise Refused(f"{flag(setting)} needs a log. Give --data or --demonstrations.")
    if run.data is not None and run.demonstrations is not None:
        raise Refused("--data and --demonstrations both give the log. Give one.")
    if not request.is_offline:
        if name != AUTO and kind.needs_log and not (run.log is not None and kind.goes_online):
            raise Refused(
                f"{name} learns from a log: rollick train {name} --data LOG. To score it on an "
                "environment as it learns, add --eval-env."
            )
        return
    if name != AUTO and not kind.needs_log:
        raise Refused(
            f"{name} needs an environment. From a log alone, use {', '.join(FROM_LOGS)}, or name "
            "no algorithm."
        )
    for setting in (*ONLINE, *EVALUATED * (run.eval_env is None), "clone_updates"):
        if request.asked.get(setting) not in (None, False, 0, ()):
            what = "--eval-env" if setting in EVALUATED else "an environment to train on"
            raise Refused(f"{flag(setting)} needs {what}. With a log alone, leave it out.")
    if request.settings.env.limit:
        raise Refused(
            "--limit needs an environment to train on, since a log's costs are not read. With a "
            "log alone, take a price for each cost off the reward column."
        )
    if run.devices > 1:
        raise Refused("A log alone is learned on one device. Leave out --devices.")
    if request.factory.arguments and run.eval_env is None:
        raise Refused("With a log alone, --env-args are for an --eval-env. Give one, or neither.")


def read(request: Request, resumed: Path | None = None) -> Log:
    """Read the run's log, in the terms of the policy that it goes on from, if there is one."""
    run, policy = request.settings.run, _earlier_policy(request, resumed)
    known = _remembered(policy, request.is_offline and run.eval_env is None) if policy else None
    # A method with no replay takes only the actions from its demonstrations.
    is_cloning = request.kind is ALGORITHMS["bc"] or not hasattr(request.kind, "buffer_size")
    is_cloning = is_cloning and request.algorithm != AUTO
    try:
        log = reading.read(run.log, run.columns, known)
    except Refused:
        given = (run.columns or Columns()).given
        if not is_cloning or "reward" in given:
            raise
        # The fault may be in the rewards, which cloning can do without.
        log = reading.read(run.log, Columns.of(given | {"reward": []}), known)
    if not (is_cloning or (request.algorithm == AUTO and request.is_offline)):
        log.check_has_rewards(request.label)
    return log


def about(request: Request, log: Log | None, resumed: Path | None = None) -> dict[str, Any]:
    """Return what the run's policy is to remember of a table, even if none is read this time."""
    known = log.about if log else {}
    for path in () if log else _earlier_paths(request, resumed):
        with contextlib.suppress(Refused):
            known = known or policy_file.opened(policy_file.file_of(path))[0]["about"]
    # With an environment's spaces, a policy has all of its actions and not just those logged.
    has_own_spaces = request.is_offline and request.settings.run.eval_env is None
    names = ("columns", "words", "choices") if has_own_spaces else ("columns", "words")
    return {name: known[name] for name in names if name in known}


def _earlier_paths(request: Request, resumed: Path | None) -> list[Path]:
    return [Path(path) for path in (resumed, request.settings.run.init_from) if path]


def _earlier_policy(request: Request, resumed: Path | None) -> Policy | None:
    for path in _earlier_paths(request, resumed):
        # A resume writes a lost policy again, and a bad --init-from is refused where it is used.
        with contextlib.suppress(Refused):
            return policy_file.load(path, network=request.settings.agent.network)
    return None


def _remembered(policy: Policy, keeps_spaces: bool) -> Remembered:
    """Return a policy's terms. A run that `keeps_spaces` has no environment to take them from."""
    known, codec = Remembered.of(policy.about), contents_of(policy).codec
    if not keeps_spaces or not isinstance(codec.actions, TableLayout):
        return known
    # The new run's arrays are flat, so its columns go in the order that the weights expect.
    columns = dict(known.columns)
    sides = {
        "observation": observed_shapes(codec.observations),
        "action": action_shapes(codec.actions),
    }
    for role, shapes in sides.items():
        if role in columns:
            columns[role] = [
                columns[role][place] for place in columns_for(shapes, columns[role]) or ()
            ]
        elif any(isinstance(key, str) for path in shapes for key in path):
            columns[role] = names_in(shapes)
    return Remembered(columns, known.words, codec.actions.leaves)


def check_eval_env(info: EnvInfo, label: str) -> None:
    """Refuse an environment on which a policy from a log alone could not be scored."""
    if info.is_team:
        raise Refused(
            f"A log holds one agent's steps, and {label} has several agents or players, so it "
            "cannot give this run its spaces. Leave out --eval-env."
        )


def settled(request: Request, log: Log) -> Request:
    """With one more layer of settings."""
    agent, run, asked = request.settings.agent, request.settings.run, request.asked
    own: dict[str, Any] = {}
    if request.is_offline:
        own |= {"num_envs": 1} | ({"eval_every": 0} if run.eval_env is None else {})
        if run.eval_env is None:
            _check_without_environment(request, log)
        if request.settings.env.tables and "pointer" not in asked:
            # Only an environment's masks could show that an action points at a row.
            own["pointer"] = None
        if "ordered" not in asked and log.has_quantities and request.kind.accepts != ("choice",):
            own["ordered"] = "all"
            note = "The actions are read as quantities. If they are codes, add --ordered none."
            request = dataclasses.replace(request, reasons=(*request.reasons, note))
    if not request.is_offline and run.data is not None and hasattr(agent, "buffer_size"):
        # Room for the log, and for as much again before any of it is overwritten.
        room = 2 * log.rows + run.num_envs * int(log.lengths.max() + 1)
        own |= {} if "buffer_size" in asked else {"buffer_size": max(agent.buffer_size, room)}
    return request.also(**own)


def _check_without_environment(request: Request, log: Log) -> None:
    """Refuse what the spaces that a table shows cannot give."""
    space, options = log.info.action_space, request.settings.env
    if not log.is_table:
        return
    if options.tables:
        raise Refused(
            f"--tables needs the shape of that Box, and {log.label} shows only its numbers. Give "
            "the environment as --eval-env."
        )
    is_ordered = log.has_quantities or options.ordered == "all"
    can_round = is_ordered and fitting_kind(space, ("continuous",), "all")
    if request.kind.accepts == ("continuous",) and log.choices and not can_round:
        others = " or ".join(name for name in FROM_LOGS if _can_act(name, space))
        raise Refused(
            f"{request.label} needs continuous actions, but in {log.label} they are {space}. Use "
            f"{others}. Or, if any value between is an action too, add "
            f"amounts={','.join(log.choices)} to --columns."
        )
    given = (request.settings.run.columns or Columns()).given
    are_codes = request.asked.get("ordered") == "none" and "amounts" not in given
    if are_codes and not log.choices and not (log.actions % 1).any():
        raise Refused(
            f"The actions of {log.label} have too many different values to be learned as codes. "
            "Group them, or leave out --ordered none to learn them as amounts."
        )


def _can_act(algorithm: str, space: spaces.Space) -> bool:
    accepts = ALGORITHMS[algorithm].accepts
    return bool(fitting_kind(space, accepts)) or ("mixed" in accepts and is_mixed(space))


def decided(request: Request, log: Log, info: EnvInfo) -> Request:
    """With an algorithm for a log alone. docs/logs.md has the rules."""
    is_continuous = fitting_kind(info.action_space, ("choices", "continuous")) == "continuous"
    if not log.has_rewards:
        liked, why = "bc", "no column is named as the reward (--columns reward= names one)"
    elif not log.rewards.any():
        liked, why = "bc", "the rewards are all zero, which leaves only the actions to learn from"
    elif is_continuous:
        liked, why = "rebrac", "the actions are continuous"
    else:
        liked, why = "iql", "the actions are discrete, or some are"
    able = [name for name in having(request.asked) if name in FROM_LOGS]
    able = [name for name in able if _can_act(name, info.action_space)]
    if not able:
        raise Refused(
            f"None of {', '.join(FROM_LOGS)} has the settings that were given and takes the "
            f"actions {info.action_space}. Name one, and it will say what does not fit."
        )
    if liked not in able:
        liked = min(able, key=lambda name: name == "bc")
        why = "it has the settings that were given"
    if liked != "bc":
        log.check_has_rewards(f"{liked}, which has the settings that were given,")
    # A logger that often fails shows little of how long an episode can last, and a short horizon
    # would hide the price of failing.
    share, most = (1, FURTHEST) if log.has_rewards and log.terminated.any() else (1 / 4, FAR)
    horizon = float(np.clip(share * log.lengths.max(), 10, most))
    chosen: dict[str, Any] = {"gamma": round(1 - 1 / horizon, 3)}
    # Values travel back a step at a time, so a longer horizon needs more updates.
    chosen["steps"] = max(UPDATES_PER_HORIZON * round(min(horizon, FAR)), FEWEST_UPDATES)
    if horizon > FAR:
        chosen["n_step"] = 5
    if sum(x[0].size for x in jax.tree.leaves(log.observations)) <= FEW_NUMBERS:
        chosen["hidden"] = (64, 64)
    elif (request.asked.get("minutes") or 0) >= LONG_RUN and log.steps >= 100_000:
        chosen["critic_hidden"] = (256, 256)
    words = (
        f"Chose {liked}, since {why}; it looks about {horizon:.0f} steps ahead, for episodes of "
        f"up to {log.lengths.max():,}. A flag overrides any of it."
    )
    return request.choosing(liked, chosen, [textwrap.fill(words, 100)], presets.DEFAULT)
