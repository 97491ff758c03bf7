"""Two rackets keep a ball in the air: a new implementation of Unity ML-Agents 0.4's Tennis."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jaxtyping import Array

from rollick.tasks import canvas
from rollick.tasks.interface import StepResult
from rollick.tasks.plane import select_tree
from rollick.tasks.teams import JaxTeam

TICK, TICKS, GRAVITY = 0.02, 5, 9.81
GROUND, WALL, NET_TOP = -3.25, 12.27, -1.0
BALL_RADIUS, BALL_MASS, RACKET_MASS, BALL_SPEED = 0.5, 0.75, 4.0, 9.0
# A racket in its own player's view, where the net is toward +x: its face, then along its length.
TILT = np.deg2rad(55)
AXES = np.array([[np.cos(TILT), np.sin(TILT)], [-np.sin(TILT), np.cos(TILT)]], np.float32)
HALF = np.array([1.1, 1.875], np.float32) / 2
REACH = HALF @ np.abs(AXES)  # from its centre, along x and y
# [player, 2]: turns the court into each player's view, and back.
MIRROR = np.array([[1, 1], [-1, 1]], np.float32)
PLAYERS = "player_0", "player_1"


class Court(NamedTuple):
    rackets: Array  # [player, 2], each in its own player's view
    swings: Array  # their velocities
    ball: Array  # as player 0 sees it
    flight: Array  # its velocity
    hitter: Array  # [player] flags the last to touch the ball, if either has
    unpaid: Array  # whether that shot has yet to clear the net
    rewards: Array  # [player] so far in this step
    over: Array


# The court, and each player's last three views of it.
TennisState = tuple[Court, Array]


class Tennis(JaxTeam):
    max_episode_steps, team_score = 1000, "max"

    def __init__(self) -> None:
        self.observation_space = spaces.Dict({x: spaces.Box(-40, 40, (24,)) for x in PLAYERS})
        self.action_space = spaces.Dict({x: spaces.Box(-1, 1, (2,)) for x in PLAYERS})

    def reset(self, key: Array) -> tuple[TennisState, dict[str, Array]]:
        draws, zeros, no = jax.random.uniform(key, (4,)), jnp.zeros(2), jnp.array(False)
        rackets = jnp.column_stack([-6 - 2 * draws[:2], jnp.full(2, -1.5)])
        ball = jnp.array([jnp.where(draws[3] < 0.5, -1, 1) * (6 + 2 * draws[2]), 6])
        court = Court(rackets, jnp.zeros((2, 2)), ball, zeros, zeros > 0, no, zeros, no)
        return self.observe(court, jnp.zeros((2, 24)))

    def observe(self, court: Court, frames: Array) -> tuple[TennisState, dict[str, Array]]:
        newest = court.rackets, court.swings, MIRROR * court.ball, MIRROR * court.flight
        frames = jnp.hstack([frames[:, 8:], *newest])
        return (court, frames), dict(zip(PLAYERS, frames, strict=True))

    def step(
        self, state: TennisState, action: dict[str, Array], key: Array
    ) -> StepResult[TennisState]:
        (court, frames), moves = state, jnp.clip(jnp.stack([action[x] for x in PLAYERS]), -1, 1)

        def tick(_: Array, old: Court) -> Court:
            return select_tree(old.over, old, _judge(old.ball, _bounce(_move(old, moves))))

        court = jax.lax.fori_loop(0, TICKS, tick, court._replace(rewards=jnp.zeros(2)))
        rewards = dict(zip(PLAYERS, court.rewards, strict=True))
        return *self.observe(court, frames), rewards, court.over, False, {}

    def render(self, state: TennisState) -> np.ndarray:
        court, picture = state[0], canvas.Canvas((-WALL, WALL), (GROUND - 0.75, 7))
        picture.box((-WALL, WALL), (GROUND - 0.75, GROUND), canvas.GREEN)
        picture.line([(0, GROUND), (0, NET_TOP)], 0.15, canvas.INK)
        corners = HALF * np.array([[1, 1], [1, -1], [-1, -1], [-1, 1]]) @ AXES
        for player, colour in enumerate((canvas.BLUE, canvas.RED)):
            picture.polygon(MIRROR[player] * (court.rackets[player] + corners), colour)
        picture.disc(court.ball, BALL_RADIUS, canvas.YELLOW)
        return picture.array()


def _move(court: Court, moves: Array) -> Court:
    jumps = (moves[:, 1] > 0.5) & (court.rackets[:, 1] < -1.5)
    rise = jnp.where(jumps, 7.0, court.swings[:, 1]) - GRAVITY * TICK
    wanted = court.rackets + TICK * jnp.column_stack([30 * moves[:, 0], rise])
    rackets = jnp.clip(wanted, REACH + jnp.array([-WALL, GROUND]), jnp.array([-1, np.inf]))
    flight = jnp.clip(court.flight - jnp.array([0, GRAVITY * TICK]), -BALL_SPEED, BALL_SPEED)
    return court._replace(
        rackets=rackets,
        swings=(rackets - court.rackets) / TICK,
        ball=court.ball + TICK * flight,
        flight=flight,
    )


def _bounce(court: Court) -> Court:
    """Bounce the ball off the nearest point of each racket, elastically and without friction."""
    offset = ((MIRROR * court.ball - court.rackets)[:, None] * AXES).sum(-1)
    outside = offset - jnp.clip(offset, -HALF, HALF)
    gap = jnp.linalg.norm(outside, axis=-1, keepdims=True)
    # A fast racket can swallow the ball's centre in one tick. It leaves by the nearer face.
    face = jnp.where(offset[:, :1] < 0, -1, 1) * jnp.array([1, 0])
    direction = jnp.where(gap > 0, outside / jnp.maximum(gap, 1e-9), face)
    normal, touching = (direction[..., None] * AXES).sum(1), gap < BALL_RADIUS
    closing = ((court.swings - MIRROR * court.flight) * normal).sum(-1, keepdims=True)
    push = touching * 2 * jnp.maximum(closing, 0) / (BALL_MASS + RACKET_MASS) * normal
    flight = court.flight + (MIRROR * RACKET_MASS * push).sum(0)
    return court._replace(
        swings=court.swings - BALL_MASS * push,
        ball=court.ball + (MIRROR * touching * (BALL_RADIUS - gap) * normal).sum(0),
        flight=jnp.clip(flight, -BALL_SPEED, BALL_SPEED),
        hitter=jnp.where(touching.any(), touching[:, 0], court.hitter),
        unpaid=court.unpaid | touching.any(),
    )


def _judge(before: Array, court: Court) -> Court:
    x, y = court.ball
    side = MIRROR[:, 0] * x < 0
    grounded = y < GROUND + BALL_RADIUS
    netted = jnp.hypot(x, jnp.maximum(y - NET_TOP, 0)) < BALL_RADIUS
    over = grounded | netted | (jnp.abs(x) > WALL - BALL_RADIUS)
    cleared = court.unpaid & (before[0] * x < 0) & ~over
    blame = over & jnp.where(grounded, side, court.hitter)
    return court._replace(
        unpaid=court.unpaid & ~cleared,
        rewards=court.rewards + 0.1 * (cleared & court.hitter & ~side) - 0.01 * blame,
        over=over,
    )
