"""Marking where work may be split among a run's devices or cores. XLA works out the rest."""

from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec
from jaxtyping import Array

from rollick import runtime

Tree = TypeVar("Tree")

AXIS, RUNS = "rollick_batch", "rollick_runs"
WORTH_HALVING = 2**17  # entries of a batch


def shard(tree: Tree, axis: int = 0) -> Tree:
    """Give each device a part of this axis. On one device this does nothing."""
    if not (devices := jax.sharding.get_abstract_mesh().shape.get(AXIS)):
        return tree

    def split(array: Array) -> Array:
        if array.ndim <= axis or array.shape[axis] < devices:
            return array
        return jax.lax.with_sharding_constraint(array, PartitionSpec(*[None] * axis, AXIS))

    return jax.tree.map(split, tree)


def replicate(tree: Tree) -> Tree:
    """Put the values on every device. XLA would otherwise split all that a sharded array touches,
    down to the words of a key, and devices would meet dozens of times in a step.
    """
    if AXIS not in jax.sharding.get_abstract_mesh().shape:
        return tree
    return jax.lax.with_sharding_constraint(tree, PartitionSpec())


def shard_off_cpu(tree: Tree) -> Tree:
    """Shard brief work, except on a CPU, whose devices take longer to wake each other."""
    return replicate(tree) if runtime.device().platform == "cpu" else shard(tree)


def in_halves(function: Callable[[Array], Array], batch: Array) -> Array:
    """Apply a function that treats each row by itself to two halves, which can run side by side.

    XLA shares little but matrix products among a CPU's cores, and they meet again after each.
    """
    has_cores = runtime.device().platform == "cpu" and runtime.threads() > 1
    is_sharded = AXIS in jax.sharding.get_abstract_mesh().shape
    if is_sharded or not has_cores or batch.size < WORTH_HALVING or len(batch) < 2:
        return function(batch)
    return jnp.concatenate([function(half) for half in jnp.array_split(batch, 2)])


def in_every_run(flag: Array) -> Array:
    """Return whether a flag holds in all the runs that are mapped as one program.

    A loop whose condition differed among them would copy all that it carries at each turn.
    """
    try:
        return jax.lax.pmin(flag.astype(jnp.int32), RUNS) > 0
    except NameError:
        return flag
