"""Reading what an open environment says of itself."""

from typing import Any

import gymnasium
from gymnasium.vector import VectorEnv

from rollick.envs.adapters.gym import convert_space
from rollick.envs.adapters.pettingzoo import AsOne
from rollick.envs.notes import notes_on
from rollick.errors import Refused
from rollick.spaces.info import EnvInfo, lacks_rules
from rollick.tasks import is_jax_env


def info_of(env: Any) -> EnvInfo:
    is_vector = isinstance(env, VectorEnv)
    prefix, num_envs = ("single_", env.num_envs) if is_vector else ("", None)
    spaces = [convert_space(getattr(env, f"{prefix}{x}_space")) for x in ("observation", "action")]
    for space in spaces:
        if not isinstance(space, gymnasium.Space):
            raise Refused(
                f"The environment declares a {type(space).__name__} as a space. Use one of "
                "gymnasium.spaces."
            )
    spec = getattr(env, "spec", None)
    limit = getattr(spec, "max_episode_steps", None) or getattr(env, "max_episode_steps", None)
    marked = getattr(env, "metadata", {}).get("nondeterministic")
    repeatable = not (marked or getattr(spec, "nondeterministic", False))
    team = isinstance(env, AsOne) or (is_jax_env(env) and hasattr(env, "possible_agents"))
    state_space = convert_space(env.state_space) if team else None
    about = limit, repeatable, team, state_space, is_vector, num_envs
    takes_turns = team and getattr(env, "takes_turns", False)
    why_unsearchable = getattr(getattr(env, "parallel", env), "why_unsearchable", lacks_rules)
    return EnvInfo(
        spaces[0],
        spaces[1],
        *about,
        notes_on(env),
        takes_turns=takes_turns,
        why_unsearchable=why_unsearchable,
    )
