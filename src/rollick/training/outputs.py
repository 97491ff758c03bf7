"""The callbacks that show a run: its files, the console, trackers, videos and notifications."""

import contextlib
import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TypeVar

from rollick.callbacks import trackers
from rollick.callbacks.base import Callback, Periodic, RunView
from rollick.callbacks.curve import Curve
from rollick.callbacks.extras import Extra
from rollick.callbacks.metrics import MetricsFile
from rollick.callbacks.notify import Notifications, Notifier
from rollick.callbacks.tensorboard import TensorBoard
from rollick.config import file as config_file
from rollick.config.run import RunOptions
from rollick.errors import warn
from rollick.evaluation.evaluate import EvalOptions
from rollick.storage.folder import VIDEOS
from rollick.training.build import Built

AnyCallback = TypeVar("AnyCallback", bound=Callback)


class Outputs:
    """Making this refuses a missing extra or address, before the run has written anything."""

    def __init__(self, options: RunOptions, opened: contextlib.ExitStack) -> None:
        self.opened, self.services, self.notifier = opened, trackers.asked_for(options), None
        if options.notify or options.notify_every:
            self.notifier = opened.enter_context(contextlib.closing(Notifier(warn)))

    def open(
        self, built: Built, path: Path, others: Sequence[Callback], interrupted: Callable[[], bool]
    ) -> list[Callback]:
        """The run's own files come first, so that the `others` find each line there already."""
        config, sizes = built.config, built.progress.log_sizes
        curve = self._held(Curve(path, config.title, config.is_offline))
        metrics = self._held(MetricsFile(path, sizes))
        events = self._held(TensorBoard(path, sizes, config.codec.observations.pictures))
        callbacks = [metrics, events, curve, *others]
        callbacks += [self._held(trackers.Tracker(service, path)) for service in self.services]
        callbacks += _showings(built, interrupted)
        if self.notifier:
            varied = config_file.varied(config.env.vary_env)
            arguments = config.factory.arguments, config.run.eval_env_args, varied
            notifications = Notifications(self.notifier, curve, arguments)
            periodic = Periodic("notify", config.run.notify_every, notifications.report)
            callbacks += [notifications, periodic]
        return callbacks

    def _held(self, callback: AnyCallback) -> AnyCallback:
        self.opened.callback(callback.close)
        return callback


def _showings(built: Built, interrupted: Callable[[], bool]) -> list[Callback]:
    settings, renderer = built.config.run, built.renderer
    if renderer is None:
        return []
    renderer.evaluator.on_steps = functools.partial(built.progress.count_steps, "showing")
    options = EvalOptions(episodes=1, seed=settings.seed, **settings.for_evaluation)
    filming, watching = Extra("--video-every"), Extra("--watch-every")

    def film(run: RunView) -> None:
        policy, name = run.policy(), f"step-{run.steps:012}.{settings.video_format}"
        with filming.attempt():
            renderer.show(policy, options, run.path / VIDEOS / name, interrupted)

    def watch(run: RunView) -> None:
        policy = run.policy()
        with watching.attempt():
            renderer.show(policy, options, None, interrupted)

    return [
        Periodic("video", settings.video_every, film),
        Periodic("watch", settings.watch_every, watch),
    ]
