"""Trying an environment and the machine, for an automatic choice of settings."""

import contextlib
import dataclasses
import math
import time
from collections.abc import Collection
from dataclasses import dataclass

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from rollick import runtime
from rollick.config.config import RunSettings
from rollick.config.layers import Draft, Layer, Origin
from rollick.config.request import list_having
from rollick.core import Choices, Parameterised, Spec
from rollick.datasets.dataset import Dataset
from rollick.envs.allowance import SurveyAllowance
from rollick.envs.factory import EnvFactory
from rollick.envs.goals import goals_of
from rollick.envs.inspection import Inspected, inspect
from rollick.envs.options import EnvOptions
from rollick.envs.vector.base import EpisodePlan
from rollick.envs.vector.compiled import CompiledEnv
from rollick.envs.vector.host import HostEnv, in_process
from rollick.errors import Refused, RunFailed, flag
from rollick.resolve import combinations, games
from rollick.resolve.compatibility import algorithms_for, check_combination, codec_for, spec_for
from rollick.resolve.history import History, measure_history, show_frames
from rollick.resolve.horizon import Lateness, is_sum_of_steps, measure_lateness
from rollick.resolve.lists import survey_lists
from rollick.resolve.probe import (
    Probe,
    compiled_step_seconds,
    measure_informative,
    probe,
    uses_every_parameter,
)
from rollick.spaces import structure
from rollick.spaces.actions import quantities
from rollick.spaces.codec import SpaceCodec
from rollick.spaces.games import GameCodec, one_seat
from rollick.spaces.info import EnvInfo
from rollick.spaces.mixed import is_mixed

# Of the budget, between these numbers of seconds.
PROBING, SHORTEST_PROBE, LONGEST_PROBE = 0.02, 1.5, 20.0
# Slow steps may go on for this share of a timed run, or these seconds, until an episode has ended.
WAITING, LONGEST_WAIT = 0.1, 600.0
TIMED_ENVS = 64
# A budget in steps alone is planned for a nominal machine, so that a busy one chooses the same.
NOMINAL_FLOPS, NOMINAL_STEP, NOMINAL_COMPILED_STEP, NOMINAL_OPENING = 1e11, 1e-4, 1e-6, 2.0
MIXING = "ppo", "sac"
HISTORY = "frame_stack", "past_actions", "memory"
LARGEST_RETURN = 5  # of the rewards once they are normalised
# A grid of returns needs their size to be known, and has a loss of its own.
FOR_ATOMS = {
    "normalise_rewards": True,
    "largest_return": LARGEST_RETURN,
    "reward_scale": 1,
    "loss": "squared",
}
MOST_OPTIONS = 256
LARGEST_IMAGE, IMAGE_SIZE, SMALLEST_SCENE, MOST_CODES = 100, 64, 32, 2048


@dataclass(frozen=True)
class Survey:
    """A survey holds all that a choice may depend on. The task's name is not in it."""

    info: EnvInfo
    spec: Spec
    probe: Probe
    algorithms: list[str]  # that fit the spaces and have the settings that were given
    reading: dict[str, object]  # settings for how to read the observation
    reasons: list[str]  # for those
    has_numbers: bool
    is_masked: bool
    has_limits: bool
    has_goals: bool
    allows_atoms: bool  # no setting that was given rules out a grid of returns
    is_compiled: bool
    can_be_sent: bool  # to workers
    step_seconds: float  # in training
    open_seconds: float  # for one more environment, up to its first step
    flops: float  # of this machine, in small matrix products
    cores: int
    is_timed: bool = True  # if not, the seconds and the flops are nominal ones
    seats: int = 0  # in self-play, where `spec` is one seat's
    history: History = dataclasses.field(default_factory=History)
    lateness: Lateness | None = None

    @property
    def has_many_options(self) -> bool:
        """Return True if the choices have too many combinations to give each a value."""
        actions = self.spec.actions
        return isinstance(actions, Choices) and math.prod(actions.sizes) > MOST_OPTIONS


def survey(
    draft: Draft,
    allowance: SurveyAllowance | None = None,
    log: Dataset | None = None,
    wanted: Collection[str] = (),
) -> Survey:
    """Try the environment, and close it again so that the run starts as its repeat would.

    Only the `wanted` algorithms are offered, if any of those fits.
    """
    with contextlib.ExitStack() as opened:
        if runtime.is_accelerated():
            # Costs are counted in the CPU's units. On a GPU, these timings would be of launches.
            opened.enter_context(runtime.using("cpu"))
        seed = draft.settings.run.seed
        inspected = inspect(draft.factory, draft.settings.env, 0, opened, seed, allowance)
        info, allowance, reasons = inspected.info, inspected.allowance, list[str]()
        algorithms = _list_candidates(draft, info, wanted)
        reading = _leave_out_text(info, reasons)
        if {"ppo", "sac", "mappo"} & {*algorithms} and any(quantities(info.action_space, "boxes")):
            reading["ordered"] = "boxes"

        def draft_so_far() -> Draft:
            return draft.choose(algorithms[0], Layer(Origin.CHOICE, dict(reading)))

        def read_so_far() -> tuple[RunSettings, SpaceCodec]:
            settings = draft_so_far().settings
            return settings, codec_for(settings, info)

        listed, why = survey_lists(draft_so_far(), inspected, finds_tables=True)
        reading, reasons = reading | listed, reasons + why
        if listed.get("pointer"):
            algorithms = _list_candidates(draft.add(Layer(Origin.PROBLEM, listed)), info, wanted)
        settings, codec = read_so_far()
        options, run, started = settings.env, settings.run, time.perf_counter()
        env, copies = open_for_play(draft.factory, settings, inspected, codec, opened)
        if copies == 1 and not (info.num_envs or inspected.compiled):
            info, allowance.is_capped = dataclasses.replace(info, num_envs=1), True
        open_seconds = time.perf_counter() - started
        seconds = min(max(PROBING * 60 * (run.minutes or 0), SHORTEST_PROBE), LONGEST_PROBE)
        patience = max(WAITING * 60 * run.minutes, seconds) if run.minutes else LONGEST_WAIT
        if not (is_timed := bool(run.minutes or not draft.asked.get("steps"))):
            seconds = patience = math.inf
        time_limit = options.max_episode_steps or info.time_limit
        probed = probe(env, codec, time_limit, seconds, allowance, patience)
        probed = _add_facts_of(log, probed) if log else probed
        reading |= _read_images(codec, probed, draft.factory.defaults(options.pixels), reasons)
        may_replay = allowance.may_play and not allowance.is_capped
        if may_replay and _all_apply(draft, info, env, codec):
            reasons.append("every Box was seen to matter whatever is chosen, so all apply at once")
            reading["simultaneous"], algorithms = True, [x for x in algorithms if x in MIXING]
        allowance.taken += env.replayed_steps
        settings, codec = read_so_far()
        has_goals = _has_goals(inspected, codec, settings.env)
        history = History() if has_goals else _test_history(draft, info, codec, probed)
        reading |= _show_history(history, reasons)
        lateness = measure_lateness(probed.played) if probed.played and not info.is_team else None
        if lateness and not has_goals and _can_redistribute(draft_so_far(), info, codec, probed):
            reasons.append("each late reward adds up its steps, so it is spread back over them")
            reading["redistribute"], lateness = True, None
            probed = dataclasses.replace(probed, informative=1.0)
        settings, codec = read_so_far()
        is_compiled = inspected.trains_compiled(settings.env, run.twin)
        step_seconds = probed.step_seconds
        if not is_timed:
            step_seconds = NOMINAL_COMPILED_STEP if is_compiled else NOMINAL_STEP
        elif inspected.compiled and is_compiled:
            compiled = CompiledEnv.of(inspected.compiled, codec, settings.env, TIMED_ENVS)
            step_seconds = compiled_step_seconds(compiled)
        layout = codec.observations
        return Survey(
            info=info,
            spec=spec_for(codec, settings.env.frame_stack, env.num_envs),
            probe=probed,
            algorithms=algorithms,
            reading=reading,
            reasons=reasons,
            has_numbers=bool(layout.numbers or layout.pictures or layout.lists),
            is_masked=env.frame.mask is not None,
            has_limits=bool(options.limit),
            has_goals=has_goals,
            allows_atoms=all(draft.asked.get(name, x) == x for name, x in FOR_ATOMS.items()),
            is_compiled=is_compiled,
            can_be_sent=bool(draft.factory.name) and info.num_envs is None and not is_compiled,
            step_seconds=step_seconds,
            open_seconds=open_seconds + probed.first_step_seconds if is_timed else NOMINAL_OPENING,
            flops=flops_per_second() if is_timed else NOMINAL_FLOPS,
            cores=runtime.threads(),
            is_timed=is_timed,
            history=history,
            lateness=lateness,
            seats=len(codec.agents) if isinstance(codec, GameCodec) else 0,
        )


def _test_history(draft: Draft, info: EnvInfo, codec: SpaceCodec, probed: Probe) -> History:
    """Test one agent's numbers, unless the user has said what it is to see of the past."""
    layout, played = codec.observations, probed.played
    is_told = draft.asked.keys() & {*HISTORY, "network"}
    if not played or is_told or info.is_team or layout.pictures or layout.lists:
        return History()
    unheld = jax.tree.map(lambda x: x[: probed.unheld_steps], played)
    return measure_history(unheld, layout.category_sizes, codec.actions.spec)


def _can_redistribute(draft: Draft, info: EnvInfo, codec: SpaceCodec, probed: Probe) -> bool:
    layout, features = codec.observations, combinations.find_features(draft, info)
    conflicts = combinations.find_conflicts(features | {"redistribute"}, draft.kind)
    if any("redistribute" in x.features for x in conflicts) or layout.pictures or layout.lists:
        return False
    assert probed.played
    if "redistribute" in draft.asked:
        return "redistribute" in features
    return is_sum_of_steps(probed.played, layout.category_sizes, codec.actions.spec)


def _show_history(history: History, reasons: list[str]) -> dict[str, object]:
    if history.has_cue:
        reasons.append("rewards depend on something seen long before, so it has a memory")
        return {"memory": "gru"}
    if history.frames == 1:
        return {}
    reasons.append(
        f"the past explains {min(history.explained, 1):.0%} more of a change than the present "
        f"does, so it sees its last {history.frames} observations and actions"
    )
    return show_frames(history.frames)


def _add_facts_of(log: Dataset, probed: Probe) -> Probe:
    """Take from the logged episodes what random play would have shown."""
    cut, falls = log.lengths[~log.terminated], int(log.terminated.sum())
    if log.lengths.min() == log.lengths.max():
        cut, falls = log.lengths, 0
    rewards = np.delete(log.rewards, log.ends)
    return dataclasses.replace(
        probed,
        horizon=probed.horizon or (int(cut.max()) if len(cut) else None),
        ends_early=falls > 0,
        informative=measure_informative(rewards, np.zeros((len(rewards), 1), int), falls),
    )


def open_for_play(
    factory: EnvFactory,
    settings: RunSettings,
    inspected: Inspected,
    codec: SpaceCodec,
    opened: contextlib.ExitStack,
) -> tuple[HostEnv, int]:
    """Open the environment for random play, and count the copies that it allowed, up to two."""
    envs = _open_again(factory, settings.env, inspected, opened)
    # With seeds that no run has, since its steps may be kept beside the run's own.
    plan = EpisodePlan(settings.run.seed + 2**53, inspected.info.num_envs or 1)
    return HostEnv(in_process(envs[-1:], codec, settings.env, plan), plan.num_envs), len(envs)


def _open_again(
    factory: EnvFactory, options: EnvOptions, inspected: Inspected, opened: contextlib.ExitStack
) -> list[gymnasium.Env]:
    """Open the environment, and a second if it allows one."""
    if not inspected.info.num_envs:
        with contextlib.suppress(Refused, RunFailed):
            return factory.open(options, opened, 2, inspected.instance)
    return factory.open(options, opened, 1, inspected.instance)


def _list_candidates(draft: Draft, info: EnvInfo, wanted: Collection[str]) -> list[str]:
    """List the algorithms that fit the spaces, have the settings given and can do what they ask."""
    check_combination(draft, info)
    is_game = info.is_team and games.is_self_play(draft.settings.run, info)
    own = one_seat(info, draft.factory.label) if is_game else info
    fitting = algorithms_for(own, draft.settings.env, may_be_one_step=True)
    if not fitting:
        # One of these says what is wrong.
        check_combination(draft.choose(list_having(draft.asked)[0], Layer(Origin.CHOICE, {})), info)
        codec_for(draft.settings, info)
    if suited := [name for name in list_having(draft.asked) if name in fitting]:
        able = combinations.list_able(combinations.find_features(draft, info))
        able = [name for name in suited if name in able and _takes_all(draft, name)]
        # If none is able, the first is refused later for its own reason.
        return [name for name in able if name in wanted] or able or suited
    odd = [name for name in draft.asked if not {*list_having([name])} & {*fitting}] or draft.asked
    raise Refused(
        f"Of the algorithms that fit {draft.factory.label}, {', '.join(fitting)}, none has "
        f"{' with '.join(map(flag, odd))}. Leave that out."
    )


def _takes_all(draft: Draft, algorithm: str) -> bool:
    """Return True if it takes every value given, which one with the same settings may not."""
    try:
        return bool(draft.choose(algorithm, Layer(Origin.CHOICE, {})).settings)
    except Refused:
        return False


def _leave_out_text(info: EnvInfo, reasons: list[str]) -> dict[str, object]:
    """Leave out text beside other leaves, as a network could make nothing of it."""
    leaves = dict(structure.leaves(info.observation_space))
    text = [
        path
        for path, leaf in leaves.items()
        if isinstance(leaf, spaces.Text) or (leaf.dtype is not None and leaf.dtype.kind == "U")
    ]
    if info.is_team or not 0 < len(text) < len(leaves):
        return {}
    reasons.append(f"{', '.join(map(structure.dotted, text))} is text, and is left out")
    return {"observe": tuple(structure.dotted(path) for path in leaves if path not in text)}


def _all_apply(draft: Draft, info: EnvInfo, env: HostEnv, codec: SpaceCodec) -> bool:
    """Return True if every Box applies whichever option is chosen."""
    actions, asked = codec.actions.spec, draft.asked
    is_told = asked.keys() & {"simultaneous", "parameter_sizes", "flat_actions"}
    if is_told or not (isinstance(actions, Parameterised) and is_mixed(info.action_space)):
        return False
    is_open = info.repeatable and "ppo" in list_having(asked) and not draft.factory.is_harmless
    return is_open and uses_every_parameter(env, actions)


def _read_images(
    codec: SpaceCodec, probed: Probe, usual: dict[str, object], reasons: list[str]
) -> dict[str, object]:
    pictures, reading = codec.observations.pictures, dict[str, object]()
    if not pictures or usual.keys() & {"image_size", "frame_stack"}:
        return reading
    height, width, channels = max(picture.shape for picture in pictures)
    pairs = zip(probed.brightest, pictures, strict=True)
    is_dark = all(seen <= picture.brightest / 8 for seen, picture in pairs)
    if is_dark and height * width * channels <= MOST_CODES:
        reasons.append("its grid holds small codes and not shades, so it is read as numbers")
        return {"image_layout": "flat"}
    if channels == 1 and max(height, width) < SMALLEST_SCENE and not probed.informative:
        reasons.append("a search must tell each place on its grid apart, so it is read as numbers")
        return {"image_layout": "flat"}
    if min(height, width) > LARGEST_IMAGE:
        reasons.append(f"its images are shrunk to {IMAGE_SIZE} pixels a side")
        reading["image_size"] = IMAGE_SIZE
    if min(height, width) >= SMALLEST_SCENE and channels in (1, 3):
        reasons.append("one image shows no speed, so three are stacked")
        reading["frame_stack"] = 3
    return reading


def _has_goals(inspected: Inspected, codec: SpaceCodec, options: EnvOptions) -> bool:
    try:
        return bool(goals_of(inspected.instance, codec, options, "it"))
    except Refused:
        return False


def flops_per_second(side: int = 128, products: int = 200) -> float:
    repeated = jax.jit(lambda x: jax.lax.fori_loop(0, products, lambda _, y: y @ x, x))
    ones, seconds = jnp.full((side, side), 1 / side, jnp.float32), []
    for _ in range(4):
        started = time.perf_counter()
        jax.block_until_ready(repeated(ones))
        seconds.append(time.perf_counter() - started)
    return 2 * side**3 * products / min(seconds)
