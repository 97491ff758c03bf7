"""Giving each environment the process to itself, for as long as its code runs.

An environment has global generators, a directory, warning filters and so on of its own. They are
put in place for a call, and the caller's are put back after it. That takes time, so once it has
been watched for a while, only the parts that it was seen to touch are swapped: usually none. The
directory alone is always watched, because a run's files are found from it.
"""

import contextlib
import functools
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import gymnasium
from gymnasium.vector import VectorEnv

from rollick import importing
from rollick.envs.process_state import DIRECTORY, GENERATORS, SETTINGS, directory, seeded_generators
from rollick.envs.protocols import ResetAnswer, StepAnswer
from rollick.envs.proxy import Proxy
from rollick.envs.sharing import SharedState
from rollick.errors import RunFailed, warn

PARTS = GENERATORS | SETTINGS
WATCHED = 32  # an environment's first steps, and its first resets
LOOK_EVERY = 256  # steps, for an environment that begins to draw only later


class Isolation:
    def __init__(self, seed: int, inherited: "Isolation | None" = None) -> None:
        self.own: dict[str, object] = {}
        self.touched: set[str] = set()
        self.outside: dict[str, object] = {}  # as it was last seen
        if inherited:
            self.own = {name: x for name, x in inherited.own.items() if name in SETTINGS}
            self.touched = set(self.own)
        self.seed(seed)

    def seed(self, seed: int) -> None:
        self.own |= seeded_generators(seed)

    @contextlib.contextmanager
    def entered(self, watching: bool = True) -> Iterator[None]:
        own, outside = self.own, self.outside
        names = list(PARTS if watching else self.touched | {DIRECTORY})
        for name in names:
            outside[name] = PARTS[name].get()
            if name in own:
                PARTS[name].put(own[name])
        try:
            yield
        finally:
            for name in names:
                part, is_own = PARTS[name], name in own
                left = part.get()
                if (is_own and name in self.touched) or not part.same(
                    left, own.get(name, outside[name])
                ):
                    self.touched.add(name)
                    if part.lent:
                        own[name] = left
                elif not is_own:
                    continue
                part.put(outside[name])

    def adopt(self, name: str, own: object, outside: object) -> None:
        """Undo a change that it was not expected to make, and keep that for it."""
        self.touched.add(name)
        self.own[name] = own
        PARTS[name].put(outside)

    def look(self) -> None:
        """If anything drew from a global generator since the last look, assume that it was this."""
        for name, part in GENERATORS.items():
            if name in self.outside and not part.same(part.get(), self.outside[name]):
                self.touched.add(name)

    def release(self) -> None:
        """Let its settings hold for the whole process, as they would have without rollick."""
        for name in self.own.keys() & SETTINGS.keys():
            SETTINGS[name].put(self.own[name])


@functools.cache
def of_import(place: str) -> Isolation:
    """Give a module's isolation. It runs once, so its changes hold for all its environments."""
    return Isolation(0)


@dataclass
class Job:
    """The environments that are opened, and later closed, together."""

    seed: int = 0
    opened_envs: int = 0
    shared: dict[type, SharedState] = field(default_factory=dict)

    def next_isolation(self, imported: Isolation) -> Isolation:
        """Each constructor draws numbers of its own, and the same ones in every such job."""
        self.opened_envs += 1
        return Isolation(self.seed << 32 | self.opened_envs, imported)

    def shared_state(self, env: object, find_evidence: Callable[[], str | None]) -> SharedState:
        kind = type(base := getattr(env, "unwrapped", env))
        shared = self.shared.setdefault(kind, SharedState(kind, find_evidence))
        shared.open_envs.add(id(base))
        return shared


_jobs: weakref.WeakKeyDictionary[contextlib.ExitStack, Job] = weakref.WeakKeyDictionary()


def job_of(opened: contextlib.ExitStack) -> Job:
    return _jobs.setdefault(opened, Job())


class Isolated(Proxy):
    isolation: Isolation
    shared: SharedState
    free_steps: Iterator[int]
    steps: int
    resets: int

    def __init__(self, env: object, isolation: Isolation, shared: SharedState) -> None:
        counts = {"free_steps": iter(()), "steps": 0, "resets": 0}
        super().__init__(env, isolation=isolation, shared=shared, **counts)

    def reset(self, **arguments: Any) -> ResetAnswer:
        self.resets += 1
        if (seed := arguments.get("seed")) is not None:
            self.isolation.seed(seed)
        if watching := seed is not None or self.resets <= WATCHED:
            self.isolation.look()
        with self.shared.resetting(), self.isolation.entered(watching):
            answer = self.inner.reset(**arguments)
        if self.isolation.touched:
            self.free_steps = iter(())
        return answer

    def step(self, action: object) -> StepAnswer:
        for _ in self.free_steps:
            before = directory()
            try:
                return self.inner.step(action)
            finally:
                if (left := directory()) != before:
                    self.isolation.adopt(DIRECTORY, left, before)
                    self.free_steps = iter(())
        if self.steps < WATCHED:
            self.steps += 1
            with self.shared.stepping(), self.isolation.entered():
                return self.inner.step(action)
        if not self.isolation.touched:
            self.isolation.look()
        if not self.isolation.touched:
            self.free_steps = iter(range(LOOK_EVERY))
        with self.isolation.entered(watching=False):
            return self.inner.step(action)

    def look_for_sharing(self, failure: type[BaseException] | None, *_: object) -> None:
        """Reset before closing, if an evaluation of one episode each has left the sign unseen."""
        if self.shared.awaits_reset and not failure:
            with self.shared.resetting(), self.isolation.entered(), contextlib.suppress(Exception):
                self.inner.reset()

    def render(self) -> object:
        try:
            with self.isolation.entered():
                return self.inner.render()
        except SystemExit as error:
            raise importing.blame("Rendering the environment failed", error) from error


def close(
    env: gymnasium.Env | VectorEnv,
    isolation: Isolation,
    label: str,
    failure: object = None,
    *_: object,
) -> None:
    """Close an environment for an `ExitStack`, and never hide a `failure` that is under way."""
    try:
        with isolation.entered():
            env.close()
    except BaseException as error:
        blamed = importing.blame(f"Closing {label} failed, after its work was done", error)
        # Games often end close() with a plain sys.exit(), and nothing is lost by that.
        if isinstance(error, SystemExit) and not error.code:
            return
        if not (failure and isinstance(blamed, RunFailed)):
            raise blamed from error
        warn(str(importing.user_failure(f"Closing {label} failed too", error)))
