"""Rating a run's policies as it goes, since one that beats a fixed opponent can still improve."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from rollick.config.config import Config
from rollick.evaluation.evaluate import EvalOptions, Evaluation, Evaluator
from rollick.evaluation.ratings import performance
from rollick.evaluation.versus import Versus
from rollick.policy import file as policy_file
from rollick.policy.policy import Policy
from rollick.resolve.games import shows_a_board
from rollick.spaces.games import one_seat
from rollick.spaces.info import EnvInfo
from rollick.storage.folder import RunFolder, selection_score
from rollick.training.objective import Objective

# At most, to open a game between two greedy policies, which would otherwise always be the same one.
RANDOM_MOVES = 2


@dataclass(frozen=True)
class Rating(Objective):
    """The highest rating. The fixed opponent has 0, and the best so far keeps what it got."""

    config: Config
    evaluator: Evaluator
    folder: RunFolder
    is_late: Callable[[], bool]
    prefers_last: bool

    @staticmethod
    def suits(config: Config, evaluator: Evaluator) -> bool:
        has_rival = isinstance(evaluator.envs[0], Versus) and not evaluator.plays_itself
        return has_rival and config.seating is not None and config.seating.players > 1

    def score(self, result: Evaluation) -> float:
        assert result.rating is not None
        return result.rating

    def for_selection(self, policy: Policy, result: Evaluation, seed: int) -> Evaluation:
        """Rate it by its `result` against the one, and by as many games against the other."""
        games, run = len(result.returns), self.config.run
        results = [(0.0, _points(result), games)]
        if (path := self.folder.path / policy_file.BEST).exists():
            best = policy_file.load(path, **self.config.own_code)
            evaluator = copy.copy(self.evaluator)
            evaluator.envs = [
                Versus(env.game, best, env.table.label, False, RANDOM_MOVES)
                for env in evaluator.envs
            ]
            options = EvalOptions(episodes=games, seed=seed, **run.for_evaluation)
            points = _points(evaluator(policy, options, self.is_late))
            results.append((selection_score(best.about), points, games))
        return replace(result, rating=performance(results))

    def for_report(self, result: Evaluation) -> Evaluation:
        return replace(result, rating=performance([(0.0, _points(result), len(result.returns))]))

    @property
    def can_rescore(self) -> bool:
        """A rating rests on all the games before it."""
        return False


def hides_nothing(info: EnvInfo) -> bool:
    """Return True for a game in turns that is known to show its players everything.

    A rating compares greedy policies as rivals. It misjudges partners, and any game with hidden
    cards or moves, which needs a random policy.
    """
    return info.takes_turns and (shows_a_board(one_seat(info).observation_space) or info.searchable)


def _points(result: Evaluation) -> float:
    """A game that was cut short counts as a draw."""
    wins, losses = (np.sum(result.metrics.get(name, ())) for name in ("win", "loss"))
    return float(len(result.returns) + wins - losses) / 2
