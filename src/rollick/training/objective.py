"""What makes one policy of a run better than another."""

from collections.abc import Callable

from rollick.evaluation.evaluate import Evaluation
from rollick.policy.policy import Policy

# Plays this many further episodes of the policy in question, or gives None if there is no room.
PlayMore = Callable[[int], Evaluation | None]


class Objective:
    """The highest mean return. `WithinLimits` and `Rating` each change a part of this."""

    # Whether the run's last policy is the one to give, even beside a best evaluated one.
    prefers_last = False

    def score(self, result: Evaluation) -> float:
        return result.mean_return

    def for_selection(self, policy: Policy, result: Evaluation, seed: int) -> Evaluation:
        """Add whatever else the score of a competing policy rests on."""
        return result

    def for_report(self, result: Evaluation) -> Evaluation:
        """Add what the score of the chosen policy rests on, with no rival to play."""
        return result

    def confirm(self, result: Evaluation, play_more: PlayMore) -> Evaluation:
        """Play on for as long as it is in doubt whether the policy has a flaw."""
        return result

    def flaw(self, result: Evaluation, clearly: bool = False) -> str:
        """Say why the policy may not be kept, whatever its score. It is empty if it may."""
        return ""

    @property
    def can_rescore(self) -> bool:
        """Whether an earlier policy can be given a comparable score by playing it again."""
        return True
