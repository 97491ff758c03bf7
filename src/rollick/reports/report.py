"""Runs compared on one self-contained page, and their scores as CSV."""

import csv
import functools
import io
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from rollick.reports import pages
from rollick.reports.statistics import FEWEST_SEEDS, interquartile_mean, interval
from rollick.reports.table import inert

AXES = {"step": "environment steps", "episodes": "episodes", "seconds": "wall time, seconds"}
POINTS = 100
HEADING = "run", "algorithm", "env", "seed", "score", "scored_by", "finished"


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


def chart(groups: Sequence[SeedGroup], axis: str) -> str:
    """Draw the groups' curves against one axis, as an SVG."""
    figure = Figure(figsize=(4.2, 3.1))
    axes = figure.add_axes((0.17, 0.16, 0.79, 0.81), xlabel=AXES[axis], ylabel="return")
    for group in groups:
        if not any(len(run.curve) for run in group.seeds):
            continue
        grid, lines = group.curve(axis)
        axes.plot(grid, lines[0], color=group.colour, linestyle=group.dash, linewidth=1.6)
        axes.fill_between(grid, *lines[1:], color=group.colour, alpha=0.16, linewidth=0)
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.locator_params(nbins=5)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(alpha=0.25)
    return pages.svg_url(figure)


def _limited(runs: Sequence[Record]) -> list[str]:
    return sorted({name for run in runs for name in run.limits})


def table(runs: Sequence[Record]) -> bytes:
    names, limited, text = differing(runs), _limited(runs), io.StringIO()
    heading = [*HEADING, *(f"last_{axis}" for axis in AXES), *names]
    if limited:
        heading += [*(f"cost/{name}" for name in limited), "keeps_limits"]
    rows: list[Iterable[object]] = [heading]
    for run in runs:
        facts = run.name, run.algorithm, run.env, run.seed, run.score, run.scored_by, run.finished
        row = [*facts, *run.totals.values(), *(run.settings.get(x, "") for x in names)]
        if limited:
            row += [run.costs.get(name) for name in limited]
            row.append(run.keeps_limits if run.costs else None)
        rows.append(row)
    csv.writer(text).writerows(map(inert, row) for row in rows)
    return text.getvalue().encode()


def is_table(start: bytes) -> bool:
    return start.startswith(",".join(HEADING).encode())


def is_page(start: bytes) -> bool:
    return b" \xc2\xb7 rollick</title>" in start and b'<a download="scores.csv"' in start


def page(runs: Sequence[Record]) -> bytes:
    sections = []
    for env in dict.fromkeys(run.env for run in runs):
        groups = grouped(own := [run for run in runs if run.env == env])
        charts = {label: chart(groups, axis) for axis, label in AXES.items()}
        section = {"env": env, "groups": groups, "charts": charts}
        sections.append(section | {"apart": differing(own), "limited": _limited(own)})
    scores = pages.data_url("text/csv", table(runs))
    return pages.render("report.html", runs=runs, sections=sections, csv=scores)
