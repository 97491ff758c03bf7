"""Pgx's games, named `pgx/NAME`."""

import functools
from typing import Any

import pgx

from rollick.envs.adapters.base import Adapter
from rollick.errors import Refused, nearest
from rollick.tasks.games import JaxGame


class PgxAdapter(Adapter):
    @staticmethod
    def find(name: str) -> Any:
        game = name.partition("/")[2]
        known = pgx.available_envs()
        if game not in known:
            raise Refused(
                f"Pgx has no game {game}.{nearest(game, known)} It has: {', '.join(known)}."
            )
        return functools.partial(_game, game)


@functools.cache
def _game(name: Any) -> JaxGame:
    """It holds no state, so copies share one, and with it their compiled code."""
    return JaxGame(pgx.make(name))
