"""The path of one run: settings, environment, agent, loop, run folder."""

import contextlib
import dataclasses
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax

from rollick.config import auto, logs
from rollick.config import file as config_file
from rollick.config.lists import with_lists_settled
from rollick.config.request import AUTO, Request
from rollick.config.resolve import resolve
from rollick.config.run import SELF
from rollick.datasets.log import Log
from rollick.envs.factory import EnvFactory
from rollick.envs.inspection import Inspected, inspect
from rollick.errors import warn
from rollick.evaluation import versus
from rollick.evaluation.evaluate import EvalOptions
from rollick.evaluation.script import player_of
from rollick.loggers import trackers
from rollick.loggers.base import Logger, Status
from rollick.loggers.console import Display
from rollick.loggers.curve import Curve
from rollick.loggers.metrics import MetricsFile
from rollick.loggers.notify import Notifications, Notifier
from rollick.loggers.tensorboard import TensorBoard
from rollick.policy.policy import Policy
from rollick.storage import folder
from rollick.storage.folder import RunFolder
from rollick.storage.progress import Progress
from rollick.training import hosts, start
from rollick.training.build import Built, build
from rollick.training.diagnosis import broken_limits, diagnose
from rollick.training.evaluations import Evaluations
from rollick.training.introduction import introduction
from rollick.training.ladder import ladder_for
from rollick.training.pacing import Pacer
from rollick.training.resuming import Earlier
from rollick.training.signals import Signals
from rollick.training.state import RunState
from rollick.training.trainer import Trainer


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
        devices = hosts.set_up(options, opened, debug)
        notifier, services = None, trackers.asked_for(options)
        if options.notify or options.notify_every:
            notifier = opened.enter_context(contextlib.closing(Notifier(warn)))
        request = _with_opponent(request)
        logs.check(request)
        # Beside an environment, a checkpoint's replay has all that is needed of the log.
        is_read = options.log is not None and (request.is_offline or not saved)
        log = logs.read(request) if is_read else None
        request, inspected = _inspected(request, log, opened)
        if saved and saved.facts["env"]:
            # It was stepped from Python, and a twin that is newer than it has another state.
            inspected = inspected.without_twin()
        config = resolve(with_lists_settled(request, inspected), inspected.info)
        built = build(config, inspected, progress, opened, log, debug)
        hosts.check_can_spread(built)
        if isinstance(place, Earlier):
            path = place.path
        else:
            path = opened.enter_context(folder.claimed(place, label, request.factory.label))
            config_file.write(config, path)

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
            loggers.append(notifications := Notifications(notifier, curve))
            showings["notify"] = lambda policy, status: notifications.report(status)
        evaluations = None
        if built.evaluator:
            best = run_folder.best_score(config.agent.network, bool(config.env.limit))
            evaluations = Evaluations(
                built.evaluator, config.run, run_folder, signals.has_come, built.shares_env, best
            )
            evaluations.ladder = ladder_for(config, built.evaluator, run_folder)
        trainer = Trainer(
            config, built.progress, driver, run_folder, evaluations, loggers, showings, pacer
        )
        trainer.about |= log.about if log else {}
        trainer.run(signals.has_come)
        if signals.has_come():
            display.say(
                f"Stopped and saved at step {driver.steps:,}. Continue with: rollick resume {path}"
            )
            signals.deliver()
        else:
            _conclude(trainer, display.say)
    return path, exact


def _with_opponent(request: Request) -> Request:
    if (opponent := request.settings.run.opponent) in (None, SELF):
        return request
    # What is no player is refused here, and not blamed on an environment.
    player_of(opponent)
    return dataclasses.replace(request, factory=versus.against(request.factory, opponent))


def _inspected(
    request: Request, log: Log | None, opened: contextlib.ExitStack
) -> tuple[Request, Inspected]:
    """The request with its algorithm chosen, and what the environment or else the log is like."""
    if log and request.is_offline:
        info, settings = log.info, request.settings
        if (other := settings.run.eval_env) is not None:
            factory = EnvFactory.of(other, request.factory.arguments)
            own = inspect(factory, settings.env, 0, opened).info
            info = dataclasses.replace(own, num_envs=None, is_vector=False, notes=info.notes)
        request = logs.decided(request, log, info) if request.algorithm == AUTO else request
        return logs.settled(request, log), Inspected(info)
    request = auto.decided(request) if request.algorithm == AUTO else request
    settings = request.settings
    run = settings.run
    inspected = inspect(request.factory, settings.env, run.workers, opened, run.seed)
    return logs.settled(request, log) if log else request, inspected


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

    def film(policy: Policy, status: Status) -> None:
        video = path / folder.VIDEOS / f"step-{status.step:012}.{run.video_format}"
        renderer.show(policy, options, video, interrupted)

    return {
        "video": film,
        "watch": lambda policy, _: renderer.show(policy, options, None, interrupted),
    }


def _conclude(trainer: Trainer, say: Callable[[str], None]) -> None:
    driver, progress, config = trainer.driver, trainer.progress, trainer.config
    path, evaluations = trainer.folder.path, trainer.evaluations
    metrics, best = folder.read_metrics(path), evaluations.best if evaluations else -math.inf
    if config.is_offline:
        work, onward = (
            f"{driver.steps:,} updates",
            "Judge the policy by the log with: rollick estimate",
        )
    else:
        work = f"{driver.steps:,} steps and {driver.episodes:,} episodes"
        onward = "Score the policy with: rollick eval"
    measure = "rating" if evaluations and evaluations.ladder else "evaluation"
    lines = [
        progress.reached,
        f"Finished {work} in {progress.elapsed:.1f} s."
        + f" Best {measure}: {best:.6g}." * (best > -math.inf),
        f"Results are in {path}. {onward} {path}",
        *(() if progress.reached or config.is_offline else diagnose(metrics, config, path)),
    ]
    say("\n".join(filter(None, lines)))
    # As warnings, which even a quiet run gives.
    for words in broken_limits(metrics, config, path) if config.env.limit else ():
        warn(words)
