"""Scoring a run's policies as it goes, keeping the best, and scoring that one afresh at the end.

The highest of several noisy scores is too high, since luck helped to make it the highest. So the
episodes that select a policy never give the score that is reported for it.
"""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from rollick.config.config import Config
from rollick.envs.episodes import COST, is_within, logged_as
from rollick.errors import warn
from rollick.evaluation.evaluate import EvalOptions, Evaluation, Evaluator, Interrupted
from rollick.policy import file as policy_file
from rollick.policy.file import BEST, OVER_LIMIT
from rollick.policy.policy import Policy
from rollick.storage import stopwatch
from rollick.storage.folder import RunFolder
from rollick.storage.progress import Progress
from rollick.training.ladder import Ladder
from rollick.training.state import Purpose, seeds_from
from rollick.training.step_cap import Room

ONE_HISTORY = (
    "All {} evaluation episodes were the same one, whatever the seed. A policy can learn one "
    "history by heart, so its score there says nothing of any other. If the environment replays "
    "data, draw each episode's start from the seed, and keep some data apart with --eval-env-args."
)


@dataclass
class Evaluations:
    evaluator: Evaluator
    config: Config
    folder: RunFolder
    progress: Progress
    interrupted: Callable[[], bool]
    shares_env: bool  # with training, so it waits for an episode's end
    ladder: Ladder | None  # in self-play, whose best policy is the best rated
    on_training_split: Evaluator | None  # if the `evaluator` has a validation split
    seconds: float = field(default=0.0, init=False)  # spent on them so far
    # The result of the run's first evaluation, for as long as no other has competed with it.
    unrivalled: Evaluation | None = field(default=None, init=False)
    has_warned: bool = field(default=False, init=False)

    def __post_init__(self) -> None:
        self.options, self.network = self.config.run, self.config.agent.network
        self.best = self.folder.best_score(self.network, bool(self.config.env.limit))
        seeds = seeds_from(self.options.seed)[Purpose.EVALUATE].tolist()
        self.selecting_seed, self.confirming_seed = seeds
        self.fresh_seed = int(np.random.SeedSequence(seeds).generate_state(1)[0])

    def evaluate(self, policy: Policy, seconds: float, room: Room | None) -> Evaluation | None:
        """Score and perhaps keep it. Return None if there is no time or no room for that."""
        result = None
        if seconds > 0 and (room is None or room.episodes):
            with self._within(seconds, room):
                result = self._select(policy)
        self.progress.evaluated_at = policy.about["step"]
        return result

    def score_best(self, seconds: float, room: Room | None) -> None:
        """Play the best policy on episodes that did not select it, and store those figures."""
        if not (self.folder.path / BEST).exists():
            return
        policy = policy_file.load(self.folder.path / BEST, network=self.network)
        if "return" in policy.about:
            return
        result = self.unrivalled
        if result is None and seconds > 0 and (room is None or room.episodes):
            with self._within(seconds, room):
                first = self._play(policy, self.options.eval_episodes, self.fresh_seed)
                result = self._with_gap(policy, first, self.fresh_seed)
                result = self._until_limits_are_clear(policy, result, self.fresh_seed)
        if result is None:
            return
        if self.ladder:
            result = dataclasses.replace(result, rating=self.ladder.rating_alone(result))
        policy.about |= _figures(result)
        if excess := _excess(result, clearly=True):
            policy.about[OVER_LIMIT] = f"on fresh episodes its best had {excess}"
        self.folder.save_best(policy)

    @contextlib.contextmanager
    def _within(self, seconds: float, room: Room | None) -> Iterator[None]:
        started = stopwatch.now()
        self.deadline, self.room = started + seconds, room
        try:
            yield
        except Interrupted:
            if self.interrupted():
                raise
            warn("An evaluation was given up, to end on time. Lower --eval-episodes.")
        finally:
            self.seconds += stopwatch.now() - started

    def _select(self, policy: Policy) -> Evaluation:
        options, progress, seed = self.options, self.progress, self.selecting_seed
        self._rescore_stale_best()
        result = self._play(policy, options.eval_episodes, seed)
        self.actions = np.vstack(self.evaluator.actions)
        self._warn_of_one_history(result)
        result = self._with_gap(policy, result, seed)
        if self.ladder:
            rating = self.ladder.rating(policy, result, seed, self._is_late)
            result = dataclasses.replace(result, rating=rating)
        figures = policy.about["selection"] = _figures(result)
        is_better, evidence = figures["score"] >= self.best, result
        if is_better and result.keeps_limits:
            evidence = self._until_limits_are_clear(policy, result, self.confirming_seed)
        if evidence.keeps_limits:
            # The policy that ends a run by reaching its goal is the one that the run must give.
            if self._reaches_goal(policy, result) or is_better:
                self.best = figures["score"]
                self.folder.save_best(policy)
            for goal in options.keep_at:
                if result.mean_return >= goal:
                    self.folder.keep(policy, f"score-{goal:g}", replace=False)
        is_first = not (progress.evaluated_at or progress.reached)
        self.unrivalled = evidence if is_first else None
        progress.evaluation = {"step": policy.about["step"], **figures}
        if excess := _excess(evidence, clearly=False):
            progress.evaluation[OVER_LIMIT] = f"its last evaluation had {excess}"
        return result

    def _rescore_stale_best(self) -> None:
        """After a change to how evaluations are played, an old score is no guide."""
        path = self.folder.path / BEST
        if self.progress.is_best_stale and path.exists():
            old = policy_file.load(path, network=self.network)
            kept = {k: x for k, x in old.about.items() if k not in (*FIGURES, OVER_LIMIT)}
            # A rating rests on the games before it, and a single instance has no steps to spare.
            result = None
            if not (self.ladder or self.room):
                result = self._play(old, self.options.eval_episodes, self.selecting_seed)
            self.best = result.mean_return if result and result.keeps_limits else -math.inf
            if result and result.keeps_limits:
                old.about = kept | {"selection": _figures(result)}
                self.folder.save_best(old)
            else:
                self.folder.retire_best()
        self.progress.is_best_stale = False

    def _reaches_goal(self, policy: Policy, result: Evaluation) -> bool:
        options, progress = self.options, self.progress
        if options.stop_at is None or result.mean_return < options.stop_at or progress.reached:
            return False
        if len(result.returns) < options.window:
            if self.room:
                return False
            result = self._play(policy, options.window, self.confirming_seed)
        if result.keeps_limits:
            progress.judge(result.mean_return, "greedy", policy.about["step"], options)
        return bool(progress.reached)

    def _until_limits_are_clear(self, policy: Policy, result: Evaluation, seed: int) -> Evaluation:
        """Double the episodes, up to a window of them, while a cost may lie on either side."""
        while not self.room and len(result.returns) < self.options.window and _is_in_doubt(result):
            count = len(result.returns)
            try:
                more = self._play(policy, min(count, self.options.window - count), seed + count)
            except Interrupted:
                if self.interrupted():
                    raise
                break
            whole = Evaluation.concatenate([result, more])
            result = dataclasses.replace(whole, training_return=result.training_return)
        return result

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
        if not self.room:
            return (evaluator or self.evaluator)(policy, options, self._is_late)
        most = min(filter(None, (options.max_steps, self.room.max_steps)))
        options = dataclasses.replace(options, episodes=self.room.episodes, max_steps=most)
        result = self.evaluator(policy, options, self._is_late)
        # An episode that just fills its room, as those of training did, has not been cut.
        return (
            dataclasses.replace(result, cut=0) if most == self.progress.longest_episode else result
        )

    def _is_late(self) -> bool:
        return self.interrupted() or stopwatch.now() > self.deadline


FIGURES = "score", "return", "episodes", "distinct_episodes", "costs", "training_return"


def _figures(result: Evaluation) -> dict[str, Any]:
    """Give what a policy's file holds of an evaluation."""
    values = (
        result.mean_return if result.rating is None else result.rating,
        result.mean_return,
        len(result.returns),
        result.distinct_episodes,
        result.costs or None,
        result.training_return,
    )
    return {name: x for name, x in zip(FIGURES, values, strict=True) if x is not None}


def _cost_interval(result: Evaluation, name: str) -> tuple[float, float]:
    totals = result.metrics[COST + name]
    is_steady = len(totals) > 1 and min(totals) == max(totals)
    return (totals[0], totals[0]) if is_steady else result.interval(totals)


def _is_in_doubt(result: Evaluation) -> bool:
    intervals = ((_cost_interval(result, name), x) for name, x in (result.limits or {}).items())
    return any(is_within(low, x) and not is_within(high, x) for (low, high), x in intervals)


def _excess(result: Evaluation, clearly: bool) -> str:
    """Name each cost whose mean is over its limit, or with `clearly`, whose whole interval is."""
    return ", ".join(
        f"{name} {result.costs[name]:.4g} against {limit:g}"
        for name, limit in (result.limits or {}).items()
        if not is_within(_cost_interval(result, name)[0] if clearly else result.costs[name], limit)
    )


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
