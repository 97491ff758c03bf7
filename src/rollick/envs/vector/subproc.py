"""Environments stepped in other processes.

Gymnasium's AsyncVectorEnv does not serve here: it has one process for each environment, and either
forks, which is unsafe beside JAX's threads, or imports the user's script again. A worker is instead
a fresh Python, spoken to over its standard streams, so it also works from a notebook and ends by
itself if the run is killed.
"""

import contextlib
import pickle
import subprocess
import threading
import time
from collections.abc import Sequence
from typing import IO, Any

import numpy as np

from rollick import importing
from rollick.envs.access import Access
from rollick.envs.factory import EnvFactory
from rollick.envs.info import info_of
from rollick.envs.isolation import job_of
from rollick.envs.options import EnvOptions
from rollick.envs.vector.base import EpisodePlan
from rollick.envs.vector.child import Child, own_streams, packed
from rollick.envs.vector.monitor import Step
from rollick.envs.vector.serial import SerialVecEnv, SubEnv
from rollick.errors import Refused, RunFailed, warn
from rollick.spaces.codec import SpaceCodec
from rollick.spaces.info import EnvInfo

SECONDS_TO_CLOSE = 3
SEEDS_APART = 2**20  # so that no two workers' constructors draw the same numbers


class Worker(Child):
    def __init__(self, number: int) -> None:
        super().__init__(__name__, {"JAX_PLATFORMS": "cpu"})
        self.number, self.share = number, slice(0)

    def failure(self, answer: Exception | None) -> Exception:
        if answer is None:
            code = self.process.wait()
            how = f"was killed by signal {-code}" if code < 0 else f"exited with exit code {code}"
            answer = RunFailed(f"it {how} and gave no error. Without --workers it may say more.")
        if isinstance(answer, Refused):
            return answer
        return RunFailed(f"Worker {self.number} failed: {answer}")


class SubprocVecEnv:
    def __init__(
        self, factory: EnvFactory, workers: int, options: EnvOptions, seed: int = 0
    ) -> None:
        opening = packed((factory.make_portable(), options))
        self.workers = [Worker(number) for number in range(workers)]
        self.ended: list[Worker] = []  # in the order that they did
        for worker in self.workers:
            threading.Thread(target=self._watch, args=(worker,), daemon=True).start()
        try:
            for worker in self.workers:
                worker.send(pickle.dumps((seed, worker.number * SEEDS_APART)) + opening)
            self.info: EnvInfo = self._answers()[0]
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

    def start(self, codec: SpaceCodec, options: EnvOptions, plan: EpisodePlan) -> None:
        """Have each worker, which has opened one environment so far, open the rest of its share."""
        shares = np.array_split(np.arange(plan.num_envs), len(self.workers))
        for worker, share in zip(self.workers, shares, strict=True):
            worker.share = slice(share[0], share[-1] + 1)
            worker.send(packed((share.tolist(), codec, options, plan)))

    def reset(self, seedings: Sequence[int]) -> list[Step]:
        return self._call("reset", seedings)

    def step(self, actions: np.ndarray, orders: Sequence[int] | None = None) -> list[Any]:
        return self._call("step", actions, *([] if orders is None else [orders]))

    def replay(self, logs: Sequence[tuple[int | None, np.ndarray]]) -> list[Any]:
        return self._call("replay", logs)

    def access(self, accesses: Sequence[Sequence[Access]]) -> list[list[object]]:
        return self._call("access", accesses)

    def masked(self) -> set[str]:
        return set(self._call("masked"))

    def _call(self, method: str, *arguments: Sequence[object] | np.ndarray) -> list[Any]:
        for worker in self.workers:
            worker.send(pickle.dumps((method, [each[worker.share] for each in arguments])))
        return [step for steps in self._answers() for step in steps]

    def close(self) -> None:
        for worker in self.workers:
            worker.hang_up()
            worker.answers.close()
        self._end_all()


def serve(requests: IO[bytes], answers: IO[bytes]) -> None:
    def answer(message: object) -> None:
        # Whole or not at all, since what an environment answers a callback may not pickle.
        answers.write(pickle.dumps(message))
        answers.flush()

    with contextlib.ExitStack() as opened:
        try:
            job = job_of(opened)
            job.seed, job.opened_envs = pickle.load(requests)
            factory, first_options = pickle.load(requests)
            (first,) = factory.open(first_options, opened)
            if (info := info_of(first)).is_vector:
                raise Refused(
                    f"{factory.label} is a vector environment, which runs its own copies. Leave "
                    "out --workers, or give the single environment."
                )
            answer(info)
            indices, *settings = pickle.load(requests)
            envs = factory.open(first_options, opened, len(indices), first)
            vec_env = SerialVecEnv(
                [SubEnv(*pair, *settings) for pair in zip(envs, indices, strict=True)]
            )
            while True:
                method, arguments = pickle.load(requests)
                answer(getattr(vec_env, method)(*arguments))
        except (EOFError, BrokenPipeError):
            pass
        except (Refused, RunFailed) as error:
            answer(error)
        except KeyboardInterrupt:
            answer(RunFailed("it was interrupted (KeyboardInterrupt)."))
        except BaseException as error:
            answer(importing.user_failure("it raised", error))


def main() -> None:
    try:
        serve(*own_streams())
    except RunFailed as failure:
        # From closing an environment, when the run no longer listens.
        warn(str(failure))
