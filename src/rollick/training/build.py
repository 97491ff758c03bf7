"""From a `Config` to a loop and its environments, traced but not compiled.

All that can be refused has been by the end of `build`, and nothing has been written.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gymnasium
import jax
import numpy as np
from jaxtyping import Array

from rollick import importing
from rollick.agents.common.settings import WithReplay
from rollick.buffers.base import Buffer
from rollick.buffers.replay import ReplayBuffer
from rollick.buffers.rollout import RolloutBuffer
from rollick.buffers.uneven import UnevenRolloutBuffer
from rollick.config.config import Config
from rollick.core import Frame, Spec
from rollick.datasets.dataset import Dataset
from rollick.envs.allowance import Round
from rollick.envs.goals import goals_of
from rollick.envs.inspection import Inspected
from rollick.envs.outside import Outside
from rollick.envs.vector.base import EpisodePlan
from rollick.envs.vector.compiled import CompiledEnv
from rollick.envs.vector.host import SINGLE, HostEnv, in_process
from rollick.errors import Refused, flag
from rollick.evaluation.evaluate import Evaluator
from rollick.evaluation.play import Renderer
from rollick.loop import capacity
from rollick.loop.drivers.base import Driver
from rollick.loop.drivers.compiled import CompiledDriver
from rollick.loop.drivers.host import HostDriver
from rollick.loop.drivers.lanes import STAGGERED
from rollick.loop.drivers.offline import OfflineDriver
from rollick.loop.drivers.own_loop import OwnLoopDriver
from rollick.loop.extension import Extension
from rollick.loop.guide import Guide
from rollick.loop.imagination import Imagination
from rollick.loop.lagrangian import Lagrangian
from rollick.loop.loop import Loop
from rollick.loop.novelty import Novelty
from rollick.loop.random_actions import RandomActions
from rollick.loop.redistribution import Redistribution
from rollick.loop.self_play import GameLoop
from rollick.loop.state import RunState, seeds_from
from rollick.maths.trees import firmly_typed
from rollick.policy import file as policy_file
from rollick.policy.policy import Policy
from rollick.resolve import combinations
from rollick.resolve.rehearsal import check_costs
from rollick.storage.progress import Progress
from rollick.tasks.interface import JaxEnv
from rollick.training import warm_start
from rollick.training.demonstrations import Logged, misread
from rollick.training.evaluators import open_evaluator, open_training_evaluator, renderer_for


@dataclass(frozen=True)
class Built:
    config: Config
    progress: Progress
    loop: Loop
    env: HostEnv | CompiledEnv | Frame  # an example frame, where nothing can be stepped
    driver_class: Callable[..., Driver]
    blank: Callable[[np.ndarray], RunState]  # from the run's seeds
    shapes: RunState  # of what that gives
    evaluator: Evaluator | None
    on_training_split: Evaluator | None  # if the `evaluator` has a validation split
    shares_env: bool  # evaluation borrows the environment that training uses
    renderer: Renderer | None  # where episodes are filmed or shown
    origin: Policy | None  # whose weights a new run starts from
    copies_origin: bool  # by imitation, since its networks have another form
    logged: Logged | None
    opening: list[Round]  # played already, as a new run's first steps
    notes: list[str]  # for the user, on what was decided for them


def build(
    config: Config,
    inspected: Inspected,
    progress: Progress,
    opened: contextlib.ExitStack,
    log: Dataset | None = None,
    debug: bool = False,
) -> Built:
    for function in (config.env.reward_function, config.env.metrics_function):
        importing.load_function(function)
    notes, is_new = list[str](), not progress.steps
    logged = Logged.of(log, config, inspected.info) if log else None
    env: HostEnv | CompiledEnv | Frame
    env, envs = (
        (logged.frame, [])
        if logged and config.is_offline
        else _open_environments(config, inspected, opened, notes, progress)
    )
    evaluator = open_evaluator(config, inspected, envs, opened, notes)
    shares_env = bool(evaluator and envs and evaluator.envs[0].unwrapped is envs[0].unwrapped)
    if isinstance(env, HostEnv):
        _plan_restoring(env, inspected, shares_env)
    renderer = renderer_for(config, envs, opened)
    progress = progress.sized_for(config.run.steps, log.steps if log else 0)
    loop = dataclasses.replace(_create_loop(config, inspected, progress, opened), is_debugged=debug)
    if logged and config.is_offline:
        loop, progress = _fit_to_dataset(loop, progress, logged)

    driver_class: type[Driver] = CompiledDriver if isinstance(env, CompiledEnv) else HostDriver
    driver_class = OfflineDriver if config.is_offline else driver_class
    create_driver: Callable[..., Driver] = driver_class
    if isinstance(config.factory, Outside):
        spec = dataclasses.replace(loop.spec, num_envs=STAGGERED)
        wide = _create_extensions(config, spec, loop.buffer)
        driver_class, create_driver = OwnLoopDriver, functools.partial(OwnLoopDriver, wide=wide)

    @jax.jit
    def blank(seeds: Array) -> RunState:
        return firmly_typed(driver_class.blank(loop, env, seeds))

    capacity.check_fits(shapes := blank.eval_shape(seeds_from(0)), config)
    if shapes.observer.stack.mask is not None:
        _check_can_be_masked(config)
    policy_file.check_storable(config.agent.policy_networks(shapes.agent))
    origin = misfit = None
    if is_new and config.run.init_from:
        path = policy_file.file_of(Path(config.run.init_from))
        origin = policy_file.load(path, **config.own_code)
        misfit = warm_start.misfit(loop, shapes, origin, config.run.init_from)
        if misfit := misfit or misread(origin, config.codec, config.run.init_from):
            if not (config.run.is_guided and logged):
                raise misfit
            logged.check_can_teach(origin, config.run.init_from)
    return Built(
        config=config,
        progress=progress,
        loop=loop,
        env=env,
        driver_class=create_driver,
        blank=blank,
        shapes=shapes,
        evaluator=evaluator,
        on_training_split=open_training_evaluator(config, opened),
        shares_env=shares_env,
        renderer=renderer,
        origin=origin,
        copies_origin=bool(misfit),
        logged=logged,
        opening=inspected.allowance.opening,
        notes=notes,
    )


def _check_can_be_masked(config: Config) -> None:
    features = {combinations.MASKS, *(name for name, x in config.agent.values().items() if x)}
    for conflict in combinations.find_conflicts(features, None):
        if combinations.MASKS in conflict.features:
            raise Refused(conflict.reason)


def _plan_restoring(env: HostEnv, inspected: Inspected, shares_env: bool) -> None:
    """A resume plays old actions again, which must never reach a real machine."""
    if not inspected.info.repeatable:
        env.why_not_restorable = "the environment is marked nondeterministic"
    elif inspected.is_single or shares_env:
        env.why_not_restorable = SINGLE
    else:
        env.keep_logs()


def _fit_to_dataset(loop: Loop, progress: Progress, logged: Logged) -> tuple[Loop, Progress]:
    """Size replay to hold the dataset and no more."""
    if progress.log_digest not in (None, logged.digest):
        raise Refused(
            f"{logged.log.label}, or how it is read, has changed since this run began. Put it back "
            "as it was, or start a new run on it with --init-from."
        )
    buffer = loop.buffer
    assert isinstance(buffer, ReplayBuffer)
    buffer = dataclasses.replace(buffer, rows=logged.log.rows + loop.frames + buffer.n_step)
    progress.log_digest = logged.digest
    return dataclasses.replace(loop, buffer=buffer), progress


def _open_environments(
    config: Config,
    inspected: Inspected,
    opened: contextlib.ExitStack,
    notes: list[str],
    progress: Progress,
) -> tuple[HostEnv | CompiledEnv | Frame, list[gymnasium.Env]]:
    """Open what training steps, and list any of its environments that are in this process."""
    num_envs, codec, options = config.run.num_envs, config.env_codec, config.env
    if isinstance(config.factory, Outside):
        if not progress.steps:
            progress.unseen_costs = sorted(options.limits)
        return config.factory.example_frame(codec, options), []
    if inspected.compiled and inspected.trains_compiled(options, config.run.twin):
        if inspected.compiled is not inspected.instance:
            notes.append(
                f"Training on a compiled twin of {config.factory.label} ({flag('no_twin')} "
                "uses the real one, as evaluation always does)."
            )
        return _trace(inspected.compiled, config), []
    if inspected.compiled and config.run.twin:
        notes.append("Stepping from Python, since an option given needs it between steps.")
    if options.limit and not progress.steps:
        progress.unseen_costs = sorted(check_costs(config.factory, options, inspected, codec))
    plan = EpisodePlan(config.run.seed, num_envs)
    if inspected.workers:
        inspected.workers.start(codec, options, plan)
        return HostEnv(inspected.workers, num_envs), []
    envs = config.factory.open(options, opened, num_envs, inspected.instance)
    return HostEnv(in_process(envs, codec, options, plan), num_envs), envs


def _trace(env: JaxEnv, config: Config) -> CompiledEnv:
    try:
        return CompiledEnv.of(env, config.env_codec, config.env, config.run.num_envs)
    except Refused:
        raise
    except Exception as error:
        raise importing.user_failure(
            "The JAX environment raised while being traced", error
        ) from error


def _goes_online(config: Config) -> bool:
    return config.run.is_guided and not config.is_offline


def _create_extensions(config: Config, spec: Spec, buffer: Buffer) -> tuple[Extension, ...]:
    """List the run's extensions, in order.

    Imagined steps earn a bonus too, and a greedy episode's actions replace any random ones.
    """
    agent, is_on_policy, extensions = config.agent, buffer.is_on_policy, list[Extension]()
    if isinstance(agent, WithReplay) and isinstance(buffer, ReplayBuffer) and agent.model_share:
        extensions.append(Imagination(agent, spec, buffer))
    if agent.novelty:
        extensions.append(Novelty(agent, spec, is_on_policy, is_imagining=bool(extensions)))
    if agent.redistribute:
        extensions.append(Redistribution(spec, config.codec.observations.category_sizes))
    extensions.append(RandomActions(agent, spec))
    if spec.costs:
        extensions.append(Lagrangian(agent, spec.num_envs, config.env.limits, is_on_policy))
    if _goes_online(config) and config.run.guide_steps and not is_on_policy:
        extensions.append(Guide(agent, config.run.guide_steps))
    return tuple(extensions)


def _create_loop(
    config: Config, inspected: Inspected, progress: Progress, opened: contextlib.ExitStack
) -> Loop:
    agent, spec, frames = config.agent, config.spec, config.env.frame_stack
    if agent.reads_goals():
        # Goals are judged while learning, which is here even if the environments are in workers.
        judge = config.factory.make(config.env, opened) if inspected.workers else inspected.instance
        goals = goals_of(judge, config.codec, config.env, config.factory.label)
        spec = dataclasses.replace(spec, goals=goals)
    longest = progress.longest_budget
    most_steps = longest and longest * spec.num_envs // config.run.num_envs
    buffer = agent.buffer(
        spec, frames, most_steps and most_steps + spec.num_envs * progress.preloaded
    )
    sizes, seating = config.codec.observations.category_sizes, config.seating
    extensions = _create_extensions(config, spec, buffer)
    if seating is None:
        return Loop(agent, spec, buffer, sizes, frames, extensions, actuator=config.actuator)
    if seating.turn > 1 and isinstance(buffer, RolloutBuffer):
        buffer = UnevenRolloutBuffer(buffer.length)
    game: Any = inspected.compiled
    rules = game.rules if "game" in agent.accepts else None
    return GameLoop(
        agent,
        spec,
        buffer,
        sizes,
        frames,
        extensions,
        actuator=config.actuator,
        seating=seating,
        pool_epsilon=config.run.pool_epsilon,
        rules=rules,
    )
