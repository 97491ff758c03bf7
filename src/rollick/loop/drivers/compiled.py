"""Drives the loop inside one compiled function, for an environment written in JAX."""

import time
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from rollick.core import Finished
from rollick.envs.vector.compiled import FAULTS, CompiledEnv
from rollick.errors import RunFailed
from rollick.loop.drivers.base import Driver, resize_slice
from rollick.loop.drivers.packed_state import PackedState
from rollick.loop.loop import Loop
from rollick.loop.state import Purpose, RunState
from rollick.maths.counting import Count
from rollick.maths.keys import key_from
from rollick.maths.sharding import in_every_run, replicate, shard, shard_off_cpu
from rollick.maths.trees import firmly_typed

# A slice ends once this many episodes have, so that their records always fit.
MOST_EPISODES = 2048
FEW_ENVS = 64  # whose steps are too little work to share between threads


class SliceStats(NamedTuple):
    """These are the counts and the episodes of one slice of work."""

    rounds: Array
    steps: Array
    batches: Array
    episodes: Array
    records: Array  # [episode, column]: the step of its end, then the environment's record
    faults: Array  # of the latest round


class CompiledDriver(Driver):
    def __init__(self, loop: Loop, packed_state: PackedState, env: CompiledEnv) -> None:
        super().__init__(loop, packed_state)
        self.env = env
        self.faulty = False
        self.most_rounds, self.most_batches = 256, 1  # in a slice; tuned as it goes
        self._slice = packed_state.in_place(
            self._work,
            np.zeros(3, np.int32),
            tiny=loop.learns_little(packed_state.state) and env.num_envs <= FEW_ENVS,
            main=True,
        )
        self._begin = packed_state.in_place(self._start)

    @staticmethod
    def blank(loop: Loop, env: CompiledEnv, seeds: Array) -> RunState:
        shapes = jax.eval_shape(lambda: env.reset(key_from()))
        playing, frame = jax.tree.map(jnp.zeros_like, shapes)
        return loop.init(seeds, frame)._replace(env=playing)

    def begin(self) -> None:
        self._begin()

    def _start(self, state: RunState) -> tuple[RunState, None]:
        playing, frame = self.env.reset(state.key(Purpose.ENV_RESET, state.rounds))
        return self.loop.collector.begin(state._replace(env=firmly_typed(playing)), frame), None

    def _work(self, state: RunState, bounds: Array) -> tuple[RunState, SliceStats]:
        most_rounds, most_batches, most_episodes = bounds
        room = MOST_EPISODES + self.env.num_envs
        # What resets slowly is a simulator, whose steps are slow too.
        divided = shard if self.env.env.resets_slowly else shard_off_cpu

        def may_play(stats: SliceStats) -> Array:
            return in_every_run(
                (stats.rounds < most_rounds)
                & (stats.episodes < most_episodes)
                & ~stats.faults.any()
            )

        def has_learned(state: RunState) -> Array:
            return in_every_run(state.pending_batches == 0)

        def play(carry: tuple[RunState, SliceStats]) -> tuple[RunState, SliceStats]:
            state, stats = carry
            action, orders = state.action, state.decision.orders
            step_key = state.key(Purpose.ENV_STEP, state.rounds)
            # An order's seed alone settles where its episode starts.
            reset_key = state.key(
                Purpose.ENV_RESET, state.rounds if orders is None else Count.of(0)
            )
            given = divided((state.env, action))
            playing, outcome = self.env.step(*given, step_key, reset_key, orders)
            playing, outcome = divided(playing), replicate(outcome)
            ended, steps = outcome.timestep.finished, stats.steps + outcome.timestep.valid.sum()
            rows = jnp.where(ended, stats.episodes + jnp.cumsum(ended) - 1, room)
            record = jnp.pad(outcome.record, ((0, 0), (1, 0)), constant_values=steps)
            records = stats.records.at[rows].set(record, mode="drop")
            episodes = stats.episodes + ended.sum()
            stats = SliceStats(
                stats.rounds + 1, steps, stats.batches, episodes, records, outcome.faults
            )
            state = self.loop.collector.collect(state._replace(env=playing), outcome.timestep)
            return replicate(state._replace(env=None))._replace(env=playing), replicate(stats)

        def play_then_learn(carry: tuple[RunState, SliceStats]) -> tuple[RunState, SliceStats]:
            state, stats = jax.lax.while_loop(
                lambda c: may_play(c[1]) & has_learned(c[0]), play, carry
            )
            batches = jnp.minimum(state.pending_batches, most_batches - stats.batches)
            return self.loop.learner.learn(state, batches), stats._replace(
                batches=stats.batches + batches
            )

        def has_work(carry: tuple[RunState, SliceStats]) -> Array:
            state, stats = carry
            may_learn = in_every_run(stats.batches < most_batches)
            return may_learn & (may_play(stats) | ~has_learned(state))

        zero = jnp.int32(0)
        records = jnp.zeros((room, 1 + self.env.record_width), jnp.float32)
        stats = SliceStats(
            zero, zero, zero, zero, records, jnp.zeros((self.env.num_envs, len(FAULTS)), bool)
        )
        return jax.lax.while_loop(has_work, play_then_learn, (state, stats))

    def advance(self, until_step: float, until_episode: float) -> None:
        num_envs, start, started = self.env.num_envs, self.steps, time.monotonic()
        rounds = min(np.ceil((until_step - start) / num_envs), self.most_rounds)
        episodes = min(until_episode - self.episodes, MOST_EPISODES)
        stats = jax.device_get(
            self._slice(np.array([rounds, self.most_batches, episodes], np.int32))
        )
        self.read_counts()
        if stats.faults.any():
            self.faulty = True
            index, fault = np.argwhere(stats.faults)[0]
            raise RunFailed(
                f"Copy {index} of the environment, at its step {self.steps // num_envs}: "
                f"{FAULTS[fault]}."
            )
        for when, *record in stats.records[: stats.episodes].tolist():
            self.finished.append(Finished(start + int(when), self.env.episode(record)))
        # Steps and batches get a limit each, since one can cost a thousand of the other.
        seconds = time.monotonic() - started
        self.most_rounds = resize_slice(self.most_rounds, stats.rounds, seconds)
        self.most_batches = resize_slice(self.most_batches, stats.batches, seconds)

    @property
    def is_sound(self) -> bool:
        return not self.faulty
