"""What follows for a run whose log alone is of a policy's own decisions, with their true spaces."""

import contextlib
from pathlib import Path

from rollick.config.layers import AUTO, Draft, Layer, Origin
from rollick.datasets.dataset import Dataset
from rollick.envs.options import EnvOptions
from rollick.errors import Refused, flag
from rollick.policy import file as policy_file
from rollick.resolve.starting import read_form

# How a policy sees and moves, which holds whatever algorithm goes on from it.
KEPT = "frame_stack past_actions max_change ordered same_action greyscale image_size image_layout"
KEPT += " codes tables"


def go_on_from(draft: Draft, log: Dataset) -> Draft:
    """Add what the log, and any policy that the run starts from, need of the run's settings."""
    if log.has_pointer:
        raise Refused(
            f"The actions of {log.label} point at the items of a list, which no method for a log "
            "alone can do. Give an environment too: rollick train ENV --data LOG --init-from RUN."
        )
    if (origin := draft.settings.run.init_from) and not log.is_table:
        # A bad --init-from is refused later.
        with contextlib.suppress(Refused):
            draft = _keep_form(draft, origin)
    if not log.info.is_team or draft.settings.env.same_action:
        return draft
    reason = "One controller of all the agents learns from the log, on their total reward."
    return draft.add(Layer(Origin.PROBLEM, {"joint": True}, (reason,)))


def _keep_form(draft: Draft, origin: str) -> Draft:
    path = policy_file.file_of(Path(origin))
    names = [*KEPT.split(), *(["memory"] if draft.algorithm == AUTO else [])]
    form = read_form(path, policy_file.opened(path)[0]["about"]["algorithm"])
    kept = {
        name: form[name]
        for name in names
        if name in form.keys() - draft.asked.keys()
        and form[name] not in ("none", getattr(EnvOptions, name, None))
    }
    if kept:
        reason = f"As in {origin}, this run has {', '.join(map(flag, kept))}."
        draft = draft.add(Layer(Origin.POLICY, kept, (reason,)))
    actuator = policy_file.read_preprocessor(path).actuator
    if actuator is None or actuator.correction is None:
        return draft
    reason = (
        f"{origin} corrects a base controller, and a log holds only what the two did together. The "
        "new policy learns that from the log, and needs no base."
    )
    return draft.add(Layer(Origin.PROBLEM, {"init_from": None}, (reason,)))
