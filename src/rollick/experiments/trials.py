"""Many runs at once. Each is a trial, which starts, resumes or is skipped as its folder asks."""

import os
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol

from rollick.callbacks.base import Line
from rollick.callbacks.console import Overview
from rollick.callbacks.public import Callback
from rollick.config import file as config_file
from rollick.errors import Lost, Refused, RunFailed
from rollick.storage import folder, run_config
from rollick.training.apart import Watch
from rollick.training.signals import Signals

ATTEMPTS = 3


@dataclass(frozen=True)
class Trial:
    path: Path
    arguments: dict[str, Any] = field(repr=False)  # of `train`
    budget: tuple[int | None, int | None]  # steps and episodes, for the progress view
    changes: dict[str, Any] | None = None  # for `resume`; with them, a finished run is not skipped
    watch: Watch = lambda line: False
    callbacks: tuple[Callback, ...] = ()  # of which its process gets copies

    @property
    def is_done(self) -> bool:
        return not self.changes and folder.is_finished(self.path)

    def call(self, path: Path) -> tuple[str, dict[str, Any]]:
        """Name the function of the API that carries it on in that folder, with its arguments."""
        if not folder.holds_run(path):
            return "train", self.arguments | {"out": path} | (self.changes or {})
        # What a config file may be unable to hold.
        written = run_config.read(path).written
        unsaved = {"env", *config_file.ARGUMENTS, *written.settings.keys() - written.saved_settings}
        needed = {k: x for k, x in self.arguments.items() if k in unsaved or callable(x)}
        return "resume", needed | {"path": path} | (self.changes or {})


class Runner(Protocol):
    """Somewhere to run trials."""

    slots: int

    def run(self, trial: Trial, watch: Watch) -> None:
        """Return when the trial has ended and its folder is up to date."""

    def interrupt(self) -> None:
        """Make every `run` return soon."""


def run_all(
    trials: Iterable[Trial],
    count: int,
    runner: Runner,
    quiet: bool,
    how_to_continue: str,
    ended: Callable[[Trial, Exception | None], None] = lambda trial, error: None,
) -> dict[Path, Exception]:
    """Run the trials and return the failures. Each is asked for only when a slot is free."""
    failures, waiting, lock = dict[Path, Exception](), iter(trials), threading.Lock()

    def work() -> None:
        while not signals.received:
            with lock:
                if (trial := next(waiting, None)) is None:
                    return
            error = _attempt(trial, runner, overview, signals)
            if not signals.received:
                with lock:
                    failures.update({trial.path: error} if error else {})
                    ended(trial, error)

    with Signals() as signals, Overview(count, quiet) as overview:
        with ThreadPoolExecutor(runner.slots) as pool:
            workers = [pool.submit(work) for _ in range(min(runner.slots, count))]
            while not all(worker.done() for worker in workers):
                overview.refresh()
                threading.Event().wait(0.1)
                if signals.received:
                    runner.interrupt()
        for worker in workers:
            worker.result()
        if signals.received:
            overview.say(f"Stopped, with every run at a checkpoint. {how_to_continue}")
            signals.deliver()
    return failures


def _attempt(
    trial: Trial, runner: Runner, overview: Overview, signals: Signals
) -> Exception | None:
    def watch(line: Line) -> bool | None:
        overview.update(trial.path, trial.budget, line)
        return trial.watch(line)

    if trial.is_done:
        overview.end(trial.path, "was already finished")
        return None
    for attempt in range(1, ATTEMPTS + 1):
        try:
            runner.run(trial, watch)
        except (Refused, RunFailed) as error:
            if signals.received:
                break
            if isinstance(error, Lost) and attempt < ATTEMPTS:
                overview.say(f"{trial.path}: {error} Resuming from its last checkpoint.")
                continue
            overview.end(trial.path, "failed")
            return error
        overview.end(trial.path, "stopped" if signals.received else "ended")
        break
    return None


def raise_failures(failures: dict[Path, Exception], count: int) -> None:
    """Raise each distinct error once. If every trial was refused, so is the whole."""
    if not failures:
        return
    paths: dict[str, list[str]] = {}
    for path, error in sorted(failures.items()):
        paths.setdefault(str(error), []).append(os.fspath(path))
    details = "\n".join(f"{', '.join(where)}: {text}" for text, where in paths.items())
    refused = len(failures) == count and all(isinstance(x, Refused) for x in failures.values())
    raise (Refused if refused else RunFailed)(f"{len(failures)} of {count} runs failed.\n{details}")
