"""Drives the loop from Python, for any environment."""

import time
from typing import Any

import jax
import numpy as np

from rollick.core import Frame, Timestep
from rollick.envs.host import HostEnv
from rollick.errors import RunFailed
from rollick.training.driver import SLICE_SECONDS, Driver, Finished
from rollick.training.loop import Loop, RunState
from rollick.training.store import Store

# A longer run of updates is cut into pieces of this many, between which a signal can be heard.
PIECE = 32


class HostDriver(Driver):
    def __init__(self, loop: Loop, store: Store, env: HostEnv) -> None:
        super().__init__(loop, store)
        self.env = env
        self.action = np.array(store.state.decision.action)
        frame, no = env.frame, np.zeros(env.copies, bool)
        example = Timestep(frame, no.astype(np.float32), no, no, no, no, frame)
        self._step = store.in_place(
            lambda s, x: _outcome(loop.step(s, _unpacked(*x))), _packed(example)
        )
        self._learn = store.in_place(lambda s, n: (loop.learn(s, n), None), np.int32(0))
        self._begin = store.in_place(lambda s, x: _outcome(loop.begin(s, x)), frame)
        self.counts = jax.device_put([np.int32(count) for count in range(PIECE + 1)])

    @staticmethod
    def blank(loop: Loop, env: HostEnv, seeds: Any) -> RunState:
        return loop.init(seeds, jax.tree.map(np.zeros_like, env.frame))

    def begin(self) -> None:
        self._take(self._begin(self.env.frame if self.env.is_unused else self.env.reset()))

    def advance(self, until_step: float, until_episode: float) -> None:
        deadline = time.monotonic() + SLICE_SECONDS
        while time.monotonic() < deadline:
            if self.owed:
                # This returns at once, so the environment steps while the last piece is learned.
                self._learn(self.counts[min(self.owed, PIECE)])
                self.owed -= min(self.owed, PIECE)
                if self.owed:
                    jax.block_until_ready(self.store.arrays)
                    continue
            if self.steps >= until_step or self.episodes >= until_episode:
                return
            if self.action.dtype.kind == "f" and not np.isfinite(self.action).all():
                raise RunFailed(f"The agent chose a NaN action at step {self.steps:,}.")
            timestep, episodes = self.env.step(self.action)
            self._take(self._step(_packed(timestep)))
            self.steps += int(np.count_nonzero(timestep.valid))
            self.episodes += len(episodes)
            self.finished += [Finished(self.steps, episode) for _, episode in episodes]

    def _take(self, outcome: tuple[Any, Any]) -> None:
        self.action, self.owed = np.array(outcome[0]), int(np.asarray(outcome[1]))

    @property
    def is_between_episodes(self) -> bool:
        return all(step.first_frame for step in self.env.latest)

    def snapshot(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        return self.env.snapshot()

    def restore(self, facts: dict[str, Any], arrays: dict[str, np.ndarray]) -> str | None:
        return self.env.restore(facts, arrays)


def _outcome(state: RunState) -> tuple[RunState, Any]:
    return state, (state.decision.action, state.owed)


def _packed(timestep: Timestep) -> tuple[Frame, Frame, np.ndarray]:
    """As few arrays as it can be, since handing each one to JAX costs more than its contents."""
    next_frame, *numbers, first_frame = timestep
    return next_frame, first_frame, np.array(numbers, np.float32)


def _unpacked(next_frame: Frame, first_frame: Frame, numbers: Any) -> Timestep:
    terminated, truncated, valid, first = numbers[1:] > 0
    return Timestep(next_frame, numbers[0], terminated, truncated, valid, first, first_frame)
