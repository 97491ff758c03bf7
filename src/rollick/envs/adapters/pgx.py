"""Pgx's games, named `pgx/NAME`."""

import functools
from collections.abc import Callable

import pgx

from rollick.envs.adapters.base import Adapter
from rollick.errors import Refused, nearest
from rollick.tasks.games import JaxGame


class PgxAdapter(Adapter):
    @staticmethod
    def find(name: str) -> Callable[[], JaxGame]:
        game = name.partition("/")[2]
        known = pgx.available_envs()
        if game not in known:
            raise Refused(
                f"Pgx has no game {game}.{nearest(game, known)} It has: {', '.join(known)}."
            )
        return functools.partial(_game, game)


@functools.cache
def _game(name: pgx.EnvId) -> JaxGame:
    """Make a game once. It holds no state, so environments share it and its compiled code."""
    return JaxGame(pgx.make(name))
