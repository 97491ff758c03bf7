"""Self-play, judged by what it never trained against.

python benchmarks/games.py FOLDER [CASE ...] [--seeds 0 1 2] [--steps N]

It trains what FOLDER lacks. --steps replaces each case's minutes, for a machine that is busy.
"""

import argparse
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyspiel
from open_spiel.python.algorithms.exploitability import exploitability
from open_spiel.python.policy import TabularPolicy

import rollick

LINES = (0, 1, 2), (3, 4, 5), (6, 7, 8), (0, 3, 6), (1, 4, 7), (2, 5, 8), (0, 4, 8), (2, 4, 6)
Marks = frozenset[int]


def ways_to_beat(policy: rollick.Policy) -> int:
    """The sequences of moves that beat it at tic-tac-toe, in either seat."""

    def has_won(marks: Marks) -> bool:
        return any(marks.issuperset(line) for line in LINES)

    @functools.cache
    def its_turn(own: Marks, other: Marks) -> int:
        if has_won(other) or len(own | other) == 9:
            return int(has_won(other))
        board = np.array([[x in own, x in other] for x in range(9)], np.int8)
        own |= {int(policy(board.reshape(3, 3, 2), mask=1 - board.sum(1)))}
        return 0 if has_won(own) else our_turn(own, other)

    def our_turn(own: Marks, other: Marks) -> int:
        return sum(its_turn(own, other | {x}) for x in {*range(9)} - own - other)

    return its_turn(Marks(), Marks()) + our_turn(Marks(), Marks())


def kuhn_exploitability(policy: rollick.Policy) -> float:
    table = TabularPolicy(game := pyspiel.load_game("kuhn_poker"))
    seen = np.array([state.information_state_tensor() for state in table.states])
    table.action_probability_array[:] = policy.probabilities(seen, mask=table.legal_actions_mask)
    return exploitability(game, table)


class Rollouts:
    """OpenSpiel's tree search, which follows Pgx's Connect Four on a board of its own."""

    games = 0

    def reset(self) -> None:
        game, self.games = pyspiel.load_game("connect_four"), self.games + 1
        self.state, self.heights = game.new_initial_state(), np.zeros(7, int)
        evaluator = pyspiel.RandomRolloutEvaluator(1, self.games)
        self.bot = pyspiel.MCTSBot(game, evaluator, 2.0, 1000, 1000, True, self.games, False)

    def __call__(self, seen: dict[str, np.ndarray]) -> int:
        for column in np.flatnonzero(seen["observation"].sum((0, 2)) > self.heights):
            self.drop(column)
        return self.drop(self.bot.step(self.state))

    def drop(self, column: int) -> int:
        self.state.apply_action(column)
        self.heights[column] += 1
        return column


def wins_against_random(policy: rollick.Policy) -> float:
    return rollick.match([policy, "random"], "pgx/connect_four", 1000).players[0].wins / 1000


def score_against_rollouts(policy: rollick.Policy) -> float:
    own = rollick.match([policy, Rollouts()], "pgx/connect_four", 100, simulations=200).players[0]
    return (own.wins + own.draws / 2) / 100


def against_the_built_in(policy: rollick.Policy) -> float:
    return rollick.evaluate(policy, "slimevolleygym:SlimeVolleyEnv", 100).mean_return


class Case(NamedTuple):
    algorithm: str
    env: str
    minutes: float
    measure: Callable[[rollick.Policy], float]
    bar: str


CASES = {
    "tic-tac-toe": Case("auto", "pettingzoo.classic.tictactoe_v3:env", 3, ways_to_beat, "0"),
    "kuhn": Case("auto", "open_spiel/kuhn_poker", 3, kuhn_exploitability, "under 0.02"),
    "four-ppo": Case("ppo", "pgx/connect_four", 20, wins_against_random, "0.99"),
    "four-alphazero": Case("alphazero", "pgx/connect_four", 20, score_against_rollouts, "0.8"),
    "slime": Case("auto", "rollick/SlimeDuel-v0", 30, against_the_built_in, "above -1"),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--steps", type=float)
    given = parser.parse_args()
    for name in given.cases:
        case = CASES[name]
        budget: dict[str, Any] = (
            {"steps": given.steps} if given.steps else {"minutes": case.minutes}
        )
        for seed in given.seeds:
            if not (out := given.folder / f"{name}-{seed}").exists():
                settings = {"opponent": "self", "seed": seed, "out": out, "quiet": True}
                rollick.train(case.algorithm, case.env, **settings, **budget)
            policy = rollick.load(out)
            result = f"{case.measure.__name__} {case.measure(policy):.4g} (bar: {case.bar})"
            print(f"{name}, seed {seed}, {policy.about['step']:,} steps: {result}", flush=True)


if __name__ == "__main__":
    main()
