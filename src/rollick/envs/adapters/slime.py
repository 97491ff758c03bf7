"""SlimeVolley with both players learning."""

import importlib
import importlib.util

import numpy as np

from rollick.envs.protocols import Info
from rollick.errors import Refused


class SlimeDuel:
    """slimevolleygym's game in lists: the right player, then the left. Both see it mirrored."""

    def __init__(self) -> None:
        if importlib.util.find_spec("slimevolleygym") is None:
            raise Refused(
                "SlimeVolley needs its own package. Install it with: pip install "
                "slimevolleygym==0.1.0 gym==0.26.2 opencv-python-headless"
            )
        self.env = importlib.import_module("slimevolleygym").SlimeVolleyEnv()
        self.observation_space = [self.env.observation_space] * 2
        self.action_space = [self.env.action_space] * 2
        self.seed, self.close = self.env.seed, self.env.close

    def reset(self) -> list[np.ndarray]:
        return [self.env.reset(), self.env.game.agent_left.getObservation()]

    def step(
        self, actions: list[np.ndarray]
    ) -> tuple[list[np.ndarray], list[float], bool, bool, Info]:
        observation, reward, done, info = self.env.step(*actions)
        lost = min(info["ale.lives"], info["ale.otherLives"]) <= 0
        return [observation, info["otherObs"]], [reward, -reward], lost, done and not lost, {}
