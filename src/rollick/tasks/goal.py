"""A striker faces a keeper, in a new implementation of Masson et al. 2016's Goal."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jaxtyping import Array, ArrayLike, PyTree

from rollick.tasks import canvas
from rollick.tasks.interface import JaxEnv, StepResult
from rollick.tasks.plane import bearing, heading, length, select_tree, unit, wrap_angle

STRIKER, KEEPER, BALL = range(3)
# By body.
RADIUS, DECAY, TOP_SPEED, NOISE = np.array(
    [[0.9, 0.9, 0.4], [0.4, 0.4, 0.94], [1, 1, 2.7], [0.1, 0.1, 0.05]], np.float32
)
LINE, SIDE, POST, NET_DEPTH, KICKABLE, CATCHABLE = 20.0, 15.0, 7.01, 2.44, 1.6, 2.0
MOST_ACTIONS, MOST_TICKS = 100, 1000


class Play(NamedTuple):
    position: Array  # [body, 2]
    velocity: Array
    facing: Array  # [player]
    actions: Array  # taken so far

    def offset(self, body: int) -> Array:
        """Return the vector from that body to the ball."""
        return self.position[BALL] - self.position[body]

    @property
    def is_goal(self) -> Array:
        x, y = self.position[BALL]
        return (x >= LINE) & (x <= LINE + NET_DEPTH) & (jnp.abs(y) <= POST)

    @property
    def is_over(self) -> Array:
        x, y = self.position[BALL]
        is_out = (x < 0) | (x > LINE) | (jnp.abs(y) > SIDE)
        return self.is_goal | is_out | (length(self.offset(KEEPER)) < CATCHABLE)


class Goal(JaxEnv):
    max_episode_steps = MOST_ACTIONS

    def __init__(self, noise: bool = True, original: bool = False) -> None:
        """`original` keeps two defects: kick-to aims at (x, x), and one kind of miss costs more."""
        self.noise, self.original = noise, original
        low, high = np.array([[0, -SIDE], [2 * LINE, SIDE]], np.float32)
        parameters = spaces.Box(low, high), *[spaces.Box(-POST, POST, (1,)) for _ in range(2)]
        self.action_space = spaces.Tuple((spaces.Discrete(3), spaces.Tuple(parameters)))
        self.observation_space = spaces.Box(-100, 100, (17,))

    def reset(self, key: Array) -> tuple[Play, Array]:
        striker = jnp.array([0, jax.random.uniform(key, minval=-SIDE, maxval=SIDE)])
        ahead = unit(jnp.array([LINE, 0]) - striker)
        ball = striker + (KICKABLE - 1e-4) * ahead
        keeper = striker + ahead * 14.5 / ahead[0]
        facing = bearing(jnp.stack([ahead, -ahead]))
        play = Play(jnp.stack([striker, keeper, ball]), jnp.zeros((3, 2)), facing, jnp.int32(0))
        return play, self.observe(play)

    def observe(self, play: Play) -> Array:
        players = jnp.column_stack([play.position[:2], play.velocity[:2], play.facing])
        toward, (x, y) = unit(play.offset(KEEPER)), play.position[KEEPER]
        slope = toward[1] / jnp.where(jnp.abs(toward[0]) < 1e-6, 1e-6, toward[0])
        covered = jnp.clip(y + (LINE - x) * slope, -SIDE, SIDE)
        return jnp.hstack([*players, play.position[BALL], play.velocity[BALL], toward, covered])

    def step(self, state: Play, action: PyTree, key: Array) -> StepResult[Play]:
        kind, (spot, *shots) = action[0], map(jnp.asarray, action[1])
        spot = spot[np.array([0, 0])] if self.original else spot
        shot = jnp.clip(jnp.where(kind == 1, *shots)[0], -POST, POST)
        target = jnp.where(kind == 0, spot, jnp.array([LINE + RADIUS[BALL], shot]))

        def goes_on(carry: tuple[Play, Array]) -> Array:
            play, ticks = carry
            at_feet = (length(play.offset(STRIKER)) <= KICKABLE) & (
                length(play.velocity[BALL]) <= 0.1
            )
            return (ticks == 0) | ~(play.is_over | ((kind == 0) & at_feet) | (ticks == MOST_TICKS))

        def once(carry: tuple[Play, Array]) -> tuple[Play, Array]:
            draws = jax.random.uniform(jax.random.fold_in(key, carry[1]), (3, 3), minval=-1)
            return tick(carry[0], target, self.noise * draws), carry[1] + 1

        play, ticks = jax.lax.while_loop(goes_on, once, (state, jnp.int32(0)))
        play = play._replace(actions=state.actions + 1)
        over, (x, y) = play.is_over | (play.actions == MOST_ACTIONS), play.position[BALL]
        missed_by = jnp.hypot(jnp.maximum(LINE - x, 0), jnp.maximum(jnp.abs(y) - POST, 0))
        missed_by += 2 * POST * (self.original & (x >= LINE) & (y < -POST))
        reward = jnp.where(play.is_goal, 50, -missed_by * over)
        return play, self.observe(play), reward, over, False, {"goal": play.is_goal, "ticks": ticks}

    def render(self, state: Play) -> np.ndarray:
        picture = canvas.Canvas((-2, LINE + 4), (-SIDE - 1, SIDE + 1), 320, canvas.GREEN)
        for left, right, half in (0, LINE, SIDE), (LINE, LINE + NET_DEPTH, POST):
            corners = [(left, -half), (right, -half), (right, half), (left, half), (left, -half)]
            picture.line(corners, 0.15, canvas.PAPER)
        for body, colour in enumerate((canvas.BLUE, canvas.RED, canvas.PAPER)):
            picture.disc(state.position[body], RADIUS[body], colour)
        return picture.array()


def tick(play: Play, target: Array, draws: Array) -> Play:
    """Advance the play by one tick. `draws` [body, 3] are uniform in [-1, 1]."""
    to_ball, speed = play.offset(STRIKER), length(play.velocity[STRIKER])
    aside, kicks = wrap_angle(bearing(to_ball) - play.facing[STRIKER]), length(to_ball) <= KICKABLE
    turns = ~kicks & (jnp.abs(aside) >= jnp.pi / 8)
    kick = 0.06 * (target - play.position[STRIKER]) - play.velocity[BALL]
    ease = 1 - jnp.abs(aside) / jnp.pi / 4 - length(to_ball) / KICKABLE / 4
    facing, strength = play.facing[STRIKER], jnp.minimum(length(kick), 2.7 * ease)
    play = _push(play, STRIKER, ~kicks & ~turns, 0.06, facing, draws)
    play = _push(play, BALL, kicks, strength, bearing(kick), draws)
    # The keeper answers a kick in the tick that it is made.
    keeper_angle, keeper_power = _steer_keeper(play)
    play = _push(play, KEEPER, True, 0.006 * keeper_power, keeper_angle, draws)
    position, velocity = play.position + play.velocity, DECAY[:, None] * play.velocity

    for pair in (STRIKER, KEEPER), (STRIKER, BALL), (KEEPER, BALL):
        apart, sides = position[pair[1]] - position[pair[0]], np.zeros((3, 1), np.float32)
        overlap, sides[pair, 0] = RADIUS[[*pair]].sum() - length(apart), (-1, 1)
        parted = position + sides * overlap / 2 * unit(apart), (1 - 2 * sides**2) * velocity
        position, velocity = select_tree(overlap > 0, parted, (position, velocity))
    facing = wrap_angle(facing + turns * aside / (1 + 5 * speed))
    return Play(position, velocity, jnp.array([facing, keeper_angle]), play.actions)


def _push(
    play: Play, body: int, wanted: ArrayLike, size: ArrayLike, angle: Array, draws: Array
) -> Play:
    old, noise, top = play.velocity[body], NOISE[body] * draws[body], TOP_SPEED[body]
    push = size * heading(angle * (1 + noise[0])) + length(old) * noise[1:]
    new = jnp.clip(old + jnp.clip(push, -top, top), -top, top)
    return play._replace(velocity=play.velocity.at[body].set(jnp.where(wanted, new, old)))


def _steer_keeper(play: Play) -> tuple[Array, Array]:
    """Return the keeper's direction and power: hard across a shot, or to where the ball stops."""
    ball, velocity = play.position[BALL], play.velocity[BALL]
    rest = ball + velocity / 0.06
    crossing = ball[1] + (LINE - ball[0]) * velocity[1] / jnp.maximum(velocity[0], 1e-9)
    threatened = (rest[0] > LINE) & (jnp.abs(crossing) <= POST + CATCHABLE)
    nearest = ball - (play.offset(KEEPER) * unit(velocity)).sum() * unit(velocity)
    angle = bearing(jnp.where(threatened, nearest, rest) - play.position[KEEPER])
    return angle, jnp.where(threatened, 20, 8)
