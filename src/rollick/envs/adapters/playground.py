"""MuJoCo Playground's environments, which have Brax's interface."""

from collections.abc import Iterable

import numpy as np
from mujoco_playground import MjxEnv, State, registry, wrapper

from rollick.envs.adapters import jax_suite
from rollick.envs.adapters.brax import NEEDLESS, Brax

RESETTING_OR_BATCHING = (
    *NEEDLESS,
    wrapper.BraxAutoResetWrapper,
    wrapper.BraxDomainRandomizationVmapWrapper,
)


class PlaygroundAdapter(jax_suite.JaxSuiteAdapter):
    @staticmethod
    def ids() -> Iterable[str]:
        return registry.ALL_ENVS

    @staticmethod
    def make(name: str, /, **arguments: object) -> MjxEnv:
        # Its default, Warp, is for GPUs, and keeps contacts in one pool for all of a batch.
        return registry.load(name, config_overrides={"impl": "jax", **arguments})

    @staticmethod
    def convert(made: object) -> object:
        if not isinstance(made, MjxEnv):
            return made
        for layer in jax_suite.layers_of(made, "env"):
            if isinstance(layer, RESETTING_OR_BATCHING):
                raise jax_suite.refuse_wrapper(layer)
        config = made.unwrapped._config
        return Playground(made, config.get("episode_length"), config.get("action_repeat", 1))


class Playground(Brax):
    def render(self, state: State) -> np.ndarray:
        return self.env.render(state)
