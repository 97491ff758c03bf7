"""Tasks in changed units, behind a plain environment that hides their names."""

import zlib
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from pettingzoo.utils import BaseParallelWrapper

import rollick


class Units:
    """A factor for rewards, and a factor and a shift for each column of a vector."""

    def __init__(self, name: str) -> None:
        self.random = np.random.default_rng(zlib.crc32(name.encode()))
        self.reward = 10 ** self.random.uniform(-3, 3)

    def of(self, space: spaces.Space) -> tuple[spaces.Space, Any]:
        """The changed space, and the function from an observation to a changed one."""
        if isinstance(space, spaces.Dict):
            parts = {name: self.of(part) for name, part in space.items()}
            changed = spaces.Dict({name: part for name, (part, _) in parts.items()})
            return changed, lambda x: {name: change(x[name]) for name, (_, change) in parts.items()}
        if not (
            isinstance(space, spaces.Box) and len(space.shape) == 1 and space.dtype.kind == "f"
        ):
            return space, lambda x: x
        factor = 10 ** self.random.uniform(-2, 3, space.shape)
        shift = factor * self.random.uniform(-20, 20, space.shape)
        return spaces.Box(-np.inf, np.inf, space.shape), lambda x: np.float32(factor * x + shift)


class Changed(gymnasium.Env):
    def __init__(self, env: gymnasium.Env, units: Units) -> None:
        self.inner, self.factor, self.action_space = env, units.reward, env.action_space
        self.observation_space, self.change = units.of(env.observation_space)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        observation, info = self.inner.reset(seed=seed)
        return self.change(observation), info

    def step(self, action: Any) -> Any:
        observation, reward, *rest = self.inner.step(action)
        return self.change(observation), self.factor * float(reward), *rest


class ChangedTeam(BaseParallelWrapper):
    def __init__(self, env: Any, units: Units) -> None:
        super().__init__(env)
        self.factor, self.state_space = units.reward, None
        self.changes = {x: units.of(env.observation_space(x)) for x in env.possible_agents}

    def observation_space(self, agent: str) -> spaces.Space:
        return self.changes[agent][0]

    def changed(self, observations: dict[str, Any]) -> dict[str, Any]:
        return {agent: self.changes[agent][1](x) for agent, x in observations.items()}

    def reset(self, seed: int | None = None, options: Any = None) -> Any:
        observations, infos = self.env.reset(seed=seed)
        return self.changed(observations), infos

    def step(self, actions: dict[str, Any]) -> Any:
        observations, rewards, *rest = self.env.step(actions)
        return self.changed(observations), {k: self.factor * x for k, x in rewards.items()}, *rest


def changed(task: str, label: str) -> Any:
    env = rollick.make(task)
    return (Changed if isinstance(env, gymnasium.Env) else ChangedTeam)(env, Units(label))
