"""Opening the environments on which a run's policies are scored and shown."""

import contextlib
import dataclasses
from pathlib import Path
from typing import Any

from rollick.config.config import Config
from rollick.envs.factory import EnvFactory
from rollick.envs.inspection import Inspected
from rollick.envs.options import EnvOptions
from rollick.errors import Refused, RunFailed
from rollick.evaluation import video
from rollick.evaluation.evaluate import MOST_ENVS, EvalOptions, Evaluator
from rollick.evaluation.play import Renderer, open_renderer


def open_evaluator(
    config: Config,
    inspected: Inspected,
    envs: list[Any],
    opened: contextlib.ExitStack,
    notes: list[str],
) -> Evaluator | None:
    """`envs` are those that training steps in this process, which it borrows as a last resort."""
    run, factory, spaces = config.run, _bare(config.factory), (config.codec, config.env)
    if not run.evaluates:
        return None
    # In a timed run, what opens several times for training does so for evaluation too.
    is_plural = run.is_paced and len(envs) > 1 and run.eval_env is None
    num_envs = min(len(envs), MOST_ENVS) if is_plural else None
    options = EvalOptions(
        episodes=run.eval_episodes, num_envs=num_envs, opponent=run.evaluated_against
    )
    if run.eval_env_args or (run.eval_env is not None and run.eval_env is not factory.recipe):
        return Evaluator.open(_other(config), config.codec, _unvaried(config), options, opened)
    if config.env.single_instance and not envs:
        # Training is compiled, which leaves the one instance free.
        return Evaluator(
            factory.open(config.env, opened, 1, inspected.instance),
            factory,
            *spaces,
            options.opponent,
        )
    if not config.env.single_instance:
        try:
            evaluator = Evaluator.open(factory, *spaces, options, opened)
            if not any(evaluator.envs[0].unwrapped is env.unwrapped for env in envs):
                return evaluator
        except RunFailed:
            if len(envs) != 1:
                raise
            notes.append(
                f"A second {factory.label} would not open (--single-instance skips trying)."
            )
    if inspected.info.is_vector:
        notes.append("Evaluation is off: a vector environment needs --eval-env for it.")
        return None
    notes.append("There is one instance only, so evaluations wait for the end of an episode.")
    evaluator = Evaluator(envs, factory, *spaces, options.opponent)
    evaluator.replays_faults = False  # since every step of the instance is counted
    return evaluator


def open_training_evaluator(config: Config, opened: contextlib.ExitStack) -> Evaluator | None:
    """With a validation split, open the training split too, to show the gap between them."""
    run = config.run
    if not (run.evaluates and run.eval_env_args) or run.eval_env is not None:
        return None
    options = EvalOptions(episodes=run.eval_episodes, opponent=run.evaluated_against)
    return Evaluator.open(_bare(config.factory), config.codec, config.env, options, opened)


def _bare(factory: EnvFactory) -> EnvFactory:
    """Without training's opponent, since an evaluation seats its own."""
    return dataclasses.replace(factory, wrapper=None)


def _unvaried(config: Config) -> EnvOptions:
    return dataclasses.replace(config.env, vary_env=None)


def _other(config: Config) -> EnvFactory:
    """Give the environment that evaluation has to itself."""
    run, factory, own = config.run, _bare(config.factory), config.run.eval_env_args or {}
    if run.eval_env is None:
        return dataclasses.replace(factory, arguments={**factory.arguments, **own})
    # With a log alone, the run's arguments can only be this one's.
    return EnvFactory.of(run.eval_env, {**factory.arguments, **own} if config.is_offline else own)


def renderer_for(config: Config, envs: list[Any], opened: contextlib.ExitStack) -> Renderer | None:
    run, factory = config.run, _bare(config.factory)
    if run.video_every:
        video.check(Path(f"video.{run.video_format}"))
    if run.watch_every:
        video.check(None)
    if not (run.video_every or run.watch_every):
        return None
    if run.eval_env is not None or run.eval_env_args:
        factory = _other(config)
    elif config.env.single_instance or any(factory.recipe is env for env in envs):
        raise Refused(
            "Episodes are shown on an environment of their own, and this one is a single instance. "
            "Give a class or function that makes one, or an --eval-env."
        )
    return open_renderer(factory, config.codec, _unvaried(config), opened, run.evaluated_against)
