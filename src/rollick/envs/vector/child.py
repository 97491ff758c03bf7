"""A fresh Python process, spoken to in pickles over its standard streams."""

import contextlib
import os
import pickle
import subprocess
import sys
from typing import IO, Any

import cloudpickle

from rollick.errors import Refused


class Child:
    """A process that calls `main()` of `module`, with these environment variables added."""

    def __init__(self, module: str, variables: dict[str, str]) -> None:
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-c", f"import {module} as child; child.main()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | variables | {"PYTHONPATH": os.pathsep.join(sys.path)},
            # Ctrl-C is for the parent, which decides when and how its children end.
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),  # Windows' way
        )
        assert self.process.stdin and self.process.stdout
        self.requests, self.answers = self.process.stdin, self.process.stdout

    def send(self, message: bytes) -> None:
        # If it has died or been hung up on, the `receive` that follows still hears it out.
        with contextlib.suppress(OSError, ValueError):
            self.requests.write(message)
            self.requests.flush()

    def receive(self) -> Any:
        """Read the answer, which may be a failure. Return None if it has gone without one."""
        try:
            return pickle.load(self.answers)
        except (EOFError, pickle.UnpicklingError):
            return None

    def hang_up(self) -> None:
        with contextlib.suppress(OSError):
            self.requests.close()


def packed(thing: object) -> bytes:
    try:
        return cloudpickle.dumps(thing)
    except Exception as error:
        raise Refused(
            f"The environment cannot be sent to a worker ({error}). Give a class or function that "
            "makes it, with any such objects made inside. The same holds for a seed's Callback."
        ) from None


def own_streams() -> tuple[IO[bytes], IO[bytes]]:
    """Take over standard input and output, so that an environment's prints go to standard error."""
    streams = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    return streams
