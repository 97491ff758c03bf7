"""A game against a fixed opponent is an ordinary environment for one agent."""

import dataclasses
import functools

import gymnasium
from gymnasium.core import RenderFrame

from rollick.core import CUT, GONE, MASK, PLAYING, STATUS, WAITING
from rollick.envs.adapters.pettingzoo import AsOne
from rollick.envs.factory import EnvFactory
from rollick.errors import RunFailed
from rollick.evaluation.script import Playable, load_controller
from rollick.evaluation.table import Table

MOST_DEALS = 1000
Info = dict[str, object]


def against(factory: EnvFactory, opponent: Playable) -> EnvFactory:
    """Return the same game, in which the opponent has every seat but one."""
    wrapper = functools.partial(Versus, opponent=opponent, label=factory.label)
    return dataclasses.replace(factory, wrapper=wrapper)


class Versus(gymnasium.Env):
    """The agent's seat is drawn for each game, and the opponent replies inside `step`.

    The last `info` flags a win, a draw or a loss. A game opens with up to `random_moves` steps that
    are neither's choice, and one that ends before the agent has a move is dealt again.
    """

    def __init__(
        self,
        game: AsOne,
        opponent: Playable,
        label: str,
        stochastic: bool = True,
        random_moves: int = 0,
    ) -> None:
        self.game, self.table, self.random_moves = game, Table(game, label), random_moves
        self.seats = self.table.players_for(load_controller(opponent), stochastic)
        seat = self.table.seat
        self.observation_space, self.action_space = seat.observation_space, seat.action_space
        self.max_episode_steps = seat.time_limit
        self.metadata = game.metadata | {"nondeterministic": not seat.repeatable}

    @property
    def unwrapped(self) -> gymnasium.Env:
        return self.game.unwrapped

    def reset(self, *, seed: int | None = None, options: object = None) -> tuple[object, Info]:
        table = self.table
        for deal in range(MOST_DEALS):
            table.reset(None if deal else seed)
            self.agent, self.paid = (
                table.agents[table.chance.random.integers(len(table.agents))],
                0.0,
            )
            table.play_at_random(int(table.chance.random.integers(self.random_moves + 1)))
            table.seat_players(self.seats)
            self._wait(WAITING, GONE)
            if not table.is_over and table.status(self.agent) == PLAYING:
                return self._shown()
        raise RunFailed(
            f"{MOST_DEALS:,} games of {table.label} ended before the agent's turn came."
        )

    def step(self, action: object) -> tuple[object, float, bool, bool, Info]:
        table = self.table
        table.step({x: action if x == self.agent else table.ask(x) for x in self.game.playing})
        self._wait(WAITING)
        before, self.paid = self.paid, float(table.returns[table.agents.index(self.agent)])
        (observation, info), status = self._shown(), table.status(self.agent)
        terminated = bool(status == GONE)
        truncated = bool(status == CUT) or (table.is_over and not terminated)
        if (terminated or truncated) and len(table.agents) > 1:
            margin = table.margin([self.agent])
            info |= {"win": margin > 0, "draw": margin == 0, "loss": margin < 0}
        return observation, self.paid - before, terminated, truncated, info

    def _wait(self, *statuses: int) -> None:
        while not self.table.is_over and self.table.status(self.agent) in statuses:
            self.table.play()

    def _shown(self) -> tuple[object, Info]:
        """A player that is shown nothing at the end keeps what it saw last."""
        table = self.table
        if self.agent in table.observations:
            self.observation = table.observations[self.agent]
        info = {name: x for name, x in table.info.items() if name not in (MASK, STATUS)}
        mask = table.mask(self.agent)
        return self.observation, info if mask is None else info | {MASK: mask}

    def render(self) -> RenderFrame | list[RenderFrame] | None:
        return self.game.render()
