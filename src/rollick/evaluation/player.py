"""A player is anything that chooses actions: a policy, a script, a search or a person."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from gymnasium import spaces

from rollick.core import Frame
from rollick.maths.keys import draw_words, key_from
from rollick.maths.noise import uniform_action
from rollick.maths.trees import where_env
from rollick.policy.model import Model, PolicyState
from rollick.policy.policy import Policy, act_from, contents_of, key_words
from rollick.spaces.codec import SpaceCodec
from rollick.spaces.teams import Name

# What a player carries from one turn to the next. A script that remembers does so by itself.
PlayerState = PolicyState | None
# An action for each environment: members of the action space, or a `FramePlayer`'s encoded rows.
Moves = Sequence[object] | np.ndarray


class PlayerTurn(NamedTuple):
    """A turn is what a batch of environments shows a player. Each field has an entry for each."""

    first: Sequence[bool]  # whether an episode has begun since the player's last turn
    observations: Sequence[object] = ()
    masks: Sequence[object] = ()
    # A `FramePlayer` is given these two in place of the observations and the masks.
    frame: Frame | None = None
    is_new: Sequence[bool] = ()  # false where an environment has shown nothing since the last turn
    agents: Sequence[Name] | None = None  # of a team, those that are to act


class Chance:
    """Chance is the source of every random draw that the players of one job make."""

    def __init__(
        self, random: np.random.Generator, space: spaces.Space, epsilon: float | None = None
    ) -> None:
        self.random, self.epsilon = random, epsilon
        self.space = copy.deepcopy(space)  # of actions, from which random ones are sampled
        self._team_spaces: dict[tuple[Name, ...], spaces.Dict] = {}

    def space_of(self, agents: Sequence[Name] | None) -> spaces.Space:
        """Return the action space, or in a team the part of it that these agents have."""
        if agents is None or not isinstance(self.space, spaces.Dict):
            return self.space
        if (key := tuple(agents)) not in self._team_spaces:
            self._team_spaces[key] = spaces.Dict([x for x in self.space.items() if x[0] in key])
        return self._team_spaces[key]

    def seed_space(self) -> None:
        self.space.seed(int(self.random.integers(2**31)))

    def draw_words(self) -> np.ndarray:
        """Draw the two words of a JAX key."""
        return draw_words(self.random)


class Player(Protocol):
    def start(self) -> PlayerState:
        """Return the state in which the player begins an episode."""
        return None

    def act(
        self, state: PlayerState, turn: PlayerTurn, chance: Chance
    ) -> tuple[PlayerState, Moves]:
        """Choose an action for each environment, and return the state for the next turn."""


@dataclass(frozen=True)
class PolicyPlayer(Player):
    """This player gives a policy one environment's observation, as a user's program would."""

    policy: Policy
    stochastic: bool

    def act(
        self, state: PlayerState, turn: PlayerTurn, chance: Chance
    ) -> tuple[PlayerState, Moves]:
        (observation,), (mask,), (first,) = turn.observations, turn.masks, turn.first
        words = key_words(int(chance.random.integers(2**63))) if self.stochastic else None
        state, action = act_from(self.policy, None if first else state, observation, mask, words)
        return state, [action]


class FramePlayer(Player):
    """This player is a policy's quick path, from a batch of frames to encoded actions.

    `codec` is the policy's own, fitted to the environment. An environment usually repeats each
    action itself. With `repeat`, which is for one environment, the policy holds it for so long.
    """

    def __init__(
        self, policy: Policy, codec: SpaceCodec, stochastic: bool = False, repeat: int = 1
    ) -> None:
        self.contents, self.spec = contents_of(policy), codec.actions.spec
        self.stochastic, self.repeat = stochastic, repeat

    def act(
        self, state: PlayerState, turn: PlayerTurn, chance: Chance
    ) -> tuple[PlayerState, np.ndarray]:
        frame, count = turn.frame, len(turn.first)
        assert frame is not None
        words = chance.draw_words() if self.stochastic else None
        first = None if state is None else np.array(turn.first)
        after: PlayerState
        if self.repeat > 1:
            before = None if turn.first[0] else state
            chosen, after = self.contents.act_or_hold(before, frame, words, self.repeat)
        else:
            chosen, after = self.contents.act(state, frame, first, words)
            if state is not None and not all(turn.is_new):
                after = where_env(np.array(turn.is_new), after, state)
        actions = np.array(chosen)
        if chance.epsilon and (at_random := chance.random.random(count) < chance.epsilon).any():
            uniform = uniform_action(self.spec, count, frame.mask, key_from(chance.draw_words()))
            if after and self.contents.model.preprocessor.actuator:
                # A random action is corrected and limited like any other, and is remembered.
                uniform = self.contents.compiled(Model.applied)(state, frame, first, uniform)
                after = after._replace(action=where_env(at_random, uniform, chosen))
            actions[at_random] = np.array(uniform)[at_random]
        return after, actions
