"""Changing a run's recipe: the settings of each attempt, and the state that it starts from.

A change is a resume. The run saves, and opens again with a checkpoint that says what comes next,
so a run that is killed at that moment changes in just the same way.
"""

import contextlib
import shutil

import jax
import numpy as np

from rollick.config.config import RunSettings
from rollick.config.fallbacks import SEED, Fallback
from rollick.config.request import Request
from rollick.errors import Refused
from rollick.files import writing
from rollick.loop.state import Purpose, RunState, seeds_from
from rollick.schedules import Linear, Piecewise, start_later
from rollick.storage.checkpoint import PAUSED, Checkpoint
from rollick.storage.progress import Attempt
from rollick.training.build import Built

# These count from the start of the run.
FIRST_STEPS = "learning_starts", "random_steps"


def request_of(first: RunSettings, attempt: Attempt) -> Request:
    """Give the request of an attempt, in a run whose config has these settings."""
    algorithm, values = first.algorithm, first.values()
    if attempt.number:
        fallback = _fallback_of(first, attempt)
        own, planned = dict(fallback.settings), fallback.settings.get("steps")
        for name, value in fallback.settings.items():
            if isinstance(value, Linear | Piecewise) and value.unit == "budget":
                own[name] = later = start_later(value, attempt.share)
                if isinstance(planned, int):
                    own[name] = later.stretched(planned, "steps")
            elif name in FIRST_STEPS and isinstance(value, int):
                own[name] = attempt.step + value
        algorithm, values = fallback.algorithm, first.run.values() | first.env.values() | own
        values["steps"] = first.run.steps
    return Request.of(algorithm, first.factory, False, values)


def first_state(built: Built, saved: Checkpoint) -> RunState:
    """Create the state of an attempt, with the counts of the `saved` one that it follows."""
    progress, seeds = built.progress, seeds_from(built.config.run.seed)
    place = saved.folder / PAUSED
    if progress.paused and progress.paused.paused_at == progress.steps:
        with writing(place):
            shutil.rmtree(place, ignore_errors=True)
            shutil.copytree(saved.folder, place)
    if (paused := Checkpoint.open(place)) is None:
        raise saved.misfit(f"it has lost {place}, where its first attempt was paused")
    state = _start_afresh(built, paused) if progress.paused else None
    state = state or paused.load_into(built.blank(seeds))[0]
    state = saved.load_parts(state, "clock", "rounds")
    progress.recent.clear()
    return state._replace(seeds=jax.numpy.asarray(seeds))


def _start_afresh(built: Built, paused: Checkpoint) -> RunState:
    """Draw new networks. They learn from the paused replay too, if it fits and is not to blame."""
    attempt, seeds = built.progress.attempt, seeds_from(built.config.run.seed)
    seeds[Purpose.INIT] += np.uint32(attempt.number)
    cause = _fallback_of(built.config.as_written, attempt).cause
    if cause != SEED and not built.loop.buffer.is_on_policy:
        with contextlib.suppress(Refused):
            return paused.load_parts(built.blank(seeds), "buffer", "observer.preprocessor")
    return built.blank(seeds)


def _fallback_of(first: RunSettings, attempt: Attempt) -> Fallback:
    if attempt.number > len(texts := first.run.fallbacks or ()):
        raise Refused(
            f"The run has changed to its fallback number {attempt.number}, so it cannot go on "
            "without it. Put its fallbacks back, or start a new run with --init-from."
        )
    return Fallback.read(texts[attempt.number - 1])
