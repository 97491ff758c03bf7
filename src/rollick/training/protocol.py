"""Matching an algorithm to an environment's spaces, or saying why they do not match."""

import dataclasses
from typing import Any

from rollick.agents import ALGORITHMS
from rollick.core import Several, Spec
from rollick.envs.actions import MOST_COMBINATIONS, ActionLayout, fitting_kind
from rollick.envs.observations import ObservationLayout
from rollick.envs.opening import Declared
from rollick.envs.options import EnvOptions
from rollick.envs.parameterised import EXAMPLE, ParameterisedLayout, has_parameters
from rollick.envs.reader import Layout, Protocol
from rollick.envs.teams.layouts import TeamActions, TeamObservations
from rollick.errors import Refused, flag
from rollick.training.config import Config

NEEDS = {
    "continuous": "continuous actions",
    "choice": f"discrete actions, with at most {MOST_COMBINATIONS:,} combinations",
    "team": "a team of agents, each with its own actions",
    "parameterised": f"a choice with parameters, such as {EXAMPLE}",
}
NOTHING_FITS = (
    "No algorithm takes that: the actions must be all continuous (Box), all discrete "
    f"(Discrete, MultiDiscrete, MultiBinary), or a choice with parameters, such as {EXAMPLE}."
)


def algorithms_for(declared: Declared, options: EnvOptions) -> list[str]:
    return [name for name, kind in ALGORITHMS.items() if _fits(declared, kind.accepts, options)]


def _fits(declared: Declared, accepts: Any, options: EnvOptions) -> bool:
    try:
        return _actions(declared, accepts, options) is not None
    except Refused:
        # The kind of action fits. What is wrong, such as a missing bound, has its own cure.
        return True


def _actions(declared: Declared, accepts: Any, options: EnvOptions) -> Layout | None:
    space: Any = declared.action_space
    if declared.is_team:
        # A team of one needs no asking.
        joint = options.joint or options.same_action or (len(space) == 1 and "team" not in accepts)
        if joint == ("team" in accepts):
            return None
        return TeamActions.of(space, accepts, joint, options.same_action, options.action_bounds)
    if kind := fitting_kind(space, accepts):
        return ActionLayout.of(space, kind, options.action_bounds)
    if "parameterised" in accepts and has_parameters(space):
        return ParameterisedLayout.of(
            space, options.action_bounds, options.parameter_sizes, options.flat_actions
        )
    return None


def protocol_for(config: Config, declared: Declared) -> Protocol:
    options, label, space = config.env, config.source.label, declared.action_space
    for name in ("joint", "same_action"):
        if getattr(options, name) and not declared.is_team:
            raise Refused(f"{flag(name)} is for a team, and {label} has one agent. Leave it out.")
    if options.same_action and any(x != y for x in space.values() for y in space.values()):  # type: ignore[attr-defined]
        raise Refused(f"--same-action needs agents with one action space, and {label} has {space}.")
    actions = _actions(declared, config.agent.accepts, options)
    if not actions:
        raise Refused(_mismatch(config, declared))
    for name in ("parameter_sizes", "flat_actions"):
        if getattr(options, name) and not isinstance(actions, ParameterisedLayout):
            raise Refused(
                f"{flag(name)} is for a choice with parameters, not {space}. Leave it out."
            )
    if not declared.is_team:
        return Protocol(ObservationLayout.of(declared.observation_space, options), actions, options)
    state = declared.state_space if config.agent.reads_state and options.global_state else None
    observed: Any = declared.observation_space
    return Protocol(TeamObservations.by_agent(observed, state, options), actions, options)


def _mismatch(config: Config, declared: Declared) -> str:
    name, label, space = config.algorithm, config.source.label, declared.action_space
    options, accepts = config.env, config.agent.accepts
    others = " or ".join(algorithms_for(declared, options))
    if declared.is_team and (options.joint or options.same_action) and "team" in accepts:
        return f"{name} gives each agent its own actor. Leave out --joint, or use it with {others}."
    if declared.is_team and not (options.joint or options.same_action) and others:
        joint = algorithms_for(declared, dataclasses.replace(options, joint=True))
        also = (
            f" Or drive them all as one by adding --joint to {', '.join(joint)}." if joint else ""
        )
        return f"{name} trains one agent, but {label} is a team. Use {others}.{also}"
    if not others:
        return f"{label} has the action space {space}. {NOTHING_FITS}"
    needs = next(text for kind, text in NEEDS.items() if kind in accepts)
    return f"{name} needs {needs}, but {label} has the action space {space}. Use {others}."


def spec_for(protocol: Protocol, copies: int) -> Spec:
    layout, actions = protocol.observations, protocol.actions.spec
    frames = protocol.options.frame_stack
    pictures = tuple(
        dataclasses.replace(picture, shape=(*picture.shape[:2], frames * picture.shape[2]))
        for picture in layout.pictures
    )
    vector = frames * (layout.numbers + sum(layout.category_sizes))
    if isinstance(layout, TeamObservations) and isinstance(actions, Several):
        return Spec(vector, pictures, actions, copies, layout.team(actions, frames))
    return Spec(vector, pictures, actions, copies)
