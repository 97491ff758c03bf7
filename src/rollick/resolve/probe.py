"""Playing at random for a moment, to see what kind of task an environment is."""

import itertools
import math
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import numpy as np
from gymnasium.utils.env_checker import data_equivalence
from jaxtyping import Array, PyTree

from rollick.core import Actions, Episode, Frame, Parameterised
from rollick.envs.allowance import Round, SurveyAllowance
from rollick.envs.episodes import is_faulted
from rollick.envs.vector.compiled import CompiledEnv
from rollick.envs.vector.host import HostEnv
from rollick.envs.vector.monitor import Step
from rollick.envs.vector.stacking import stack_frames
from rollick.errors import RunFailed
from rollick.maths.keys import draw_words, key_from
from rollick.maths.noise import uniform_action
from rollick.spaces.codec import SpaceCodec

FEWEST_ROUNDS, MOST_STEPS = 4, 4000  # of each kind of play
LONGEST_HOLD = 50
UNTIMED_STEP = 1e-3  # seconds that a step is taken to cost, if none may be played
WINDOW = 100  # steps over which it is seen how far play wanders


class Played(NamedTuple):
    """These are steps of random play, in the order that each environment took them."""

    frames: Frame  # with only their numbers and categories
    actions: np.ndarray
    rewards: np.ndarray
    next_frames: Frame
    ages: np.ndarray  # the steps that came before in the same episode
    ends: np.ndarray  # true at the last step of an episode


@dataclass(frozen=True)
class Probe:
    steps: int
    step_seconds: float
    first_step_seconds: float
    episodes: list[Episode]
    horizon: int | None  # the length at which episodes are cut, or that they all have
    ends_early: bool  # whether any episode ended before that
    informative: float  # the share of steps whose reward tells something of the state
    reach: float  # how many times further the observation wanders when actions are held
    brightest: list[float]  # the largest value in each image
    played: Played | None = None
    stretches: list[list[Round]] = field(default_factory=list)  # as `RandomPlay` has them
    unheld_steps: int = 0  # the first of those, each with a new action


class RandomPlay:
    """Random play on an environment, which the probe and every rehearsal go through."""

    def __init__(self, env: HostEnv, spec: Actions, allowance: SurveyAllowance) -> None:
        self.env, self.allowance = env, allowance
        self.seconds = 0.0  # that the last step took, for one environment
        self.stretches: list[list[Round]] = []  # one for each `play`, unless there are images
        self.draw = jax.jit(lambda mask, x: uniform_action(spec, env.num_envs, mask, key_from(x)))
        self.draw(env.frame.mask, np.zeros(2, np.uint32))

    def play(self, seeds: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
        """Take a step for each seed, and give its actions.

        A seed that comes again holds the action, or takes the next best if that is no longer legal.
        """
        env, previous, rounds = self.env, None, [Round(None, self.env.latest)]
        if not env.frame.images:
            self.stretches.append(rounds)
        for seed in seeds:
            if seed is not previous or env.frame.mask is not None:
                actions, previous = np.array(self.draw(env.frame.mask, seed)), seed
            started = time.perf_counter()
            env.step(actions)
            self.seconds = (time.perf_counter() - started) / env.num_envs
            self.allowance.taken += env.num_envs
            if self.stretches:
                rounds.append(Round(actions, env.latest))
            yield actions


class _Limit(NamedTuple):
    seconds: float
    steps: float


@dataclass
class _Play:
    actions: list[np.ndarray]
    rewards: list[float]
    numbers: list[np.ndarray]  # of the first environment
    episodes: list[tuple[Episode, bool]]  # and whether each was cut
    brightest: np.ndarray
    seconds: list[float]  # for each step of each round
    steps: list[list[Played]]  # of each environment, one at a time


def assume_probe(env: HostEnv, time_limit: int | None) -> Probe:
    """Give what is assumed of an environment in which no step may be taken."""
    brightest = [math.inf] * len(env.frame.images)
    return Probe(0, UNTIMED_STEP, UNTIMED_STEP, [], time_limit, False, 1.0, 1.0, brightest)


def probe(
    env: HostEnv,
    codec: SpaceCodec,
    time_limit: int | None,
    seconds: float,
    allowance: SurveyAllowance,
    patience: float = 0,
) -> Probe:
    """Play at random: half the time with a new action at each step, and half holding each.

    Where nothing says how long an episode is, it waits up to `patience` seconds for one to end.
    With no limit on its seconds, it takes no more than the allowance's share of the steps.
    """
    if allowance.left < 2 * FEWEST_ROUNDS * env.num_envs:
        return assume_probe(env, time_limit)
    random, player = np.random.default_rng(0), RandomPlay(env, codec.actions.spec, allowance)
    most = allowance.left if seconds < math.inf else min(allowance.left, allowance.share)
    usual = _Limit(seconds / 2, min(MOST_STEPS, most / 2))
    spare = min(MOST_STEPS, allowance.share, allowance.left - FEWEST_ROUNDS * env.num_envs)
    until_an_end = _Limit(0 if time_limit else patience, spare)
    plain = _play(player, _draw_seeds(random, 1), usual, until_an_end)
    rest = usual._replace(steps=min(usual.steps, allowance.left))
    held = _play(player, _draw_seeds(random, LONGEST_HOLD), rest, rest)
    episodes = plain.episodes + held.episodes
    lengths = {episode.length for episode, _ in episodes}
    cut = [episode.length for episode, was_cut in episodes if was_cut]
    same = lengths if len(lengths) == 1 and len(episodes) > 1 else ()
    falls = 0 if same else len(episodes) - len(cut)
    rewards = np.array(plain.rewards + held.rewards)
    return Probe(
        steps=len(rewards),
        # Of held play, in which less else runs between steps, and without the few slow ones in
        # which a new environment is still being watched.
        step_seconds=float(np.mean(np.sort(held.seconds)[: -2 - len(held.seconds) // 100])),
        first_step_seconds=plain.seconds[0],
        episodes=[episode for episode, _ in plain.episodes],
        horizon=time_limit or max(cut or same, default=None),
        ends_early=falls > 0,
        informative=measure_informative(rewards, np.array(plain.actions + held.actions), falls),
        reach=_reach(np.array(plain.numbers), np.array(held.numbers)),
        brightest=np.maximum(plain.brightest, held.brightest).tolist(),
        played=_join([step for own in plain.steps + held.steps for step in own]),
        stretches=player.stretches,
        unheld_steps=len(plain.rewards),
    )


def play_again(
    env: HostEnv, codec: SpaceCodec, allowance: SurveyAllowance, rounds: tuple[int, int]
) -> list[list[Round]]:
    """Take the steps of a probe whose two kinds of play lasted this many rounds."""
    random, player = np.random.default_rng(0), RandomPlay(env, codec.actions.spec, allowance)
    for count, longest_hold in zip(rounds, (1, LONGEST_HOLD), strict=True):
        env.reset()
        list(player.play(itertools.islice(_draw_seeds(random, longest_hold), count)))
    return player.stretches


def _draw_seeds(random: np.random.Generator, longest_hold: int) -> Iterator[np.ndarray]:
    while True:
        seed = draw_words(random)
        yield from [seed] * int(longest_hold ** random.random())


def _play(
    player: RandomPlay, seeds: Iterator[np.ndarray], usual: _Limit, until_an_end: _Limit
) -> _Play:
    env, began = player.env, time.monotonic()
    brightest = np.zeros(len(env.reset().images))
    play, before = _Play([], [], [], [], brightest, [], [[] for _ in env.latest]), env.latest

    def is_within(limit: _Limit) -> bool:
        steps = (len(play.seconds) + 1) * env.num_envs
        return time.monotonic() - began < limit.seconds and steps <= limit.steps

    for actions in player.play(seeds):
        frame = env.frame
        play.seconds.append(player.seconds)
        play.numbers += [] if frame.numbers is None else [frame.numbers[0]]
        play.brightest = np.maximum(play.brightest, [image.max() for image in frame.images])
        for action, old, step, own in zip(actions, before, env.latest, play.steps, strict=True):
            if step.valid:
                play.actions.append(action)
                play.rewards.append(float(np.ravel(step.reward)[0]))
                own.append(_record(old.current, action, step, own[-1] if own else None))
            if step.episode and not is_faulted(step.episode):
                play.episodes.append((step.episode, step.truncated and not step.terminated))
        before, is_waiting = env.latest, not play.episodes and is_within(until_an_end)
        if len(play.seconds) >= FEWEST_ROUNDS and not (is_within(usual) or is_waiting):
            break
    return play


def _record(frame: Frame, action: np.ndarray, step: Step, last: Played | None) -> Played:
    seen, following = (Frame(x.numbers, x.categories, (), None) for x in (frame, step.next_frame))
    age = np.array(0 if last is None or last.ends else last.ages + 1)
    reward, ends = np.ravel(step.reward)[0], np.array(step.terminated or step.truncated)
    return Played(seen, action, reward, following, age, ends)


def _join(steps: list[Played]) -> Played | None:
    if not steps:
        return None
    frames, actions, rewards, next_frames, ages, ends = zip(*steps, strict=True)
    return Played(
        stack_frames(frames),
        np.array(actions),
        np.array(rewards),
        stack_frames(next_frames),
        np.array(ages),
        np.array(ends),
    )


def uses_every_parameter(env: HostEnv, actions: Parameterised, steps: int = 30) -> bool:
    """Return True if changing the parameters of the choices not taken changes what happens."""
    random, taken = np.random.default_rng(0), []
    owners = np.repeat(np.arange(actions.size), actions.sizes)

    def outcome(rows: list[np.ndarray] | np.ndarray, count: int) -> list[tuple[object, ...]]:
        logs = [(1, np.array(rows)[:count, index]) for index in range(env.num_envs)]
        ends = env.vec_env.replay(logs)
        env.replayed_steps += sum(len(actions) for _, actions in logs)
        return [(x.reward, x.score, *jax.tree.leaves(x.next_frame)) for x in ends]

    latest = env.vec_env.reset([1] * env.num_envs)
    for _ in range(steps):
        row = random.uniform(-1, 1, (env.num_envs, actions.columns)).astype(np.float32)
        if (mask := stack_frames([step.current for step in latest]).mask) is not None:
            row[:, : actions.size] -= 2 * ~mask
        taken.append(row)
        latest = env.vec_env.step(row)
        env.replayed_steps += env.num_envs
    changed = np.array(taken)
    unused = owners != changed[..., : actions.size].argmax(-1)[..., None]
    changed[..., actions.size :] *= np.where(unused, -1, 1)
    # At several lengths, since an episode's end forgets what came before it.
    for count in (1, 3, 10, steps):
        try:
            first = outcome(taken, count)
            if not data_equivalence(first, outcome(taken, count), exact=True):
                return False
        except RunFailed:
            return False
        if not data_equivalence(first, outcome(changed, count), exact=True):
            return True
    return False


def measure_informative(rewards: np.ndarray, actions: np.ndarray, terminations: int) -> float:
    """Measure the share of rewards that are neither the usual one nor just a charge for the action.

    Where the usual one is not 0, a termination tells as much as a reward does.
    """
    if len(rewards) < 2:
        return 1.0
    values, counts = np.unique(rewards, return_counts=True)
    usual = counts.max() / len(rewards)
    if len(values) == 2 and values[1] == 0 and usual < 0.9:
        # One fixed charge, which many steps have and many do not, is taken to be for effort.
        return 0.0
    if usual > 0.5 or actions.dtype.kind != "f" or len(rewards) < 20 * actions.shape[1]:
        return float(max(1 - usual, bool(values[counts.argmax()]) * terminations / len(rewards)))
    effort = np.column_stack([np.ones(len(actions)), actions, np.abs(actions), actions**2])
    # Without the rare prizes, which would pull the fit away from the charge.
    ordinary = np.abs(rewards) <= np.quantile(np.abs(rewards), 0.98)
    fit = np.linalg.lstsq(effort[ordinary], rewards[ordinary])[0]
    return float(np.mean(np.abs(rewards - effort @ fit) > 0.01 * rewards[ordinary].std()))


def _reach(plain: np.ndarray, held: np.ndarray) -> float:
    if min(len(plain), len(held)) < WINDOW:
        return 1.0

    def wandering(numbers: np.ndarray) -> np.ndarray:
        windows = numbers[: len(numbers) // WINDOW * WINDOW].reshape(-1, WINDOW, numbers.shape[1])
        return windows.astype(float).std(1).mean(0)

    near, far = wandering(plain), wandering(held)
    moving = near + far > 0
    if not moving.any():
        return 1.0
    share = np.median(far[moving] / (near + far)[moving])
    return float(share / max(1 - share, 0.01))


def compiled_step_seconds(env: CompiledEnv) -> float:
    """Time a step of one environment of the batch, inside compiled code."""

    def step(_: Array, carry: tuple[PyTree, Array]) -> tuple[PyTree, Array]:
        state, key = carry
        key, *keys = jax.random.split(key, 4)
        action = uniform_action(env.codec.actions.spec, env.num_envs, None, keys[0])
        return env.step(state, action, keys[1], keys[2], None)[0], key

    @jax.jit
    def play(rounds: int) -> tuple[PyTree, Array]:
        shapes = jax.eval_shape(step, 0, start := (env.reset(key_from())[0], key_from()))
        start = jax.tree.map(lambda x, form: x.astype(form.dtype), start[0], shapes[0]), start[1]
        return jax.lax.fori_loop(0, rounds, step, start)

    rounds, seconds = 1, 0.0
    jax.block_until_ready(play(0))
    while seconds < 0.05:
        rounds, started = 4 * rounds, time.perf_counter()
        jax.block_until_ready(play(rounds))
        seconds = time.perf_counter() - started
    return seconds / (rounds * env.num_envs)
