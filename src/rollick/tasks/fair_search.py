"""Random play of a JAX game finds out whether a search of it would be fair.

A search reads the whole position, and takes one player's gain for the other's loss. So a game must
hide nothing that matters from the player to move, and the rewards of each move must sum to 0.
"""

from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from rollick.maths.keys import is_key, key_from

if TYPE_CHECKING:
    from rollick.tasks.games import JaxGame

GAMES, MOST_MOVES = 256, 1000
# Batches of opening positions. It takes thousands of deals for a hand of several cards to repeat.
DEALS = 16


class GameBatch(NamedTuple):
    """Each game of the batch is waiting for a move or is over."""

    state: PyTree
    mover: Array
    observation: Array
    legal: Array
    rewards: Array  # of the last move, by seat
    is_over: Array
    last_moves: Array  # by seat


Pair = tuple[GameBatch, GameBatch]


def find_unfairness(game: "JaxGame") -> str | None:
    """Say why a search of the game would be unfair, or return None if random play shows no sign."""
    play = RandomGames(game)
    lookalikes = play.find_lookalike_deals()
    views = np.zeros((GAMES, game.players), np.int64)
    for turns in play.play_out(play.deal(), play.draw_words):
        if game.players == 2 and (rewards := _find_unbalanced(turns.rewards)):
            return f"one of its moves paid the players {rewards}, which do not sum to 0"
        # A player knows all that it has seen and done so far, and not only what it sees now.
        movers = np.arange(GAMES), turns.mover
        known = views[movers], turns.last_moves[movers], turns.observation, turns.legal
        views[movers] = _digest(*known)
        live = np.flatnonzero(~turns.is_over)
        lookalikes += _pair_up(views[movers][live], _select(turns, live))
    if lookalikes and play.go_different_ways(lookalikes):
        return (
            "it hides part of the position from the player to move: two positions that looked the "
            "same to that player ended differently after the same moves"
        )
    return None


class RandomGames:
    """This plays batches of one game with uniform legal moves."""

    def __init__(self, game: "JaxGame") -> None:
        def describe(state: PyTree, *rest: Array) -> GameBatch:
            seen, legal = state.position.observation, state.position.legal_action_mask
            return GameBatch(state, game.mover(state), seen, legal.ravel() != 0, *rest)

        def deal(words: Array) -> GameBatch:
            state, zeros = game.deal(key_from(words)), jnp.zeros(game.players)
            return describe(state, zeros, jnp.bool_(False), zeros.astype(jnp.int32))

        def advance(turns: GameBatch, move: Array, words: Array) -> GameBatch:
            state, rewards, terminated, truncated = game.apply_move(
                turns.state, move, key_from(words)
            )
            rewards = jnp.where(turns.is_over, 0.0, rewards)
            is_over = turns.is_over | jnp.logical_or(terminated, truncated)
            return describe(state, rewards, is_over, turns.last_moves.at[turns.mover].set(move))

        self._deal, self._advance = jax.jit(jax.vmap(deal)), jax.jit(jax.vmap(advance))
        self.random = np.random.default_rng(0)

    def draw_words(self) -> np.ndarray:
        """Draw what fixes each game's next chance event and its next move."""
        return self.random.integers(2**32, size=(GAMES, 3), dtype=np.uint32)

    def deal(self) -> GameBatch:
        return _to_host(self._deal(self.draw_words()[:, :2]))

    def play_out(
        self, turns: GameBatch, draw_words: Callable[[], np.ndarray]
    ) -> Iterator[GameBatch]:
        """Yield the games as they stand, and again after each move until all are over."""
        yield turns
        for _ in range(MOST_MOVES):
            if turns.is_over.all():
                return
            words = draw_words()
            place = words[:, 2] % np.maximum(turns.legal.sum(-1), 1)
            moves = (turns.legal.cumsum(-1) > place[:, None]).argmax(-1).astype(np.int32)
            turns = _to_host(self._advance(turns, moves, words[:, :2]))
            yield turns

    def find_lookalike_deals(self) -> list[Pair]:
        deals = _concatenate([self.deal() for _ in range(DEALS)])
        return _pair_up(_digest(deals.observation, deals.legal), deals, most=GAMES // 4)

    def go_different_ways(self, pairs: list[Pair]) -> bool:
        """Return True if the two games of any pair differ when they get the same moves and luck."""
        half = GAMES // 2
        chosen = [pairs[index] for index in np.resize(self.random.permutation(len(pairs)), half)]
        start = _concatenate([pair[side] for side in (0, 1) for pair in chosen])
        start = start._replace(rewards=0 * start.rewards)
        for turns in self.play_out(start, lambda: np.tile(self.draw_words()[:half], (2, 1))):
            is_live = ~turns.is_over
            mover, legal = turns.mover * is_live, turns.legal * is_live[:, None]
            for each in (turns.rewards, is_live, mover, legal):
                if not np.allclose(each[:half], each[half:]):
                    return True
        return False


def _find_unbalanced(rewards: Array) -> str | None:
    unbalanced = rewards[~np.isclose(rewards[:, 0], -rewards[:, 1], rtol=1e-4)]
    return "{:g} and {:g}".format(*unbalanced[0]) if len(unbalanced) else None


def _pair_up(views: np.ndarray, turns: GameBatch, most: int = 8) -> list[Pair]:
    """Find games that look alike to the same player, although their states differ."""
    leaves = jax.tree.leaves(turns.state)
    states = _digest(*(jax.random.key_data(x) if is_key(x) else x for x in leaves))
    first_with_view: dict[tuple[int, int], int] = {}
    pairs: list[Pair] = []
    for index, view in enumerate(zip(views.tolist(), turns.mover.tolist(), strict=True)):
        first = first_with_view.setdefault(view, index)
        if states[first] != states[index] and len(pairs) < most:
            pairs.append((_select(turns, np.array([first])), _select(turns, np.array([index]))))
    return pairs


def _digest(*batches: Array) -> np.ndarray:
    """Hash each game's rows of these arrays to one number."""
    rows = zip(*map(np.asarray, batches), strict=True)
    return np.array([hash(b"".join(part.tobytes() for part in row)) for row in rows], np.int64)


def _to_host(turns: GameBatch) -> GameBatch:
    return jax.tree.map(lambda leaf: leaf if is_key(leaf) else np.asarray(leaf), turns)


def _select(turns: GameBatch, games: np.ndarray) -> GameBatch:
    return jax.tree.map(lambda leaf: leaf[games], turns)


def _concatenate(batches: list[GameBatch]) -> GameBatch:
    def join(*leaves: Array) -> Array:
        return (jnp if is_key(leaves[0]) else np).concatenate(leaves)  # type: ignore[return-value]

    return jax.tree.map(join, *batches)
