"""`rollick check`: play an environment briefly, and name what is wrong with it."""

import contextlib
import copy
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import gymnasium
import jax
import numpy as np
from gymnasium.utils.env_checker import data_equivalence

from rollick import importing
from rollick.envs.factory import EnvFactory
from rollick.envs.info import info_of
from rollick.envs.options import EnvOptions
from rollick.errors import Refused
from rollick.maths.keys import key_from
from rollick.maths.noise import uniform_action
from rollick.spaces import structure
from rollick.spaces.actions import ActionLayout, fitting_kind
from rollick.spaces.codec import find_mask, mask_method
from rollick.spaces.info import EnvInfo
from rollick.spaces.observations import MASK, ObservationLayout
from rollick.spaces.parameterised import NOTHING_FITS, ParameterisedLayout, has_parameters

# Play stops at MOST_STEPS or MOST_SECONDS, or at ENOUGH_STEPS if an episode has ended by then.
ENOUGH_STEPS, MOST_STEPS, MOST_SECONDS = 2000, 20_000, 10
STEPS_TO_REPEAT = 100

_uniform = jax.jit(uniform_action, static_argnums=(0, 1))


@dataclass
class Report:
    label: str
    info: EnvInfo
    faults: dict[str, str] = field(default_factory=dict)  # by kind, so that each is told once
    steps: int = 0
    episodes: int = 0
    seconds: float = 0.0  # inside the environment's step

    def add(self, kind: str, fault: str, fix: str) -> None:
        self.faults.setdefault(kind, f"- {fault}\n  Fix: {fix}")

    def text(self, fitting: list[str]) -> str:
        """With the algorithms that fit it."""
        lines = [
            self.label,
            f"  observations  {self.info.observation_space}",
            f"  actions       {self.info.action_space}",
            f"  played        {self.steps:,} random steps, {self.episodes:,} whole episodes",
            f"  speed         {self.steps / max(self.seconds, 1e-9):,.0f} steps a second",
            f"  algorithms    {', '.join(fitting) or 'none'}",
        ]
        return "\n".join([*lines, *(self.faults.values() or ["No faults found."])])


def check(env: Any, env_args: Mapping[str, Any] | None = None) -> Report:
    factory = EnvFactory.of(env, env_args)
    with contextlib.ExitStack() as stack:
        (opened,) = factory.open(EnvOptions(), stack)
        if isinstance(opened, gymnasium.vector.VectorEnv):
            raise Refused(
                f"{factory.label} is a vector environment. Check one of its copies alone."
            )
        report = Report(factory.label, info_of(opened))
        player = Player(opened, report)
        try:
            player.check_seed(player.play())
        except Exception as error:
            fault = importing.user_failure(f"It raised at step {report.steps}", error)
            report.add("raised", str(fault), "mend the error in that traceback.")
    return report


class Player:
    def __init__(self, env: gymnasium.Env, report: Report) -> None:
        self.env, self.report, self.is_team = env, report, report.info.is_team
        self.random = np.random.default_rng(0)
        self.held: list[
            tuple[str, np.ndarray, np.ndarray]
        ] = []  # the last arrays, and copies of them
        self.layout: ObservationLayout | None = None
        # By agent, or under None for the only one.
        self.actions: dict[Any, ActionLayout | ParameterisedLayout] = {}
        space: Any = report.info.action_space
        self.spaces = dict(space) if self.is_team else {None: space}
        space.seed(0)
        try:
            self.layout = ObservationLayout.of(report.info.observation_space)
        except Refused as reason:
            report.add("observation space", "The observation space cannot be used.", str(reason))
        try:
            for agent, own in self.spaces.items():
                if kind := fitting_kind(own, ("choices", "continuous")):
                    self.actions[agent] = ActionLayout.of(own, kind)
                elif has_parameters(own) and not self.is_team:
                    self.actions[agent] = ParameterisedLayout.of(own)
                else:
                    raise Refused(NOTHING_FITS)
        except Refused as reason:
            report.add("action space", "The action space cannot be used.", str(reason))

    def play(self) -> list[tuple[Any, Any]]:
        """Gives the start of the first episode, as pairs of an action and what it led to."""
        report, deadline = self.report, time.monotonic() + MOST_SECONDS
        observation, info = self.env.reset(seed=0)
        opening = [(None, copy.deepcopy(observation))]
        self.inspect(observation, "reset")
        while (
            report.steps < (ENOUGH_STEPS if report.episodes else MOST_STEPS)
            and time.monotonic() < deadline
        ):
            action, started = self.choose(observation, info), time.perf_counter()
            observation, reward, terminated, truncated, info = self.env.step(copy.deepcopy(action))
            report.seconds += time.perf_counter() - started
            report.steps += 1
            self.inspect(observation, f"step {report.steps}")
            for each in (
                reward.values() if isinstance(reward, Mapping) and self.is_team else [reward]
            ):
                self.inspect_reward(each)
            if not report.episodes and len(opening) <= STEPS_TO_REPEAT:
                opening.append((action, copy.deepcopy((observation, reward))))
            if terminated or truncated:
                report.episodes += 1
                observation, info = self.env.reset()
                self.inspect(observation, "reset")
        if not report.episodes and not report.info.time_limit:
            report.add(
                "no end",
                f"No episode ended in {report.steps:,} steps, so no return would ever be logged.",
                "return truncated=True at a time limit, or train with --max-episode-steps N.",
            )
        return opening

    def choose(self, observation: Any, info: dict[str, Any]) -> Any:
        if self.is_team:
            return {agent: self.legal(agent, info[MASK].get(agent)) for agent in self.spaces}
        ask = mask_method(self.env)
        return self.legal(None, self.layout and find_mask(self.layout, observation, info, ask))

    def legal(self, agent: Any, mask: Any) -> Any:
        if mask is not None and (actions := self.actions.get(agent)) and actions.takes_mask:
            legal = actions.encode_mask(mask)
            if actions.has_a_move(legal):
                key = key_from(self.random.integers(2**32, size=2, dtype=np.uint32))
                drawn = _uniform(actions.spec, 1, legal[None], key)
                return actions.decode(np.array(drawn)[0])
            self.report.add(
                "mask", "The action mask allows no move.", "end the episode there, or allow a pass."
            )
        return self.spaces[agent].sample()

    def inspect(self, observation: Any, when: str) -> None:
        for name, array, as_it_was in self.held:
            if not np.array_equal(array, as_it_was, equal_nan=True):
                self.report.add(
                    "reused",
                    f"{name} is a reused array: {when} changed the one returned before. rollick "
                    "copies it, but other code that keeps observations will be misled.",
                    "return a new array each time, with .copy().",
                )
        self.held = []
        for path, space in structure.leaves(self.report.info.observation_space):
            name = structure.describe("observation", path)
            absent = self.is_team and path[0] not in observation
            if space.shape is not None and not absent:
                self.inspect_leaf(name, structure.at(observation, path), space, when)

    def inspect_leaf(self, name: str, value: Any, space: gymnasium.Space, when: str) -> None:
        array = np.asarray(value)
        if array is value:
            self.held.append((name, array, array.copy()))
        if array.dtype.kind == "f" and not np.isfinite(array).all():
            fault = f"{name} holds NaN or infinity at {when}."
            self.report.add(f"nan {name}", fault, "look for a division by zero or an overflow.")
        elif array.shape != space.shape:
            fault = f"{name} has shape {array.shape} at {when}, but its space says {space.shape}."
            self.report.add(f"shape {name}", fault, "make the space and the array agree.")
        elif not space.contains(array.astype(space.dtype)):
            shown = np.array2string(array, threshold=12, precision=4)
            fault = f"{name} is outside its space at {when}: {shown} is not in {space}."
            self.report.add(f"outside {name}", fault, "widen the space, or clip the observation.")

    def inspect_reward(self, reward: Any) -> None:
        array, when = np.asarray(reward), f"at step {self.report.steps}"
        if array.size != 1 or array.dtype.kind not in "fiub":
            self.report.add("reward", f"The reward {when} is {reward!r}.", "return one number.")
        elif not np.isfinite(array).all():
            fault = f"The reward is NaN or infinite {when}."
            self.report.add("reward nan", fault, "look for a division by zero or an overflow.")

    def check_seed(self, opening: list[tuple[Any, Any]]) -> None:
        if any("nan" in kind for kind in self.report.faults):
            return  # NaN equals nothing, not even itself.
        # More than once, since a small random start can come out the same by chance.
        for _ in range(max(STEPS_TO_REPEAT // len(opening) // 5, 1)):
            for step, (action, expected) in enumerate(opening):
                result = (
                    self.env.step(copy.deepcopy(action))[:2] if step else self.env.reset(seed=0)[0]
                )
                if not data_equivalence(tuple(result) if step else result, expected, exact=True):
                    self.report.add(
                        "seed",
                        f"The seed is ignored: the same seed and actions differ at step {step}, so "
                        "runs will not repeat and a resume will be inexact.",
                        "call super().reset(seed=seed), draw only from self.np_random, and let "
                        "reset clear everything.",
                    )
                    return
