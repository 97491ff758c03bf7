"""Refusing a run that cannot fit now, and not hours in when its replay has filled."""

import sys
from pathlib import Path

import jax
import psutil
from jaxtyping import PyTree

from rollick import runtime
from rollick.config.config import Config
from rollick.errors import Refused, in_bytes
from rollick.loop.drivers.mapped_state import JOINED
from rollick.loop.state import RunState

# A container's limit, under cgroups 2 and 1, which psutil does not see.
LIMIT_FILES = "/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes"
# Left over for compiling, batches and the environments.
USABLE = 0.9
MAPPED_COPIES = 3  # of each state, as mapped runs are stacked for a slice and parted after it


def available() -> int:
    device = runtime.device().memory_stats() or {}
    if "bytes_limit" in device:
        return device["bytes_limit"] - device["bytes_in_use"]
    limits = [path.read_text().strip() for path in map(Path, LIMIT_FILES) if path.exists()]
    process = psutil.Process()
    used = process.memory_info()
    free = [psutil.virtual_memory().available, *(int(x) - used.rss for x in limits if x.isdigit())]
    if sys.platform == "linux":
        address_space = process.rlimit(psutil.RLIMIT_AS)[0]  # as `ulimit -v` or a scheduler sets it
        if address_space != psutil.RLIM_INFINITY:
            free.append(address_space - used.vms)
    return min(free)


def size_of(tree: PyTree) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))


def check_fits(shapes: RunState, config: Config) -> None:
    needed, free = size_of(shapes), available()
    if group := JOINED.get():
        free //= MAPPED_COPIES * group.size
    if needed <= USABLE * free:
        return
    stored = size_of(shapes.buffer)
    rows = len(max(jax.tree.leaves(shapes.buffer), key=size_of))
    # A little under the most that fits, since free memory moves.
    rows_that_fit = int(0.9 * (USABLE * free - (needed - stored)) * rows / stored)
    if rows_that_fit < 1:
        cure = "Use smaller networks (--hidden) or fewer environments (--num-envs)."
    elif hasattr(config.agent, "buffer_size"):
        cure = f"A replay that fits: --buffer-size {rows_that_fit * config.run.num_envs}."
    else:
        cure = f"A rollout that fits: --rollout-steps {rows_that_fit}."
    raise Refused(
        f"This run needs {in_bytes(needed)} of memory, {in_bytes(stored)} of it for experience, "
        f"and {in_bytes(free)} is available. {cure}"
    )
