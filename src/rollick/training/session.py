"""One sitting of a run: advance, log, evaluate and save, until it is over or told to stop."""

import contextlib
import contextvars
import dataclasses
import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from rollick import runtime
from rollick.envs.reader import logged_as
from rollick.errors import RunFailed
from rollick.files import write_atomically
from rollick.policy import file as policy_file
from rollick.policy.policy import Policy
from rollick.policy.team import policy_of
from rollick.results import curve
from rollick.results.notify import Notifier
from rollick.schedules import value_at
from rollick.training import boards, checkpoint, folder
from rollick.training.display import Display, warn
from rollick.training.driver import Driver
from rollick.training.evaluation import EvalOptions, Evaluation, Interrupted
from rollick.training.loop import Purpose, seeds_from
from rollick.training.progress import SHOWINGS, Progress
from rollick.training.setup import Setup
from rollick.training.signals import Signals

Callback = Callable[[dict[str, Any]], bool | None]

# Called whenever the run's folder is whole, by whoever must copy it elsewhere.
AFTER_SAVE = contextvars.ContextVar[Callable[[], None]]("after_save", default=lambda: None)

DIVERGED = "Lower the learning rate or the size of the rewards, or set --max-grad-norm."


class Timer:
    """Due every `seconds`, or less often if what it times would take over 1% of the run."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds or math.inf
        self.next = time.monotonic() + self.seconds

    def run_if_due(self, task: Callable[[], None]) -> None:
        if (started := time.monotonic()) >= self.next:
            task()
            now = time.monotonic()
            self.next = now + max(self.seconds, 100 * (now - started))


@dataclass
class Session:
    setup: Setup
    driver: Driver
    path: Path
    logs: folder.Logs
    display: Display
    signals: Signals
    callbacks: Sequence[Callback]
    progress: Progress
    notifier: Notifier | None
    started: float  # when the run would have begun, had it never paused
    best: float = -math.inf
    told_to_stop: bool = False
    advised: bool = False

    def run(self) -> None:
        options = self.setup.config.run
        saving, drawing = Timer(options.checkpoint_seconds), Timer(10)
        self.pace_from, self.progress.finished = (self.driver.steps, time.monotonic()), False
        try:
            while not self.signals.received and not self.is_over:
                self.driver.advance(*self.next_stop())
                self.attend()
                saving.run_if_due(self.save)
                drawing.run_if_due(self.draw)
                self.display.progress(*self.status())
            if not self.signals.received:
                self.finish()
        except Interrupted:
            pass
        except Exception as error:
            self.notify("failed", str(error))
            self.rescue()
            raise
        self.save()
        self.draw()
        self.notify("finished" if self.progress.finished else "was stopped")

    @property
    def is_over(self) -> bool:
        options, driver = self.setup.config.run, self.driver
        steps, episodes = options.steps or math.inf, options.episodes or math.inf
        spent = driver.steps >= steps or driver.episodes >= episodes
        return not driver.owed and bool(spent or self.progress.reached or self.told_to_stop)

    def next_stop(self) -> tuple[float, float]:
        options, driver = self.setup.config.run, self.driver
        marks = self.progress.marks(options)
        if self.progress.reached:
            return driver.steps, driver.episodes
        waiting = driver.steps >= marks["evaluate"] and not self.may_evaluate
        if waiting:
            del marks["evaluate"]
        # Stopping at each episode's end makes the moment of a decision independent of timing.
        each_episode = waiting or options.stop_at is not None
        episode = min(
            driver.episodes + 1 if each_episode else math.inf, options.episodes or math.inf
        )
        return min(*marks.values(), options.steps or math.inf), episode

    @property
    def may_evaluate(self) -> bool:
        return not self.setup.shares_env or self.driver.is_between_episodes

    def attend(self) -> None:
        self.take_episodes()
        self.check_losses()
        if self.driver.owed:
            return
        marks = self.progress.marks(self.setup.config.run)
        due = {task for task, step in marks.items() if self.driver.steps >= step}
        if "log" in due:
            self.log_training()
        if "evaluate" in due and self.may_evaluate:
            self.evaluate()
        for task in due.intersection(SHOWINGS):
            self.show(task)
        if "save" in due:
            self.progress.saved_at = self.driver.steps
            self.save()

    def finish(self) -> None:
        if self.progress.logged_at < self.driver.steps:
            self.log_training()
        if self.setup.evaluator and self.progress.evaluated_at < self.driver.steps:
            self.evaluate()
        self.progress.finished = True

    def show(self, task: str) -> None:
        options, step = self.setup.config.run, self.driver.steps
        self.progress.shown_at[task] = step
        if task == "notify":
            if not self.is_over:
                self.notify("is running")
            return
        assert self.setup.stage
        video = self.path / folder.VIDEOS / f"step-{step:012}.{options.video_format}"
        self.setup.stage.show(
            self.policy(),
            EvalOptions(episodes=1, seed=options.seed, **options.for_evaluation),
            video if task == "video" else None,
            lambda: self.signals.received is not None,
        )

    def notify(self, news: str, detail: str = "") -> None:
        if self.notifier:
            body = f"{self.path}: {self.status()[1]}\n{detail}".strip()
            self.notifier.send(f"rollick: {self.setup.config.title} {news}", body, self.curve())

    def take_episodes(self) -> None:
        self.progress.seconds = self.seconds
        for finished in self.driver.finished:
            self.progress.add(finished, self.setup.config.run)
        self.driver.finished.clear()

    def learning_means(self) -> dict[str, float]:
        batches, *sums = np.asarray(self.driver.store.state.tally).tolist()
        names = self.setup.loop.metric_names if batches else []
        return {name: total / batches for name, total in zip(names, sums, strict=False)}

    def check_losses(self) -> None:
        bad = [name for name, mean in self.learning_means().items() if not math.isfinite(mean)]
        if bad:
            raise RunFailed(
                f"Learning diverged by step {self.driver.steps:,}: NaN or infinity in "
                f"{', '.join(bad)}. {DIVERGED}"
            )

    def log_training(self) -> None:
        progress, store = self.progress, self.driver.store
        state = store.state
        learning = self.learning_means() | self.setup.loop.experience.report(state.experience)
        learning |= self.setup.config.agent.report(state.agent)
        if not self.advised and (advice := self.setup.config.agent.advice(learning)):
            self.advised = True
            warn(advice)
        counts = np.float64(self.driver.steps), np.float64(self.driver.episodes)
        learning |= {
            k: float(value_at(v, *counts)) for k, v in self.setup.config.schedules().items()
        }
        store.state = state._replace(tally=0 * state.tally)
        progress.logged_at, line = self.driver.steps, progress.take_unlogged()
        self.log(line | {f"learn/{name}": value for name, value in learning.items()})

    def log(self, figures: dict[str, float]) -> None:
        line = {
            "step": self.driver.steps,
            "seconds": round(self.seconds, 3),
            "updates": int(self.driver.store.state.clock.updates),
            "episodes": self.driver.episodes,
            **figures,
        }
        self.logs.write(line)
        for callback in self.callbacks:
            self.told_to_stop |= bool(callback(dict(line)))

    def play(self, policy: Policy, episodes: int, seed: int) -> Evaluation:
        assert self.setup.evaluator
        options = EvalOptions(episodes=episodes, seed=seed, **self.setup.config.run.for_evaluation)
        return self.setup.evaluator(policy, options, lambda: self.signals.received is not None)

    def evaluate(self) -> None:
        options, policy = self.setup.config.run, self.policy()
        seed, other_seed = seeds_from(options.seed)[Purpose.EVALUATE].tolist()
        result = self.play(policy, options.eval_episodes, seed)
        score = policy.about["score"] = result.mean_return
        self.illustrate()
        if options.stop_at is not None and score >= options.stop_at and not self.progress.reached:
            whole = options.eval_episodes >= options.window
            confirmed = result if whole else self.play(policy, options.window, other_seed)
            self.progress.seconds = self.seconds
            self.progress.judge(confirmed.mean_return, "greedy", self.driver.steps, options)
        if score >= self.best:
            self.best = score
            policy_file.save(policy, self.path / policy_file.BEST)
        for goal in options.keep_at:
            kept = self.path / folder.POLICIES / f"score-{goal:g}.safetensors"
            if score >= goal and not kept.exists():
                policy_file.save(policy, kept)
        self.progress.evaluated_at = self.driver.steps
        if self.setup.shares_env and not self.is_over:
            self.driver.begin()
        cut = (
            f", {result.cut} cut at {max(result.lengths):,} steps (--eval-max-steps)"
            if result.cut
            else ""
        )
        self.display.say(
            f"step {self.driver.steps:>11,}  {self.seconds:6.1f} s  evaluation {score:.6g} "
            f"+- {np.std(result.returns):.3g}{cut}"
        )
        self.log(
            {
                "eval/return": score,
                "eval/return_std": float(np.std(result.returns)),
                "eval/length": float(np.mean(result.lengths)),
                **{logged_as("eval", name): mean for name, mean in result.means().items()},
            }
        )

    def illustrate(self) -> None:
        assert self.setup.evaluator
        actions = np.vstack(self.setup.evaluator.actions)
        pictures = self.setup.protocol.observations.pictures
        frames = boards.frames(self.driver.store.state.stack, pictures)
        self.logs.show(self.driver.steps, [*boards.histograms(actions), *frames])

    def policy(self) -> Policy:
        config, protocol = self.setup.config, self.setup.protocol
        model = self.setup.loop.model(state := self.driver.store.state)
        for name, array in checkpoint.named(model).items():
            if not np.isfinite(array).all():
                raise RunFailed(
                    f"Learning diverged by step {self.driver.steps:,}: {name} is not finite. "
                    f"{DIVERGED}"
                )
        about = {
            "algorithm": config.algorithm.rpartition(":")[2],
            "env": config.source.label,
            "step": self.driver.steps,
            # A team's frames have a mask whether or not its environment gave one.
            **({} if state.stack.mask is None or protocol.is_team else {"masked": True}),
        }
        return policy_of(model, protocol.observations, protocol.actions, config.env, about)

    def save(self) -> None:
        policy, progress = self.policy(), self.progress
        progress.steps, progress.seconds = self.driver.steps, self.seconds
        progress.log_sizes = self.logs.sync()
        env_facts, env_arrays = self.driver.snapshot()
        facts = {
            "progress": dataclasses.asdict(progress),
            "env": env_facts,
            "arithmetic": runtime.arithmetic(),
        }
        checkpoint.save(self.path / folder.CHECKPOINT, self.driver.store.state, env_arrays, facts)
        policy_file.save(policy, self.path / policy_file.LATEST)
        if self.setup.config.run.keep_policies:
            policy_file.save(
                policy, self.path / folder.POLICIES / f"step-{progress.steps:012}.safetensors"
            )
        AFTER_SAVE.get()()

    def rescue(self) -> None:
        """After a failure, save what was learned up to it, unless the failure got into it."""
        self.take_episodes()
        self.check_losses()
        if self.driver.is_sound:
            with contextlib.suppress(RunFailed):
                self.save()
                self.display.say(f"Saved at step {self.driver.steps:,}.")

    def draw(self) -> None:
        write_atomically(self.path / folder.CURVE, self.curve())

    def curve(self) -> bytes:
        return curve.draw(folder.read_metrics(self.path), self.setup.config.title)

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.started

    def status(self) -> tuple[float, str]:
        options, driver, recent = self.setup.config.run, self.driver, self.progress.recent
        fraction = max(
            driver.steps / (options.steps or math.inf),
            driver.episodes / (options.episodes or math.inf),
        )
        speed = (driver.steps - self.pace_from[0]) / (time.monotonic() - self.pace_from[1])
        text = f"step {driver.steps:,}  {speed:,.0f}/s  episode {driver.episodes:,}"
        return min(fraction, 1), text + (f"  return {np.mean(recent):.5g}" if recent else "")
