"""Tic-tac-toe as a PettingZoo AEC game (make_env), and against a fixed opponent (make_solo).

Mean return in make_solo, seeds 0-499: random legal play -0.73; baseline 0.37; best response 0.62.
"""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces
from pettingzoo.classic import tictactoe_v3

LINES = np.array(
    [(0, 1, 2), (3, 4, 5), (6, 7, 8), (0, 3, 6), (1, 4, 7), (2, 5, 8), (0, 4, 8), (2, 4, 6)]
)


def make_env() -> Any:
    return tictactoe_v3.env()


def baseline(obs: dict[str, np.ndarray]) -> int:
    """Win if possible, else block, else take the centre, a corner or a side."""
    legal = obs["action_mask"]
    for marks in obs["observation"].reshape(9, 2).T:
        for line in LINES:
            if marks[line].sum() == 2 and legal[line].any():
                return int(line[legal[line].argmax()])
    return next(square for square in (4, 0, 2, 6, 8, 1, 3, 5, 7) if legal[square])


class Solo(gymnasium.Env):
    """One seat, drawn at each reset; the opponent follows `rule` but for random slips."""

    def __init__(self, rule: Any = baseline, slips: float = 0.3) -> None:
        self.game, self.rule, self.slips = make_env(), rule, slips
        self.observation_space = self.game.observation_space("player_1")
        self.action_space = spaces.Discrete(9)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self.game.reset()
        self.me = self.game.possible_agents[self.np_random.integers(2)]
        self.reply()
        return self.game.observe(self.me), {}

    def reply(self) -> None:
        if self.game.agent_selection != self.me and not self.game.terminations[self.me]:
            seen = self.game.observe(self.game.agent_selection)
            slip = self.np_random.random() < self.slips
            legal = np.flatnonzero(seen["action_mask"])
            self.game.step(int(self.np_random.choice(legal) if slip else self.rule(seen)))

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        self.game.step(int(action))
        self.reply()
        reward, over = self.game.rewards[self.me], self.game.terminations[self.me]
        return self.game.observe(self.me), float(reward), over, False, {}


def make_solo(slips: float = 0.3) -> Solo:
    return Solo(slips=slips)
