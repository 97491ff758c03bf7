"""These twins of slimevolleygym's game (Ha 2020) have the same rules, in float32.

The built-in opponent's weights are read from that package. Its memory is cleared at each
reset here, where the real one's carries over.
"""

import importlib
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jaxtyping import Array, ArrayLike

from rollick.tasks.interface import JaxEnv, StepResult
from rollick.tasks.plane import cap_length, length, select_tree, unit
from rollick.tasks.teams import JaxTeam

TICK, GRAVITY, NUDGE = 1 / 30, 29.4, 0.1
GROUND, WALL, FENCE_TOP, FENCE_RADIUS = 1.5, 24.0, 3.5, 0.5
SLIME_RADIUS, RUN, JUMP = 1.5, 17.5, 13.5
BALL_RADIUS, BALL_SPEED = 0.5, 22.5
LIVES, PAUSE, STEPS = 5, 30, 3000
# [player, 2]: turns the court into the view of the right player or the left, and back.
MIRROR = np.array([[1, 1], [-1, 1]], np.float32)
PLAYERS = "agent_0", "agent_1"


class Ball(NamedTuple):
    position: Array  # as the right player sees it
    velocity: Array
    pause: Array  # steps until it is served


class SlimeGame(NamedTuple):
    slimes: Array  # [player, 2], each in its own view, where the fence is toward -x
    velocities: Array
    ball: Ball
    lives: Array
    views: Array  # [player, 12]
    steps: Array

    @property
    def ends(self) -> tuple[Array, Array]:
        return self.lives.min() == 0, self.steps >= STEPS


# The game, and the memory of the built-in opponent.
VolleyState = tuple[SlimeGame, Array]


class SlimeVolley(JaxEnv):
    """The built-in opponent is a recurrent layer whose first three units are its buttons."""

    def __init__(self) -> None:
        self.observation_space, self.action_space = _spaces()
        opponent = importlib.import_module("slimevolleygym").BaselinePolicy()
        self.weight, self.bias = np.float32(opponent.weight), np.float32(opponent.bias)

    def reset(self, key: Array) -> tuple[VolleyState, Array]:
        game = _start(key)
        return (game, jnp.zeros_like(self.bias)), game.views[0]

    def step(self, state: VolleyState, action: Array, key: Array) -> StepResult[VolleyState]:
        game, memory = state
        memory = jnp.tanh((self.weight * jnp.append(game.views[1, :8], memory)).sum(1) + self.bias)
        game, point = _play(game, jnp.stack([action > 0, memory[:3] > 0.75]), key)
        return (game, memory), game.views[0], point, *game.ends, {}


class SlimeDuelTwin(JaxTeam):
    def __init__(self) -> None:
        self.observation_space, self.action_space = (
            spaces.Dict(dict.fromkeys(PLAYERS, space)) for space in _spaces()
        )

    def reset(self, key: Array) -> tuple[SlimeGame, dict[str, Array]]:
        game = _start(key)
        return game, dict(zip(PLAYERS, game.views, strict=True))

    def step(self, state: SlimeGame, action: dict[str, Array], key: Array) -> StepResult[SlimeGame]:
        game, point = _play(state, jnp.stack([action[x] > 0 for x in PLAYERS]), key)
        views, rewards = (dict(zip(PLAYERS, x, strict=True)) for x in (game.views, (point, -point)))
        return game, views, rewards, *game.ends, {}


def _spaces() -> tuple[spaces.Space, spaces.Space]:
    return spaces.Box(-np.inf, np.inf, (12,)), spaces.MultiBinary(3)


def _start(key: Array) -> SlimeGame:
    parts = jnp.array([[WALL / 2, GROUND]] * 2), jnp.zeros((2, 2)), _serve(key)
    return SlimeGame(*parts, jnp.full(2, LIVES), _observe(*parts), jnp.int32(0))


def _serve(key: Array) -> Ball:
    velocity = jax.random.uniform(key, (2,), minval=np.array([-20, 10]), maxval=np.array([20, 25]))
    return Ball(jnp.array([0, WALL / 2]), velocity, jnp.int32(PAUSE))


def _observe(slimes: Array, velocities: Array, ball: Ball) -> Array:
    own = jnp.hstack([slimes, velocities])
    return jnp.hstack([own, MIRROR * ball.position, MIRROR * ball.velocity, own[::-1]]) / 10


def _play(game: SlimeGame, buttons: Array, key: Array) -> tuple[SlimeGame, Array]:
    """Return the game and the right player's reward. A step that scores repeats the last views."""
    slimes, velocities = _move(game.slimes, game.velocities, buttons)
    ball = _fly(game.ball)
    for player in (1, 0):
        slime, velocity = MIRROR[player] * slimes[player], MIRROR[player] * velocities[player]
        ball = _bounce(ball, slime, velocity, SLIME_RADIUS)
    ball = _bounce(ball, np.array([0, FENCE_TOP]), 0, FENCE_RADIUS)
    x, y = ball.position
    lost = (y <= GROUND + BALL_RADIUS) & jnp.array([x > 0, x <= 0])
    ball = _keep_in(ball, game.ball.position[0])
    ball, views = select_tree(
        lost.any(), (_serve(key), game.views), (ball, _observe(slimes, velocities, ball))
    )
    game = SlimeGame(slimes, velocities, ball, game.lives - lost, views, game.steps + 1)
    return game, 1.0 * lost[1] - lost[0]


def _move(slimes: Array, velocities: Array, buttons: Array) -> tuple[Array, Array]:
    forward, backward, jump = buttons.T.astype(jnp.float32)
    is_standing = slimes[:, 1] <= GROUND + NUDGE * TICK
    rise = jnp.where(is_standing, JUMP * jump, velocities[:, 1] - GRAVITY * TICK)
    velocities = jnp.column_stack([RUN * (backward - forward), rise])
    low = np.array([FENCE_RADIUS + SLIME_RADIUS, GROUND])
    high = np.array([WALL - SLIME_RADIUS, np.inf])
    slimes = jnp.clip(slimes + TICK * velocities, low, high)
    return slimes, velocities * ((low < slimes) & (slimes < high))


def _fly(ball: Ball) -> Ball:
    velocity = cap_length(ball.velocity - np.array([0, GRAVITY * TICK]), BALL_SPEED)
    flown = Ball(ball.position + TICK * velocity, velocity, ball.pause)
    return select_tree(ball.pause > 0, ball._replace(pause=ball.pause - 1), flown)


def _bounce(ball: Ball, centre: ArrayLike, velocity: ArrayLike, radius: float) -> Ball:
    """Move the ball out of a disc by whole nudges, and reflect it in the disc's frame."""
    offset = ball.position - centre
    overlap, normal = radius + BALL_RADIUS - length(offset), unit(offset)
    bounced = ball._replace(
        position=ball.position + NUDGE * jnp.ceil(overlap / NUDGE) * normal,
        velocity=ball.velocity - 2 * ((ball.velocity - velocity) * normal).sum() * normal,
    )
    return select_tree(overlap > 0, bounced, ball)


def _keep_in(ball: Ball, x_before: Array) -> Ball:
    """Turn the ball at the walls and the fence's sides. It is too slow to reach the ceiling."""
    (x, y), face, far = ball.position, FENCE_RADIUS + BALL_RADIUS, WALL - BALL_RADIUS
    side = jnp.sign(x_before)
    at_fence = (side * x_before > face) & (side * x <= face) & (y <= FENCE_TOP)
    x = side * jnp.where(at_fence, face + NUDGE * TICK, far - NUDGE * TICK)
    turned = ball._replace(position=jnp.array([x, y]), velocity=MIRROR[1] * ball.velocity)
    return select_tree(at_fence | (jnp.abs(ball.position[0]) >= far), turned, ball)
