"""Teams that speak in lists, tuples or dicts with an entry for each agent, as CityLearn does."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces
from pettingzoo import ParallelEnv

from rollick.envs.adapters.containers import spaces_by_agent
from rollick.envs.adapters.conventions import limit_of
from rollick.envs.adapters.gym import Legacy, convert_space
from rollick.envs.protocols import AgentId, ByAgent, Info, LegacyEnv
from rollick.errors import Refused, RunFailed

EVERYONE = "__all__"  # RLlib's key for the whole team's end


class Listed(ParallelEnv):
    """PettingZoo's parallel API over them. Agents in a list are named agent_0, agent_1 and so on.

    A reward or an end that is not given by agent is every agent's.
    """

    def __init__(self, env: LegacyEnv, limit: int | None = None) -> None:
        observed, acted = (
            spaces_by_agent(env.observation_space),
            spaces_by_agent(env.action_space) or {},
        )
        if not observed or observed.keys() != acted.keys():
            raise Refused(
                f"The environment lists {len(acted)} action spaces, so its observation_space "
                "must be a list of as many, or a dict with the same keys."
            )
        self.env = Legacy(env, limit)
        self.metadata = {"name": type(env).__name__, **self.env.metadata}
        self.max_episode_steps = limit_of(env)
        self.is_keyed = isinstance(getattr(env.action_space, "spaces", env.action_space), Mapping)
        self.container = tuple if hasattr(env.action_space, "spaces") else list
        self.possible_agents = list(acted)
        self.observation_spaces = {agent: convert_space(observed[agent]) for agent in acted}
        self.action_spaces = {agent: convert_space(space) for agent, space in acted.items()}
        self.agents: list[AgentId] = []
        self.actions: ByAgent[object] = {}

    def observation_space(self, agent: AgentId) -> spaces.Space:
        return self.observation_spaces[agent]

    def action_space(self, agent: AgentId) -> spaces.Space:
        return self.action_spaces[agent]

    @property
    def unwrapped(self) -> object:
        return self.env.unwrapped

    def _by_agent(self, values: Any) -> ByAgent[Any]:
        keys = values.keys() if self.is_keyed and isinstance(values, Mapping) else set()
        if keys & {*self.possible_agents, EVERYONE}:
            is_over = isinstance(flag := values.get(EVERYONE), bool | np.bool_) and flag
            ended = dict.fromkeys(self.possible_agents, True) if is_over else {}
            return {x: values[x] for x in self.possible_agents if x in values} | ended
        if not isinstance(values, list | tuple) and np.ndim(values) == 0:
            return dict.fromkeys(self.possible_agents, values)
        if len(values) != len(self.possible_agents):
            raise RunFailed(
                f"The environment gave a list of {len(values)}, but it has "
                f"{len(self.possible_agents)} agents. Give one entry for each, at every step."
            )
        return dict(zip(self.possible_agents, values, strict=True))

    def _observations(self, given: object) -> ByAgent[Any]:
        """Unlike a reward or an info, an empty one is no agent's, and not every agent's."""
        is_empty = isinstance(given, Mapping | list | tuple) and not given
        return {} if is_empty else self._by_agent(given)

    def reset(
        self, seed: int | None = None, options: object = None
    ) -> tuple[ByAgent[object], ByAgent[Info]]:
        observations, info = self.env.reset(seed=seed)
        self.agents = list(self.possible_agents)
        return self._observations(observations), self._by_agent(info)

    def step(self, actions: ByAgent[object]) -> tuple[ByAgent[object], ...]:
        # A list has no gaps, so an agent that has finished repeats its last action.
        self.actions |= actions
        listed = (self.actions[agent] for agent in self.possible_agents)
        answer = self.env.step(actions if self.is_keyed else self.container(listed))
        if not isinstance(answer, tuple | list) or len(answer) != 5:
            raise RunFailed("A team's step must return four or five values, as gym's does.")
        by_agent = self._observations(answer[0]), *map(self._by_agent, answer[1:])
        parts = [{k: x[k] for k in self.agents if k in x} for x in by_agent]
        self.agents = [x for x in self.agents if not (parts[2].get(x) or parts[3].get(x))]
        return tuple(parts)

    def render(self) -> object:
        return self.env.render()

    def close(self) -> None:
        self.env.close()
