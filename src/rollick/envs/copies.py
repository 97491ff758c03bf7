"""Copies of an ordinary environment, stepped one after another and reset as they end."""

import copy
import typing
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rollick import importing
from rollick.core import ACT, IDLE, Frame
from rollick.envs.reader import Protocol, Reader, Step, mask_method
from rollick.envs.teams.reader import TeamReader
from rollick.errors import RunFailed

# Seedings from here up give every copy the same seed.
SHARED = 2**40


class Backend(typing.Protocol):
    """Copies of an environment, wherever they run. Each argument has one entry for each copy."""

    def reset(self, seedings: Sequence[int]) -> list[Step]: ...

    def step(self, actions: np.ndarray) -> list[Step]: ...

    def obey(self, orders: Sequence[tuple[int, np.ndarray]]) -> list[Any]:
        """Carry out each order, with its action. Gives None for a copy that is to idle."""

    def replay(self, logs: Sequence[tuple[int, np.ndarray]]) -> list[Step]:
        """Reset with each log's seeding, take its actions, and give the last step."""


@dataclass(frozen=True)
class Plan:
    """How the copies of one job are seeded, and when they stop."""

    seed: int
    copies: int
    # A copy gets a new seed at its first reset after this many steps. That bounds the actions
    # that a resume must replay, and spares simulators whose seeded reset is slow.
    reseed_after: int = 1000
    episodes: int | None = None  # in all; a copy that has played its share goes idle
    cap: int | None = None  # on the length of an episode
    stall_steps: int | None = None  # and on a stretch of it with no reward

    def seed_for(self, copy: int, seeding: int) -> int:
        # Below 2^31, which every simulator takes.
        number = seeding if seeding >= SHARED else copy + seeding * self.copies
        sequence = np.random.SeedSequence([self.seed, number])
        return int(sequence.generate_state(1)[0] >> 1)

    def share(self, copy: int) -> float:
        return np.inf if self.episodes is None else len(range(copy, self.episodes, self.copies))


class Copy:
    def __init__(self, env: Any, index: int, protocol: Protocol, plan: Plan) -> None:
        self.env, self.index, self.protocol, self.plan = env, index, protocol, plan
        self.reader = (
            TeamReader(protocol, index, env)
            if protocol.is_team
            else Reader(protocol, index, mask_method(env))
        )
        self.reward_function = importing.load_function(protocol.options.reward_function)
        self.metrics_function = importing.load_function(protocol.options.metrics_function)
        limits = protocol.options.max_episode_steps, plan.cap
        self.limit = min(limit or np.inf for limit in limits)
        self.reuses_action = protocol.options.action_repeat > 1 or self.reward_function
        self.options, self.repeats = protocol.options, range(protocol.options.action_repeat)
        self.episodes_left = plan.share(index)
        self.seeding = self.seeded_at = 0
        self.previous: Any = None  # the observation that `reward_function` will be shown
        self.lives: int | None = None
        self.rewarded_at = 0
        self.idle: Step | None = None

    def reset(self, seeding: int) -> Step:
        frame = self.begin(seeding)
        return Step(frame, self.reader.no_reward, first_frame=frame, seeding=seeding)

    def begin(self, seeding: int | None) -> Frame:
        seed = None
        if seeding is not None:
            self.seeding, self.seeded_at = seeding, self.reader.steps
            seed = self.plan.seed_for(self.index, seeding)
        result = self.env.reset(seed=seed)
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            raise self.reader.failure("reset must return the pair (observation, info)")
        if self.reward_function:
            self.previous = copy.deepcopy(result[0])
        self.lives, self.rewarded_at = result[1].get("lives"), 0
        return self.reader.begin(*result)

    def step(self, action: Any) -> Step:
        if self.idle:
            return self.idle
        reader = self.reader
        reader.steps += 1
        reader.length += 1
        observation, reward, terminated, truncated, info = self.repeat(action)
        if self.plan.stall_steps:
            self.rewarded_at = reader.length if np.any(reward) else self.rewarded_at
            truncated = truncated or reader.length - self.rewarded_at >= self.plan.stall_steps
        truncated = truncated or reader.length >= self.limit
        live = not (terminated or truncated)
        frame = reader.frame(observation, info, live)
        lost_life = self.options.end_on_life_loss and self.lost_life(info)
        if live:
            # After a lost life the game goes on from this same frame, and so does its score.
            first_frame = frame if lost_life else None
            return Step(
                frame, reward, lost_life, False, True, first_frame, None, None, reader.score
            )
        terminated = terminated or lost_life
        if self.metrics_function:
            reader.note(self.metrics_function(self.env.unwrapped), summed=False)
        step = Step(frame, reward, terminated, truncated, True, episode=reader.episode())
        self.episodes_left -= 1
        if self.episodes_left <= 0:
            self.idle = Step(frame, reader.no_reward)
            return step
        seeding = (
            self.seeding + 1 if reader.steps - self.seeded_at >= self.plan.reseed_after else None
        )
        return step._replace(first_frame=self.begin(seeding), seeding=seeding)

    def lost_life(self, info: dict[str, Any]) -> bool:
        if "lives" not in info:
            raise self.reader.failure("--end-on-life-loss reads info['lives'], which is missing")
        before, self.lives = self.lives, info["lives"]
        return before is not None and info["lives"] < before

    def repeat(self, action: Any) -> tuple[Any, Any, bool, bool, Any]:
        """Hold one action. The reward is the one to learn from; the reader keeps the true score."""
        total = 0.0
        for _ in self.repeats:
            # An environment may write into the array that it is given.
            result = self.env.step(copy.deepcopy(action) if self.reuses_action else action)
            if not (isinstance(result, (tuple, list)) and len(result) == 5):
                raise self.reader.failure(
                    "step must return (observation, reward, terminated, truncated, info)"
                )
            observation, given, terminated, truncated, info = result
            reward = self.reader.tally(given, info)
            if self.reward_function:
                given = given if self.protocol.is_team else reward
                shaped = self.reward_function(self.previous, action, given, observation, info)
                reward = self.reader.reward(shaped, "the result of reward_function")
                self.previous = copy.deepcopy(observation)
            total += reward
            if terminated or truncated:
                break
        if self.options.reward_clip:
            total = self.reader.clipped(total)
        return observation, total, bool(terminated), bool(truncated), info

    def obey(self, ordered: tuple[int, Any]) -> Step | None:
        order, action = ordered
        if order == IDLE:
            return None
        return self.step(action) if order == ACT else self.reset(SHARED + order)

    def replay(self, log: tuple[int, np.ndarray]) -> Step:
        step = self.reset(log[0])
        for action in self.protocol.actions.decode_each(log[1]) if len(log[1]) else ():
            step = self.step(action)
        return step


class Copies:
    def __init__(self, copies: list[Copy]) -> None:
        self.copies = copies

    def reset(self, seedings: Sequence[int]) -> list[Step]:
        return self._each(Copy.reset, seedings)

    def step(self, actions: np.ndarray) -> list[Step]:
        return self._each(Copy.step, self.copies[0].protocol.actions.decode_each(actions))

    def obey(self, orders: Sequence[tuple[int, np.ndarray]]) -> list[Any]:
        numbers, rows = zip(*orders, strict=True)
        actions = self.copies[0].protocol.actions.decode_each(np.array(rows))
        return self._each(Copy.obey, list(zip(numbers, actions, strict=True)))

    def replay(self, logs: Sequence[tuple[int, np.ndarray]]) -> list[Step]:
        return self._each(Copy.replay, logs)

    def _each(self, method: Any, arguments: Sequence[Any]) -> list[Step]:
        steps = []
        for each, argument in zip(self.copies, arguments, strict=True):
            try:
                steps.append(method(each, argument))
            except RunFailed:
                raise
            except Exception as error:
                where = (
                    f"Copy {each.index} of the environment raised at its step {each.reader.steps}"
                )
                raise importing.user_failure(where, error) from error
        return steps
