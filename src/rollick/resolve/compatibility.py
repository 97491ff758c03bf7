"""Matching an algorithm to an environment's spaces, or saying why they do not match."""

import dataclasses
from typing import Any

from rollick.agents import ALGORITHMS
from rollick.config.config import RunSettings
from rollick.core import Spec
from rollick.envs.options import EnvOptions
from rollick.errors import Refused, flag
from rollick.resolve import games
from rollick.spaces.actions import ActionLayout, fitting_kind
from rollick.spaces.codec import Layout, SpaceCodec
from rollick.spaces.games import GameCodec, one_seat
from rollick.spaces.info import EnvInfo
from rollick.spaces.mixed import MixedLayout, is_mixed
from rollick.spaces.observations import ObservationLayout
from rollick.spaces.parameterised import (
    EXAMPLE,
    NOTHING_FITS,
    ParameterisedLayout,
    has_parameters,
    shows_owners,
)
from rollick.spaces.pointers import with_pointer
from rollick.spaces.teams import TeamActions, TeamObservations

NEEDS = {
    "continuous": "continuous actions",
    "choice": "discrete actions",
    "team": "a team of agents, each with its own actions",
    "parameterised": f"a choice with parameters, such as {EXAMPLE}",
}


def algorithms_for(info: EnvInfo, options: EnvOptions, from_log: bool = False) -> list[str]:
    info = one_seat(info) if info.takes_turns else info
    kinds = ((name, x) for name, x in ALGORITHMS.items() if x.needs_log == from_log)
    able = ((name, x) for name, x in kinds if not _lacked(x, options))
    return [name for name, kind in able if _fits(info, kind.accepts, options)]


def _lacked(kind: Any, options: EnvOptions) -> str | None:
    """What these settings need that the algorithm cannot do."""
    if options.limit and not kind.keeps_limits:
        return "keep a --limit"
    return "point at an item (--pointer)" if options.pointer and not kind.can_point else None


def _fits(info: EnvInfo, accepts: Any, options: EnvOptions) -> bool:
    try:
        return _actions(info, accepts, options) is not None
    except Refused:
        # The kind of action fits. What is wrong, such as a missing bound, has its own cure.
        return True


def _actions(info: EnvInfo, accepts: Any, options: EnvOptions) -> Layout | None:
    space: Any = info.action_space
    if "game" in accepts:
        return ActionLayout.of(space, "choice") if info.searchable else None
    bounds, ordered = options.action_bounds, options.ordered
    if "branches" in accepts and ordered == "all":
        return None
    # Values are learned for each option apart, whatever their order.
    ordered = None if "branches" in accepts else ordered
    if info.is_team:
        # A team of one needs no asking.
        joint = options.joint or options.same_action or (len(space) == 1 and "team" not in accepts)
        if joint == ("team" in accepts):
            return None
        return TeamActions.of(space, accepts, joint, options.same_action, bounds, ordered)
    if kind := fitting_kind(space, accepts, ordered):
        return ActionLayout.of(space, kind, bounds, ordered)
    can_mix = "mixed" in accepts and is_mixed(space)
    if "parameterised" in accepts and has_parameters(space) and not options.simultaneous:
        sizes, flat = options.parameter_sizes, options.flat_actions
        if sizes or flat or (shows_owners(space) and not options.pointer) or not can_mix:
            return ParameterisedLayout.of(space, bounds, sizes, flat)
    if can_mix and not (options.parameter_sizes or options.flat_actions):
        return MixedLayout.of(space, bounds, ordered)
    return None


def codec_for(config: RunSettings, info: EnvInfo) -> SpaceCodec:
    if not games.is_self_play(config.run, info):
        return _codec(config, info)
    games.check_self_play(config, info)
    return GameCodec.of(_codec(config, one_seat(info, config.factory.label)), info, config.env)


def _codec(config: RunSettings, info: EnvInfo) -> SpaceCodec:
    options, label, space = config.env, config.factory.label, info.action_space
    for name in ("joint", "same_action"):
        if getattr(options, name) and not info.is_team:
            raise Refused(f"{flag(name)} is for a team, and {label} has one agent. Leave it out.")
    if options.same_action and any(x != y for x in space.values() for y in space.values()):  # type: ignore[attr-defined]
        raise Refused(f"--same-action needs agents with one action space, and {label} has {space}.")
    if lacked := _lacked(config.agent, options):
        others = " or ".join(algorithms_for(info, options)) or "another action space"
        raise Refused(f"{config.algorithm} cannot {lacked}. Use {others}.")
    actions = _actions(info, config.agent.accepts, options)
    if not actions:
        raise Refused(_mismatch(config, info))
    for name in ("parameter_sizes", "flat_actions"):
        if getattr(options, name) and not isinstance(actions, ParameterisedLayout):
            raise Refused(
                f"{flag(name)} is for a choice with parameters, not {space}. Leave it out."
            )
    if options.simultaneous and not is_mixed(space):
        raise Refused(f"--simultaneous is for Boxes beside a choice, not {space}. Leave it out.")
    if info.is_inferred and isinstance(actions, ActionLayout):
        actions = dataclasses.replace(actions, inferred=True)
    if not info.is_team:
        codec = SpaceCodec(ObservationLayout.of(info.observation_space, options), actions)
        pointer, is_sized = options.pointer, bool(options.most_items)
        return with_pointer(codec, space, pointer, is_sized) if pointer else codec
    if options.pointer:
        raise Refused("The agents of a team cannot point at items. Leave out --pointer.")
    state = info.state_space if config.agent.reads_state and options.global_state else None
    observed: Any = info.observation_space
    return SpaceCodec(TeamObservations.by_agent(observed, state, options), actions)


def _mismatch(config: RunSettings, info: EnvInfo) -> str:
    name, label, space = config.algorithm, config.factory.label, info.action_space
    options, accepts = config.env, config.agent.accepts
    others = " or ".join(algorithms_for(info, options, config.is_offline))
    if "game" in accepts:
        reason = info.why_unsearchable() or "a search needs self-play"
        return f"{name} cannot search {label}: {reason}. Use {others}."
    if info.is_team and (options.joint or options.same_action) and "team" in accepts:
        return f"{name} gives each agent its own actor. Leave out --joint, or use it with {others}."
    if info.is_team and not (options.joint or options.same_action) and others:
        joint = algorithms_for(info, dataclasses.replace(options, joint=True))
        also = (
            f" Or drive them all as one by adding --joint to {', '.join(joint)}." if joint else ""
        )
        also += " If its agents compete, add --opponent self."
        return f"{name} trains one agent, but {label} is a team. Use {others}.{also}"
    if "branches" in accepts and options.ordered == "all":
        return f"{name} values each option apart. Leave out --ordered, or use {others or 'ppo'}."
    if not others:
        return f"{label} has the action space {space}. {NOTHING_FITS}"
    needs = next(text for kind, text in NEEDS.items() if kind in accepts)
    return f"{name} needs {needs}, but {label} has the action space {space}. Use {others}."


def spec_for(codec: SpaceCodec, frames: int, num_envs: int) -> Spec:
    codec = codec.seat if isinstance(codec, GameCodec) else codec
    layout, actions = codec.observations, codec.actions.spec
    pictures = tuple(
        dataclasses.replace(x, shape=(*x.shape[:2], frames * x.shape[2]), frames=frames)
        for x in layout.pictures
    )
    vector = frames * (layout.numbers + sum(layout.category_sizes))
    lists = tuple(each.spec for each in layout.lists or ())
    if not isinstance(layout, TeamObservations):
        return Spec(vector, pictures, actions, num_envs, lists=lists)
    team = layout.team(codec.actions, frames) if codec.rewards_each else None
    return Spec(vector, pictures, actions, num_envs, team, owners=layout.owners, lists=lists)
