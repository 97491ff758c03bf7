"""A curriculum on two workers: start near the goal, and further away each time that is mastered.

    python examples/curriculum.py

From the full distance, random moves all but never reach the goal, so learning is slow to start.
"""

from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

import rollick

FULL_DISTANCE, SPARE_STEPS = 20, 6
MOVES = np.array([(1, 0), (-1, 0), (0, 1), (0, -1)])


class Homing(gymnasium.Env):
    """Walk home across a grid, with few steps to spare. Only arriving is rewarded."""

    observation_space, action_space = spaces.Box(-3, 3, (2,)), spaces.Discrete(len(MOVES))

    def __init__(self) -> None:
        self.distance = FULL_DISTANCE  # which evaluation keeps

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict]:
        super().reset(seed=seed)
        across = self.np_random.integers(self.distance + 1)
        self.place = self.np_random.choice([-1, 1], 2) * (across, self.distance - across)
        self.steps_left = self.distance + SPARE_STEPS
        return self.observe(), {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict]:
        self.place = self.place + MOVES[action]
        self.steps_left -= 1
        is_home = not self.place.any()
        return self.observe(), float(is_home), is_home, not self.steps_left, {}

    def observe(self) -> np.ndarray:
        return np.tanh(self.place / 2, dtype=np.float32)


class Curriculum(rollick.Callback):
    def __init__(self) -> None:
        self.distance = 2  # saved with each checkpoint, since it changes

    def on_start(self, run: rollick.LiveRun) -> None:
        run.set("distance", self.distance)

    def on_metrics(self, run: rollick.LiveRun, line: Mapping[str, float]) -> None:
        if line.get("eval/return", 0) >= 0.95:
            run.stop("it gets home from the full distance.")
        elif line.get("train/return", 0) >= 0.8 and self.distance < FULL_DISTANCE:
            self.distance += 2
            run.set("distance", self.distance)
            run.log("distance", self.distance)


SETTINGS = {"steps": 40_000, "num_envs": 8, "workers": 2, "rollout_steps": 32}
SETTINGS |= {"log_every": 512, "eval_every": 4096, "eval_episodes": 20}

if __name__ == "__main__":
    rollick.train("ppo", Homing, callback=Curriculum(), **SETTINGS)
