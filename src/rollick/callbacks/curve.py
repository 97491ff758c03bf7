"""The learning curve, as a picture."""

import importlib
import io
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from types import ModuleType
from typing import Any

from rollick.callbacks.base import Callback, Ending, Line, Status
from rollick.callbacks.extras import Extra
from rollick.callbacks.timer import Timer
from rollick.files import write_atomically
from rollick.storage.folder import CURVE, read_metrics


class Curve(Callback):
    """The curve is drawn on a thread, which runs while training is inside compiled code."""

    def __init__(self, run: Path, title: str, is_offline: bool = False) -> None:
        self.run, self.title, self.is_offline, self.timer = run, title, is_offline, Timer(10)
        self.thread = ThreadPoolExecutor(1)
        self.lock = threading.Lock()  # Matplotlib draws on one thread at a time.
        self.drawing: Future[ModuleType] | Future[None] | None = None
        self.extra = Extra(f"Drawing {run / CURVE}")
        self.is_live = True  # if not, it is drawn only at the end

    def picture(self) -> bytes | None:
        """Return the curve as a PNG, or None if it cannot be drawn."""
        with self.lock, self.extra.attempt():
            return self._draw()
        return None

    def _draw(self) -> bytes:
        return draw(read_metrics(self.run), self.title, self.is_offline)

    def _redraw(self) -> None:
        with self.lock, self.extra.attempt():
            write_atomically(self.run / CURVE, self._draw())

    def on_status(self, status: Status) -> None:
        # A Learner may be closed as Python exits, when a thread takes no more work.
        if not (self.is_live and threading.main_thread().is_alive()):
            return
        if self.drawing is None:
            self.drawing = self.thread.submit(importlib.import_module, "matplotlib.figure")
        elif self.drawing.done() and self.timer.is_due:
            self.drawing = self.thread.submit(self.timer.run_if_due, self._redraw)

    def on_end(self, ending: Ending, status: Status, detail: str) -> None:
        # The failure may have been the disk's.
        if ending != "failed":
            self._redraw()

    def close(self) -> None:
        self.thread.shutdown()


def draw(metrics: list[Line], title: str, is_offline: bool = False) -> bytes:
    # Imported here, since it takes longer than a short run does to start.
    from matplotlib.figure import Figure

    figure = Figure(figsize=(7, 4), dpi=110)
    axes = figure.add_axes((0.12, 0.13, 0.85, 0.78))
    styles: dict[str, dict[str, Any]] = {
        "train/return": {"label": "training", "color": "C0", "alpha": 0.35},
        "train/recent_return": {"label": "training, recent mean", "color": "C0"},
        "eval/return": {"label": "evaluation", "color": "C1", "marker": "o", "markersize": 4},
    }
    has_returns = not is_offline or any("eval/return" in line for line in metrics)
    if not has_returns:
        styles = {f"learn/{x}": {"label": x.replace("_", " ")} for x in ("value", "actor_loss")}
    for name, style in styles.items():
        lines = [line for line in metrics if name in line]
        if lines:
            axes.plot([line["step"] for line in lines], [line[name] for line in lines], **style)
    axes.set_title(title, parse_math=False)
    axes.set_xlabel("updates" if is_offline else "environment steps")
    axes.set_ylabel("return" if has_returns else "")
    axes.grid(alpha=0.25)
    if axes.lines:
        axes.legend(frameon=False)
    picture = io.BytesIO()
    figure.savefig(picture, format="png")
    return picture.getvalue()
