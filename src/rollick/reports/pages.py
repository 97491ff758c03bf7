"""What the pages share: their template, and the frame of each chart."""

import base64
import io
from importlib import resources
from pathlib import Path
from typing import Any

import jinja2
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from rollick.errors import Refused
from rollick.files import check_writable

# Okabe and Ito's, which most colour-blind readers can tell apart.
COLOURS = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555"
DASHES = "solid", "dashed", "dotted"


def check(out: Path) -> None:
    if out.suffix.lower() not in (".html", ".htm"):
        raise Refused(f"--out writes a page, so it must end in .html, and {out.name} does not.")
    check_writable(out)


def render(template: str, **values: object) -> bytes:
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, ""),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    report = resources.files(__package__).joinpath("report.html").read_text("utf-8")
    style = report.partition("<style>")[2].partition("</style>")[0]
    pages.globals |= {"style": style, "line_of": line_of}
    return pages.get_template(template).render(values).encode()


def line_of(index: int) -> dict[str, Any]:
    dash, colour = divmod(index, len(COLOURS))
    return {"color": COLOURS[colour], "linestyle": DASHES[dash % len(DASHES)]}


class Chart:
    """Draw on its `axes`, and take its `url`. The user's names go beside it, as the page's text."""

    def __init__(self, height: float = 2.6, **labels: Any) -> None:
        self.figure = Figure(figsize=(4.2, height))
        bottom = 0.48 / height
        self.axes: Axes = self.figure.add_axes((0.19, bottom, 0.77, 0.97 - bottom), **labels)
        self.axes.spines[["top", "right"]].set_visible(False)
        self.axes.grid(alpha=0.25)
        self.axes.locator_params(nbins=4)
        for axis in (self.axes.xaxis, self.axes.yaxis):
            axis.set_major_formatter(_tick)

    def url(self) -> str:
        return svg_url(self.figure)


def svg_url(figure: Figure) -> str:
    picture = io.BytesIO()
    with rc_context({"svg.hashsalt": "rollick"}):
        figure.savefig(picture, format="svg", metadata={"Date": None})
    return data_url("image/svg+xml", picture.getvalue())


def data_url(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def _tick(value: float, _: float) -> str:
    return f"{round(value, 12) + 0.0:,.6g}".replace("e+0", "e")
