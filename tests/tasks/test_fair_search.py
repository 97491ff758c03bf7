"""AlphaZero takes only the games that its search can play fairly."""

import pickle
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import pgx
import pytest
from game_probes import Again
from helpers import cases, slow

import rollick
from rollick.envs.check import check
from rollick.envs.info import info_of
from rollick.tasks.fair_search import find_unfairness
from rollick.tasks.games import JaxGame


class Position(NamedTuple):
    current_player: Any
    observation: Any
    legal_action_mask: Any
    rewards: Any
    terminated: Any
    secret: Any


class Pennies:
    """The second player wins by matching the first one's coin, which it may or may not see."""

    num_players = 2

    def __init__(self, is_shown=False, stakes=(-1.0, 1.0)):
        self.is_shown, self.stakes = is_shown, stakes

    def init(self, key):
        zero = jnp.int32(0)
        return Position(zero, jnp.zeros(2), jnp.ones(2, bool), jnp.zeros(2), zero > 0, zero)

    def step(self, position, move, key):
        is_last = position.current_player == 1
        rewards = is_last * jnp.where(move == position.secret, 1, -1) * jnp.array(self.stakes)
        seen = jnp.array([1.0, move * self.is_shown])
        return Position(
            1 - position.current_player, seen, jnp.ones(2, bool), rewards, is_last, move
        )


class Hands(Pennies):
    """Each is dealt four of 52 cards, and sees only its own. The higher sum wins."""

    def init(self, key):
        hands = jax.random.permutation(key, 52)[:8].reshape(2, 4)
        return super().init(key)._replace(observation=self.seen(hands[0]), secret=hands)

    def seen(self, hand):
        return jnp.zeros(52).at[hand].set(1)

    def step(self, position, move, key):
        is_last, sums = position.current_player == 1, position.secret.sum(-1)
        return position._replace(
            current_player=1 - position.current_player,
            observation=self.seen(position.secret[1]),
            rewards=is_last * jnp.sign(sums - sums[::-1]).astype(float),
            terminated=is_last,
        )


class Dice(Pennies):
    """Each move rolls a die, which nobody could know before."""

    def step(self, position, move, key):
        return super().step(position, jax.random.randint(key, (), 0, 2), key)


class Partners(Pennies):
    def __init__(self):
        super().__init__(is_shown=True, stakes=(1.0, 1.0))


@pytest.mark.parametrize("rules", [Again(), Pennies(is_shown=True), Dice(is_shown=True)])
def test_a_game_that_hides_nothing_can_be_searched(rules):
    assert JaxGame(rules).why_unsearchable() is None


@pytest.mark.parametrize("rules", [Pennies(), Hands()])
def test_a_hidden_move_or_hand_is_found(rules):
    assert "hides part of the position" in JaxGame(rules).why_unsearchable()


@pytest.mark.parametrize(
    ("env", "reason"),
    cases(
        [
            kuhn := ("pgx/kuhn_poker", "hides part of the position"),
            partners := (Partners, "paid the players -?1 and -?1, which do not sum to 0"),
            ("pgx/leduc_holdem", "hides part of the position"),
            ("pgx/sparrow_mahjong", "has 3 players"),
        ],
        [kuhn, partners],
    ),
)
def test_alphazero_refuses_a_game_that_it_would_play_unfairly(env, reason):
    with pytest.raises(rollick.Refused, match=f"alphazero cannot search .*{reason}.* ppo"):
        rollick.train("alphazero", env)
    assert not Path("runs").exists()


@slow
@pytest.mark.parametrize("name", ["tic_tac_toe", "connect_four", "hex", "backgammon", "2048"])
def test_play_agrees_that_pgxs_boards_are_fair(name):
    game = JaxGame(pgx.make(name))
    assert game.is_known_to_be_fair and find_unfairness(game) is None


@slow
def test_a_match_does_not_search_a_game_with_a_secret():
    shown = {"is_shown": True}
    settings = {"steps": 8, "num_envs": 2, "simulations": 2, "eval_every": 0, "quiet": True}
    policy = rollick.train("alphazero", Pennies, env_args=shown, **settings).policy
    with pytest.raises(rollick.Refused, match="--simulations 0"):
        rollick.match([policy, "random"], Pennies, 2)
    assert not check(Pennies).info.searchable


def test_a_workers_game_is_described_without_its_rules():
    info = info_of(JaxGame(Again()))
    assert pickle.loads(pickle.dumps(info)) == info
