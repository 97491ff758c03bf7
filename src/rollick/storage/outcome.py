"""What a run achieved, as reports and searches read it."""

from dataclasses import dataclass
from pathlib import Path

from rollick.policy import file as policy_file


@dataclass(frozen=True)
class Outcome:
    """The figures of the policy that a run's folder gives."""

    score: float  # the mean return, or the rating in self-play
    costs: dict[str, float]  # the mean of each cost that has a limit
    keeps_limits: bool
    is_fresh: bool  # whether it was measured on episodes that did not select the policy

    @property
    def rank(self) -> tuple[bool, float]:
        """Higher is better, and no score makes up for a broken limit."""
        return self.keeps_limits, self.score


def outcome_of(run: Path) -> Outcome | None:
    """Return None if that policy was never evaluated."""
    path = next((x for x in (policy_file.BEST, policy_file.LATEST) if (run / x).exists()), None)
    about = policy_file.opened(run / path)[0]["about"] if path else {}
    if "score" not in about:
        return None
    return Outcome(about["score"], about.get("costs", {}), path == policy_file.BEST, False)
