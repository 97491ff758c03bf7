"""One product, lost sales, a lead time of three days. Costs are in dollars, thousands a day.

Mean return, seeds 0-499: random -528,406; baseline -79,753; it with orders capped at 45, -77,706.
"""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

LEAD, MAX_ORDER, DAYS = 3, 100, 60
HOLDING, SHORTAGE = 25.0, 400.0  # dollars per unit held overnight, and per sale lost


class Inventory(gymnasium.Env):
    """Observes the stock on hand and the orders on their way; orders a whole number of units."""

    def __init__(self, demand: float = 40.0, box: bool = False) -> None:
        self.demand, self.box = demand, box
        self.observation_space = spaces.Box(0, np.inf, (1 + LEAD,))
        self.action_space = (
            spaces.Box(0, MAX_ORDER, (1,), np.int64) if box else spaces.Discrete(MAX_ORDER + 1)
        )

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self.stock, self.pipeline, self.day = 60, [40] * LEAD, 0
        return np.float32([self.stock, *self.pipeline]), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        self.stock += self.pipeline.pop(0)
        self.pipeline.append(int(action[0] if self.box else action))
        wanted = int(self.np_random.negative_binomial(10, 10 / (10 + self.demand)))
        lost = max(wanted - self.stock, 0)
        self.stock -= wanted - lost
        self.day += 1
        cost = HOLDING * self.stock + SHORTAGE * lost
        seen = np.float32([self.stock, *self.pipeline])
        return seen, -cost, False, self.day == DAYS, {"lost": lost}


def make_env(demand: float = 40.0, box: bool = False) -> Inventory:
    return Inventory(demand, box)


def baseline(obs: np.ndarray, level: int = 195) -> int:
    """Base stock: order up to a level of stock on hand plus stock on order."""
    return int(np.clip(level - obs.sum(), 0, MAX_ORDER))
