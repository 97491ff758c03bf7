"""Any backend's copies as one batch of arrays, with the log that lets a resume restore them."""

import contextlib
from typing import Any

import numpy as np
import xxhash
from gymnasium.vector import VectorEnv

from rollick.core import ACT, Frame
from rollick.envs.copies import Backend, Copies, Copy, Plan
from rollick.envs.opening import as_host
from rollick.envs.options import EnvOptions
from rollick.envs.parcel import stacked
from rollick.envs.reader import Protocol, Step
from rollick.envs.source import Source, is_jax_env
from rollick.envs.vector import VectorCopies
from rollick.errors import Refused, RunFailed

# A copy that takes more steps than this without a seeded reset cannot be restored.
LONGEST_LOG = 100_000


def open_one(source: Source, options: EnvOptions, opened: contextlib.ExitStack) -> Any:
    """`opened` closes it, unless it is the user's own instance."""
    env = source.open(options)
    if not source.is_instance and not is_jax_env(env):
        opened.callback(env.close)
    return env


def open_copies(
    source: Source,
    copies: int,
    options: EnvOptions,
    opened: contextlib.ExitStack,
    first: Any = None,
) -> list[Any]:
    """Environments that Python can step. A vector environment stands alone for all its copies."""
    first = open_one(source, options, opened) if first is None else first
    if isinstance(first, VectorEnv):
        return [first]
    envs = [
        as_host(first),
        *(as_host(open_one(source, options, opened)) for _ in range(copies - 1)),
    ]
    if len({id(env.unwrapped) for env in envs}) < copies:
        raise Refused(
            f"{source.label} is one environment, so it cannot be {copies} copies. Give a class or "
            "function that makes a new one each time, or use --num-envs 1."
        )
    return envs


def in_process(envs: list[Any], protocol: Protocol, plan: Plan) -> Backend:
    if isinstance(envs[0], VectorEnv):
        return VectorCopies(envs[0], protocol, plan)
    return Copies([Copy(env, index, protocol, plan) for index, env in enumerate(envs)])


class HostEnv:
    def __init__(self, backend: Backend, copies: int, repeatable: bool = False) -> None:
        self.backend, self.copies, self.repeatable = backend, copies, repeatable
        self.seedings = [-1] * copies
        # Each copy's actions since its last seeded reset, or None if they are not being kept.
        self.logs: list[list[np.ndarray] | None] = [None] * copies
        self.latest: list[Step] = []
        self.reset()
        self.is_unused = True  # the episodes of that first reset are still there to be played

    @property
    def frame(self) -> Frame:
        """What each copy has to act on."""
        return stacked([step.current for step in self.latest])

    def reset(self) -> Frame:
        """Start a new episode in every copy, each with a seed that it has not had."""
        self._note(self.backend.reset([seeding + 1 for seeding in self.seedings]))
        return self.frame

    def step(self, actions: np.ndarray, orders: list[int] | None = None) -> list[Step]:
        if orders is None:
            steps = self.backend.step(actions)
        else:
            answers = self.backend.obey(list(zip(orders, actions, strict=True)))
            pairs = zip(answers, self.latest, strict=True)
            steps = [new or Step(old.current, score=old.score) for new, old in pairs]
        for index, log in enumerate(self.logs):
            if log is not None and (orders is None or orders[index] == ACT):
                log.append(actions[index])
                if len(log) > LONGEST_LOG:
                    self.logs[index] = None
        self._note(steps)
        return steps

    def _note(self, steps: list[Step]) -> None:
        self.latest, self.is_unused = steps, False
        for index, step in enumerate(steps):
            if step.seeding is not None:
                self.seedings[index] = step.seeding
                self.logs[index] = [] if self.repeatable else None

    def snapshot(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Plain data and arrays, from which `restore` can bring the copies back to here."""
        logs = {str(copy): np.array(log) for copy, log in enumerate(self.logs) if log is not None}
        return {"seedings": self.seedings, "fingerprint": self._fingerprint()}, logs

    def restore(self, facts: dict[str, Any], logs: dict[str, np.ndarray]) -> str | None:
        """Play the logged actions again. Gives the reason if that does not restore the copies."""
        self.seedings, self.is_unused = list(facts["seedings"]), False
        if not self.repeatable:
            return "the environment is marked nondeterministic"
        if len(logs) < self.copies:
            return f"the environment went over {LONGEST_LOG:,} steps without a seeded reset"
        actions = [logs[str(copy)] for copy in range(self.copies)]
        differs = "the environment did not repeat itself when given the same seed and actions"
        try:
            self.latest = self.backend.replay(list(zip(self.seedings, actions, strict=True)))
        except RunFailed:
            # An action that was legal the first time need not be legal now.
            return differs
        self.logs = [list(log) for log in actions]
        return None if self._fingerprint() == facts["fingerprint"] else differs

    def _fingerprint(self) -> str:
        digest = xxhash.xxh3_64(np.array([step.score for step in self.latest]).tobytes())
        frame = self.frame
        for array in (frame.numbers, frame.categories, *frame.images, frame.mask):
            digest.update(b"" if array is None else array.tobytes())
        return digest.hexdigest()
