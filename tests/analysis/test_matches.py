"""Matches, ratings, and a person at the table."""

import io
import json
import math

import game_probes as probes
import numpy as np
import pytest
from pytest import approx

import rollick
from rollick.cli import main
from rollick.evaluation.ratings import performance, ratings

FILE = probes.__file__
STONES = ["--env", f"{FILE}:Stones"]


def test_scoring_ten_times_as_much_is_400_points():
    # With the extra draw, 100 points against 10. The log odds have a variance of 1/100 + 1/10.
    rated, reach = ratings(np.array([[0, 99.5], [9.5, 0]]), anchor=1)
    assert rated == approx([400, 0], abs=1e-6)
    assert reach == approx([1.96 * math.sqrt(0.11) * 400 / math.log(10), 0], rel=1e-3, abs=1e-6)
    assert ratings(np.array([[0, 99.5], [9.5, 0]]), None)[0] == approx([200, -200])
    assert performance([(1000, 99.5, 109)]) == approx(1400)


def test_ratings_add_up_along_a_chain_of_clean_sweeps():
    points = np.diag([499.5, 499.5], 1)
    assert ratings(points, anchor=2)[0] == approx([2400, 1200, 0], abs=1e-3)


def test_the_intervals_hold_the_true_ratings_about_95_times_in_100():
    random, true, inside = np.random.default_rng(0), np.array([0, 100, 300]), []
    chance = 1 / (1 + 10 ** ((true - true[:, None]) / 400))
    for _ in range(200):
        wins = np.triu(random.binomial(100, chance), 1)
        rated, reach = ratings(wins + np.tril(100 - wins.T, -1), anchor=0)
        inside += list(np.abs(rated - true)[1:] < reach[1:])
    assert 0.92 < np.mean(inside) < 0.98


def test_each_pair_meets_in_both_seats(capsys):
    players = [f"{FILE}:perfect", f"{FILE}:cautious", "random"]
    assert main(["match", *players, *STONES, "--env-args", "stones=10", "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    perfect, cautious, random = result["players"]
    assert [x["name"] for x in result["players"]] == players
    assert all(x["wins"] + x["draws"] + x["losses"] == 400 for x in result["players"])
    assert random["rating"] == 0 < perfect["low"] < perfect["rating"] < perfect["high"]
    assert cautious["high"] < perfect["low"]
    assert [pair["repeats"] for pair in result["pairs"]] == [True, False, False]


def test_a_game_that_repeats_is_counted_but_proves_no_more():
    few, many = (rollick.match([probes.perfect] * 2, probes.Stones, n).players[0] for n in (2, 50))
    assert (many.wins, many.losses) == (25, 25) and many.high == few.high > 150


def test_with_three_seats_each_player_has_each_alone():
    # Whoever sits there, a earns 2 and the others 31 each.
    pair = rollick.match(["random", lambda _: 0], probes.Relay, 6).pairs[0]
    assert (pair.wins, pair.losses) == (3, 3)
    assert pair.mean_return == approx((2 + 31 + 2 * (31 + 16.5)) / 6)


def test_a_script_that_remembers_has_a_copy_in_each_seat():
    class Remembering:
        def reset(self):
            self.cue = None

        def __call__(self, seen):
            self.cue = seen if seen < 2 else self.cue
            return self.cue

    script = Remembering()
    assert rollick.match([script, script], probes.Recall, 20).players[0].draws == 20


def test_evaluation_draws_the_seat_and_flags_the_result():
    result = rollick.evaluate(probes.perfect, probes.Stones, 100, opponent=probes.perfect)
    assert set(result.returns) == {-1, 1} and 0.3 < result.means()["win"] < 0.7
    assert result.metrics["loss"] == [x < 0 for x in result.returns]
    assert rollick.evaluate(probes.perfect, probes.Stones, 100).mean_return > 0.3
    # What is earned while waiting for a first move is part of the return.
    assert set(rollick.evaluate("random", probes.Relay, 20).returns) == {2, 31}


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["random", *STONES], "two players or more"),
        (["random", "random"], "Give --env"),
        (["random", "nowhere"], "There is no nowhere"),
        (["random", "random", "--env", "CartPole-v1"], "no seat for an opponent"),
        (["random", f"{FILE}:greedy", *STONES], "greedy chose 2 for"),
        (["random", "random", *STONES, "--games", "0"], "at least 1"),
    ],
)
def test_a_match_that_cannot_be_played_says_why(words, message, capsys):
    assert main(["match", *words]) == 2 and message in capsys.readouterr().err


def typing(monkeypatch, capsys, lines, *words):
    monkeypatch.setattr("sys.stdin", io.StringIO("".join(f"{line}\n" for line in lines)))
    assert main(["play", *words, "--human"]) == 0
    return capsys.readouterr().out


def test_a_person_is_asked_again_after_an_illegal_move(monkeypatch, capsys):
    lines = ["3", "one", "", " 1 ", "2", "1", "1"]
    shown = typing(monkeypatch, capsys, lines, f"{FILE}:perfect", *STONES, "--episodes", "2")
    assert shown.count("is not a legal move") == 3
    assert shown.index("You win") < shown.index("You are second") < shown.index("You lose")


@pytest.mark.parametrize(
    ("game", "board"),
    [
        ("pettingzoo.classic.tictactoe_v3:env", "0 1 2\n3 4 5\n6 7 8"),
        ("open_spiel/tic_tac_toe", "...\n"),
    ],
)
def test_a_person_sees_the_board_and_may_leave(game, board, monkeypatch, capsys):
    shown = typing(monkeypatch, capsys, ["4", "4"], "random", "--env", game)
    assert board in shown and "'4' is not a legal move" in shown and "You left" in shown
