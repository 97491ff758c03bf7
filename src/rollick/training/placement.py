"""Keeping small runs on the CPU of a machine that has a GPU.

XLA drives a loop on a GPU from the host, at microseconds for each turn, and a step in Python waits
for the device. Both cost more than a small network's whole update does on a CPU.
"""

import jax

from rollick import runtime
from rollick.config.config import Config
from rollick.envs.inspection import Inspected
from rollick.loop.drivers.compiled import FEW_ENVS
from rollick.loop.drivers.mapped_state import JOINED
from rollick.loop.loop import learns_little
from rollick.maths.keys import key_from


def belongs_on_cpu(config: Config, inspected: Inspected) -> bool:
    """Return True if JAX would take an accelerator by default, for a run too small to gain."""
    run, agent = config.run, config.agent
    if not runtime.is_accelerated() or run.device or run.devices > 1 or JOINED.get():
        return False
    task = inspected.compiled if inspected.trains_compiled(config.env, run.twin) else None
    # What resets slowly is a simulator, and a search plays many positions at once.
    if task and (run.num_envs > FEW_ENVS or task.resets_slowly or "game" in agent.accepts):
        return False
    shapes = jax.eval_shape(lambda: agent.init(config.spec, key_from()))
    return learns_little(agent, config.spec, shapes)
