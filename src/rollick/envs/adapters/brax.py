"""Brax's environments, and any others with its interface, which leaves time limits to wrappers."""

import math
from collections.abc import Iterable, Mapping

import jax
import jax.numpy as jnp
import numpy as np
from brax import envs
from brax.envs.wrappers import training
from gymnasium import spaces
from jaxtyping import Array, PyTree

from rollick.envs.adapters import jax_pictures, jax_suite
from rollick.envs.adapters.jax_suite import JaxStep
from rollick.tasks.interface import JaxEnv

EPISODE_LENGTH = 1000  # that `envs.create` gives
# What these do is rollick's job.
NEEDLESS = (
    training.AutoResetWrapper,
    training.EpisodeWrapper,
    training.EvalWrapper,
    training.VmapWrapper,
)


class BraxAdapter(jax_suite.JaxSuiteAdapter):
    @staticmethod
    def ids() -> Iterable[str]:
        return envs._envs  # no public name

    @staticmethod
    def make(name: str, /, **arguments: object) -> envs.Env:
        return envs.create(name, **arguments)

    @staticmethod
    def convert(made: object) -> object:
        if not isinstance(made, envs.Env):
            return made
        length, repeat = getattr(made, "episode_length", None), getattr(made, "action_repeat", 1)
        while isinstance(made, NEEDLESS):
            made = made.env
        inner = made
        while isinstance(inner := getattr(inner, "env", None), envs.Env):
            if isinstance(inner, NEEDLESS):
                raise jax_suite.refuse_wrapper(inner)
        return Brax(made, length or EPISODE_LENGTH, repeat)


class Brax(JaxEnv):
    render_mode, resets_slowly = "rgb_array", True

    def __init__(self, env: envs.Env, episode_length: int | None, action_repeat: int) -> None:
        self.env, self.action_repeat = env, action_repeat
        self.max_episode_steps = (
            math.ceil(episode_length / action_repeat) if episode_length else None
        )
        # Tracing a simulator takes seconds, and through jit it is done once.
        self._reset, self._step = jax.jit(env.reset), jax.jit(env.step)
        observation = jax.eval_shape(lambda: self.reset(jax.random.PRNGKey(0))[1])
        self.observation_space = jax_suite.space_of(observation)
        self.action_space = spaces.Box(-1, 1, (env.action_size,))

    def reset(self, key: Array) -> tuple[envs.State, PyTree]:
        state = self._reset(key)
        return state, _seen(state)

    def step(self, state: envs.State, action: Array, key: Array) -> JaxStep:
        def once(state: envs.State, _: None) -> tuple[envs.State, tuple[Array, Array]]:
            state = self._step(state, action)
            return state, (state.reward, state.done)

        if self.action_repeat == 1:
            state, (rewards, dones) = once(state, None)
        else:
            state, (rewards, dones) = jax.lax.scan(once, state, length=self.action_repeat)
        done = jnp.any(dones != 0)
        # A simulation that has blown up ends the episode, with NaN in all that it reports.
        observation, reward = jax.tree.map(
            lambda x: jnp.where(done & ~jnp.isfinite(x), 0, x), (_seen(state), jnp.sum(rewards))
        )
        return state, observation, reward, done, False, jax_suite.scalars_of(state.metrics)

    def render(self, state: envs.State) -> np.ndarray:
        if not hasattr(self.env, "render"):
            return jax_pictures.picture_of(state.obs)
        return self.env.render([state.pipeline_state])[0]


def _seen(state: envs.State) -> PyTree:
    """Leave out any privileged state, which is not there when the policy is used."""
    if not isinstance(state.obs, Mapping):
        return state.obs
    return {name: x for name, x in state.obs.items() if not name.startswith("privileged")}
