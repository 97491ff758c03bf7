"""Keeping the survey's steps as a run's first ones.

A repeat of the run has no survey, so it plays the same random actions from the same seeds.
"""

import contextlib

from rollick.config.layers import Draft
from rollick.envs.allowance import SurveyAllowance
from rollick.envs.inspection import inspect
from rollick.errors import Refused
from rollick.resolve.compatibility import codec_for
from rollick.resolve.probe import play_again
from rollick.resolve.survey import Survey, open_for_play


def keep(found: Survey, allowance: SurveyAllowance) -> dict[str, object]:
    """Keep the survey's steps if the run reads frames as it did, and give the setting for that."""
    stretches, spec = found.probe.stretches, found.spec
    if not stretches or spec.lists or spec.team or found.reading.get("simultaneous"):
        return {}
    allowance.keep(stretches)
    return {"opening_steps": tuple(len(stretch) - 1 for stretch in stretches)}


def repeat(draft: Draft, allowance: SurveyAllowance) -> None:
    """Play the steps that a config asks for, unless this run's own survey has just played them."""
    settings = draft.settings
    if allowance.opening or not (settings.run.opening_steps and allowance.may_play):
        return
    with contextlib.ExitStack() as opened:
        inspected = inspect(draft.factory, settings.env, 0, opened, settings.run.seed, allowance)
        codec = codec_for(settings, inspected.info)
        if codec.observations.lists or codec.observations.pictures:
            raise Refused("No survey of images or lists is kept. Use --opening-steps none.")
        env = open_for_play(draft.factory, settings, inspected, codec, opened)[0]
        allowance.keep(play_again(env, codec, allowance, settings.run.opening_steps))
