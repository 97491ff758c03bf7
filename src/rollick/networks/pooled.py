"""These critics of a team ignore the order of the other members.

After Liu et al. 2019, "PIC: Permutation Invariant Critic for Multi-Agent Deep Reinforcement
Learning". A member's critic has its own view and action, and the mean of a learned summary of each
other member's. So its size does not grow with the team, and every member's experience trains the
same weights.
"""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from rollick.core import GONE, Observation
from rollick.networks.heads import Critics
from rollick.networks.layers import Dense
from rollick.networks.teams import Groups, MemberGroup, TeamCritics

POOLED = 32  # numbers in a summary


class PooledCritics(TeamCritics):
    pools: tuple[Dense, ...]  # for each group, from a member's features and action to its summary

    @staticmethod
    def create(critics: Groups, local: tuple[int, ...], key: Array) -> "PooledCritics":
        def pool(group: MemberGroup, key: Array) -> Dense:
            inputs = group.network.torso.size + group.members[0].actions.size
            return Dense.create(inputs, POOLED, "fan-in", key)

        keys = jax.random.split(key, len(critics.groups))
        return PooledCritics(critics, local, tuple(map(pool, critics.groups, keys)))

    def __call__(
        self, observation: Observation, actions: Sequence[Array], own: Sequence[Array] | None = None
    ) -> Float[Array, "*batch member"]:
        """A member that is gone adds nothing to the mean, and a `local` one is shown zeros."""
        groups = self.critics.groups
        features = [group.map(lambda _, each: each, observation) for group in groups]

        def of(group: MemberGroup, each: Sequence[Array] | Array) -> Array:
            return jnp.stack([each[member.index] for member in group.members])

        def summarised(group: MemberGroup, pool: Dense, seen: Array) -> Array:
            nameless = seen[..., : group.network.torso.size]
            there = of(group, jnp.moveaxis(jnp.asarray(observation.status) != GONE, -1, 0))
            inputs = jnp.concatenate([nameless, of(group, actions)], -1)
            return there[..., None] * jax.nn.relu(pool(inputs))

        summaries = list(map(summarised, groups, self.pools, features))
        total = sum(each.sum(0) for each in summaries)
        values: dict[int, Array] = {}
        for group, seen, summary in zip(groups, features, summaries, strict=True):
            is_central = group.members[0].index not in self.local
            others = is_central * (total - summary) / max(len(actions) - 1, 1)
            shown = jnp.concatenate([of(group, own or actions), others], -1)
            value = jax.vmap(Critics.value, (None if group.shared else 0, 0, 0))
            each = value(group.network.head, seen, shown)
            values |= {x.index: each[place] for place, x in enumerate(group.members)}
        return jnp.stack([values[index] for index in sorted(values)], -1)
