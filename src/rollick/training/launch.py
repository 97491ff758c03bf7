"""The path of one run: settings, environment, agent, loop, run folder."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax

from rollick.config import auto, games, logs, starting, trust
from rollick.config import file as config_file
from rollick.config.config import Config
from rollick.config.lists import with_lists_settled
from rollick.config.request import AUTO, Request
from rollick.config.resolve import resolve
from rollick.config.run import SELF
from rollick.datasets.log import Log
from rollick.envs.factory import EnvFactory
from rollick.envs.inspection import Inspected, inspect
from rollick.envs.notes import Caution, Fault
from rollick.envs.vector.host import HostEnv
from rollick.errors import Refused, warn
from rollick.evaluation import versus
from rollick.evaluation.evaluate import EvalOptions
from rollick.evaluation.script import player_of
from rollick.loggers import trackers
from rollick.loggers.base import Logger, Status
from rollick.loggers.console import Display
from rollick.loggers.curve import Curve
from rollick.loggers.extras import Extra
from rollick.loggers.metrics import MetricsFile
from rollick.loggers.notify import Notifications, Notifier
from rollick.loggers.tensorboard import TensorBoard
from rollick.policy.file import PREFERRED
from rollick.policy.policy import Policy
from rollick.spaces.games import one_seat
from rollick.spaces.info import EnvInfo
from rollick.storage import folder, stopwatch
from rollick.storage.folder import RunFolder
from rollick.storage.progress import EVALUATION, SURVEY, Progress
from rollick.training import hosts, start
from rollick.training.build import Built, build
from rollick.training.conclusion import conclude, steps_in_all
from rollick.training.evaluations import Evaluations
from rollick.training.introduction import introduction
from rollick.training.ladder import ladder_for
from rollick.training.pacing import Pacer
from rollick.training.resuming import Earlier
from rollick.training.signals import Signals
from rollick.training.state import RunState
from rollick.training.step_cap import StepCap
from rollick.training.trainer import Trainer
from rollick.training.watchdog import Watchdog


def launch(
    request: Request,
    place: Path | Earlier | None,
    listeners: Sequence[Logger],
    quiet: bool = False,
    debug: bool = False,
) -> tuple[Path, bool]:
    """Run until the budget is spent, in a new folder or on from an `Earlier` run.

    Gives the folder, and whether the run went on exactly as it would have.
    """
    earlier = place if isinstance(place, Earlier) else None
    progress, saved = (earlier.progress, earlier.saved) if earlier else (Progress(), None)
    options, label = request.settings.run, request.label
    with contextlib.ExitStack() as opened:
        opened.enter_context(stopwatch.shared.watching(Watchdog().look))
        paused_before = stopwatch.shared.paused
        devices = hosts.set_up(options, opened, debug)
        notifier, services = None, trackers.asked_for(options)
        if options.notify or options.notify_every:
            notifier = opened.enter_context(contextlib.closing(Notifier(warn)))
        request = _with_opponent(request)
        logs.check(request)
        # Beside an environment, a checkpoint's replay has all that is needed of the log.
        resumed = earlier.path if earlier else None
        is_read = options.log is not None and (request.is_offline or not saved)
        log = logs.read(request, resumed) if is_read else None
        # A resume goes on as it began, on a twin or from Python, since their states differ.
        twin = not saved.facts["env"] if saved else None
        request, inspected = _inspected(request, log, twin, opened)
        _heed_wrappers(inspected.info, is_new=not earlier)
        config = resolve(with_lists_settled(request, inspected), inspected.info)
        built = build(config, inspected, progress, opened, log, debug)
        hosts.check_can_spread(built)
        config, cap = _with_step_cap(built, inspected)
        if isinstance(place, Earlier):
            path = place.path
        else:
            path = opened.enter_context(folder.claimed(place, label, request.factory.label))
            config_file.write(config, path)
        trust.remember(config)

        signals, display = opened.enter_context(Signals()), opened.enter_context(Display(quiet))
        display.say(introduction(built, path))
        state, outside = start.first_state(built, saved, display.say)
        state, pacer = _paced(state, built)
        opened.enter_context(jax.disable_jit(debug))
        packed = hosts.packed(state, devices, built)
        driver = built.driver_class(built.loop, packed, built.env)
        exact = start.begin(driver, saved, outside, display.say)
        if earlier:
            config_file.write(config, path)

        run_folder, curve = RunFolder(path), Curve(path, config.title, config.is_offline)
        opened.callback(curve.close)
        run_folder.clear_partial_files()
        loggers = [*_files(built, path, opened), curve, display, *listeners]
        for service in services:
            tracker = trackers.Tracker(service, path)
            loggers.append(opened.enter_context(contextlib.closing(tracker)))
        showings = _showings(built, path, signals.has_come)
        if notifier:
            varied = config_file.varied(config.env.vary_env)
            arguments = config.factory.arguments, options.eval_env_args, varied
            loggers.append(notifications := Notifications(notifier, curve, arguments))
            showings["notify"] = lambda policy, status: notifications.report(status)
        evaluations = _evaluations(built, run_folder, signals.has_come)
        _count_other_steps(built)
        trainer = Trainer(
            config, built.progress, driver, run_folder, evaluations, loggers, showings, pacer, cap
        )
        trainer.about |= logs.about(request, log, resumed)
        if _prefers_last(config, inspected.info, evaluations):
            trainer.about[PREFERRED] = True
        trainer.run(signals.has_come)
        if signals.has_come():
            stopped = f"Stopped and saved at step {driver.steps:,}."
            total = "" if config.is_offline else steps_in_all(driver.steps, built.progress)
            display.say(
                " ".join(filter(None, [stopped, total, f"Continue with: rollick resume {path}"]))
            )
            signals.deliver()
        else:
            conclude(trainer, paused_before, display.say)
    return path, exact


def _with_opponent(request: Request) -> Request:
    if (opponent := request.settings.run.opponent) in (None, SELF):
        return request
    # What is no player is refused here, and not blamed on an environment.
    player_of(opponent)
    return dataclasses.replace(request, factory=versus.against(request.factory, opponent))


def _inspected(
    request: Request, log: Log | None, twin: bool | None, opened: contextlib.ExitStack
) -> tuple[Request, Inspected]:
    """The request with its algorithm chosen, and what the environment or else the log is like."""
    if log and request.is_offline:
        info, settings = log.info, request.settings
        if (other := settings.run.eval_env) is not None:
            arguments = {**request.factory.arguments, **(settings.run.eval_env_args or {})}
            factory = EnvFactory.of(other, arguments)
            own = inspect(factory, settings.env, 0, opened).info
            logs.check_eval_env(own, factory.label)
            info = dataclasses.replace(own, num_envs=None, is_vector=False, notes=info.notes)
        request = logs.decided(request, log, info) if request.algorithm == AUTO else request
        return logs.settled(request, log), Inspected(info)
    allowance = starting.survey_allowance(request.settings.run)
    request = auto.decided(request, allowance, log) if request.algorithm == AUTO else request
    settings = request.settings
    run = settings.run
    inspected = inspect(
        request.factory, settings.env, run.workers, opened, run.seed, allowance, twin
    )
    request = starting.without_random_start(request, allowance.is_capped)
    return logs.settled(request, log) if log else request, inspected


def _heed_wrappers(info: EnvInfo, is_new: bool) -> None:
    """Refuse a wrapper that would spoil the run. One that has begun with it may still finish."""
    for note in info.notes:
        if is_new and isinstance(note, Fault):
            raise Refused(note)
        if isinstance(note, Caution):
            warn(note)


def _with_step_cap(built: Built, inspected: Inspected) -> tuple[Config, StepCap | None]:
    """On a single instance, the survey's steps are written down and come out of the budget."""
    config, progress, taken = built.config, built.progress, inspected.allowance.taken
    progress.count_steps(SURVEY, taken)
    if not config.run.has_own_steps:
        progress.step_cap = config.run.steps
    if not (progress.step_cap and (inspected.is_single or built.shares_env)):
        progress.step_cap = None
        return config, None
    run = dataclasses.replace(config.run, survey_steps=max(config.run.survey_steps, taken))
    is_evaluated = built.shares_env or (built.evaluator is not None and run.eval_env is None)
    time_limit = config.env.max_episode_steps or inspected.info.time_limit
    cap = StepCap(progress.step_cap, run, progress, time_limit, is_evaluated)
    return dataclasses.replace(config, run=run), cap


def _count_other_steps(built: Built) -> None:
    progress = built.progress
    for evaluator in filter(None, (built.evaluator, built.on_training_split)):
        evaluator.on_steps = functools.partial(progress.count_steps, EVALUATION)
    if built.renderer:
        built.renderer.evaluator.on_steps = functools.partial(progress.count_steps, "showing")
    if isinstance(built.env, HostEnv):
        progress.count_steps("resuming", built.env.replayed_steps)


def _evaluations(
    built: Built, run_folder: RunFolder, interrupted: Callable[[], bool]
) -> Evaluations | None:
    if built.evaluator is None:
        return None
    return Evaluations(
        evaluator=built.evaluator,
        config=built.config,
        folder=run_folder,
        progress=built.progress,
        interrupted=interrupted,
        shares_env=built.shares_env,
        ladder=ladder_for(built.config, built.evaluator, run_folder),
        on_training_split=built.on_training_split,
    )


def _prefers_last(config: Config, info: EnvInfo, evaluations: Evaluations | None) -> bool:
    """Return True if the run's last policy is a better one to give than its best evaluated one."""
    if evaluations is None:
        # A best policy could only be from before evaluation was turned off.
        return not config.env.limit
    # A rating compares greedy policies as rivals. It misjudges partners, and any game with hidden
    # cards or moves, which needs a random policy.
    if evaluations.ladder is None:
        return False
    shows_all = games._shows_a_board(one_seat(info).observation_space) or info.searchable
    return not (info.takes_turns and shows_all)


def _paced(state: RunState, built: Built) -> tuple[RunState, Pacer | None]:
    config, step = built.config, int(state.clock.steps)
    if not config.run.is_paced:
        return state, None
    agent, num_envs = config.agent, config.run.num_envs
    cycle = config.round_steps * getattr(agent, "rollout_steps", 8)
    first = config.first_update - cycle * hasattr(agent, "rollout_steps")
    pacer = Pacer.of(config.run, step, built.progress.elapsed, first + -first % num_envs, cycle)
    return state._replace(clock=state.clock._replace(pace=pacer.line(step))), pacer


def _files(built: Built, path: Path, opened: contextlib.ExitStack) -> list[Logger]:
    sizes, pictures = built.progress.log_sizes, built.config.codec.observations.pictures
    return [
        opened.enter_context(contextlib.closing(MetricsFile(path, sizes))),
        opened.enter_context(contextlib.closing(TensorBoard(path, sizes, pictures))),
    ]


def _showings(
    built: Built, path: Path, interrupted: Callable[[], bool]
) -> dict[str, Callable[[Policy, Status], Any]]:
    run, renderer = built.config.run, built.renderer
    if renderer is None:
        return {}
    options = EvalOptions(episodes=1, seed=run.seed, **run.for_evaluation)

    filming, watching = Extra("--video-every"), Extra("--watch-every")

    def film(policy: Policy, status: Status) -> None:
        video = path / folder.VIDEOS / f"step-{status.step:012}.{run.video_format}"
        with filming.attempt():
            renderer.show(policy, options, video, interrupted)

    def watch(policy: Policy, status: Status) -> None:
        with watching.attempt():
            renderer.show(policy, options, None, interrupted)

    return {"video": film, "watch": watch}
