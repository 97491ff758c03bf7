"""Seeing a run through: advance, log, call back and save, until it is over or told to stop."""

import contextlib
import dataclasses
import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from rollick.callbacks.base import Callback, Counts, Ending, Status, next_multiple
from rollick.callbacks.timer import Timer
from rollick.config.config import Config
from rollick.errors import RunFailed, warn
from rollick.evaluation.evaluate import Interrupted
from rollick.loop.drivers.base import Driver
from rollick.policy.policy import Policy
from rollick.schedules import value_at
from rollick.storage import stopwatch
from rollick.storage.folder import RunFolder
from rollick.training.budget import Budget
from rollick.training.current_policy import current_policy, diverged, latest_findings
from rollick.training.signals import Signalled
from rollick.training.watchdog import came_from_environment

SPARE_FILES = 16


class Trainer:
    """Call `run`, or else `advance` as often as you like and then `close`. It is a `RunView`.

    Whoever works the driver themselves calls `begin_slice` and `end_slice` in place of `advance`.
    """

    def __init__(
        self,
        driver: Driver,
        budget: Budget,
        folder: RunFolder,
        callbacks: Sequence[Callback],
        about: Mapping[str, object],
        interrupted: Callable[[], bool],
    ) -> None:
        self.driver, self.budget, self.folder, self.callbacks = driver, budget, folder, callbacks
        self.about, self.interrupted, self.progress = about, interrupted, budget.progress
        self.saving = Timer(self.config.run.checkpoint_seconds)
        self.began = driver.steps, stopwatch.now()
        self.is_told_to_stop = self.has_advised = self.progress.finished = False

    @property
    def config(self) -> Config:
        return self.budget.config

    @property
    def path(self) -> Path:
        return self.folder.path

    @property
    def steps(self) -> int:
        return self.driver.steps

    @property
    def episodes(self) -> int:
        return self.driver.episodes

    @property
    def is_over(self) -> bool:
        must_end = (
            self.budget.is_spent(self.driver) or self.progress.reached or self.is_told_to_stop
        )
        return bool(must_end) and not self.driver.pending_batches

    def run(self) -> None:
        """Train until the run ends, is stopped, or must be opened again with other settings."""
        self.advance(Counts())
        if self.progress.is_changing and not self.interrupted():
            self.save()
        else:
            self.close()

    def advance(self, until: Counts) -> None:
        """Train up to that point, doing all that falls due, unless the run ends or is stopped."""
        with self.saving_on_failure():
            while not (self.interrupted() or self.is_over or self._has_reached(until)):
                self.driver.advance(*self.begin_slice(until))
                self.end_slice()

    def close(self) -> None:
        """Finish the run if it is over, and in any case save it."""
        if self.is_over and not self.interrupted():
            with self.saving_on_failure():
                if self.progress.logged_at < self.steps:
                    self._log_training()
                for callback in self.callbacks:
                    callback.on_finish(self)
                self.progress.finished = True
        self.save()
        self._end("finished" if self.progress.finished else "was stopped")

    def _has_reached(self, point: Counts) -> bool:
        has_come = self.steps >= point.steps or self.episodes >= point.episodes
        return (has_come or self.progress.is_changing) and not self.driver.pending_batches

    def begin_slice(self, until: Counts) -> Counts:
        """Give the point up to which the driver may work, which is not past anything due."""
        driver, budget = self.driver, self.budget
        budget.before_slice(driver)
        stops = [
            until,
            budget.next_stop(driver),
            Counts(budget.next_line()),
            Counts(self._next_save),
        ]
        stops += [callback.next_due(self) for callback in self.callbacks]
        if self.progress.reached:
            stops.append(Counts(self.steps))
        self.slice_began = self.steps, stopwatch.now()
        return Counts(min(stop.steps for stop in stops), min(stop.episodes for stop in stops))

    def end_slice(self) -> None:
        """Take stock of what the driver has done since `begin_slice`, and do all that is due."""
        driver, (step, started) = self.driver, self.slice_began
        self._take_stock()
        self.progress.masked = sorted({*self.progress.masked, *driver.masked()})
        self.budget.after_slice(driver, self.steps - step, stopwatch.now() - started)
        if not driver.pending_batches:
            self._do_what_is_due()
        self.saving.run_if_due(self.save)
        status = self.status()
        for callback in self.callbacks:
            callback.on_status(status)

    @property
    def _next_save(self) -> float:
        return next_multiple(self.progress.saved_at, self.config.run.checkpoint_every)

    def _do_what_is_due(self) -> None:
        if self.steps >= self.budget.next_line():
            self._log_training()
        for callback in self.callbacks:
            callback.on_pause(self)
        if self.steps >= self._next_save:
            self.progress.saved_at = self.steps
            self.save()

    def _take_stock(self) -> None:
        for finished in self.driver.finished:
            self.progress.add(finished, self.config.run)
        self.driver.finished.clear()
        means = self.driver.state.metric_sums.means()
        if bad := [name for name, mean in means.items() if not math.isfinite(mean)]:
            raise diverged(self.steps, f"NaN or infinity in {', '.join(bad)}")

    def _log_training(self) -> None:
        agent, driver, state = self.config.agent, self.driver, self.driver.state
        learning = driver.loop.metrics(state)
        if not self.has_advised and (advice := agent.advice(learning)):
            self.has_advised = True
            warn(advice)
        counts = np.array([self.steps, self.episodes, self.budget.share_spent(driver)], float)
        learning |= {k: float(value_at(v, *counts)) for k, v in self.config.schedules().items()}
        driver.packed_state.state = state._replace(metric_sums=state.metric_sums.cleared())
        self.progress.logged_at, line = self.steps, self.progress.take_unlogged()
        self.log(line | {f"learn/{name}": value for name, value in learning.items()})

    def log(self, metrics: dict[str, float]) -> None:
        line = {
            "step": self.steps,
            "seconds": round(self.progress.elapsed, 3),
            "updates": int(self.driver.state.clock.updates),
            "episodes": self.episodes,
            **metrics,
        }
        answers = [callback.on_metrics(line) for callback in self.callbacks]
        self.is_told_to_stop |= any(answers)

    def say(self, text: str) -> None:
        for callback in self.callbacks:
            callback.on_text(text)

    def illustrate(self, actions: np.ndarray) -> None:
        for callback in self.callbacks:
            callback.on_illustration(self.steps, actions, self.driver.state.observer.stack)

    def policy(self) -> Policy:
        return current_policy(self.config, self.driver, self.progress, self.about)

    def status(self) -> Status:
        speed = (self.steps - self.began[0]) / (stopwatch.now() - self.began[1])
        text = f"step {self.steps:,}  {speed:,.0f}/s"
        if self.episodes:
            text += f"  episode {self.episodes:,}"
        if self.progress.recent:
            text += f"  return {np.mean(self.progress.recent):.5g}"
        return Status(self.steps, min(self.budget.share_spent(self.driver), 1), text, self.is_over)

    def save(self) -> None:
        policy, progress, state = self.policy(), self.progress, self.driver.state
        policy.about |= latest_findings(progress, self.steps)
        progress.steps, progress.seconds = self.steps, progress.elapsed
        sizes = (callback.before_save() for callback in self.callbacks)
        progress.log_sizes = {name: size for own in sizes for name, size in own.items()}
        env_facts, env_arrays = self.driver.snapshot()
        facts = {
            "progress": dataclasses.asdict(progress),
            "env": env_facts,
            "arithmetic": self.driver.packed_state.arithmetic,
            "metrics": state.metric_sums.names,
        }
        # The pace is config.toml's to keep.
        state = state._replace(clock=state.clock._replace(pace=None))
        self.folder.save(policy, state, env_arrays, facts)
        if self.config.run.keep_policies:
            self.folder.keep(policy, f"step-{progress.steps:012}")
        for callback in self.callbacks:
            callback.on_save()

    @contextlib.contextmanager
    def saving_on_failure(self) -> Iterator[None]:
        try:
            # Held in reserve, so that the run can be saved if its environment uses up the rest.
            with contextlib.ExitStack() as spare_files:
                for _ in range(SPARE_FILES):
                    spare_files.callback(os.close, os.open(os.devnull, os.O_RDONLY))
                yield
        except Interrupted:
            pass
        except (KeyboardInterrupt, Signalled) as repeated_signal:
            if not (self.interrupted() and came_from_environment(repeated_signal)):
                raise
            self._take_stock()
        except Exception as error:
            try:
                self._rescue()
            finally:
                self._end("failed", str(error))
            raise

    def _rescue(self) -> None:
        """After a failure, save what was learned up to it, unless the failure got into it."""
        self._take_stock()
        if not self.driver.is_sound:
            return
        try:
            self.save()
        except RunFailed as failure:
            warn(f"The run could not be saved, and keeps any earlier checkpoint. {failure}")
        else:
            self.say(f"Saved at step {self.steps:,}.")

    def _end(self, ending: Ending, detail: str = "") -> None:
        status = self.status()
        for callback in self.callbacks:
            callback.on_end(ending, status, detail)
