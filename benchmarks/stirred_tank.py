"""pcgym's stirred tank reactor with its temperature hidden, and a tuned PID for it.

The set points, bounds and start are those of pcgym's own quick start, with 0.1% noise on the
measurement. It needs `pip install pcgym`.
"""

import gymnasium
import numpy as np
import pcgym

STEPS, SEEN = 100, [0, 2]  # the concentration and its set point
GAINS = 360, 210, 100  # proportional, integral and derivative, tuned by a numerical search


def make_env() -> gymnasium.Env:
    reactor = pcgym.make_env(
        {
            "model": "cstr",
            "N": STEPS,
            "tsim": 25,
            "SP": {"Ca": [0.85] * (STEPS // 2) + [0.9] * (STEPS // 2)},
            "o_space": {"low": np.array([0.7, 300, 0.8]), "high": np.array([1, 350, 0.9])},
            "a_space": {"low": np.array([295]), "high": np.array([302])},
            "x0": np.array([0.8, 330, 0.8]),
            "r_scale": {"Ca": 1e3},
            "normalise_a": True,
            "normalise_o": False,
            "noise": True,
            "noise_percentage": 0.001,
        }
    )
    space = gymnasium.spaces.Box(0, 1, (len(SEEN),))
    return gymnasium.wrappers.TransformObservation(reactor, lambda x: np.float32(x[SEEN]), space)


class PID:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.jacket, self.errors = 0.0, (0.0, 0.0)

    def __call__(self, observation: np.ndarray) -> np.ndarray:
        # A warmer jacket speeds the reaction up, and so lowers the concentration.
        error, (last, before) = float(observation[0] - observation[1]), self.errors
        change = np.dot(GAINS, (error - last, error, error - 2 * last + before))
        self.jacket, self.errors = float(np.clip(self.jacket + change, -1, 1)), (error, last)
        return np.float32([self.jacket])


baseline = PID()
