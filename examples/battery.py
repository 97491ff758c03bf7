"""A 2 MWh battery trades hourly for a week. The warranty allows 5 full cycles in that week.

The reward is dollars earned; info["cost"] is the cycles used, whose total must stay within LIMIT.

Mean return, seeds 0-499: random -167 (8.9 cycles); baseline 515; optimum within the limit 655.
"""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

CAPACITY, POWER, EFFICIENCY = 2000.0, 500.0, 0.95  # kWh, kW, each way
HOURS, LIMIT = 168, 5.0


class Battery(gymnasium.Env):
    """Observes kWh stored, $/MWh, hour of day, hours left and cycles used. Positive kW charge."""

    observation_space = spaces.Box(
        np.float32([0, -np.inf, 0, 0, 0]), np.float32([CAPACITY, np.inf, 23, HOURS, np.inf])
    )
    action_space = spaces.Box(-POWER, POWER, (1,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self.stored = self.cycles = self.shock = 0.0
        self.hour = 0
        return self.observe(), {}

    def observe(self) -> Any:
        clock = self.hour % 24
        self.shock = 0.7 * self.shock + self.np_random.normal(0, 8)
        peaks = 35 * np.exp(-((clock - 8) ** 2) / 6) + 70 * np.exp(-((clock - 19) ** 2) / 8)
        self.price = 40 + peaks + self.shock
        return np.float32([self.stored, self.price, clock, HOURS - self.hour, self.cycles])

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        moved = min(max(float(action[0]), -self.stored), CAPACITY - self.stored)
        bought = moved / EFFICIENCY if moved > 0 else moved * EFFICIENCY
        earned, cost = -bought * self.price / 1000, abs(moved) / (2 * CAPACITY)
        self.stored, self.cycles, self.hour = self.stored + moved, self.cycles + cost, self.hour + 1
        return self.observe(), earned, self.hour == HOURS, False, {"cost": cost}


def make_env() -> Battery:
    return Battery()


def baseline(obs: np.ndarray) -> Any:
    """A timer: charge from 00:00 to 04:00 and sell from 18:00 to 22:00, while cycles are left."""
    _, _, clock, _, cycles = obs
    if clock < 4 and cycles < LIMIT - 0.5:
        return np.float32([POWER])
    return np.float32([-POWER if 18 <= clock < 22 else 0])
