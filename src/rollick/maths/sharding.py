"""Marking where work may be split among a run's devices. XLA works out the rest."""

from typing import Any, TypeVar

import jax
from jax.sharding import PartitionSpec

Tree = TypeVar("Tree")

AXIS = "rollick_batch"


def spread(tree: Tree, axis: int = 0) -> Tree:
    """The same values, with each device holding a part of this axis. On one device, nothing."""
    if not (devices := jax.sharding.get_abstract_mesh().shape.get(AXIS)):
        return tree

    def split(array: Any) -> Any:
        if array.ndim <= axis or array.shape[axis] < devices:
            return array
        return jax.lax.with_sharding_constraint(array, PartitionSpec(*[None] * axis, AXIS))

    return jax.tree.map(split, tree)
