"""Drives the loop from Python, for any environment."""

import math
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from rollick import runtime
from rollick.buffers.replay import ReplayBuffer
from rollick.core import Finished, Frame
from rollick.envs.vector.host import HostEnv
from rollick.errors import RunFailed
from rollick.loop.drivers.base import SLICE_SECONDS, Driver
from rollick.loop.drivers.packed_state import PackedState, Program, is_debugging
from rollick.loop.drivers.packed_timestep import PackedTimestep
from rollick.loop.loop import Loop
from rollick.loop.room import enlarge, in_room, room_for, room_of, step_in_room
from rollick.loop.state import RunState

# A longer run of updates is cut into pieces of this many, between which a signal can be heard.
# As many pieces as a slow step leaves time for are learned beside it.
PIECE = 32
# Learning while the environment steps repays the change of thread from this many seconds a step,
# and always where updates are large and there is a core for each.
SLOW_ENV = 0.001
# But large images need more scratch memory than glibc keeps for a second thread, and its page
# faults then cost a fifth of each update.
LARGE_IMAGES, SLOW_BESIDE_THEM = 2**19, 0.01  # entries of a batch, and seconds


class HostDriver(Driver):
    def __init__(self, loop: Loop, packed_state: PackedState, env: HostEnv) -> None:
        super().__init__(loop, packed_state)
        self.env = env
        self.env_seconds = 0.0  # a moving mean, for one step of all the environments
        self.batch_seconds = math.inf  # for one update, in the latest whole piece
        is_little = loop.learns_little(packed_state.state)
        self.slow_env = _worth_a_thread(loop, is_little)
        # A call costs as much as a small update, so where every step has one they share a call.
        self.shares_calls = is_little and _learns_at_every_step(loop)
        if self.shares_calls:
            packed_state.pack_agent_too()
        decision = packed_state.state.decision
        self.action = np.array(packed_state.state.action)
        self.orders = None if decision.orders is None else np.array(decision.orders).tolist()
        self.counts = jax.device_put([np.int32(count) for count in range(PIECE + 1)])
        self._compile(in_room(env.frame, room_of(packed_state.state.observer.stack)))

    def _compile(self, like: Frame) -> None:
        """Make the loop's functions, for frames like this one."""
        loop, packed_state, self.room = self.loop, self.packed_state, room_of(like)
        is_little = loop.learns_little(packed_state.state)
        example = PackedTimestep.of(
            [step_in_room(x, self.room) for x in self.env.latest], self.loop.spec
        )

        def collect(state: RunState, packed: PackedTimestep) -> RunState:
            return loop.collector.collect(state, packed.opened(like, loop.rewards, loop.spec))

        def step(state: RunState, packed: PackedTimestep) -> tuple[RunState, Array]:
            return _pack_answer(collect(state, packed))

        def learn(state: RunState, batches: Array) -> tuple[RunState, None]:
            return loop.learner.learn(state, batches), None

        def learn_then_step(
            state: RunState, batches: Array, steps: Array, packed: PackedTimestep
        ) -> tuple[RunState, Array]:
            state = loop.learner.learn(state, batches)
            # `steps` is 0 or 1. A conditional would copy replay.
            return _pack_answer(jax.lax.fori_loop(0, steps, lambda _, x: collect(x, packed), state))

        if self.shares_calls:
            # One program serves for learning alone too, since another might round differently.
            none, one = self.counts[:2]
            both = packed_state.in_place(learn_then_step, none, none, example, tiny=True, main=True)
            self._learn: Program = lambda batches: both(batches, none, example)
            self._step: Program = lambda x: both(self.counts[self.pending_batches], one, x)
        else:
            self._learn = packed_state.in_place(learn, np.int32(0), tiny=is_little, main=True)
            self._step = packed_state.in_place(step, example, tiny=not like.images)
        self._begin = packed_state.in_place(
            lambda state, x: _pack_answer(loop.collector.begin(state, x)), like
        )

    def _make_room(self, frames: list[Frame]) -> None:
        """Pad the run's state and compile again, if any of these frames has outgrown it."""
        if (room := room_for(frames, self.room)) != self.room:
            like = in_room(self.env.frame, room)
            self.packed_state.reshape(enlarge(self.state, self.loop, like))
            self._compile(like)

    @staticmethod
    def blank(loop: Loop, env: HostEnv, seeds: Array) -> RunState:
        frame = in_room(env.frame, [each.rows for each in loop.spec.lists])
        return loop.init(seeds, jax.tree.map(np.zeros_like, frame))

    def begin(self) -> None:
        frame = self.env.frame if self.env.is_unused else self.env.reset()
        self._make_room([frame])
        self._take(self._begin(in_room(frame, self.room)))

    def advance(self, until_step: float, until_episode: float) -> None:
        deadline = time.monotonic() + SLICE_SECONDS
        with ThreadPoolExecutor(1) as learner:
            while time.monotonic() < deadline:
                arrived = self.steps >= until_step or self.episodes >= until_episode
                is_slow = self.env_seconds >= self.slow_env
                if self.pending_batches > (0 if arrived else self._count_deferrable(is_slow)):
                    self._learn_piece()
                elif arrived:
                    return
                else:
                    is_beside = is_slow and self.pending_batches
                    self._play(self._learn_meanwhile(learner) if is_beside else None)

    def _count_deferrable(self, is_slow: bool) -> float:
        """Count the batches that can be learned beside the next step, or in the same call."""
        if is_slow:
            return max(PIECE, self.env_seconds / self.batch_seconds)
        return PIECE if self.shares_calls else 0

    def _learn_piece(self) -> None:
        piece, started = min(self.pending_batches, PIECE), time.perf_counter()
        self._learn(self.counts[piece])
        self.pending_batches -= piece
        if self.pending_batches:
            jax.block_until_ready(self.packed_state.arrays)
            self.batch_seconds = (time.perf_counter() - started) / piece

    def _learn_meanwhile(self, learner: ThreadPoolExecutor) -> Future[None]:
        """Learn on another thread. The action is already chosen, so the result is the same."""
        started = threading.Event()

        def learn() -> None:
            started.set()
            with runtime.own_settings():
                while self.pending_batches:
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
        if self.room:
            self._make_room([x for step in steps for x in (step.next_frame, step.current)])
            steps = [step_in_room(step, self.room) for step in steps]
        self.steps += sum([step.valid for step in steps])
        for step in steps:
            if step.episode:
                self.episodes += 1
                self.finished.append(Finished(self.steps, step.episode))
        self._take(self._step(PackedTimestep.of(steps, self.loop.spec)))

    def _take(self, packed: Array) -> None:
        answer = np.array(packed)
        self.action, self.pending_batches = answer[:, 1:], int(answer[0, 0])
        if self.orders is not None:
            self.action, self.orders = answer[:, 1:-1], answer[:, -1].astype(int).tolist()
        if self.pending_batches < 0:
            raise RunFailed(f"The agent chose a NaN action at step {self.steps:,}.")

    @property
    def is_between_episodes(self) -> bool:
        return all(step.episode or step.seeding is not None for step in self.env.latest)

    def masked(self) -> set[str]:
        return self.env.vec_env.masked()

    def snapshot(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        facts, logs = self.env.snapshot()
        return facts | {"room": self.room}, logs

    def restore(self, facts: dict[str, Any], arrays: dict[str, np.ndarray]) -> str | None:
        return self.env.restore(facts, arrays)


def _learns_at_every_step(loop: Loop) -> bool:
    if is_debugging() or not isinstance(loop.buffer, ReplayBuffer):
        return False
    schedule, steps = loop.buffer.schedule, loop.spec.num_envs
    return schedule.unit == "steps" and schedule.every <= steps and schedule.ratio * steps >= 1


def _worth_a_thread(loop: Loop, is_little: bool) -> float:
    """Return how many seconds a step must take for learning to go on beside it."""
    if is_debugging():
        # Everything stays on this thread, where the breakpoints are.
        return math.inf
    are_large = loop.spec.pixels * loop.agent.batch_size >= LARGE_IMAGES
    if are_large and runtime.device().platform == "cpu":
        return SLOW_BESIDE_THEM
    return SLOW_ENV if is_little or runtime.threads() == 1 else 0


def _pack_answer(state: RunState) -> tuple[RunState, Array]:
    """Pack into one array the pending batches (-1 if an action is NaN), actions and any orders."""
    action, orders = state.action, state.decision.orders
    action = action if orders is None else jnp.column_stack([action, orders])
    pending_batches = jnp.where(jnp.isfinite(action).all(), state.pending_batches, -1)
    return state, jnp.pad(
        action, ((0, 0), (1, 0)), constant_values=pending_batches.astype(action.dtype)
    )
