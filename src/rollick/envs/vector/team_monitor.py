"""Reads what a team's environment says, and keeps each member's score."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from rollick.core import STATE, STATUS, Episode, Frame, side_of
from rollick.envs.episodes import RETURN, episode_of
from rollick.envs.options import EnvOptions
from rollick.envs.vector.monitor import Monitor, Reward
from rollick.spaces.codec import SpaceCodec
from rollick.spaces.observations import MASK
from rollick.spaces.teams import TeamObservations

SCORES: dict[str, Callable[[Sequence[float]], float]] = {
    "mean": lambda returns: sum(returns) / len(returns),
    "sum": sum,
    "max": max,
}


def score_team(
    codec: SpaceCodec, team_score: str, returns: Sequence[float]
) -> tuple[float, dict[str, float]]:
    """Give the team's score, and the return of each member and of each of several sides."""
    own = dict(zip(map(str, codec.agents), returns, strict=True))
    sides: dict[str, list[float]] = {}
    for name, value in own.items():
        sides.setdefault(side_of(name), []).append(value)
    means = {side: SCORES["mean"](values) for side, values in sides.items() if len(sides) > 1}
    score = SCORES[team_score](returns)
    return score, {RETURN + name: value for name, value in (means | own).items()}


class TeamMonitor(Monitor):
    def __init__(self, codec: SpaceCodec, options: EnvOptions, index: int, env: Any) -> None:
        super().__init__(codec, options, index, None)
        observations = codec.observations
        assert isinstance(observations, TeamObservations)
        self.agents, self.joint = codec.agents, not codec.rewards_each
        has_state = observations.has_state and env.state_space is not None
        # Looked up at each call, since a varied environment has another version in each episode.
        self.ask_state = (lambda: env.state()) if has_state else None
        self.returns = np.zeros(len(self.agents))
        self.no_reward = 0.0 if self.joint else self.returns.copy()

    def begin(self, observation: object, info: Mapping[str, object]) -> Frame:
        self.returns[:] = 0
        return super().begin(observation, info)

    def add_reward(self, reward: object, info: Mapping[str, object]) -> Reward:
        each = self._each(reward, "the reward")
        self.returns += each
        self.score += each.sum()
        self.note({name: value for name, value in info.items() if name != STATUS})
        if self.limits:
            self.add_cost(info)
        return each.sum() if self.joint else each

    def reward(self, value: object, what: str) -> Reward:
        each = self._each(value, what)
        return each.sum() if self.joint else each

    def _each(self, rewards: object, what: str) -> np.ndarray:
        if not isinstance(rewards, Mapping):
            raise self.failure(f"{what} is {rewards!r}, but a team's is a dict by agent")
        return np.array([self.number(rewards.get(x, 0), f"{what} of {x}") for x in self.agents])

    def frame(self, observation: Any, info: Mapping[str, Any], live: bool) -> Frame:
        if self.ask_state:
            observation = {**observation, STATE: self.ask_state()}
        return super().frame(observation, info, live)._replace(status=info[STATUS])

    def given_mask(self, observation: object, info: Mapping[str, object]) -> object:
        return info[MASK]

    def name_of_mask(self, given: Any) -> str:
        stuck = [repr(agent) for agent, mask in given.items() if not np.any(np.hstack(mask))]
        return f"the action mask of {stuck[0]}" if stuck else super().name_of_mask(given)

    def episode(self) -> Episode:
        score, returns = score_team(self.codec, self.options.team_score, self.returns.tolist())
        return episode_of(score, self.length, super().episode().metrics | returns)
