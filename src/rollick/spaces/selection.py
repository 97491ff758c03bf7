"""The table that gives the layout for an action space and the kinds that an algorithm accepts."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Protocol

from gymnasium import spaces

from rollick.errors import Refused
from rollick.spaces.actions import ActionLayout, Ordered, fitting_kind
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


def choose_layout(info: EnvInfo, accepts: Collection[str], options: ActionOptions) -> Layout | None:
    """Return the layout by which an algorithm acts in an environment, or None if it cannot."""
    space = info.action_space
    if "game" in accepts:
        return ActionLayout.of(space, "choice") if info.searchable else None
    if "branches" in accepts and options.ordered == "all":
        return None
    if info.is_team:
        return _try_team(space, accepts, options)
    layout = choose_agent_layout(space, accepts, options)
    if info.is_inferred and isinstance(layout, ActionLayout):
        return replace(layout, inferred=True)
    return layout


def choose_agent_layout(
    space: spaces.Space, accepts: Collection[str], options: ActionOptions
) -> Layout | None:
    """Return the first layout in the table that suits one agent's action space, if any does."""
    for build in AGENT_LAYOUTS:
        if layout := build(space, accepts, options):
            return layout
    return None


def can_act(info: EnvInfo, accepts: Collection[str], options: ActionOptions) -> bool:
    """Return True if an algorithm takes the kind of action that an environment has."""
    try:
        return choose_layout(info, accepts, options) is not None
    except Refused:
        # The kind of action fits. What is wrong, such as a missing bound, has its own cure.
        return True


def _ordered(accepts: Collection[str], options: ActionOptions) -> Ordered | None:
    # A method with branches learns a value for each option, whatever their order.
    return None if "branches" in accepts else options.ordered


def _try_team(
    space: spaces.Space, accepts: Collection[str], options: ActionOptions
) -> Layout | None:
    assert isinstance(space, spaces.Dict)
    is_for_teams, same = "team" in accepts, options.same_action
    # An algorithm for one agent drives a team of one without --joint.
    joint = options.joint or same or (len(space) == 1 and not is_for_teams)
    if joint == is_for_teams:
        return None
    ordered = _ordered(accepts, options)
    return TeamActions.of(space, accepts, joint, same, options.action_bounds, ordered)


def _try_one_kind(
    space: spaces.Space, accepts: Collection[str], options: ActionOptions
) -> Layout | None:
    ordered = _ordered(accepts, options)
    kind = fitting_kind(space, accepts, ordered)
    return ActionLayout.of(space, kind, options.action_bounds, ordered) if kind else None


def _try_parameterised(
    space: spaces.Space, accepts: Collection[str], options: ActionOptions
) -> Layout | None:
    if "parameterised" not in accepts or options.simultaneous or not has_parameters(space):
        return None
    sizes, flat = options.parameter_sizes, options.flat_actions
    is_declared = sizes or flat or (shows_owners(space) and not options.pointer)
    if not is_declared and "mixed" in accepts and is_mixed(space):
        return None
    return ParameterisedLayout.of(space, options.action_bounds, sizes, flat)


def _try_mixed(
    space: spaces.Space, accepts: Collection[str], options: ActionOptions
) -> Layout | None:
    is_parameterised = options.parameter_sizes or options.flat_actions
    if "mixed" not in accepts or is_parameterised or not is_mixed(space):
        return None
    return MixedLayout.of(space, options.action_bounds, _ordered(accepts, options))


AGENT_LAYOUTS = _try_one_kind, _try_parameterised, _try_mixed
