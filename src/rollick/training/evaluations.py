"""Scoring a run's policies as it goes, keeping the best, and scoring that one afresh at the end.

The highest of several noisy scores is too high, since luck helped to make it the highest. So the
episodes that select a policy never give the score that is reported for it.
"""

import contextlib
import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterator

import numpy as np

from rollick.callbacks.base import Callback, Counts, RunView
from rollick.envs.episodes import logged_as
from rollick.errors import warn
from rollick.evaluation.evaluate import EvalOptions, Evaluation, Evaluator, Interrupted
from rollick.loop.drivers.base import Driver
from rollick.loop.state import Purpose, seeds_from
from rollick.policy import file as policy_file
from rollick.policy.file import BEST, OVER_LIMIT
from rollick.policy.policy import Policy
from rollick.spaces.info import EnvInfo
from rollick.storage import stopwatch
from rollick.storage.folder import RunFolder
from rollick.storage.progress import EVALUATION
from rollick.training.against_base import AGAINST_BASE, compare_with_base
from rollick.training.budget import Allowance, Budget
from rollick.training.build import Built
from rollick.training.limits import WithinLimits
from rollick.training.objective import Objective
from rollick.training.rating import Rating, hides_nothing

FIGURES = "score", "return", "episodes", "distinct_episodes", "costs", "training_return"
ONE_HISTORY = (
    "All {} evaluation episodes were the same one, whatever the seed. A policy can learn one "
    "history by heart, so its score there says nothing of any other. If the environment replays "
    "data, draw each episode's start from the seed, and keep some data apart with --eval-env-args."
)


class Evaluations(Callback):
    def __init__(
        self,
        built: Built,
        info: EnvInfo,
        driver: Driver,
        budget: Budget,
        folder: RunFolder,
        interrupted: Callable[[], bool],
    ) -> None:
        assert built.evaluator
        self.evaluator, self.on_training_split = built.evaluator, built.on_training_split
        self.config, self.options, self.progress = built.config, built.config.run, built.progress
        self.driver, self.budget, self.folder, self.interrupted = (
            driver,
            budget,
            folder,
            interrupted,
        )
        self.shares_env = built.shares_env  # with training, so it waits for an episode's end
        self.objective = self._objective(info)
        self.best = folder.best_score(may_have_none=bool(self.config.env.limit))
        # The result of the run's first evaluation, for as long as no other has competed with it.
        self.unrivalled: Evaluation | None = None
        self.has_warned = False
        seeds = seeds_from(self.options.seed)[Purpose.EVALUATE].tolist()
        self.selecting_seed, self.confirming_seed = seeds
        self.fresh_seed = int(np.random.SeedSequence(seeds).generate_state(1)[0])
        for evaluator in filter(None, (self.evaluator, self.on_training_split)):
            evaluator.on_steps = functools.partial(self.progress.count_steps, EVALUATION)

    def _objective(self, info: EnvInfo) -> Objective:
        if Rating.suits(self.config, self.evaluator):
            prefers_last = not hides_nothing(info)
            return Rating(self.config, self.evaluator, self.folder, self._is_late, prefers_last)
        if limits := self.config.env.limits:
            return WithinLimits(limits, self.options.window)
        return Objective()

    def next_due(self, run: RunView) -> Counts:
        step = self.budget.next_evaluation()
        return (
            Counts(episodes=run.episodes + 1)
            if run.steps >= step and self._must_wait
            else Counts(step)
        )

    def on_pause(self, run: RunView) -> None:
        if run.steps >= self.budget.next_evaluation() and not self._must_wait:
            self._evaluate(run)

    def on_finish(self, run: RunView) -> None:
        progress = self.progress
        was_put_off = self.budget.cap and progress.evaluation.get("step") != run.steps
        if progress.evaluated_at < run.steps or progress.is_best_stale or was_put_off:
            self._evaluate(run)
        self._score_best(self.budget.allow_evaluation(run.steps, 1, can_be_skipped=False))

    @property
    def _must_wait(self) -> bool:
        return self.shares_env and not self.driver.is_between_episodes

    def _evaluate(self, run: RunView) -> None:
        # After a choice among several policies, the one that was chosen is scored afresh.
        still_to_come = 0 if not run.is_over else 2 if self.progress.evaluation else 1
        allowance = self.budget.allow_evaluation(run.steps, still_to_come, not self.shares_env)
        result, started = None, stopwatch.now()
        if not allowance.is_empty:
            with self._within(allowance):
                result = self._select(run.policy())
            if self.shares_env and not (still_to_come or run.is_over):
                self.driver.begin()
        self.progress.evaluated_at = run.steps
        self.budget.after_evaluation(stopwatch.now() - started, result is not None)
        if result:
            run.illustrate(self.actions)
            run.say(f"step {run.steps:>11,}  {self.progress.elapsed:6.1f} s  {in_words(result)}")
            run.log(metrics_of(result))

    @contextlib.contextmanager
    def _within(self, allowance: Allowance) -> Iterator[None]:
        self.deadline, self.quota = stopwatch.now() + allowance.seconds, allowance.quota
        try:
            yield
        except Interrupted as reason:
            if self.interrupted():
                raise
            warn(
                str(reason) or "An evaluation was given up, to end on time. Lower --eval-episodes."
            )

    def _select(self, policy: Policy) -> Evaluation:
        """Score a policy on the run's fixed episodes, and keep it if it is the best so far."""
        options, progress, objective = self.options, self.progress, self.objective
        self._rescore_stale_best()
        is_first = not progress.evaluation and self.best == -math.inf
        result = self._play(policy, options.eval_episodes, self.selecting_seed)
        self.actions = np.vstack(self.evaluator.actions)
        self._warn_of_one_history(result)
        result = self._with_gap(policy, result, self.selecting_seed)
        result = evidence = objective.for_selection(policy, result, self.selecting_seed)
        figures = policy.about["selection"] = self._figures(result)
        is_better = objective.score(result) >= self.best
        if is_better and not objective.flaw(result):
            evidence = self._confirmed(policy, result, self.confirming_seed)
        if not (flaw := objective.flaw(evidence)):
            # The policy that ends a run by reaching its goal is the one that the run must give.
            if self._reaches_goal(policy, result) or is_better:
                self.best = objective.score(result)
                self.folder.save_best(policy)
            for goal in options.keep_at:
                if result.mean_return >= goal:
                    self.folder.keep(policy, f"score-{goal:g}", replace=False)
        self.unrivalled = evidence if is_first and not progress.reached else None
        progress.evaluation = {"step": policy.about["step"], **figures}
        if flaw:
            progress.evaluation[OVER_LIMIT] = f"its last evaluation had {flaw}"
        return result

    def consider(self, policy: Policy, step: int) -> float | None:
        """Score another run's policy on the episodes that select, and keep it if it is the best."""
        with self._within(self.budget.allow_evaluation(step, 1, can_be_skipped=False)):
            self._rescore_stale_best()
            result = self._play(policy, self.options.eval_episodes, self.selecting_seed)
            if result.mean_return > self.best:
                self._keep_rescored(policy, result)
            return result.mean_return
        return None

    def _keep_rescored(self, policy: Policy, result: Evaluation) -> None:
        policy.about = {k: x for k, x in policy.about.items() if k not in (*FIGURES, OVER_LIMIT)}
        policy.about["selection"], self.best = self._figures(result), result.mean_return
        self.unrivalled = None
        self.folder.save_best(policy)

    def _score_best(self, allowance: Allowance) -> None:
        """Play the best policy on episodes that did not select it, and store those figures."""
        policy, result = self._load_best(), self.unrivalled
        if policy is None or "return" in policy.about:
            return
        if result is None and not allowance.is_empty:
            with self._within(allowance):
                first = self._play(policy, self.options.eval_episodes, self.fresh_seed)
                result = self._confirmed(policy, first, self.fresh_seed)
                result = self._with_gap(policy, result, self.fresh_seed)
        if result is None:
            return
        policy.about |= self._figures(self.objective.for_report(result))
        if self.config.env.base:
            seed = self.selecting_seed if result is self.unrivalled else self.fresh_seed
            play = functools.partial(self._play, episodes=self.options.eval_episodes, seed=seed)
            with self._within(allowance._replace(quota=self.quota)):
                policy.about[AGAINST_BASE] = compare_with_base(policy, result, play)
        if flaw := self.objective.flaw(result, clearly=True):
            policy.about[OVER_LIMIT] = f"on fresh episodes its best had {flaw}"
        self.folder.save_best(policy)

    def _load_best(self) -> Policy | None:
        path = self.folder.path / BEST
        return policy_file.load(path, **self.config.own_code) if path.exists() else None

    def _rescore_stale_best(self) -> None:
        """After a change to how evaluations are played, an old score is no guide."""
        if self.progress.is_best_stale and (old := self._load_best()):
            result = None
            # A single instance has no steps to spare for this.
            if self.objective.can_rescore and not self.quota:
                result = self._play(old, self.options.eval_episodes, self.selecting_seed)
            if result and not self.objective.flaw(result):
                self._keep_rescored(old, result)
            else:
                self.best = -math.inf
                self.folder.retire_best()
        self.progress.is_best_stale = False

    def _reaches_goal(self, policy: Policy, result: Evaluation) -> bool:
        options, progress = self.options, self.progress
        if options.stop_at is None or result.mean_return < options.stop_at or progress.reached:
            return False
        if len(result.returns) < options.window:
            if self.quota:
                return False
            result = self._play(policy, options.window, self.confirming_seed)
        if not self.objective.flaw(result):
            progress.judge(result.mean_return, "greedy", policy.about["step"], options)
        return bool(progress.reached)

    def _confirmed(self, policy: Policy, result: Evaluation, seed: int) -> Evaluation:
        seeds = itertools.count(seed + 1)

        def play_more(episodes: int) -> Evaluation | None:
            try:
                return None if self.quota else self._play(policy, episodes, next(seeds))
            except Interrupted:
                if self.interrupted():
                    raise
                return None

        confirmed = self.objective.confirm(result, play_more)
        return dataclasses.replace(confirmed, training_return=result.training_return)

    def _with_gap(self, policy: Policy, result: Evaluation, seed: int) -> Evaluation:
        if self.on_training_split is None:
            return result
        own = self._play(policy, self.options.eval_episodes, seed, self.on_training_split)
        return dataclasses.replace(result, training_return=own.mean_return)

    def _warn_of_one_history(self, result: Evaluation) -> None:
        has_split = self.options.eval_env_args or self.options.eval_env is not None
        if result.is_one_history and not (self.has_warned or has_split):
            self.has_warned = True
            # A known task that has no chance in it is meant to be learned by heart.
            if not self.config.factory.is_harmless:
                warn(ONE_HISTORY.format(len(result.returns)))

    def _play(
        self, policy: Policy, episodes: int, seed: int, evaluator: Evaluator | None = None
    ) -> Evaluation:
        options = EvalOptions(episodes=episodes, seed=seed, **self.options.for_evaluation)
        if not self.quota:
            return (evaluator or self.evaluator)(policy, options, self._is_late)
        most = min(filter(None, (options.max_steps, self.quota.max_steps)))
        options = dataclasses.replace(options, episodes=self.quota.episodes, max_steps=most)
        result = self.evaluator(policy, options, self._is_late)
        # An episode that just fills its quota, as those of training did, has not been cut.
        is_whole = most == self.progress.longest_episode
        return dataclasses.replace(result, cut=0) if is_whole else result

    def _is_late(self) -> bool:
        return self.interrupted() or stopwatch.now() > self.deadline

    def _figures(self, result: Evaluation) -> dict[str, object]:
        """Give what a policy's file holds of an evaluation."""
        values = (
            self.objective.score(result),
            result.mean_return,
            len(result.returns),
            result.distinct_episodes,
            result.costs or None,
            result.training_return,
        )
        return {name: x for name, x in zip(FIGURES, values, strict=True) if x is not None}


def metrics_of(result: Evaluation) -> dict[str, float]:
    metrics = {"eval/return": result.mean_return, "eval/return_std": float(np.std(result.returns))}
    if result.rating is not None:
        metrics["eval/rating"] = result.rating
    if result.training_return is not None:
        metrics["eval/training_return"] = result.training_return
        metrics["eval/gap"] = result.training_return - result.mean_return
    metrics["eval/length"] = float(np.mean(result.lengths))
    return metrics | {logged_as("eval", name): mean for name, mean in result.means().items()}


def in_words(result: Evaluation) -> str:
    text = f"evaluation {result.mean_return:.6g} +- {np.std(result.returns):.3g}"
    if result.training_return is not None:
        text += f", and {result.training_return:.6g} on the training split"
    if result.rating is not None:
        text += f", rated {result.rating:.0f}"
    if result.cut:
        text += f", {result.cut} cut at {max(result.lengths):,} steps (--eval-max-steps)"
    return "; ".join([text, *result.costs_in_words()])
