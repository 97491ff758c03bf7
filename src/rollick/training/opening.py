"""Passing the steps that were played before a run through its loop, as its first."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from rollick.core import Finished
from rollick.envs.vector.monitor import Step
from rollick.envs.vector.stacking import stack_frames
from rollick.loop.drivers.packed_timestep import PackedTimestep
from rollick.loop.state import RunState
from rollick.maths.trees import firmly_typed
from rollick.training.build import Built


def take_opening(built: Built, state: RunState) -> RunState:
    """Collect the rounds as if they were live. The run's further environments idle meanwhile."""
    loop, rounds = built.loop, built.opening
    first = rounds[0].steps[0]
    spare = loop.spec.num_envs - len(rounds[0].steps)
    idle = [Step(first.current)] * spare
    like, blank = stack_frames([first.current] * loop.spec.num_envs), state.decision.action
    actions, timesteps = np.zeros((len(rounds), *blank.shape), blank.dtype), []
    taken = 0
    for row, (action, steps) in zip(actions, rounds, strict=True):
        if action is None:
            # A reset cuts any episode that was in progress.
            steps = [step._replace(truncated=True) for step in steps]
        else:
            row[: len(action)] = action
        timesteps.append(PackedTimestep.of(steps + idle, loop.spec))
        taken += sum(step.valid for step in steps)
        for episode in filter(None, (step.episode for step in steps)):
            built.progress.add(Finished(taken, episode), built.config.run)

    def collect(state: RunState, given: tuple[Array, PackedTimestep]) -> tuple[RunState, None]:
        action, packed = given
        state = state._replace(decision=state.decision._replace(action=action))
        timestep = packed.opened(like, loop.rewards, loop.spec)
        return firmly_typed(loop.collector.collect(state, timestep)), None

    def collect_all(state: RunState, given: tuple[Array, PackedTimestep]) -> RunState:
        return jax.lax.scan(collect, state, given)[0]

    stacked = jax.tree.map(lambda *x: jnp.asarray(np.stack(x)), *timesteps)
    return jax.jit(collect_all, donate_argnums=0)(state, (actions, stacked))
