"""A team's policy takes and gives dicts by agent, and can give one member's policy alone."""

import dataclasses
from collections.abc import Mapping
from typing import Any, NoReturn

import jax
import numpy as np

from rollick import runtime
from rollick.core import MASK, STATE
from rollick.errors import Refused, nearest
from rollick.maths.counting import Count
from rollick.networks.heads import PolicyNetworks
from rollick.policy.model import Model, PolicyState
from rollick.policy.policy import NO_MASK, About, Policy
from rollick.settings import Function
from rollick.spaces.codec import Layout
from rollick.spaces.observations import ObservationLayout
from rollick.spaces.options import PolicyOptions
from rollick.spaces.teams import Name, TeamActions, TeamObservations


class TeamPolicy(Policy):
    """Give it the observations of the agents that are to act, and it answers for those.

    Its `mask` is a dict by agent too.
    """

    _observations: TeamObservations
    _actions: TeamActions

    @property
    def agents(self) -> list[str | int]:
        return list(self._actions.agents)

    def _act(
        self, state: PolicyState | None, observation: object, mask: object, words: np.ndarray | None
    ) -> tuple[PolicyState | None, dict[Name, object]]:
        seen = self._known(observation, mask)
        state, actions = super()._act(state, seen, self._masks(seen, mask), words)
        return state, {agent: actions[agent] for agent in seen}

    def value(
        self,
        observation: object,
        *,
        mask: object = None,
        action: object = None,
        state: object = None,
    ) -> Any:
        """Return each agent's value of the team's `action`, or the greedy one.

        A joint controller gives one number. Critics that were trained on the environment's global
        state need `state=env.state()`.
        """
        given = seen = self._known(observation, mask)
        mask = self._masks(given, mask) if action is None else mask
        if self._observations.has_state:
            if state is None:
                raise Refused("These critics read the global state. Pass state=env.state().")
            given = {**given, STATE: state}
        values = super().value(given, mask=mask, action=action)
        if self._actions.joint:
            return values
        return {agent: np.transpose(values)[self._index(agent)] for agent in seen}

    def probabilities(self, observation: object, *, mask: object = None) -> NoReturn:
        raise Refused("Ask one agent's own policy, from rollick.load(path, agent=NAME).")

    def _known(self, observation: object, mask: object) -> Mapping[Name, object]:
        seen = observation if isinstance(observation, Mapping) else {}
        if not (seen and seen.keys() <= set(self.agents) and isinstance(mask, Mapping | None)):
            raise Refused(
                f"A team's policy takes dicts by agent, with any of {self.agents}. For one agent's "
                "own policy, use rollick.load(path, agent=NAME)."
            )
        return seen

    def _masks(self, observation: Mapping[Name, object], given: object) -> dict[Name, object]:
        """Gather each agent's mask, and refuse if one that had masks in training has none."""
        masks = {
            agent: seen[MASK]
            for agent, seen in observation.items()
            if isinstance(seen, Mapping) and MASK in seen
        }
        if isinstance(given, Mapping):
            masks |= {agent: mask for agent, mask in given.items() if mask is not None}
        needed = self.about.get("masked", ())
        if lacking := [str(x) for x in observation if str(x) in needed and x not in masks]:
            raise Refused(NO_MASK.format(f" for {', '.join(lacking)}"))
        return masks

    def _index(self, agent: Name) -> int:
        names = list(map(str, self.agents))
        if str(agent) not in names:
            raise Refused(
                f"This team has no agent {agent}.{nearest(str(agent), names)} It has: "
                f"{', '.join(names)}."
            )
        return names.index(str(agent))

    @runtime.own_settings()
    def member(self, agent: str | int) -> Policy:
        """Return one agent's actor as an ordinary policy, which needs nothing from the others."""
        index, layout, model = self._index(agent), self._observations, self._contents.model
        if self._actions.joint:
            raise Refused(
                "A joint controller acts on every agent's observation, so it has no parts."
            )
        group, place = next(
            (group, place)
            for group in model.policy_networks.actor.actors.groups
            for place, member in enumerate(group.members)
            if member.index == index
        )
        own, mine = layout.of_member(layout.agents[index]), np.equal(layout.owners, index)
        whole = model.preprocessor
        moments, sparsity, changes = jax.tree.map(
            lambda x: x[..., mine],
            (whole.moments, whole.sparsity, whole.changes) if mine.any() else (None,) * 3,
        )
        moments, changes = (
            x and x._replace(sample_count=Count(x.sample_count.words[:, 0]))
            for x in (moments, changes)
        )
        every, lists = whole.item_moments, group.members[place].view.lists
        item_moments = tuple(every[source] for source in lists) if every and lists else None
        preprocessor = dataclasses.replace(
            whole,
            moments=moments,
            category_sizes=own.category_sizes,
            item_moments=item_moments,
            sparsity=sparsity,
            changes=changes,
        )
        alone = dataclasses.replace(
            model, preprocessor=preprocessor, policy_networks=PolicyNetworks(*group.alone(place))
        )
        about: About = self.about | {"agent": layout.agents[index]}
        if str(agent) in about.pop("masked", ()):
            about["masked"] = True
        return Policy(alone, own, self._actions.members[index], self._contents.options, about)


def policy_of(
    model: Model,
    observations: ObservationLayout,
    actions: Layout,
    options: PolicyOptions,
    about: About,
    base: Function | None = None,
) -> Policy:
    kind = TeamPolicy if actions.agent_names else Policy
    return kind(model, observations, actions, options, about, base)
