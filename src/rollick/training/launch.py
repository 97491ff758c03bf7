"""The path of one run: request, problem, config, trainer, run."""

import contextlib
import dataclasses
from collections.abc import Sequence
from pathlib import Path

import jax

from rollick import runtime
from rollick.callbacks.base import Callback
from rollick.callbacks.console import Display
from rollick.callbacks.users import find_missing
from rollick.config import file as config_file
from rollick.config import trust
from rollick.config.request import Request
from rollick.envs.vector.host import HostEnv
from rollick.resolve.preparation import prepare
from rollick.storage import folder, stopwatch
from rollick.storage.folder import RunFolder
from rollick.storage.progress import Attempt, Progress
from rollick.training import attempts, hosts, start
from rollick.training.budget import Budget
from rollick.training.build import build
from rollick.training.conclusion import Conclusion
from rollick.training.introduction import introduction
from rollick.training.judging import judges_for
from rollick.training.outputs import Outputs
from rollick.training.placement import belongs_on_cpu
from rollick.training.resuming import Earlier
from rollick.training.signals import Signals
from rollick.training.step_cap import cap_steps
from rollick.training.trainer import Trainer
from rollick.training.watchdog import Watchdog


def launch(
    request: Request,
    place: Path | Earlier | None,
    callbacks: Sequence[Callback],
    quiet: bool = False,
    debug: bool = False,
) -> tuple[Path, bool]:
    """Run until the budget is spent, in a new folder or on from an `Earlier` run.

    Gives the folder, and whether the run went on exactly as it would have.
    """
    is_exact = True
    with contextlib.ExitStack() as held:
        while True:
            with contextlib.ExitStack() as opened:
                signals = Signals()
                trainer, exact = open_trainer(
                    request, place, callbacks, opened, signals, quiet, debug
                )
                is_exact &= exact
                trainer.run()
                if signals.has_come():
                    signals.deliver()
            if not trainer.progress.is_changing:
                return trainer.path, is_exact
            if not isinstance(place, Earlier):
                held.enter_context(folder.locked(trainer.path))
            request = attempts.request_of(trainer.config.as_written, Attempt())
            place = Earlier.in_folder(trainer.path)


def open_trainer(
    request: Request,
    place: Path | Earlier | None,
    callbacks: Sequence[Callback],
    opened: contextlib.ExitStack,
    signals: Signals,
    quiet: bool = False,
    debug: bool = False,
    computing: contextlib.ExitStack | None = None,
) -> tuple[Trainer, bool]:
    """Make a trainer that is ready to advance, and that lasts for as long as `opened` does.

    All that can be refused is refused before the folder is touched. The `signals` are held back
    from then on, for the trainer to stop at. A run inside the user's own loop gives `computing`,
    to hold JAX's settings, and leaves the terminal to that loop.
    """
    earlier = place if isinstance(place, Earlier) else None
    progress, saved = (earlier.progress, earlier.saved) if earlier else (Progress(), None)
    opened.enter_context(stopwatch.shared.watching(Watchdog().look))
    paused_before = stopwatch.shared.paused
    devices = hosts.set_up(request.settings.run, computing or opened)
    outputs = Outputs(request.settings.run, opened)
    if first := request.settings if progress.attempt.number else None:
        request = attempts.request_of(first, progress.attempt)
    problem, config = prepare(request, earlier.path if earlier else None, saved, opened)
    config = dataclasses.replace(config, first=first)
    if belongs_on_cpu(config, problem.inspected):
        (computing or opened).enter_context(runtime.using("cpu"))
    built = build(config, problem.inspected, progress, opened, problem.log, debug)
    hosts.check_can_spread(built)
    config, cap = cap_steps(built, problem.inspected)

    if isinstance(place, Earlier):
        path = place.path
    else:
        path = opened.enter_context(folder.claim(place, request.label, config.factory.label))
        config_file.write(config, path)
    trust.remember(config)
    opened.enter_context(signals)
    display = opened.enter_context(Display(quiet, may_be_live=not computing))
    if not (is_changing := progress.is_changing):
        display.say(introduction(built, path))

    budget = Budget.of(config, built.progress, cap, path)
    state, outside = start.first_state(built, saved, display.say)
    state = budget.first_state(state)
    (computing or opened).enter_context(jax.disable_jit(debug))
    driver = built.driver_class(built.loop, hosts.packed(state, devices, built), built.env)
    missing = find_missing(progress, callbacks)
    exact = start.begin(driver, None if is_changing else saved, outside, display.say, missing)
    built.progress.is_changing = False
    built.progress.count_steps(
        "resuming", built.env.replayed_steps if isinstance(built.env, HostEnv) else 0
    )
    if earlier:
        config_file.write(config, path)

    run_folder, info = RunFolder(path), problem.inspected.info
    run_folder.clear_partial_files()
    judges, about = judges_for(built, info, driver, budget, run_folder, signals.has_come, opened)
    hearing = outputs.open(built, path, [display, *callbacks], signals.has_come)
    conclusion = Conclusion(budget, path, paused_before, display.say)
    everyone = [*judges, *hearing, conclusion]
    return Trainer(
        driver, budget, run_folder, everyone, problem.about | about, signals.has_come
    ), exact
