"""CartPole without its two velocities, which only memory can make up for."""

import gymnasium
import numpy as np


def blind_cartpole() -> gymnasium.Env:
    space = gymnasium.spaces.Box(-np.inf, np.inf, (2,))
    cartpole = gymnasium.make("CartPole-v1")
    return gymnasium.wrappers.TransformObservation(cartpole, lambda seen: seen[::2], space)
