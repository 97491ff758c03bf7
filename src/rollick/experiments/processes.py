"""Running each trial in a process of its own, on one thread."""

import contextlib
import pickle
import queue
import signal
import threading

import rollick
from rollick.callbacks.base import Line
from rollick.envs.vector.child import Child, own_streams, packed
from rollick.errors import Lost, Refused, RunFailed
from rollick.experiments.trials import Trial, Watch
from rollick.runtime import THREADS, cores
from rollick.training.failures import explained
from rollick.training.signals import Signalled


class Processes:
    def __init__(self, slots: int | None, threads: int | None) -> None:
        self.threads = threads or 1
        self.slots = slots or max(cores() // self.threads, 1)
        self.running: set[Child] = set()

    def run(self, trial: Trial, watch: Watch) -> None:
        request = packed((*trial.call(trial.path), trial.callbacks))
        child = Child(__name__, {THREADS: str(self.threads)})
        self.running.add(child)
        with child.process:
            try:
                child.send(request)
                while isinstance(answer := child.receive(), dict):
                    child.send(pickle.dumps(bool(watch(answer))))
            finally:
                self.running.discard(child)
                child.hang_up()
        if answer is None:
            raise Lost(f"Its process ended with status {child.process.returncode}.")
        if answer:
            raise answer

    def interrupt(self) -> None:
        """Close each one's pipe, since on Windows `terminate` gives no time to save."""
        while self.running:
            with contextlib.suppress(KeyError):
                self.running.pop().hang_up()


def main() -> None:
    """Run one trial, in its own process. Its last answer is a failure, or False."""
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
