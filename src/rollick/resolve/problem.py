"""What a run learns from, and the settings that follow from it."""

import contextlib
import dataclasses
from dataclasses import dataclass
from pathlib import Path

from rollick.config.config import Config
from rollick.config.request import AUTO, Request
from rollick.config.run import SELF
from rollick.datasets.log import Log
from rollick.envs.factory import EnvFactory
from rollick.envs.inspection import Inspected, inspect
from rollick.envs.notes import Caution, Fault
from rollick.errors import Refused, warn
from rollick.evaluation import versus
from rollick.evaluation.script import player_of
from rollick.resolve import auto, logs, starting
from rollick.resolve.lists import with_lists_settled
from rollick.resolve.rules import resolve
from rollick.spaces.info import EnvInfo
from rollick.storage.checkpoint import Checkpoint


@dataclass(frozen=True)
class Problem:
    inspected: Inspected
    log: Log | None
    about: dict[str, object]  # what a policy must remember of it


def prepare(
    request: Request, resumed: Path | None, saved: Checkpoint | None, opened: contextlib.ExitStack
) -> tuple[Problem, Config]:
    """Open what the run learns from. A `resumed` run may have been `saved` before."""
    request = _with_opponent(request)
    logs.check(request)
    # Beside an environment, a checkpoint's replay has all that is needed of the log.
    is_read = request.settings.run.log is not None and (request.is_offline or not saved)
    log = logs.read(request, resumed) if is_read else None
    # A resume goes on as it began, on a twin or from Python, since their states differ.
    twin = not saved.facts["env"] if saved else None
    request, inspected = _inspected(request, log, twin, opened)
    _heed_wrappers(inspected.info, is_new=not resumed)
    config = resolve(with_lists_settled(request, inspected), inspected.info)
    return Problem(inspected, log, logs.about(request, log, resumed)), config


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
