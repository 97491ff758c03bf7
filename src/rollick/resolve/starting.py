"""What follows for a run that starts from a log or a policy: it plays nothing at random."""

import contextlib
import dataclasses
from pathlib import Path
from typing import Any

from rollick.agents import ALGORITHMS
from rollick.config import file as config_file
from rollick.config.request import Request, having
from rollick.config.run import RunOptions
from rollick.envs.allowance import SurveyAllowance
from rollick.envs.options import EnvOptions
from rollick.errors import Refused
from rollick.policy import file as policy_file
from rollick.settings import settings_of

CLONING_UPDATES = 3000
# These are fixed within a run, but are no part of a policy's form, or would be code to import.
NOT_INHERITED = "limit", "max_episode_steps", "network", "buffer_size", "random_steps"


def survey_allowance(run: RunOptions) -> SurveyAllowance:
    return SurveyAllowance(run.steps, may_play=run.log is None and run.init_from is None)


def narrow_choice(request: Request) -> tuple[Request, list[str]]:
    """Give the algorithms that can go on from what an automatic run starts with.

    To go on from a policy, the request also gains that policy's form, under all that was asked for.
    """
    run = request.settings.run
    if run.init_from:
        path = policy_file.file_of(Path(run.init_from))
        name = policy_file.opened(path)[0]["about"].get("algorithm")
        if name in having(request.asked) and not ALGORITHMS[name].needs_log:
            layers = _form_of(path, name), *request.layers
            return dataclasses.replace(request, kind=ALGORITHMS[name], layers=layers), [name]
    if run.log is not None and not run.clone_updates:
        return request, [x for x, kind in ALGORITHMS.items() if "buffer_size" in settings_of(kind)]
    return request, list(ALGORITHMS)


def _form_of(policy: Path, algorithm: str) -> dict[str, Any]:
    """Read the settings that shaped a policy from its run's config, if it still has one."""
    declared = settings_of(EnvOptions) | settings_of(ALGORITHMS[algorithm])
    fixed = {name for name, each in declared.items() if each.fixed} - {*NOT_INHERITED}
    with contextlib.suppress(Refused):
        written = config_file.read(policy.parent)
        if written.algorithm == algorithm:
            return {name: x for name, x in written.saved_settings.items() if name in fixed}
    return {}


def without_random_start(request: Request, is_single: bool) -> Request:
    """Act from the first step with what is known already, unless a flag says otherwise.

    A simulator with only a log keeps its random warm-up, which does no harm there.
    """
    settings = request.settings
    run, agent = settings.run, settings.agent.values()
    if not (run.init_from or (run.log is not None and is_single)):
        return request
    own: dict[str, Any] = {"random_steps": 0} if "random_steps" in agent else {}
    if levels := getattr(agent.get("epsilon"), "levels", None):
        own["epsilon"] = min(levels)
    if not run.init_from and "parameterised" not in request.kind.accepts:
        # An untrained network would act at random too.
        own["clone_updates"] = CLONING_UPDATES
    return request.also(**{name: x for name, x in own.items() if name not in request.asked})
