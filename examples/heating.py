"""A heat pump with two independent controls, its kW and its fan speed, over a day in quarter hours.

The reward is minus dollars of electricity and of discomfort.

Mean return, seeds 0-499: random -135.7; baseline -26.2; dynamic programming -21.3.
"""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

FAN_KW, FAN_TRANSFER = (0.0, 0.3, 1.5), (0.3, 0.8, 1.0)


class Heating(gymnasium.Env):
    """Observes inside and outside temperatures in kelvin, the hour, and the tariff in $/kWh."""

    observation_space = spaces.Box(np.float32([230, 230, 0, 0]), np.float32([350, 350, 24, 1]))
    action_space = spaces.Dict(fan=spaces.Discrete(3), power=spaces.Box(0, 10, (1,)))

    def __init__(self, leak: float = 0.8) -> None:
        self.leak = leak  # kW per kelvin

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self.inside, self.weather = self.np_random.uniform((291, 270), (296, 285))
        self.hour = 0.0
        return self.observe(), {}

    def observe(self) -> Any:
        self.outside = self.weather - 4 * np.cos((self.hour - 3) * np.pi / 12)
        self.tariff = 0.45 if 16 <= self.hour < 21 else 0.15
        return np.float32([self.inside, self.outside, self.hour, self.tariff])

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        fan, power = int(action["fan"]), float(action["power"][0])
        heat = 3 * power * FAN_TRANSFER[fan] - self.leak * (self.inside - self.outside)
        self.inside += 0.25 * heat / 8
        cost = self.tariff * (power + FAN_KW[fan]) + 2 * max(abs(self.inside - 294) - 1, 0)
        self.hour += 0.25
        return self.observe(), -0.25 * cost, False, self.hour == 24, {}


def make_env(leak: float = 0.8) -> Heating:
    return Heating(leak)


def baseline(obs: np.ndarray, leak: float = 0.8) -> dict[str, Any]:
    """A thermostat with feed-forward; the fan goes to full speed when the load is high."""
    heat = leak * (obs[0] - obs[1]) + 10 * (293.2 - obs[0])
    fan = 2 if heat > 15 else 1
    return {"fan": fan, "power": np.float32([np.clip(heat / 3 / FAN_TRANSFER[fan], 0, 10)])}
