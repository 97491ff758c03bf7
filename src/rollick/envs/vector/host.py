"""Any `VecEnv` as one batch of arrays, with the log that lets a resume restore it."""

from typing import Any

import numpy as np
import xxhash
from gymnasium.vector import VectorEnv

from rollick.core import ACT, Frame
from rollick.envs.options import EnvOptions
from rollick.envs.vector.base import EpisodePlan, VecEnv
from rollick.envs.vector.gymnasium import GymnasiumVecEnv
from rollick.envs.vector.monitor import Step
from rollick.envs.vector.serial import SerialVecEnv, SubEnv
from rollick.envs.vector.stacking import stacked
from rollick.errors import RunFailed
from rollick.spaces.codec import SpaceCodec

# An environment that takes more steps than this without a seeded reset cannot be restored.
LONGEST_LOG = 100_000


def in_process(
    envs: list[Any], codec: SpaceCodec, options: EnvOptions, plan: EpisodePlan
) -> VecEnv:
    if isinstance(envs[0], VectorEnv):
        return GymnasiumVecEnv(envs[0], codec, options, plan)
    return SerialVecEnv(
        [SubEnv(env, index, codec, options, plan) for index, env in enumerate(envs)]
    )


class HostEnv:
    def __init__(self, vec_env: VecEnv, num_envs: int, repeatable: bool = False) -> None:
        self.vec_env, self.num_envs, self.repeatable = vec_env, num_envs, repeatable
        self.seedings = [-1] * num_envs
        # Each one's actions since its last seeded reset, or None if they are not being kept.
        self.logs: list[list[np.ndarray] | None] = [None] * num_envs
        self.latest: list[Step] = []
        self.reset()
        self.is_unused = True  # the episodes of that first reset are still there to be played

    @property
    def frame(self) -> Frame:
        """What each environment has to act on."""
        return stacked([step.current for step in self.latest])

    def reset(self) -> Frame:
        """Start a new episode in every environment, each with a seed that it has not had."""
        self._note(self.vec_env.reset([seeding + 1 for seeding in self.seedings]))
        return self.frame

    def step(self, actions: np.ndarray, orders: list[int] | None = None) -> list[Step]:
        steps: list[Any] = self.vec_env.step(actions, orders)
        if orders is not None:
            pairs = zip(steps, self.latest, strict=True)
            steps = [new or Step(old.current, score=old.score) for new, old in pairs]
        for index, log in enumerate(self.logs):
            if log is not None and (orders is None or orders[index] == ACT):
                log.append(actions[index])
                if len(log) > LONGEST_LOG:
                    self.logs[index] = None
        self._note(steps)
        return steps

    def _note(self, steps: list[Step]) -> None:
        self.latest, self.is_unused = steps, False
        for index, step in enumerate(steps):
            if step.seeding is not None:
                self.seedings[index] = step.seeding
                self.logs[index] = [] if self.repeatable else None

    def snapshot(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Plain data and arrays, from which `restore` can bring the environments back."""
        logs = {str(index): np.array(log) for index, log in enumerate(self.logs) if log is not None}
        return {"seedings": self.seedings, "fingerprint": self._fingerprint()}, logs

    def restore(self, facts: dict[str, Any], logs: dict[str, np.ndarray]) -> str | None:
        """Play the logged actions again. Gives the reason if that ends somewhere else."""
        self.seedings, self.is_unused = list(facts["seedings"]), False
        if not self.repeatable:
            return "the environment is marked nondeterministic"
        if len(logs) < self.num_envs:
            return f"the environment went over {LONGEST_LOG:,} steps without a seeded reset"
        actions = [logs[str(index)] for index in range(self.num_envs)]
        differs = "the environment did not repeat itself when given the same seed and actions"
        try:
            self.latest = self.vec_env.replay(list(zip(self.seedings, actions, strict=True)))
        except RunFailed:
            # An action that was legal the first time need not be legal now.
            return differs
        self.logs = [list(log) for log in actions]
        return None if self._fingerprint() == facts["fingerprint"] else differs

    def _fingerprint(self) -> str:
        digest = xxhash.xxh3_64(np.array([step.score for step in self.latest]).tobytes())
        frame = self.frame
        for array in (frame.numbers, frame.categories, *frame.images, frame.mask, *frame.lists):
            digest.update(b"" if array is None else array.tobytes())
        return digest.hexdigest()
