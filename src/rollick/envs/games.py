"""Atari through ale-py, and MinAtar: registering their ids, and their standard handling."""

import importlib
import importlib.util
import re
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from rollick.errors import Refused, missing_extra

# Mnih et al. 2015. They are ordinary settings, so a flag overrides any of them.
ATARI_OPTIONS = {
    "greyscale": True,
    "image_size": (84, 84),
    "frame_stack": 4,
    "reward_clip": 1,
    "end_on_life_loss": True,
}
# A greedy Breakout player may never press fire.
ATARI_EVALUATION: dict[str, Any] = {"epsilon": 0.01, "stall_steps": 2000}
FRAME_SKIP, MOST_NO_OPS = 4, 30


# Packages that register these ids when they are imported.
PLAIN_IMPORTS = {
    "minigrid": "MiniGrid-|BabyAI-",
    "gymnasium_robotics": "Fetch|Hand|Adroit|(Point|Ant)Maze",
}


def register(name: str) -> None:
    """Import the package that this id belongs to, if it is one of these."""
    if name.lower().startswith("minatar/"):
        if importlib.util.find_spec("minatar") is None:
            raise Refused(f"{name} needs the MinAtar package. Install it with: pip install minatar")
        if "MinAtar/Breakout-v0" not in gymnasium.registry:
            importlib.import_module("minatar.gym").register_envs()
    elif re.match(r"ALE/|.*NoFrameskip-v", name, re.IGNORECASE):
        if importlib.util.find_spec("ale_py") is None:
            raise missing_extra(name, "atari")
        ale = importlib.import_module("ale_py")
        ale.ALEInterface.setLoggerMode(ale.LoggerMode.Error)
    for package, ids in PLAIN_IMPORTS.items():
        if re.match(ids, name) and importlib.util.find_spec(package):
            importlib.import_module(package)


def is_atari(recipe: Any, arguments: Any) -> bool:
    """Whether it is a game as its id gives it. Choosing the frames or observations opts out."""
    opted_out = {"frameskip", "obs_type", "continuous"} & arguments.keys()
    return _comes_from(recipe, "ale_py") and not opted_out


def standard(env: gymnasium.Env, spec: EnvSpec, arguments: Any) -> gymnasium.Env:
    if is_atari(spec, arguments):
        return Atari(env)
    return MinAtar(env) if _comes_from(spec, "minatar") else env


def _comes_from(recipe: Any, package: str) -> bool:
    return isinstance(recipe, EnvSpec) and str(recipe.entry_point).startswith(package)


class Atari(gymnasium.Wrapper):
    """Random no-ops at the start, and four frames a step, of which the last two are merged.

    The observation is still the game's own screen: the policy does the shrinking, so that it also
    plays on `gymnasium.make`'s version. Gymnasium's AtariPreprocessing would fetch every frame.
    """

    def __init__(self, env: gymnasium.Env) -> None:
        super().__init__(env)
        game: Any = env.unwrapped
        self.ale = game.ale
        self.moves = game._action_set
        limit = game.ale.getInt("max_num_frames_per_episode")
        self.max_episode_steps = limit // FRAME_SKIP or None

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        self.env.reset(seed=seed, options=options)
        for _ in range(self.np_random.integers(MOST_NO_OPS + 1)):
            self.ale.act(0)
        return self.ale.getScreenRGB(), {"lives": self.ale.lives()}

    def step(self, action: Any) -> Any:
        ale, move = self.ale, self.moves[action]
        reward = sum(ale.act(move) for _ in range(FRAME_SKIP - 1))
        earlier = ale.getScreenRGB()
        reward += ale.act(move)
        # Many games draw a sprite on every other frame only.
        screen = np.maximum(earlier, ale.getScreenRGB(), out=earlier)
        ends = ale.game_over(with_truncation=False), ale.game_truncated()
        return screen, reward, *ends, {"lives": ale.lives()}


class MinAtar(gymnasium.Wrapper):
    """MinAtar's sticky action outlives a reset, which would stop a seed from fixing an episode."""

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        game: Any = self.env.unwrapped
        game.game.last_action = 0
        return self.env.reset(seed=seed, options=options)
