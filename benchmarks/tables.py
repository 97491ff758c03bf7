"""Write the marked tables of the pages of results, and the pictures of curves, from results/."""

import importlib
import math
import re

from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter
from scoring import HERE, RESULTS, Row, recorded
from tabulating import of_seeds, scores

DOCS = HERE.parent / "docs"
MARKED = re.compile(
    r"(<!-- from (\w+)\.jsonl(?:: (\w+))?( in short)? -->\n).*?(<!-- end -->)", re.DOTALL
)
PAGES = DOCS / "results.md", DOCS / "scores.md"
# The other files hold cases of `scoring.py`, which share one form of table.
OWN_TABLES = "auto", "exported", "few_steps", "one_step", "own_loop", "plants", "serving"
OWN_TABLES += "speed", "time_to_score"
COLUMNS = 4


def with_tables(page: str) -> str:
    def filled(marks: re.Match[str]) -> str:
        form = "summary" if marks[4] else "table"
        is_own = marks[2] in OWN_TABLES
        table = getattr(importlib.import_module(marks[2]), form) if is_own else scores
        rows = [x for x in recorded(RESULTS / f"{marks[2]}.jsonl") if x.get("part") == marks[3]]
        return f"{marks[1]}\n{table(rows)}\n\n{marks[5]}"

    return MARKED.sub(filled, page)


def curves(rows: list[Row]) -> Figure:
    rows = [
        {"case": row.get("task")} | row
        for row in rows
        if row.get("curve") and row.get("method", "auto") == "auto"
    ]
    cases = sorted({row["case"] for row in rows}, key=str.lower)
    height = math.ceil(len(cases) / COLUMNS)
    figure = Figure(figsize=(2.8 * COLUMNS, 2 * height), dpi=90, layout="constrained")
    for place, case in enumerate(cases, 1):
        axes = figure.add_subplot(height, COLUMNS, place, title=case)
        for run in of_seeds(rows, case=case):
            axes.plot(*zip(*run["curve"], strict=True), color=f"C{run['seed']}")
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.locator_params(nbins=4)
        axes.grid(alpha=0.25)
    return figure


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(with_tables(page.read_text("utf-8")), "utf-8")
    for name in re.findall(r"images/curves-(\w+)", (DOCS / "curves.md").read_text("utf-8")):
        curves(recorded(RESULTS / f"{name}.jsonl")).savefig(DOCS / f"images/curves-{name}.png")
