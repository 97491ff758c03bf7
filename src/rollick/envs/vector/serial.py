"""Ordinary environments, stepped one after another and reset as they end."""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from rollick import importing
from rollick.core import ACT, IDLE, Episode, Frame
from rollick.envs.access import Access, carry_out
from rollick.envs.episodes import FAULT
from rollick.envs.options import EnvOptions
from rollick.envs.protocols import AgentId, Info
from rollick.envs.vector.base import SHARED, EpisodePlan
from rollick.envs.vector.faults import Faults
from rollick.envs.vector.monitor import Monitor, Reward, Step
from rollick.envs.vector.team_monitor import TeamMonitor
from rollick.spaces.codec import SpaceCodec, mask_method
from rollick.spaces.observations import MASK

T = TypeVar("T")
Answer = TypeVar("Answer")


class SubEnv:
    def __init__(
        self, env: Any, index: int, codec: SpaceCodec, options: EnvOptions, plan: EpisodePlan
    ) -> None:
        self.env, self.index, self.codec, self.plan = env, index, codec, plan
        self.monitor = (
            TeamMonitor(codec, options, index, env)
            if codec.is_team
            else Monitor(codec, options, index, mask_method(env))
        )
        self.monitor.is_training = plan.is_endless
        if index == 0 and plan.is_endless:
            self.monitor.watch_fractions(env.observation_space)
        self.reward_function = importing.load_function(options.reward_function)
        self.metrics_function = importing.load_function(options.metrics_function)
        limits = options.max_episode_steps, plan.cap
        self.limit = min(limit or np.inf for limit in limits)
        self.reuses_action = options.action_repeat > 1 or self.reward_function
        self.options, self.repeats = options, range(options.action_repeat)
        self.episodes_left = plan.share(index)
        self.seeding = self.seeded_at = 0
        self.previous: object = None  # the observation that `reward_function` will be shown
        self.lives: int | None = None
        self.rewarded_at = 0
        self.idle: Step | None = None
        self.masked_agents: set[AgentId] = set()  # of a team
        self.faults = Faults(options.max_faults)

    @property
    def where_it_raised(self) -> str:
        return f"Copy {self.index} of the environment raised at its step {self.monitor.steps}"

    def reset(self, seeding: int) -> Step:
        frame = self.begin(seeding)
        return Step(frame, self.monitor.no_reward, first_frame=frame, seeding=seeding)

    def begin(self, seeding: int | None) -> Frame:
        seed = None
        if seeding is not None:
            self.seeding, self.seeded_at = seeding, self.monitor.steps
            seed = self.plan.seed_for(self.index, seeding)
        result = self.env.reset(seed=seed)
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Mapping)):
            raise self.monitor.failure("reset must return the pair (observation, info)")
        if self.reward_function:
            self.previous = copy.deepcopy(result[0])
        self.lives, self.rewarded_at = result[1].get("lives"), 0
        if self.codec.is_team:
            self.masked_agents.update(result[1][MASK])
        return self.monitor.begin(*result)

    def step(self, action: object) -> Step:
        if self.idle:
            return self.idle
        monitor = self.monitor
        monitor.steps += 1
        monitor.length += 1
        answer = self.repeat(action)
        if isinstance(answer, Exception):
            return self.after_fault(answer)
        observation, reward, terminated, truncated, info = answer
        if self.plan.stall_steps:
            self.rewarded_at = monitor.length if np.any(reward) else self.rewarded_at
            truncated = truncated or monitor.length - self.rewarded_at >= self.plan.stall_steps
        truncated = truncated or monitor.length >= self.limit
        live = not (terminated or truncated)
        if self.codec.is_team:
            self.masked_agents.update(info[MASK])
        frame = monitor.after(observation, info, terminated, live)
        lost_life = self.options.end_on_life_loss and self.lost_life(info)
        cost, duration = monitor.take_cost(), monitor.take_duration()
        if live:
            # After a lost life the game goes on from this same frame, and so does its score.
            first_frame = frame if lost_life else None
            score = monitor.score
            return Step(
                frame,
                reward,
                lost_life,
                False,
                True,
                first_frame,
                None,
                None,
                score,
                cost,
                duration,
            )
        terminated = terminated or lost_life
        if self.metrics_function:
            monitor.note(self.metrics_function(self.env.unwrapped), summed=False)
        step = Step(
            frame,
            reward,
            terminated,
            truncated,
            True,
            episode=monitor.episode(),
            cost=cost,
            duration=duration,
        )
        self.episodes_left -= 1
        self.faults.streak.clear()
        if self.episodes_left <= 0:
            self.idle = Step(frame, monitor.no_reward)
            return step
        seeding = (
            self.seeding + 1 if monitor.steps - self.seeded_at >= self.plan.reseed_after else None
        )
        try:
            return step._replace(first_frame=self.begin(seeding), seeding=seeding)
        except Exception as error:
            # A reset may take steps too, as it does where an opponent moves first.
            self.faults.add(error, self.where_it_raised, 0)
            return self.begin_again(step, error, seeding)

    def after_fault(self, error: Exception) -> Step:
        """Cut the episode at the step before, as a time limit would, and start another."""
        monitor = self.monitor
        self.faults.add(error, self.where_it_raised, monitor.length)
        assert monitor.latest
        episode = Episode(monitor.score, monitor.length - 1, {FAULT: True})
        cut = Step(monitor.latest, monitor.no_reward, truncated=True, episode=episode)
        # Frames of a repeated action may have run up a cost and a duration already.
        monitor.take_cost()
        monitor.take_duration()
        return self.begin_again(cut, error, None)

    def begin_again(self, last: Step, error: Exception, seeding: int | None) -> Step:
        # In training a new seed starts a new log, so a resume never has to repeat a fault. An
        # evaluation plays the episode afresh, and keeps its seeds for the episodes that follow.
        seeding = self.seeding + 1 if self.plan.is_endless else seeding
        try:
            return last._replace(first_frame=self.begin(seeding), seeding=seeding)
        except Exception as second:
            first = importing.user_failure(self.where_it_raised, error)
            raise importing.user_failure(f"{first}\nThen it could not be reset", second) from second

    def lost_life(self, info: Info) -> bool:
        if "lives" not in info:
            raise self.monitor.failure("--end-on-life-loss reads info['lives'], which is missing")
        before, self.lives = self.lives, info["lives"]
        return before is not None and info["lives"] < before

    def repeat(self, action: object) -> tuple[object, Reward, bool, bool, Info] | Exception:
        """Hold one action, and give the answer or what the environment raised.

        The reward is the one to learn from. The monitor keeps the score.
        """
        total: Reward = 0.0
        for _ in self.repeats:
            try:
                # An environment may write into the array that it is given.
                result = self.env.step(copy.deepcopy(action) if self.reuses_action else action)
            except Exception as error:
                return error
            if not (isinstance(result, (tuple, list)) and len(result) == 5):
                raise self.monitor.failure(
                    "step must return (observation, reward, terminated, truncated, info)"
                )
            observation, given, terminated, truncated, info = result
            if type(info) is not dict:
                info = self.monitor.info(info)
            if type(terminated) is not bool or type(truncated) is not bool:
                terminated, truncated = map(self.monitor.flag, (terminated, truncated))
            reward = self.monitor.add_reward(given, info)
            if self.reward_function:
                given = given if self.codec.is_team else reward
                shaped = self.reward_function(self.previous, action, given, observation, info)
                reward = self.monitor.reward(shaped, "the result of reward_function")
                self.previous = copy.deepcopy(observation)
            total += reward
            if terminated or truncated:
                break
        if self.options.reward_clip:
            total = self.monitor.clip_reward(total)
        return observation, total, terminated, truncated, info

    def masked(self) -> set[str]:
        if self.codec.is_team:
            return set(map(str, self.masked_agents))
        return {""} if self.monitor.masked else set()

    def follow(self, ordered: tuple[int, object]) -> Step | None:
        order, action = ordered
        if order == IDLE:
            return None
        return self.step(action) if order == ACT else self.reset(SHARED + order)

    def replay(self, log: tuple[int | None, np.ndarray]) -> Step | None:
        step = None if log[0] is None else self.reset(log[0])
        for action in self.codec.actions.decode_each(log[1]) if len(log[1]) else ():
            step = self.step(action)
        return step


class SerialVecEnv:
    def __init__(self, envs: list[SubEnv]) -> None:
        self.envs, self.monitors = envs, [env.monitor for env in envs]

    def reset(self, seedings: Sequence[int]) -> list[Step]:
        return self._each(SubEnv.reset, seedings)

    def step(self, actions: np.ndarray, orders: Sequence[int] | None = None) -> list[Any]:
        decoded = self.envs[0].codec.actions.decode_each(actions)
        if orders is None:
            return self._each(SubEnv.step, decoded)
        return self._each(SubEnv.follow, list(zip(orders, decoded, strict=True)))

    def step_decoded(self, actions: Sequence[object]) -> list[Step]:
        """Step with a member of the action space for each environment."""
        return self._each(SubEnv.step, actions)

    def replay(self, logs: Sequence[tuple[int | None, np.ndarray]]) -> list[Any]:
        return self._each(SubEnv.replay, logs)

    def access(self, accesses: Sequence[Sequence[Access]]) -> list[list[object]]:
        pairs = zip(self.envs, accesses, strict=True)
        return [[carry_out(access, each.env) for access in own] for each, own in pairs]

    def masked(self) -> set[str]:
        return set().union(*(env.masked() for env in self.envs))

    def _each(self, method: Callable[[SubEnv, T], Answer], arguments: Sequence[T]) -> list[Answer]:
        steps = []
        for each, argument in zip(self.envs, arguments, strict=True):
            try:
                steps.append(method(each, argument))
            except BaseException as error:
                raise importing.blame(each.where_it_raised, error) from error
        return steps
