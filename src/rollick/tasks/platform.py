"""Run, hop and leap past two enemies: a new implementation of Masson et al. 2016's Platform."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jaxtyping import Array, PyTree

from rollick.maths.keys import normal
from rollick.tasks import canvas
from rollick.tasks.interface import JaxEnv, StepResult

RUN, HOP, LEAP = range(3)
TICK, RUN_TICKS, GRAVITY = 0.05, 20, 9.8
LEFTS, RIGHTS = np.array([[0, 475, 985], [250, 750, 1035]], np.float32)
TOP, END, WIDTH, HEIGHT = 40.0, 1035.0, 20.0, 30.0  # the last two are a body's
STRONGEST = 30, 720, 430
# For each platform: its width, the next one's, the gap between, its left edge, and the climb.
AHEAD = np.array([[250, 275, 225, 0, 0], [275, 50, 235, 475, 0], [50, 0, 0, 985, 0]]) / np.array(
    [275, 275, 235, END, 1]
)


class Course(NamedTuple):
    x: Array  # of the player's lower left corner
    y: Array
    speed: Array
    rise: Array
    enemies: Array  # [enemy] x
    paces: Array  # [enemy] speed

    @property
    def is_standing(self) -> Array:
        return (self.y == TOP) & ((self.x >= LEFTS - WIDTH) & (self.x <= RIGHTS)).any()

    @property
    def is_over(self) -> Array:
        caught = (jnp.abs(self.x - self.enemies) < WIDTH).any() & (self.y < TOP + HEIGHT)
        return (self.y < TOP) | caught | (self.x >= END)


class Platform(JaxEnv):
    max_episode_steps = 200

    def __init__(self, noise: bool = True) -> None:
        self.noise = noise
        parameters = spaces.Tuple([spaces.Box(0, most, (1,)) for most in STRONGEST])
        self.action_space = spaces.Tuple((spaces.Discrete(3), parameters))
        self.observation_space = spaces.Box(0, 1, (9,))

    def reset(self, key: Array) -> tuple[Course, Array]:
        x, y, speed, rise = jnp.array([0, TOP, 0, 0])
        course = Course(x, y, speed, rise, jnp.array(RIGHTS[:2] - WIDTH), jnp.full(2, -30.0))
        return course, self.observe(course)

    def observe(self, course: Course) -> Array:
        enemy = (course.x > LEFTS[1]).astype(int)
        own = (course.x + WIDTH) / (END + WIDTH), course.speed / 100
        theirs = course.enemies[enemy] / END, (course.paces[enemy] + 30) / 60
        return jnp.hstack([*own, *theirs, jnp.array(AHEAD)[(course.x >= LEFTS[1:]).sum()]])

    def step(self, state: Course, action: PyTree, key: Array) -> StepResult[Course]:
        kind = action[0]
        power = jnp.clip(jnp.array(action[1]).ravel(), 0, jnp.array(STRONGEST))[kind]

        def goes_on(carry: tuple[Course, Array]) -> Array:
            course, ticks = carry
            unfinished = jnp.where(kind == RUN, ticks < RUN_TICKS, ~course.is_standing)
            return (ticks == 0) | (unfinished & ~course.is_over)

        def once(carry: tuple[Course, Array]) -> tuple[Course, Array]:
            draws = self.noise * normal(jax.random.fold_in(key, carry[1]), (4,))
            return tick(carry[0], kind, power, draws), carry[1] + 1

        course, ticks = jax.lax.while_loop(goes_on, once, (state, jnp.int32(0)))
        info = {"success": course.x >= END, "ticks": ticks}
        return course, self.observe(course), (course.x - state.x) / END, course.is_over, False, info

    def render(self, state: Course) -> np.ndarray:
        picture = canvas.Canvas((0, END + WIDTH), (0, 160), 640)
        for edges in zip(LEFTS, RIGHTS, strict=True):
            picture.box(edges, (0, TOP), canvas.GREEN)
        bodies = [(x, TOP, canvas.RED) for x in state.enemies] + [(state.x, state.y, canvas.BLUE)]
        for x, y, colour in bodies:
            picture.box((float(x), float(x + WIDTH)), (float(y), float(y + HEIGHT)), colour)
        return picture.array()


def tick(course: Course, kind: Array, power: Array, draws: Array) -> Course:
    """Advance the course by one tick. `draws` are standard normal."""
    standing, losses, lift = course.is_standing, jnp.abs(draws), jnp.where(kind == HOP, 35, 25)
    jump = jnp.clip(power / (2 * lift / GRAVITY + 1) - course.speed - losses[0], -30, 30)
    speed = course.speed + standing * jnp.where(kind == RUN, power, jump) - 0.025 * losses[1]
    speed = jnp.clip(speed, 0, jnp.where(standing, 70, 100))
    rise = course.rise + jnp.where(standing, (kind != RUN) * (lift - losses[2]), -GRAVITY * TICK)

    # Only the enemy on the player's part of the course moves.
    awake = (np.arange(2) == 1) == (course.x > LEFTS[1])
    low, high = LEFTS[:2], RIGHTS[:2] - WIDTH
    turned = jnp.where((low < course.enemies) & (course.enemies < high), 1, -1) * course.paces
    paces = jnp.where(awake, jnp.clip(turned + 0.025 * draws[3], -30, 30), course.paces)
    enemies = jnp.clip(course.enemies + awake * TICK * paces, low, high)

    # A player inside a platform leaves it by the shorter way: its top, or a side that it overhangs.
    x, y = jnp.minimum(course.x + TICK * speed, END), course.y + TICK * rise
    inside = (x > LEFTS - WIDTH) & (x < RIGHTS) & (y < TOP)
    aside = jnp.where(x < LEFTS, LEFTS - WIDTH - x, jnp.where(x > RIGHTS - WIDTH, RIGHTS - x, END))
    aside, hit = (inside * aside).sum(), inside.any()
    lands = hit & (jnp.abs(aside) >= TOP - y)
    x, y = x + (hit & ~lands) * aside, jnp.where(lands, TOP, y)
    return Course(x, y, 0.99 * speed * ~hit, rise * ~lands, enemies, paces)
