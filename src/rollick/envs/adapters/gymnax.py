"""gymnax's environments. Its `step` resets by itself, so `step_env` is used instead."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import gymnax
import jax
import numpy as np
from gymnax.environments.environment import Environment
from gymnax.wrappers.purerl import GymnaxWrapper
from jaxtyping import Array

from rollick.envs.adapters import jax_suite
from rollick.tasks.interface import JaxEnv


class GymnaxAdapter(jax_suite.JaxSuiteAdapter):
    @staticmethod
    def ids() -> Iterable[str]:
        return gymnax.registered_envs

    @staticmethod
    def make(name: str, /, **arguments: Any) -> Any:
        """An argument is a field of its parameters, or else for its constructor."""
        fields = {field.name for field in dataclasses.fields(gymnax.make(name)[1])}
        env, params = gymnax.make(name, **{k: x for k, x in arguments.items() if k not in fields})
        return env, params.replace(**{k: x for k, x in arguments.items() if k in fields})

    @staticmethod
    def converted(made: Any) -> Any:
        env, params = made if isinstance(made, tuple) else (made, None)
        if isinstance(env, GymnaxWrapper):
            raise jax_suite.refuse_wrapper(env)
        return Gymnax(env, params or env.default_params) if isinstance(env, Environment) else made


class Gymnax(JaxEnv):
    """Its state is gymnax's and the observation, which some tasks draw at random."""

    render_mode = "rgb_array"

    def __init__(self, env: Any, params: Any) -> None:
        self.env, self.params = env, params
        self.max_episode_steps = int(params.max_steps_in_episode)
        observation = jax.eval_shape(lambda: self.reset(jax.random.key(0))[1])
        self.observation_space = jax_suite.box_of(observation, env.observation_space(params))
        self.action_space = jax_suite.action_space_of(env.action_space(params))

    def reset(self, key: Array) -> tuple[Any, Any]:
        observation, state = self.env.reset_env(key, self.params)
        return (state, observation), observation

    def step(self, state: Any, action: Any, key: Array) -> tuple[Any, Any, Any, Any, Any, dict]:
        state, _ = state
        observation, after, reward, done, info = self.env.step_env(key, state, action, self.params)
        # Before its version 1, `done` includes the time limit.
        longer = self.params.replace(max_steps_in_episode=self.params.max_steps_in_episode + 1)
        terminated = self.env.step_env(key, state, action, longer)[3]
        info = jax_suite.scalars_of(info, "discount")
        ends = terminated, done & ~terminated
        return (after, observation), observation, jax.numpy.sum(reward), *ends, info

    def render(self, state: Any) -> np.ndarray:
        state, observation = state
        if not hasattr(self.env, "render"):
            return jax_suite.picture_of(observation)
        import matplotlib.pyplot as plt

        figure, _ = self.env.render(jax.device_put(state), self.params)
        pixels = jax_suite.pixels_of(figure)
        plt.close(figure)
        return pixels
