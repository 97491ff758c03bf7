"""From a request to a loop that is ready to run. Everything that can be refused is refused here."""

import contextlib
import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import jax
from gymnasium.vector import VectorEnv

from rollick import importing
from rollick.core import Parameterised, Spec
from rollick.envs import datasets
from rollick.envs.compiled import CompiledEnv
from rollick.envs.copies import Backend, Plan
from rollick.envs.goals import goals_of
from rollick.envs.host import HostEnv, in_process, open_copies, open_one
from rollick.envs.opening import Declared
from rollick.envs.reader import Protocol
from rollick.envs.source import Source, is_jax_env
from rollick.envs.workers import Workers
from rollick.errors import Refused, RunFailed, flag
from rollick.policy import file as policy_file
from rollick.results import screens
from rollick.tasks.twins import twin_of
from rollick.training import capacity
from rollick.training.compiled_driver import CompiledDriver
from rollick.training.config import Config, Request
from rollick.training.driver import Driver
from rollick.training.evaluation import EvalOptions, Evaluator
from rollick.training.host_driver import HostDriver
from rollick.training.loop import Loop, RunState, seeds_from
from rollick.training.playing import Stage, open_stage
from rollick.training.progress import Progress
from rollick.training.protocol import protocol_for, spec_for
from rollick.training.store import Store, firmly_typed

LONGEST_EPISODE = 1000


@dataclass(frozen=True)
class Setup:
    config: Config
    protocol: Protocol
    loop: Loop
    env: HostEnv | CompiledEnv
    evaluator: Evaluator | None
    shares_env: bool  # evaluation borrows the environment that training uses
    stage: Stage | None  # where episodes are filmed or shown
    logged: list[datasets.Logged]  # the demonstrations, at a run's start
    notes: list[str]  # for the user, on what was decided for them

    @property
    def driver_kind(self) -> Any:
        return CompiledDriver if isinstance(self.env, CompiledEnv) else HostDriver

    def blank(self, seeds: Any) -> RunState:
        return firmly_typed(self.driver_kind.blank(self.loop, self.env, seeds))

    def driver(self, store: Store) -> Driver:
        return self.driver_kind(self.loop, store, self.env)


def prepare(
    request: Request, progress: Progress, opened: contextlib.ExitStack
) -> tuple[Setup, Any]:
    """Also gives the function that makes the blank state, traced but not yet compiled."""
    config, source, notes = request.resolve(), request.source, list[str]()
    for function in (config.env.reward_function, config.env.metrics_function):
        importing.load_function(function)
    first, workers = None, None
    if config.run.workers:
        if source.is_instance or config.env.single_instance:
            raise Refused(
                "--workers opens the environment again in each process, which a single instance "
                "does not allow. Give a class or function that makes one, or leave out --workers."
            )
        workers = Workers(source, config.run.num_envs, config.run.workers, config.env)
        opened.callback(workers.close)
    else:
        first = open_one(source, config.env, opened)
        config = _with_fixed_copies(request, config, first).resolve()
    declared = workers.declared if workers else Declared.by(first)
    if config.agent.gives_orders:
        config = _with_episodes_that_end(config, declared, first, notes)
    protocol = protocol_for(config, declared)

    copies, envs = config.run.num_envs, []
    env: HostEnv | CompiledEnv
    if (compiled := _compiled_form(config, first, notes)) is not None:
        env = _traced(compiled, protocol, copies)
    else:
        plan = Plan(config.run.seed, copies)
        if workers:
            workers.start(protocol, plan)
        else:
            envs = open_copies(source, copies, config.env, opened, first)
        backend: Backend = workers or in_process(envs, protocol, plan)
        env = HostEnv(backend, copies, declared.repeatable)

    evaluator = _evaluator(config, protocol, envs, opened, notes)
    if evaluator is None and config.run.eval_every:
        if request.asked.get("eval_every"):
            raise Refused(
                "Evaluating would break into the episodes of this vector environment. Give "
                "--eval-env, or turn evaluation off with --eval-every 0."
            )
        notes.append("Evaluation is off: a vector environment needs --eval-env for it.")
        config = dataclasses.replace(config, run=dataclasses.replace(config.run, eval_every=0))
    shares_env = bool(evaluator and envs and evaluator.envs[0] is envs[0])

    logged = _logged(config, protocol, declared) if not progress.steps else []
    progress.preloaded = max(progress.preloaded, sum(len(each.rewards) for each in logged))
    most_steps = progress.longest_budget and progress.longest_budget + copies * progress.preloaded
    spec = spec_for(protocol, copies)
    if config.agent.reads_goals():
        owner = open_one(source, config.env, opened) if first is None else first
        spec = dataclasses.replace(spec, goals=goals_of(owner, protocol, source.label))
    loop, stage = _loop(config, protocol, spec, most_steps), _stage(config, protocol, envs, opened)
    setup = Setup(config, protocol, loop, env, evaluator, shares_env, stage, logged, notes)
    blank = jax.jit(setup.blank)
    capacity.check_fits(shapes := blank.eval_shape(seeds_from(0)), config)
    policy_file.check_storable(config.agent.behaviour(shapes.agent))
    return setup, blank


def _with_fixed_copies(request: Request, config: Config, first: Any) -> Request:
    """A vector environment or a lone instance settles the number of copies, whatever the preset."""
    if isinstance(first, VectorEnv):
        copies, why = first.num_envs, "this vector environment has"
    elif config.env.single_instance or (request.source.is_instance and not is_jax_env(first)):
        copies, why = 1, "a single instance is"
    else:
        return request
    if request.asked.get("num_envs", copies) != copies:
        raise Refused(
            f"num_envs is {config.run.num_envs}, but {why} {copies}. Leave out --num-envs, or give "
            "a class or function that makes one copy."
        )
    return request.also(num_envs=copies)


def _with_episodes_that_end(
    config: Config, declared: Declared, first: Any, notes: list[str]
) -> Config:
    if isinstance(first, VectorEnv):
        raise Refused(
            f"{config.algorithm} starts and stops each copy by itself, which a vector environment "
            "does not allow. Give rollick the single environment instead."
        )
    if declared.time_limit or config.env.max_episode_steps:
        return config
    notes.append(
        f"{config.source.label} has no time limit, and {config.algorithm} waits for episodes to "
        f"end, so they are cut at {LONGEST_EPISODE:,} steps (--max-episode-steps changes that)."
    )
    options = dataclasses.replace(config.env, max_episode_steps=LONGEST_EPISODE)
    return dataclasses.replace(config, env=options)


def _compiled_form(config: Config, first: Any, notes: list[str]) -> Any:
    """The JAX environment to train on, if there is one and nothing needs Python between steps."""
    source = config.source
    if not config.run.twin or first is None:
        return None
    twin = twin_of(source.id or str(source.name), source.arguments, first)
    twin = twin if source.is_known_to_be_plain else None
    if not (twin or is_jax_env(first)):
        return None
    if config.env.need_python:
        notes.append("Stepping from Python, since an option given needs it between steps.")
        return None
    if twin:
        notes.append(
            f"Training on a compiled twin of {source.label} ({flag('no_twin')} uses the real one, "
            "as evaluation always does)."
        )
    return twin or first


def _traced(env: Any, protocol: Protocol, copies: int) -> CompiledEnv:
    try:
        return CompiledEnv.of(env, protocol, copies)
    except Refused:
        raise
    except Exception as error:
        raise importing.user_failure(
            "The JAX environment raised while being traced", error
        ) from error


def _evaluator(
    config: Config,
    protocol: Protocol,
    envs: list[Any],
    opened: contextlib.ExitStack,
    notes: list[str],
) -> Evaluator | None:
    run, source = config.run, config.source
    if not run.eval_every:
        return None
    options = EvalOptions(episodes=run.eval_episodes)
    if run.eval_env is not None and run.eval_env is not source.recipe:
        return Evaluator.open(Source.of(run.eval_env), protocol, options, opened)
    if not config.env.single_instance:
        try:
            evaluator = Evaluator.open(source, protocol, options, opened)
            if not any(evaluator.envs[0].unwrapped is env.unwrapped for env in envs):
                return evaluator
        except RunFailed:
            if len(envs) != 1:
                raise
            notes.append(
                f"A second {source.label} would not open (--single-instance skips trying)."
            )
    if isinstance(envs[0], VectorEnv):
        return None
    notes.append("There is one instance only, so evaluations wait for the end of an episode.")
    return Evaluator(envs, source, protocol)


def _stage(
    config: Config, protocol: Protocol, envs: list[Any], opened: contextlib.ExitStack
) -> Stage | None:
    run, source = config.run, config.source
    if run.video_every:
        screens.check(Path(f"video.{run.video_format}"))
    if run.watch_every:
        screens.check(None)
    if not (run.video_every or run.watch_every):
        return None
    if run.eval_env is not None:
        source = Source.of(run.eval_env)
    elif config.env.single_instance or any(source.recipe is env for env in envs):
        raise Refused(
            "Episodes are shown on a copy of their own, and this environment is a single instance. "
            "Give a class or function that makes one, or an --eval-env."
        )
    return open_stage(source, protocol, opened)


def _logged(config: Config, protocol: Protocol, declared: Declared) -> list[datasets.Logged]:
    run, capacity = config.run, getattr(config.agent, "buffer_size", None)
    if run.demonstrations is None:
        return []
    if capacity is None and not run.clone_updates:
        raise Refused(
            f"{config.algorithm} has no replay for demonstrations. Add --clone-updates 2000."
        )
    if run.clone_updates and isinstance(protocol.actions.spec, Parameterised):
        raise Refused("A choice with parameters cannot be cloned. Leave out --clone-updates.")
    episodes = datasets.read(run.demonstrations, protocol, declared)
    if limit := config.env.reward_clip:
        episodes = [x._replace(rewards=x.rewards.clip(-limit, limit)) for x in episodes]
    frames = [len(episode.rewards) + 1 for episode in episodes]
    if capacity and (needed := sum(frames) + run.num_envs * max(frames)) > capacity:
        raise Refused(
            f"The demonstrations need {needed:,} frames, and replay holds {capacity:,}. "
            "Raise --buffer-size."
        )
    return episodes


def _loop(config: Config, protocol: Protocol, spec: Spec, most_steps: int | None) -> Loop:
    layout, frames = protocol.observations, config.env.frame_stack
    experience = config.agent.experience(spec, frames, most_steps)
    owners = getattr(layout, "owners", None)
    return Loop(config.agent, spec, experience, layout.category_sizes, frames, owners)
