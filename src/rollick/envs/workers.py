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
from collections.abc import Sequence
from typing import IO, Any

import cloudpickle
import numpy as np

from rollick.envs import importing
from rollick.envs.copies import Copies, Copy, Plan
from rollick.envs.opening import Declared, open_plain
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
        try:
            answer = pickle.load(self.answers)
        except (EOFError, pickle.UnpicklingError):
            code = self.end()
            how = f"was killed by signal {-code}" if code < 0 else f"exited with exit code {code}"
            answer = RunFailed(f"it {how} and gave no error. Without --workers it may say more.")
        if isinstance(answer, Refused):
            raise answer
        if isinstance(answer, RunFailed):
            raise RunFailed(f"Worker {self.number} failed: {answer}")
        return answer

    def hang_up(self) -> None:
        with contextlib.suppress(OSError):
            self.requests.close()
        self.answers.close()

    def end(self, patience: float = SECONDS_TO_CLOSE) -> int:
        try:
            return self.process.wait(patience)
        except subprocess.TimeoutExpired:
            self.process.kill()
            return self.process.wait()


class Workers:
    def __init__(self, source: Source, copies: int, workers: int, limit: int | None) -> None:
        shares = np.array_split(np.arange(copies), workers)
        opening = _packed(source.portable())
        self.workers = [Worker(n, range(s[0], s[-1] + 1)) for n, s in enumerate(shares)]
        try:
            for worker in self.workers:
                worker.send(opening + pickle.dumps((worker.copies, limit)))
            self.declared: Declared = [worker.receive() for worker in self.workers][0]  # noqa: RUF015
        except BaseException:
            self.close()
            raise

    def start(self, protocol: Protocol, plan: Plan) -> None:
        for worker in self.workers:
            worker.send(_packed((protocol, plan)))

    def reset(self, seedings: Sequence[int]) -> list[Step]:
        return self._call("reset", seedings)

    def step(self, actions: np.ndarray) -> list[Step]:
        return self._call("step", actions)

    def replay(self, logs: Sequence[tuple[int, np.ndarray]]) -> list[Step]:
        return self._call("replay", logs)

    def _call(self, method: str, arguments: Any) -> list[Step]:
        for worker in self.workers:
            worker.send(pickle.dumps((method, arguments[worker.copies.start : worker.copies.stop])))
        return [step for worker in self.workers for step in worker.receive()]

    def close(self) -> None:
        for worker in self.workers:
            worker.hang_up()
        patience = SECONDS_TO_CLOSE
        for worker in self.workers:
            if worker.end(patience) < 0:
                patience = 0


def _packed(thing: Any) -> bytes:
    try:
        return cloudpickle.dumps(thing)
    except Exception as error:
        raise Refused(
            f"The environment cannot be sent to a worker ({error}). Make such objects inside the "
            "factory, or leave out --workers."
        ) from None


def serve(requests: IO[bytes], answers: IO[bytes]) -> None:
    def answer(message: Any) -> None:
        pickle.dump(message, answers)
        answers.flush()

    with contextlib.ExitStack() as opened:
        try:
            source, (indices, limit) = pickle.load(requests), pickle.load(requests)
            envs = [opened.enter_context(open_plain(source, limit)) for _ in indices]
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


if __name__ == "__main__":
    # The streams are taken over, so that an environment's prints go to standard error.
    streams = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    serve(*streams)
