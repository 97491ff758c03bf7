"""Drives the loop from the user's own, which asks for each action and tells of each outcome.

An `Actor` runs the collector for one episode at a time, and hands each transition to a `Staging`
in place of the buffer. The driver stores what that delivers, and learns. The two share one state,
unless learning is in the background, where the actor has a copy that is now and then merged.
"""

import collections
import copy
import dataclasses
import math
import threading
from collections.abc import Sequence
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np

from rollick.buffers.base import Buffer, BufferState, Preprocess
from rollick.buffers.replay import ReplayBuffer
from rollick.buffers.rollout import RolloutState
from rollick.buffers.staging import Staged, Staging
from rollick.core import Array, Finished, Frame, Transition
from rollick.envs.vector.monitor import Step
from rollick.errors import RunFailed, warn
from rollick.loop.collect import Collector
from rollick.loop.drivers.base import Driver
from rollick.loop.drivers.lanes import Lanes
from rollick.loop.drivers.packed_state import PackedState
from rollick.loop.drivers.packed_timestep import PackedTimestep
from rollick.loop.extension import Extension
from rollick.loop.loop import Loop
from rollick.loop.room import in_room, room_of, step_in_room
from rollick.loop.state import RunState
from rollick.maths.counting import Clock, Count
from rollick.maths.packing import WORD, Packing
from rollick.policy.model import PolicyState

MOST_ROWS = 64  # that one call stores
PIECE = 8  # updates in one call, after which the actor is given new weights
MOST_OWED = 10_000  # batches that learning in the background may fall behind by

Row = list[np.ndarray]  # a transition and the number of its step, packed


class Outbox:
    """This stands in for the buffer, and its state is the last transition that it was given."""

    def add(
        self,
        state: BufferState,
        transition: Transition[Frame],
        preprocess: Preprocess,
        clock: Clock,
    ) -> tuple[Transition[Frame], Array]:
        return transition, jnp.int32(0)


class Actor:
    """An actor chooses each action and records each step. Hold `lock` to use it."""

    def __init__(
        self, loop: Loop, packed_state: PackedState, like: Frame, wide: Sequence[Extension]
    ) -> None:
        self.spec, self.packed_state, state = loop.spec, packed_state, packed_state.state
        self.lock, self.lanes, self.room = (
            threading.RLock(),
            Lanes(packed_state, wide),
            room_of(like),
        )
        stored = int(state.buffer.cursor) if isinstance(state.buffer, RolloutState) else 0
        self.staging: Staging[Row] = Staging(loop.buffer, stored)
        self.steps, self.episodes = int(state.clock.steps), int(state.clock.episodes)
        self.finished: list[Finished] = []
        self.is_masked = False
        # If not, whatever replaces an action counts as a part of the environment, which is sound.
        self.takes_any_action = not (loop.buffer.is_on_policy or loop.actuator)
        # Once the run takes no more steps, this is the state as its last one left it.
        self.sealed: list[Array] | None = None
        self.columns, self.dtype = state.action.shape[1], state.action.dtype
        collector = Collector(loop.agent, loop.spec, cast("Buffer", Outbox()), loop.extensions)

        def step(state: RunState, packed: PackedTimestep) -> tuple[RunState, list[Array]]:
            timestep = packed.opened(like, loop.rewards, loop.spec)
            new = timestep.first | (timestep.valid & ~timestep.finished)
            after = collector.record(state.counting(timestep), timestep, new)
            row = after.buffer, after.clock.steps
            self.packing = Packing.of(row)
            words, *rest = self.packing.pack(row)
            answer = jnp.concatenate([after.action[0].view(WORD), words])
            return after._replace(buffer=state.buffer), [answer, *rest]

        nothing = PackedTimestep.of([Step(jax.tree.map(lambda x: x[0], like))], loop.spec)
        self.call = packed_state.compile(step, (nothing,), tiny=True, urgent=True)
        # Compiling now spares the first action the wait.
        before, packed_state.arrays = self._snapshot(), self._snapshot()
        self.blank_row = self._unpack_answer(self.call(nothing))[1]
        packed_state.arrays = before

    def _snapshot(self) -> list[Array]:
        """List the state's arrays, with a copy of each that a step would donate."""
        arrays = enumerate(self.packed_state.arrays)
        return [np.array(array) if i in self.call.changed else array for i, array in arrays]

    def take_step(self, lane: int, step: Step, is_whole: bool = True) -> np.ndarray:
        """Record any outcome that the step has, and return the action for any new frame.

        A step whose next frame is not known is not whole. It counts, but is not learned from.
        """
        self.lanes.seat(lane)
        step = step_in_room(step, self.room) if self.room else step
        action, row = self._unpack_answer(self.call(PackedTimestep.of([step], self.spec)))
        if step.valid and self.sealed is None:
            self.steps += 1
            if is_whole:
                self.staging.add(lane, row, step.terminated or step.truncated)
            if step.episode:
                self.episodes += 1
                self.finished.append(Finished(self.steps, step.episode))
        if not math.isfinite(sum(action[0].tolist())):
            raise RunFailed(f"The agent chose a NaN action at step {self.steps:,}.")
        return action

    def _unpack_answer(self, arrays: list[Array]) -> tuple[np.ndarray, Row]:
        answer, *rest = map(np.array, arrays)
        return answer[None, : self.columns].view(self.dtype), [answer[self.columns :], *rest]

    def replace_action(self, lane: int, taken: Array) -> None:
        """Learn from this action in place of the lane's last, if the run can learn from any."""
        if self.takes_any_action:
            self.lanes.seat(lane)
            state = self.packed_state.state
            decision = state.decision._replace(action=taken.reshape(1, -1))
            self.packed_state.state = state._replace(decision=decision)

    def forget(self, lane: int) -> None:
        """Give up a lane's episode, which will never end."""
        self.staging.drop(lane)
        self.lanes.discard(lane)

    def hand_over(self, lane: int) -> PolicyState | None:
        """Return the state from which a policy can go on with a lane's episode."""
        self.lanes.seat(lane)
        state = self.packed_state.state
        observer, preprocessor = state.observer, state.observer.preprocessor
        own = PolicyState(
            action=state.action if preprocessor.actuator else None,
            stack=observer.stack if preprocessor.frames > 1 else None,
            carry=observer.memory.after if observer.memory else None,
        )
        return own if jax.tree.leaves(own) else None

    def seal(self) -> None:
        """Hand over every step so far, and no later one."""
        if self.sealed is None:
            self.staging.flush()
            self.sealed = self._snapshot()


class OwnLoopDriver(Driver):
    """Call `open_actor` before anything else. `advance` never waits for a step."""

    always_masks = True

    def __init__(
        self, loop: Loop, packed_state: PackedState, env: Frame, wide: Sequence[Extension]
    ) -> None:
        super().__init__(loop, packed_state)
        self.like, self.wide = _in_first_room(env, loop), wide
        # The trainer is shown none pending, since in the background there may always be some.
        self.owed, self.pending_batches = self.pending_batches, 0
        # Steps wait here to be stored, so that Ctrl-C between two pieces loses neither.
        self.pieces = collections.deque[list[Staged[Row]]]()

    @staticmethod
    def blank(loop: Loop, env: Frame, seeds: Array) -> RunState:
        return loop.init(seeds, jax.tree.map(np.zeros_like, _in_first_room(env, loop)))

    def begin(self) -> None:
        state = self.state
        self.packed_state.state = state._replace(
            agent=self.loop.agent.after_interruption(state.agent)
        )

    def restore(self, facts: dict[str, object], arrays: dict[str, np.ndarray]) -> str:
        return "your own loop holds the environment"

    def open_actor(self, in_background: bool) -> Actor:
        loop, own = self.loop, self.packed_state
        acting = copy.copy(own) if in_background else own
        acting.arrays = list(own.arrays)
        self.actor = actor = Actor(loop, acting, self.like, self.wide)
        self.capacity = min(actor.staging.period, MOST_ROWS)

        def store_and_learn(
            state: RunState, rows: list[Array], orders: Array
        ) -> tuple[RunState, Array]:
            count, batches = orders[:2].astype(jnp.int32)
            state = _store(loop, state, actor.packing, rows, count, orders[4:].astype(jnp.int32))
            if in_background:
                state = state._replace(pending_batches=state.pending_batches.clip(max=MOST_OWED))
            then = state._replace(clock=state.clock._replace(steps=Count(orders[2:4])))
            after = loop.learner.learn(then, jnp.minimum(state.pending_batches, batches))
            clock = after.clock._replace(steps=state.clock.steps)
            return after._replace(clock=clock), after.pending_batches

        self.steps_per_update, self.has_warned = 0.0, False
        if in_background and isinstance(loop.buffer, ReplayBuffer):
            self.steps_per_update = 1 / loop.buffer.schedule.ratio
        is_little, example = loop.learns_little(self.state), self._pack([], 0)
        self._store_and_learn = own.in_place(store_and_learn, *example, tiny=is_little)
        self._merged, self._has_taken_all = np.array(own.arrays[0]), False
        self._exchange()
        self._work([], 0)
        return actor

    @property
    def has_work(self) -> bool:
        return bool(self.owed or self.pieces or self.actor.staging.deliveries)

    def advance(self, until_step: float, until_episode: float) -> None:
        """Store every step that has been delivered, and take one piece of the updates owed."""
        pieces, size = self.pieces, self.capacity
        for rows in self._exchange():
            pieces += [rows[start : start + size] for start in range(0, len(rows), size)]
        while len(pieces) > 1:
            # A rollout is learned from as soon as it is full, before the next is written over it.
            self._work(pieces.popleft(), int(self.actor.staging.is_rollout))
        if pieces or self.owed:
            self._work(pieces.popleft() if pieces else [], PIECE)

    def _work(self, staged: list[Staged[Row]], batches: int) -> None:
        self.owed = int(self._store_and_learn(*self._pack(staged, batches)))
        if self.steps_per_update and self.owed >= MOST_OWED - PIECE and not self.has_warned:
            self.has_warned = True
            warn(
                f"Learning has fallen {MOST_OWED:,} updates behind, and skips any more that it has "
                "no time for. Lower updates_per_step, or leave out background to wait for them."
            )

    def _pack(self, staged: list[Staged[Row]], batches: int) -> tuple[Row, np.ndarray]:
        padding = [Staged(self.actor.blank_row, False)] * (self.capacity - len(staged))
        rows, cuts = zip(*staged, *padding, strict=True)
        # A late update reads its schedules at the step where it fell due, or else one that catches
        # up at the end would have the last and lowest learning rate.
        high, low = divmod(max(self.steps - int(self.owed * self.steps_per_update), 0), 2**32)
        orders = np.array([len(staged), batches, low, high, *cuts], WORD)
        return [np.array(column) for column in zip(*rows, strict=True)], orders

    def _exchange(self) -> list[list[Staged[Row]]]:
        """Take the actor's counts and deliveries. If it has its own state, merge the two."""
        actor = self.actor
        if self._has_taken_all:
            return []
        is_apart = actor.packed_state is not self.packed_state
        # Learning donates its arrays, so the actor is given copies. No action waits for those.
        weights = _copy([self.packed_state.arrays[i] for i in actor.call.read]) if is_apart else []
        with actor.lock:
            self.steps, self.episodes = actor.steps, actor.episodes
            self.finished += actor.finished
            deliveries, actor.staging.deliveries, actor.finished = actor.staging.deliveries, [], []
            self._has_taken_all = actor.sealed is not None
            if is_apart:
                self._merge(weights)
        return deliveries

    def _merge(self, weights: list[Array]) -> None:
        """Give each side what the other has changed since the last merge."""
        own, acting, call = (
            self.packed_state.arrays,
            self.actor.packed_state.arrays,
            self.actor.call,
        )
        theirs, words = self.actor.sealed or acting, np.array(own[0])
        self._merged = np.where(words == self._merged, np.array(theirs[0]), words)
        own[0] = self._merged.copy()
        for index in call.changed[1:]:
            own[index] = np.array(theirs[index])
        if not self.actor.sealed:
            acting[0] = self._merged
        for index, array in zip(call.read, weights, strict=True):
            acting[index] = array

    def masked(self) -> set[str]:
        return {""} if self.actor.is_masked else set()


@jax.jit
def _copy(arrays: list[Array]) -> list[Array]:
    return [jnp.copy(array) for array in arrays]


def _in_first_room(frame: Frame, loop: Loop) -> Frame:
    return in_room(frame, [each.rows for each in loop.spec.lists])


def _store(
    loop: Loop, state: RunState, packing: Packing, rows: list[Array], count: Array, cuts: Array
) -> RunState:
    """Add the first `count` of these packed transitions to the buffer."""

    def add(index: Array, carry: tuple[BufferState, Array]) -> tuple[BufferState, Array]:
        (transition, steps), cut = packing.unpack([x[index] for x in rows]), cuts[index]
        if transition.memory:
            before, after = transition.memory
            before = dataclasses.replace(before, restart=before.restart | (cut > 0))
            transition = transition._replace(memory=(before, after))
        # A loop of no turns or one, since a conditional would copy the buffer.
        buffer = jax.lax.fori_loop(0, cut, lambda _, x: loop.buffer.cut(x), carry[0])
        clock = state.clock._replace(steps=steps)
        buffer, due = loop.buffer.add(buffer, transition, state.observer.preprocessor, clock)
        return buffer, carry[1] + due

    buffer, pending = jax.lax.fori_loop(0, count, add, (state.buffer, state.pending_batches))
    return state._replace(buffer=buffer, pending_batches=pending)
