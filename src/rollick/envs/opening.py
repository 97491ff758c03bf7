"""Opening an environment as an ordinary one, and reading what it declares."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import gymnasium
from gymnasium.vector import VectorEnv

from rollick.envs.legacy import converted
from rollick.envs.options import EnvOptions
from rollick.envs.source import Source, is_jax_env
from rollick.envs.teams.parallel import AsOne, is_team
from rollick.errors import Refused


@dataclass(frozen=True)
class Declared:
    """What one copy says of itself."""

    observation_space: gymnasium.Space
    action_space: gymnasium.Space
    time_limit: int | None
    repeatable: bool  # whether the same seed and actions may be played again
    is_team: bool = False  # if so, its spaces are Dicts by agent
    state_space: gymnasium.Space | None = None

    @staticmethod
    def by(env: Any) -> "Declared":
        prefix = "single_" if isinstance(env, VectorEnv) else ""
        spaces = [converted(getattr(env, f"{prefix}{x}_space")) for x in ("observation", "action")]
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
        state_space = converted(env.state_space) if team else None
        return Declared(spaces[0], spaces[1], limit, repeatable, team, state_space)


def as_host(env: Any) -> Any:
    """The same environment, in a form that Python can step."""
    if not is_jax_env(env):
        return env
    env = env.ordinary()
    return AsOne(env) if is_team(env) else env


def open_plain(source: Source, options: EnvOptions) -> gymnasium.Env:
    env = as_host(source.open(options))
    if isinstance(env, VectorEnv):
        env.close()
        raise Refused(
            f"{source.label} is a vector environment, which runs its own copies. Leave out "
            "--workers, or give the single environment."
        )
    return env


def make(env: Any, env_args: Mapping[str, Any] | None = None, **arguments: Any) -> Any:
    """Open anything that `rollick train` takes, as a Gymnasium or parallel PettingZoo one."""
    opened = as_host(Source.of(env, {**(env_args or {}), **arguments}).open(EnvOptions()))
    return opened.parallel if Declared.by(opened).is_team else opened
