"""Reading a run's log, and the settings that follow from it."""

import contextlib
import dataclasses
import textwrap
from pathlib import Path
from typing import Any

import jax
import numpy as np

from rollick.agents import ALGORITHMS
from rollick.config import presets
from rollick.config.layers import AUTO, Draft, Layer, Origin
from rollick.config.request import list_having
from rollick.datasets import reading
from rollick.datasets.categories import mark_categories
from rollick.datasets.columns import Columns
from rollick.datasets.dataset import ONE_STEP_ROWS, Dataset
from rollick.datasets.memory import Remembered
from rollick.envs.options import EnvOptions
from rollick.errors import Refused
from rollick.policy import file as policy_file
from rollick.policy.policy import Policy, contents_of
from rollick.resolve import one_step
from rollick.resolve.combinations import FROM_LOGS, has_replay
from rollick.resolve.problem import Problem
from rollick.spaces.actions import choose_kind
from rollick.spaces.info import EnvInfo
from rollick.spaces.lists import has_lists
from rollick.spaces.rows import columns_for, names_in, observed_shapes
from rollick.spaces.selection import can_act

UPDATES_PER_HORIZON, FEWEST_UPDATES, FEW_NUMBERS = 400, 6000, 8
FAR, FURTHEST = 100, 333  # steps ahead
LONG_RUN = 5  # minutes, which have room for wider networks
MOST_HASHES = 512


def read(draft: Draft, resumed: Path | None = None) -> Dataset:
    """Read the run's log, in the terms of the policy that it goes on from, if there is one."""
    run, known = draft.settings.run, _remember(draft, resumed)
    if not (draft.kind.looks_ahead or resumed):
        known = dataclasses.replace(known or Remembered(), is_one_step=True)
    # A method with no replay takes only the actions from its demonstrations.
    is_cloning = draft.parent == "bc" or not has_replay(draft.kind)
    is_cloning = is_cloning and draft.algorithm != AUTO
    try:
        log = reading.read(run.log, run.columns, known)
    except Refused:
        given = (run.columns or Columns()).given
        if not is_cloning or "reward" in given:
            raise
        # The fault may be in the rewards, which cloning can do without.
        log = reading.read(run.log, Columns.of(given | {"reward": []}), known)
    if not (is_cloning or (draft.algorithm == AUTO and draft.settings.is_offline)):
        log.check_has_rewards(draft.label)
    # A run that began without categories keeps the form that it has.
    is_new = not (known and known.is_resumed) or known.is_one_step
    return mark_categories(log) if log.is_table and log.is_one_step and is_new else log


def recall(draft: Draft, log: Dataset | None, resumed: Path | None) -> dict[str, object]:
    """Return what the run's policy is to remember of a table, even if none is read this time."""
    earlier: dict[str, Any] = {}
    for path in _earlier_paths(draft, resumed):
        with contextlib.suppress(Refused):
            earlier = policy_file.opened(policy_file.file_of(path))[0]["about"]
            # A resumed policy remembers what it did, so that each resume reads the table alike.
            log = None if path == resumed else log
            break
    known: dict[str, Any] = log.about if log else earlier
    # With an environment's spaces, a policy has all of its actions and not just those logged.
    names = ["columns", "words", "choices"] if _has_own_spaces(draft) else ["columns", "words"]
    about = {name: known[name] for name in names if name in known}
    if ONE_STEP_ROWS in known:
        # A policy still holds what the one that it began as had learned.
        hashes = [*known[ONE_STEP_ROWS], *earlier.get(ONE_STEP_ROWS, ())]
        about[ONE_STEP_ROWS] = list(dict.fromkeys(hashes))[:MOST_HASHES]
    return about


def _has_own_spaces(draft: Draft) -> bool:
    return draft.settings.is_offline and draft.settings.run.eval_env is None


def _earlier_paths(draft: Draft, resumed: Path | None) -> list[Path]:
    return [Path(path) for path in (resumed, draft.settings.run.init_from) if path]


def _remember(draft: Draft, resumed: Path | None) -> Remembered | None:
    for path in _earlier_paths(draft, resumed):
        try:
            policy = policy_file.load(path, **draft.settings.own_code)
        except Refused:
            # A resume writes a lost policy again, and a bad --init-from is refused later.
            continue
        known = _find_terms(policy, _has_own_spaces(draft))
        return dataclasses.replace(known, is_resumed=path == resumed)
    return None


def _find_terms(policy: Policy, keeps_spaces: bool) -> Remembered:
    """Return a policy's terms. A run that `keeps_spaces` has no environment to take them from."""
    known, codec = Remembered.of(policy.about), contents_of(policy).codec
    if not keeps_spaces or codec.actions.controls is None:
        return known
    # The new run's arrays are flat, so its columns go in the order that the weights expect.
    columns = dict(known.columns)
    sides = {
        "observation": observed_shapes(codec.observations),
        "action": codec.actions.controls.shapes,
    }
    for role, shapes in sides.items():
        if role in columns:
            columns[role] = [
                columns[role][place] for place in columns_for(shapes, columns[role]) or ()
            ]
        elif any(isinstance(key, str) for path in shapes for key in path):
            columns[role] = names_in(shapes)
    return dataclasses.replace(known, columns=columns, actions=codec.actions.controls.leaves)


def fit_log_alone(draft: Draft, problem: Problem) -> Layer | None:
    """Give the settings of a run that has no environment to train on."""
    if problem.factory or not (log := problem.log):
        return None
    values: dict[str, object] = {"num_envs": 1}
    if draft.settings.run.eval_env is None:
        _check_without_environment(draft, log)
        values["eval_every"] = 0
    if draft.settings.env.tables and "pointer" not in draft.asked:
        # Only an environment's masks could show that an action points at a row.
        values["pointer"] = None
    # A bandit learns from the rewards whether its options are in order.
    has_no_use = draft.kind.accepts == ("choice",) or not draft.kind.looks_ahead
    if "ordered" in draft.asked or not log.has_quantities or has_no_use:
        return Layer(Origin.PROBLEM, values)
    reason = "The actions are read as quantities. If they are codes, add --ordered none."
    return Layer(Origin.PROBLEM, values | {"ordered": "all"}, (reason,))


def make_room_in_replay(draft: Draft, problem: Problem) -> Layer | None:
    """Make room for a log of `--data`, and for as much again before any of it is overwritten."""
    run, log = draft.settings.run, problem.log
    size = draft.settings.agent.values().get("buffer_size")
    if not (log and problem.factory and size) or run.data is None or "buffer_size" in draft.asked:
        return None
    room = 2 * log.rows + run.num_envs * int(log.lengths.max() + 1)
    return Layer(Origin.PROBLEM, {"buffer_size": max(size, room)})


def _check_without_environment(draft: Draft, log: Dataset) -> None:
    """Refuse what the spaces that a table shows cannot give."""
    space, options = log.info.action_space, draft.settings.env
    if not log.is_table:
        return
    if options.tables:
        raise Refused(
            f"--tables needs the shape of that Box, and {log.label} shows only its numbers. Give "
            "the environment as --eval-env."
        )
    is_ordered = log.has_quantities or options.ordered == "all"
    can_round = is_ordered and choose_kind(space, ("continuous",), "all")
    if draft.kind.accepts == ("continuous",) and log.choices and not can_round:
        others = " or ".join(name for name in FROM_LOGS if _suits(name, log, log.info))
        raise Refused(
            f"{draft.label} needs continuous actions, but in {log.label} they are {space}. Use "
            f"{others}. Or, if any value between is an action too, add "
            f"amounts={','.join(log.choices)} to --columns."
        )
    given = (draft.settings.run.columns or Columns()).given
    are_codes = draft.asked.get("ordered") == "none" and "amounts" not in given
    if are_codes and not log.choices and not (log.actions % 1).any():
        raise Refused(
            f"The actions of {log.label} have too many different values to be learned as codes. "
            "Group them, or leave out --ordered none to learn them as amounts."
        )


def _suits(algorithm: str, log: Dataset, info: EnvInfo) -> bool:
    kind, options = ALGORITHMS[algorithm], EnvOptions(joint=info.is_team)
    return (kind.looks_ahead or log.is_one_step) and can_act(info, kind.accepts, options)


def choose_algorithm(draft: Draft, log: Dataset, info: EnvInfo) -> Draft:
    """Choose an algorithm and its settings for a log alone. docs/logs.md has the rules."""
    is_continuous = choose_kind(info.action_space, ("choices", "continuous")) == "continuous"
    if not log.has_rewards:
        liked, why = "bc", "no column is named as the reward (--columns reward= names one)"
    elif not log.rewards.any():
        liked, why = "bc", "the rewards are all zero, which leaves only the actions to learn from"
    elif log.is_one_step:
        liked, why = "bandit", "each decision is a single step"
    elif is_continuous:
        liked, why = "rebrac", "the actions are continuous"
    else:
        liked, why = "iql", "the actions are discrete, or some are"
    able = [name for name in list_having(draft.asked) if name in FROM_LOGS]
    able = [name for name in able if _suits(name, log, info)]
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
    if ALGORITHMS[liked].looks_ahead:
        chosen, reach = _choose_horizon(draft, log)
        why += f"; {reach}"
    else:
        chosen = one_step.size_for(log)
    words = textwrap.fill(f"Chose {liked}, since {why}. A flag overrides any of it.", 100)
    return draft.choose(liked, Layer(Origin.CHOICE, chosen, (words,)), presets.DEFAULT)


def _has_few_numbers(log: Dataset) -> bool:
    if has_lists(log.info.observation_space):
        return False
    return sum(x[0].size for x in jax.tree.leaves(log.observations)) <= FEW_NUMBERS


def _choose_horizon(draft: Draft, log: Dataset) -> tuple[dict[str, object], str]:
    """Return the settings that follow from how long episodes are, and the reason."""
    # A behaviour policy that often fails shows little of how long an episode can last, and a
    # short horizon would hide the price of failing.
    share, most = (1, FURTHEST) if log.has_rewards and log.terminated.any() else (1 / 4, FAR)
    horizon = float(np.clip(share * log.lengths.max(), 10, most))
    chosen: dict[str, object] = {"gamma": round(1 - 1 / horizon, 3)}
    # Values travel back a step at a time, so a longer horizon needs more updates.
    chosen["steps"] = max(UPDATES_PER_HORIZON * round(min(horizon, FAR)), FEWEST_UPDATES)
    if horizon > FAR:
        chosen["n_step"] = 5
    if _has_few_numbers(log):
        chosen["hidden"] = (64, 64)
    elif (draft.settings.run.minutes or 0) >= LONG_RUN and log.steps >= 100_000:
        chosen["critic_hidden"] = (256, 256)
    longest = log.lengths.max()
    return chosen, f"it looks about {horizon:.0f} steps ahead, for episodes of up to {longest:,}"
