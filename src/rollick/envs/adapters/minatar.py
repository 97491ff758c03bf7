"""MinAtar's small games."""

import importlib

import gymnasium
from gymnasium.envs.registration import EnvSpec

from rollick.envs.adapters.base import Adapter
from rollick.envs.protocols import Info, ResetAnswer


class MinAtarAdapter(Adapter):
    @staticmethod
    def find(name: str) -> None:
        if "MinAtar/Breakout-v0" not in gymnasium.registry:
            importlib.import_module("minatar.gym").register_envs()

    def wrap(self, env: object) -> object:
        is_registered = isinstance(self.recipe, EnvSpec)
        return MinAtar(env) if is_registered and isinstance(env, gymnasium.Env) else env


class MinAtar(gymnasium.Wrapper):
    """MinAtar's sticky action outlives a reset, which would stop a seed from fixing an episode."""

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> ResetAnswer:
        self.env.get_wrapper_attr("game").last_action = 0
        return self.env.reset(seed=seed, options=options)
