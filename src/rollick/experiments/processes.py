"""Running each trial in a process of its own, on one thread."""

import contextlib
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
from typing import IO, Any

import rollick
from rollick.envs.vector.subproc import own_streams, packed
from rollick.errors import Lost, Refused, RunFailed
from rollick.experiments.trials import Trial, Watch
from rollick.runtime import THREADS, cores
from rollick.training.failures import explained
from rollick.training.signals import Signalled


class Processes:
    def __init__(self, slots: int | None, threads: int | None) -> None:
        self.threads = threads or 1
        self.slots = slots or max(cores() // self.threads, 1)
        self.running: set[IO[bytes]] = set()

    def run(self, trial: Trial, watch: Watch) -> None:
        request = packed(trial.call(trial.path))
        variables = {THREADS: str(self.threads), "PYTHONPATH": os.pathsep.join(sys.path)}
        with subprocess.Popen(
            [sys.executable, "-P", "-c", f"import {__name__} as trial; trial.serve()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | variables,
            # Ctrl-C reaches it once, through `interrupt`. Twice would stop it unsaved.
            start_new_session=True,
            creationflags=getattr(subprocess, "CREATE_NEW_PROCESS_GROUP", 0),
        ) as process:
            assert process.stdin and process.stdout
            self.running.add(process.stdin)
            try:
                while True:
                    # After `interrupt` the pipe is closed, and its last lines are still heard.
                    with contextlib.suppress(ValueError, OSError):
                        process.stdin.write(request)
                        process.stdin.flush()
                    if not isinstance(answer := pickle.load(process.stdout), dict):
                        break
                    request = pickle.dumps(bool(watch(answer)))
            except (EOFError, pickle.UnpicklingError):
                answer = Lost(f"Its process ended with status {process.wait()}.")
            finally:
                self.running.discard(process.stdin)
                with contextlib.suppress(BrokenPipeError):
                    process.stdin.close()
        if answer:
            raise answer

    def interrupt(self) -> None:
        """By closing each one's pipe, since on Windows `terminate` gives no time to save."""
        while self.running:
            with contextlib.suppress(OSError, KeyError):
                self.running.pop().close()


def serve() -> None:
    """What that process does."""
    requests, answers = own_streams()

    def answer(message: Any) -> None:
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

    def relay(line: dict[str, Any]) -> bool:
        answer(line)
        return not ended.is_set() and replies.get()

    ended, replies, failure = threading.Event(), queue.SimpleQueue[bool](), None
    try:
        function, arguments = pickle.load(requests)
        threading.Thread(target=listen, daemon=True).start()
        getattr(rollick, function)(**arguments, callback=relay, quiet=True)
    except Signalled:
        raise
    except (Exception, SystemExit) as error:
        failure = error if isinstance(error, Refused | RunFailed) else explained(error)
    ended.set()
    answer(failure)
