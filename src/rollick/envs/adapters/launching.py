"""Starting a game, and ending that game and no other."""

import contextlib
import os
import shutil
import socket
import subprocess
import tempfile
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO

import psutil

from rollick.errors import Refused, nearest

LOOPBACK = "127.0.0.1"
LAST_WORDS = 1500  # bytes of a game's output to show when it fails
DYING = 2  # seconds to wait for a killed process to go


def executable(candidates: Sequence[Path], what: str) -> str:
    """The first of these that is a file, or else a command of the first one's name."""
    given = candidates[0]
    found = next((str(x.absolute()) for x in candidates if x.is_file()), shutil.which(given))
    if found is None:
        siblings = [path.name for path in given.parent.glob("*")]
        raise Refused(f"There is no {what} at {given}.{nearest(given.name, siblings)}")
    if not os.access(found, os.X_OK):
        raise Refused(f"{found} is not executable. Allow it with: chmod +x {found}")
    return found


def port_in_use(port: int, cure: str) -> Refused:
    return Refused(f"Port {port} is in use, perhaps by an earlier run or its game. {cure}")


def is_free_for_udp(port: int) -> bool:
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        try:
            probe.bind((LOOPBACK, port))
        except OSError:
            return False
    return True


class Game:
    def __init__(
        self, command: Sequence[str], environment: Mapping[str, str] | None = None
    ) -> None:
        self.name, self.output = Path(command[0]).name, tempfile.TemporaryFile()  # noqa: SIM115
        try:
            self.process = psutil.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=self.output,
                stderr=subprocess.STDOUT,
                env=environment,
                # Ctrl-C is for the run, which saves first and then closes its game.
                start_new_session=True,
            )
        except OSError as error:
            raise Refused(
                f"Cannot start {command[0]}: {error.strerror}. Is it built for this system?"
            ) from None
        self._finaliser = weakref.finalize(self, _end, self.process, self.output)

    def fate(self) -> str | None:
        """How it ended and what it last printed, or None while it runs."""
        if (code := self.process.poll()) is None:
            return None
        self.output.seek(max(self.output.seek(0, os.SEEK_END) - LAST_WORDS, 0))
        said = self.output.read().decode(errors="replace").strip()
        how = f"was killed by signal {-code}" if code < 0 else f"exited with exit code {code}"
        return f"{self.name} {how}." + (f" It last printed:\n{said}" if said else "")

    def end(self, patience: float = 0) -> None:
        """Give it `patience` seconds to leave by itself."""
        with contextlib.suppress(psutil.TimeoutExpired):
            self.process.wait(patience)
        self._finaliser()


def _end(process: psutil.Popen, output: IO[bytes]) -> None:
    # A launcher script's children too. psutil refuses to kill a process whose id has been reused.
    family = []
    with contextlib.suppress(psutil.NoSuchProcess):
        family = [*process.children(recursive=True), process]
    for each in family:
        with contextlib.suppress(psutil.NoSuchProcess):
            each.kill()
    process.wait()
    # Until a child has gone, it holds the port that the next launch needs.
    psutil.wait_procs(family[:-1], timeout=DYING)
    output.close()
