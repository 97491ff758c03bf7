"""What a person sees of a run: a live bar in a terminal, plain lines in a pipe or a notebook."""

import math
import os
import sys
import time
from pathlib import Path
from typing import Any, Self

import jax
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn, TimeRemainingColumn

from rollick import runtime
from rollick.envs.compiled import CompiledEnv
from rollick.settings import settings_of
from rollick.training.setup import Setup

SECONDS_BETWEEN_LINES = 5


class PatientConsole(Console):
    def on_broken_pipe(self) -> None:
        """rich would exit, but losing its reader is no reason to lose a run."""
        self.quiet = True
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


class Display:
    def __init__(self, quiet: bool) -> None:
        plainly: dict[str, Any] = dict.fromkeys(
            ("markup", "highlight", "emoji", "force_jupyter"), False
        )
        self.console = PatientConsole(quiet=quiet, soft_wrap=True, **plainly)
        live = self.console.is_terminal and not quiet
        self.bar = Progress(
            TextColumn("{task.percentage:3.0f}%"),
            BarColumn(bar_width=20),
            TimeRemainingColumn(),
            TextColumn("{task.description}", markup=False),
            console=self.console,
            # A drawing thread would take the interpreter's lock from the loop.
            auto_refresh=False,
            transient=True,
            disable=not live,
        )
        self.task = self.bar.add_task("compiling", total=1)
        self.drawn = -math.inf

    def __enter__(self) -> Self:
        self.bar.start()
        return self

    def __exit__(self, *_: Any) -> None:
        if not self.bar.disable:
            self.bar.stop()

    def say(self, text: str) -> None:
        self.console.print(text)

    def progress(self, fraction: float, status: str) -> None:
        now = time.monotonic()
        if now - self.drawn >= (SECONDS_BETWEEN_LINES if self.bar.disable else 0.2):
            self.drawn = now
            self.bar.update(self.task, completed=fraction, description=status, refresh=True)
            if self.bar.disable:
                self.say(f"{fraction:4.0%}  {status}")


class Overview(Display):
    """Many runs at once: a bar for each that is running, under one for them all."""

    def __init__(self, count: int, quiet: bool) -> None:
        super().__init__(quiet)
        self.count, self.ended = count, 0
        self.runs: dict[Path, tuple[TaskID, float, str]] = {}

    def update(self, path: Path, budget: tuple[int | None, ...], line: dict[str, Any]) -> None:
        task, _, status = self.runs.get(path) or (self.bar.add_task("", total=1), 0, "")
        shares = (
            line[name] / (most or math.inf)
            for name, most in zip(("step", "episodes"), budget, strict=True)
        )
        if (score := line.get("train/recent_return")) is not None or not status:
            status = f"step {line['step']:,}" + ("" if score is None else f"  return {score:.5g}")
        self.runs[path] = task, (fraction := min(max(shares), 1)), status
        self.bar.update(task, completed=fraction, description=f"{status}  {path}")

    def end(self, path: Path, how: str) -> None:
        self.ended += 1
        if run := self.runs.pop(path, None):
            self.bar.remove_task(run[0])
        self.say(f"{path} {how}" + (f" at {run[2]}" if run else ""))

    def refresh(self) -> None:
        running = list(self.runs.values())
        status = f"{self.ended} of {self.count} runs ended"
        status += "".join(f" | {text}" for *_, text in running[:4] if self.bar.disable)
        self.progress((self.ended + sum(share for _, share, _ in running)) / self.count, status)


def warn(text: str) -> None:
    """On standard error, and even when quiet."""
    print(f"rollick: warning: {text}", file=sys.stderr)


def introduction(setup: Setup, shapes: Any, folder: Any) -> str:
    config, loop, run = setup.config, setup.loop, setup.config.run
    budget = [f"{run.steps:,} steps"] if run.steps else []
    budget += [f"{run.episodes:,} episodes"] if run.episodes else []
    where = "compiled" if isinstance(setup.env, CompiledEnv) else "stepped from Python"
    where = f"in {run.workers} workers" if run.workers else where
    declared = settings_of(type(config.agent)) | settings_of(type(config.env))
    values = config.values()
    changed = [
        f"{name} {_short(values[name])}"
        for name, x in declared.items()
        if values[name] != run.pinned(x.default)
    ]
    weights = sum(leaf.size for leaf in jax.tree.leaves(loop.agent.behaviour(shapes.agent)))
    rows = {
        "budget": f"{' or '.join(budget)}, seed {run.seed}",
        "copies": f"{run.num_envs}, {where}, learning on {runtime.device().platform}",
        "observes": str(setup.protocol.observations),
        "actions": str(setup.protocol.actions),
        "networks": f"{weights:,} weights",
        "preset": config.preset or "none",
        "settings": ", ".join(changed) or "the defaults",
        "folder": str(folder),
    }
    notes = list(setup.notes)
    if run.steps and loop.agent.gives_orders and run.num_envs > 1:
        notes.append(f"The copies step together, so the run may go {run.num_envs - 1} steps over.")
    elif run.steps and run.steps % run.num_envs:
        rounded = run.steps + -run.steps % run.num_envs
        notes.append(f"The copies step together, so the budget rounds up to {rounded:,} steps.")
    if run.steps and run.steps < (first := loop.agent.first_update(loop.spec)):
        notes.append(f"Nothing will be learned: the first update would come at step {first:,}.")
    for name in config.spent_rates((run.steps or 1) - 1, (run.episodes or 1) - 1):
        notes.append(f"The {name} reaches 0 before the budget ends, and learning stops there.")
    lines = [f"  {name:<9} {text}" for name, text in rows.items()]
    return "\n".join([config.title, *lines, *notes])


def _short(value: Any) -> str:
    if isinstance(value, tuple):
        return " ".join(map(str, value))
    return getattr(
        value, "__name__", str(value).lower() if value in (None, True, False) else str(value)
    )
