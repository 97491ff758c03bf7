"""A person at the table, who reads the game and types moves in the terminal."""

import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from rollick.core import MASK, SEEN
from rollick.envs.factory import EnvFactory
from rollick.envs.options import EnvOptions
from rollick.errors import Refused
from rollick.evaluation.script import Playable, player_of
from rollick.evaluation.table import PlayOptions, Table

QUIT = "q", "quit", "exit"
MOST_PLANES = 4  # of a board whose first two are the players' pieces


class Left(Exception):
    pass


class Person:
    def reset(self) -> None:
        pass

    def __call__(self, table: Table, agent: Any) -> Any:
        legal = {str(move): move for move in table.legal_moves(agent) or ()}
        print(f"\n{_view(table, agent)}")
        while True:
            try:
                typed = input(f"Your move ({' '.join(legal)}, or q to quit): ").strip().lower()
            except EOFError:
                raise Left from None
            if typed in QUIT:
                raise Left
            if typed in legal:
                return legal[typed]
            print(f"{typed[:40]!r} is not a legal move.")


def _view(table: Table, agent: Any) -> str:
    """In the game's own words if it has any, or as a board, or as it is observed."""
    if describe := getattr(table.env.unwrapped, "describe", None):
        return describe(agent)
    seen = table.observations[agent]
    if isinstance(seen, Mapping):
        seen = {name: part for name, part in seen.items() if name != MASK}
        seen = seen[SEEN] if seen.keys() == {SEEN} else seen
    if not isinstance(seen, np.ndarray):
        return str(seen)
    if seen.ndim != 3 or not 2 <= seen.shape[2] <= MOST_PLANES or not np.isin(seen, (0, 1)).all():
        return str(seen + 0)
    space: Any = table.space
    moves = space.start + np.arange(space.n)
    (rows, columns, _), width = seen.shape, len(str(moves[-1]))
    free = moves.reshape(rows, columns).astype(str) if len(moves) == rows * columns else "."
    cells = np.where(seen[..., 0], "X", np.where(seen[..., 1], "O", free)).tolist()
    cells += [list(map(str, moves))] * (len(moves) == columns)
    return "\n".join(" ".join(cell.rjust(width) for cell in row) for row in cells)


def play_with_a_person(
    opponent: Playable,
    env: Any,
    options: PlayOptions,
    games: int = 1,
    seat: int = 1,
    env_args: Mapping[str, Any] | None = None,
) -> None:
    """The person begins in this `seat`, counted from 1, and takes the next in each later game."""
    factory = EnvFactory.of(env, env_args).as_team()
    with contextlib.ExitStack() as opened:
        table = Table(factory.open(EnvOptions(), opened)[0], factory.label)
        if not isinstance(table.space, spaces.Discrete):
            raise Refused(f"A typed move is one number, but {table.label} takes {table.space}.")
        if seat > len(table.agents):
            raise Refused(
                f"{table.label} has {len(table.agents)} seats, so there is no seat {seat}."
            )
        others = table.strongest(player_of(opponent), options)
        try:
            for game in range(games):
                table.reset(None if game else options.seed)
                _play(table, table.agents[(seat - 1 + game) % len(table.agents)], others)
        except Left:
            print("\nYou left the game.")


def _play(table: Table, own: Any, others: dict[Any, Any]) -> None:
    seats = others | {own: Person()}
    for seat in seats.values():
        seat.reset()
    print(f"You are {own}. On a board, your pieces are X.")
    while not table.is_over:
        for agent, move in table.play(seats).items():
            if agent != own:
                print(f"{agent} plays {move}.")
    margin = table.margin([own]) if len(seats) > 1 else None
    verdict = (
        ""
        if margin is None
        else "You win. "
        if margin > 0
        else "You lose. "
        if margin
        else "A draw. "
    )
    returns = ", ".join(f"{x} {y:g}" for x, y in zip(table.agents, table.returns, strict=True))
    print(f"{verdict}Returns: {returns}.")
