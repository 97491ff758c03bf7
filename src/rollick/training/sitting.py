"""Setting up one sitting of a run, from its start or from a checkpoint, and seeing it through."""

import contextlib
import functools
import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jax

from rollick import runtime
from rollick.policy import file as policy_file
from rollick.policy.policy import Policy
from rollick.results.notify import Notifier
from rollick.training import config_file, demonstrations, folder, warm_start
from rollick.training.checkpoint import Checkpoint
from rollick.training.config import Request
from rollick.training.display import Display, introduction, warn
from rollick.training.driver import Driver
from rollick.training.loop import RunState, seeds_from
from rollick.training.progress import Progress
from rollick.training.session import Callback, Session
from rollick.training.setup import Setup, prepare
from rollick.training.signals import Signals
from rollick.training.store import Store


@dataclass(frozen=True)
class Run:
    """A run as this call left it."""

    path: Path
    policy: Policy
    metrics: list[dict[str, Any]] = field(repr=False)  # metrics.jsonl, ready for a DataFrame
    exact: bool  # false if this call resumed it, but not exactly


def left_in(path: Path, request: Request, exact: bool = True) -> Run:
    policy = policy_file.load(path, network=request.resolve().agent.network)
    return Run(path, policy, folder.read_metrics(path), exact)


def sit(
    request: Request,
    path: Path | None,
    earlier: tuple[Checkpoint | None, Progress] | None,
    opened: contextlib.ExitStack,
    callbacks: Sequence[Callback],
    quiet: bool,
    debug: bool,
) -> Run:
    """Run until the budget is spent: from the start, or from what an `earlier` sitting left."""
    saved, progress = earlier or (None, Progress())
    started = time.monotonic() - progress.seconds
    options = request.resolve().run
    opened.enter_context(runtime.using(options.device, options.threads))
    notifier = Notifier(warn) if options.notify or options.notify_every else None
    if notifier:
        opened.callback(notifier.close)
    budget, longest = options.steps, progress.longest_budget
    progress.longest_budget = None if budget is None or longest is None else max(budget, longest)
    setup, blank = prepare(request, progress, opened)
    config, seeds = setup.config, seeds_from(setup.config.run.seed)
    shapes = blank.eval_shape(seeds)
    load = functools.partial(policy_file.load, network=config.agent.network)
    origin = load(config.run.init_from) if config.run.init_from and not saved else None
    if origin:
        warm_start.check_fits(setup.loop, shapes, origin, str(config.run.init_from))
    if path is None or earlier is None:
        path = folder.create(path, request.label, config.source.label)
        opened.enter_context(folder.locked(path))
        folder.check_free(path)
        config_file.write(config, path)

    signals = opened.enter_context(Signals())
    display = opened.enter_context(Display(quiet))
    display.say(introduction(setup, shapes, path))
    if saved:
        state, logged_actions = saved.load_into(blank(seeds))
    else:
        state = _with_head_start(blank(seeds), setup, origin, display)
    opened.enter_context(jax.disable_jit(debug))
    driver = setup.driver(Store(state))
    exact = _restore(driver, saved, logged_actions, display) if saved else True
    if not saved:
        driver.begin()
    if earlier:
        config_file.write(config, path)

    logs = opened.enter_context(contextlib.closing(folder.Logs(path, progress.log_sizes)))
    session = Session(
        setup, driver, path, logs, display, signals, callbacks, progress, notifier, started
    )
    if (path / policy_file.BEST).exists():
        session.best = load(path, best=True).about["score"]
    session.run()
    if signals.received:
        display.say(
            f"Stopped and saved at step {driver.steps:,}. Continue with: rollick resume {path}"
        )
        signals.deliver()
    best = f" Best evaluation: {session.best:.6g}." if session.best > -math.inf else ""
    if progress.reached:
        display.say(progress.reached)
    display.say(
        f"Finished {driver.steps:,} steps and {driver.episodes:,} episodes in "
        f"{session.seconds:.1f} s.{best}\n"
        f"Results are in {path}. Score the policy with: rollick eval {path}"
    )
    return left_in(path, request, exact)


def _with_head_start(
    state: RunState, setup: Setup, origin: Policy | None, display: Display
) -> RunState:
    """With another run's weights, and with demonstrations, if it was given either."""
    if origin:
        model = origin._model
        state = warm_start.adopt(setup.loop, state, model.perception, model.behaviour)
    if setup.logged:
        state = demonstrations.preloaded(setup.loop, state, setup.logged)
        if updates := setup.config.run.clone_updates:
            state, loss = demonstrations.cloned(setup.loop, state, setup.logged, updates)
            steps = sum(len(episode.rewards) for episode in setup.logged)
            display.say(f"Cloned {steps:,} steps, down to a loss of {loss:.3g}.")
    return state


def _restore(
    driver: Driver, saved: Checkpoint, logged_actions: dict[str, Any], display: Display
) -> bool:
    """Put the environment back, and say whether the run will go on exactly as it would have."""
    reason = driver.restore(saved.facts["env"], logged_actions)
    if reason:
        driver.begin()
        reason += ". New episodes begin"
    elif (before := saved.facts["arithmetic"]) != (now := runtime.arithmetic()):
        reason = f"it was saved under {before}, and {now} may round differently"
    verdict = f"inexact: {reason}" if reason else "exact"
    display.say(f"Resuming from step {driver.steps:,}. The resume is {verdict}.")
    return reason is None
