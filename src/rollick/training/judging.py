"""The callbacks that judge a run's policies, and which of those its folder then stands for."""

import contextlib
from collections.abc import Callable

from rollick.callbacks.base import Callback
from rollick.config.fallbacks import RECIPE
from rollick.envs.outside import Outside
from rollick.loop.drivers.base import Driver
from rollick.policy.file import PREFERRED
from rollick.spaces.info import EnvInfo
from rollick.storage.folder import RunFolder
from rollick.training.budget import Budget, Timed
from rollick.training.build import Built
from rollick.training.evaluations import Evaluations
from rollick.training.limits import CostWatch
from rollick.training.rival import Rival
from rollick.training.stalls import Stalls
from rollick.training.track_record import TrackRecord


def judges_for(
    built: Built,
    info: EnvInfo,
    driver: Driver,
    budget: Budget,
    folder: RunFolder,
    interrupted: Callable[[], bool],
    opened: contextlib.ExitStack,
) -> tuple[list[Callback], dict[str, object]]:
    """Also give what the run's policies are to say of themselves."""
    run, limits = built.config.run, built.config.env.limits
    judges: list[Callback] = [CostWatch(limits, built.evaluator is not None)] if limits else []
    # With no evaluation, a best policy is an old one, and is wanted only for keeping its limits.
    prefers_last = not limits
    if built.evaluator:
        evaluations = Evaluations(built, info, driver, budget, folder, interrupted)
        if run.rival and isinstance(budget, Timed):
            judges.append(Rival(budget, evaluations, opened))
        judges.append(evaluations)
        prefers_last = evaluations.objective.prefers_last
    elif isinstance(built.config.factory, Outside):
        judges.append(TrackRecord(driver, folder, built.progress, limits))
        prefers_last = False
    about: dict[str, object] = {PREFERRED: True} if prefers_last else {}
    if run.fallbacks:
        judges.append(Stalls(budget, driver, folder.path))
    if number := built.progress.attempt.number:
        about[RECIPE] = (built.config.as_written.run.fallbacks or ())[number - 1]
    return judges, about
