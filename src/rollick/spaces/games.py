"""A game that one policy plays in every seat, and who sits where in its copies."""

import dataclasses
import functools
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from rollick.core import Array, Frame
from rollick.errors import Refused
from rollick.spaces.actions import ActionLayout
from rollick.spaces.codec import SpaceCodec
from rollick.spaces.info import EnvInfo
from rollick.spaces.teams import TeamActions, TeamObservations


def one_seat(info: EnvInfo, label: str = "this game") -> EnvInfo:
    """The game as each of its players has it."""
    own = []
    for space in (info.observation_space, info.action_space):
        assert isinstance(space, spaces.Dict)
        (name, first), *others = space.items()
        for other, part in others:
            if part != first:
                raise Refused(
                    f"One policy plays every seat of {label}, but {name} has the space {first} "
                    f"and {other} has {part}. Give every player the same spaces, with a mask for "
                    "the moves that are not its own."
                )
        own.append(first)
    seen, moves = own
    return dataclasses.replace(
        info, observation_space=seen, action_space=moves, is_team=False, takes_turns=False
    )


@dataclass(frozen=True)
class GameCodec(SpaceCodec):
    """To its environments, a team whose members are alike. `seat` is the policy's own codec."""

    seat: SpaceCodec
    takes_turns: bool

    @staticmethod
    def of(seat: SpaceCodec, info: EnvInfo, options: Any) -> "GameCodec":
        space: Any = info.observation_space
        if not isinstance(seat.actions, ActionLayout):
            raise Refused(
                f"Self-play takes discrete or continuous moves, not {seat.actions}. Train against "
                "a fixed --opponent instead."
            )
        actions = TeamActions(tuple(space.keys()), (seat.actions,) * len(space), None, False)
        observations = TeamObservations.by_agent(space, None, options)
        return GameCodec(observations, actions, seat, info.takes_turns)


@dataclass(frozen=True)
class Seating:
    """A lane is one chair at one copy of the game. Chairs take another seat in each new game.

    The learner has every game's first chair, and all the chairs of the first games. The other
    chairs of the last `pool_games` are the pool's, in an equal block for each of its policies.
    """

    codec: GameCodec
    games: int
    pool_games: int
    pool_size: int

    @staticmethod
    def of(codec: GameCodec, games: int, pool_share: float, pool_size: int) -> "Seating":
        wanted = round(pool_share * games) * (len(codec.agents) > 1)
        size = min(pool_size, wanted)
        return Seating(codec, games, size and wanted - wanted % size, size)

    @property
    def players(self) -> int:
        return len(self.codec.agents)

    @property
    def learners(self) -> int:
        """How many of the lanes, which are the first, are the learner's."""
        return self.games * self.players - self.pool_games * (self.players - 1)

    @property
    def turn(self) -> int:
        """The steps of a game from one of a player's moves to its next, on average."""
        return self.players if self.codec.takes_turns else 1

    @functools.cached_property
    def lanes(self) -> np.ndarray:
        """[game, chair]."""
        others = np.arange(self.games * (self.players - 1)).reshape(self.games, self.players - 1)
        return np.column_stack([np.arange(self.games), self.games + others])

    @functools.cached_property
    def places(self) -> tuple[np.ndarray, np.ndarray]:
        """The game and the chair of each lane."""
        return np.divmod(np.argsort(self.lanes.ravel()), self.players)

    def own(self, by_seat: Array, shift: Array) -> Array:
        """From [game, seat, ...] to [lane, ...]. Each game's chairs are turned by its `shift`."""
        game, chair = self.places
        return by_seat[game, (chair + shift[game]) % self.players]

    def frames(self, frame: Frame, shift: Array, xp: Any) -> Frame:
        """From each game's frame to each lane's."""

        def own(joined: Array | None) -> Array | None:
            if joined is None:
                return None
            return self.own(joined.reshape(self.games, self.players, -1), shift)

        def each(parts: tuple[Array, ...]) -> tuple[Array, ...]:
            count = len(parts) // self.players
            return tuple(self.own(xp.stack(parts[n::count], 1), shift) for n in range(count))

        numbers, categories, mask = map(own, (frame.numbers, frame.categories, frame.mask))
        return Frame(numbers, categories, each(frame.images), mask, lists=each(frame.lists))

    def joined(self, action: Array, shift: Array, xp: Any) -> Array:
        """From each lane's action to each game's row of them."""
        chair = (np.arange(self.players) - shift[:, None]) % self.players
        return action[xp.take_along_axis(self.lanes, chair, 1)].reshape(self.games, -1)
