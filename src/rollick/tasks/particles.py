"""These twins of two of mpe2's tasks (Lowe et al. 2017) have the same equations, in float32."""

import abc
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jaxtyping import Array, ArrayLike, PyTree

from rollick.core import STATE
from rollick.errors import Refused
from rollick.maths.keys import key_from
from rollick.tasks import canvas
from rollick.tasks.interface import StepResult
from rollick.tasks.teams import JaxTeam

RADIUS, STEP = 0.15, 0.1
# Idle, then along -x, +x, -y and +y.
PUSHES = 5 * np.array([[0, 0], [-1, 0], [1, 0], [0, -1], [0, 1]], np.float32)


class World(NamedTuple):
    position: Array  # [agent, 2]
    velocity: Array
    landmarks: Array  # [landmark, 2]
    target: Array  # which landmark, where one is special


class Particles(JaxTeam):
    """Each agent is a unit mass on a plane, pushed along an axis or by a blend of five pushes."""

    def __init__(self, agents: list[str], landmarks: int, steps: int, continuous: bool) -> None:
        if not 1 <= landmarks <= 100:
            raise Refused(f"N is the number of landmarks, from 1 to 100, not {landmarks}.")
        self.landmarks, self.max_episode_steps, self.continuous = landmarks, steps, continuous
        self.action_space = spaces.Dict(
            [(x, spaces.Box(0, 1, (5,)) if continuous else spaces.Discrete(5)) for x in agents]
        )
        seen = jax.eval_shape(lambda: self.reset(key_from())[1])
        boxes = jax.tree.map(lambda x: spaces.Box(-np.inf, np.inf, x.shape), seen)
        boxes = {name: spaces.Dict(x) if isinstance(x, dict) else x for name, x in boxes.items()}
        self.observation_space = spaces.Dict([(agent, boxes[agent]) for agent in agents])
        self.state_space = boxes[STATE]

    def reset(self, key: Array) -> tuple[World, dict[str, Array]]:
        agents = len(self.possible_agents)
        draws = jax.random.uniform(key, (agents + self.landmarks + 1, 2))
        position, landmarks = 2 * draws[:agents] - 1, 2 * draws[agents:-1] - 1
        target = (self.landmarks * draws[-1, 0]).astype(jnp.int32)
        world = World(position, jnp.zeros_like(position), landmarks, target)
        return world, self.observe(world)

    def step(self, state: World, action: dict[str, Array], key: Array) -> StepResult[World]:
        chosen = jnp.stack([action[agent] for agent in self.possible_agents])
        force = (chosen if self.continuous else jax.nn.one_hot(chosen, 5))[..., None] * PUSHES
        world = state._replace(
            position=state.position + STEP * state.velocity,
            velocity=0.75 * state.velocity + STEP * (force.sum(1) + self.contact(state)),
        )
        rewards, info = self.judge(world)
        by_agent = dict(zip(self.possible_agents, rewards, strict=True))
        return world, self.observe(world), by_agent, False, False, info

    def observe(self, world: World) -> dict[str, Array]:
        count = len(world.position)
        others = np.array([np.delete(np.arange(count), own) for own in range(count)])
        landmarks = world.landmarks - world.position[:, None]
        neighbours = world.position[others] - world.position[:, None]
        views = self.views(world, landmarks.reshape(count, -1), neighbours.reshape(count, -1))
        return dict(zip(self.possible_agents, views, strict=True)) | {STATE: jnp.hstack(views)}

    def contact(self, world: World) -> ArrayLike:
        return 0.0

    @abc.abstractmethod
    def views(self, world: World, landmarks: Array, neighbours: Array) -> list[Array]:
        """Return each agent's observation, from its offsets to the landmarks and the others."""

    @abc.abstractmethod
    def judge(self, world: World) -> tuple[Array | list[Array], dict[str, Array]]:
        """Return each agent's reward, and the info."""

    def landmark_colour(self, world: World, index: int) -> str:
        return canvas.INK

    def render(self, state: World) -> np.ndarray:
        picture = canvas.Canvas((-1.5, 1.5), (-1.5, 1.5), 360)
        for agent, position in zip(self.possible_agents, state.position, strict=True):
            picture.disc(position, RADIUS, canvas.RED if "adversary" in agent else canvas.BLUE)
        for index, landmark in enumerate(state.landmarks):
            picture.disc(landmark, 0.06, self.landmark_colour(state, index))
        return picture.array()


def _distances(points: Array, others: Array) -> Array:
    return jnp.linalg.norm(points[:, None] - others, axis=-1)


class Spread(Particles):
    """Cooperative navigation: cover every landmark without colliding."""

    def __init__(
        self,
        N: int = 3,
        local_ratio: float = 0.5,
        max_cycles: int = 25,
        continuous_actions: bool = False,
        rows: bool = False,
    ) -> None:
        self.local_ratio, self.rows = local_ratio, rows
        super().__init__([f"agent_{i}" for i in range(N)], N, max_cycles, continuous_actions)

    def observe(self, world: World) -> dict[str, PyTree]:
        """With `rows`, split each view into parts, of which two have a row for each thing."""
        seen: dict[str, PyTree] = super().observe(world)
        if not self.rows:
            return seen
        for agent in self.possible_agents:
            own, landmarks, others, _ = jnp.split(
                seen[agent], [4, 4 + 2 * self.landmarks, 2 + 4 * self.landmarks]
            )
            parts = {"landmarks": landmarks.reshape(-1, 2), "others": others.reshape(-1, 2)}
            seen[agent] = parts | {"own": own}
        return seen

    def contact(self, world: World) -> Array:
        apart = _distances(world.position, world.position)[..., None]
        push = 0.1 * jax.nn.softplus(1000 * (2 * RADIUS - apart))
        offsets = world.position[:, None] - world.position
        return (push * offsets / jnp.maximum(apart, 1e-12)).sum(1)

    def views(self, world: World, landmarks: Array, neighbours: Array) -> list[Array]:
        silence = jnp.zeros_like(neighbours)
        return list(jnp.hstack([world.velocity, world.position, landmarks, neighbours, silence]))

    def judge(self, world: World) -> tuple[Array, dict[str, Array]]:
        distance = _distances(world.landmarks, world.position).min(1).sum()
        hits = (_distances(world.position, world.position) < 2 * RADIUS).sum(1) - 1
        rewards = -(1 - self.local_ratio) * distance - self.local_ratio * hits
        return rewards, {"distance": distance, "collisions": hits.sum() / 2}


class Deception(Particles):
    """Physical deception: reach the target without showing an adversary which landmark it is."""

    def __init__(self, N: int = 2, max_cycles: int = 25, continuous_actions: bool = False) -> None:
        agents = ["adversary_0", *(f"agent_{i}" for i in range(N))]
        super().__init__(agents, N, max_cycles, continuous_actions)

    def views(self, world: World, landmarks: Array, neighbours: Array) -> list[Array]:
        target = world.landmarks[world.target] - world.position
        rows = jnp.hstack([target, landmarks, neighbours])
        return [rows[0, 2:], *rows[1:]]

    def judge(self, world: World) -> tuple[list[Array], dict[str, Array]]:
        away = jnp.linalg.norm(world.position - world.landmarks[world.target], axis=-1)
        adversary, allies = away[0], away[1:].min()
        # mpe2's own mark for reaching the target: within twice its radius.
        info = {"adversary_on_target": adversary < 0.16, "allies_on_target": allies < 0.16}
        return [-adversary, *[adversary - allies] * self.landmarks], info

    def landmark_colour(self, world: World, index: int) -> str:
        return canvas.GREEN if index == world.target else canvas.INK
