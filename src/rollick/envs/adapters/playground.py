"""MuJoCo Playground's environments, which have Brax's interface."""

from collections.abc import Iterable
from typing import Any

import numpy as np
from mujoco_playground import MjxEnv, registry, wrapper

from rollick.envs.adapters import jax_suite
from rollick.envs.adapters.brax import Brax


class PlaygroundAdapter(jax_suite.JaxSuiteAdapter):
    @staticmethod
    def ids() -> Iterable[str]:
        return registry.ALL_ENVS

    @staticmethod
    def make(name: str, /, **arguments: Any) -> Any:
        # Its default, Warp, is for GPUs, and keeps contacts in one pool for all of a batch.
        return registry.load(name, config_overrides={"impl": "jax", **arguments})

    @staticmethod
    def converted(made: Any) -> Any:
        if isinstance(made, wrapper.Wrapper):
            raise jax_suite.refuse_wrapper(made)
        if not isinstance(made, MjxEnv):
            return made
        return Playground(made, made._config.episode_length, made._config.action_repeat)


class Playground(Brax):
    def render(self, state: Any) -> np.ndarray:
        return self.env.render(state)
