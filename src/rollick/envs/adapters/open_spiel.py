"""OpenSpiel's games, named `open_spiel/NAME`, as PettingZoo AEC games."""

import functools
import importlib
from collections.abc import Callable, Mapping
from typing import Any, SupportsInt

import numpy as np
import pyspiel
from gymnasium import spaces
from pettingzoo import AECEnv

from rollick.core import MASK, SEEN
from rollick.envs.adapters.base import Adapter
from rollick.envs.protocols import Info
from rollick.errors import Refused, nearest

GameType = pyspiel.GameType
Parameters = dict[str, Any]  # of a game; one that wraps another has that game's among them
SEEDS = "rng_seed", "seed"  # the parameter that fixes the chance that a game draws by itself


class OpenSpielAdapter(Adapter):
    @staticmethod
    def find(name: str) -> Callable[..., "OpenSpielGame"]:
        game = name.partition("/")[2]
        short = game.partition("(")[0]
        if short not in pyspiel.registered_names() or "python_" in game:
            # The games that are written in Python register themselves as they are imported.
            importlib.import_module("open_spiel.python.games")
        if short not in (known := pyspiel.registered_names()):
            raise Refused(f"OpenSpiel has no game {short}.{nearest(short, known)}")
        return functools.partial(_open_by_name, game)

    @staticmethod
    def convert(made: object) -> object:
        return OpenSpielGame(made) if isinstance(made, pyspiel.Game) else made

    @classmethod
    def as_recipe(cls, given: object) -> object:
        """A game holds only its rules, so every environment can share it."""
        if not isinstance(given, pyspiel.Game):
            return given
        recipe = functools.partial(OpenSpielGame, given)
        recipe.__name__ = given.get_type().short_name  # type: ignore[attr-defined]
        return recipe


def _open_by_name(name: str, /, **parameters: object) -> "OpenSpielGame":
    try:
        game = _load(pyspiel.game_parameters_from_string(name) | parameters)
    except (pyspiel.SpielError, IndexError, TypeError) as error:
        takes = next(
            ", ".join(kind.parameter_specification) or "nothing"
            for kind in pyspiel.registered_games()
            if kind.short_name == name.partition("(")[0]
        )
        raise Refused(
            f"OpenSpiel cannot make {name} with {parameters}: {error}. As --env-args it takes: "
            f"{takes}."
        ) from None
    return OpenSpielGame(game)


def _load(parameters: Parameters) -> pyspiel.Game:
    return pyspiel.load_game(
        parameters["name"], {k: x for k, x in parameters.items() if k != "name"}
    )


def _in_turns(game: pyspiel.Game) -> pyspiel.Game:
    is_at_once = game.get_type().dynamics == GameType.Dynamics.SIMULTANEOUS
    return pyspiel.convert_to_turn_based(game) if is_at_once else game


def _with_seed(parameters: Parameters, seed: int) -> Parameters:
    """Mix a seed into that of a game which draws its own chance, or of the game inside it."""
    inner = {k: _with_seed(x, seed) for k, x in parameters.items() if isinstance(x, dict)}
    if inner:
        return parameters | inner
    kinds = (x for x in pyspiel.registered_games() if x.short_name == parameters.get("name"))
    known: Parameters = next((kind.parameter_specification for kind in kinds), {})
    name = next((name for name in SEEDS if name in known), None)
    return parameters | {name: seed ^ max(parameters.get(name, 0), 0)} if name else parameters


def _tensor_size(game: pyspiel.Game, recalls: bool) -> int:
    """Measure a player's tensor, which is 0 if there is none, whatever the game declares."""
    try:
        return game.information_state_tensor_size() if recalls else game.observation_tensor_size()
    except (pyspiel.SpielError, AttributeError, TypeError):
        return 0


def _choose_tensor(game: pyspiel.Game) -> bool:
    """Return True if players are to see their information states, and False for observations."""
    kind = game.get_type()
    if kind.dynamics == GameType.Dynamics.MEAN_FIELD:
        raise Refused(
            f"OpenSpiel's {kind.short_name} is a mean-field game, whose steps need the "
            "distribution of a whole population. rollick plays games of separate players."
        )
    is_hidden = kind.information != GameType.Information.PERFECT_INFORMATION
    declared = {
        True: kind.provides_information_state_tensor,
        False: kind.provides_observation_tensor,
    }
    for recalls in (is_hidden, not is_hidden):
        if declared[recalls] and _tensor_size(game, recalls):
            return recalls
    fault = "declares a tensor, but gives none" if any(declared.values()) else "declares no tensor"
    raise Refused(
        f"OpenSpiel's {kind.short_name} {fault} for a player to learn from. Choose a game that "
        "provides an observation tensor or an information state tensor."
    )


class OpenSpielGame(AECEnv):
    """A player sees its information state if anything is hidden, and else the board and its seat.

    Chance moves by itself. Players who move at once take turns, blind to each other's moves.
    """

    agent_selection: str

    def __init__(self, given: pyspiel.Game) -> None:
        self.recalls = _choose_tensor(given)
        name = given.get_type().short_name
        self.parameters = {"name": name} | given.get_parameters()
        draws_own_chance = given.get_type().chance_mode == GameType.ChanceMode.SAMPLED_STOCHASTIC
        self.takes_seed = draws_own_chance and (
            _with_seed(self.parameters, 1) != _with_seed(self.parameters, 2)
        )
        self.game = game = _in_turns(given)
        players, size = game.num_players(), _tensor_size(game, self.recalls)
        self.moves = spaces.Discrete(game.num_distinct_actions())
        parts: dict[str, spaces.Space] = {
            SEEN: spaces.Box(-np.inf, np.inf, (size,)),
            MASK: spaces.MultiBinary(int(self.moves.n)),
        }
        # A board is often drawn the same way for every player.
        self.seen = spaces.Dict(
            parts | ({} if self.recalls else {"player": spaces.Discrete(players)})
        )
        self.metadata = {"name": name, "nondeterministic": draws_own_chance and not self.takes_seed}
        self.possible_agents = [f"player_{index}" for index in range(players)]
        # A game that contradicts itself at its first move is refused before any training.
        self.reset(seed=0)
        self.observe(self.agent_selection)
        self.random = np.random.default_rng()

    def observation_space(self, agent: str) -> spaces.Space:
        return self.seen

    def action_space(self, agent: str) -> spaces.Space:
        return self.moves

    def reset(self, seed: int | None = None, options: object = None) -> None:
        if seed is not None:
            self.random = np.random.default_rng(seed)
        if self.takes_seed:
            # Such a game is told its seed only as it is loaded.
            own_seed = int(self.random.integers(2**30))
            self.game = _in_turns(_load(_with_seed(self.parameters, own_seed)))
        self.position, self.agents = self.game.new_initial_state(), list(self.possible_agents)
        self.returns = [0.0] * len(self.agents)
        self.truncations = dict.fromkeys(self.agents, False)
        self.infos: dict[str, Info] = {agent: {} for agent in self.agents}
        self._cumulative_rewards = dict.fromkeys(self.agents, 0.0)
        self._settle()

    def step(self, action: SupportsInt) -> None:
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

    def observe(self, agent: str) -> Mapping[str, object]:
        position, player = self.position, self.possible_agents.index(agent)
        tensor = position.information_state_tensor if self.recalls else position.observation_tensor
        mask = np.zeros(self.moves.n, np.int8)
        legal = position.legal_actions(player)
        if legal and max(legal) >= self.moves.n:
            raise Refused(
                f"OpenSpiel's {self.metadata['name']} declares {self.moves.n} actions, but allows "
                f"the action {max(legal)}. Count them all in its num_distinct_actions."
            )
        mask[legal] = 1
        seen = {SEEN: np.array(tensor(player), np.float32), MASK: mask}
        return seen if self.recalls else seen | {"player": player}

    def describe(self, agent: str) -> str:
        """Describe what a person in this seat may see, and name their moves."""
        position, player = self.position, self.possible_agents.index(agent)
        has_words = self.game.get_type().provides_observation_string
        words = position.observation_string if has_words else position.information_state_string
        names = (
            f"{x}: {position.action_to_string(player, x)}" for x in position.legal_actions(player)
        )
        return f"{words(player)}\n{', '.join(names)}"
