"""A codec converts an environment's observations and actions to arrays, and back."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import gymnasium

from rollick.core import Pointing
from rollick.spaces.info import EnvInfo
from rollick.spaces.layout import Layout
from rollick.spaces.observations import MASK, ObservationLayout
from rollick.spaces.placed import PlacedActions, PlacedObservations, have_like_ranges
from rollick.spaces.rows import TableColumns, columns_for, observed_shapes
from rollick.spaces.teams import TeamActions


@dataclass(frozen=True)
class SpaceCodec:
    """A codec encodes observations and decodes actions, for every environment of a run."""

    observations: ObservationLayout
    actions: Layout
    # The columns of the table that a policy learned from, if it did.
    columns: TableColumns | None = dataclasses.field(default=None, kw_only=True, compare=False)

    @property
    def is_team(self) -> bool:
        return bool(self.agents)

    @property
    def agents(self) -> tuple[str | int, ...]:
        return self.actions.agent_names

    @functools.cached_property
    def pointing(self) -> Pointing | None:
        return self.actions.controls.pointing if self.actions.controls else None

    @property
    def rewards_each(self) -> bool:
        """Whether each member learns from its own reward, and not one controller from their sum."""
        return isinstance(self.actions, TeamActions) and self.actions.joint is None

    @property
    def is_inferred(self) -> bool:
        """Whether its spaces are only what a table has shown."""
        return bool(self.actions.controls and self.actions.controls.inferred)

    def observation_from(self, given: object) -> Any:
        """Return the observation for a table's row, if one is given by its columns' names."""
        return self.columns.observation_from(given, self.observations) if self.columns else given

    def means_the_same_as(self, other: "SpaceCodec") -> bool:
        """Return True if a table's policy has its columns and its actions as the other has them."""
        ours, theirs = self.actions.controls, other.actions.controls
        if not (ours and theirs):
            return False
        sides = observed_shapes(other.observations), theirs.shapes
        names = (self.columns.observation, self.columns.action) if self.columns else ()
        for shapes, columns in zip(sides, names, strict=False):
            if columns_for(shapes, columns) != tuple(range(len(columns))):
                return False
        return have_like_ranges(ours, theirs)

    def placed_in(self, info: EnvInfo) -> "SpaceCodec":
        """Fit a codec that was inferred from a table to the shapes of an environment's spaces."""
        if not ((own := self.actions.controls) and own.inferred):
            return self
        seen, done = (self.columns.observation, self.columns.action) if self.columns else ((), ())
        actions = PlacedActions.in_space(own, done, info.action_space)
        observations = PlacedObservations.in_space(self.observations, seen, info.observation_space)
        return SpaceCodec(observations, actions)


def mask_method(env: gymnasium.Env) -> Callable[[], object] | None:
    return env.get_wrapper_attr("action_masks") if env.has_wrapper_attr("action_masks") else None


def find_mask(
    layout: ObservationLayout,
    observation: object,
    info: Mapping[str, object],
    ask: Callable[[], object] | None,
) -> Any:
    """Return the mask from the observation, or else from info, or else from the environment."""
    if layout.mask_path is not None:
        return layout.mask_in(observation)
    return info.get(MASK) if MASK in info or ask is None else ask()
