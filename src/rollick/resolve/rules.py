"""From a request and what its environment says of itself to the run's `Config`."""

import dataclasses
from typing import Any

from rollick.config import presets
from rollick.config.config import Config
from rollick.config.request import Request
from rollick.config.run import SELF
from rollick.envs.notes import Caution
from rollick.errors import Refused
from rollick.resolve import games
from rollick.resolve.compatibility import codec_for, spec_for
from rollick.spaces.games import GameCodec, Seating
from rollick.spaces.info import EnvInfo
from rollick.spaces.mixed import is_mixed
from rollick.spaces.parameterised import ParameterisedLayout

LONGEST_EPISODE = 1000


def resolve(request: Request, info: EnvInfo) -> Config:
    """What the environment settles is one more layer, over all that was asked for."""
    notes = [*request.reasons, *(x for x in info.notes if not isinstance(x, Caution))]
    _check_validation(request)
    request = _in_self_play(request, info)
    settled = _num_envs(request, info) | _time_limit(request, info, notes)
    settled |= _evaluation(request, info, notes)
    settings = request.also(**settled).settings if settled else request.settings
    codec = codec_for(settings, info)
    if isinstance(codec.actions, ParameterisedLayout) and _may_be_misread(request, info):
        notes.append("Each Box is taken to belong to one choice. If all apply, add --simultaneous.")
    run, seating = settings.run, None
    if isinstance(codec, GameCodec):
        seating = Seating.of(codec, run.num_envs, run.pool_share, run.pool_size)
        codec = codec.seat
    spec = spec_for(codec, settings.env.frame_stack, seating.learners if seating else run.num_envs)
    spec = dataclasses.replace(spec, costs=len(settings.env.limits))
    return Config(**vars(settings), codec=codec, spec=spec, notes=tuple(notes), seating=seating)


def _check_validation(request: Request) -> None:
    run, options = request.settings.run, request.settings.env
    if not run.eval_env_args or run.eval_env is not None:
        return
    if request.is_offline:
        raise Refused("With a log alone, --eval-env-args are for an --eval-env. Give one.")
    if request.factory.is_instance or options.single_instance:
        raise Refused(
            "--eval-env-args opens the environment a second time, which a single instance does not "
            "allow. Give a class or function that makes one, or another --eval-env."
        )


def _in_self_play(request: Request, info: EnvInfo) -> Request:
    """It is written down, and with no preset of its own it takes the settings that suit it."""
    if not games.is_self_play(request.settings.run, info):
        return request
    if request.preset in (presets.DEFAULT, presets.PLAIN):
        usual = games.usual(request.kind, info) | dict(request.chosen)
        request = request.choosing(request.algorithm, usual, request.reasons, request.preset)
    return request.also(opponent=SELF)


def _may_be_misread(request: Request, info: EnvInfo) -> bool:
    """Whether only the form of its space says that this is a choice with parameters."""
    is_told = request.reasons or request.settings.env.parameter_sizes or request.factory.is_harmless
    return "mixed" in request.kind.accepts and is_mixed(info.action_space) and not is_told


def _num_envs(request: Request, info: EnvInfo) -> dict[str, Any]:
    """A vector environment or a lone instance settles it, whatever the preset says."""
    if info.num_envs is None:
        return {}
    if (asked := request.asked.get("num_envs", info.num_envs)) != info.num_envs:
        why = "this vector environment has" if info.is_vector else "a single instance is"
        raise Refused(
            f"num_envs is {asked}, but {why} {info.num_envs}. Leave out --num-envs, or give a "
            "class or function that makes one environment."
        )
    return {"num_envs": info.num_envs}


def _time_limit(request: Request, info: EnvInfo, notes: list[str]) -> dict[str, Any]:
    if not request.kind.controls_resets:
        return {}
    if info.is_vector:
        raise Refused(
            f"{request.algorithm} starts and stops each environment by itself, which a vector "
            "environment does not allow. Give rollick the single environment instead."
        )
    if info.time_limit or request.settings.env.max_episode_steps:
        return {}
    notes.append(
        f"{request.factory.label} has no time limit, and {request.algorithm} waits for episodes to "
        f"end, so they are cut at {LONGEST_EPISODE:,} steps (--max-episode-steps changes that)."
    )
    return {"max_episode_steps": LONGEST_EPISODE}


def _evaluation(request: Request, info: EnvInfo, notes: list[str]) -> dict[str, Any]:
    """A vector environment that cannot be opened twice has nowhere to be evaluated."""
    run, factory = request.settings.run, request.factory
    is_alone = factory.is_instance or request.settings.env.single_instance
    has_another = run.eval_env is not None and run.eval_env is not factory.recipe
    if has_another or not (info.is_vector and is_alone and run.evaluates):
        return {}
    if request.asked.get("eval_every"):
        raise Refused(
            "Evaluating would break into the episodes of this vector environment. Give "
            "--eval-env, or turn evaluation off with --eval-every 0."
        )
    notes.append("Evaluation is off: a vector environment needs --eval-env for it.")
    return {"eval_every": 0}
