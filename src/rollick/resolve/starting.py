"""What follows for a run that starts from a log, a policy or a base: it plays nothing at random."""

import contextlib
import dataclasses
from pathlib import Path

from rollick.agents import ALGORITHMS
from rollick.config import file as config_file
from rollick.config.config import RunSettings
from rollick.config.fallbacks import RECIPE, Fallback
from rollick.config.layers import Draft, Layer, Origin
from rollick.config.request import CLONING_UPDATES, list_having
from rollick.envs.allowance import SurveyAllowance
from rollick.envs.options import EnvOptions
from rollick.errors import Refused
from rollick.policy import file as policy_file
from rollick.resolve.combinations import has_replay
from rollick.resolve.problem import Problem
from rollick.schedules import Exponential, Linear, Piecewise
from rollick.settings import settings_of

# These are fixed within a run, but are no part of a policy's form, or would be code to import.
NOT_INHERITED = "limit", "max_episode_steps", "network", "buffer_size", "random_steps"


def survey_allowance(settings: RunSettings) -> SurveyAllowance:
    run, options = settings.run, settings.env
    may_play = run.log is None and not (run.init_from or options.base or options.max_change)
    return SurveyAllowance(run.steps, may_play)


def narrow_choice(draft: Draft) -> tuple[Draft, list[str]]:
    """Give the algorithms that can go on from what an automatic run starts with.

    To go on from a policy, the draft also gains that policy's form, under all that was asked for.
    """
    run = draft.settings.run
    if run.init_from:
        path = policy_file.file_of(Path(run.init_from))
        name = policy_file.opened(path)[0]["about"].get("algorithm")
        if name in list_having(draft.asked) and not ALGORITHMS[name].needs_log:
            form = Layer(Origin.POLICY, read_form(path, name))
            return dataclasses.replace(draft, kind=ALGORITHMS[name]).add(form), [name]
    if run.log is not None and not run.clone_updates:
        return draft, [x for x, kind in ALGORITHMS.items() if has_replay(kind)]
    return draft, list(ALGORITHMS)


def read_form(policy: Path, algorithm: str) -> dict[str, object]:
    """Read the settings that shaped a policy from its run's config, if it still has one."""
    declared = settings_of(EnvOptions) | settings_of(ALGORITHMS[algorithm])
    fixed = {name for name, each in declared.items() if each.fixed} - {*NOT_INHERITED}
    with contextlib.suppress(Refused):
        written = config_file.read(policy.parent)
        trained, values = written.algorithm, written.saved_settings
        if text := policy_file.opened(policy)[0]["about"].get(RECIPE):
            # A fallback or a rival trained it, with other settings than the config's own.
            recipe, shared = Fallback.read(text), settings_of(EnvOptions)
            trained = recipe.algorithm
            values = {name: x for name, x in values.items() if name in shared} | recipe.settings
        if trained == algorithm:
            # What it does not name, such as a setting newer than the run, was at its default.
            return {name: values.get(name, declared[name].default) for name in fixed}
    return {}


def skip_random_start(draft: Draft, problem: Problem) -> Layer | None:
    """Act from the first step with what is known already, unless a flag says otherwise.

    A simulator with only a log keeps its random warm-up, which does no harm there.
    """
    run, agent = draft.settings.run, draft.settings.agent.values()
    is_single = problem.inspected.allowance.is_capped
    can_act = run.init_from or draft.settings.env.base
    if problem.factory is None or not (can_act or (run.log is not None and is_single)):
        return None
    values: dict[str, object] = {"random_steps": 0} if "random_steps" in agent else {}
    if isinstance(epsilon := agent.get("epsilon"), Linear | Piecewise | Exponential):
        values["epsilon"] = min(epsilon.levels)
    if not can_act and "parameterised" not in draft.kind.accepts:
        # An untrained network would act at random too.
        values["clone_updates"] = CLONING_UPDATES
    return Layer(Origin.PROBLEM, {name: x for name, x in values.items() if name not in draft.asked})
