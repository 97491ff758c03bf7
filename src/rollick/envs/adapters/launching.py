"""Starting a game, and ending that game and no other."""

import contextlib
import functools
import os
import shutil
import socket
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO

import psutil

from rollick.errors import Refused, RunFailed, nearest

LOOPBACK = "127.0.0.1"
LAST_WORDS = 1500  # bytes of a game's output to show when it fails
DYING = 2  # seconds to wait for a killed process to go
IN_NAMESPACE = sys.executable, "-I", "-S", str(Path(__file__).with_name("network_namespace.py"))


def executable(candidates: Sequence[Path], what: str) -> str:
    """Find the first of these that is a file, or else a command of the first one's name."""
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


def reserve_for_udp(port: int) -> socket.socket | None:
    """Claim a UDP port for a game, until the socket that is returned is closed. None if taken.

    The game binds its port later, and anew for each race. So the claim that other runs see is the
    TCP port of the same number, on which nothing listens.
    """
    claim = socket.socket()
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        try:
            claim.bind((LOOPBACK, port))
            probe.bind((LOOPBACK, port))
        except OSError:
            claim.close()
            return None
    return claim


@functools.cache
def has_private_networks() -> bool:
    """Return True if this system lets a game be started in a network namespace of its own."""
    if sys.platform != "linux":
        return False
    return subprocess.run(IN_NAMESPACE, capture_output=True, check=False).returncode == 0


class GameProcess:
    def __init__(
        self,
        command: Sequence[str],
        environment: Mapping[str, str] | None = None,
        private_network: bool = False,
    ) -> None:
        """With a `private_network`, nothing reaches the game but its `udp_socket`."""
        self.name, self.output = Path(command[0]).name, tempfile.TemporaryFile()  # noqa: SIM115
        self.udp_socket: socket.socket | None = None
        if not private_network:
            self._start(command, environment)
            return
        ours, theirs = socket.socketpair()
        with ours:
            with theirs:
                channel = theirs.fileno()
                self._start([*IN_NAMESPACE, str(channel), *command], environment, [channel])
            descriptors = socket.recv_fds(ours, 1, 1)[1]
        if not descriptors:
            self.process.wait()
            raise RunFailed(f"No network namespace could be made: {self.fate()}")
        self.udp_socket = socket.socket(fileno=descriptors[0])

    def _start(
        self,
        command: Sequence[str],
        environment: Mapping[str, str] | None,
        inherited: Sequence[int] = (),
    ) -> None:
        try:
            self.process = psutil.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=self.output,
                stderr=subprocess.STDOUT,
                env=environment,
                pass_fds=inherited,
                # Ctrl-C is for the run, which saves first and then closes its game.
                start_new_session=True,
            )
        except OSError as error:
            raise Refused(
                f"Cannot start {command[0]}: {error.strerror}. Is it built for this system?"
            ) from None
        self._finaliser = weakref.finalize(self, _end, self.process, self.output)

    def fate(self) -> str | None:
        """Say how the game ended and what it last printed, or return None while it runs."""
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
