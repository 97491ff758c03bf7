"""Running each trial in a process of its own, on one thread."""

import contextlib
import os
import pickle
import signal
import subprocess
import sys
import threading
from typing import Any

import rollick
from rollick.envs.vector.subproc import own_streams, packed
from rollick.errors import Lost, Refused, RunFailed
from rollick.experiments.trials import Trial, Watch
from rollick.runtime import THREADS, cores


class Processes:
    def __init__(self, slots: int | None, threads: int | None) -> None:
        self.threads = threads or 1
        self.slots = slots or max(cores() // self.threads, 1)
        self.running: set[subprocess.Popen] = set()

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
        ) as process:
            assert process.stdin and process.stdout
            self.running.add(process)
            try:
                while True:
                    process.stdin.write(request)
                    process.stdin.flush()
                    if not isinstance(answer := pickle.load(process.stdout), dict):
                        break
                    request = pickle.dumps(bool(watch(answer)))
            except (EOFError, pickle.UnpicklingError, BrokenPipeError):
                answer = Lost(f"Its process ended with status {process.wait()}.")
            finally:
                self.running.discard(process)
                with contextlib.suppress(BrokenPipeError):
                    process.stdin.close()
        if answer:
            raise answer

    def interrupt(self) -> None:
        while self.running:
            self.running.pop().terminate()


def serve() -> None:
    """What that process does."""
    requests, answers = own_streams()

    def answer(message: Any) -> None:
        answers.write(pickle.dumps(message))
        answers.flush()

    def relay(line: dict[str, Any]) -> bool:
        try:
            answer(line)
            return pickle.load(requests)
        except (EOFError, BrokenPipeError):
            # Whoever started it has gone, so it saves and stops.
            if not orphaned.is_set():
                orphaned.set()
                signal.raise_signal(signal.SIGTERM)
            return False

    orphaned, (function, arguments) = threading.Event(), pickle.load(requests)
    try:
        getattr(rollick, function)(**arguments, callback=relay, quiet=True)
    except (Refused, RunFailed) as error:
        answer(error)
    else:
        answer(None)
