"""Drives the loop with no environment. A step is then one update."""

import time

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from rollick.core import Frame
from rollick.loop.drivers.base import Driver, resize_slice
from rollick.loop.drivers.packed_state import PackedState
from rollick.loop.loop import Loop
from rollick.loop.state import RunState


class OfflineDriver(Driver):
    """In an environment's place, this driver is given one frame of the dataset for its shape."""

    def __init__(self, loop: Loop, packed_state: PackedState, frame: Frame) -> None:
        super().__init__(loop, packed_state)
        self.most_steps = 1  # in a slice; tuned as it goes
        self._slice = packed_state.in_place(
            self._work, np.int32(0), tiny=loop.learns_little(packed_state.state)
        )

    @staticmethod
    def blank(loop: Loop, frame: Frame, seeds: Array) -> RunState:
        return loop.init(seeds, jax.tree.map(np.zeros_like, frame))

    def begin(self) -> None:
        pass

    def _work(self, state: RunState, steps: Array) -> tuple[RunState, None]:
        def step(_: Array, state: RunState) -> RunState:
            clock = state.clock._replace(steps=state.clock.steps.plus(1))
            return self.loop.learner.learn(state._replace(clock=clock, pending_batches=one), one)

        one = jnp.int32(1)
        return jax.lax.fori_loop(0, steps, step, state), None

    def advance(self, until_step: float, until_episode: float) -> None:
        steps, started = min(until_step - self.steps, self.most_steps), time.monotonic()
        self._slice(np.int32(max(steps, 0)))
        self.read_counts()
        self.most_steps = resize_slice(self.most_steps, int(steps), time.monotonic() - started)
