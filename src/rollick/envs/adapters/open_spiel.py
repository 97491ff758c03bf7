"""OpenSpiel's games, named `open_spiel/NAME`, as PettingZoo AEC games."""

import functools
from typing import Any

import numpy as np
import pyspiel
from gymnasium import spaces
from pettingzoo import AECEnv

from rollick.core import MASK, SEEN
from rollick.envs.adapters.base import Adapter
from rollick.errors import Refused, nearest

GameType = pyspiel.GameType


class OpenSpielAdapter(Adapter):
    @staticmethod
    def find(name: str) -> Any:
        game, known = name.partition("/")[2], pyspiel.registered_names()
        if (short := game.partition("(")[0]) not in known:
            raise Refused(f"OpenSpiel has no game {short}.{nearest(short, known)}")
        return functools.partial(OpenSpielGame, game)


def _loaded(name: str, parameters: dict[str, Any]) -> Any:
    try:
        given = pyspiel.game_parameters_from_string(name)
        game = pyspiel.load_game(given.pop("name"), given | parameters)
    except (pyspiel.SpielError, TypeError) as error:
        raise Refused(f"OpenSpiel cannot make {name} with {parameters}: {error}") from None
    kind = game.get_type()
    has_numbers = kind.provides_observation_tensor or kind.provides_information_state_tensor
    if kind.dynamics == GameType.Dynamics.MEAN_FIELD or not has_numbers:
        raise Refused(f"OpenSpiel's {name} shows no player a tensor to learn from. Choose another.")
    is_at_once = kind.dynamics == GameType.Dynamics.SIMULTANEOUS
    return pyspiel.convert_to_turn_based(game) if is_at_once else game


class OpenSpielGame(AECEnv):
    """A player sees its information state if anything is hidden, and else the board and its seat.

    Chance moves by itself. Players who move at once take turns, blind to each other's moves.
    """

    def __init__(self, name: str, /, **parameters: Any) -> None:
        self.game = game = _loaded(name, parameters)
        kind, players = game.get_type(), game.num_players()
        is_hidden = kind.information != GameType.Information.PERFECT_INFORMATION
        self.recalls = kind.provides_information_state_tensor and (
            is_hidden or not kind.provides_observation_tensor
        )
        size = (
            game.information_state_tensor_size() if self.recalls else game.observation_tensor_size()
        )
        self.moves = spaces.Discrete(game.num_distinct_actions())
        parts: dict[str, spaces.Space] = {
            SEEN: spaces.Box(-np.inf, np.inf, (size,)),
            MASK: spaces.MultiBinary(int(self.moves.n)),
        }
        # A board is often drawn the same way for every player.
        self.seen = spaces.Dict(
            parts | ({} if self.recalls else {"player": spaces.Discrete(players)})
        )
        self.metadata = {"name": name}
        self.possible_agents = [f"player_{index}" for index in range(players)]
        self.random = np.random.default_rng()

    def observation_space(self, agent: str) -> spaces.Space:
        return self.seen

    def action_space(self, agent: str) -> spaces.Space:
        return self.moves

    def reset(self, seed: int | None = None, options: Any = None) -> None:
        self.random = self.random if seed is None else np.random.default_rng(seed)
        self.position, self.agents = self.game.new_initial_state(), list(self.possible_agents)
        self.returns = [0.0] * len(self.agents)
        self.truncations = dict.fromkeys(self.agents, False)
        self.infos: dict[str, Any] = {agent: {} for agent in self.agents}
        self._cumulative_rewards = dict.fromkeys(self.agents, 0.0)
        self._settle()

    def step(self, action: Any) -> None:
        if self.position.is_terminal():
            return self._was_dead_step(action)
        self._cumulative_rewards[self.agent_selection] = 0.0
        self.position.apply_action_with_legality_check(int(action))
        return self._settle()

    def _settle(self) -> None:
        position, before = self.position, self.returns
        while position.is_chance_node():
            outcome, _ = pyspiel.sample_action(position.chance_outcomes(), self.random.random())
            position.apply_action(outcome)
        over = position.is_terminal()
        self.returns = position.returns() if position.history() else before
        self.rewards = {x: self.returns[n] - before[n] for n, x in enumerate(self.agents)}
        self.terminations = dict.fromkeys(self.agents, over)
        self.agent_selection = self.agents[0 if over else position.current_player()]
        self._accumulate_rewards()

    def observe(self, agent: str) -> dict[str, Any]:
        position, player = self.position, self.possible_agents.index(agent)
        tensor = position.information_state_tensor if self.recalls else position.observation_tensor
        mask = np.zeros(self.moves.n, np.int8)
        mask[position.legal_actions(player)] = 1
        seen = {SEEN: np.array(tensor(player), np.float32), MASK: mask}
        return seen if self.recalls else seen | {"player": player}

    def describe(self, agent: str) -> str:
        """What a person in this seat may see, and the names of their moves."""
        position, player = self.position, self.possible_agents.index(agent)
        has_words = self.game.get_type().provides_observation_string
        words = position.observation_string if has_words else position.information_state_string
        names = (
            f"{x}: {position.action_to_string(player, x)}" for x in position.legal_actions(player)
        )
        return f"{words(player)}\n{', '.join(names)}"
