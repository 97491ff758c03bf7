"""What a Jupyter notebook shows: results as tables, and progress as bars that move in place.

The HTML has no colours of its own, so that it follows the notebook's theme. All text is escaped.
"""

import base64
import math
import sys
from collections.abc import Iterable, Sequence
from html import escape
from typing import Any

Cell = str | float


def is_running() -> bool:
    """Return True inside a notebook's kernel. IPython in a terminal has none."""
    shell = (ipython := sys.modules.get("IPython")) and ipython.get_ipython()
    return hasattr(shell, "kernel")


def output(*parts: str) -> str:
    """Join pieces of HTML. MathJax would otherwise take text between dollar signs for a formula."""
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def paragraphs(texts: Iterable[str]) -> str:
    return "".join(f"<p>{escape(text)}</p>" for text in texts)


def table(heading: Sequence[str], rows: Iterable[Sequence[Cell]]) -> str:
    def row(tag: str, cells: Sequence[Cell]) -> str:
        texts = (escape(cell) if isinstance(cell, str) else number(cell) for cell in cells)
        return f"<tr>{''.join(f'<{tag}>{text}</{tag}>' for text in texts)}</tr>"

    body = "".join(row("td", cells) for cells in rows)
    return f"<table><thead>{row('th', heading)}</thead><tbody>{body}</tbody></table>"


def picture(png: bytes, description: str) -> str:
    source = f"data:image/png;base64,{base64.b64encode(png).decode()}"
    return f'<img alt="{escape(description)}" width="560" src="{source}">'


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def interval(low: float, high: float) -> str:
    return f"{number(low)} to {number(high)}" if math.isfinite(low) else "too few samples"


class ProgressBars:
    """This is one output of a cell, which each `show` replaces. It needs no widgets."""

    def __init__(self) -> None:
        self.handle: Any = None

    def show(self, bars: Sequence[tuple[float, str]]) -> None:
        """Show each share from 0 to 1, with its text."""
        from IPython.display import display

        lines = [f"{share:4.0%}  {text}" for share, text in bars]
        rows = (
            f'<div><progress value="{share:.3f}"></progress> {escape(line)}</div>'
            for (share, _), line in zip(bars, lines, strict=True)
        )
        forms = {"text/html": output(*rows), "text/plain": "\n".join(lines)}
        if self.handle:
            self.handle.update(forms, raw=True)
        else:
            self.handle = display(forms, raw=True, display_id=True)
