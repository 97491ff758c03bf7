"""Runs compared on one self-contained page, and their scores as CSV."""

import csv
import io
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from rollick.reports import pages
from rollick.reports.statistics import interquartile_mean, interval
from rollick.reports.table import inert

AXES = {"step": "environment steps", "episodes": "episodes", "seconds": "wall time, seconds"}
POINTS = 100


@dataclass(frozen=True)
class Record:
    """One run, as far as it has got."""

    name: str
    algorithm: str
    env: str
    seed: Any
    settings: dict[str, str]  # those that bear on learning
    finished: bool
    totals: dict[str, float]  # by axis
    curve: np.ndarray  # [line, column]: each of the axes, then the recent training return
    evaluation: float | None  # the latest

    @property
    def score(self) -> float | None:
        training = float(self.curve[-1, -1]) if len(self.curve) else None
        return training if self.evaluation is None else self.evaluation

    @property
    def scored_by(self) -> str:
        return "" if self.score is None else "training" if self.evaluation is None else "evaluation"


@dataclass(frozen=True)
class Group:
    """Runs that differ in their seeds alone."""

    label: str
    runs: list[Record]
    colour: str
    dash: str

    def score(self) -> tuple[float, ...]:
        """The interquartile mean, and for several runs its interval."""
        scores = np.array([run.score for run in self.runs if run.score is not None])
        middle = [interquartile_mean(scores)] if len(scores) else []
        return tuple(map(float, [*middle, *(interval(scores) if len(scores) > 1 else ())]))

    def curve(self, axis: str) -> tuple[np.ndarray, np.ndarray]:
        """Points on the axis, and at each the interquartile mean and the ends of its interval.

        An unfinished run counts as far as it has got. A finished one keeps its last return, or the
        curve would fall whenever a run that learned quickly came to its end.
        """
        logged = [run for run in self.runs if len(run.curve)]
        curves = [run.curve[:, [list(AXES).index(axis), -1]].T for run in logged]
        ends = np.array([x[-1] for x, _ in curves])
        grid = np.linspace(min(x[0] for x, _ in curves), ends.max(), POINTS)
        table = np.transpose([np.interp(grid, *curve) for curve in curves])
        present = (grid[:, None] <= ends) | [run.finished for run in logged]
        lines = np.zeros((3, POINTS))
        for runs in np.unique(present, axis=0):
            scores = table[where := (present == runs).all(1)][:, runs]
            band = interval(scores, 500) if runs.sum() > 1 else [scores[:, 0]] * 2
            lines[:, where] = interquartile_mean(scores), *band
        return grid, lines


def differing(runs: Sequence[Record]) -> list[str]:
    """The settings that have more than one value among the runs that have them."""
    names = dict.fromkeys(name for run in runs for name in run.settings)
    return [x for x in names if len({run.settings[x] for run in runs if x in run.settings}) > 1]


def grouped(runs: Sequence[Record]) -> list[Group]:
    alike: dict[Any, list[Record]] = {}
    for run in runs:
        alike.setdefault((run.algorithm, frozenset(run.settings.items())), []).append(run)
    groups = []
    for index, members in enumerate(alike.values()):
        first = members[0]
        apart = differing([run for run in runs if run.algorithm == first.algorithm])
        words = [f"{name} {first.settings.get(name, 'unset')}" for name in apart]
        label = ", ".join([first.algorithm, *(words if len(words) <= 3 else [first.name])])
        line = pages.line_of(index)
        groups.append(Group(label, members, line["color"], line["linestyle"]))
    return groups


def chart(groups: Sequence[Group], axis: str) -> str:
    """As an SVG."""
    figure = Figure(figsize=(4.2, 3.1))
    axes = figure.add_axes((0.17, 0.16, 0.79, 0.81), xlabel=AXES[axis], ylabel="return")
    for group in groups:
        if not any(len(run.curve) for run in group.runs):
            continue
        grid, lines = group.curve(axis)
        axes.plot(grid, lines[0], color=group.colour, linestyle=group.dash, linewidth=1.6)
        axes.fill_between(grid, *lines[1:], color=group.colour, alpha=0.16, linewidth=0)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.locator_params(nbins=5)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    return pages.svg_url(figure)


def table(runs: Sequence[Record]) -> bytes:
    names, text = differing(runs), io.StringIO()
    heading = ["run", "algorithm", "env", "seed", "score", "scored_by", "finished"]
    rows: list[Iterable[Any]] = [[*heading, *(f"last_{axis}" for axis in AXES), *names]]
    for run in runs:
        facts = run.name, run.algorithm, run.env, run.seed, run.score, run.scored_by, run.finished
        rows.append([*facts, *run.totals.values(), *(run.settings.get(x, "") for x in names)])
    csv.writer(text).writerows(map(inert, row) for row in rows)
    return text.getvalue().encode()


def page(runs: Sequence[Record]) -> bytes:
    sections = []
    for env in dict.fromkeys(run.env for run in runs):
        groups = grouped(own := [run for run in runs if run.env == env])
        charts = {label: chart(groups, axis) for axis, label in AXES.items()}
        sections.append({"env": env, "groups": groups, "charts": charts, "apart": differing(own)})
    scores = pages.data_url("text/csv", table(runs))
    return pages.render("report.html", runs=runs, sections=sections, csv=scores)
