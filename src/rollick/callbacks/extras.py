"""Keeping a run going when something that only shows it fails: a picture, a video or a chart."""

import contextlib
from collections.abc import Iterator

from rollick.errors import warn


class Extra:
    """An output that training can do without. Its first failure is a warning, and none is more."""

    def __init__(self, name: str) -> None:
        self.name, self.has_failed = name, False

    @contextlib.contextmanager
    def attempt(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not self.has_failed:
                warn(f"{self.name} failed, and the run goes on without it: {_cause(error)}")
            self.has_failed = True


def _cause(error: Exception) -> str:
    """Return the disk's own words if it failed, since rollick's would say to resume the run."""
    disk = error if isinstance(error, OSError) else error.__context__
    return str(disk if isinstance(disk, OSError) and error.__cause__ is None else error)
