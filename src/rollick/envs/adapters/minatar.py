"""MinAtar's small games."""

import importlib
from typing import Any

import gymnasium
from gymnasium.envs.registration import EnvSpec

from rollick.envs.adapters.base import Adapter


class MinAtarAdapter(Adapter):
    @staticmethod
    def find(name: str) -> None:
        if "MinAtar/Breakout-v0" not in gymnasium.registry:
            importlib.import_module("minatar.gym").register_envs()

    def wrapped(self, env: Any) -> Any:
        return MinAtar(env) if isinstance(self.recipe, EnvSpec) else env


class MinAtar(gymnasium.Wrapper):
    """MinAtar's sticky action outlives a reset, which would stop a seed from fixing an episode."""

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        game: Any = self.env.unwrapped
        game.game.last_action = 0
        return self.env.reset(seed=seed, options=options)
