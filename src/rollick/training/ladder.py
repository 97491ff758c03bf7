"""Rating a run's policies as it goes, since one that beats a fixed opponent can still improve."""

import copy
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from rollick.config.config import Config
from rollick.evaluation.evaluate import EvalOptions, Evaluation, Evaluator
from rollick.evaluation.ratings import performance
from rollick.evaluation.versus import Versus
from rollick.policy import file as policy_file
from rollick.policy.policy import Policy
from rollick.storage.folder import RunFolder, selection_score

# At most, to open a game between two greedy policies, which would otherwise always be the same one.
RANDOM_MOVES = 2


@dataclass(frozen=True)
class Ladder:
    """The fixed opponent is rated 0, and the best policy so far keeps the rating that it got."""

    config: Config
    evaluator: Evaluator
    folder: RunFolder

    def rating(
        self, policy: Policy, result: Evaluation, seed: int, interrupted: Callable[[], bool]
    ) -> float:
        """From its `result` against the one, and as many games against the other."""
        games, run = len(result.returns), self.config.run
        results = [(0.0, _points(result), games)]
        if (path := self.folder.path / policy_file.BEST).exists():
            best = policy_file.load(path, network=self.config.agent.network)
            evaluator = copy.copy(self.evaluator)
            evaluator.envs = [
                Versus(env.game, best, env.table.label, False, RANDOM_MOVES)
                for env in evaluator.envs
            ]
            options = EvalOptions(episodes=games, seed=seed, **run.for_evaluation)
            points = _points(evaluator(policy, options, interrupted))
            results.append((selection_score(best.about), points, games))
        return performance(results)

    @staticmethod
    def rating_alone(result: Evaluation) -> float:
        """From its `result` against the fixed opponent, and nothing else."""
        return performance([(0.0, _points(result), len(result.returns))])


def _points(result: Evaluation) -> float:
    """A game that was cut short counts as a draw."""
    wins, losses = (np.sum(result.metrics.get(name, ())) for name in ("win", "loss"))
    return float(len(result.returns) + wins - losses) / 2


def ladder_for(config: Config, evaluator: Evaluator, folder: RunFolder) -> Ladder | None:
    has_rival = isinstance(evaluator.envs[0], Versus) and not evaluator.plays_itself
    is_contest = config.seating and config.seating.players > 1
    return Ladder(config, evaluator, folder) if has_rival and is_contest else None
