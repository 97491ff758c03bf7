"""Copies stepped in other processes.

Gymnasium's AsyncVectorEnv does not serve here: it has one process for each copy, cannot reset one
copy with a seed of its own, and either forks, which is unsafe beside JAX's threads, or imports the
user's script again. A worker is instead a fresh `python -m`, spoken to over its standard streams,
so it also works from a notebook and ends by itself if the run is killed.
"""

import contextlib
import os
import pickle
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from typing import IO, Any

import cloudpickle
import numpy as np

from rollick import importing
from rollick.envs.copies import Copies, Copy, Plan
from rollick.envs.opening import Declared, open_plain
from rollick.envs.options import EnvOptions
from rollick.envs.reader import Protocol, Step
from rollick.envs.source import Source
from rollick.errors import Refused, RunFailed

SECONDS_TO_CLOSE = 3


class Worker:
    def __init__(self, number: int, copies: range) -> None:
        self.number, self.copies = number, copies
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-m", __name__],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | {"JAX_PLATFORMS": "cpu", "PYTHONPATH": os.pathsep.join(sys.path)},
            # Ctrl-C is for the run, which saves first and then closes its workers.
            start_new_session=True,
        )
        assert self.process.stdin and self.process.stdout
        self.requests, self.answers = self.process.stdin, self.process.stdout

    def send(self, message: bytes) -> None:
        # If it has died, the `receive` that follows says how.
        with contextlib.suppress(OSError):
            self.requests.write(message)
            self.requests.flush()

    def receive(self) -> Any:
        """The answer, which may be a failure. None if the worker has gone without one."""
        try:
            return pickle.load(self.answers)
        except (EOFError, pickle.UnpicklingError):
            return None

    def failure(self, answer: Exception | None) -> Exception:
        if answer is None:
            code = self.process.wait()
            how = f"was killed by signal {-code}" if code < 0 else f"exited with exit code {code}"
            answer = RunFailed(f"it {how} and gave no error. Without --workers it may say more.")
        if isinstance(answer, Refused):
            return answer
        return RunFailed(f"Worker {self.number} failed: {answer}")


class Workers:
    def __init__(self, source: Source, copies: int, workers: int, options: EnvOptions) -> None:
        shares = np.array_split(np.arange(copies), workers)
        opening = packed((source.portable(), options))
        self.workers = [Worker(n, range(s[0], s[-1] + 1)) for n, s in enumerate(shares)]
        self.ended: list[Worker] = []  # in the order that they did
        for worker in self.workers:
            threading.Thread(target=self._watch, args=(worker,), daemon=True).start()
        try:
            for worker in self.workers:
                worker.send(opening + pickle.dumps(worker.copies))
            self.declared: Declared = self._answers()[0]
        except BaseException:
            self.close()
            raise

    def _watch(self, worker: Worker) -> None:
        """When one worker ends, end the rest, so that the run is not left waiting on a busy one."""
        worker.process.wait()
        self.ended.append(worker)
        self._end_all()

    def _end_all(self) -> None:
        deadline = time.monotonic() + SECONDS_TO_CLOSE
        for worker in self.workers:
            with contextlib.suppress(subprocess.TimeoutExpired):
                worker.process.wait(max(deadline - time.monotonic(), 0))
            worker.process.kill()
            worker.process.wait()

    def _answers(self) -> list[Any]:
        answers = []
        for worker in self.workers:
            answer = worker.receive()
            if answer is None and self.ended and self.ended[0] is not worker:
                first = self.ended[0]
                said = first.receive()
                raise first.failure(said if isinstance(said, Exception) else None)
            if answer is None or isinstance(answer, Exception):
                raise worker.failure(answer)
            answers.append(answer)
        return answers

    def start(self, protocol: Protocol, plan: Plan) -> None:
        for worker in self.workers:
            worker.send(packed((protocol, plan)))

    def reset(self, seedings: Sequence[int]) -> list[Step]:
        return self._call("reset", seedings)

    def step(self, actions: np.ndarray) -> list[Step]:
        return self._call("step", actions)

    def obey(self, orders: Sequence[tuple[int, np.ndarray]]) -> list[Any]:
        return self._call("obey", orders)

    def replay(self, logs: Sequence[tuple[int, np.ndarray]]) -> list[Step]:
        return self._call("replay", logs)

    def _call(self, method: str, arguments: Any) -> list[Step]:
        for worker in self.workers:
            worker.send(pickle.dumps((method, arguments[worker.copies.start : worker.copies.stop])))
        return [step for steps in self._answers() for step in steps]

    def close(self) -> None:
        for worker in self.workers:
            with contextlib.suppress(OSError):
                worker.requests.close()
            worker.answers.close()
        self._end_all()


def packed(thing: Any) -> bytes:
    try:
        return cloudpickle.dumps(thing)
    except Exception as error:
        raise Refused(
            f"The environment cannot be sent to a worker ({error}). Give a class or function that "
            "makes it, with any such objects made inside."
        ) from None


def serve(requests: IO[bytes], answers: IO[bytes]) -> None:
    def answer(message: Any) -> None:
        pickle.dump(message, answers)
        answers.flush()

    with contextlib.ExitStack() as opened:
        try:
            (source, options), indices = pickle.load(requests), pickle.load(requests)
            envs = [opened.enter_context(open_plain(source, options)) for _ in indices]
            answer(Declared.by(envs[0]))
            protocol, plan = pickle.load(requests)
            copies = Copies(
                [Copy(*pair, protocol, plan) for pair in zip(envs, indices, strict=True)]
            )
            while True:
                method, arguments = pickle.load(requests)
                answer(getattr(copies, method)(arguments))
        except (EOFError, BrokenPipeError):
            pass
        except (Refused, RunFailed) as error:
            answer(error)
        except KeyboardInterrupt:
            answer(RunFailed("it was interrupted (KeyboardInterrupt)."))
        except Exception as error:
            answer(importing.user_failure("it raised", error))


def own_streams() -> tuple[IO[bytes], IO[bytes]]:
    """Take over standard input and output, so that an environment's prints go to standard error."""
    streams = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    return streams


if __name__ == "__main__":
    serve(*own_streams())
