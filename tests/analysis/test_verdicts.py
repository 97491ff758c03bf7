"""A verdict says no more than its episodes can show."""

import json
import math
from pathlib import Path

import numpy as np
import probes
import pytest
from gymnasium import spaces
from helpers import train
from pytest import approx

import rollick
from rollick.cli import main
from rollick.envs.check import check
from rollick.evaluation.statistics import independent_values, mean_interval


class Prices(probes.Probe):
    """Bets on twelve changes that are pure noise, from one of some histories."""

    observation_space, action_space = spaces.Box(-9, 9, (4,)), spaces.Discrete(2)

    def __init__(self, histories=1, first=0, blind_start=False):
        self.histories, self.first, self.blind_start = histories, first, blind_start

    def start(self):
        number = self.first + int(self.np_random.integers(self.histories))
        self.changes, self.time = np.random.default_rng(number).normal(size=16), 0
        return np.zeros(4, np.float32) if self.blind_start else np.float32(self.changes[:4])

    def move(self, action):
        gain, self.time = self.changes[self.time + 4] * (2 * int(action) - 1), self.time + 1
        return np.float32(self.changes[self.time :][:4]), gain, False, self.time == 12


def buy(observation):
    return 1


def sell(observation):
    return 0


@pytest.mark.parametrize("rival", [sell, "random"])
def test_one_history_is_one_sample(rival):
    result = rollick.compare(buy, Prices, rival, episodes=30)
    (difference,) = result.against
    assert (difference.low, difference.high, difference.clear) == (-math.inf, math.inf, False)
    assert "All 30 episodes were the same one" in difference.verdict
    assert result.evaluation.distinct_episodes == 1


def test_a_withheld_interval_is_null_in_json_and_is_named_on_the_page(capsys):
    words = ["eval", f"{__file__}:buy", "--env", f"{__file__}:Prices", "--episodes", "5"]
    words += ["--against", f"{__file__}:sell", "--vary-env", "first", "1", "2"]
    assert main([*words, "--json", "--out", "page.html"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["interval"] == [None, None] and result["against"][0]["low"] is None
    assert "no interval" in Path("page.html").read_text()
    assert main(words) == 0 and "clearly" not in capsys.readouterr().out


@pytest.mark.parametrize("blind_start", [False, True])
def test_a_few_histories_of_noise_seldom_give_a_verdict(blind_start):
    verdicts = [
        rollick.compare(
            buy,
            Prices,
            sell,
            40,
            env_args={"histories": 4, "first": first, "blind_start": blind_start},
        ).against[0]
        for first in range(0, 80, 4)
    ]
    assert all("Only 4 of the 40" in each.verdict for each in verdicts)
    # Taken as 40 samples, over half of these would be clear.
    assert sum(each.clear for each in verdicts) <= 3


class Coins(probes.Probe):
    observation_space, action_space = spaces.Box(0, 1, (4,)), spaces.Discrete(2)

    def start(self):
        return np.zeros(4, np.float32)

    def move(self, action):
        return self.start(), float(self.np_random.random() < (0.4, 0.6)[action]), True, False


def test_episodes_that_agree_by_chance_all_count():
    (result,) = rollick.compare(buy, Coins, sell, 400).against
    # With the same draws, it wins one time in five: a standard error of 0.4 / 20.
    assert result.clear and result.high - result.low == approx(2 * 1.96 * 0.02, rel=0.15)


def test_clusters_keep_the_mean_and_have_their_own_spread():
    # The mean is 2, and the clusters depart from it by -3 and 3 in all, which 2 / 4 scales.
    assert independent_values([1, 1, 1, 5], [0, 0, 0, 1]).tolist() == [0.5, 3.5]
    assert mean_interval([1] * 5) == (-math.inf, math.inf) and mean_interval([1] * 6) == (1, 1)


class Days(probes.Probe):
    """Each reset takes the next day, whatever the seed, and later days pay more."""

    observation_space, action_space = spaces.Box(0, 1e4, (4,)), spaces.Discrete(2)

    def __init__(self, shown, edge=0.0):
        self.day, self.shown, self.edge = 0, shown, edge

    def start(self):
        self.day, self.hour = self.day + 1, 0
        return np.full(4, self.day * self.shown, np.float32)

    def move(self, action):
        self.hour += 1
        is_over = self.hour == 12
        pay = is_over * (self.day + self.edge * action)
        return np.full(4, self.day * self.shown, np.float32), pay, False, is_over


@pytest.mark.parametrize("shown", [True, False])
def test_players_take_turns_where_the_seed_does_not_pair_them(shown):
    (equal,) = rollick.compare(buy, Days(shown), sell, 20).against
    assert (equal.difference, equal.clear, equal.paired) == (0, False, False)
    (better,) = rollick.compare(buy, Days(shown, edge=3), sell, 20, trace="steps.csv").against
    assert (better.difference, better.clear) == (3, True)
    assert len(Path("steps.csv").read_text().splitlines()) == 1 + 2 * 20 * 12


def test_pairing_holds_where_each_player_has_an_environment_of_its_own():
    (result,) = rollick.compare(buy, Days, sell, 20, env_args={"shown": True, "edge": 3}).against
    assert (result.low, result.high, result.paired) == (3, 3, True)


@pytest.mark.parametrize("histories", [1, 1000])
def test_check_and_train_notice_a_single_history(histories, capsys):
    arguments = {"histories": histories}
    assert ("one history" in check(Prices, arguments).notes) == (histories == 1)
    train("dqn", Prices, env_args=arguments, steps=200, eval_every=100)
    assert capsys.readouterr().err.count("were the same one") == (histories == 1)
