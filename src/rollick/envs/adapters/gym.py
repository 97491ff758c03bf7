"""Environments written for `gym`, before or after its 0.26 change of API."""

import inspect
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

# How gym-soccer says that an episode goes on, or why it has ended.
SOCCER_STATUSES = "IN_GAME", "GOAL", "CAPTURED_BY_DEFENSE", "OUT_OF_BOUNDS", "OUT_OF_TIME"


def converted(space: Any) -> Any:
    """gym's spaces are no relation of Gymnasium's, so they are known by their class names."""
    if isinstance(space, spaces.Space):
        return space
    for kind in type(space).__mro__:
        match kind.__name__:
            case "Box":
                return spaces.Box(space.low, space.high, space.shape, np.dtype(space.dtype).type)
            case "Discrete":
                return spaces.Discrete(space.n, start=getattr(space, "start", 0))
            case "MultiDiscrete":
                return spaces.MultiDiscrete(space.nvec)
            case "MultiBinary":
                return spaces.MultiBinary(space.n)
            case "Tuple":
                return spaces.Tuple([converted(part) for part in space.spaces])
            case "Dict":
                return spaces.Dict([(key, converted(part)) for key, part in space.spaces.items()])
    return space


def needs_adapter(env: Any) -> bool:
    while isinstance(env, gymnasium.Wrapper):
        env = env.env
    return not isinstance(env, Legacy) and not (isinstance(env, gymnasium.Env) and _takes_seed(env))


def _takes_seed(env: Any) -> bool:
    # gym's wrappers pass every argument on, so it is the innermost reset that decides.
    parameters = inspect.signature(getattr(env, "unwrapped", env).reset).parameters.values()
    return any(each.name == "seed" or each.kind is each.VAR_KEYWORD for each in parameters)


class Legacy(gymnasium.Env):
    """Gymnasium's API over gym's.

    An old `done` is a time limit if `info` says so or if it comes at step `limit`, which defaults
    to the one in the environment's spec. Any other is a termination.
    """

    def __init__(self, env: Any, limit: int | None = None) -> None:
        self.env = env
        self.observation_space = converted(env.observation_space)
        self.action_space = converted(env.action_space)
        self.limit = limit or getattr(getattr(env, "spec", None), "max_episode_steps", None)
        self.takes_seed = _takes_seed(env)
        self.steps = 0

    @property
    def unwrapped(self) -> Any:
        return getattr(self.env, "unwrapped", self.env)

    def get_wrapper_attr(self, name: str) -> Any:
        return getattr(self.env, name)

    def has_wrapper_attr(self, name: str) -> bool:
        return hasattr(self.env, name)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self.steps = 0
        if not self.takes_seed:
            if seed is not None and hasattr(self.env, "seed"):
                self.env.seed(seed)
            return self.env.reset(), {}
        result = self.env.reset(seed=seed)
        # From gym 0.22 to 0.25, reset took a seed and still gave the observation alone.
        is_pair = isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)
        return result if is_pair else (result, {})

    def step(self, action: Any) -> Any:
        self.steps += 1
        result = self.env.step(action)
        if len(result) != 4:
            return result
        observation, reward, done, info = result
        if np.size(done) > 1:
            # A flag for each agent.
            done = np.array(done, bool)
            cut = done & (self.steps == self.limit)
            return observation, reward, done & ~cut, cut, info
        done, info = np.all(done), dict(info[0] if isinstance(info, list) else info)
        at_limit = self.steps == self.limit
        if isinstance(status := info.get("status"), str) and status in SOCCER_STATUSES:
            info["goal"], at_limit = status == "GOAL", status == "OUT_OF_TIME"
        timed_out = bool(done and info.pop("TimeLimit.truncated", at_limit))
        return observation, reward, bool(done) and not timed_out, timed_out, info

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        if hasattr(self.env, "close"):
            self.env.close()
