"""A simple car drives a new track in every episode, with the sensors and controls of TORCS.

It is a new implementation, and has none of that game's physics. A track is a circle whose radius
varies by a few random waves, so it always closes and never crosses itself.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jaxtyping import Array, Float

from rollick.errors import Refused
from rollick.tasks import canvas, driving
from rollick.tasks.interface import JaxEnv, StepResult
from rollick.tasks.plane import bearing, heading, length, unit, wrap_angle

RADIUS, HALF_WIDTH = 200, 6
WAVES = np.arange(2, 7)  # how often each goes round
TALLEST = np.array([0.2, 0.13, 0.08, 0.05, 0.035], np.float32)  # as shares of the radius
# The places round the track, from the car's own, between which its edges count as straight.
IN_SIGHT = np.array([-0.1, *(1.6 * np.linspace(0, 1, 25) ** 1.5)], np.float32)

WHEELBASE, WHEEL_RADIUS, LOCK = 2.6, 0.33, 0.366  # metres, and radians of full steering
GRIP, BRAKING, PULL = 12, 10, 7  # m/s^2: sideways, slowing, and the engine's at most
POWER, DRAG = 160, 6e-4  # for each kilogram
REVS = np.array([150, 100, 75, 60, 50, 42], np.float32)  # rpm for each km/h, by gear


class Track(NamedTuple):
    heights: Array
    phases: Array
    sense: Array  # 1 for anticlockwise, or -1

    def at(self, place: Array) -> tuple[Array, Array]:
        """Return the centre line's point at a place from 0 to 2 pi, and its derivative there."""
        waves = WAVES * place[..., None] + self.phases
        radius = RADIUS * (1 + (self.heights * jnp.cos(waves)).sum(-1, keepdims=True))
        rise = -RADIUS * (WAVES * self.heights * jnp.sin(waves)).sum(-1, keepdims=True)
        outward = heading(self.sense * place)
        return radius * outward, rise * outward + radius * self.sense * _left_of(outward)

    def edges(self, places: Array) -> Float[Array, "side place 2"]:
        centre, slope = self.at(places)
        return centre + HALF_WIDTH * np.array([1, -1], np.float32)[:, None, None] * _left_of(
            unit(slope)
        )


class Car(NamedTuple):
    track: Track
    position: Array
    yaw: Array
    speed: Array  # m/s, forward
    slide: Array  # and to the left
    place: Array  # of the nearest point of the track, counted on past 2 pi
    raced: Array
    ticks: Array
    lap_began: Array  # at this tick
    last_lap: Array  # seconds; 0 before the first


def _left_of(vector: Array) -> Array:
    return jnp.stack([-vector[..., 1], vector[..., 0]], -1)


def _cross(first: Array, second: Array) -> Array:
    return first[..., 0] * second[..., 1] - first[..., 1] * second[..., 0]


def tick(car: Car, controls: Array) -> Car:
    """The nose turns as a bicycle's does, up to a little more than the tyres can follow."""
    steer, throttle, brake = controls
    moving = jnp.maximum(car.speed, 1)
    sharpest = 1.1 * GRIP / moving
    turn = driving.TICK * jnp.clip(car.speed * LOCK * steer / WHEELBASE, -sharpest, sharpest)
    push = throttle * jnp.minimum(PULL, POWER / moving) - brake * BRAKING - DRAG * car.speed**2
    speed = jnp.maximum(car.speed + turn * car.slide + driving.TICK * push, 0)
    slide = car.slide - turn * car.speed
    slide -= jnp.clip(slide, -GRIP * driving.TICK, GRIP * driving.TICK)
    forward = heading(car.yaw + turn)
    position = car.position + driving.TICK * (speed * forward + slide * _left_of(forward))
    centre, slope = car.track.at(car.place)
    along = ((position - centre) * unit(slope)).sum()
    place, ticks = car.place + along / length(slope), car.ticks + 1
    lapped = place // (2 * jnp.pi) > jnp.maximum(car.place // (2 * jnp.pi), 0)
    return Car(
        *(car.track, position, car.yaw + turn, speed, slide, place, car.raced + along, ticks),
        lap_began=jnp.where(lapped, ticks, car.lap_began),
        last_lap=jnp.where(lapped, driving.TICK * (ticks - car.lap_began), car.last_lap),
    )


def ranges(car: Car) -> Array:
    """Return how far each ray goes before it meets an edge."""
    rays = heading(car.yaw - np.radians(driving.RAYS))[:, None, None]
    corners = car.track.edges(car.place + IN_SIGHT) - car.position
    starts, sides = corners[:, :-1], jnp.diff(corners, axis=1)
    slant = _cross(rays, sides)
    distance, share = _cross(starts, sides) / slant, _cross(starts, rays) / slant
    meets = (distance > 0) & (jnp.abs(share - 0.5) <= 0.501)
    return jnp.minimum(jnp.where(meets, distance, driving.RANGE).min((1, 2)), driving.RANGE)


def sensors(car: Car) -> dict[str, Array]:
    """Return the car's sensors, by the names and in the units of the SCR protocol."""
    centre, slope = car.track.at(car.place)
    aside, speed = _cross(unit(slope), car.position - centre) / HALF_WIDTH, 3.6 * car.speed
    return {
        "angle": wrap_angle(bearing(slope) - car.yaw),
        "track": jnp.where(jnp.abs(aside) > 1, -1, ranges(car)),
        "trackPos": aside,
        "speedX": speed,
        "speedY": 3.6 * car.slide,
        "speedZ": jnp.float32(0),
        "wheelSpinVel": jnp.full(4, car.speed / WHEEL_RADIUS),
        "rpm": jnp.maximum(speed * jnp.array(REVS)[driving.gear(speed) - 1], 1000),
        "racePos": jnp.float32(1),
        "distRaced": car.raced,
        "curLapTime": driving.TICK * (car.ticks - car.lap_began),
        "lastLapTime": car.last_lap,
        "damage": jnp.float32(0),
    }


@jax.jit
def _find_outlines(car: Car) -> tuple[Array, Array, Array]:
    """Return the track's edges, and the offsets from the car of its rays' ends and its nose."""
    rays = heading(car.yaw - np.radians(driving.RAYS)) * ranges(car)[:, None]
    return car.track.edges(jnp.linspace(0, 2 * np.pi, 257)), rays, 2.4 * heading(car.yaw)


class Race(JaxEnv):
    observation_space: spaces.Box = driving.OBSERVATIONS
    action_space: spaces.Box = driving.CONTROLS

    def __init__(self, ticks: int = 5) -> None:
        """A step lasts `ticks` of 20 ms, and an episode two minutes."""
        if type(ticks) is not int or not 1 <= ticks <= 50:
            raise Refused(f"ticks cannot be {ticks!r}: it must be a whole number from 1 to 50.")
        self.ticks, self.max_episode_steps = ticks, 6000 // ticks

    def reset(self, key: Array) -> tuple[Car, Array]:
        heights, phases, coins = jax.random.uniform(key, (3, len(WAVES)))
        track = Track(TALLEST * heights, 2 * jnp.pi * phases, jnp.where(coins[0] < 0.5, 1.0, -1.0))
        zero, never = jnp.float32(0), jnp.int32(0)
        centre, slope = track.at(zero)
        position = centre + HALF_WIDTH * (coins[1] - 0.5) * _left_of(unit(slope))
        car = Car(track, position, bearing(slope), zero, zero, zero, zero, never, never, zero)
        return car, driving.observation(sensors(car), jnp)

    def step(self, state: Car, action: Array, key: Array) -> StepResult[Car]:
        controls = jnp.clip(action, self.action_space.low, self.action_space.high)
        car = jax.lax.fori_loop(0, self.ticks, lambda _, car: tick(car, controls), state)
        sensed = sensors(car)
        outcome = driving.outcome(sensed, False, car.ticks, jnp)
        return car, driving.observation(sensed, jnp), *outcome, driving.standing(sensed, jnp)

    def render(self, state: Car) -> np.ndarray:
        """Draw the car and its rays from above, with the whole track in a corner."""
        x, y = state.position
        picture = canvas.Canvas((x - 80, x + 80), (y - 60, y + 60), 400)
        (left, right), ends, nose = jax.device_get(_find_outlines(state))
        for corners in zip(left, left[1:], right[1:], right, strict=False):
            picture.polygon(corners, canvas.GREY)
        picture.line([left[0], right[0]], 1, canvas.INK)
        for end in state.position + ends:
            picture.line([state.position, end], 0.2, canvas.YELLOW)
        picture.line([state.position - nose, state.position + nose], 2.4, canvas.RED)
        corner = state.position + np.array([-58, 38])
        picture.line(corner + (left + right) / 30, 0.5, canvas.INK)
        picture.disc(corner + state.position / 15, 1.5, canvas.RED)
        return picture.array()
