"""Runs as a report reads them, in groups that differ only in their seeds."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from rollick.reports import pages
from rollick.reports.statistics import FEWEST_SEEDS, interquartile_mean, interval

AXES = {"step": "environment steps", "episodes": "episodes", "seconds": "wall time, seconds"}
POINTS = 100


@dataclass(frozen=True)
class Record:
    """One run, as far as it has got."""

    name: str
    algorithm: str
    env: str
    seed: object
    settings: dict[str, str]  # those that bear on learning
    finished: bool
    totals: dict[str, float]  # by axis
    curve: np.ndarray  # [line, column]: each of the axes, then the recent training return
    evaluation: float | None  # from episodes that did not choose the policy
    env_folder: str = ""  # where the environment's file or the log is
    is_automatic: bool = False  # whether rollick chose the algorithm and its settings
    limits: dict[str, float] = field(default_factory=dict)
    costs: dict[str, float] = field(default_factory=dict)  # that go with the score
    keeps_limits: bool = True  # as training judged it, with room for the noise in those costs

    @property
    def method(self) -> str:
        return "auto" if self.is_automatic else self.algorithm

    @property
    def score(self) -> float | None:
        training = float(self.curve[-1, -1]) if len(self.curve) else None
        return training if self.evaluation is None else self.evaluation

    @property
    def scored_by(self) -> str:
        return "" if self.score is None else "training" if self.evaluation is None else "evaluation"


@dataclass(frozen=True)
class SeedGroup:
    """Runs that differ in their seeds alone."""

    label: str
    runs: list[Record]
    colour: str
    dash: str

    @functools.cached_property
    def seeds(self) -> list[Record]:
        """Choose the furthest run of each seed, since the same seed again is no new evidence."""
        furthest: dict[str, Record] = {}
        for run in sorted(self.runs, key=lambda x: (not x.finished, -x.totals.get("step", 0))):
            furthest.setdefault(str(run.seed), run)
        return list(furthest.values())

    @property
    def scores(self) -> list[float]:
        return [run.score for run in self.seeds if run.score is not None]

    def score(self) -> tuple[float, ...]:
        """Return the interquartile mean, and the ends of its interval unless that is withheld."""
        if not len(scores := np.array(self.scores)):
            return ()
        ends = () if self.why_no_interval else interval(scores)
        return tuple(map(float, [interquartile_mean(scores), *ends]))

    @property
    def why_no_interval(self) -> str | None:
        if len(self.scores) < FEWEST_SEEDS:
            return f"needs {FEWEST_SEEDS} seeds"
        if not all(run.finished for run in self.seeds):
            return "needs every run to finish"
        if len({run.scored_by for run in self.seeds}) > 1:
            return "needs every run to be evaluated"
        return None

    def cost(self, name: str) -> float | None:
        """Return the mean over seeds, untrimmed since a limit is on the mean."""
        costs = [run.costs[name] for run in self.seeds if name in run.costs]
        return float(np.mean(costs)) if costs else None

    def curve(self, axis: str) -> tuple[np.ndarray, np.ndarray]:
        """Give points on the axis, and at each the interquartile mean and the extreme seeds.

        An unfinished run counts as far as it has got. A finished one keeps its last return, or the
        curve would fall whenever a run that learned quickly came to its end.
        """
        logged = [run for run in self.seeds if len(run.curve)]
        curves = [run.curve[:, [list(AXES).index(axis), -1]].T for run in logged]
        ends = np.array([x[-1] for x, _ in curves])
        grid = np.linspace(min(x[0] for x, _ in curves), ends.max(), POINTS)
        table = np.transpose([np.interp(grid, *curve) for curve in curves])
        present = (grid[:, None] <= ends) | [run.finished for run in logged]
        lines = np.zeros((3, POINTS))
        for runs in np.unique(present, axis=0):
            scores = table[where := (present == runs).all(1)][:, runs]
            lines[:, where] = interquartile_mean(scores), scores.min(1), scores.max(1)
        return grid, lines


def differing(runs: Sequence[Record]) -> list[str]:
    """Return the settings that have more than one value among the methods that have them."""
    methods: dict[str, set[str]] = {}
    for run in runs:
        for name in run.settings:
            methods.setdefault(name, set()).add(run.method)
    return [
        name
        for name, own in methods.items()
        if len({run.settings.get(name) for run in runs if run.method in own}) > 1
    ]


def grouped(runs: Sequence[Record]) -> list[SeedGroup]:
    alike: dict[object, list[Record]] = {}
    for run in runs:
        alike.setdefault((run.env, run.method, frozenset(run.settings.items())), []).append(run)
    methods = {run.method for run in runs}
    apart = {x: differing([run for run in runs if run.method == x]) for x in methods}
    groups = []
    for index, members in enumerate(alike.values()):
        first = members[0]
        name = first.method
        if first.is_automatic:
            name += f" ({', '.join(sorted({run.algorithm for run in members}))})"
        words = [f"{x} {first.settings.get(x, 'unset')}" for x in apart[first.method]]
        label = ", ".join([name, *(words if len(words) <= 3 else [first.name])])
        line = pages.line_of(index)
        groups.append(SeedGroup(label, members, line["color"], line["linestyle"]))
    return groups
