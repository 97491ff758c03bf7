"""Atari through ale-py, with its standard handling."""

import importlib
import importlib.util
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec

from rollick.envs.adapters.base import Adapter
from rollick.envs.adapters.conventions import limit_of
from rollick.envs.protocols import Info, ResetAnswer, StepAnswer

FRAME_SKIP, MOST_NO_OPS = 4, 30


class AtariAdapter(Adapter):
    @staticmethod
    def find(name: str) -> None:
        ale = importlib.import_module("ale_py")
        ale.ALEInterface.setLoggerMode(ale.LoggerMode.Error)

    @property
    def is_standard(self) -> bool:
        """Return True for a game as its id gives it. Choosing frames or observations opts out."""
        opted_out = {"frameskip", "obs_type", "continuous"} & self.arguments.keys()
        return isinstance(self.recipe, EnvSpec) and not opted_out

    @property
    def hidden_arguments(self) -> dict[str, object]:
        return {"frameskip": 1} if self.is_standard else {}

    @property
    def defaults(self) -> dict[str, object]:
        """Follow Mnih et al. 2015. These are ordinary settings, so a flag overrides any."""
        images: dict[str, object] = {"greyscale": True, "image_size": (84, 84), "frame_stack": 4}
        return images | {"reward_clip": 1, "end_on_life_loss": True} if self.is_standard else {}

    @property
    def evaluation_defaults(self) -> dict[str, object]:
        """A greedy Breakout player may never press fire."""
        return {"epsilon": 0.01, "stall_steps": 2000} if self.is_standard else {}

    def presets(self, usual: list[str]) -> list[str]:
        """What suits the screen does not suit the game's memory."""
        return [usual[-1], "atari"] if self.is_standard else []

    def wrap(self, env: object) -> object:
        return Atari(env) if self.is_standard and isinstance(env, gymnasium.Env) else env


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
        # Stepping the emulator goes past Gymnasium's TimeLimit, so its work is done here.
        self.limit, self.steps = limit_of(env), 0
        self.max_episode_steps = self.limit or limit // FRAME_SKIP or None

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> ResetAnswer:
        self.env.reset(seed=seed, options=options)
        self.steps = 0
        for _ in range(self.np_random.integers(MOST_NO_OPS + 1)):
            self.ale.act(0)
        return self.ale.getScreenRGB(), {"lives": self.ale.lives()}

    def step(self, action: int) -> StepAnswer:
        ale, move = self.ale, self.moves[action]
        reward = sum(ale.act(move) for _ in range(FRAME_SKIP - 1))
        earlier = ale.getScreenRGB()
        reward += ale.act(move)
        # Many games draw a sprite on every other frame only.
        screen = np.maximum(earlier, ale.getScreenRGB(), out=earlier)
        self.steps += 1
        is_cut = ale.game_truncated() or self.steps == self.limit
        ends = ale.game_over(with_truncation=False), is_cut
        return screen, reward, *ends, {"lives": ale.lives()}
