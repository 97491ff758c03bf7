"""Mix hot and cold water to a wanted temperature and flow, through two valves that lag.

The thermometer is two steps down the pipe. Each valve moves both quantities, and the hot supply's
temperature drifts. The controller in use is a PI loop for each valve, and ignores that supply.
"""

from collections import deque
from typing import Any

import gymnasium
import numpy as np

STEPS, DELAY, COLD = 80, 2, 12.0
# Proportional and integral: for the hot valve by temperature, then the cold one by flow. They were
# tuned on seeds 0 to 9.
GAINS = 1.42, 0.155, 2.47, 0.525


class Mixer(gymnasium.Env):
    action_space = gymnasium.spaces.Box(0, 100, (2,))  # how far each valve is open
    # The temperature and the flow, the two that are wanted, and the hot supply's temperature.
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (5,))

    def observe(self) -> np.ndarray:
        measured = self.np_random.normal([self.pipe[0], self.flows.sum()], [0.1, 0.05])
        return np.float32([*measured, *self.wanted, self.hot])

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.time, self.hot = 0, 68.0
        self.valves, self.flows = np.full(2, 50.0), np.full(2, 6.0)
        self.wanted = self.np_random.uniform([35, 9], [45, 15])
        self.pipe = deque([40.0] * (DELAY + 1), DELAY + 1)
        return self.observe(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        valves = np.clip(action, 0, 100)
        move, self.valves = valves - self.valves, valves
        self.flows += 0.5 * (0.1 + 16.7 * (valves / 100) ** 1.5 - self.flows)
        self.pipe.append(self.flows @ [self.hot, COLD] / self.flows.sum())
        error = [self.pipe[0], self.flows.sum()] - self.wanted
        cost = float(error**2 @ [0.05, 0.1] + 0.001 * move @ move)
        self.time += 1
        if self.time % 20 == 0:
            self.wanted = self.np_random.uniform([35, 9], [45, 15])
        if self.np_random.random() < 0.08:
            self.hot = self.np_random.uniform(58, 78)
        return self.observe(), -cost, False, self.time == STEPS, {}


class TwoLoops:
    def __init__(self, gains: tuple[float, ...] = GAINS) -> None:
        self.proportional, self.integral = np.reshape(gains, (2, 2)).T
        self.reset()

    def reset(self) -> None:
        self.valves, self.error = np.full(2, 50.0), np.zeros(2)

    def __call__(self, observation: np.ndarray) -> np.ndarray:
        error = observation[2:4] - observation[:2]
        change = self.proportional * (error - self.error) + self.integral * error
        self.valves, self.error = np.clip(self.valves + change, 0, 100), error
        return np.float32(self.valves)


make_env, baseline = Mixer, TwoLoops()
