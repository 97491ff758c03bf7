"""The rules by which a problem adds to a run's settings, and the `Config` that comes of them."""

import dataclasses
from collections.abc import Callable

from rollick.config.config import Config
from rollick.config.layers import Draft, Layer, Origin
from rollick.config.request import Request
from rollick.core import MixedActions
from rollick.envs.inspection import Inspected
from rollick.envs.notes import Caution
from rollick.envs.outside import Outside
from rollick.errors import Refused
from rollick.resolve import (
    combinations,
    control,
    fallbacks,
    games,
    lists,
    logs,
    residual,
    sizes,
    starting,
)
from rollick.resolve.compatibility import check_combination, codec_for, spec_for
from rollick.resolve.problem import Problem
from rollick.spaces.games import GameCodec, Seating
from rollick.spaces.info import EnvInfo
from rollick.spaces.mixed import is_mixed

LONGEST_EPISODE = 1000

# A rule gives None where it has nothing to add. Its layer's `Origin` says what that wins over.
Rule = Callable[[Draft, Problem], Layer | None]


def pass_on_notes(draft: Draft, problem: Problem) -> Layer:
    """Tell the user what was noticed of the environment or the log."""
    notes = tuple(note for note in problem.info.notes if not isinstance(note, Caution))
    return Layer(Origin.PROBLEM, {}, notes)


def fix_num_envs(draft: Draft, problem: Problem) -> Layer | None:
    """Take the count from a vector environment or a single instance, whatever the preset says."""
    info = problem.info
    if info.num_envs is None:
        return None
    if (asked := draft.asked.get("num_envs", info.num_envs)) != info.num_envs:
        why = "this vector environment has" if info.is_vector else "a single instance is"
        raise Refused(
            f"num_envs is {asked}, but {why} {info.num_envs}. Leave out --num-envs, or give a "
            "class or function that makes one environment."
        )
    return Layer(Origin.PROBLEM, {"num_envs": info.num_envs})


def add_time_limit(draft: Draft, problem: Problem) -> Layer | None:
    """Cut the episodes of an algorithm that would otherwise wait for ever."""
    has_limit = problem.info.time_limit or draft.settings.env.max_episode_steps
    if has_limit or not draft.kind.controls_resets:
        return None
    reason = (
        f"{draft.factory.label} has no time limit, and {draft.algorithm} waits for episodes to "
        f"end, so they are cut at {LONGEST_EPISODE:,} steps (--max-episode-steps changes that)."
    )
    return Layer(Origin.PROBLEM, {"max_episode_steps": LONGEST_EPISODE}, (reason,))


def drop_evaluation(draft: Draft, problem: Problem) -> Layer | None:
    """Turn evaluation off where there is no environment that it could play on."""
    settings, run = draft.settings, draft.settings.run
    has_another = run.eval_env is not None and run.eval_env is not draft.factory.recipe
    if isinstance(draft.factory, Outside) and not has_another:
        return Layer(Origin.PROBLEM, {"eval_every": 0})
    if has_another or not (
        problem.info.is_vector and settings.is_single_instance and run.evaluates
    ):
        return None
    if draft.asked.get("eval_every"):
        raise Refused(
            "Evaluating would break into the episodes of this vector environment. Give "
            "--eval-env, or turn evaluation off with --eval-every 0."
        )
    reason = "Evaluation is off: a vector environment needs --eval-env for it."
    return Layer(Origin.PROBLEM, {"eval_every": 0}, (reason,))


# Each rule sees the layers of those before it.
RULES: tuple[Rule, ...] = (
    starting.skip_random_start,
    residual.stay_near_base,
    logs.fit_log_alone,
    logs.make_room_in_replay,
    lists.fit_lists,
    pass_on_notes,
    games.suit_self_play,
    games.record_self_play,
    fix_num_envs,
    add_time_limit,
    drop_evaluation,
    fallbacks.keep_to_one_recipe,
)


def apply_rules(draft: Draft, problem: Problem) -> Config:
    """Add each rule's layer, and match the settings that result to the problem's spaces."""
    info = problem.info
    for rule in RULES:
        if layer := rule(draft, problem):
            draft = draft.add(layer)
        # A layer may bring a conflict, and the next rule should not have to meet it.
        check_combination(draft, info)
    settings, notes = draft.settings, draft.reasons
    codec = codec_for(settings, info)
    if codec.observations.pictures:
        check_combination(draft, info, combinations.IMAGES)
    if codec.observations.lists:
        check_combination(draft, info, combinations.LISTS)
    if isinstance(codec.actions.spec, MixedActions):
        check_combination(draft, info, combinations.MIXED)
    if codec.actions.has_parameters:
        check_combination(draft, info, combinations.PARAMETERISED)
        if _may_be_misread(draft, info):
            notes += (
                "Each Box is taken to belong to one choice. If all apply, add --simultaneous.",
            )
    run, seating = settings.run, None
    if isinstance(codec, GameCodec):
        seating = Seating.of(codec, run.num_envs, run.pool_share, run.pool_size)
        codec = codec.seat
    spec = spec_for(codec, settings.env.frame_stack, seating.learners if seating else run.num_envs)
    options = settings.env
    spec = dataclasses.replace(spec, costs=len(options.limits), durations=options.durations)
    if actuator := control.actuator_for(settings, codec, info.action_space):
        added = settings.env.frame_stack * actuator.width
        spec = dataclasses.replace(spec, vector=spec.vector + added)
    config = Config(
        **vars(settings), codec=codec, spec=spec, notes=notes, seating=seating, actuator=actuator
    )
    sizes.check_sizes(config, problem)
    return config


def resolve(request: Request, info: EnvInfo) -> Config:
    """Give the config of a request that names its algorithm, and has no log to be read."""
    return apply_rules(request.draft, Problem(Inspected(info), request.factory))


def _may_be_misread(draft: Draft, info: EnvInfo) -> bool:
    """Return True if only the form of the space says that this is a choice with parameters."""
    was_surveyed = draft.given_to_auto is not None
    is_known = was_surveyed or draft.settings.env.parameter_sizes or draft.factory.is_harmless
    return "mixed" in draft.kind.accepts and is_mixed(info.action_space) and not is_known
