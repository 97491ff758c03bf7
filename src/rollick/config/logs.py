"""What a log settles of a run: its spaces, its replay, and with no algorithm named, everything."""

import dataclasses
import textwrap
from typing import Any

import jax
import numpy as np

from rollick.agents import ALGORITHMS
from rollick.config import presets
from rollick.config.request import AUTO, Request, having
from rollick.datasets import reading
from rollick.datasets.log import Log
from rollick.errors import Refused, flag
from rollick.spaces.actions import fitting_kind
from rollick.spaces.info import EnvInfo

FROM_LOGS = [name for name, kind in ALGORITHMS.items() if kind.needs_log]
# These act on an environment's steps, or on replay as those are added.
ONLINE = "episodes", "workers", "vary_env", "prioritised", "hindsight", "store_above"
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
    if run.devices > 1:
        raise Refused("A log alone is learned on one device. Leave out --devices.")
    if request.factory.arguments and run.eval_env is None:
        raise Refused("With a log alone, --env-args are for an --eval-env. Give one, or neither.")


def read(request: Request) -> Log:
    run = request.settings.run
    return reading.read(run.log, run.columns)


def settled(request: Request, log: Log) -> Request:
    """With one more layer of settings."""
    agent, run, asked = request.settings.agent, request.settings.run, request.asked
    own: dict[str, Any] = {}
    if request.is_offline:
        own |= {"num_envs": 1} | ({"eval_every": 0} if run.eval_env is None else {})
        if "ordered" not in asked and log.has_quantities and request.kind.accepts != ("choice",):
            own["ordered"] = "all"
            note = "The actions are read as quantities. If they are codes, add --ordered none."
            request = dataclasses.replace(request, reasons=(*request.reasons, note))
    elif run.is_guided and "random_steps" not in asked and hasattr(agent, "random_steps"):
        own["random_steps"] = 0
    if not request.is_offline and run.data is not None and hasattr(agent, "buffer_size"):
        # Room for the log, and for as much again before any of it is overwritten.
        room = 2 * log.rows + run.num_envs * int(log.lengths.max() + 1)
        own |= {} if "buffer_size" in asked else {"buffer_size": max(agent.buffer_size, room)}
    return request.also(**own)


def decided(request: Request, log: Log, info: EnvInfo) -> Request:
    """With an algorithm for a log alone. docs/logs.md has the rules."""
    is_continuous = fitting_kind(info.action_space, ("choices", "continuous")) == "continuous"
    if not log.rewards.any():
        liked, why = "bc", "the rewards are all zero, which leaves only the actions to learn from"
    elif is_continuous:
        liked, why = "rebrac", "the actions are continuous"
    else:
        liked, why = "iql", "the actions are discrete"
    able = [name for name in having(request.asked) if name in FROM_LOGS]
    able = [name for name in able if fitting_kind(info.action_space, ALGORITHMS[name].accepts)]
    if not able:
        raise Refused(
            f"None of {', '.join(FROM_LOGS)} has the settings that were given and takes the "
            f"actions {info.action_space}. Name one, and it will say what does not fit."
        )
    if liked not in able:
        liked = min(able, key=lambda name: name == "bc")
        why = "it has the settings that were given"
    # A logger that often fails shows little of how long an episode can last, and a short horizon
    # would hide the price of failing.
    share, most = (1, FURTHEST) if log.terminated.any() else (1 / 4, FAR)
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
