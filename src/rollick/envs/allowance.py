"""How much random play may come before training, to learn what an environment is like."""

import math
from dataclasses import dataclass

SHARE = 0.1  # of the budget in steps


@dataclass
class SurveyAllowance:
    """One run's survey and rehearsals all draw on this."""

    budget: int | None = None  # the run's, in steps
    may_play: bool = True  # false where the run starts from a log or a policy
    is_capped: bool = False  # once the environment is known to be a single instance
    taken: int = 0

    @property
    def share(self) -> float:
        """The steps that are fair to spend where each one counts."""
        return int(SHARE * self.budget) if self.budget else math.inf

    @property
    def left(self) -> float:
        if not self.may_play:
            return 0
        return max(self.share - self.taken, 0) if self.is_capped else math.inf
