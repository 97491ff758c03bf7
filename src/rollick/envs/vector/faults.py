"""Telling a step that fails now and then, as a solver's or a sensor's does, from a broken task."""

import errno
import traceback
from dataclasses import dataclass, field
from pathlib import Path

from rollick import importing
from rollick.errors import Refused, RunFailed, warn

# A fault repeats if it ends this many episodes in a row at one step, or at any steps.
AT_ONE_STEP, AT_ANY_STEP = 3, 20
# What the process has run out of, it needs for learning and saving too.
EXHAUSTED = errno.EMFILE, errno.ENFILE, errno.ENOMEM


@dataclass
class Faults:
    """This counts the steps of one environment that have raised."""

    limit: int
    count: int = 0
    streak: list[int] = field(default_factory=list)  # of episodes in a row, the step that raised

    def add(self, error: Exception, where: str, episode_step: int) -> None:
        """Count a fault, and raise it if the environment cannot be trusted to go on."""
        is_exhausted = isinstance(error, OSError) and error.errno in EXHAUSTED
        if not self.limit or is_exhausted or isinstance(error, Refused | RunFailed | MemoryError):
            raise error
        self.count += 1
        self.streak.append(episode_step)
        if reason := self._reason_to_stop():
            raise importing.user_failure(f"{where}. {reason}", error) from error
        if self.count == 1:
            place = traceback.extract_tb(error.__traceback__)[-1]
            warn(
                f"{where}: {type(error).__name__}: {error} ({Path(place.filename).name}, line "
                f"{place.lineno}). That episode is cut, and further faults are only counted. "
                "--max-faults 0 stops at the first, with its traceback."
            )

    def _reason_to_stop(self) -> str | None:
        step = self.streak[-1]
        if self.streak[-AT_ONE_STEP:] == [step] * AT_ONE_STEP:
            return f"It has raised at step {step} of {AT_ONE_STEP} episodes in a row"
        if len(self.streak) >= AT_ANY_STEP:
            return f"It has raised in {AT_ANY_STEP} episodes in a row"
        if self.count > self.limit:
            return f"That makes {self.count} faults, and --max-faults allows {self.limit}"
        return None
