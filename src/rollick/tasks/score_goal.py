"""One player faces an empty goal, in a new implementation of Half Field Offense's simplest task.

Lengths are in metres, time in cycles of 100 ms, and angles in radians except in an action.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jaxtyping import Array, ArrayLike, PyTree

from rollick.errors import Refused
from rollick.tasks import canvas
from rollick.tasks.interface import JaxEnv, StepResult
from rollick.tasks.plane import bearing, cap_length, heading, length, select_tree, unit, wrap_angle

DASH, TURN, KICK = range(3)
LINE, SIDE, POST_Y, POST_RADIUS, FAR = 52.5, 34.0, 7.01, 0.06, 85.91
PLAYER_RADIUS, BALL_RADIUS, STAMINA = 0.3, 0.085, 8000.0
# The referee counts a touch from this far. HFO's client kicks only from a little nearer.
IN_RANGE, KICKABLE = 1.085, 1.03
TOUCHING = PLAYER_RADIUS + BALL_RADIUS
LANDMARKS = np.column_stack(
    [
        [LINE, LINE, LINE, 36, 36, 36, 0, 0, LINE, LINE, 0],
        [0, -POST_Y, POST_Y, 0, -20.16, 20.16, 0, -SIDE, -SIDE, SIDE, SIDE],
    ]
)
GOAL, POSTS = LANDMARKS[0], LANDMARKS[1:3]
# Where the player may start, from the ball, in squares of 10.5 m.
SQUARES = np.array([[1, 1, -1, -1, 0, 0, 2, 2, -2, -2], [1, -1, 1, -1, 2, -2, 2, -2, 2, -2]]).T
# A dash's efficiency at each multiple of 45 degrees from the body.
EFFICIENCY = np.array([1.0, 0.7, 0.4, 0.5, 0.6])
# The cycles without the ball that end an episode, and those of them that pass before it opens.
PATIENCE, OPENING = 102, 3
# The weights of: nearing the ball and reaching it, the ball nearing the goal, and a goal.
REWARDS = {"shaped": (1, 3, 5), "empty-goal": (1, 0.6, 5), "sparse": (0, 0, 1)}


class Body(NamedTuple):
    position: Array
    velocity: Array

    def push(self, acceleration: Array, top_speed: float, wobble: Array) -> Array:
        """Return the body's velocity in this cycle. `wobble` is per unit of speed."""
        velocity = self.velocity + acceleration
        velocity = jnp.where(length(acceleration) > 0, cap_length(velocity, top_speed), velocity)
        return velocity + length(velocity) * wobble


class Legs(NamedTuple):
    stamina: Array
    effort: Array
    recovery: Array

    def after(self, power: Array) -> "Legs":
        stamina = jnp.maximum(self.stamina - power, 0)
        tired, fresh = stamina <= 2400, stamina >= 4800
        recovery = jnp.maximum(self.recovery - 0.002 * tired, 0.5)
        effort = jnp.clip(self.effort - 0.005 * tired + 0.01 * fresh, 0.6, 1)
        return Legs(jnp.minimum(stamina + 45 * recovery, STAMINA), effort, recovery)


class Pitch(NamedTuple):
    player: Body
    ball: Body
    facing: Array
    legs: Legs
    collided: Array
    had_ball: Array
    untouched: Array  # cycles since the ball was last in kicking range
    is_out: Array  # the referee calls it a cycle late
    begun: Array

    @property
    def reach(self) -> Array:
        return length(self.ball.position - self.player.position)

    @property
    def can_kick(self) -> Array:
        return self.reach <= KICKABLE


class ScoreGoal(JaxEnv):
    max_episode_steps = 500

    def __init__(self, reward: str = "shaped", noise: bool = True) -> None:
        if reward not in REWARDS:
            raise Refused(f"ScoreGoal's reward is one of {', '.join(REWARDS)}, not {reward}.")
        self.weights, self.noise = REWARDS[reward], noise
        low, high = np.array([[0, -180], [100, 180]], np.float32)
        parameters = spaces.Box(low, high), spaces.Box(-180, 180, (1,)), spaces.Box(low, high)
        self.action_space = spaces.Tuple((spaces.Discrete(3), *parameters))
        self.observation_space = spaces.Box(-1, 1, (59,))

    def reset(self, key: Array) -> tuple[Pitch, Array]:
        draws, still, no = jax.random.uniform(key, (6,)), jnp.zeros(2), jnp.array(False)
        ball = jnp.array([10.5 * draws[0], 27.2 * (2 * draws[1] - 1)])
        player = ball + 10.5 * (draws[2:4] + jnp.array(SQUARES)[(10 * draws[4]).astype(int)])
        player = jnp.clip(player, jnp.array([-0.1, -27.2]), jnp.array([LINE, 27.2]))
        legs, facing = Legs(*jnp.array([STAMINA, 1, 1])), wrap_angle(2 * jnp.pi * draws[5])
        bodies = Body(player, still), Body(ball, still)
        pitch = Pitch(*bodies, facing, legs, no, no, jnp.int32(OPENING), no, no)
        return pitch, observe(pitch, succeeded=no)

    def step(self, state: Pitch, action: PyTree, key: Array) -> StepResult[Pitch]:
        pitch = cycle(state, action, self.noise * jax.random.uniform(key, (8,)))
        (x, y), (old_x, old_y) = pitch.ball.position, state.ball.position
        crossed_at = old_y + (y - old_y) * (LINE - old_x) / jnp.maximum(x - old_x, 1e-9)
        goal = (x > LINE + BALL_RADIUS) & (jnp.abs(crossed_at) < POST_Y) & ~state.is_out
        is_out = (x < -BALL_RADIUS) | (x > LINE + BALL_RADIUS) | (jnp.abs(y) > SIDE + BALL_RADIUS)
        pitch = pitch._replace(
            had_ball=state.had_ball | pitch.can_kick,
            untouched=jnp.where(pitch.reach < IN_RANGE, 0, state.untouched + 1),
            is_out=is_out,
            begun=jnp.array(True),
        )
        advance = length(state.ball.position - GOAL) - length(pitch.ball.position - GOAL)
        terms = (
            2 / FAR * (state.reach - pitch.reach) + (pitch.can_kick & ~state.had_ball),
            2 / FAR * advance * pitch.had_ball,
            goal,
        )
        reward = state.begun * sum(w * term for w, term in zip(self.weights, terms, strict=True))
        ends = goal | state.is_out, pitch.untouched >= PATIENCE
        seen = observe(pitch, succeeded=(action[0] != KICK) | state.can_kick)
        return pitch, seen, jnp.float32(reward), *ends, {"goal": goal}

    def render(self, state: Pitch) -> np.ndarray:
        # The pitch's y points down the screen.
        flip, white = np.array([1, -1]), canvas.PAPER
        picture = canvas.Canvas((-3, LINE + 5), (-SIDE - 2, SIDE + 2), 320, canvas.GREEN)
        for left, right, half in (0, LINE, SIDE), (36, LINE, 20.16), (LINE, LINE + 2.4, POST_Y):
            corners = [(left, -half), (right, -half), (right, half), (left, half), (left, -half)]
            picture.line(corners, 0.3, white)
        player = flip * state.player.position
        picture.disc(player, 1.2, canvas.BLUE)
        nose = player + 1.8 * flip * np.array([np.cos(state.facing), np.sin(state.facing)])
        picture.line([player, nose], 0.4, canvas.INK)
        picture.disc(flip * state.ball.position, 0.7, white)
        return picture.array()


def cycle(pitch: Pitch, action: PyTree, draws: Array) -> Pitch:
    """Advance the physics by one cycle. `draws` are uniform in [0, 1), or zeros for no noise."""
    kind, (dash, turn, kick) = action[0], map(jnp.asarray, action[1:])
    player, ball, facing, legs = pitch[:4]
    wobbles = draws[:3, None] * heading(2 * jnp.pi * draws[3:6])

    power = (kind == DASH) * jnp.minimum(jnp.clip(dash[0], 0, 100), legs.stamina + 50)
    eighths = jnp.round(jnp.clip(dash[1], -180, 180) / 45)
    thrust = 0.006 * power * legs.effort * jnp.array(EFFICIENCY)[jnp.abs(eighths).astype(int)]
    running = player.push(thrust * heading(facing + eighths * jnp.pi / 4), 1.05, 0.1 * wobbles[0])

    share = ((kind == KICK) & pitch.can_kick) * jnp.clip(kick[0], 0, 100) / 100
    aside = jnp.abs(wrap_angle(bearing(ball.position - player.position) - facing)) / jnp.pi
    awkward = aside / 4 + (pitch.reach - TOUCHING) / 0.7 / 4
    aim = heading(facing + jnp.deg2rad(kick[1])) * 2.7 * (1 - awkward)
    slip = 0.1 * (1 + awkward + 0.5 * length(ball.velocity) / 2.82) * wobbles[1]
    rolling = ball.push(cap_length(share * (aim + slip), 2.7), 3.0, 0.05 * wobbles[2])

    # HFO's client asks the server for more than the turn, to make up for the player's inertia.
    most = 180 / (1 + 5 * length(player.velocity))
    moment = (kind == TURN) * jnp.deg2rad(jnp.clip(turn[0], -most, most))
    moment *= 1 + 0.1 * draws[6] * jnp.sign(draws[7] - 0.5)

    position, rolling = _bounce_off_posts(ball.position, rolling)
    player, ball = Body(player.position + running, 0.4 * running), Body(position, 0.94 * rolling)
    apart, middle = ball.position - player.position, (ball.position + player.position) / 2
    collided, half = length(apart) < TOUCHING, TOUCHING / 2 * unit(apart)
    parted = Body(middle - half, -0.1 * player.velocity), Body(middle + half, -0.1 * ball.velocity)
    player, ball = select_tree(collided, parted, (player, ball))
    return pitch._replace(
        player=player,
        ball=ball,
        facing=wrap_angle(facing + moment),
        legs=legs.after(power),
        collided=collided,
    )


def _bounce_off_posts(position: Array, velocity: Array) -> tuple[Array, Array]:
    """Return the ball's position and velocity. It stops for this cycle at a post that it hits."""
    post = jnp.where(position[1] + velocity[1] / 2 < 0, POSTS[0], POSTS[1])
    along = ((post - position) * unit(velocity)).sum()
    room = (POST_RADIUS + BALL_RADIUS) ** 2 - (length(post - position) ** 2 - along**2)
    run = along - jnp.sqrt(jnp.maximum(room, 0))
    hits = (room > 0) & (along > 0) & (run < length(velocity))
    contact = position + run * unit(velocity)
    normal = unit(contact - post)
    reflected = velocity - 2 * (velocity * normal).sum() * normal
    return select_tree(hits, (contact, reflected), (position + velocity, velocity))


def observe(pitch: Pitch, succeeded: Array) -> Array:
    """Return HFO's 59 low-level features. The last says whether the last action was possible."""
    player, ball, facing = pitch[:3]

    def scale(quantity: Array, limit: ArrayLike) -> Array:
        return 2 * jnp.clip(quantity / limit, 0, 1) - 1

    def angle(radians: Array) -> Array:
        return heading(radians)[..., ::-1]

    def sight(points: Array | np.ndarray) -> Array:
        offsets = points - player.position
        near = -scale(length(offsets), FAR)
        return jnp.concatenate([angle(bearing(offsets) - facing), near[..., None]], -1).ravel()

    x, y = player.position
    at_post = length(POSTS - player.position).min() < PLAYER_RADIUS + POST_RADIUS
    flags = jnp.array([False, pitch.collided, False, at_post, pitch.can_kick])
    lines = jnp.array([x, LINE - x, y + SIDE, SIDE - y])
    return jnp.hstack(
        [
            *(
                1,
                1,
                angle(facing - bearing(player.velocity)),
                scale(length(player.velocity), 0.46),
            ),
            *(angle(facing), scale(pitch.legs.stamina, STAMINA), 2 * flags - 1),
            *(sight(LANDMARKS), -scale(lines, np.array([57.75, 57.75, 71.4, 71.4]))),
            *(1, sight(ball.position)),
            *(1, scale(length(ball.velocity), 5), angle(bearing(ball.velocity))),
            2 * succeeded - 1,
        ],
        dtype=jnp.float32,
    )
