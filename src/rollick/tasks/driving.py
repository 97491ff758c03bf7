"""TORCS and the built-in Race both pose this driving problem, from the SCR sensors.

The observation and the reward are those of Lau's DDPG-Keras-Torcs, and the endings and the gears
those of gym_torcs. `xp` is NumPy or jax.numpy.
"""

from collections.abc import Mapping
from types import ModuleType

import numpy as np
from gymnasium import spaces

from rollick.core import Array

Sensors = Mapping[str, Array]

TICK = 0.02
# The range finders' directions, in degrees to the right.
RAYS = -45, -19, -12, -7, -4, -2.5, -1.7, -1, -0.5, 0, 0.5, 1, 1.7, 2.5, 4, 7, 12, 19, 45
RANGE = 200
# The sensors in an observation, in order: how many numbers each has, and what divides them.
OBSERVED = {
    "angle": (1, np.pi),
    "track": (len(RAYS), RANGE),
    "trackPos": (1, 1),
    "speedX": (1, 300),
    "speedY": (1, 300),
    "speedZ": (1, 300),
    "wheelSpinVel": (4, 100),
    "rpm": (1, 10_000),
}
SHIFTS = np.array([50, 80, 110, 140, 170])  # km/h
CRAWL, PATIENCE = 5, 500  # a car under this speed after this many ticks has stalled

OBSERVATIONS = spaces.Box(-np.inf, np.inf, (sum(count for count, _ in OBSERVED.values()),))
CONTROLS = spaces.Box(
    np.array([-1, 0, 0], np.float32), np.array([1, 1, 1], np.float32)
)  # steer left, throttle, brake


def observation(sensors: Sensors, xp: ModuleType = np) -> Array:
    parts = [sensors[name] / unit for name, (_, unit) in OBSERVED.items()]
    return xp.hstack(parts).astype(np.float32)


def gear(speed: Array) -> Array:
    return 1 + (speed > SHIFTS).sum()


def outcome(
    sensors: Sensors, damaged: bool | Array, ticks: int | Array, xp: ModuleType = np
) -> tuple[Array, Array, Array]:
    """Return the reward, whether the car is off the track or turned round, and if it stalled."""
    speed, angle, aside = sensors["speedX"], sensors["angle"], xp.abs(sensors["trackPos"])
    progress = speed * xp.cos(angle)
    reward = progress - xp.abs(speed * xp.sin(angle)) - speed * aside
    lost = (aside > 1) | (xp.cos(angle) < 0)
    stalled = (ticks > PATIENCE) & (progress < CRAWL)
    return xp.where(damaged | (aside > 1), -1.0, reward), lost, stalled


def standing(sensors: Sensors, xp: ModuleType = np) -> dict[str, Array]:
    """Return an episode's metrics. There is a lap time once the car has finished a lap."""
    lap_time = sensors["lastLapTime"]
    return {
        "position": sensors["racePos"],
        "distance": sensors["distRaced"],
        "lap": lap_time > 0,
        "lap_time": xp.where(lap_time > 0, lap_time, np.nan),
    }
