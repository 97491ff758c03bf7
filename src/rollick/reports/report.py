"""Runs compared on one self-contained page, and their scores as CSV."""

import csv
import io
from collections.abc import Iterable, Sequence

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter

from rollick.reports import pages
from rollick.reports.groups import AXES, Record, SeedGroup, differing, grouped
from rollick.reports.over_tasks import compare_over_tasks
from rollick.reports.table import inert

HEADING = "run", "algorithm", "env", "seed", "score", "scored_by", "finished"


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
    sections, tasks = [], dict[str, list[SeedGroup]]()
    for env in dict.fromkeys(run.env for run in runs):
        groups = tasks[env] = grouped(own := [run for run in runs if run.env == env])
        charts = {label: chart(groups, axis) for axis, label in AXES.items()}
        section = {"env": env, "groups": groups, "charts": charts}
        sections.append(section | {"apart": differing(own), "limited": _limited(own)})
    scores = pages.data_url("text/csv", table(runs))
    overall = compare_over_tasks(tasks)
    return pages.render("report.html", runs=runs, overall=overall, sections=sections, csv=scores)
