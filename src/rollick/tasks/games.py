"""A turn-based game written in JAX is run as a team that takes turns, or as a PettingZoo AEC game.

Its rules have Pgx's form: `num_players`, `init(key)` and `step(position, move, key)`. A position
has `current_player`, that player's `observation` and `legal_action_mask`, the last move's `rewards`
by player, and `terminated`.
"""

import functools
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jaxtyping import Array, ArrayLike, PyTree
from pettingzoo import AECEnv

from rollick.core import MASK, PLAYING, SEEN, STATUS, WAITING
from rollick.errors import Refused
from rollick.maths.keys import draw_words, key_from, keys_for, unchanged
from rollick.tasks.fair_search import find_unfairness
from rollick.tasks.interface import StepResult
from rollick.tasks.teams import JaxTeam

FIELDS = "current_player", "observation", "legal_action_mask", "rewards", "terminated"
# Pgx's games that hide nothing and sum to zero. The large ones would take a minute to try out.
OPEN_GAMES = {
    f"pgx.{module}"
    for module in (
        *("animal_shogi", "backgammon", "chess", "connect_four", "gardner_chess", "go", "hex"),
        *("othello", "play2048", "shogi", "tic_tac_toe"),
    )
}


class GameRules(Protocol):
    def init(self, key: Array, /) -> PyTree: ...

    def step(self, position: PyTree, move: Array, key: Array, /) -> PyTree: ...


class Dealt(NamedTuple):
    position: PyTree
    opener: Array  # Pgx draws who moves first, and that one is called player_0


def _get_view(position: PyTree) -> dict[str, Array]:
    """Return what the player to move observes."""
    return {SEEN: position.observation, MASK: position.legal_action_mask}


class WithPlainKeys(NamedTuple):
    rules: GameRules

    def init(self, key: Array) -> PyTree:
        return self.rules.init(jax.random.key_data(key))

    def step(self, position: PyTree, move: Array, key: Array) -> PyTree:
        return self.rules.step(position, move, jax.random.key_data(key))


class JaxGame(JaxTeam):
    takes_turns = True

    def __init__(self, rules: Any) -> None:
        self.name, self.players = type(rules).__name__, int(rules.num_players)
        self.is_known_to_be_fair = type(rules).__module__ in OPEN_GAMES
        keys = keys_for(lambda key: rules.step(rules.init(key), jnp.int32(0), key))
        self.rules: GameRules = rules if keys is unchanged else WithPlainKeys(rules)
        position = jax.eval_shape(lambda: self.rules.init(key_from()))
        if lacking := [name for name in FIELDS if not hasattr(position, name)]:
            raise Refused(
                f"A position of {self.name} has no {lacking[0]}. In a JAX game it has: "
                f"{', '.join(FIELDS)}."
            )
        if position.rewards.shape != (self.players,):
            raise Refused(
                f"{self.name} has {self.players} players, and rewards of the shape "
                f"{position.rewards.shape}. Give one for each player."
            )
        if not hasattr(position.observation, "shape"):
            raise Refused(
                f"The observation of {self.name} is a {type(position.observation).__name__}. In a "
                "JAX game it is one array: join its parts."
            )
        board, moves = position.observation, position.legal_action_mask.size
        seen = spaces.Dict(
            {
                SEEN: spaces.Box(0, 1, board.shape, np.bool_)  # type: ignore[arg-type]
                if board.dtype == bool
                else spaces.Box(-np.inf, np.inf, board.shape),
                MASK: spaces.MultiBinary(moves),
            }
        )
        names = [f"player_{index}" for index in range(self.players)]
        self.observation_space = spaces.Dict([(x, seen) for x in names])
        self.action_space = spaces.Dict([(x, spaces.Discrete(moves)) for x in names])

    def why_unsearchable(self) -> str | None:
        """Say why a search would not play this game fairly, or return None if it would."""
        if self.players > 2:
            return f"it has {self.players} players, and a search takes one or two"
        return None if self.is_known_to_be_fair else self._unfairness

    @functools.cached_property
    def _unfairness(self) -> str | None:
        return find_unfairness(self)

    def mover(self, state: Dealt) -> Array:
        return (state.position.current_player - state.opener) % self.players

    def deal(self, key: Array) -> Dealt:
        position = self.rules.init(key)
        return Dealt(position, position.current_player)

    def apply_move(
        self, state: Dealt, move: Array, key: Array
    ) -> tuple[Dealt, Array, Array, ArrayLike]:
        """Return the next state, the rewards by seat, terminated and truncated."""
        position = self.rules.step(state.position, move, key)
        rewards = position.rewards[(np.arange(self.players) + state.opener) % self.players]
        ends = position.terminated, getattr(position, "truncated", False)
        return state._replace(position=position), rewards, *ends

    def reset(self, key: Array) -> tuple[Dealt, dict[str, PyTree]]:
        state = self.deal(key)
        return state, self._observe(state)

    def step(self, state: Dealt, action: dict[str, Array], key: Array) -> StepResult[Dealt]:
        names = self.possible_agents
        move = jnp.stack([action[x] for x in names])[self.mover(state)]
        state, rewards, terminated, truncated = self.apply_move(state, move, key)
        by_name = dict(zip(names, rewards, strict=True))
        return state, self._observe(state), by_name, terminated, truncated, {}

    def _observe(self, state: Dealt) -> dict[str, PyTree]:
        """Give every player the mover's observation, which is the only one that is read."""
        status = jnp.where(np.arange(self.players) == self.mover(state), PLAYING, WAITING)
        return dict.fromkeys(self.possible_agents, _get_view(state.position)) | {STATUS: status}

    def ordinary(self) -> AECEnv:
        return AsAEC(self)


@functools.partial(jax.jit, static_argnums=0)
def _reset_game(game: JaxGame, words: Array) -> tuple[Dealt, dict[str, PyTree]]:
    state = game.deal(key_from(words))
    return state, _get_view(state.position)


@functools.partial(jax.jit, static_argnums=0)
def _step_game(
    game: JaxGame, state: Dealt, move: Array, words: Array
) -> tuple[Dealt, dict[str, PyTree], Array]:
    state, rewards, *ends = game.apply_move(state, move, key_from(words))
    return state, _get_view(state.position), jnp.hstack([game.mover(state), *ends, rewards])


class AsAEC(AECEnv):
    """A player who is not to move observes zeros, since the rules show only the mover's view."""

    def __init__(self, game: JaxGame) -> None:
        self.game, self.possible_agents = game, game.possible_agents
        self.metadata = {"name": game.name}
        self.why_unsearchable = game.why_unsearchable
        self.random = np.random.default_rng()

    def observation_space(self, agent: str) -> spaces.Space:
        return self.game.observation_space[agent]

    def action_space(self, agent: str) -> spaces.Space:
        return self.game.action_space[agent]

    def reset(self, seed: int | None = None, options: object = None) -> None:
        self.random = self.random if seed is None else np.random.default_rng(seed)
        self.dealt, self.seen = _reset_game(self.game, draw_words(self.random))
        self.agents, self.agent_selection = list(self.possible_agents), self.possible_agents[0]
        self.mover = self.agent_selection
        self.rewards, self._cumulative_rewards = (dict.fromkeys(self.agents, 0.0) for _ in range(2))
        self.terminations, self.truncations = (dict.fromkeys(self.agents, False) for _ in range(2))
        self.infos: dict[str, dict] = {agent: {} for agent in self.agents}

    def step(self, action: PyTree) -> None:
        agent = self.agent_selection
        if self.terminations[agent] or self.truncations[agent]:
            return self._was_dead_step(action)
        move = np.int32(action)
        self.dealt, self.seen, row = _step_game(
            self.game, self.dealt, move, draw_words(self.random)
        )
        mover, terminated, truncated, *rewards = np.asarray(row).tolist()
        self.mover = self.agent_selection = self.agents[int(mover)]
        self.terminations = dict.fromkeys(self.agents, bool(terminated))
        self.truncations = dict.fromkeys(self.agents, bool(truncated))
        self.rewards = dict(zip(self.agents, rewards, strict=True))
        self._cumulative_rewards[agent] = 0.0
        return self._accumulate_rewards()

    def observe(self, agent: str) -> dict[str, np.ndarray]:
        space = self.observation_space(agent)
        assert isinstance(space, spaces.Dict)
        seen = {name: np.array(self.seen[name], part.dtype) for name, part in space.items()}
        return seen if agent == self.mover else {k: np.zeros_like(x) for k, x in seen.items()}
