"""Environments that speak in lists with an entry for each agent, as CityLearn does."""

from typing import Any

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from rollick.envs.adapters.gym import Legacy, converted
from rollick.errors import Refused, RunFailed


class Listed(ParallelEnv):
    """PettingZoo's parallel API over them, with agents named agent_0, agent_1 and so on.

    A reward or an end that is not a list is every agent's.
    """

    def __init__(self, env: Any, limit: int | None = None) -> None:
        observed, acted = env.observation_space, env.action_space
        if not isinstance(observed, list | tuple) or len(observed) != len(acted):
            raise Refused(
                f"{type(env).__name__} lists {len(acted)} action spaces, so its observation_space "
                "must be a list of as many."
            )
        self.env, self.metadata = Legacy(env, limit), {"name": type(env).__name__}
        self.possible_agents = [f"agent_{index}" for index in range(len(acted))]
        self.observation_spaces = self._by_agent(list(map(converted, observed)))
        self.action_spaces = self._by_agent(list(map(converted, acted)))
        self.agents: list[str] = []
        self.actions: dict[str, Any] = {}

    def observation_space(self, agent: str) -> spaces.Space:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> spaces.Space:
        return self.action_spaces[agent]

    @property
    def unwrapped(self) -> Any:
        return self.env.unwrapped

    def _by_agent(self, values: Any) -> dict[str, Any]:
        if not isinstance(values, list | tuple) and np.ndim(values) == 0:
            return dict.fromkeys(self.possible_agents, values)
        if len(values) != len(self.possible_agents):
            raise RunFailed(
                f"The environment gave a list of {len(values)}, but it has "
                f"{len(self.possible_agents)} agents. Give one entry for each, at every step."
            )
        return dict(zip(self.possible_agents, values, strict=True))

    def reset(self, seed: int | None = None, options: Any = None) -> Any:
        observations, info = self.env.reset(seed=seed)
        self.agents = list(self.possible_agents)
        return self._by_agent(observations), self._by_agent(info)

    def step(self, actions: dict[str, Any]) -> Any:
        # A list has no gaps, so an agent that has finished repeats its last action.
        self.actions |= actions
        answer = self.env.step([self.actions[agent] for agent in self.possible_agents])
        parts = [{agent: x[agent] for agent in self.agents} for x in map(self._by_agent, answer)]
        self.agents = [agent for agent in self.agents if not (parts[2][agent] or parts[3][agent])]
        return tuple(parts)

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        self.env.close()
