"""Searching for settings with Optuna, which also stops trials that have fallen behind."""

import dataclasses
import functools
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import optuna
from optuna.distributions import BaseDistribution
from optuna.storages.journal import JournalFileBackend, JournalFileOpenLock, JournalStorage
from optuna.trial import FrozenTrial, TrialState

from rollick.callbacks.base import Line
from rollick.config import file as config_file
from rollick.config.layers import all_settings
from rollick.config.request import request_for
from rollick.envs.episodes import COST, is_within
from rollick.errors import Refused, RunFailed
from rollick.experiments.planning import StudyOptions, plan_trial
from rollick.experiments.trials import Runner, Trial, raise_failures, run_all
from rollick.files import check_replaceable, write_output
from rollick.reports import records
from rollick.reports.groups import Record
from rollick.resolve.combinations import TUNED
from rollick.resolve.compatibility import check_combination
from rollick.settings import Setting
from rollick.storage import folder

JOURNAL, BEST = "study.log", "best.toml"
CHECK_SEEDS = 1_000_000  # added to the winner's seed, which takes it past every trial's
AGAIN = "The same command continues them."
TURNS = 10  # at which a timed trial is compared with the others

Drawn = float | str  # a number from a range, or one of the words that were listed


def distribution(declared: Setting, words: Sequence[str]) -> BaseDistribution:
    """LOW..HIGH is a range, on a log scale if it spans a factor of ten. Other words are choices."""
    if len(words) > 1 or not (
        match := re.fullmatch(r"([-+\d.e]+?)\.\.([-+\d.e]+)", words[0], re.I)
    ):
        return optuna.distributions.CategoricalDistribution(words)
    low, high = map(declared.read, match.groups())
    if not isinstance(low, int | float) or low >= high:
        raise Refused(
            f"{words[0]} is no range of {declared.name}. Write LOW..HIGH, or list choices."
        )
    log = 0 < 10 * low <= high
    if isinstance(low, int):
        return optuna.distributions.IntDistribution(low, high, log)
    return optuna.distributions.FloatDistribution(low, high, log)


def round_drawn(value: Drawn, among: BaseDistribution) -> Drawn:
    """Round to three digits of the value on a log scale, or else of the range's width."""
    if isinstance(value, str) or not isinstance(among, optuna.distributions.FloatDistribution):
        return value
    scale = value if among.log else among.high - among.low
    return min(max(round(value, 2 - math.floor(math.log10(scale))), among.low), among.high)


class Search:
    """It seeks the highest score within any limits, or the fewest seconds to reach `stop_at`."""

    def __init__(
        self, out: Path, axes: Mapping[str, Sequence[str]], common: dict[str, Any]
    ) -> None:
        request = request_for(**common)
        self.out, self.common, self.options = out, common, request.settings.run
        self.request, self.limits = request, request.settings.env.limits
        if not axes:
            raise Refused("A search needs a --vary, as in --vary learning_rate 1e-4..1e-2.")
        check_combination(request.draft, None, TUNED)
        self.space = {name: self._distribution(name, words) for name, words in axes.items()}
        self._check_outputs()
        folder.create(out)
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        # Optuna's usual lock is a symbolic link, which Windows may not allow.
        journal = str(out / JOURNAL)
        self.study = optuna.create_study(
            storage=JournalStorage(JournalFileBackend(journal, JournalFileOpenLock(journal))),
            study_name="rollick",
            direction="maximize",
            pruner=optuna.pruners.MedianPruner(n_startup_trials=4),
            load_if_exists=True,
        )
        self.running: dict[Path, optuna.Trial] = {}
        self.pruned: set[Path] = set()
        self.reported: set[tuple[Path, int]] = set()

    def _distribution(self, name: str, words: Sequence[str]) -> BaseDistribution:
        for word in words[0].split("..") if len(words) == 1 and "/" not in words[0] else words:
            arguments: dict[str, Any] = self.common | {name: word}
            request = request_for(**arguments)
            check_combination(request.draft, None, TUNED)
        return distribution(all_settings(request.kind)[name], words)

    def _check_outputs(self) -> None:
        cure = "Move it, or choose another --out."
        check_replaceable(self.out / JOURNAL, lambda x: x[:10] in (b"", b'{"op_code"'), cure)
        configs = self.out.glob(f"trial-*/{config_file.NAME}")
        check_replaceable(
            self.out / BEST, lambda x: any(x == y.read_bytes() for y in configs), cure
        )

    def take_up(self) -> int:
        """Queue again the trials that an earlier call left unfinished. Gives how many ended."""
        study = self.study
        for old in study.trials:
            if old.distributions and old.distributions != self.space:
                raise Refused(f"{self.out} holds a search over other values. Choose another --out.")
            if "number" in old.user_attrs:
                self.plan_trial(old)
            if old.state == TrialState.RUNNING:
                study.tell(old.number, state=TrialState.FAIL)
                study.enqueue_trial(old.params, old.user_attrs)
        # Seeded anew at each call, or it would draw its first trials again.
        study.sampler = optuna.samplers.TPESampler(
            seed=(self.options.seed + len(study.trials)) % 2**32, n_startup_trials=6
        )
        queued = {x.user_attrs.get("number") for x in study.get_trials(states=[TrialState.WAITING])}
        return len({x.user_attrs.get("number") for x in study.trials} - queued - {None})

    def plan_trial(self, asked: optuna.Trial | FrozenTrial) -> Trial:
        """Plan a trial with its own seed, so that the search cannot fit one seed's luck."""
        number = asked.user_attrs["number"]
        # The trials of an older search have no note of their values, and were rounded so.
        chosen = {
            k: float(f"{x:.3g}") if isinstance(x, float) else x for k, x in asked.params.items()
        } | asked.user_attrs.get("values", {})
        chosen["seed"] = self.options.seed + number
        return plan_trial(self.out / f"trial-{number}", self.common | chosen)

    def trials(self, count: int) -> Iterator[Trial]:
        for _ in range(count):
            asked = self.study.ask(self.space)
            if "number" not in asked.user_attrs:
                values = {
                    name: round_drawn(x, self.space[name]) for name, x in asked.params.items()
                }
                asked.set_user_attr("values", values)
                asked.set_user_attr("number", asked.number)
            trial = self.plan_trial(asked)
            self.running[trial.path] = asked
            yield dataclasses.replace(trial, watch=functools.partial(self.judge, trial.path))

    def judge(self, path: Path, line: Line) -> bool:
        asked, options = self.running[path], self.options
        if "eval/return" not in line or path in self.pruned:
            return path in self.pruned
        if options.eval_every:
            turn, is_last = line["step"] // options.eval_every, False
        else:
            turn = int(TURNS * line["seconds"] / (60 * (options.minutes or math.inf)))
            is_last = turn >= TURNS - 1
        # A run's last evaluation is out of turn, and there is nothing left of it to prune.
        is_last = is_last or line["step"] >= (options.steps or math.inf)
        # A return that was bought by breaking a limit is no mark for the others to reach.
        is_fair = all(is_within(line.get(f"eval/{COST}{k}", 0), x) for k, x in self.limits.items())
        if is_fair and not is_last and (path, turn) not in self.reported:
            self.reported.add((path, turn))
            asked.report(line["eval/return"], turn)
            if asked.should_prune():
                self.pruned.add(path)
        return path in self.pruned

    def value(self, run: Record) -> float | None:
        """Return what the search maximises, or None if this run cannot win."""
        if not run.keeps_limits:
            return None
        if self.options.stop_at is None:
            return run.evaluation
        return -run.totals["seconds"] if folder.progress_of(Path(run.name)).get("reached") else None

    def ended(self, trial: Trial, error: Exception | None) -> None:
        asked, score = self.running[trial.path], None
        if not error and trial.path not in self.pruned:
            score = self.value(records.record(trial.path))
        state = TrialState.FAIL if error else TrialState.PRUNED if score is None else None
        self.study.tell(asked, score, state)

    def winner(self) -> Trial:
        """Find the best trial by its folder, since an older journal knows of no limits."""
        trials = [self.plan_trial(x) for x in self.study.get_trials(states=[TrialState.COMPLETE])]
        ranks = {}
        for trial in trials:
            run = records.record(trial.path) if folder.holds_run(trial.path) else None
            if run and (value := self.value(run)) is not None:
                # A cost that may be over its limit only by chance still loses to one that is not.
                ranks[trial.path] = records.are_within(run.costs, run.limits), value
        if ranks:
            return max((x for x in trials if x.path in ranks), key=lambda x: ranks[x.path])
        if self.options.stop_at is not None:
            raise RunFailed("No trial reached --stop-at. Lower that, or add --steps.")
        if self.limits:
            raise RunFailed(
                "No trial kept its --limit, so none is the best. Raise it, or add --steps."
            )
        raise RunFailed("No trial ended with an evaluation. Add --trials, or give each more time.")

    def conclude(self, runner: Runner, quiet: bool) -> str:
        """Name the winner, and train it again: its own score is the luckiest of many."""
        winner = self.winner()
        self._check_outputs()
        write_output(self.out / BEST, (winner.path / config_file.NAME).read_bytes())
        check = plan_trial(
            winner.path.with_name(winner.path.name.replace("trial", "check")),
            winner.arguments | {"seed": winner.arguments["seed"] + CHECK_SEEDS},
        )
        raise_failures(run_all([check], 1, runner, quiet, AGAIN), 1)
        chosen = ", ".join(f"{name} {winner.arguments[name]}" for name in self.space)
        return (
            f"The best is {winner.path}, with {chosen}.\n"
            f"Trained again on a new seed, in {check.path}, {self.in_words(check.path)}.\n"
            f"Try it on more: rollick train --config {self.out / BEST} --seeds 900 901 902 903 904"
        )

    def in_words(self, path: Path) -> str:
        run = records.record(path)
        if self.options.stop_at is None:
            words = "it has no score" if run.score is None else f"it scores {run.score:.6g}"
        elif folder.progress_of(path).get("reached"):
            words = f"it reaches {self.options.stop_at:g} in {run.totals['seconds']:.1f} s"
        else:
            words = f"it does not reach {self.options.stop_at:g}"
        for name, cost in run.costs.items():
            verdict = "within" if is_within(cost, run.limits[name]) else "over"
            words += f", with {name} {cost:.6g}, {verdict} its limit of {run.limits[name]:g}"
        return words


def tune(search: Search, count: int, options: StudyOptions, quiet: bool) -> None:
    with folder.locked(search.out), options.runner(search.request) as runner:
        left = max(count - search.take_up(), 0)
        failures = run_all(search.trials(left), left, runner, quiet, AGAIN, search.ended)
        if len(failures) < count:
            print(search.conclude(runner, quiet))
    raise_failures(failures, count)
