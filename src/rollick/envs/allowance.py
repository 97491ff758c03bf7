"""How much random play may come before training, to learn what an environment is like."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from rollick.envs.vector.monitor import Step

SHARE = 0.1  # of the budget in steps


class Round(NamedTuple):
    """A round is one action of each environment, and their answers. A reset has no actions."""

    actions: np.ndarray | None
    steps: list[Step]


@dataclass
class SurveyAllowance:
    """One run's survey and rehearsals all draw on this."""

    budget: int | None = None  # the run's, in steps
    may_play: bool = True  # false where the run can do better than random play, or must
    is_capped: bool = False  # once the environment is known to be a single instance
    taken: int = 0  # and not kept
    opening: list[Round] = field(default_factory=list)  # kept, to be the run's first steps

    def keep(self, stretches: list[list[Round]]) -> None:
        """Hand these stretches of play to the run, which counts their steps as its own."""
        self.opening = [each for stretch in stretches for each in stretch]
        self.taken -= sum(len(x.steps) for x in self.opening if x.actions is not None)

    @property
    def share(self) -> float:
        """The steps that are fair to spend where each one counts."""
        return int(SHARE * self.budget) if self.budget else math.inf

    @property
    def left(self) -> float:
        if not self.may_play:
            return 0
        return max(self.share - self.taken, 0) if self.is_capped else math.inf
