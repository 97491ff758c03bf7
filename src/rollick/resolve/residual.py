"""The settings of a run that learns a correction to a base controller."""

from rollick.config.layers import Draft, Layer, Origin
from rollick.resolve.problem import Problem


def stay_near_base(draft: Draft, problem: Problem) -> Layer | None:
    """Explore gently about the base, whatever the algorithm's preset or recipe would do."""
    settings = draft.settings
    if not settings.env.base:
        return None
    values: dict[str, object] = {"log_std": -1.6, "temperature": 0.01}
    if draft.given_to_auto is not None:
        values |= {"frame_stack": 4, "activation": "silu", "gamma": 0.9, "horizon_share": None}
    if problem.inspected.allowance.is_capped:
        # One or two episodes would choose a policy by luck, so all go to the final comparison.
        values["eval_every"] = settings.run.steps
    return Layer(Origin.CHOICE, values)
