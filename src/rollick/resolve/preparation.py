"""The way from a request to an open problem and a final config."""

import contextlib
import dataclasses
from pathlib import Path

from rollick.config.config import Config
from rollick.config.layers import AUTO, Draft
from rollick.config.request import Request
from rollick.config.run import SELF
from rollick.datasets.dataset import Dataset
from rollick.envs.factory import EnvFactory
from rollick.envs.inspection import Inspected, inspect
from rollick.envs.notes import Caution, Fault
from rollick.errors import Refused, warn
from rollick.evaluation import versus
from rollick.evaluation.script import load_controller
from rollick.resolve import auto, logs, opening, scripted, served, starting
from rollick.resolve.compatibility import check_combination
from rollick.resolve.problem import Problem
from rollick.resolve.rules import apply_rules
from rollick.spaces.info import EnvInfo, lacks_rules
from rollick.storage.checkpoint import Checkpoint


def prepare(
    request: Request, resumed: Path | None, saved: Checkpoint | None, opened: contextlib.ExitStack
) -> tuple[Problem, Config]:
    """Open what the run learns from. A `resumed` run may have been `saved` before."""
    draft = request.draft
    check_combination(draft, will_check_again=True)
    if draft.settings.is_offline:
        draft, problem = _open_log(draft, resumed, opened)
    else:
        draft, problem = _open_environment(draft, resumed, saved, opened)
    _heed_wrappers(problem.info, is_new=not resumed)
    return problem, apply_rules(draft, problem)


def _open_log(
    draft: Draft, resumed: Path | None, opened: contextlib.ExitStack
) -> tuple[Draft, Problem]:
    """Read a log that is all there is. Any environment for evaluation gives the spaces."""
    log, run = logs.read(draft, resumed), draft.settings.run
    draft, info = draft if resumed else served.go_on_from(draft, log), log.info
    if run.eval_env is not None:
        arguments = {**draft.factory.arguments, **(run.eval_env_args or {})}
        own = inspect(EnvFactory.of(run.eval_env, arguments), draft.settings.env, 0, opened).info
        info = dataclasses.replace(own, num_envs=None, is_vector=False, notes=info.notes)
    if draft.algorithm == AUTO:
        check_combination(draft, info)
        draft = logs.choose_algorithm(draft, log, info)
    return draft, Problem(Inspected(info), None, log, logs.recall(draft, log, resumed))


def _open_environment(
    draft: Draft, resumed: Path | None, saved: Checkpoint | None, opened: contextlib.ExitStack
) -> tuple[Draft, Problem]:
    run = draft.settings.run
    if run.opponent not in (None, SELF):
        # What is no player is refused here, and not blamed on an environment.
        load_controller(run.opponent)
        draft = dataclasses.replace(draft, factory=versus.against(draft.factory, run.opponent))
    allowance = starting.survey_allowance(draft.settings)
    log: Dataset | None = None
    # A checkpoint's replay has all that is needed of the log.
    if run.script and not saved:
        draft, log = scripted.demonstrate(draft, allowance)
    elif run.log is not None and not saved:
        log = logs.read(draft, resumed)
    if draft.algorithm == AUTO:
        draft = auto.choose_algorithm(draft, allowance, log)
    if not saved:
        opening.repeat(draft, allowance)
    # A resume goes on as it began, on a twin or from Python, since their states differ.
    twin = not saved.facts["env"] if saved else None
    options, workers = draft.settings.env, draft.settings.run.workers
    inspected = inspect(draft.factory, options, workers, opened, run.seed, allowance, twin)
    if resumed and "game" in draft.kind.accepts:
        inspected = dataclasses.replace(inspected, info=_allow_search(inspected.info))
    return draft, Problem(inspected, draft.factory, log, logs.recall(draft, log, resumed))


def _allow_search(info: EnvInfo) -> EnvInfo:
    """Let a run that has begun finish, even on a game that a new run may not search."""
    if info.why_unsearchable is lacks_rules or info.searchable:
        return info
    warn(f"This run's search is not fair, since {info.why_unsearchable()}. It goes on as it began.")
    return dataclasses.replace(info, why_unsearchable=lambda: None)


def _heed_wrappers(info: EnvInfo, is_new: bool) -> None:
    """Refuse a wrapper that would spoil the run. One that has begun with it may still finish."""
    for note in info.notes:
        if is_new and isinstance(note, Fault):
            raise Refused(note)
        if isinstance(note, Caution):
            warn(note)
