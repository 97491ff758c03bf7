"""Drives the loop inside one compiled function, for an environment written in JAX."""

import time
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from rollick.envs.compiled import FAULTS, CompiledEnv
from rollick.errors import RunFailed
from rollick.maths.counting import Count
from rollick.maths.keys import key_from
from rollick.training.driver import SLICE_SECONDS, Driver, Finished
from rollick.training.loop import Loop, Purpose, RunState
from rollick.training.store import Store, firmly_typed

# A slice ends once this many episodes have, so that their records always fit.
MOST_EPISODES = 2048


class Book(NamedTuple):
    """What one slice has done."""

    rounds: Array
    steps: Array
    batches: Array
    episodes: Array
    records: Array  # [episode, column]: the step of its end, then the environment's record
    faults: Array  # of the latest round


class CompiledDriver(Driver):
    def __init__(self, loop: Loop, store: Store, env: CompiledEnv) -> None:
        super().__init__(loop, store)
        self.env = env
        self.faulty = False
        self.most_rounds, self.most_batches = 256, 1  # in a slice; tuned as it goes
        self._slice = store.in_place(
            self._work,
            np.zeros(3, np.int32),
            tiny=loop.learns_little(store.state) and env.copies <= 64,
        )

    @staticmethod
    def blank(loop: Loop, env: CompiledEnv, seeds: Any) -> RunState:
        shapes = jax.eval_shape(lambda: env.reset(key_from()))
        playing, frame = jax.tree.map(jnp.zeros_like, shapes)
        return loop.init(seeds, frame)._replace(env=playing)

    def begin(self) -> None:
        def start(state: RunState) -> tuple[RunState, None]:
            playing, frame = self.env.reset(state.key(Purpose.ENV_RESET, state.rounds))
            return self.loop.begin(state._replace(env=firmly_typed(playing)), frame), None

        self.store.in_place(start)()

    def _work(self, state: RunState, limits: Array) -> tuple[RunState, Book]:
        most_rounds, most_batches, most_episodes = limits
        room = MOST_EPISODES + self.env.copies

        def may_play(book: Book) -> Array:
            return (
                (book.rounds < most_rounds) & (book.episodes < most_episodes) & ~book.faults.any()
            )

        def play(carry: tuple[RunState, Book]) -> tuple[RunState, Book]:
            state, book = carry
            action, orders = state.decision.action, state.decision.orders
            step_key = state.key(Purpose.ENV_STEP, state.rounds)
            # An order's seed alone settles where its episode starts.
            reset_key = state.key(
                Purpose.ENV_RESET, state.rounds if orders is None else Count.of(0)
            )
            playing, outcome = self.env.step(state.env, action, step_key, reset_key, orders)
            ended, steps = outcome.timestep.finished, book.steps + outcome.timestep.valid.sum()
            rows = jnp.where(ended, book.episodes + jnp.cumsum(ended) - 1, room)
            record = jnp.pad(outcome.record, ((0, 0), (1, 0)), constant_values=steps)
            records = book.records.at[rows].set(record, mode="drop")
            episodes = book.episodes + ended.sum()
            book = Book(book.rounds + 1, steps, book.batches, episodes, records, outcome.faults)
            return self.loop.step(state._replace(env=playing), outcome.timestep), book

        def play_then_learn(carry: tuple[RunState, Book]) -> tuple[RunState, Book]:
            state, book = jax.lax.while_loop(
                lambda c: may_play(c[1]) & (c[0].owed == 0), play, carry
            )
            batches = jnp.minimum(state.owed, most_batches - book.batches)
            return self.loop.learn(state, batches), book._replace(batches=book.batches + batches)

        def has_work(carry: tuple[RunState, Book]) -> Array:
            state, book = carry
            return (book.batches < most_batches) & (may_play(book) | (state.owed > 0))

        zero = jnp.int32(0)
        records = jnp.zeros((room, 1 + self.env.record_width), jnp.float32)
        book = Book(
            zero, zero, zero, zero, records, jnp.zeros((self.env.copies, len(FAULTS)), bool)
        )
        return jax.lax.while_loop(has_work, play_then_learn, (state, book))

    def advance(self, until_step: float, until_episode: float) -> None:
        copies, start, started = self.env.copies, self.steps, time.monotonic()
        rounds = min(np.ceil((until_step - start) / copies), self.most_rounds)
        episodes = min(until_episode - self.episodes, MOST_EPISODES)
        book = jax.device_get(
            self._slice(np.array([rounds, self.most_batches, episodes], np.int32))
        )
        self.read_counts()
        if book.faults.any():
            self.faulty = True
            copy, fault = np.argwhere(book.faults)[0]
            raise RunFailed(
                f"Copy {copy} of the environment, at its step {self.steps // copies}: "
                f"{FAULTS[fault]}."
            )
        for when, *record in book.records[: book.episodes].tolist():
            self.finished.append(Finished(start + int(when), self.env.episode(record)))
        self._pace(book, time.monotonic() - started)

    def _pace(self, book: Book, seconds: float) -> None:
        """Steps and batches get a limit each, since one can cost a thousand of the other."""
        if seconds > 2 * SLICE_SECONDS:
            self.most_rounds = max(self.most_rounds // 2, 1)
            self.most_batches = max(self.most_batches // 2, 1)
        elif seconds < SLICE_SECONDS / 2:
            self.most_rounds *= 2 if self.most_rounds == book.rounds < 2**22 else 1
            self.most_batches *= 2 if self.most_batches == book.batches else 1

    @property
    def is_sound(self) -> bool:
        return not self.faulty
