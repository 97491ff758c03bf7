"""These twins of Gymnasium's classic-control tasks have the same equations, in float32.

A twin takes its spaces and time limit from the real environment, so only the physics is here.
"""

import gymnasium
import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from rollick.tasks.interface import JaxEnv, StepResult
from rollick.tasks.plane import wrap_angle


class Twin(JaxEnv):
    """A twin is deterministic. Its state is a vector, drawn uniformly from `start` at a reset."""

    start: tuple[tuple[float, ...], tuple[float, ...]]
    extent: tuple[tuple[float, ...], tuple[float, ...]]  # of the states that play can reach

    def __init__(self, real: gymnasium.Env) -> None:
        self.observation_space, self.action_space = real.observation_space, real.action_space
        self.max_episode_steps = real.spec.max_episode_steps if real.spec else None

    def reset(self, key: Array) -> tuple[Array, Array]:
        low, high = map(jnp.array, self.start)
        state = jax.random.uniform(key, low.shape, minval=low, maxval=high)
        return state, self.observe(state)

    def step(self, state: Array, action: Array, key: Array) -> StepResult[Array]:
        state, reward, terminated = self.move(state, action)
        return state, self.observe(state), reward, terminated, False, {}

    def observe(self, state: Array) -> Array:
        return state

    def move(self, state: Array, action: Array) -> tuple[Array, ArrayLike, ArrayLike]:
        """Return (state, reward, terminated)."""
        raise NotImplementedError


class CartPole(Twin):
    """Barto, Sutton and Anderson 1983. The state is position, speed, angle and spin."""

    start = (-0.05,) * 4, (0.05,) * 4
    extent = (-2.5, -2.0, -0.22, -2.0), (2.5, 2.0, 0.22, 2.0)

    def move(self, state: Array, action: Array) -> tuple[Array, ArrayLike, ArrayLike]:
        pole_mass, mass, half_length = 0.1, 1.1, 0.5
        _, speed, angle, spin = state
        sin, cos = jnp.sin(angle), jnp.cos(angle)
        force = jnp.where(action == 1, 10.0, -10.0)
        push = (force + pole_mass * half_length * spin**2 * sin) / mass
        turning = (9.8 * sin - cos * push) / (half_length * (4 / 3 - pole_mass * cos**2 / mass))
        speeding = push - pole_mass * half_length * turning * cos / mass
        state = state + 0.02 * jnp.stack([speed, speeding, spin, turning])
        return state, 1.0, (jnp.abs(state[0]) > 2.4) | (jnp.abs(state[2]) > jnp.deg2rad(12.0))


class Pendulum(Twin):
    """The state is the angle from upright, and the spin."""

    start = (-jnp.pi, -1.0), (jnp.pi, 1.0)
    extent = (-jnp.pi, -8.0), (jnp.pi, 8.0)

    def observe(self, state: Array) -> Array:
        return jnp.stack([jnp.cos(state[0]), jnp.sin(state[0]), state[1]])

    def move(self, state: Array, action: Array) -> tuple[Array, ArrayLike, ArrayLike]:
        (angle, spin), torque = state, jnp.clip(action[0], -2, 2)
        cost = wrap_angle(angle) ** 2 + 0.1 * spin**2 + 0.001 * torque**2
        spin = jnp.clip(spin + 0.05 * (15 * jnp.sin(angle) + 3 * torque), -8, 8)
        return jnp.stack([wrap_angle(angle + 0.05 * spin), spin]), -cost, False


class Acrobot(Twin):
    """Sutton 1996, with unit masses and lengths. The state is two angles and their spins."""

    start = (-0.1,) * 4, (0.1,) * 4
    extent = (-jnp.pi, -jnp.pi, -4.0, -9.0), (jnp.pi, jnp.pi, 4.0, 9.0)

    def observe(self, state: Array) -> Array:
        upper, lower = state[:2]
        angles = jnp.stack([jnp.cos(upper), jnp.sin(upper), jnp.cos(lower), jnp.sin(lower)])
        return jnp.concatenate([angles, state[2:]])

    def rates(self, state: Array, torque: Array) -> Array:
        upper, lower, upper_spin, lower_spin = state
        inertia, coupling = 3.5 + jnp.cos(lower), 1.25 + jnp.cos(lower) / 2
        lower_load = 4.9 * jnp.sin(upper + lower)
        swing = jnp.sin(lower) * lower_spin * (lower_spin / 2 + upper_spin)
        upper_load = 14.7 * jnp.sin(upper) + lower_load - swing
        drive = torque + coupling / inertia * upper_load - upper_spin**2 * jnp.sin(lower) / 2
        lower_turning = (drive - lower_load) / (1.25 - coupling**2 / inertia)
        upper_turning = -(coupling * lower_turning + upper_load) / inertia
        return jnp.stack([upper_spin, lower_spin, upper_turning, lower_turning])

    def move(self, state: Array, action: Array) -> tuple[Array, ArrayLike, ArrayLike]:
        def runge_kutta(slope: Array, reach: Array) -> tuple[Array, Array]:
            return (self.rates(state + reach * slope, action - 1.0),) * 2

        # A scan, since XLA would fuse four unrolled stages into a kernel that repeats their work.
        _, slopes = jax.lax.scan(runge_kutta, jnp.zeros(4), jnp.array([0.0, 0.1, 0.1, 0.2]))
        state = state + 0.2 / 6 * (slopes[0] + 2 * slopes[1] + 2 * slopes[2] + slopes[3])
        fastest = jnp.pi * jnp.array([4.0, 9.0])
        state = jnp.concatenate([wrap_angle(state[:2]), jnp.clip(state[2:], -fastest, fastest)])
        reached = -jnp.cos(state[0]) - jnp.cos(state[0] + state[1]) > 1
        return state, reached - 1.0, reached


class MountainCar(Twin):
    """Moore 1990. The state is position and speed."""

    start = (-0.6, 0.0), (-0.4, 0.0)
    extent = (-1.2, -0.07), (0.6, 0.07)

    def move(self, state: Array, action: Array) -> tuple[Array, ArrayLike, ArrayLike]:
        state, reached = _drive(state, 0.001 * (action - 1), goal=0.5)
        return state, -1.0, reached


class MountainCarContinuous(Twin):
    start, extent = MountainCar.start, MountainCar.extent

    def move(self, state: Array, action: Array) -> tuple[Array, ArrayLike, ArrayLike]:
        state, reached = _drive(state, 0.0015 * jnp.clip(action[0], -1, 1), goal=0.45)
        return state, 100.0 * reached - 0.1 * action[0] ** 2, reached


def _drive(state: Array, push: Array, goal: float) -> tuple[Array, Array]:
    speed = jnp.clip(state[1] + push - 0.0025 * jnp.cos(3 * state[0]), -0.07, 0.07)
    position = jnp.clip(state[0] + speed, -1.2, 0.6)
    speed = jnp.where((position <= -1.2) & (speed < 0), 0.0, speed)
    return jnp.stack([position, speed]), (position >= goal) & (speed >= 0)


TWINS: dict[str, type[Twin]] = {
    "CartPole-v1": CartPole,
    "Pendulum-v1": Pendulum,
    "Acrobot-v1": Acrobot,
    "MountainCar-v0": MountainCar,
    "MountainCarContinuous-v0": MountainCarContinuous,
}
