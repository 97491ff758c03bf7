"""A person can sit at the table, to read the game and type moves in the terminal."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from gymnasium import spaces

from rollick.core import MASK, SEEN
from rollick.envs.factory import EnvFactory
from rollick.envs.options import EnvOptions
from rollick.errors import Refused
from rollick.evaluation.player import Chance, Moves, Player, PlayerState, PlayerTurn
from rollick.evaluation.script import Playable, load_controller
from rollick.evaluation.table import PlayOptions, Seats, Table
from rollick.spaces.teams import Name

QUIT = "q", "quit", "exit"
VERDICTS = {1: "You win. ", 0: "A draw. ", -1: "You lose. "}
MOST_PLANES = 4  # of a board whose first two are the players' pieces


class Quit(Exception):
    pass


@dataclass(frozen=True)
class Person(Player):
    """This player prints the game as one agent sees it, and reads a move from the terminal."""

    table: Table
    agent: Name

    def act(
        self, state: PlayerState, turn: PlayerTurn, chance: Chance
    ) -> tuple[PlayerState, Moves]:
        legal = {str(move): move for move in self.table.legal_moves(self.agent) or ()}
        print(f"\n{_view(self.table, self.agent)}")
        while True:
            try:
                typed = input(f"Your move ({' '.join(legal)}, or q to quit): ").strip().lower()
            except EOFError:
                raise Quit from None
            if typed in QUIT:
                raise Quit
            if typed in legal:
                return None, [legal[typed]]
            print(f"{typed[:40]!r} is not a legal move.")


def _view(table: Table, agent: Name) -> str:
    """Describe the game in its own words if it has any, or as a board, or as it is observed."""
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
    space = table.seat.action_space
    assert isinstance(space, spaces.Discrete)
    moves = space.start + np.arange(space.n)
    (rows, columns, _), width = seen.shape, len(str(moves[-1]))
    free = moves.reshape(rows, columns).astype(str) if len(moves) == rows * columns else "."
    cells = np.where(seen[..., 0], "X", np.where(seen[..., 1], "O", free)).tolist()
    if len(moves) == columns:
        cells.append(list(map(str, moves)))
    return "\n".join(" ".join(cell.rjust(width) for cell in row) for row in cells)


def play_with_a_person(
    opponent: Playable,
    env: object,
    options: PlayOptions,
    games: int = 1,
    seat: int = 1,
    env_args: Mapping[str, object] | None = None,
) -> None:
    """The person begins in this `seat`, counted from 1, and takes the next in each later game."""
    factory = EnvFactory.of(env, env_args).as_team()
    with contextlib.ExitStack() as opened:
        table = Table(factory.open(EnvOptions(), opened)[0], factory.label)
        if not isinstance(space := table.seat.action_space, spaces.Discrete):
            raise Refused(f"A typed move is one number, but {table.label} takes {space}.")
        if seat > len(table.agents):
            raise Refused(
                f"{table.label} has {len(table.agents)} seats, so there is no seat {seat}."
            )
        others = table.strongest_players_for(load_controller(opponent), options)
        try:
            for game in range(games):
                table.reset(None if game else options.seed)
                _play(table, table.agents[(seat - 1 + game) % len(table.agents)], others)
        except Quit:
            print("\nYou left the game.")


def _play(table: Table, own: Name, others: Seats) -> None:
    table.seat_players({**others, own: Person(table, own)})
    print(f"You are {own}. On a board, your pieces are X.")
    while not table.is_over:
        for agent, move in table.play().items():
            if agent != own:
                print(f"{agent} plays {move}.")
    verdict = VERDICTS[np.sign(table.margin([own]))] if len(table.agents) > 1 else ""
    returns = ", ".join(f"{x} {y:g}" for x, y in zip(table.agents, table.returns, strict=True))
    print(f"{verdict}Returns: {returns}.")
