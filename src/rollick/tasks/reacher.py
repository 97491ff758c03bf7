"""A two-link arm follows a moving target: a new implementation of Unity ML-Agents 0.4's Reacher.

Each link is a unit vector, since its joint swings and does not twist. y points up.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jaxtyping import Array

from rollick.tasks import canvas
from rollick.tasks.interface import JaxEnv, StepResult

TICK, TICKS, GRAVITY = 0.02, 4, 9.81
TORQUE, DRAG, FASTEST = 150, 0.05, 7.0  # the last is Unity's limit on a turn, in radians a second
ORBIT, TARGET_RADIUS, HAND_RADIUS = 8, 2.5, 1
UP = np.array([0, 1, 0], np.float32)
# Where the two centres of mass and the hand are, as multiples of the two links' directions.
CENTRES, HAND = np.array([[4, 0], [7, 3]], np.float32), np.array([7, 6], np.float32)
# Each link has mass 1, and about its centre the inertia of a rod 6 long.
INVERSE_MASS = np.linalg.inv(CENTRES.T @ CENTRES + 3 * np.eye(2)).astype(np.float32)


class Arm(NamedTuple):
    links: Array  # [link, xyz] unit vectors
    swings: Array  # [link, xyz] their rates of change
    angle: Array  # of the target on its circle
    rate: Array  # in degrees a tick

    @property
    def target(self) -> Array:
        return jnp.stack([ORBIT * jnp.cos(self.angle), -1, ORBIT * jnp.sin(self.angle)])


def _combine(weights: np.ndarray, vectors: Array) -> Array:
    """Return weights @ vectors, written out because XLA calls a library even for so small a one."""
    return (weights[..., None] * vectors).sum(-2)


def tick(arm: Arm, torques: Array) -> Arm:
    """Integrate Lagrange's equations, with a tension along each link that keeps its length."""
    links, swings = arm.links, arm.swings
    forces = jnp.cross(torques, links) - GRAVITY * CENTRES.sum(0)[:, None] * UP
    free = _combine(INVERSE_MASS, forces)
    stretch = (links * free).sum(-1) + (swings**2).sum(-1)
    (a, d), b = np.diag(INVERSE_MASS), INVERSE_MASS[0, 1] * (links[0] * links[1]).sum()
    tensions = (b * stretch[::-1] - np.array([d, a], np.float32) * stretch) / (a * d - b**2)
    swings += TICK * (free + _combine(INVERSE_MASS, tensions[:, None] * links) - DRAG * swings)
    swings *= FASTEST / jnp.maximum(jnp.linalg.norm(swings, axis=-1, keepdims=True), FASTEST)
    links += TICK * swings
    links /= jnp.linalg.norm(links, axis=-1, keepdims=True)
    swings -= (swings * links).sum(-1, keepdims=True) * links
    return Arm(links, swings, arm.angle + jnp.radians(arm.rate), arm.rate)


class Reacher(JaxEnv):
    max_episode_steps = 1000
    observation_space = spaces.Box(-np.inf, np.inf, (33,))
    action_space = spaces.Box(-1, 1, (4,))

    def reset(self, key: Array) -> tuple[Arm, Array]:
        turn, rate = jax.random.uniform(key, (2,), minval=-1, maxval=1)
        arm = Arm(jnp.array([-UP, -UP]), jnp.zeros((2, 3)), jnp.pi * turn, rate)
        return arm, self.observe(arm)

    def observe(self, arm: Arm) -> Array:
        # The shortest turn from straight down, as a quaternion with its real part last.
        turns = jnp.hstack([jnp.cross(-UP, arm.links), 1 + 1e-6 - arm.links[:, 1:2]])
        turns /= jnp.linalg.norm(turns, axis=-1, keepdims=True)
        places, speeds = _combine(CENTRES, arm.links), _combine(CENTRES, arm.swings)
        each = jnp.hstack([places, turns, jnp.cross(arm.links, arm.swings), speeds])
        return jnp.hstack([each.ravel(), arm.target, -UP, arm.rate])

    def step(self, state: Arm, action: Array, key: Array) -> StepResult[Arm]:
        about_x, about_z = TORQUE * jnp.clip(action, -1, 1).reshape(2, 2).T
        torques = jnp.stack([about_x, jnp.zeros(2), about_z], -1)

        def once(arm: Arm, _: None) -> tuple[Arm, Array]:
            arm = tick(arm, torques)
            gap = jnp.linalg.norm(_combine(HAND, arm.links) - arm.target)
            return arm, gap < TARGET_RADIUS + HAND_RADIUS

        arm, touching = jax.lax.scan(once, state, length=TICKS)
        no = jnp.bool_(False)
        return arm, self.observe(arm), 0.01 * touching.sum(), no, no, {}

    def render(self, state: Arm) -> np.ndarray:
        """Draw the arm from in front and above."""
        view = np.array([[1, 0], [0, 0.85], [0, 0.5]])
        picture, turns = canvas.Canvas((-15, 15), (-14, 10), 400), np.linspace(0, 2 * np.pi, 65)
        orbit = np.stack([ORBIT * np.cos(turns), -np.ones(65), ORBIT * np.sin(turns)], -1)
        picture.line(orbit @ view, 0.1, canvas.GREY)
        target, elbow, hand = np.array(state.target), HAND[0] * state.links[0], HAND @ state.links
        touching = np.linalg.norm(hand - target) < TARGET_RADIUS + HAND_RADIUS
        picture.disc(target @ view, TARGET_RADIUS, canvas.GREEN if touching else canvas.YELLOW)
        picture.line([(0, 0), elbow @ view, hand @ view], 0.7, canvas.INK)
        picture.disc((0, 0), 0.6, canvas.INK)
        picture.disc(hand @ view, HAND_RADIUS, canvas.BLUE)
        return picture.array()
