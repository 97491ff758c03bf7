"""A PettingZoo parallel environment, stepped as one environment."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import gymnasium
import numpy as np
from gymnasium import spaces

from rollick.core import CUT, GONE, PLAYING, STATUS
from rollick.envs.adapters.conventions import Ported
from rollick.envs.adapters.gym import convert_space
from rollick.envs.protocols import AgentId, ByAgent, Info, ResetAnswer, StepAnswer
from rollick.errors import Refused, RunFailed
from rollick.spaces.observations import MASK

if TYPE_CHECKING:
    from pettingzoo import AECEnv, ParallelEnv


def is_team(env: object) -> bool:
    """Return True for a PettingZoo environment, whose spaces are methods that take an agent."""
    return callable(getattr(env, "action_space", None))


def as_parallel(env: AECEnv | ParallelEnv) -> ParallelEnv:
    """Step all agents at once, which suits those that all move before the world does."""
    from pettingzoo.utils import aec_to_parallel

    return aec_to_parallel(env) if hasattr(env, "agent_iter") else env


def with_named_agents(env: AECEnv | ParallelEnv, label: str) -> AECEnv | ParallelEnv:
    agents = getattr(env, "possible_agents", None)
    if not agents or not all(isinstance(agent, str | int) for agent in agents):
        raise Refused(
            f"{label} must name every agent that can appear in possible_agents, as a list of "
            f"strings or integers. It has {agents}."
        )
    return env


def _given(observations: Mapping[AgentId, object]) -> ByAgent[object]:
    """Leave out each None, which an agent that has terminated may have for an observation."""
    return {agent: seen for agent, seen in observations.items() if seen is not None}


class AsOne(gymnasium.Env):
    """Observations, actions and rewards stay dicts by agent. The episode lasts while any plays.

    `info` holds each agent's status, their masks, and the mean over agents of each other number.
    """

    def __init__(self, parallel: AECEnv | ParallelEnv) -> None:
        self.parallel, self.possible_agents = parallel, list(parallel.possible_agents)
        self.ported, self.declared = Ported(parallel, None), set(self.possible_agents)
        self.observation_space, self.action_space = (
            spaces.Dict([(agent, convert_space(space(agent))) for agent in self.possible_agents])
            for space in (parallel.observation_space, parallel.action_space)
        )
        self.state_space = getattr(parallel, "state_space", None)
        self.metadata = getattr(parallel, "metadata", {})
        self.max_episode_steps = getattr(parallel, "max_episode_steps", None)
        self.playing: list[AgentId] = []
        self.latest: ByAgent[object] = {}  # the last observations
        self.unseen_at_cut: AgentId | None = (
            None  # an agent that was once cut off with no observation
        )

    @property
    def unwrapped(self) -> ParallelEnv:
        return getattr(self.parallel, "unwrapped", self.parallel)

    def reset(self, *, seed: int | None = None, options: object = None) -> ResetAnswer:
        observations, infos = self.ported.reset(seed=seed)
        if not (isinstance(observations, Mapping) and isinstance(infos, Mapping)):
            raise RunFailed("A team's reset must return (observations, infos), each a dict.")
        self.playing = self._check_declared(self.parallel.agents)
        self.latest = _given(observations)
        return self.latest, self._info(observations, infos, cut=[])

    def step(self, action: Mapping[AgentId, object]) -> StepAnswer:
        acted = self.playing
        answer = self.ported.step({agent: action[agent] for agent in acted})
        is_five = isinstance(answer, tuple | list) and len(answer) == 5
        if not is_five or not all(isinstance(part, Mapping) for part in answer):
            raise RunFailed(
                "A team's step must return five dicts by agent: observations, rewards, "
                "terminations, truncations and infos."
            )
        observations, rewards, terminated, truncated, infos = answer
        self._check_declared(rewards)
        self.playing = [
            agent
            for agent in self._check_declared(self.parallel.agents)
            if not (terminated.get(agent) or truncated.get(agent))
        ]
        cut = [agent for agent in acted if truncated.get(agent) and not terminated.get(agent)]
        observations = _given(observations)
        for agent in cut:
            if agent not in observations:
                # What would have followed is then valued from the observation before.
                observations[agent], self.unseen_at_cut = self.latest[agent], agent
        self.latest = observations
        over, info = not self.playing, self._info(observations, infos, cut)
        return observations, rewards, over and not cut, over and bool(cut), info

    def _check_declared(self, agents: Iterable[AgentId]) -> list[AgentId]:
        for agent in agents:
            if agent not in self.declared:
                raise RunFailed(
                    f"The agent {agent!r} appeared, but possible_agents is {self.possible_agents}. "
                    "Declare there every agent that can ever appear."
                )
        return list(agents)

    def _info(
        self, observations: Mapping[AgentId, object], infos: Mapping[Any, Info], cut: list[AgentId]
    ) -> Info:
        status, masks, given = [], {}, dict[str, list[Any]]()
        for agent in self.possible_agents:
            status.append(PLAYING if agent in self.playing else CUT if agent in cut else GONE)
            info, seen = infos.get(agent) or {}, observations.get(agent)
            if seen is None and status[-1] != GONE:
                raise RunFailed(
                    f"There is no observation for {agent!r}, which has not terminated. Give one "
                    "for every agent that is to act next."
                )
            mask = seen[MASK] if isinstance(seen, Mapping) and MASK in seen else info.get(MASK)
            if mask is not None and (status[-1] == PLAYING or np.any(np.hstack(mask))):
                masks[agent] = mask
            for name, value in info.items():
                if isinstance(value, int | float | np.number | np.bool_):
                    given.setdefault(name, []).append(value)
        means = {k: xs[0] if len(set(xs)) == 1 else np.mean(xs) for k, xs in given.items()}
        return means | {STATUS: np.array(status, np.int32), MASK: masks}

    def state(self) -> object:
        return self.parallel.state()

    def render(self) -> np.ndarray | None:
        return self.parallel.render()

    def close(self) -> None:
        if hasattr(self.parallel, "close"):
            self.parallel.close()
