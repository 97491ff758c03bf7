"""An environment's observations and actions, as arrays and back."""

import dataclasses
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from rollick.core import Pointing
from rollick.spaces.actions import ActionLayout
from rollick.spaces.info import EnvInfo
from rollick.spaces.mixed import MixedLayout
from rollick.spaces.observations import MASK, ObservationLayout
from rollick.spaces.parameterised import ParameterisedLayout
from rollick.spaces.placed import (
    PlacedActions,
    PlacedObservations,
    TableLayout,
    action_shapes,
    have_like_ranges,
)
from rollick.spaces.rows import TableColumns, columns_for, observed_shapes
from rollick.spaces.teams import TeamActions

Layout = ActionLayout | MixedLayout | ParameterisedLayout | TeamActions


@dataclass(frozen=True)
class SpaceCodec:
    """Encodes observations and decodes actions, for every copy of one environment."""

    observations: ObservationLayout
    actions: Layout
    # Those of the table that a policy learned from, if it did.
    columns: TableColumns | None = dataclasses.field(default=None, kw_only=True, compare=False)

    @property
    def is_team(self) -> bool:
        return isinstance(self.actions, TeamActions)

    @property
    def agents(self) -> tuple[str | int, ...]:
        """A team's members. An environment with one agent has no names."""
        return getattr(self.actions, "agents", ())

    @property
    def pointing(self) -> Pointing | None:
        return getattr(self.actions, "pointing", None)

    @property
    def rewards_each(self) -> bool:
        """Whether each member learns from its own reward, and not one controller from their sum."""
        return isinstance(self.actions, TeamActions) and self.actions.joint is None

    @property
    def is_inferred(self) -> bool:
        """Whether its spaces are only what a table has shown."""
        return isinstance(self.actions, TableLayout) and bool(self.actions.inferred)

    def observation_from(self, given: Any) -> Any:
        """Return the observation for a table's row, if one is given by its columns' names."""
        return self.columns.observation_from(given, self.observations) if self.columns else given

    def means_the_same_as(self, other: "SpaceCodec") -> bool:
        """Return True if a table's policy has its columns and its actions as the other has them."""
        if not (isinstance(self.actions, TableLayout) and isinstance(other.actions, TableLayout)):
            return False
        sides = observed_shapes(other.observations), action_shapes(other.actions)
        names = (self.columns.observation, self.columns.action) if self.columns else ()
        for shapes, columns in zip(sides, names, strict=False):
            if columns_for(shapes, columns) != tuple(range(len(columns))):
                return False
        return have_like_ranges(self.actions, other.actions)

    def placed_in(self, info: EnvInfo) -> "SpaceCodec":
        """A table shows which numbers there are. An environment says where, and in which shape."""
        if not self.is_inferred:
            return self
        own: Any = self.actions
        seen, done = (self.columns.observation, self.columns.action) if self.columns else ((), ())
        actions: Any = PlacedActions.in_space(own, done, info.action_space)
        observations = PlacedObservations.in_space(self.observations, seen, info.observation_space)
        return SpaceCodec(observations, actions)


def with_a_move(actions: Any, mask: Any, batch: tuple[int, ...] = ()) -> np.ndarray:
    """The encoded mask, with every option allowed in a choice, or for an agent, that had none."""
    if isinstance(actions, TeamActions):
        members = dict(zip(actions.agents, actions.members, strict=True))
        choosing = (x for x in mask if members[x].takes_mask)
        mask = {x: with_a_move(members[x], mask[x], batch) for x in choosing}
    elif isinstance(actions, MixedLayout):
        mask = with_a_move(actions.choices, mask, batch)
    elif isinstance(actions, ActionLayout):
        flags = dataclasses.replace(actions, kind="choices").encode_mask(mask, batch)
        parts = np.split(flags, np.cumsum(actions.sizes)[:-1], -1)
        mask = np.concatenate([part | ~part.any(-1, keepdims=True) for part in parts], -1)
    flags = actions.encode_mask(mask, batch)
    return flags | ~actions.has_a_move(flags)[..., None]


def mask_method(env: Any) -> Callable[[], Any] | None:
    return env.get_wrapper_attr("action_masks") if env.has_wrapper_attr("action_masks") else None


def find_mask(
    layout: ObservationLayout,
    observation: Any,
    info: Mapping[str, Any],
    ask: Callable[[], Any] | None,
) -> Any:
    """From the observation, or else from info, or else by asking the environment."""
    if layout.mask_path is not None:
        return layout.mask_in(observation)
    return info.get(MASK) if MASK in info or ask is None else ask()
