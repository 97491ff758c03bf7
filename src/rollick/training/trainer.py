"""Seeing a run through: advance, log, evaluate and save, until it is over or told to stop."""

import contextlib
import dataclasses
import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rollick.config import file as config_file
from rollick.config.config import Config
from rollick.envs.rehearsal import STEPS_FOR_A_COST
from rollick.errors import RunFailed, warn
from rollick.evaluation.evaluate import Interrupted
from rollick.loggers.base import Ending, Logger, Status
from rollick.loggers.timer import Timer
from rollick.maths.trees import named
from rollick.policy.file import OVER_LIMIT
from rollick.policy.policy import Policy
from rollick.policy.team import policy_of
from rollick.schedules import value_at
from rollick.storage import stopwatch
from rollick.storage.folder import RunFolder
from rollick.storage.progress import Progress
from rollick.training.drivers.base import Driver
from rollick.training.evaluations import Evaluations, in_words, metrics_of
from rollick.training.pacing import Pacer
from rollick.training.signals import Signalled
from rollick.training.step_cap import Room, StepCap
from rollick.training.watchdog import came_from_environment

DIVERGED = "Lower the learning rate or the size of the rewards, or set --max-grad-norm."
SPARE_FILES = 16


@contextlib.contextmanager
def _files_in_reserve() -> Iterator[None]:
    """Hold some descriptors, so that a run can be saved if its environment uses up the rest."""
    with contextlib.ExitStack() as held:
        for _ in range(SPARE_FILES):
            held.callback(os.close, os.open(os.devnull, os.O_RDONLY))
        yield


@dataclass
class Trainer:
    config: Config
    progress: Progress
    driver: Driver
    folder: RunFolder
    evaluations: Evaluations | None
    loggers: Sequence[Logger]
    # What to do for each of `progress.SHOWINGS` when it is due.
    showings: Mapping[str, Callable[[Policy, Status], Any]]
    pacer: Pacer | None = None  # of a timed run
    cap: StepCap | None = None  # of a run on a single instance
    about: dict[str, Any] = field(default_factory=dict, init=False)  # more for its policies to hold
    told_to_stop: bool = field(default=False, init=False)
    paced_at: int = field(default=-1, init=False)  # when the clock was last given its stretch
    advised: bool = field(default=False, init=False)

    def run(self, interrupted: Callable[[], bool]) -> None:
        saving = Timer(self.config.run.checkpoint_seconds)
        self.pace_from, self.progress.finished = (self.driver.steps, stopwatch.now()), False
        try:
            with _files_in_reserve():
                while not interrupted() and not self.is_over:
                    self.keep_pace()
                    self.advance()
                    self.do_what_is_due()
                    saving.run_if_due(self.save)
                    self.tell("tick", self.status())
                if not interrupted():
                    self.finish()
        except Interrupted:
            pass
        except (KeyboardInterrupt, Signalled) as repeated_signal:
            if not (interrupted() and came_from_environment(repeated_signal)):
                raise
            self.take_stock()
        except Exception as error:
            try:
                self.rescue()
            finally:
                self.end("failed", str(error))
            raise
        self.save()
        self.end("finished" if self.progress.finished else "was stopped")

    def do_what_is_due(self) -> None:
        if self.should("log"):
            self.log_training()
        if self.should("evaluate") and self.may_evaluate:
            self.evaluate()
        for task in filter(self.should, self.showings):
            self.progress.shown_at[task] = self.driver.steps
            self.showings[task](self.policy(), self.status())
        if self.should("save"):
            self.progress.saved_at = self.driver.steps
            self.save()

    def marks(self) -> dict[str, float]:
        """The step at which each periodic task is next due."""
        options, progress, pacer = self.config.run, self.progress, self.pacer
        marks = progress.marks(options)
        if pacer:
            marks["pace"] = pacer.stretch(self.paced_at)[1][0]
            if options.log_every is None:
                marks["log"] = pacer.next_line(progress.logged_at)
            if options.eval_every is None:
                marks["evaluate"] = pacer.next_evaluation(progress.evaluated_at)
        return marks

    def should(self, task: str) -> bool:
        is_due = self.driver.steps >= self.marks()[task]
        return is_due and not self.driver.pending_batches

    @property
    def may_evaluate(self) -> bool:
        if self.evaluations is None:
            return False
        return not self.evaluations.shares_env or self.driver.is_between_episodes

    @property
    def last_step(self) -> float:
        steps = self.config.run.steps or math.inf
        # The environments of a vector step together, so the last round must fit whole.
        return (
            min(steps, self.cap.training_limit() - self.config.run.num_envs + 1)
            if self.cap
            else steps
        )

    @property
    def is_over(self) -> bool:
        driver, episodes = self.driver, self.config.run.episodes or math.inf
        spent = driver.steps >= self.last_step or driver.episodes >= episodes
        return not driver.pending_batches and bool(
            spent or self.progress.reached or self.told_to_stop
        )

    def advance(self) -> None:
        step, started = self.driver.steps, stopwatch.now()
        self.driver.advance(*self.next_stop())
        self.take_stock()
        self.progress.masked = sorted({*self.progress.masked, *self.driver.masked()})
        if self.driver.steps >= STEPS_FOR_A_COST:
            self.check_costs_were_seen()
        if self.pacer:
            self.pacer.note(self.driver.steps - step, stopwatch.now() - started)
            if self.pacer.is_late(self.progress.elapsed) and not self.driver.pending_batches:
                self.pacer.close()
                self.write_pace(self.driver.steps)

    def check_costs_were_seen(self) -> None:
        """Look for a misspelt cost here, if no random steps could be spared to do so beforehand."""
        if self.progress.unseen_costs and self.driver.episodes:
            raise RunFailed(
                f"--limit needs a number info[{self.progress.unseen_costs[0]!r}], and the "
                f"environment gave none in {self.driver.steps:,} steps. Check its spelling. Where "
                "there is no cost, give 0."
            )

    def keep_pace(self) -> None:
        """At the end of a stretch, plan the next and hand it to the schedules."""
        pacer, driver = self.pacer, self.driver
        if pacer is None or (self.paced_at >= 0 and not self.should("pace")):
            return
        if not driver.pending_batches and pacer.needs_plan(driver.steps):
            pacer.plan(driver.steps, self.progress.elapsed)
        self.write_pace(pacer.points[-1][0] if pacer.is_whole and pacer.seconds else None)
        # Batches that are still pending belong to the stretch that made them due.
        self.paced_at = driver.steps - self.config.run.num_envs * bool(driver.pending_batches)
        state = driver.state
        driver.packed_state.state = state._replace(
            clock=state.clock._replace(pace=pacer.line(self.paced_at))
        )

    def write_pace(self, steps: int | None) -> None:
        assert self.pacer
        run = self.config.run
        run = dataclasses.replace(run, pace=self.pacer.pace, steps=steps or run.steps)
        if run != self.config.run:
            self.config = dataclasses.replace(self.config, run=run)
            config_file.write(self.config, self.folder.path)

    def next_stop(self) -> tuple[float, float]:
        """The step and the episode at which something is next due."""
        options, driver = self.config.run, self.driver
        marks = self.marks()
        if self.progress.reached:
            return driver.steps, driver.episodes
        waiting = driver.steps >= marks["evaluate"] and not self.may_evaluate
        if waiting:
            del marks["evaluate"]
        # Stopping at each episode's end makes the moment of a decision independent of timing.
        each_episode = waiting or self.cap or options.training_goal is not None
        episode = min(
            driver.episodes + 1 if each_episode else math.inf, options.episodes or math.inf
        )
        return min(*marks.values(), self.last_step), episode

    def take_stock(self) -> None:
        for finished in self.driver.finished:
            self.progress.add(finished, self.config.run)
        self.driver.finished.clear()
        means = self.driver.state.metric_sums.means()
        if bad := [name for name, mean in means.items() if not math.isfinite(mean)]:
            raise self.diverged(f"NaN or infinity in {', '.join(bad)}")

    def diverged(self, sign: str) -> RunFailed:
        return RunFailed(f"Learning diverged by step {self.driver.steps:,}: {sign}. {DIVERGED}")

    def log_training(self) -> None:
        agent, driver, state = self.config.agent, self.driver, self.driver.state
        learning = state.metric_sums.means() | driver.loop.buffer.report(state.buffer)
        learning |= agent.report(state.agent)
        if state.lagrangian:
            learning |= state.lagrangian.report([*self.config.env.limits])
        if not self.advised and (advice := agent.advice(learning)):
            self.advised = True
            warn(advice)
        counts = np.array([driver.steps, driver.episodes, self.spent], float)
        learning |= {k: float(value_at(v, *counts)) for k, v in self.config.schedules().items()}
        driver.packed_state.state = state._replace(metric_sums=state.metric_sums.cleared())
        self.progress.logged_at, line = driver.steps, self.progress.take_unlogged()
        self.log(line | {f"learn/{name}": value for name, value in learning.items()})

    def log(self, figures: dict[str, float]) -> None:
        line = {
            "step": self.driver.steps,
            "seconds": round(self.progress.elapsed, 3),
            "updates": int(self.driver.state.clock.updates),
            "episodes": self.driver.episodes,
            **figures,
        }
        self.told_to_stop |= any(self.tell("write", line))

    def evaluate(self) -> None:
        assert self.evaluations
        step, started = self.driver.steps, stopwatch.now()
        room, is_last = self.room_to_evaluate(), self.is_over
        result = self.evaluations.evaluate(self.policy(), self.time_to_evaluate(), room)
        if self.pacer and result:
            # The last policy is still to be evaluated, and then the best one.
            self.pacer.reserve = 1 + min(2 * (stopwatch.now() - started), self.evaluation_limit)
        has_played = room is None or room.episodes
        if self.evaluations.shares_env and has_played and not (is_last or self.is_over):
            self.driver.begin()
        if result is None:
            return
        self.tell("illustrate", step, self.evaluations.actions, self.driver.state.observer.stack)
        self.tell("say", f"step {step:>11,}  {self.progress.elapsed:6.1f} s  {in_words(result)}")
        self.log(metrics_of(result))

    def room_to_evaluate(self, is_afresh: bool = False) -> Room | None:
        cap, step = self.cap, self.driver.steps
        if not (cap and cap.is_evaluated):
            return None
        if not self.is_over:
            return cap.room_on_the_way(step)
        has_a_choice = bool(self.progress.evaluation) and not is_afresh
        return cap.room_at_the_end(step, 2 if has_a_choice else 1)

    @property
    def evaluation_limit(self) -> float:
        return 0.1 * self.pacer.seconds if self.pacer and self.pacer.seconds else math.inf

    def time_to_evaluate(self) -> float:
        """In a timed run, evaluations take about a sixth of the time at most, but for the last."""
        pacer, evaluations, elapsed = self.pacer, self.evaluations, self.progress.elapsed
        if not (pacer and pacer.seconds and evaluations):
            return math.inf
        left = pacer.seconds + pacer.slack / 2 - elapsed
        if self.is_over or evaluations.shares_env:
            return left
        return 0 if evaluations.seconds > elapsed / 6 else min(left, self.evaluation_limit + 5)

    def finish(self) -> None:
        if self.progress.logged_at < self.driver.steps:
            self.log_training()
        self.check_costs_were_seen()
        if evaluations := self.evaluations:
            is_evaluated = self.progress.evaluation.get("step") == self.driver.steps
            is_due = self.progress.evaluated_at < self.driver.steps or self.progress.is_best_stale
            if is_due or (self.cap and not is_evaluated):
                self.evaluate()
            evaluations.score_best(self.time_to_evaluate(), self.room_to_evaluate(True))
        self.progress.finished = True

    def policy(self) -> Policy:
        config, state = self.config, self.driver.state
        model = self.driver.loop.model(state)
        for name, array in named(model).items():
            if not np.isfinite(array).all():
                raise self.diverged(f"{name} is not finite")
        # These frames have a mask whether or not the environment gave one.
        is_simultaneous = config.seating and not config.seating.codec.takes_turns
        is_made = config.codec.is_team or config.codec.pointing or is_simultaneous
        masked = self.progress.masked if is_made else state.observer.stack.mask is not None
        about = {
            "algorithm": config.algorithm.rpartition(":")[2],
            "env": config.factory.label,
            "step": self.driver.steps,
            **self.about,
            **({"masked": masked if config.codec.is_team else True} if masked else {}),
            **({"searches": True} if "game" in config.agent.accepts else {}),
        }
        return policy_of(model, config.codec.observations, config.codec.actions, config.env, about)

    def save(self) -> None:
        policy, progress, state = self.policy(), self.progress, self.driver.state
        if progress.evaluation.get("step") == self.driver.steps:
            policy.about |= progress.evaluation
        elif OVER_LIMIT in progress.evaluation:
            policy.about[OVER_LIMIT] = progress.evaluation[OVER_LIMIT]
        progress.steps, progress.seconds = self.driver.steps, progress.elapsed
        progress.log_sizes = {k: x for sizes in self.tell("sync") for k, x in sizes.items()}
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
        self.tell("saved")

    def rescue(self) -> None:
        """After a failure, save what was learned up to it, unless the failure got into it."""
        self.take_stock()
        if not self.driver.is_sound:
            return
        try:
            self.save()
        except RunFailed as failure:
            warn(f"The run could not be saved, and keeps any earlier checkpoint. {failure}")
        else:
            self.tell("say", f"Saved at step {self.driver.steps:,}.")

    def end(self, ending: Ending, detail: str = "") -> None:
        self.tell("ended", ending, self.status(), detail)

    def tell(self, event: str, *arguments: Any) -> list[Any]:
        """Call this method of every logger."""
        return [getattr(logger, event)(*arguments) for logger in self.loggers]

    @property
    def spent(self) -> float:
        """The share of the budget."""
        options, driver = self.config.run, self.driver
        return max(
            self.pacer.spent(driver.steps) if self.pacer else 0,
            0 if self.pacer else driver.steps / max(self.last_step, 1),
            driver.episodes / (options.episodes or math.inf),
        )

    def status(self) -> Status:
        driver, recent = self.driver, self.progress.recent
        speed = (driver.steps - self.pace_from[0]) / (stopwatch.now() - self.pace_from[1])
        text = f"step {driver.steps:,}  {speed:,.0f}/s"
        text += "" if self.config.is_offline else f"  episode {driver.episodes:,}"
        text += f"  return {np.mean(recent):.5g}" if recent else ""
        return Status(driver.steps, min(self.spent, 1), text, self.is_over)
