"""The SCR protocol's client. Any datagram may be lost, so every wait repeats its request."""

import contextlib
import re
import select
import socket
import time
from collections.abc import Callable, Iterator, Mapping

import numpy as np

from rollick.errors import Refused, RunFailed
from rollick.tasks import driving

IDENTIFIED, ENDINGS = "***identified***", ("***restart***", "***shutdown***")
INIT, RESTART = f"SCR(init {' '.join(map(str, driving.RAYS))})", "(meta 1)"
# How many numbers each sensor that is read must have.
NEEDED = {name: count for name, (count, _) in driving.OBSERVED.items()}
NEEDED |= dict.fromkeys(("damage", "racePos", "distRaced", "curLapTime", "lastLapTime"), 1)
GROUP = re.compile(r"\((\w+) ([^()]*)\)")
LARGEST = 2**17  # bytes, for builds that add an image
REPEAT_AFTER, SETTLE = 0.1, 0.02  # seconds


def parsed(message: str) -> driving.Sensors | None:
    """Parse the sensors, or return None unless each that is read is there, whole and finite."""
    groups = dict(GROUP.findall(message))
    try:
        sensors = {
            name: np.array(groups[name].split(), float).reshape(() if count == 1 else count)
            for name, count in NEEDED.items()
        }
    except (KeyError, ValueError):
        return None
    return sensors if np.isfinite(np.hstack(list(sensors.values()))).all() else None


def written(controls: Mapping[str, float]) -> str:
    return "".join(f"({name} {value:.6g})" for name, value in controls.items())


class Link:
    def __init__(
        self,
        host: str,
        port: int,
        timeout: float,
        check: Callable[[], None],
        udp_socket: socket.socket | None = None,
    ) -> None:
        """`check` is called while waiting, and raises if the game is known to be gone.

        A game in a network namespace is reached through a `udp_socket` that was made there.
        """
        self.where, self.timeout, self.check = f"{host}:{port}", timeout, check
        self.socket = udp_socket or socket.socket(type=socket.SOCK_DGRAM)
        try:
            if host.startswith("127."):
                self.socket.bind((host, 0))
            # Connected, it hears no one but the game.
            self.socket.connect((host, port))
        except OSError as error:
            self.socket.close()
            raise Refused(f"Cannot reach {self.where}: {error}. Check host and port.") from None

    def send(self, *messages: str) -> None:
        for message in messages:
            # A closed port is no error yet: the game opens a new one at every start.
            with contextlib.suppress(ConnectionError):
                self.socket.send(message.encode())

    def heard(self, wait: float = 0) -> list[str]:
        """All that has come, oldest first, after waiting this long for the first."""
        messages, deadline = list[str](), time.monotonic() + wait

        def patience() -> float:
            return 0 if messages else max(deadline - time.monotonic(), 0)

        while select.select([self.socket], [], [], patience())[0]:
            with contextlib.suppress(ConnectionError):
                messages.append(self.socket.recv(LARGEST).decode(errors="replace").rstrip("\0"))
        return messages

    def _replies(self, silence: str) -> Iterator[list[str]]:
        deadline = time.monotonic() + self.timeout
        while time.monotonic() < deadline:
            if not (messages := self.heard(REPEAT_AFTER)):
                self.check()
            yield messages
        raise RunFailed(
            f"TORCS at {self.where} {silence} within {self.timeout:g} s (--env-args timeout=... "
            "changes that)."
        )

    def start(self, running: bool) -> driving.Sensors | None:
        """Join a new race, first ending any that may be `running`. None if it ends at once."""
        self.heard()
        self.send(RESTART if running else INIT)
        silence = "started no race for a driver scr_server, which needs the SCR patch,"
        for messages in self._replies(silence):
            if IDENTIFIED in messages:
                return self._newest(messages[messages.index(IDENTIFIED) + 1 :], None)
            if running and not any(ending in messages for ending in ENDINGS):
                self.send(RESTART)
            elif any(map(parsed, messages)) and not running:
                # Only the greeting was lost.
                return self._newest(messages, None)
            self.send(INIT)
        return None

    def drive(self, controls: Mapping[str, float]) -> driving.Sensors | None:
        """Send the controls, and return the sensors that follow, or None if the race is over."""
        # A game that did not wait has sent sensors that are older than these controls.
        if any(message in ENDINGS for message in self.heard()):
            return None
        self.send(action := written(controls))
        return self._newest([], action)

    def _newest(self, messages: list[str], action: str | None) -> driving.Sensors | None:
        replies, repeats = self._replies("sent no sensors that could be read"), 0
        while not any(message in ENDINGS for message in messages):
            if sensors := next(filter(None, map(parsed, reversed(messages))), None):
                # A game that was only slow answers each repeat too, which would leave us behind.
                if not (repeats and (messages := self.heard(SETTLE))):
                    return sensors
                repeats -= 1
            elif not (messages := next(replies)):
                self.send(action or written({"accel": 0}))
                repeats += 1
        return None
