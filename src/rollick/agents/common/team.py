"""What the algorithms for teams have in common."""

from collections.abc import Sequence
from dataclasses import dataclass

import jax
import numpy as np
from jaxtyping import Array, Float

from rollick.agents.base import Agent, Metrics
from rollick.core import Member, Spec
from rollick.maths.losses import mean_where
from rollick.networks.teams import Groups, MakeHead
from rollick.settings import setting


@dataclass(frozen=True, kw_only=True)
class WithTeam(Agent):
    """Each member has an actor and a critic. Members of a side that are alike may share them."""

    accepts = ("team",)

    share_actors: bool = setting(False, "One actor for all the like agents of a side.", fixed=True)
    share_critics: bool = setting(False, "One critic for them.", fixed=True)

    def actors(self, spec: Spec, head: MakeHead, key: Array) -> Groups:
        assert spec.team
        return Groups.create(
            spec.team.members, spec, self.architecture, self.share_actors, head, key
        )


def means_where(values: Float[Array, "*batch member"], valid: Array) -> Float[Array, " member"]:
    return jax.vmap(mean_where, -1)(values, valid)


def by_member(name: str, values: Float[Array, " member"], members: Sequence[Member]) -> Metrics:
    """Return a metric's mean, its value for each member, and its mean for each of several sides."""
    sides = np.array([member.side for member in members])
    metrics = {f"{name}/{x}": values[sides == x].mean() for x in sides if len(set(sides)) > 1}
    return {name: values.mean()} | metrics | {f"{name}/{x.name}": values[x.index] for x in members}
