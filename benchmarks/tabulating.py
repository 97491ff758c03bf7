"""Recorded rows as Markdown."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from scoring import Row


def of_seeds(rows: list[Row], **wanted: Any) -> list[Row]:
    return sorted((x for x in rows if x.items() >= wanted.items()), key=lambda x: x["seed"])


def shown(number: float) -> str:
    return f"{number:,.0f}" if abs(number) >= 1000 else f"{number:.3g}"


def distinct(texts: Iterable[str]) -> str:
    return ", ".join(dict.fromkeys(texts))


def markdown(heads: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    """A column with nothing in it is left out."""
    columns = [column for column in zip(heads, *lines, strict=True) if any(column[1:])]
    rows = zip(*([head, "---", *cells] for head, *cells in columns), strict=True)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in rows)


def scores(rows: list[Row]) -> str:
    """A line for each case. Steps and minutes are medians."""
    lines = []
    for case in sorted({row["case"] for row in rows}, key=str.lower):
        runs = of_seeds(rows, case=case)
        figures = (
            f"{name} {', '.join(shown(x['figures'][name]) for x in runs)}"
            for name in runs[0]["figures"]
        )
        bar = runs[0]["bar"].replace(">=", "≥").replace("<=", "≤")
        minutes = np.median([x["seconds"] for x in runs]) / 60
        lines.append(
            [
                case,
                distinct(x["algorithm"] for x in runs),
                distinct(str(x["seed"]) for x in runs),
                "; ".join(figures),
                runs[0].get("published", ""),
                bar,
                f"{sum(x['meets'] for x in runs)} of {len(runs)}" * bool(bar),
                shown(np.median([x["steps"] for x in runs])) if "steps" in runs[0] else "",
                f"{minutes:.{1 + (minutes < 1)}f}",
            ]
        )
    heads = "case", "algorithm", "seeds", "by seed", "published", "aim", "met", "steps", "minutes"
    return markdown(heads, lines)
