"""Whatever else ends a command or a trial, as a failure that blames the right party."""

import sysconfig
import traceback

from rollick import importing
from rollick.errors import RunFailed


def explained(error: BaseException) -> RunFailed:
    if isinstance(error, SystemExit):
        return importing.user_failure("Your code called sys.exit before the work was done", error)
    not_theirs = importing.PACKAGE, "<", *map(sysconfig.get_path, ("stdlib", "purelib"))
    frames = traceback.extract_tb(error.__traceback__)
    if not all(frame.filename.startswith(not_theirs) for frame in frames):
        return importing.user_failure("Your code raised", error)
    if isinstance(error, OSError | MemoryError):
        return RunFailed(f"{type(error).__name__}: {error}")
    trace = "".join(traceback.format_exception(error)).rstrip()
    return RunFailed(f"This may be a fault in rollick. If you report it, include:\n{trace}")
