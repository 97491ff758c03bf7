"""The part of a report that compares methods over all the tasks which they share."""

import functools
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from rollick.reports import aggregates, pages
from rollick.reports.groups import SeedGroup, differing

MOST_SETS = 3  # of tasks, where the methods were not all run on the same ones
MOST_DRAWN = 7  # of the best methods, in the profile and in pairs
LEVELS = np.linspace(0, 1, 201)

Tasks = Mapping[str, Sequence[SeedGroup]]


@dataclass(frozen=True)
class Scale:
    """Returns have each task's own units, so they are put on a scale from 0 to 1."""

    floor: float
    top: float

    @staticmethod
    def of(groups: Sequence[SeedGroup]) -> "Scale":
        """Start from untrained play, or else a hair between two good runs would fill the scale."""
        scores = [score for group in groups for score in group.scores]
        starts = [run.curve[0, -1] for group in groups for run in group.seeds if len(run.curve)]
        return Scale(min(*scores, float(np.median(starts or scores))), max(scores))

    def normalise(self, scores: Sequence[float]) -> np.ndarray:
        span = self.top - self.floor
        return (np.array(scores) - self.floor) / span if span else np.ones(len(scores))


@dataclass(frozen=True)
class Method:
    """This is one method on a set of tasks."""

    label: str
    index: int  # of its colour
    groups: list[SeedGroup]  # one for each task
    scores: aggregates.Scores  # normalised

    @functools.cached_property
    def summary(self) -> dict[str, float]:
        means = [task.mean() for task in self.scores]
        middle = float(aggregates.interquartile_mean(self.scores))
        return {"middle": middle, "mean": float(np.mean(means)), "median": float(np.median(means))}

    @property
    def interval(self) -> str:
        return _describe_interval(aggregates.interquartile_mean, self)


def compare_over_tasks(tasks: Tasks) -> list[dict[str, object]]:
    """Give a section for each set of tasks that methods share, with the largest set first."""
    tasks = {
        task: own for task, groups in tasks.items() if (own := [x for x in groups if x.scores])
    }
    found = [(label, groups) for label, groups in match_methods(tasks) if len(groups) > 1]
    pairs = itertools.combinations((groups for _, groups in found), 2)
    shared = [tuple(task for task in tasks if task in x and task in y) for x, y in pairs]
    sets = [each for each in shared if len(each) > 1] or [
        tuple(task for task in tasks if task in groups) for _, groups in found
    ]
    sections = []
    for names in sorted(dict.fromkeys(sets), key=len, reverse=True)[:MOST_SETS]:
        scales = {task: Scale.of(tasks[task]) for task in names}
        methods = [
            Method(
                label,
                index,
                [groups[task] for task in names],
                [scales[task].normalise(groups[task].scores) for task in names],
            )
            for index, (label, groups) in enumerate(found)
            if groups.keys() >= {*names}
        ]
        sections.append(_describe_section(methods) | {"scales": scales})
    return sections


def match_methods(tasks: Tasks) -> Iterator[tuple[str, dict[str, SeedGroup]]]:
    """Give each method's label, and its group on each task.

    Presets differ from task to task, so only settings that vary within a task tell methods apart.
    """
    for name in dict.fromkeys(x.runs[0].method for groups in tasks.values() for x in groups):
        own = {task: [x for x in tasks[task] if x.runs[0].method == name] for task in tasks}
        apart = sorted(
            {key for each in own.values() for key in differing([x.runs[0] for x in each])}
        )
        variants: dict[str, dict[str, SeedGroup]] = {}
        for task, groups in own.items():
            for group in groups:
                words = (f"{key} {group.runs[0].settings.get(key, 'unset')}" for key in apart)
                variants.setdefault(", ".join([name, *words]), {})[task] = group
        yield from ((label, groups) for label, groups in variants.items() if len(groups) > 1)
        # One variant may be left on each task, such as its preset beside a change that all share.
        left = [pair for groups in variants.values() if len(groups) == 1 for pair in groups.items()]
        if left and len(dict(left)) == len(left):
            yield f"{name}, each task's own {', '.join(apart)}", dict(left)


def _describe_section(methods: list[Method]) -> dict[str, object]:
    methods = sorted(methods, key=lambda method: -method.summary["middle"])
    drawn, chart = methods[:MOST_DRAWN], pages.Chart(3, xlabel="normalised score")
    for method in drawn:
        shares = aggregates.performance_profile(method.scores, LEVELS)
        chart.axes.step(LEVELS, shares, **pages.line_of(method.index))
    chart.axes.set(ylabel="share of runs", xlim=(0, 1), ylim=(-0.02, 1.02))
    improves = aggregates.probability_of_improvement
    pairs = [
        (x, y, float(improves(x.scores, y.scores)), _describe_interval(improves, x, y))
        for x, y in itertools.combinations(drawn, 2)
    ]
    return {"methods": methods, "drawn": len(drawn), "profile": chart.url(), "pairs": pairs}


def _describe_interval(measure: Callable[..., np.ndarray], *methods: Method) -> str:
    """Give the interval, or the reason why a task withholds its own."""
    reasons = (group.why_no_interval for method in methods for group in method.groups)
    if reason := next(filter(None, reasons), None):
        return reason
    low, high = aggregates.bootstrap(measure, *(method.scores for method in methods))
    return f"{low:.2f} to {high:.2f}"
