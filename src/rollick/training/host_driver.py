"""Drives the loop from Python, for any environment."""

import math
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from rollick.envs.host import HostEnv
from rollick.envs.parcel import Parcel
from rollick.errors import RunFailed
from rollick.training.driver import SLICE_SECONDS, Driver, Finished
from rollick.training.loop import Loop, RunState
from rollick.training.store import Store, is_debugging

# A longer run of updates is cut into pieces of this many, between which a signal can be heard.
PIECE = 32
# Learning while the environment steps repays the change of thread from this many seconds a step.
SLOW_ENV = 0.001


class HostDriver(Driver):
    def __init__(self, loop: Loop, store: Store, env: HostEnv) -> None:
        super().__init__(loop, store)
        self.env = env
        self.env_seconds = 0.0  # a moving mean, for one step of all the copies
        # Under --debug everything stays on this thread, where the breakpoints are.
        self.slow_env = math.inf if is_debugging() else SLOW_ENV
        decision = store.state.decision
        self.action = np.array(decision.action)
        self.orders = None if decision.orders is None else np.array(decision.orders).tolist()
        like = env.frame

        def step(state: RunState, parcel: Parcel) -> tuple[RunState, Any]:
            return _answered(loop.step(state, parcel.opened(like, loop.spec.rewards)))

        self._step = store.in_place(step, Parcel.of(env.latest), tiny=not like.images)
        self._learn = store.in_place(
            lambda state, n: (loop.learn(state, n), None),
            np.int32(0),
            tiny=loop.learns_little(store.state),
        )
        self._begin = store.in_place(lambda state, x: _answered(loop.begin(state, x)), like)
        self.counts = jax.device_put([np.int32(count) for count in range(PIECE + 1)])

    @staticmethod
    def blank(loop: Loop, env: HostEnv, seeds: Any) -> RunState:
        return loop.init(seeds, jax.tree.map(np.zeros_like, env.frame))

    def begin(self) -> None:
        self._take(self._begin(self.env.frame if self.env.is_unused else self.env.reset()))

    def advance(self, until_step: float, until_episode: float) -> None:
        deadline = time.monotonic() + SLICE_SECONDS
        with ThreadPoolExecutor(1) as learner:
            while time.monotonic() < deadline:
                arrived = self.steps >= until_step or self.episodes >= until_episode
                if self.owed > PIECE or (
                    self.owed and (arrived or self.env_seconds < self.slow_env)
                ):
                    self._learn_piece()
                elif arrived:
                    return
                else:
                    self._play(self._meanwhile(learner) if self.owed else None)

    def _learn_piece(self) -> None:
        piece = min(self.owed, PIECE)
        self._learn(self.counts[piece])
        self.owed -= piece
        if self.owed:
            jax.block_until_ready(self.store.arrays)

    def _meanwhile(self, learner: ThreadPoolExecutor) -> Future[None]:
        """Learn on another thread. The action is already chosen, so the result is the same."""
        started = threading.Event()

        def learn() -> None:
            started.set()
            self._learn_piece()

        learning = learner.submit(learn)
        # Waiting hands that thread the interpreter, which it gives back once inside XLA.
        started.wait()
        return learning

    def _play(self, learning: Future[None] | None) -> None:
        started = time.monotonic()
        steps = self.env.step(self.action, self.orders)
        self.env_seconds += 0.1 * (time.monotonic() - started - self.env_seconds)
        if learning:
            learning.result()
        self.steps += sum([step.valid for step in steps])
        for step in steps:
            if step.episode:
                self.episodes += 1
                self.finished.append(Finished(self.steps, step.episode))
        self._take(self._step(Parcel.of(steps)))

    def _take(self, answer: Any) -> None:
        answer = np.array(answer)
        self.action, self.owed = answer[:, 1:], int(answer[0, 0])
        if self.orders is not None:
            self.action, self.orders = answer[:, 1:-1], answer[:, -1].astype(int).tolist()
        if self.owed < 0:
            raise RunFailed(f"The agent chose a NaN action at step {self.steps:,}.")

    @property
    def is_between_episodes(self) -> bool:
        return all(step.episode or step.seeding is not None for step in self.env.latest)

    def snapshot(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        return self.env.snapshot()

    def restore(self, facts: dict[str, Any], arrays: dict[str, np.ndarray]) -> str | None:
        return self.env.restore(facts, arrays)


def _answered(state: RunState) -> tuple[RunState, Any]:
    """One array: a column of the batches owed (-1 if an action is NaN), actions, any orders."""
    action, orders = state.decision.action, state.decision.orders
    action = action if orders is None else jnp.column_stack([action, orders])
    owed = jnp.where(jnp.isfinite(action).all(), state.owed, -1)
    return state, jnp.pad(action, ((0, 0), (1, 0)), constant_values=owed.astype(action.dtype))
