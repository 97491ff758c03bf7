"""Telling a team whose spaces are in a container from one agent whose spaces have parts."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np

from rollick.envs.adapters.gym import Legacy, converted


def spaces_by_agent(space: Any) -> dict[Any, Any] | None:
    """A container's spaces by agent."""
    parts = getattr(space, "spaces", space)
    if isinstance(parts, list | tuple):
        return {f"agent_{index}": part for index, part in enumerate(parts)}
    return dict(parts) if isinstance(parts, Mapping) else None


def holds_a_team(env: Any) -> bool:
    """One agent's spaces may be Tuples or Dicts too, and then only a reward can tell."""
    if isinstance(env.action_space, list | tuple | dict):
        return True
    observed, acted = spaces_by_agent(env.observation_space), spaces_by_agent(env.action_space)
    if not observed or not acted or observed.keys() != acted.keys():
        return False
    space, ported = copy.deepcopy(converted(env.action_space)), Legacy(env)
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
