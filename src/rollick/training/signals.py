"""Hearing Ctrl-C, SIGTERM or a closed terminal at a moment when the run can be saved."""

import signal
import threading
from typing import Any, NoReturn


class Signalled(SystemExit):
    """The exit that a signal asked for, as opposed to one in the user's code."""


class Signals:
    """Holds back the first signal until it is asked for. A second one acts at once."""

    listening: "Signals | None" = None

    def __enter__(self) -> "Signals":
        self.received: int | None = None
        self.previous: dict[int, Any] = {}
        self.outer, self.hearer = Signals.listening, self
        # Only the main thread may handle signals. The others hear what it does.
        if threading.current_thread() is not threading.main_thread():
            self.hearer = self.outer or self
            return self
        # Under nohup a hang-up is ignored, and must stay so. Windows has none.
        hang_up = getattr(signal, "SIGHUP", None)
        fatal = [hang_up] if hang_up and signal.getsignal(hang_up) == signal.SIG_DFL else []
        for number in (signal.SIGINT, signal.SIGTERM, *fatal):
            self.previous[number] = signal.signal(number, self._hear)
        Signals.listening = self
        return self

    def __exit__(self, *_: Any) -> None:
        for number, handler in self.previous.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
            Signals.listening = self.outer

    def has_come(self) -> bool:
        return self.hearer.received is not None

    def repeat(self) -> None:
        """From another thread, send the signal again, which breaks into a call that is waiting."""
        assert self.received is not None
        if hasattr(signal, "pthread_kill"):
            signal.pthread_kill(threading.main_thread().ident or 0, self.received)
        else:
            signal.raise_signal(self.received)

    def _hear(self, number: int, _: Any) -> None:
        if self.received is not None:
            self.deliver()
        self.received = number

    def deliver(self) -> NoReturn:
        number = self.hearer.received or 0
        raise KeyboardInterrupt if number == signal.SIGINT else Signalled(128 + number)


class NoSignals(Signals):
    """Leaves every signal to the program that the run is a part of."""

    def __enter__(self) -> "Signals":
        self.received, self.previous, self.hearer = None, {}, self
        return self
