"""Matching an algorithm to an environment's spaces, or saying why they do not match."""

import dataclasses

from gymnasium import spaces

from rollick.agents import ALGORITHMS
from rollick.config.config import RunSettings
from rollick.config.layers import AUTO, Draft
from rollick.core import Spec
from rollick.envs.options import EnvOptions
from rollick.errors import Refused, flag
from rollick.resolve import combinations, games
from rollick.spaces.actions import FEWEST_ORDERED
from rollick.spaces.codec import SpaceCodec
from rollick.spaces.games import GameCodec, one_seat
from rollick.spaces.info import EnvInfo
from rollick.spaces.mixed import is_mixed
from rollick.spaces.observations import ObservationLayout
from rollick.spaces.parameterised import (
    EXAMPLE,
    NOTHING_FITS,
)
from rollick.spaces.pointers import with_pointer
from rollick.spaces.selection import can_act, choose_layout
from rollick.spaces.teams import TeamObservations

NEEDS = {
    "continuous": "continuous actions",
    "choice": "discrete actions",
    "team": "a team of agents, each with its own actions",
    "parameterised": f"a choice with parameters, such as {EXAMPLE}",
}


def check_combination(
    draft: Draft, info: EnvInfo | None = None, *facts: str, will_check_again: bool = False
) -> None:
    """Refuse a run that the table of combinations rules out, as far as it is known yet.

    Until the spaces are known, no algorithm can be recommended with certainty. So a refusal that
    recommends one is held back, if the caller `will_check_again`.
    """
    settings, features = draft.settings, combinations.find_features(draft, info) | {*facts}
    kind = None if draft.algorithm == AUTO else draft.kind
    is_misfit = kind and info and not can_act(info, kind.accepts, settings.env)
    own = features | {combinations.MISFIT} if is_misfit else features
    for conflict in combinations.find_conflicts(own, kind):
        if conflict.reason is None or (will_check_again and "{others}" in conflict.reason):
            continue
        others = combinations.list_able(features)
        if info and "{others}" in conflict.reason:
            fitting = algorithms_for(info, settings.env, settings.is_offline)
            others = [name for name in others if name in fitting]
        words = {"algorithm": draft.label, "env": draft.factory.label}
        raise Refused(
            conflict.reason.format(**words, others=" or ".join(others) or "another action space")
        )


def algorithms_for(
    info: EnvInfo, options: EnvOptions, from_log: bool = False, may_be_one_step: bool = False
) -> list[str]:
    """List the algorithms that fit these spaces, and can do what these options ask."""
    info = one_seat(info) if info.takes_turns else info
    features = options.changed(options.values())
    features.append(combinations.LOG_ALONE if from_log else combinations.ENV)
    able = [
        x for x in combinations.list_able(features) if may_be_one_step or ALGORITHMS[x].looks_ahead
    ]
    return [name for name in able if can_act(info, ALGORITHMS[name].accepts, options)]


def codec_for(config: RunSettings, info: EnvInfo) -> SpaceCodec:
    if not games.is_self_play(config.run, info):
        return _codec(config, info)
    return GameCodec.of(_codec(config, one_seat(info, config.factory.label)), info, config.env)


def _codec(config: RunSettings, info: EnvInfo) -> SpaceCodec:
    options, label, space = config.env, config.factory.label, info.action_space
    members = list(space.values()) if isinstance(space, spaces.Dict) else []
    if options.same_action and any(member != members[0] for member in members):
        raise Refused(f"--same-action needs agents with one action space, and {label} has {space}.")
    actions = choose_layout(info, config.agent.accepts, options)
    if not actions:
        raise Refused(_mismatch(config, info))
    for name in ("parameter_sizes", "flat_actions"):
        if getattr(options, name) and not actions.has_parameters:
            raise Refused(
                f"{flag(name)} is for a choice with parameters, not {space}. Leave it out."
            )
    if options.simultaneous and not is_mixed(space):
        raise Refused(f"--simultaneous is for Boxes beside a choice, not {space}. Leave it out.")
    if not info.is_team:
        codec = SpaceCodec(ObservationLayout.of(info.observation_space, options), actions)
        pointer, is_sized = options.pointer, bool(options.most_items)
        return with_pointer(codec, space, pointer, is_sized) if pointer else codec
    state = info.state_space if config.agent.reads_state and options.global_state else None
    observed = info.observation_space
    assert isinstance(observed, spaces.Dict)
    return SpaceCodec(TeamObservations.by_agent(observed, state, options), actions)


def _mismatch(config: RunSettings, info: EnvInfo) -> str:
    name, label, space = config.algorithm, config.factory.label, info.action_space
    options, accepts = config.env, config.agent.accepts
    others = " or ".join(algorithms_for(info, options, config.is_offline))
    if options.base and not others:
        return (
            f"--base adds a correction to each number of an action, and {label} has the choices "
            f"{space}. If they are {FEWEST_ORDERED} or more levels in order, add --ordered all. "
            "Otherwise give the script as --init-from."
        )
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
    if "branches" in accepts and options.ordered == "all" and not options.max_change:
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
