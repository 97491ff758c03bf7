"""A call of `train` or `resume` in a process of its own."""

import contextlib
import pickle
import queue
import signal
import threading
from collections.abc import Callable, Mapping, Sequence

import rollick
from rollick.callbacks.base import Line
from rollick.envs.vector.child import Child, own_streams, packed
from rollick.errors import Lost, Refused, RunFailed
from rollick.runtime import THREADS
from rollick.training.failures import explained
from rollick.training.signals import Signalled

# Is given each line of metrics, and answers True to end the run.
Watch = Callable[[Line], bool | None]


class Apart:
    """The process gets copies of the arguments and the callbacks, and starts at `follow`."""

    def __init__(
        self,
        function: str,
        arguments: Mapping[str, object],
        callbacks: Sequence[object] = (),
        threads: int = 1,
    ) -> None:
        self.call = packed((function, arguments, callbacks))
        self.child = Child(__name__, {THREADS: str(threads)})

    def follow(self, watch: Watch) -> None:
        """Return once the process has ended, or raise what it failed with."""
        child = self.child
        with child.process:
            try:
                child.send(self.call)
                while isinstance(answer := child.receive(), dict):
                    child.send(pickle.dumps(bool(watch(answer))))
            finally:
                child.hang_up()
        if answer is None:
            raise Lost(f"Its process ended with status {child.process.returncode}.")
        if answer:
            raise answer

    def interrupt(self) -> None:
        """Close its pipe, since on Windows `terminate` gives no time to save."""
        self.child.hang_up()


def main() -> None:
    """Make the call, in its own process. The last answer is a failure, or False."""
    requests, answers = own_streams()

    def answer(message: Line | Exception | bool) -> None:
        with contextlib.suppress(OSError):
            answers.write(pickle.dumps(message))
            answers.flush()

    def listen() -> None:
        with contextlib.suppress(EOFError, OSError, pickle.UnpicklingError):
            while True:
                replies.put(pickle.load(requests))
        # Whoever started it has gone, or wants it to save and stop.
        if not ended.is_set():
            ended.set()
            signal.raise_signal(signal.SIGTERM)
        replies.put(False)

    def relay(line: Line) -> bool:
        answer(line)
        return not ended.is_set() and replies.get()

    ended, replies, failure = threading.Event(), queue.SimpleQueue[bool](), None
    try:
        function, arguments, callbacks = pickle.load(requests)
        threading.Thread(target=listen, daemon=True).start()
        getattr(rollick, function)(**arguments, callback=[*callbacks, relay], quiet=True)
    except Signalled:
        raise
    except (Exception, SystemExit) as error:
        failure = error if isinstance(error, Refused | RunFailed) else explained(error)
    ended.set()
    answer(failure or False)
