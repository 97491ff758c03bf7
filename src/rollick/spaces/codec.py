"""An environment's observations and actions, as arrays and back."""

import dataclasses
import math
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
from rollick.spaces.teams import TeamActions

Layout = ActionLayout | MixedLayout | ParameterisedLayout | TeamActions


@dataclass(frozen=True)
class SpaceCodec:
    """Encodes observations and decodes actions, for every copy of one environment."""

    observations: ObservationLayout
    actions: Layout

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

    def placed_in(self, info: EnvInfo) -> "SpaceCodec":
        """A table shows how many numbers there are. An environment says in which shape."""
        actions, seen = self.actions, info.observation_space
        if not (isinstance(actions, ActionLayout) and actions.inferred):
            return self
        (leaf,) = leaves = self.observations.leaves
        if seen.shape is not None and math.prod(seen.shape) == leaf.size:
            leaves = (dataclasses.replace(leaf, shape=seen.shape),)
        observations = dataclasses.replace(self.observations, leaves=leaves)
        return SpaceCodec(observations, actions.within(info.action_space) or actions)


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
