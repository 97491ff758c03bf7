"""What a run says of itself as it starts."""

import dataclasses
from collections.abc import Iterator
from pathlib import Path

import jax

from rollick import runtime
from rollick.config.config import Config
from rollick.envs.outside import Outside
from rollick.envs.vector.compiled import CompiledEnv
from rollick.errors import flag
from rollick.settings import settings_of
from rollick.training.build import Built


def introduction(built: Built, folder: Path) -> str:
    config, loop, run = built.config, built.loop, built.config.run
    budget = [f"{run.steps:,} steps"] if run.steps else []
    budget += [f"{run.episodes:,} episodes"] if run.episodes else []
    budget += [f"{run.minutes:g} minutes"] if run.minutes and not (run.pace and run.steps) else []
    where = "compiled" if isinstance(built.env, CompiledEnv) else "stepped from Python"
    where = f"in {run.workers} workers" if run.workers else where
    if run.devices > 1:
        where += f", over {run.devices} devices"
    declared = settings_of(type(config.agent)) | settings_of(type(config.env))
    values = config.values()
    changed = [
        f"{name} {_short(values[name])}"
        for name, x in declared.items()
        if values[name] != run.pinned(x.default)
    ]
    weights = sum(
        leaf.size for leaf in jax.tree.leaves(loop.agent.policy_networks(built.shapes.agent))
    )
    rows = {
        "budget": f"{' or '.join(budget)}, seed {run.seed}",
        "envs": f"{run.num_envs}, {where}, learning on {runtime.device().platform}",
        "observes": str(config.codec.observations),
        "actions": str(config.codec.actions),
        "networks": f"{weights:,} weights",
        "preset": config.preset or "none",
        "settings": ", ".join(changed) or "the defaults",
        "folder": str(folder),
    }
    if config.is_offline:
        rows["envs"] = f"none, so a step is one update; learning on {runtime.device().platform}"
    if isinstance(config.factory, Outside):
        rows["envs"] = f"stepped by your own loop, learning on {runtime.device().platform}"
    if seating := config.seating:
        pool = f", and in {seating.pool_games} of the games a pool of {seating.pool_size}"
        none = f", with no pool in so few games ({flag('num_envs')}, {flag('pool_share')})"
        is_wanted = run.pool_size and run.pool_share and seating.players > 1
        rows["opponent"] = "itself" + (pool if seating.pool_size else none if is_wanted else "")
    elif run.opponent is not None:
        rows["opponent"] = _short(run.opponent)
    lines = [f"  {name:<9} {text}" for name, text in rows.items()]
    return "\n".join([config.title, *lines, *config.notes, *built.notes, *judge_budget(config)])


def judge_budget(config: Config) -> Iterator[str]:
    """Say where the run will not do what its budget suggests."""
    run, steps = config.run, config.run.steps
    if steps and config.agent.controls_resets and run.num_envs > 1:
        steps += run.num_envs - 1
        yield f"The environments step together, so it may go {run.num_envs - 1} steps over."
    elif steps and steps % run.num_envs:
        steps += -steps % run.num_envs
        yield f"The environments step together, so it rounds up to {steps:,} steps."
    # In a game, one player may have every move, and so fill a rollout sooner than is usual.
    earliest = config.agent.first_update(dataclasses.replace(config.spec, num_envs=run.num_envs))
    if steps and steps < earliest and not (run.clone_updates or run.is_guided):
        yield f"Nothing will be learned: the first update cannot come before step {earliest:,}."
    for name in config.spent_rates((run.steps or 1) - 1, (run.episodes or 1) - 1):
        yield f"The {name} reaches 0 before the budget ends, and learning stops there."


def _short(value: object) -> str:
    if type(value) is tuple:
        return " ".join(map(str, value))
    return getattr(
        value, "__name__", str(value).lower() if value in (None, True, False) else str(value)
    )
