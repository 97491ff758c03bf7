"""Running each trial in a process of its own, on one thread."""

import contextlib

from rollick.experiments.trials import Trial
from rollick.runtime import cores
from rollick.training.apart import Apart, Watch


class Processes:
    def __init__(self, slots: int | None, threads: int | None) -> None:
        self.threads = threads or 1
        self.slots = slots or max(cores() // self.threads, 1)
        self.running: set[Apart] = set()

    def run(self, trial: Trial, watch: Watch) -> None:
        apart = Apart(*trial.call(trial.path), trial.callbacks, self.threads)
        self.running.add(apart)
        try:
            apart.follow(watch)
        finally:
            self.running.discard(apart)

    def interrupt(self) -> None:
        while self.running:
            with contextlib.suppress(KeyError):
                self.running.pop().interrupt()
