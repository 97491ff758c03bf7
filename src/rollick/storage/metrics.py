"""Reading metrics.jsonl, whatever has happened to it, and taking it back to a checkpoint."""

import codecs
import json
from pathlib import Path
from typing import Any

import xxhash

from rollick.errors import Refused

NAME = "metrics.jsonl"
COUNTS = "step", "episodes", "seconds"
OWN_GROUPS = "train/", "eval/", "learn/"  # a line with none of these is a callback's
CALLBACK_LINE = (
    "callback"  # in `Progress.shown_at`, the step of the last line that a callback logged
)
Line = dict[str, Any]  # the metrics by name: whole numbers for the counts, and otherwise floats


def content_of(run: Path) -> bytes:
    """Read the file as rollick wrote it, even if its line ends or byte-order mark changed."""
    try:
        return (run / NAME).read_bytes().removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n")
    except FileNotFoundError:
        return b""
    except OSError as error:
        raise Refused(f"Cannot read {run / NAME}: {error.strerror}.") from None


def digest(content: bytes) -> str:
    return xxhash.xxh3_64_hexdigest(content)


def parsed(text: bytes) -> Line | None:
    """Parse a line of metrics, or return None if it is not a whole one."""
    try:
        line = json.loads(text)
        names = [*COUNTS, *(name for name in line if name.endswith("return"))]
        return line if all(isinstance(line[name], int | float) for name in names) else None
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return None


def faults(run: Path, facts: dict[str, Any]) -> list[str]:
    """Describe how the file differs from what the checkpoint with these facts noted."""
    content, path, found = content_of(run), run / NAME, []
    lines = enumerate(content.splitlines(), 1)
    if bad := [number for number, text in lines if text.strip() and not parsed(text)]:
        more = f" and {len(bad) - 1:,} more" if len(bad) > 1 else ""
        found.append(f"Skipped line {bad[0]}{more} of {path}, as cut short or garbled.")
    size = facts.get("progress", {}).get("log_sizes", {}).get(NAME, 0)
    if len(content) < size:
        found.append(f"{path} has lost some of what was logged up to the last checkpoint.")
    elif facts.get("metrics_digest") not in (None, digest(content[:size])):
        found.append(f"{path} has been changed since it was logged.")
    return found


def up_to(content: bytes, progress: dict[str, Any]) -> bytes:
    """Keep the lines that were logged before the checkpoint with this progress.

    They are told by their steps, since a count of bytes is wrong once the file has been handled.
    """
    kept, start = [], 0
    for text in content.splitlines():
        if line := parsed(text):
            last = progress["evaluated_at" if "eval/return" in line else "logged_at"]
            is_earlier = line["step"] < progress["steps"] or line["step"] == last
            if not any(name.startswith(OWN_GROUPS) for name in line):
                is_earlier |= line["step"] == progress.get("shown_at", {}).get(CALLBACK_LINE)
        else:
            is_earlier = start < progress["log_sizes"].get(NAME, 0)
        if is_earlier:
            kept.append(text + b"\n")
        start += len(text) + 1
    return b"".join(kept)
