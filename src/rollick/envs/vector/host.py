"""Any `VecEnv` as one batch of arrays, with the log that lets a resume restore it."""

import itertools
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
import xxhash
from gymnasium.vector import VectorEnv

from rollick.core import ACT, Frame
from rollick.envs.access import Access
from rollick.envs.options import EnvOptions
from rollick.envs.vector.base import EpisodePlan, VecEnv
from rollick.envs.vector.changes import Changes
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
SINGLE = "old actions are never sent to a single instance"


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
        self.changes = Changes(num_envs)
        self.remade = [0] * num_envs  # how many of those a resume has made again in each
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

    def access(self, access: Access) -> list[object]:
        """Get, set or call an attribute of every environment, and give each one's answer."""
        answers = self.vec_env.access([[access]] * self.num_envs)
        if access.kind != "get":
            self.changes.note(access, self.logs)
            self.is_unused = False
        return [answer for (answer,) in answers]

    def _note(self, steps: list[Step]) -> None:
        self.latest, self.is_unused = steps, False
        for index, step in enumerate(steps):
            self.steps += step.valid
            if step.seeding is not None:
                self.seedings[index] = step.seeding
                self.changes.marks[index].clear()
                if not self.why_not_restorable:
                    self.logs[index], self.checks[index] = [], {"0": _fingerprint([step])}

    def snapshot(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Give plain data and arrays, from which `restore` can bring the environments back."""
        logs = {str(index): np.array(log) for index, log in enumerate(self.logs) if log is not None}
        facts = {"seedings": self.seedings, "fingerprint": _fingerprint(self.latest)}
        changes = {"changes": self.changes.facts()} if self.changes.made else {}
        return facts | {"checks": self.checks, **changes}, logs

    def restore(self, facts: dict[str, Any], logs: dict[str, np.ndarray]) -> str | None:
        """Play the logged actions again, and return the reason if that ends somewhere else.

        Each of the callbacks' changes is made again once, even where the actions cannot be.
        """
        self.seedings, self.is_unused = list(facts["seedings"]), False
        self.changes = Changes(self.num_envs, facts.get("changes"))
        self.remade, reason = [0] * self.num_envs, self.why_not_restorable
        if reason == SINGLE and any(change.kind == "call" for change in self.changes.made):
            self.changes.made = [change for change in self.changes.made if change.kind == "set"]
            reason += ", nor are callbacks' calls"
        if not reason and len(logs) < self.num_envs:
            reason = (
                f"the checkpoint lacks its actions, as after {LONGEST_LOG:,} with no seeded reset"
            )
        if not (reason or self._repeats(facts, [logs[str(x)] for x in range(self.num_envs)])):
            reason = DIFFERS
        self._remake_changes(LONGEST_LOG)
        return reason

    def _repeats(self, facts: dict[str, Any], actions: list[np.ndarray]) -> bool:
        """Replay the logs, with a pause wherever there is something to compare or to change."""
        nothing, longest = [log[:0] for log in actions], max(map(len, actions))
        self._remake_changes(-1)
        checks = facts.get("checks")
        if not checks and self._replay(self.seedings, nothing):
            # An older checkpoint has no checks, so two resets are compared with each other.
            checks = [{"0": _fingerprint([step])} for step in self.latest]
        pauses = {0, longest, *(mark for marks in self.changes.marks for mark in marks)}
        pauses |= {int(count) for expected in checks or () for count in expected}
        for start, stop in itertools.pairwise([0, *sorted(pauses)]):
            seedings = [None] * self.num_envs if stop else self.seedings
            if not (checks and self._replay(seedings, [log[start:stop] for log in actions])):
                return False
            for expected, step in zip(checks, self.latest, strict=True):
                if expected.get(str(stop)) not in (None, _fingerprint([step])):
                    return False
            self._remake_changes(stop)
        self.logs, self.checks = [list(log) for log in actions], checks or []
        return bool(_fingerprint(self.latest) == facts["fingerprint"])

    def _replay(self, seedings: Sequence[int | None], actions: list[np.ndarray]) -> bool:
        """Return False if that fails: an action that was legal the first time need not be now."""
        self.replayed_steps += sum(map(len, actions))
        try:
            steps = self.vec_env.replay(list(zip(seedings, actions, strict=True)))
        except RunFailed:
            return False
        self.latest = [new or old for new, old in zip(steps, self.latest, strict=True)]
        return True

    def _remake_changes(self, actions: int) -> None:
        """Make those that had been made by the time of so many actions, and are still to make."""
        counts = [self.changes.count_by(index, actions) for index in range(self.num_envs)]
        due = [self.changes.made[a:b] for a, b in zip(self.remade, counts, strict=True)]
        self.remade = counts
        if any(due):
            self.vec_env.access(due)


def _fingerprint(steps: list[Step]) -> str:
    """Hash what these environments show, and the returns of their episodes so far."""
    digest = xxhash.xxh3_64(np.array([step.score for step in steps]).tobytes())
    frame = stack_frames([step.current for step in steps])
    for array in (frame.numbers, frame.categories, *frame.images, frame.mask, *frame.lists):
        digest.update(b"" if array is None else array.tobytes())
    return digest.hexdigest()
