"""In self-play one policy plays every seat of a game. This module says who sits where."""

import dataclasses
import functools
from dataclasses import dataclass
from types import ModuleType

import numpy as np
from gymnasium import spaces

from rollick.core import Array, Frame
from rollick.errors import Refused
from rollick.spaces.actions import ActionLayout
from rollick.spaces.codec import SpaceCodec
from rollick.spaces.info import EnvInfo
from rollick.spaces.options import SpaceOptions
from rollick.spaces.teams import TeamActions, TeamObservations


def one_seat(info: EnvInfo, label: str = "this game") -> EnvInfo:
    """Return the game's spaces as each of its players has them."""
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
    """To its environments a game is a team of like members. `seat` is the policy's own codec."""

    seat: SpaceCodec
    takes_turns: bool

    @staticmethod
    def of(seat: SpaceCodec, info: EnvInfo, options: SpaceOptions) -> "GameCodec":
        space = info.observation_space
        assert isinstance(space, spaces.Dict)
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
    """A seating says which policy plays each chair of the games that run side by side.

    A chair takes another seat in each new game. The learner has every game's first chair, and all
    the chairs of the first games. The other chairs of the last `pool_games` are the pool's, in an
    equal block for each of its policies. An agent's batch has a row for each chair of each game.
    """

    codec: GameCodec
    games: int
    pool_games: int
    pool_size: int

    @staticmethod
    def of(codec: GameCodec, games: int, pool_share: float, pool_size: int) -> "Seating":
        wanted = round(pool_share * games) if len(codec.agents) > 1 else 0
        size = min(pool_size, wanted)
        return Seating(codec, games, size and wanted - wanted % size, size)

    @property
    def players(self) -> int:
        return len(self.codec.agents)

    @property
    def learners(self) -> int:
        """The number of rows that are the learner's. They come first."""
        return self.games * self.players - self.pool_games * (self.players - 1)

    @property
    def turn(self) -> int:
        """The steps of a game from one of a player's moves to its next, on average."""
        return self.players if self.codec.takes_turns else 1

    @functools.cached_property
    def lanes(self) -> np.ndarray:
        """The row of each chair, as [game, chair]."""
        others = np.arange(self.games * (self.players - 1)).reshape(self.games, self.players - 1)
        return np.column_stack([np.arange(self.games), self.games + others])

    @functools.cached_property
    def places(self) -> tuple[np.ndarray, np.ndarray]:
        """The game and the chair of each row."""
        return np.divmod(np.argsort(self.lanes.ravel()), self.players)

    def own(self, by_seat: Array, shift: Array) -> Array:
        """Turn [game, seat, ...] into [row, ...]. Each game's chairs are rotated by its `shift`."""
        game, chair = self.places
        return by_seat[game, (chair + shift[game]) % self.players]

    def frames(self, frame: Frame, shift: Array, xp: ModuleType) -> Frame:
        """Split each game's frame into a row for each of its chairs."""

        def own(joined: Array | None) -> Array | None:
            if joined is None:
                return None
            return self.own(joined.reshape(self.games, self.players, -1), shift)

        def each(parts: tuple[Array, ...]) -> tuple[Array, ...]:
            count = len(parts) // self.players
            return tuple(self.own(xp.stack(parts[n::count], 1), shift) for n in range(count))

        numbers, categories, mask = map(own, (frame.numbers, frame.categories, frame.mask))
        return Frame(numbers, categories, each(frame.images), mask, lists=each(frame.lists))

    def joined(self, action: Array, shift: Array, xp: ModuleType) -> Array:
        """Join the chairs' actions into one action for each game."""
        chair = (np.arange(self.players) - shift[:, None]) % self.players
        return action[xp.take_along_axis(self.lanes, chair, 1)].reshape(self.games, -1)
