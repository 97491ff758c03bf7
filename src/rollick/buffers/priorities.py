"""Drawing slots in proportion to their priority (Schaul et al. 2016).

The sums form a wide, shallow tree. Each is computed afresh from its children whenever one changes,
never adjusted by a difference, so rounding cannot build up until an empty slot is drawn.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array

from rollick.schedules import Schedule

BRANCHES = 32


@dataclass(frozen=True)
class Prioritising:
    alpha: float
    beta: Schedule
    capacity: int  # settles the tree's depth, so that extending a run only widens it


class Priorities(NamedTuple):
    levels: tuple[Array, ...]  # [node, branch], from the slots up to a single node
    largest: Array

    @staticmethod
    def empty(slots: int, capacity: int) -> "Priorities":
        depth = math.ceil((capacity - 1).bit_length() / math.log2(BRANCHES))
        nodes = (math.ceil(slots / BRANCHES ** (level + 1)) for level in range(depth))
        return Priorities(
            tuple(jnp.zeros((n, BRANCHES), jnp.float32) for n in nodes), jnp.float32(1)
        )

    def of(self, slots: Array) -> Array:
        return self.levels[0][slots // BRANCHES, slots % BRANCHES]

    def set(self, slots: Array, priorities: Array, wanted: Array) -> "Priorities":
        largest = jnp.maximum(self.largest, jnp.where(wanted, priorities, 0).max())
        levels = []
        for level in self.levels:
            nodes = slots // BRANCHES
            place = jnp.where(wanted, nodes, len(level)), slots % BRANCHES
            levels.append(level.at[place].set(priorities, mode="drop"))
            slots, priorities = nodes, levels[-1][nodes].sum(-1)
        return Priorities(tuple(levels), largest)

    def find(self, fractions: Array) -> Array:
        """Find the slot at each fraction of the way through the total priority."""
        node, left = jnp.zeros(len(fractions), jnp.int32), fractions * self.levels[-1].sum()
        for level in reversed(self.levels):
            children = level[node]
            before = jnp.cumsum(children, -1) - children
            # The last child that starts in time and has any weight, whatever the rounding.
            reached = (before <= left[:, None]) & (children > 0)
            branch = jnp.where(reached, jnp.arange(BRANCHES), 0).max(-1)
            left = left - jnp.take_along_axis(before, branch[:, None], -1)[:, 0]
            node = node * BRANCHES + branch
        return node


def importance(priorities: Array, beta: Array | float, valid: Array) -> Array:
    """Return weights that undo the bias of drawing by priority, scaled by the batch's largest."""
    least = jnp.where(valid, priorities, jnp.inf).min()
    return jnp.where(valid, (least / priorities) ** beta, 0.0)
