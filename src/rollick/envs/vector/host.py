"""Any `VecEnv` as one batch of arrays, with the log that lets a resume restore it."""

from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
import xxhash
from gymnasium.vector import VectorEnv

from rollick.core import ACT, Frame
from rollick.envs.options import EnvOptions
from rollick.envs.vector.base import EpisodePlan, VecEnv
from rollick.envs.vector.gymnasium import GymnasiumVecEnv
from rollick.envs.vector.monitor import Step
from rollick.envs.vector.serial import SerialVecEnv, SubEnv
from rollick.envs.vector.stacking import stack_frames
from rollick.errors import RunFailed
from rollick.spaces.codec import SpaceCodec

# An environment that takes more steps than this without a seeded reset cannot be restored.
LONGEST_LOG = 100_000
# A resume compares where each environment is after this many of its logged actions, before it sends
# the rest. So a machine whose sensors do not repeat gets no old action, or only a few.
CHECKED_STEPS = 0, 4, 32
DIFFERS = "the environment did not repeat itself when given the same seed and actions"


def in_process(
    envs: Sequence[gymnasium.Env | VectorEnv],
    codec: SpaceCodec,
    options: EnvOptions,
    plan: EpisodePlan,
) -> SerialVecEnv | GymnasiumVecEnv:
    if isinstance(envs[0], VectorEnv):
        return GymnasiumVecEnv(envs[0], codec, options, plan)
    return SerialVecEnv(
        [SubEnv(env, index, codec, options, plan) for index, env in enumerate(envs)]
    )


class HostEnv:
    def __init__(self, vec_env: VecEnv, num_envs: int) -> None:
        self.vec_env, self.num_envs = vec_env, num_envs
        self.steps = 0  # that it has taken, over all environments
        self.replayed_steps = 0  # and those that were taken in order to be repeated
        self.why_not_restorable: str | None = "its actions were not logged"
        self.seedings = [-1] * num_envs
        # Each one's actions since its last seeded reset, or None if they are not being kept.
        self.logs: list[list[np.ndarray] | None] = [None] * num_envs
        # Each one's fingerprint at the `CHECKED_STEPS` of its log.
        self.checks: list[dict[str, str]] = [{} for _ in range(num_envs)]
        self.latest: list[Step] = []
        self.reset()
        self.is_unused = True  # the episodes of that first reset are still there to be played

    def keep_logs(self) -> None:
        """Log the actions from the first reset on, so that a resume can restore the episodes."""
        self.why_not_restorable = None
        self._note(self.latest)
        self.is_unused = True

    @property
    def frame(self) -> Frame:
        """Stack what each environment has to act on."""
        return stack_frames([step.current for step in self.latest])

    def reset(self) -> Frame:
        """Start a new episode in every environment, each with a seed that it has not had."""
        self._note(self.vec_env.reset([seeding + 1 for seeding in self.seedings]))
        return self.frame

    def step(self, actions: np.ndarray, orders: list[int] | None = None) -> list[Step]:
        steps: list[Step] = self.vec_env.step(actions, orders)
        if orders is not None:
            pairs = zip(steps, self.latest, strict=True)
            steps = [new or Step(old.current, score=old.score) for new, old in pairs]
        for index, log in enumerate(self.logs):
            if log is not None and (orders is None or orders[index] == ACT):
                log.append(actions[index])
                if len(log) > LONGEST_LOG:
                    self.logs[index] = None
                elif len(log) in CHECKED_STEPS:
                    self.checks[index][str(len(log))] = _fingerprint([steps[index]])
        self._note(steps)
        return steps

    def _note(self, steps: list[Step]) -> None:
        self.latest, self.is_unused = steps, False
        for index, step in enumerate(steps):
            self.steps += step.valid
            if step.seeding is not None:
                self.seedings[index] = step.seeding
                if not self.why_not_restorable:
                    self.logs[index], self.checks[index] = [], {"0": _fingerprint([step])}

    def snapshot(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Give plain data and arrays, from which `restore` can bring the environments back."""
        logs = {str(index): np.array(log) for index, log in enumerate(self.logs) if log is not None}
        facts = {"seedings": self.seedings, "fingerprint": _fingerprint(self.latest)}
        return facts | {"checks": self.checks}, logs

    def restore(self, facts: dict[str, Any], logs: dict[str, np.ndarray]) -> str | None:
        """Play the logged actions again, and return the reason if that ends somewhere else."""
        self.seedings, self.is_unused = list(facts["seedings"]), False
        if self.why_not_restorable:
            return self.why_not_restorable
        if len(logs) < self.num_envs:
            return (
                f"the checkpoint lacks its actions, as after {LONGEST_LOG:,} with no seeded reset"
            )
        actions = [logs[str(index)] for index in range(self.num_envs)]
        try:
            checks = facts.get("checks") or self._starts_that_repeat(actions)
            if not self._passes(checks, actions):
                return DIFFERS
            self.latest = self._replay(actions)
        except RunFailed:
            # An action that was legal the first time need not be legal now.
            return DIFFERS
        self.logs, self.checks = [list(log) for log in actions], checks
        return None if _fingerprint(self.latest) == facts["fingerprint"] else DIFFERS

    def _starts_that_repeat(self, actions: list[np.ndarray]) -> list[dict[str, str]]:
        """An older checkpoint has no checks, so two resets are compared with each other."""
        return [{"0": _fingerprint([x])} for x in self._replay([log[:0] for log in actions])]

    def _passes(self, checks: list[dict[str, str]], actions: list[np.ndarray]) -> bool:
        for count in sorted({int(count) for expected in checks for count in expected}):
            steps = self._replay([log[:count] for log in actions])
            for expected, step in zip(checks, steps, strict=True):
                if expected.get(str(count)) not in (None, _fingerprint([step])):
                    return False
        return True

    def _replay(self, actions: list[np.ndarray]) -> list[Step]:
        self.replayed_steps += sum(map(len, actions))
        return self.vec_env.replay(list(zip(self.seedings, actions, strict=True)))


def _fingerprint(steps: list[Step]) -> str:
    """Hash what these environments show, and the returns of their episodes so far."""
    digest = xxhash.xxh3_64(np.array([step.score for step in steps]).tobytes())
    frame = stack_frames([step.current for step in steps])
    for array in (frame.numbers, frame.categories, *frame.images, frame.mask, *frame.lists):
        digest.update(b"" if array is None else array.tobytes())
    return digest.hexdigest()
