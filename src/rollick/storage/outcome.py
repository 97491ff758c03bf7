"""What a run achieved, as reports and searches read it."""

from dataclasses import dataclass
from pathlib import Path

from rollick.errors import Refused
from rollick.policy import file as policy_file


@dataclass(frozen=True)
class RunOutcome:
    """The metrics of the policy that a run's folder gives."""

    score: float  # the mean return, which in self-play is against the fixed opponent
    costs: dict[str, float]  # the mean of each cost that has a limit
    keeps_limits: bool
    is_fresh: bool  # whether it was measured on episodes that did not select the policy


def outcome_of(run: Path) -> RunOutcome | None:
    """Return None if that policy was never evaluated."""
    try:
        about = policy_file.opened(policy_file.file_of(run))[0]["about"]
    except Refused:
        return None
    # A run that did not finish has only the metrics that selected its policy.
    metrics = about if "score" in about else about.get("selection")
    if not metrics:
        return None
    score, costs = metrics.get("return", metrics["score"]), metrics.get("costs", {})
    return RunOutcome(score, costs, policy_file.OVER_LIMIT not in about, "return" in about)
