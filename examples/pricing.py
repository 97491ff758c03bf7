"""One decision for each customer: offer one of five prices, and earn it if they buy.

A customer is worth 5.34 at the best flat price, and 6.31 at the best price for each.
"""

from typing import Any

import gymnasium
import numpy as np

PRICES = np.array([5.0, 8.0, 11.0, 14.0, 17.0])


def chance(customers: np.ndarray) -> np.ndarray:
    """Return the chance of a sale, for each customer and price."""
    x = np.atleast_2d(customers)
    worth = 10 + 3 * x[:, 0] - 2 * x[:, 1] + 2 * x[:, 2] * (x[:, 3] > 0)
    return 1 / (1 + np.exp((PRICES - worth[:, None]) / 1.5))


class Pricing(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (6,))
    action_space = gymnasium.spaces.Discrete(5)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        self.customer = self.np_random.normal(size=6).astype(np.float32)
        return self.customer.copy(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        buys = self.np_random.random() < chance(self.customer)[0, action]
        return self.customer.copy(), float(PRICES[action] * buys), True, False, {}


make_env = Pricing


def baseline(observation: np.ndarray) -> int:
    return 1


def make_log(rows: int, seed: int = 0, explore: float = 0.3) -> dict[str, np.ndarray]:
    """Return columns of offers, as a shop would keep them: nothing says where an episode ends."""
    random = np.random.default_rng(seed)
    customers = random.normal(size=(rows, 6))
    action = np.where(random.random(rows) < explore, random.integers(0, 5, rows), 1)
    buys = random.random(rows) < chance(customers)[np.arange(rows), action]
    seen = {f"observation.{i}": column for i, column in enumerate(customers.T)}
    probability = explore / 5 + (1 - explore) * (action == 1)
    return seen | {"action": action, "reward": PRICES[action] * buys, "probability": probability}
