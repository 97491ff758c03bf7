"""Telling a team whose spaces are in a container from one agent whose spaces have parts."""

import copy
from collections.abc import Mapping

import numpy as np

from rollick.envs.adapters.gym import Legacy, convert_space
from rollick.envs.protocols import ByAgent, LegacyEnv


def spaces_by_agent(space: object) -> ByAgent[object] | None:
    """Give the spaces in a container by agent, or None if it is no container."""
    parts = getattr(space, "spaces", space)
    if isinstance(parts, list | tuple):
        return {f"agent_{index}": part for index, part in enumerate(parts)}
    return dict(parts) if isinstance(parts, Mapping) else None


def holds_a_team(env: LegacyEnv) -> bool:
    """Return True for a team. One agent's spaces may have parts too, so a reward decides."""
    if isinstance(env.action_space, list | tuple | dict):
        return True
    observed, acted = spaces_by_agent(env.observation_space), spaces_by_agent(env.action_space)
    if not observed or not acted or observed.keys() != acted.keys():
        return False
    space, ported = copy.deepcopy(convert_space(env.action_space)), Legacy(env)
    space.seed(0)
    try:
        ported.reset(seed=0)
        reward = ported.step(space.sample())[1]
    except Exception:
        # The move may have been illegal. A real fault comes again, where it is reported.
        return any(
            getattr(ported.unwrapped, x, 0) == len(acted) for x in ("n_agents", "num_agents")
        )
    return isinstance(reward, Mapping) or np.size(reward) == len(acted) > 1
