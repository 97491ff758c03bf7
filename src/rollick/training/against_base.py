"""Saying whether a run's policy beats the base controller that it corrects."""

import dataclasses
from collections.abc import Callable

import numpy as np

from rollick.evaluation.evaluate import Evaluation
from rollick.evaluation.evidence import sample_labels
from rollick.evaluation.statistics import independent_values, mean_interval, verdict_on
from rollick.policy.policy import Policy, contents_of

AGAINST_BASE = "against_base"  # in a policy's `about`


def compare_with_base(
    policy: Policy, own: Evaluation, play: Callable[[Policy], Evaluation]
) -> dict[str, object]:
    """Have the base `play` the episodes that the policy's `own` result began with."""
    base = play(_without_correction(policy))
    count = min(len(own.returns), len(base.returns))
    gaps = np.subtract(own.returns[:count], base.returns[:count])
    labels = sample_labels(own.transcripts[:count], base.transcripts[:count])
    low, high = mean_interval(independent_values(gaps, labels))
    interval = {"low": low, "high": high} if np.isfinite(low) else {}
    verdict = verdict_on("the policy", "its base", gaps, low, high)
    figures = {"return": base.mean_return, "episodes": count, "difference": float(gaps.mean())}
    return figures | interval | {"verdict": verdict[0].upper() + verdict[1:]}


def _without_correction(policy: Policy) -> Policy:
    """Give the base as it is in use, as a policy, so that it is played just as the other was."""
    contents = contents_of(policy)
    model, preprocessor = contents.model, contents.model.preprocessor
    assert preprocessor.actuator
    actuator = dataclasses.replace(preprocessor.actuator, correction=0.0, reach=())
    preprocessor = dataclasses.replace(preprocessor, actuator=actuator)
    model, codec = dataclasses.replace(model, preprocessor=preprocessor), contents.codec
    return Policy(
        model, codec.observations, codec.actions, contents.options, policy.about, contents.base
    )
