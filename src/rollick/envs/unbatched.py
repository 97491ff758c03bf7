"""A single or a vector environment, which takes a list of actions and gives a list of answers."""

import copy
from collections.abc import Mapping
from typing import Any

import gymnasium
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from rollick.envs.protocols import ResetAnswer, StepAnswer
from rollick.envs.vector import gymnasium as vectors
from rollick.spaces.codec import mask_method


class Misshapen(Exception):
    """An answer that is in none of the forms that rollick reads."""


class SingleEnv:
    """A single environment, spoken to in lists as if it were several."""

    def __init__(self, env: gymnasium.Env) -> None:
        self.env, self.ask_mask = env, mask_method(env)

    def reset(self, seed: int | None, ended: np.ndarray | None = None) -> list[ResetAnswer]:
        return [self._check_answer(self.env.reset(seed=seed), "reset", "observation, info")]

    def step(self, actions: list[object]) -> list[StepAnswer]:
        parts = "observation, reward, terminated, truncated, info"
        answer = self._check_answer(self.env.step(*copy.deepcopy(actions)), "step", parts)
        if np.size(answer[2]) != 1 or np.size(answer[3]) != 1:
            raise Misshapen(f"terminated and truncated are {answer[2:4]}, and not one flag each.")
        return [answer]

    def _check_answer(self, answer: object, method: str, parts: str) -> tuple[Any, ...]:
        values = answer if isinstance(answer, tuple | list) else ()
        if len(values) != parts.count(",") + 1 or not isinstance(values[-1], Mapping | None):
            raise Misshapen(f"{method} did not return ({parts}), with info a dict.")
        return *values[:-1], values[-1] or {}


class BatchedEnv:
    """The sub-environments of a vector environment, spoken to in lists."""

    ask_mask = None

    def __init__(self, env: VectorEnv) -> None:
        vectors.check_vector(env)
        self.env, self.masked = env, vectors.has_masks(env)

    def reset(self, seed: int | None, ended: np.ndarray | None = None) -> list[ResetAnswer]:
        """Return nothing if the environments that have `ended` start again by themselves."""
        if ended is None:
            return vectors.reset_each(self.env, self.masked, seed=seed)
        if vectors.mode_of(self.env) is not AutoresetMode.DISABLED:
            return []
        return vectors.reset_each(self.env, self.masked, options={"reset_mask": ended})

    def step(self, actions: list[object]) -> list[StepAnswer]:
        batch = vectors.batch_of(self.env.single_action_space, actions)
        return vectors.step_each(self.env, batch, self.masked)
