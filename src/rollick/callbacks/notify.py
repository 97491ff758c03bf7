"""Sending the learning curve through Apprise, on a thread that training never waits for."""

import contextlib
import importlib.util
import os
import queue
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path

from rollick.callbacks.base import Callback, Ending, RunView, Status
from rollick.callbacks.curve import Curve
from rollick.config import secrets
from rollick.errors import Refused, missing_extra

# The addresses hold passwords, so they are read from here alone, and are never shown or stored.
VARIABLE = "ROLLICK_NOTIFY"
SECONDS_TO_FINISH = 15

Message = tuple[str, str, bytes | None]  # a title, a body and the curve


class Notifier:
    def __init__(self, warn: Callable[[str], None]) -> None:
        if importlib.util.find_spec("apprise") is None:
            raise missing_extra("--notify", "notify")
        import apprise

        self.services, self.warn = apprise.Apprise(), warn
        addresses = os.environ.get(VARIABLE, "").split()
        if not addresses or not all(map(self.services.add, addresses)):
            raise Refused(
                f"--notify needs the variable {VARIABLE} to hold Apprise addresses, such as "
                "mailtos://user:password@example.com. It is unset, or holds something else."
            )
        self.waiting: queue.SimpleQueue[Message | None] = queue.SimpleQueue()
        self.thread = threading.Thread(target=self._deliver, daemon=True)
        self.thread.start()

    def send(self, title: str, body: str, picture: bytes | None) -> None:
        """Queue a message, in place of any that is still waiting behind a slow one."""
        with contextlib.suppress(queue.Empty):
            self.waiting.get_nowait()
        self.waiting.put((" ".join(title.split()), body, picture))

    def _deliver(self) -> None:
        while message := self.waiting.get():
            try:
                self._notify(*message)
            except Exception as error:
                # Its words could hold an address.
                self.warn(f"A notification was not delivered ({type(error).__name__}).")

    def _notify(self, title: str, body: str, picture: bytes | None) -> None:
        with tempfile.TemporaryDirectory() as scratch:
            file = Path(scratch, "curve.png")
            file.write_bytes(picture or b"")
            # One at a time, since Apprise's own threads would hold up Python's exit.
            for service in self.services:
                if not type(self.services)(service).notify(
                    body, title, body_format="text", attach=str(file) if picture else None
                ):
                    self.warn(f"A notification by {service.service_name} was not delivered.")

    def close(self) -> None:
        self.waiting.put(None)
        self.thread.join(SECONDS_TO_FINISH)
        if self.thread.is_alive():
            self.warn(f"A notification was still undelivered after {SECONDS_TO_FINISH} s.")


class Notifications(Callback):
    def __init__(self, notifier: Notifier, curve: Curve, arguments: object = ()) -> None:
        """An error may repeat the environment's `arguments`, whose text is taken out of it."""
        self.notifier, self.curve, self.arguments = notifier, curve, arguments

    def report(self, run: RunView) -> None:
        if not run.is_over:
            self._send("is running", run.status(), "")

    def on_end(self, ending: Ending, status: Status, detail: str) -> None:
        self._send(ending, status, secrets.redacted(detail, self.arguments))

    def _send(self, news: str, status: Status, detail: str) -> None:
        body = f"{self.curve.run}: {status.text}\n{detail}".strip()
        self.notifier.send(f"rollick: {self.curve.title} {news}", body, self.curve.picture())
