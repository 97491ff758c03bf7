"""What a person sees of a run: a live bar in a terminal or a notebook, or lines in a pipe."""

import datetime
import math
import os
import sys
import time
from pathlib import Path
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, Task, TaskID, TextColumn, TimeRemainingColumn

from rollick import notebook
from rollick.callbacks.base import Callback, Ending, Line, Status

SECONDS_BETWEEN_LINES, SECONDS_BETWEEN_BARS = 5, 0.2


class PatientConsole(Console):
    def on_broken_pipe(self) -> None:
        """rich would exit, but losing its reader is no reason to lose a run."""
        self.quiet = True
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


class Display(Callback):
    def __init__(self, quiet: bool, may_be_live: bool = True) -> None:
        in_notebook = notebook.is_running()
        self.console = PatientConsole(
            quiet=quiet,
            soft_wrap=True,
            markup=False,
            highlight=False,
            emoji=False,
            force_jupyter=False,
            # A kernel sets FORCE_COLOR, from which rich would conclude that it can move a cursor.
            force_terminal=False if in_notebook else None,
        )
        live = self.console.is_terminal and may_be_live and not quiet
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
        self.cell = notebook.ProgressBars() if in_notebook and not quiet else None
        self.has_bars, self.drawn = live or self.cell is not None, -math.inf

    def __enter__(self) -> Self:
        self.bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if not self.bar.disable:
            self.bar.stop()

    def say(self, text: str) -> None:
        self.console.print(text)

    def on_text(self, text: str) -> None:
        self.say(text)

    def on_status(self, status: Status) -> None:
        self.progress(status.fraction, status.text)

    def on_end(self, ending: Ending, status: Status, detail: str) -> None:
        # A notebook keeps its bar, so that must show where the run ended.
        if self.cell:
            self.cell.show([(status.fraction, status.text)])

    def progress(self, fraction: float, status: str) -> None:
        now = time.monotonic()
        if now - self.drawn < (SECONDS_BETWEEN_BARS if self.has_bars else SECONDS_BETWEEN_LINES):
            return
        self.drawn = now
        self.bar.update(self.task, completed=fraction, description=status, refresh=True)
        if self.cell:
            self.cell.show([(task.completed, _with_time_left(task)) for task in self.bar.tasks])
        elif not self.has_bars:
            self.say(f"{fraction:4.0%}  {status}")


def _with_time_left(task: Task) -> str:
    left = task.time_remaining
    return task.description + (f"  {datetime.timedelta(seconds=left)} left" if left else "")


class Overview(Display):
    """Many runs at once: a bar for each that is running, under one for them all."""

    def __init__(self, count: int, quiet: bool) -> None:
        super().__init__(quiet)
        self.count, self.done = count, 0
        self.runs: dict[Path, tuple[TaskID, float, str]] = {}

    def __exit__(self, *_: object) -> None:
        if self.cell:
            self.drawn = -math.inf
            self.refresh()
        super().__exit__()

    def update(self, path: Path, budget: tuple[int | None, ...], line: Line) -> None:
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
        self.done += 1
        if run := self.runs.pop(path, None):
            self.bar.remove_task(run[0])
        self.say(f"{path} {how}" + (f" at {run[2]}" if run else ""))

    def refresh(self) -> None:
        running = list(self.runs.values())
        status = f"{self.done} of {self.count} runs ended"
        status += "".join(f" | {text}" for *_, text in running[:4] if not self.has_bars)
        self.progress((self.done + sum(share for _, share, _ in running)) / self.count, status)
