"""`JaxTeam` is the interface of a JAX team, and `AsPettingZoo` gives one PettingZoo's API."""

import copy

import numpy as np
from gymnasium import spaces
from jaxtyping import PyTree
from pettingzoo import ParallelEnv

from rollick.core import STATE
from rollick.tasks.interface import AsGymnasium, JaxEnv


class JaxTeam(JaxEnv):
    """A team's spaces are Dicts by agent, as are its observations, actions and rewards.

    The agents start and end together. With a `state_space`, the observation has the global state
    too, under the key `JaxTeam.STATE`.
    """

    STATE = STATE

    observation_space: spaces.Dict
    action_space: spaces.Dict
    state_space: spaces.Space | None = None

    @property
    def possible_agents(self) -> list[str]:
        return list(self.action_space.keys())

    def ordinary(self) -> ParallelEnv:
        return AsPettingZoo(self)


class AsPettingZoo(ParallelEnv):
    def __init__(self, env: JaxTeam) -> None:
        self.env, self.possible_agents = AsGymnasium(env), env.possible_agents
        self.agents: list[str] = []
        self.metadata = self.env.metadata | {"name": type(env).__name__}
        self.render_mode, self.max_episode_steps = env.render_mode, env.max_episode_steps
        self.observation_spaces = dict(env.observation_space)
        self.action_spaces = dict(env.action_space)
        if env.state_space is not None:
            self.state_space = env.state_space

    def __copy__(self) -> "AsPettingZoo":
        other = object.__new__(type(self))
        other.__dict__ = vars(self) | {"env": copy.copy(self.env)}
        return other

    def observation_space(self, agent: str) -> spaces.Space:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> spaces.Space:
        return self.action_spaces[agent]

    def reset(self, seed: int | None = None, options: object = None) -> tuple[dict, dict]:
        observations, _ = self.env.reset(seed=seed)
        self.agents, self.global_state = list(self.possible_agents), observations.pop(STATE, None)
        return observations, {agent: {} for agent in self.agents}

    def step(self, actions: dict[str, PyTree]) -> tuple[dict, dict, dict, dict, dict]:
        observations, rewards, terminated, truncated, info = self.env.step(actions)
        self.global_state = observations.pop(STATE, None)
        ended, cut, infos = (dict.fromkeys(self.agents, x) for x in (terminated, truncated, info))
        if terminated or truncated:
            self.agents = []
        return observations, rewards, ended, cut, infos

    def state(self) -> np.ndarray:
        return super().state() if self.global_state is None else self.global_state

    def render(self) -> np.ndarray | None:
        return self.env.render()
