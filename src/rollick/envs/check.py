"""`rollick check`: play an environment briefly, and name what is wrong with it."""

import contextlib
import copy
import itertools
import re
import textwrap
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import gymnasium
import jax
import numpy as np
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import VectorEnv

from rollick import importing
from rollick.envs.adapters.pettingzoo import AsOne
from rollick.envs.adapters.turns import TurnBased
from rollick.envs.factory import EnvFactory
from rollick.envs.info import info_of
from rollick.envs.isolation import job_of
from rollick.envs.notes import Fault
from rollick.envs.options import EnvOptions
from rollick.envs.protocols import AgentId, Arguments, Info, StepAnswer
from rollick.envs.sharing import CURE
from rollick.envs.unbatched import BatchedEnv, Misshapen, SingleEnv
from rollick.envs.vector.monitor import DEAD_END
from rollick.errors import Refused, RunFailed
from rollick.maths.keys import draw_words, key_from
from rollick.maths.noise import uniform_action
from rollick.spaces import structure
from rollick.spaces.codec import find_mask
from rollick.spaces.coercion import Unreadable, fraction_in, long_axes
from rollick.spaces.info import EnvInfo
from rollick.spaces.layout import Layout
from rollick.spaces.observations import (
    MASK,
    ObservationLayout,
    ObservedLeaf,
    find_whole_leaves,
    readable_leaves,
)
from rollick.spaces.parameterised import NOTHING_FITS
from rollick.spaces.selection import choose_agent_layout

# Play stops at MOST_STEPS or MOST_SECONDS, or at ENOUGH_STEPS if an episode has ended by then.
ENOUGH_STEPS, MOST_STEPS, MOST_SECONDS = 2000, 20_000, 10
STEPS_TO_REPEAT = 100
STEPS_TO_COMPARE = 1000  # once there is a sign of sharing, since a clock may show only at the end
OTHER_SEEDS = range(1, 9)  # enough that a small random start seldom repeats by chance
BOUNDS = (0, "low"), (1, "high")  # a MultiBinary has none of its own

# The start of an episode: the actions of each step and what they led to. A reset has no actions.
Opening = list[tuple[list[object], object]]

_uniform = jax.jit(uniform_action, static_argnums=(0, 1))


@dataclass
class CheckReport:
    label: str
    info: EnvInfo
    faults: dict[str, str] = field(default_factory=dict)  # by kind, so that each is told once
    notes: dict[str, str] = field(default_factory=dict)  # likewise; these are no faults
    read_as: str = "nothing"
    steps: int = 0
    episodes: int = 0
    seconds: float = 0.0  # inside the environment's step

    def add(self, kind: str, fault: str, fix: str) -> None:
        self.faults.setdefault(kind, f"- {fault}\n  Fix: {fix}")

    def text(self, fitting: list[str]) -> str:
        """Write the report out, with the algorithms that fit the environment."""
        lines = [
            self.label,
            f"  observations  {_brief(self.info.observation_space)}",
            f"  read as       {self.read_as}",
            f"  actions       {_brief(self.info.action_space)}",
            f"  played        {self.steps:,} random steps, {self.episodes:,} whole episodes",
            f"  speed         {self.steps / max(self.seconds, 1e-9):,.0f} steps a second",
            f"  algorithms    {', '.join(fitting) or 'none'}",
        ]
        notes = *self.info.notes, *self.notes.values()
        lines += [f"Note: {note}" for note in notes if not isinstance(note, Fault)]
        return "\n".join([*lines, *(self.faults.values() or ["No faults found."])])


def _brief(space: gymnasium.Space) -> str:
    with np.printoptions(threshold=8, edgeitems=2):
        return textwrap.shorten(str(space), 400, placeholder=" ...")


def check(env: object, env_args: Arguments | None = None) -> CheckReport:
    factory = EnvFactory.of(env, env_args)
    with contextlib.ExitStack() as stack:
        (opened,) = factory.open(EnvOptions(), stack)
        report = CheckReport(factory.label, info_of(opened))
        for note in report.info.notes:
            if isinstance(note, Fault):
                cause, _, fix = note.partition(". ")
                report.add(cause, f"{cause}.", fix)
        checker = Checker(opened, report)
        try:
            opening = checker.play()
            repeats = checker.check_seed(opening)
            if repeats:
                checker.check_variety(opening)
            if repeats and _can_open_another(factory, report.info):
                try:
                    if evidence := checker.find_interference(opening, factory):
                        checker.add_shared(evidence)
                except RunFailed:
                    report.notes["lone"] = "A second would not open: use --single-instance."
            elif not factory.is_instance:
                for shared in job_of(stack).shared.values():
                    if shared.found:
                        checker.add_shared(f"step and reset both change the global {shared.found}")
        except Misshapen as error:
            report.add("answer", f"At step {report.steps}, {error}", "return them in that form.")
        except BaseException as error:
            fault = importing.blame(f"It raised at step {report.steps}", error)
            report.add("raised", str(fault), "mend that error.")
    return report


def find_sharing(factory: EnvFactory) -> str | None:
    """Describe how two fresh environments disturb each other, or return None if they do not."""
    with contextlib.ExitStack() as stack:
        try:
            (opened,) = factory.open(EnvOptions(), stack)
            checker = Checker(opened, CheckReport(factory.label, info_of(opened)))
            opening = checker.play(STEPS_TO_COMPARE, is_one_episode=True)
            if checker.check_seed(opening):
                return checker.find_interference(opening, factory)
            obstacle = "it does not repeat itself with the same seed and actions"
        except Exception as error:
            obstacle = f"trying two more raised {type(error).__name__}"
    return f"that cannot be shown to be harmless, because {obstacle}"


def _can_open_another(factory: EnvFactory, info: EnvInfo) -> bool:
    is_lone = factory.is_instance or factory.defaults().get("single_instance")
    return not (is_lone or info.is_vector or factory.is_harmless)


def _repetitions(opening: Opening) -> range:
    """Repeat a short opening several times, since it can come out the same by chance."""
    return range(max(STEPS_TO_REPEAT // len(opening) // 5, 1))


def _choose_layout(space: gymnasium.Space, is_team: bool) -> Layout:
    """Return a layout by which some algorithm can act in one agent's space."""
    kinds = ["choices", "continuous"] if is_team else ["choices", "continuous", "mixed"]
    layout = choose_agent_layout(space, kinds, EnvOptions())
    if layout is None and not is_team:
        layout = choose_agent_layout(space, ["parameterised"], EnvOptions())
    if layout is None:
        raise Refused(NOTHING_FITS)
    return layout


class Checker:
    def __init__(self, env: gymnasium.Env | VectorEnv, report: CheckReport) -> None:
        self.envs = BatchedEnv(env) if isinstance(env, VectorEnv) else SingleEnv(env)
        self.report, self.is_team = report, report.info.is_team
        self.random = np.random.default_rng(0)
        # The last arrays, and copies of them.
        self.held: list[tuple[str, np.ndarray, np.ndarray]] = []
        self.leaves = dict(structure.leaves(report.info.observation_space))
        self.readable = readable_leaves(report.info.observation_space)
        self.whole = find_whole_leaves(self.readable, report.info.observation_space)
        self.layout: ObservationLayout | None = None
        # By agent, or under None for the only one.
        self.actions: dict[AgentId | None, Layout] = {}
        space: Any = report.info.action_space
        self.spaces = dict(space) if self.is_team else {None: space}
        space.seed(0)
        try:
            self.layout = ObservationLayout.of(report.info.observation_space)
            report.read_as = str(self.layout)
        except Refused as reason:
            report.add("observation space", "The observation space cannot be used.", str(reason))
        try:
            for agent, own in self.spaces.items():
                self.actions[agent] = _choose_layout(own, self.is_team)
        except Refused as reason:
            report.add("action space", "The action space cannot be used.", str(reason))

    def play(self, kept_steps: int = STEPS_TO_REPEAT, is_one_episode: bool = False) -> Opening:
        """Play at random, note each fault, and return the start of the first episode."""
        report, deadline = self.report, time.monotonic() + MOST_SECONDS
        latest = self.envs.reset(0)
        opening: Opening = [([], copy.deepcopy([seen for seen, _ in latest]))]
        self.inspect([seen for seen, _ in latest], "reset")
        ended, length, endings = np.zeros(len(latest), bool), 0, set()
        while (
            report.steps < (ENOUGH_STEPS if report.episodes else MOST_STEPS)
            and time.monotonic() < deadline
        ):
            stages = ["over" if x else "playing" if length else "start" for x in ended]
            actions = [self.choose(*x, stage) for x, stage in zip(latest, stages, strict=True)]
            started, answers = time.perf_counter(), self.envs.step(actions)
            report.seconds += time.perf_counter() - started
            report.steps, length = report.steps + len(answers), length + 1
            latest = [(answer[0], answer[4]) for answer in answers]
            self.inspect_step(answers)
            if not report.episodes and len(opening) <= kept_steps:
                opening.append((actions, copy.deepcopy([answer[:4] for answer in answers])))
            elif is_one_episode:
                break
            if (ended := np.array([np.any(x[2]) or np.any(x[3]) for x in answers])).any():
                report.episodes += int(ended.sum())
                self.inspect_rewards_of_game()
                if starts := self.envs.reset(None, ended):
                    endings.add((length, bool(np.any(answers[0][3]))))
                    latest, ended, length = starts, np.zeros_like(ended), 0
                    self.inspect([seen for seen, _ in latest], "reset")
        self.judge_endings(endings if len(latest) == 1 else set())
        self.note_habits_of_team()
        return opening

    def inspect_rewards_of_game(self) -> None:
        env = self.envs.env
        if isinstance(env, TurnBased) and (difference := env.channels.find_disagreement()):
            self.report.add(
                "two rewards",
                f"The two channels of reward disagree: in one game {difference}. rollick learns "
                "from rewards.",
                "in step, set the mover's _cumulative_rewards to 0, set rewards anew for every "
                "agent, and then call self._accumulate_rewards().",
            )

    def note_habits_of_team(self) -> None:
        """Note where a team or a game does other than it declares, and rollick follows that."""
        env, notes = self.envs.env, self.report.notes
        if isinstance(env, AsOne) and env.unseen_at_cut is not None:
            notes["unseen"] = (
                f"There is no observation for {env.unseen_at_cut!r} at its time limit, so what "
                "would have followed is valued from the one before."
            )
        if isinstance(env, TurnBased) and env.sign_of_turns:
            notes["turns"] = (
                f"Its metadata says is_parallelizable, but {env.sign_of_turns}. So it is played in "
                "turns."
            )
        if isinstance(env, TurnBased) and not env.channels.clears:
            notes["not cleared"] = (
                "step never clears the mover's _cumulative_rewards, so last() repeats old rewards. "
                "rollick counts each once."
            )
        if isinstance(env, TurnBased) and env.channels.has_hidden:
            notes["rewards"] = "Some rewards are only in last(), and rollick reads them there."

    def judge_endings(self, endings: set[tuple[int, bool]]) -> None:
        """Judge the time limit from each episode's length, and whether it was truncated."""
        report, cure = self.report, "return truncated=True at a time limit"
        if not report.episodes and not report.info.time_limit:
            seen = f"No episode ended in {report.steps:,} steps"
            cure += "." if report.info.is_vector else ", or train with --max-episode-steps N."
            if report.steps >= MOST_STEPS:
                report.add("no end", f"{seen}, and a return is logged only when one does.", cure)
            else:
                report.notes["no end"] = f"{seen}, when time was up. If none ever does, {cure}"
        elif len(endings) == 1 and report.episodes > 1:
            ((length, truncated),) = endings
            if length > 1 and not truncated:
                report.notes["clock"] = (
                    f"Every episode terminated at step {length}. If only its time ran out, {cure}, "
                    "so that the agent values what would have followed."
                )

    def choose(self, observation: object, info: Info, stage: str) -> object:
        if self.is_team:
            return {x: self.legal(x, info[MASK].get(x), stage) for x in self.spaces}
        mask = None
        if self.layout and stage != "over" and "unreadable" not in self.report.faults:
            mask = find_mask(self.layout, observation, info, self.envs.ask_mask)
        return self.legal(None, mask, stage)

    def legal(self, agent: AgentId | None, mask: object, stage: str) -> object:
        if mask is not None and (actions := self.actions.get(agent)) and actions.takes_mask:
            try:
                legal = actions.encode_mask(mask)
            except Refused as reason:
                self.report.add("mask", f"{str(reason).capitalize()}.", "give that many.")
                return self.spaces[agent].sample()
            if actions.has_a_move(legal):
                key = key_from(draw_words(self.random))
                drawn = _uniform(actions.spec, 1, legal[None], key)
                return actions.decode(np.array(drawn)[0])
            if stage == "start":
                whose = "" if agent is None else f" of {agent!r}"
                fault = f"The action mask{whose} allows no move at the start of an episode."
                self.report.add("mask", fault, "flag the legal moves as true, or allow a pass.")
            else:
                self.report.notes["mask"] = f"At some steps {DEAD_END}."
        return self.spaces[agent].sample()

    def inspect_step(self, answers: list[StepAnswer]) -> None:
        # Nothing is valued after a termination, so its observation may be None.
        seen = [x[0] for x in answers if not (x[0] is None and np.any(x[2]))]
        self.inspect(seen, f"step {self.report.steps}")
        for _, reward, *_ in answers:
            for each in reward.values() if self.is_team else [reward]:
                self.inspect_reward(each)

    def inspect(self, observations: list[object], when: str) -> None:
        for name, array, as_it_was in self.held:
            if array.tobytes() != as_it_was.tobytes():
                self.report.add(
                    "reused",
                    f"{name} is a reused array: {when} changed the one returned before. rollick "
                    "copies it, but other code that keeps observations will be misled.",
                    "return a new array each time, with .copy().",
                )
        self.held = []
        for observation in observations:
            self.inspect_lists(observation, when)
            for leaf in self.readable:
                if self._is_due(leaf.path, observation):
                    self.inspect_leaf(leaf, observation, when)

    def _is_due(self, path: Sequence[object], observation: object) -> bool:
        """Return False for a part that belongs to a member of a team who observed nothing."""
        return path[0] in observation if self.is_team and isinstance(observation, Mapping) else True

    def inspect_lists(self, observation: object, when: str) -> None:
        for leaf in (self.layout and self.layout.lists) or ():
            if not self._is_due(leaf.path, observation):
                continue
            if self.layout and (fault := self.layout.fault_in_list(observation, leaf)):
                self.report.add("unreadable", f"At {when}, {fault.fault}.", f"{fault.fix}.")

    def inspect_leaf(self, leaf: ObservedLeaf, observation: object, when: str) -> None:
        name, space, add = leaf.name, self.leaves[leaf.path], self.report.add
        try:
            array = leaf.read(value := structure.at(observation, leaf.path))
        except Unreadable as reason:
            fault = re.sub("^holds (NaN|infinity)$", "holds NaN or infinity", reason.fault)
            return add(f"unreadable {name}", f"{name} {fault} at {when}.", f"{reason.fix}.")
        except (LookupError, TypeError):
            return add("unreadable", f"{name} is missing at {when}.", "return every leaf.")
        if leaf in self.whole and (odd := fraction_in(array)):
            fault = f"{name} {odd.fault} at {when}. rollick trains on it as it is."
            add(f"fraction {name}", fault, f"{odd.fix}.")
        if isinstance(value, np.ndarray):
            self.held.append((name, value, value.copy()))
        if long_axes(shape := np.shape(value)) != long_axes(leaf.shape):
            fault = f"{name} has shape {shape} at {when}, but its space says {leaf.shape}."
            add(f"shape {name}", fault, "make the space and the array agree.")
        elif not isinstance(space, gymnasium.spaces.Discrete | gymnasium.spaces.MultiDiscrete):
            low, high = (np.broadcast_to(getattr(space, x, n), leaf.shape) for n, x in BOUNDS)
            # A bound was rounded to the space's type, so a value is compared in that type too.
            with np.errstate(over="ignore"):
                rounded = array.astype(space.dtype)
            if len(places := np.argwhere((rounded < low) | (rounded > high))):
                at = tuple(places[0].tolist())
                fault = (
                    f"{name} is outside its space at {when}, in {len(places)} place(s): entry "
                    f"{list(at)} is {array[at]!s}, with bounds {low[at]!s} and {high[at]!s}. "
                    "rollick trains on it as it is."
                )
                add(f"outside {name}", fault, "widen the space, or clip the observation.")
        return None

    def inspect_reward(self, reward: object) -> None:
        array, when = np.asarray(reward), f"at step {self.report.steps}"
        if array.size != 1 or array.dtype.kind not in "fiub":
            self.report.add("reward", f"The reward {when} is {reward!r}.", "return one number.")
        elif not np.isfinite(array).all():
            fault = f"The reward is NaN or infinite {when}."
            self.report.add("reward nan", fault, "look for a division by zero or an overflow.")

    def wander(self) -> Iterator[None]:
        """Reset or take a random step each time that it is advanced, whatever goes wrong."""
        self.random = np.random.default_rng(1)
        self.report.info.action_space.seed(1)
        for seed in itertools.count(1):
            with contextlib.suppress(Exception):
                latest, is_over = self.envs.reset(seed), False
                while not is_over:
                    yield
                    answers = self.envs.step([self.choose(*x, "playing") for x in latest])
                    latest = [(answer[0], answer[4]) for answer in answers]
                    is_over = any(np.any(answer[2:4]) for answer in answers)
            yield

    def first_difference(
        self, opening: Opening, other: Iterator[None] | None = None, seed: int = 0
    ) -> int | None:
        """Find the step at which the opening goes another way, with `other` advanced in between."""
        for step, (actions, expected) in enumerate(opening):
            try:
                if step:
                    result = [tuple(answer[:4]) for answer in self.envs.step(actions)]
                else:
                    result = [seen for seen, _ in self.envs.reset(seed)]
            except Exception:
                if other is None:
                    raise
                return step  # The same moves were legal when it played alone.
            if not data_equivalence(result, expected, exact=True):
                return step
            if other:
                next(other)
        return None

    def check_seed(self, opening: Opening) -> bool:
        """Return True if the environment repeats its opening, and otherwise report the fault."""
        if any("nan" in kind or "unreadable" in kind for kind in self.report.faults):
            return False  # NaN equals nothing, not even itself.
        for _ in _repetitions(opening):
            if (step := self.first_difference(opening)) is not None:
                self.report.add(
                    "seed",
                    f"The seed is ignored: the same seed and actions differ at step {step}, so a "
                    "resume will be inexact, and runs may not repeat.",
                    "let reset clear all that an episode changed, and draw only from generators "
                    "that the seed reaches: random, np.random, or self.np_random after "
                    "super().reset(seed=seed).",
                )
                return False
        return True

    def check_variety(self, opening: Opening) -> None:
        """Note an environment that plays the same history whatever its seed."""
        # The opening's moves need not be legal in another history.
        with contextlib.suppress(Exception):
            if all(self.first_difference(opening, seed=seed) is None for seed in OTHER_SEEDS):
                self.report.notes["one history"] = (
                    "Every seed gave the same episode. A policy can learn one history by heart, "
                    "and its score there says nothing of any other. If the environment replays "
                    "data, draw each start from the seed, and keep some data apart with "
                    "--eval-env-args."
                )

    def find_interference(self, opening: Opening, factory: EnvFactory) -> str | None:
        """Describe how playing a second, fresh environment changes the opening, if it does."""
        with contextlib.ExitStack() as stack:
            (second,) = factory.open(EnvOptions(), stack)
            if second.unwrapped is self.envs.env.unwrapped:
                return None
            other = Checker(second, CheckReport(factory.label, info_of(second))).wander()
            for _ in _repetitions(opening):
                if (step := self.first_difference(opening, other)) is not None:
                    return f"playing a second copy changed step {step} of the first"
        return None

    def add_shared(self, sign: str) -> None:
        self.report.add("shared", f"Copies share one simulation: {sign}.", f"{CURE}.")
