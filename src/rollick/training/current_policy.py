"""A run's policy as it stands, with all that its file says of it."""

from collections.abc import Mapping

import numpy as np

from rollick.config.config import Config
from rollick.errors import RunFailed
from rollick.loop.drivers.base import Driver
from rollick.loop.room import layout_in_room
from rollick.maths.trees import named
from rollick.policy.file import OVER_LIMIT
from rollick.policy.policy import Policy
from rollick.policy.team import policy_of
from rollick.storage.progress import Progress


def diverged(step: int, sign: str) -> RunFailed:
    return RunFailed(
        f"Learning diverged by step {step:,}: {sign}. Lower the learning rate or the size of the "
        "rewards, or set --max-grad-norm."
    )


def current_policy(
    config: Config, driver: Driver, progress: Progress, about: Mapping[str, object]
) -> Policy:
    """`about` is what the run's policies all say of themselves, beside what is added here."""
    model, codec = driver.loop.model(driver.state), config.codec
    for name, array in named(model).items():
        if not np.isfinite(array).all():
            raise diverged(driver.steps, f"{name} is not finite")
    algorithm = config.algorithm.rpartition(":")[2]
    facts = {"algorithm": algorithm, "env": config.factory.label, "step": driver.steps, **about}
    # These frames have a mask whether or not the environment gave one.
    seating = config.seating
    shows_own_mask = seating and seating.codec.takes_turns and codec.observations.mask_path
    is_made = codec.is_team or codec.pointing or (seating and not shows_own_mask)
    is_made = is_made or driver.always_masks
    if masked := progress.masked if is_made else driver.state.observer.stack.mask is not None:
        facts["masked"] = masked if codec.is_team else True
    if "game" in config.agent.accepts:
        facts["searches"] = True
    observations = layout_in_room(codec.observations, driver.state)
    return policy_of(model, observations, codec.actions, config.env, facts, config.env.base)


def latest_findings(progress: Progress, step: int) -> dict[str, object]:
    """Give the figures of an evaluation at this step. Of an earlier one, only a flaw holds."""
    if progress.evaluation.get("step") == step:
        return progress.evaluation
    return {name: x for name, x in progress.evaluation.items() if name == OVER_LIMIT}
