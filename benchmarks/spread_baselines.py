"""The return per agent on mpe2's spread, for random play and for a script."""

from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment

import rollick

PUSHES = np.array([[0, 0], [-1, 0], [1, 0], [0, -1], [0, 1]])


def scripted(observations: dict[str, np.ndarray]) -> list[int]:
    """Each agent takes the push that brings its resting point nearest to its own landmark."""
    rows = np.array(list(observations.values()))
    offsets = rows[:, 4 : 4 + 2 * len(rows)].reshape(len(rows), -1, 2) - 0.4 * rows[:, None, :2]
    own = offsets[linear_sum_assignment(np.linalg.norm(offsets, axis=-1))]
    return np.linalg.norm(own[:, None] - 0.2 * PUSHES, axis=-1).argmin(-1).tolist()


def mean_return(agents: int, choose: Any) -> float:
    env, total = rollick.make("mpe/simple_spread-v4", N=agents), 0.0
    for seed in range(100):
        observations, _ = env.reset(seed=seed)
        while env.agents:
            actions = dict(zip(env.agents, choose(observations), strict=True))
            observations, rewards, *_ = env.step(actions)
            total += np.mean(list(rewards.values()))
    return total / 100


if __name__ == "__main__":
    random = np.random.default_rng(0)
    for agents in (3, 5):
        chance = mean_return(agents, lambda seen: random.integers(5, size=len(seen)))
        print(f"{agents} agents: random {chance:.1f}, script {mean_return(agents, scripted):.1f}")
