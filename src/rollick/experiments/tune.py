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
from optuna.trial import TrialState

from rollick.config import file as config_file
from rollick.config.request import all_settings, request_for
from rollick.errors import Refused, RunFailed
from rollick.experiments.planning import StudyOptions, planned
from rollick.experiments.trials import Trial, raise_failures, run_all
from rollick.files import write_output
from rollick.reports import records
from rollick.settings import Setting
from rollick.storage import folder

JOURNAL, BEST = "study.log", "best.toml"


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


def rounded(value: Any, among: BaseDistribution) -> Any:
    """To three digits of the value on a log scale, or else of the range's width."""
    if not isinstance(among, optuna.distributions.FloatDistribution):
        return value
    scale = value if among.log else among.high - among.low
    return min(max(round(value, 2 - math.floor(math.log10(scale))), among.low), among.high)


class Search:
    """It seeks the highest final evaluation, or with `stop_at` the fewest seconds to get there."""

    def __init__(
        self, out: Path, axes: Mapping[str, Sequence[str]], common: dict[str, Any]
    ) -> None:
        request = request_for(**common)
        self.out, self.common, self.options = out, common, request.settings.run
        if not axes or not self.options.eval_every:
            raise Refused("A search needs a --vary, and evaluations to judge by (--eval-every).")
        for name, words in axes.items():
            for word in words[0].split("..") if len(words) == 1 and "/" not in words[0] else words:
                _ = request.also(**{name: word}).settings
        known = all_settings(request.kind)
        self.space = {name: distribution(known[name], words) for name, words in axes.items()}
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

    def take_up(self) -> int:
        """Queue again the trials that an earlier call left unfinished. Gives how many ended."""
        study = self.study
        for old in study.trials:
            if old.distributions and old.distributions != self.space:
                raise Refused(f"{self.out} holds a search over other values. Choose another --out.")
            if "number" in old.user_attrs:
                self.planned(old)
            if old.state == TrialState.RUNNING:
                study.tell(old.number, state=TrialState.FAIL)
                study.enqueue_trial(old.params, old.user_attrs)
        # Seeded anew at each call, or it would draw its first trials again.
        study.sampler = optuna.samplers.TPESampler(
            seed=(self.options.seed + len(study.trials)) % 2**32, n_startup_trials=6
        )
        queued = {x.user_attrs.get("number") for x in study.get_trials(states=[TrialState.WAITING])}
        return len({x.user_attrs.get("number") for x in study.trials} - queued - {None})

    def planned(self, asked: Any) -> Trial:
        """Each has its own seed, so that the search cannot fit one seed's luck."""
        number = asked.user_attrs["number"]
        # The trials of an older search have no note of their values, and were rounded so.
        chosen = {
            k: float(f"{x:.3g}") if isinstance(x, float) else x for k, x in asked.params.items()
        } | asked.user_attrs.get("values", {})
        chosen["seed"] = self.options.seed + number
        return planned(self.out / f"trial-{number}", self.common | chosen)

    def trials(self, count: int) -> Iterator[Trial]:
        for _ in range(count):
            asked = self.study.ask(self.space)
            if "number" not in asked.user_attrs:
                values = {name: rounded(x, self.space[name]) for name, x in asked.params.items()}
                asked.set_user_attr("values", values)
                asked.set_user_attr("number", asked.number)
            trial = self.planned(asked)
            self.running[trial.path] = asked
            yield dataclasses.replace(trial, watch=functools.partial(self.judge, trial.path))

    def judge(self, path: Path, line: dict[str, Any]) -> bool:
        asked, options = self.running[path], self.options
        turn = line["step"] // (options.eval_every or 1)
        # A run's last evaluation is out of turn, and there is nothing left of it to prune.
        is_last = line["step"] >= (options.steps or math.inf) or (path, turn) in self.reported
        if "eval/return" in line and not is_last:
            self.reported.add((path, turn))
            asked.report(line["eval/return"], turn)
            if asked.should_prune():
                self.pruned.add(path)
        return path in self.pruned

    def ended(self, trial: Trial, error: Exception | None) -> None:
        asked, score = self.running[trial.path], None
        if not error and trial.path not in self.pruned:
            if self.options.stop_at is None:
                score = records.record(trial.path).score
            elif folder.progress_of(trial.path).get("reached"):
                score = -records.record(trial.path).totals["seconds"]
        state = TrialState.FAIL if error else TrialState.PRUNED if score is None else None
        self.study.tell(asked, score, state)

    def conclude(self) -> str:
        if not self.study.get_trials(states=[TrialState.COMPLETE]):
            raise RunFailed("No trial ended or reached --stop-at. Lower that, or add --steps.")
        best = self.study.best_trial
        trial = self.planned(best)
        write_output(self.out / BEST, (trial.path / config_file.NAME).read_bytes())
        score = (
            f"{best.value:.6g}" if self.options.stop_at is None else f"{-(best.value or 0):.1f} s"
        )
        chosen = ", ".join(f"{name} {trial.arguments[name]}" for name in self.space)
        return (
            f"The best is {trial.path}, at {score}, with {chosen}.\n"
            f"Try it on other seeds: rollick train --config {self.out / BEST} --seeds 900 901 902"
        )


def tune(search: Search, count: int, options: StudyOptions, quiet: bool) -> None:
    with folder.locked(search.out), options.runner(search.options.threads) as runner:
        left, again = max(count - search.take_up(), 0), "The same command continues them."
        failures = run_all(search.trials(left), left, runner, quiet, again, search.ended)
    if len(failures) < count:
        print(search.conclude())
    raise_failures(failures, count)
