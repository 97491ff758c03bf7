"""This is the one place that chooses a layout for an action space and an algorithm's `accepts`."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Protocol

from gymnasium import spaces

from rollick.errors import Refused
from rollick.settings import Function
from rollick.spaces.actions import ActionLayout, Ordered, choose_kind
from rollick.spaces.info import EnvInfo
from rollick.spaces.layout import Layout
from rollick.spaces.mixed import MixedLayout, is_mixed
from rollick.spaces.parameterised import ParameterisedLayout, has_parameters, shows_owners
from rollick.spaces.teams import TeamActions


# It is declared as `EnvOptions` is, so that its members are read-only, as a frozen class's are.
@dataclass(frozen=True, kw_only=True)
class ActionOptions(Protocol):
    """These are the settings of `EnvOptions` that bear on the layout of actions."""

    action_bounds: tuple[float, float] | None
    ordered: Ordered | None
    pointer: str | None
    simultaneous: bool
    parameter_sizes: tuple[int, ...] | None
    flat_actions: bool
    joint: bool
    same_action: bool
    max_change: float | None
    base: Function | None


def choose_layout(info: EnvInfo, accepts: Collection[str], options: ActionOptions) -> Layout | None:
    """Return the layout by which an algorithm acts in an environment, or None if it cannot."""
    space = info.action_space
    if "game" in accepts:
        return ActionLayout.of(space, "choice") if info.searchable else None
    if "branches" in accepts and options.ordered == "all" and not options.max_change:
        return None
    if info.is_team:
        assert isinstance(space, spaces.Dict)
        is_for_teams, same = "team" in accepts, options.same_action
        # An algorithm for one agent drives a team of one without --joint.
        joint = options.joint or same or (len(space) == 1 and not is_for_teams)
        if joint == is_for_teams:
            return None
        ordered = _get_ordered(accepts, options)
        return TeamActions.of(space, accepts, joint, same, options.action_bounds, ordered)
    layout = choose_agent_layout(space, accepts, options)
    if info.is_inferred and isinstance(layout, ActionLayout):
        return replace(layout, inferred=True)
    return layout


def choose_agent_layout(
    space: spaces.Space, accepts: Collection[str], options: ActionOptions
) -> Layout | None:
    """Return the layout for one agent: of one kind, or else with parameters, or else mixed."""
    bounds, sizes, flat = options.action_bounds, options.parameter_sizes, options.flat_actions
    ordered = _get_ordered(accepts, options)
    if options.base:
        # A correction is a distance, so whole numbers are learned as rounded ones.
        accepts = {"continuous"}.intersection(accepts)
    if kind := choose_kind(space, accepts, ordered):
        return ActionLayout.of(space, kind, bounds, ordered)
    can_mix = "mixed" in accepts and is_mixed(space) and not (sizes or flat)
    if "parameterised" in accepts and has_parameters(space) and not options.simultaneous:
        is_evident = shows_owners(space) and not options.pointer
        if is_evident or not can_mix:
            return ParameterisedLayout.of(space, bounds, sizes, flat)
    return MixedLayout.of(space, bounds, ordered) if can_mix else None


def can_act(info: EnvInfo, accepts: Collection[str], options: ActionOptions) -> bool:
    """Return True if an algorithm takes the kind of action that an environment has."""
    try:
        return choose_layout(info, accepts, options) is not None
    except Refused:
        # The kind of action fits. What is wrong, such as a missing bound, has its own cure.
        return True


def _get_ordered(accepts: Collection[str], options: ActionOptions) -> Ordered | None:
    # A method with branches learns a value for each option, whatever their order.
    return None if "branches" in accepts else options.ordered
