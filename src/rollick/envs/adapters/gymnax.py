"""gymnax's environments. Before its version 1, one flag `done` stands for both kinds of end."""

import dataclasses
from collections.abc import Iterable

import gymnax
import jax
import jax.numpy as jnp
import numpy as np
from gymnax.environments.environment import Environment, EnvParams, EnvState
from jaxtyping import Array, PyTree

from rollick.envs.adapters import jax_pictures, jax_suite
from rollick.envs.adapters.jax_suite import JaxStep
from rollick.tasks.interface import JaxEnv
from rollick.tasks.plane import select_tree

LIMIT = "max_steps_in_episode"
TELLS_ENDS_APART = hasattr(Environment, "is_truncated")


class GymnaxAdapter(jax_suite.JaxSuiteAdapter):
    @staticmethod
    def ids() -> Iterable[str]:
        return gymnax.registered_envs

    @staticmethod
    def make(name: str, /, **arguments: object) -> tuple[Environment, EnvParams]:
        """An argument is a field of its parameters, or else for its constructor."""
        fields = {field.name for field in dataclasses.fields(gymnax.make(name)[1])}
        env, params = gymnax.make(name, **{k: x for k, x in arguments.items() if k not in fields})
        return env, params.replace(**{k: x for k, x in arguments.items() if k in fields})

    @staticmethod
    def convert(made: object) -> object:
        env, params = made if isinstance(made, tuple) else (made, None)
        if not jax_suite.is_or_wraps(env, Environment):
            return made
        return Gymnax(env, env.default_params if params is None else params)


class GymnaxWithoutReset(Environment):
    """Its step is gymnax's, without the reset at an episode's end."""

    def reset(self, key: Array, params: EnvParams | None = None) -> tuple[PyTree, EnvState]:
        return self.reset_env(key, self.default_params if params is None else params)

    def step(
        self, key: Array, state: EnvState, action: PyTree, params: EnvParams | None = None
    ) -> tuple[PyTree, ...]:
        params = self.default_params if params is None else params
        observation, state, reward, done, info = self.step_env(key, state, action, params)
        if not TELLS_ENDS_APART:
            return observation, state, reward, done, info
        truncated = self.is_truncated(state, params)
        ends = {"terminated": done, "truncated": truncated, "final_observation": observation}
        return observation, state, reward, done, truncated, {**info, **ends}


class Gymnax(JaxEnv):
    """Its state is gymnax's and the observation, which some tasks draw at random."""

    render_mode = "rgb_array"

    def __init__(self, env: Environment, params: EnvParams) -> None:
        self.env, self.params = jax_suite.without_auto_reset(env, GymnaxWithoutReset), params
        self.may_reset_itself = jax_suite.has_own_step(env, Environment)
        observation = jax_suite.trace_reset(self.reset, env)[1]
        self.observation_space = jax_suite.space_of(observation, env.observation_space(params))
        self.action_space = jax_suite.action_space_of(env.action_space(params))
        limit = int(getattr(params, LIMIT, 0))
        # 1 is only the default of gymnax's base class, which a task need not read.
        self.max_episode_steps = limit if limit > 1 else None
        self.keeps_own_time = TELLS_ENDS_APART or limit <= 1 or self._reads_its_limit()

    def _reads_its_limit(self) -> bool:
        def is_cut_at_once(key: Array) -> Array:
            state, action = self.reset(key)[0][0], jax_suite.any_action(self.action_space)
            ends = [self._step(state, action, key, x)[3] for x in (0, self.max_episode_steps)]
            return ends[0] & ~ends[1]

        try:
            return bool(jax.jit(is_cut_at_once)(jax.random.PRNGKey(0)))
        except (ArithmeticError, LookupError, TypeError, ValueError):
            # Only a task that reads its limit can fail for a limit of 0.
            return True

    def reset(self, key: Array) -> tuple[PyTree, PyTree]:
        observation, state = self.env.reset(key, self.params)
        observation = jax_suite.as_plain(observation)
        return (state, observation), observation

    def step(self, state: PyTree, action: PyTree, key: Array) -> JaxStep:
        observation, after, reward, done, truncated, info = self._step(state[0], action, key)
        terminated = done
        if hasattr(self.params, LIMIT):
            # A task that was written before version 1 counts its time limit in `done`.
            later = self._step(state[0], action, key, getattr(self.params, LIMIT) + 1)
            terminated = done & later[3]
            if self.may_reset_itself:
                observation = select_tree(done | truncated, later[0], observation)
        ends = terminated, truncated | (done & ~terminated)
        info = jax_suite.scalars_of(
            info, "discount", "terminated", "truncated", "final_observation"
        )
        return (after, observation), observation, jnp.sum(reward), *ends, info

    def _step(self, state: EnvState, action: PyTree, key: Array, limit: int | None = None) -> tuple:
        """Step with another time limit, if one is given, and answer as version 1 does."""
        params = self.params if limit is None else self.params.replace(**{LIMIT: limit})
        observation, after, reward, *ends, info = self.env.step(key, state, action, params)
        if len(ends) == 1:
            # Version 1 has a wrapper that merges the two flags, and keeps them in info.
            ends = [info.get("terminated", ends[0]), info.get("truncated", False)]
        flags = (jnp.asarray(flag, bool).reshape(()) for flag in ends)
        return jax_suite.as_plain(observation), after, reward, *flags, info

    def render(self, state: PyTree) -> np.ndarray:
        state, observation = state
        if not hasattr(self.env, "render"):
            return jax_pictures.picture_of(observation)
        import matplotlib.pyplot as plt

        figure, _ = self.env.render(jax.device_put(jax_suite.inner_state(state)), self.params)
        pixels = jax_pictures.pixels_of(figure)
        plt.close(figure)
        return pixels
