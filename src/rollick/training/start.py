"""A driver that is ready to advance: from the start of a run, or from its checkpoint."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np

from rollick.envs.vector.host import HostEnv
from rollick.loop.drivers.base import Driver
from rollick.loop.guide import Guide
from rollick.loop.room import enlarge, in_room
from rollick.loop.state import RunState, seeds_from
from rollick.policy.policy import contents_of
from rollick.storage.checkpoint import Checkpoint
from rollick.training import attempts, demonstrations, warm_start
from rollick.training.build import Built
from rollick.training.demonstrations import Logged
from rollick.training.opening import take_opening

Say = Callable[[str], None]


def first_state(
    built: Built, saved: Checkpoint | None, say: Say
) -> tuple[RunState, dict[str, np.ndarray]]:
    """Create or load the run's state, and give the checkpoint's arrays from outside it too."""
    if saved and built.progress.is_changing:
        return attempts.first_state(built, saved), {}
    seeds = seeds_from(built.config.run.seed)
    state, loop = built.blank(seeds), built.loop
    if saved:
        if isinstance(built.env, HostEnv) and (room := saved.facts["env"].get("room")):
            state = enlarge(state, loop, in_room(built.env.frame, room))
        state, outside = saved.load_into(state)
        # Format 1 has no copy of the config and no checksum, to catch these edits sooner.
        if not np.array_equal(state.seeds, seeds):
            raise saved.misfit(f"it was trained with another seed than {built.config.run.seed}")
        if (steps := int(state.clock.steps)) != built.progress.steps:
            raise saved.misfit(f"it is at step {steps:,}, which its manifest has wrong")
        return state, outside
    if built.origin and not built.copies_origin:
        model = contents_of(built.origin).model
        state = warm_start.adopt(loop, state, model.preprocessor, model.policy_networks)
    elif built.config.env.base:
        state = warm_start.start_at_zero(loop, state)
    if built.opening:
        state = take_opening(built, state)
    return _load_dataset(built, built.logged, state, say) if built.logged else state, {}


def _load_dataset(built: Built, logged: Logged, state: RunState, say: Say) -> RunState:
    loop, run, gamma = built.loop, built.config.run, built.config.agent.gamma
    if built.config.is_offline:
        state = demonstrations.filled(state, logged, gamma)
    else:
        state = demonstrations.preloaded(loop, state, logged)
        if run.data is not None or run.script:
            state = demonstrations.with_rewards_of(logged.log, state, gamma)
    teacher = built.origin if built.copies_origin else None
    if updates := run.clone_updates or (demonstrations.COPYING_UPDATES if teacher else 0):
        state, loss = demonstrations.cloned(loop, state, logged, updates, teacher)
        what = f"{run.init_from} in " * bool(teacher)
        say(f"Cloned {what}{logged.log.steps:,} steps, down to a loss of {loss:.3g}.")
    if Guide.name not in state.extensions:
        return state
    # The guide starts again, from the policy as it now is. The critic then learns from the log
    # before any step is taken, while the pull is at its strongest.
    return loop.start_extensions(state)._replace(pending_batches=jnp.int32(run.guide_steps // 2))


def begin(
    driver: Driver,
    saved: Checkpoint | None,
    outside: dict[str, np.ndarray],
    say: Say,
    lack: str | None = None,
) -> bool:
    """Start or restore the environments. Return True if the run goes on exactly as before.

    `lack` says what else, if anything, keeps it from that.
    """
    if not saved:
        driver.begin()
        return True
    reason = driver.restore(saved.facts["env"], outside)
    if reason:
        driver.begin()
        reason += ". New episodes begin"
    else:
        reason = lack or driver.packed_state.why_inexact(saved.facts["arithmetic"])
    verdict = f"inexact: {reason}" if reason else "exact"
    say(f"Resuming from step {driver.steps:,}. The resume is {verdict}.")
    return reason is None
