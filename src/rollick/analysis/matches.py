"""A match finds who is stronger at a game: every pair of players meets, in every seat."""

import collections
import contextlib
import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
import xxhash

from rollick.analysis.decisions import name_players
from rollick.config.run import RANDOM
from rollick.envs.factory import EnvFactory
from rollick.envs.options import EnvOptions
from rollick.errors import Refused
from rollick.evaluation.ratings import ratings
from rollick.evaluation.script import Playable
from rollick.evaluation.table import PlayOptions, Seats, Table
from rollick.settings import setting
from rollick.spaces.teams import Name


@dataclass(frozen=True, kw_only=True)
class MatchOptions(PlayOptions):
    games: int = setting(200, "Games between each pair.", least=1, most=10**7)
    random_moves: int = setting(0, "Open each game with this many random moves.", least=0)


@dataclass(frozen=True)
class Pairing:
    """A pairing counts the games between two players, as the first of them fared."""

    first: str
    second: str
    wins: int
    draws: int
    losses: int
    mean_return: float
    repeats: bool  # each way of seating them always gave the same game


@dataclass(frozen=True)
class Standing:
    name: str
    wins: int
    draws: int
    losses: int
    rating: float  # Elo, above random if it plays and otherwise above the mean
    low: float  # of its 95% interval
    high: float


@dataclass(frozen=True)
class Match:
    """A match holds the players in the order that they were given, and each pair's games."""

    players: list[Standing]
    pairs: list[Pairing]

    def as_dict(self) -> dict[str, Any]:
        return dataclasses.asdict(self)


def match(
    players: Sequence[Playable] | Mapping[str, Playable],
    env: object,
    games: int = 200,
    *,
    env_args: Mapping[str, object] | None = None,
    **options: Any,
) -> Match:
    """Play `games` between each pair of `players`, with the seats swapped in turn, and rate them.

    Each is a policy, a function, a run's folder, `file.py:name` or `random`; a dict names them.
    `options` are the flags of `rollick match`: `seed`, `stochastic`, `random_moves`, `simulations`.
    """
    settings = MatchOptions(games=games, **options)
    if not isinstance(players, list | tuple | Mapping) or len(players) < 2:
        raise Refused("A match needs a list of two players or more. One of them may be random.")
    given = players.items() if isinstance(players, Mapping) else ((None, x) for x in players)
    named, factory = name_players(given), EnvFactory.of(env, env_args).as_team()
    with contextlib.ExitStack() as opened:
        table = Table(factory.open(EnvOptions(), opened)[0], factory.label)
        if len(table.agents) < 2:
            raise Refused(f"{factory.label} has one player. Use `rollick eval --against` instead.")
        seats = {name: table.strongest_players_for(x, settings) for name, x in named.items()}
        pairs = [_play_pair(table, seats, *x, settings) for x in itertools.combinations(named, 2)]
    return Match(_rate(list(named), pairs, len(_sides(table.agents))), pairs)


def _sides(agents: list[Name]) -> list[list[Name]]:
    """List the first player's seats: each alone, and with more than two, all but each."""
    if len(agents) == 2:
        return [[agent] for agent in agents]
    return [side for x in agents for side in ([x], [y for y in agents if y != x])]


def _play_pair(
    table: Table, seats: dict[str, Seats], first: str, second: str, options: MatchOptions
) -> Pairing:
    sides, seen = _sides(table.agents), set[int]()
    results, total = collections.Counter[float](), 0.0
    for game in range(options.games):
        # Every seating gets the same deals and openings, so that their luck cancels.
        deal, turn = divmod(game, len(sides))
        table.reset(int(np.random.SeedSequence([options.seed, deal]).generate_state(1)[0] >> 1))
        table.play_at_random(options.random_moves)
        table.seat_players(
            {x: seats[first if x in sides[turn] else second][x] for x in table.agents}
        )
        record = xxhash.xxh3_64(seed=turn)
        while not table.is_over:
            record.update(np.hstack(jax.tree.leaves(table.play())).tobytes())
        record.update(table.returns.tobytes())
        seen.add(record.intdigest())
        results[np.sign(table.margin(sides[turn]))] += 1
        total += table.returns[[x in sides[turn] for x in table.agents]].mean()
    repeats = len(seen) <= len(sides) < options.games and not options.random_moves
    counts = results[1], results[0], results[-1]
    return Pairing(first, second, *counts, float(total / options.games), repeats)


def _rate(names: list[str], pairs: list[Pairing], seatings: int) -> list[Standing]:
    points, counts = np.zeros((len(names),) * 2), np.zeros((len(names), 3), int)
    for pair in pairs:
        first, second = names.index(pair.first), names.index(pair.second)
        results = np.array([pair.wins, pair.draws, pair.losses])
        counts[first] += results
        counts[second] += results[::-1]
        # The same game played again is no more evidence.
        weight = seatings / results.sum() if pair.repeats else 1
        points[first, second] = weight * (pair.wins + pair.draws / 2)
        points[second, first] = weight * (pair.losses + pair.draws / 2)
    rated, reach = ratings(points, names.index(RANDOM) if RANDOM in names else None)
    rounded = np.column_stack([rated, rated - reach, rated + reach]).round(1) + 0.0
    rows = zip(names, counts.tolist(), rounded.tolist(), strict=True)
    return [Standing(name, *results, *rating) for name, results, rating in rows]
