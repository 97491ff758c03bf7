"""Jumanji's environments. One of several agents is driven as one, on the sum of their rewards."""

import math
from collections.abc import Iterable

import jax
import jax.numpy as jnp
import jumanji
import numpy as np
from gymnasium import spaces
from jaxtyping import Array, PyTree
from jumanji import specs
from jumanji.types import TimeStep
from jumanji.viewer import MatplotlibViewer
from jumanji.wrappers import AutoResetWrapper, VmapAutoResetWrapper, VmapWrapper

from rollick.envs.adapters import jax_pictures, jax_suite
from rollick.envs.adapters.jax_suite import JaxStep
from rollick.errors import Refused
from rollick.spaces.observations import MASK
from rollick.tasks.interface import JaxEnv


class JumanjiAdapter(jax_suite.JaxSuiteAdapter):
    @staticmethod
    def ids() -> Iterable[str]:
        return jumanji.registered_environments()

    @staticmethod
    def make(name: str, /, **arguments: object) -> jumanji.Environment:
        return jumanji.make(name, **arguments)

    @staticmethod
    def convert(made: object) -> object:
        if not isinstance(made, jumanji.Environment):
            return made
        for layer in jax_suite.layers_of(made):
            if isinstance(layer, AutoResetWrapper | VmapWrapper | VmapAutoResetWrapper):
                raise jax_suite.refuse_wrapper(layer)
        return Jumanji(made)


class Jumanji(JaxEnv):
    """Where the mask is over combinations, such as a row and a column, they are one choice."""

    render_mode, keeps_own_time = "rgb_array", True

    def __init__(self, env: jumanji.Environment) -> None:
        self.env, self.longer = env, jax_suite.extend_limits(env, ["time_limit"])
        limit = getattr(env, "time_limit", None)
        self.max_episode_steps = limit if isinstance(limit, int) else None
        if not isinstance(env.action_spec, specs.Array):
            raise Refused(
                f"The action of {type(env).__name__} has named parts. Make it one array, such as a "
                "MultiDiscreteArray."
            )
        self.action_space = specs.jumanji_specs_to_gym_spaces(env.action_spec)
        sizes = tuple(np.ravel(getattr(self.action_space, "nvec", ())).tolist())
        mask, shape = getattr(env.observation_spec, MASK, None), env.action_spec.shape
        self.combined = sizes if len(sizes) > 1 and mask and mask.shape == sizes else None
        if self.combined:
            self.action_space = spaces.Discrete(math.prod(sizes))
        elif mask and mask.shape[:-1] == shape and isinstance(self.action_space, spaces.Box):
            # The mask has the true number of options. MultiCVRP's bounds allow one that is no node.
            options = np.full(shape, mask.shape[-1])
            self.action_space = (
                spaces.MultiDiscrete(options) if shape else spaces.Discrete(int(options))
            )
        observation = jax.eval_shape(lambda: self.reset(jax.random.PRNGKey(0))[1])
        self.observation_space = _space_of(observation, env.observation_spec)

    def reset(self, key: Array) -> tuple[PyTree, PyTree]:
        state, timestep = self.env.reset(key)
        return state, self._observation(timestep)

    def step(self, state: PyTree, action: PyTree, key: Array) -> JaxStep:
        action = jnp.stack(jnp.unravel_index(action, self.combined)) if self.combined else action
        action = jnp.asarray(action, self.env.action_spec.dtype)
        after, timestep = self.env.step(state, action)
        later = self.longer.step(state, action)[1] if hasattr(self.env, "time_limit") else timestep
        terminated = timestep.last() & later.last() & (later.discount == 0).all()
        ends = terminated, timestep.last() & ~terminated
        info = jax_suite.scalars_of(timestep.extras)
        return after, self._observation(timestep), timestep.reward.sum(), *ends, info

    def _observation(self, timestep: TimeStep) -> PyTree:
        observation = _by_name(timestep.observation, self.env.observation_spec)
        if isinstance(observation, dict) and MASK in observation:
            mask = observation[MASK].astype(bool)
            mask = mask.ravel() if self.combined else mask
            # A snake that is trapped still has to move.
            observation[MASK] = (mask | ~mask.any(-1, keepdims=True)).ravel()
        return observation

    def render(self, state: PyTree) -> np.ndarray:
        task = self.env.unwrapped
        viewer = next((x for x in vars(task).values() if isinstance(x, MatplotlibViewer)), None)
        if viewer is None:
            if not isinstance(picture := task.render(jax.device_put(state)), np.ndarray):
                raise Refused(f"The render of {type(task).__name__} must return an array.")
            return picture[..., :3]
        viewer._display = jax_pictures.pixels_of  # only its constructor has a say in that
        viewer.figure_size = 5, 5
        return viewer.render(jax.device_put(state))


def _parts(spec: specs.Spec) -> dict[str, specs.Spec]:
    return {name: part for name, part in vars(spec).items() if isinstance(part, specs.Spec)}


def _by_name(observation: PyTree, spec: specs.Spec) -> PyTree:
    if isinstance(spec, specs.Array):
        return observation
    parts = jax_suite.as_plain(observation)
    return {name: _by_name(parts[name], x) for name, x in _parts(spec).items()}


def _space_of(observation: PyTree, spec: specs.Spec) -> spaces.Space:
    """Give its space. Integers are numbers, as most are counts and many leave their range."""
    if isinstance(spec, specs.Array):
        return jax_suite.box_of(observation, specs.jumanji_specs_to_gym_spaces(spec))
    parts = {name: _space_of(observation[name], x) for name, x in _parts(spec).items()}
    if MASK in parts:
        parts[MASK] = spaces.MultiBinary(observation[MASK].size)
    return spaces.Dict(parts)
