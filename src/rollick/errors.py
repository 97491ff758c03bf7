"""The ways in which rollick gives up or warns, and help with wording them."""

import difflib
import sys
from collections.abc import Iterable


class Refused(ValueError):
    """The input cannot be used. Nothing was changed; the message gives the cause and the cure."""


class RunFailed(RuntimeError):
    """The environment, the numbers or the disk failed. The last good checkpoint is kept."""


class Lost(RunFailed):
    """A run's process or machine went away. The run itself may be sound."""


def nearest(name: str, known: Iterable[str]) -> str:
    """A sentence, with a leading space, that offers the closest known name. Empty if none is."""
    spellings = {candidate.lower(): candidate for candidate in known}
    matches = difflib.get_close_matches(name.lower(), spellings, n=1, cutoff=0.5)
    return f" Did you mean {spellings[matches[0]]}?" if matches else ""


def flag(name: str) -> str:
    """A setting's name as it is typed on the command line."""
    return "--" + name.replace("_", "-")


def missing_extra(what: str, extra: str) -> Refused:
    return Refused(
        f"{what} needs rollick's {extra} extra. Install it from rollick's folder with: "
        f'pip install ".[{extra}]"'
    )


def in_bytes(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{count / 1e6:,.1f} MB"


def warn(text: str) -> None:
    """On standard error, and even when quiet."""
    print(f"rollick: warning: {text}", file=sys.stderr)
