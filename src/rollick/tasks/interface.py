"""`JaxEnv` is the interface of a JAX environment, and `AsGymnasium` gives one Gymnasium's API."""

import abc
import copy
import functools
from collections.abc import Callable
from typing import Any, Self, TypeVar

import gymnasium
import jax
import numpy as np
from jaxtyping import Array, PyTree

from rollick import runtime
from rollick.errors import Refused
from rollick.maths.keys import draw_words, is_key, key_from, keys_for

State = TypeVar("State")
# A step gives the state, the observation, the reward, terminated, truncated and the info.
StepResult = tuple[State, PyTree, PyTree, PyTree, PyTree, dict[str, PyTree]]


class JaxEnv(abc.ABC):
    """A single environment is two pure functions, which rollick maps over a batch of them.

    A state is any pytree of arrays. Resetting at an episode's end is rollick's job.
    """

    observation_space: gymnasium.Space
    action_space: gymnasium.Space
    max_episode_steps: int | None = None
    keeps_own_time: bool = False  # so `max_episode_steps` is only said, and not enforced
    render_mode: str | None = None
    resets_slowly: bool = False  # so a reset is computed only at steps where some episode ends

    @classmethod
    def made(cls, render_mode: str | None = None, **arguments: object) -> Self:
        if render_mode not in (None, "rgb_array"):
            raise Refused(f"{cls.__name__} renders arrays only. Use render_mode='rgb_array'.")
        env = cls(**arguments)
        if render_mode:
            env.render_mode = render_mode
        return env

    @property
    def enforced_limit(self) -> int | None:
        """The step at which rollick cuts an episode, if the environment leaves that to it."""
        return None if self.keeps_own_time else self.max_episode_steps

    @abc.abstractmethod
    def reset(self, key: Array) -> tuple[PyTree, PyTree]:
        """Return (state, observation)."""

    @abc.abstractmethod
    def step(self, state: PyTree, action: PyTree, key: Array) -> StepResult[PyTree]:
        """Return (state, observation, reward, terminated, truncated, info)."""

    def render(self, state: PyTree) -> np.ndarray:
        """Draw a state, whose arrays are NumPy's, as bytes [height, width, 3]."""
        raise Refused(f"{type(self).__name__} cannot render. Give it a method render(self, state).")

    def ordinary(self) -> Any:
        """Return the same environment for Python to step, with Gymnasium's API or PettingZoo's."""
        return AsGymnasium(self)


class AsGymnasium(gymnasium.Env):
    """A `copy.copy` made before any reset is another environment with the same compiled code."""

    def __init__(self, env: JaxEnv) -> None:
        self.observation_space, self.action_space = env.observation_space, env.action_space
        self.task, self.max_episode_steps = env, env.max_episode_steps
        self.render_mode = env.render_mode
        self.metadata = {"render_modes": ["rgb_array"], "render_fps": 10}
        self._reset = jax.jit(lambda words: env.reset(self._keys(key_from(words))))
        self._step = jax.jit(lambda *x: env.step(x[0], x[1], self._keys(key_from(x[2]))))

    @functools.cached_property
    def _keys(self) -> Callable[[Array], Array]:
        env, action = self.task, copy.deepcopy(self.action_space).sample()
        action = jax.tree.map(np.zeros_like, action)
        return keys_for(lambda key: env.step(env.reset(key)[0], jax.device_put(action), key))

    def _key(self) -> np.ndarray:
        return draw_words(self.np_random)

    @runtime.own_settings()
    def reset(self, *, seed: int | None = None, options: object = None) -> tuple[PyTree, dict]:
        super().reset(seed=seed)
        self.steps = 0
        self.state, observation = self._reset(self._key())
        return _to_host(observation), {}

    @runtime.own_settings()
    def step(self, action: PyTree) -> tuple[PyTree, PyTree, bool, bool, dict[str, PyTree]]:
        self.steps += 1
        self.state, *answer = self._step(self.state, action, self._key())
        observation, reward, terminated, truncated, info = _to_host(answer)
        truncated = bool(truncated) or self.steps == self.task.enforced_limit
        return observation, jax.tree.map(float, reward), bool(terminated), truncated, present(info)

    @runtime.own_settings()
    def render(self) -> Any:
        return self.task.render(_to_host(self.state)) if self.render_mode else None


def present(info: dict[str, PyTree]) -> dict[str, PyTree]:
    """Drop each NaN, which compiled code gives for a missing number and Gymnasium refuses."""
    floats = float, np.floating
    return {name: x for name, x in info.items() if not (isinstance(x, floats) and np.isnan(x))}


def _to_host(tree: PyTree) -> PyTree:
    return jax.tree.map(lambda leaf: leaf if is_key(leaf) else np.array(leaf)[()], tree)
