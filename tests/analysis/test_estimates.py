"""Estimating a policy's return from a log alone.

Most logs here have one observed number and one action, so that they share compiled code.
"""

import json
from pathlib import Path

import numpy as np
import probes
import pyarrow
import pytest
from gymnasium import spaces
from helpers import slow
from pyarrow import csv
from pytest import approx

import rollick
from rollick.analysis.coding import Coding
from rollick.analysis.estimation import Check, discount_gain, half_width
from rollick.analysis.regression import Neighbours
from rollick.analysis.repeats import choose_episodes
from rollick.cli import main

SMALL = {"hidden": (32, 32), "batch_size": 64, "learning_rate": "linear 5e-3 1e-4 2000"}
SMALL |= {"gamma": 0.9, "tau": 0.1, "steps": 2000, "quiet": True}


def log_of(start, act, move, episodes, horizon):
    """`move` takes a state and an action, and gives the next state, the reward and the end."""
    random, rows = np.random.default_rng(0), []
    for episode in range(episodes):
        state = start(random)
        for _ in range(horizon):
            action = act(state, random)
            following, reward, terminated = move(state, action, random)
            rows.append((episode, state, action, float(reward), bool(terminated)))
            if terminated:
                break
            state = following
    names = "episode", "observation", "action", "reward", "terminated"
    return pyarrow.table(dict(zip(names, zip(*rows, strict=True), strict=True)))


def leaky(noise=0.5, episodes=100, horizon=10):
    """A store keeps half of itself, gains the action, and pays what it holds. It starts near 0."""
    return log_of(
        lambda random: random.normal(0, 0.5),
        lambda state, random: 0.25 - state / 4 + noise * random.normal(),
        lambda state, action, random: (state / 2 + action + random.normal(0, 0.1), state, False),
        episodes,
        horizon,
    )


def estimate(rule, log, **options):
    return rollick.estimate(lambda seen: rule(seen[0]), log, updates=300, **options)


def holds(result, truth, width):
    return result.low <= truth <= result.high < result.low + width and not result.warnings


def is_withheld(result, reason):
    return (result.low, result.high) == (None, None) and reason in " ".join(result.warnings)


def steady(observation):
    """The store holds 0, 0.4, 0.6, 0.7 and so on toward 0.8, which is 8 - 1.6 in ten steps."""
    return 0.4


def reckless(observation):
    return 5.0


def test_the_command_gives_an_interval_or_null_with_the_reason_and_the_cure(capsys):
    csv.write_csv(leaky(), "log.csv")
    words = ["--data", "log.csv", "--updates", "300"]
    assert main(["estimate", f"{__file__}:steady", *words, "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["low"] < 6.4 < result["high"] < result["low"] + 1.5
    assert result["estimate"] == approx(6.4, abs=0.3) and result["warnings"] == []
    assert result["logged_return"] == approx(2.9, abs=0.5) and result["stray"] < 0.02
    assert main(["estimate", f"{__file__}:reckless", *words, "--json"]) == 0
    said = capsys.readouterr()
    result = json.loads(said.out)
    assert (result["low"], result["high"], result["stray"]) == (None, None, 1)
    assert "unlike any in the log. Log some episodes" in said.err
    # A gain that the log does not support is not counted.
    assert result["estimate"] == approx(result["logged_return"])


def test_a_difference_is_paired_and_so_narrower_than_either_interval():
    rivals = {"less": lambda _: 0.38, "same": steady, "reckless": reckless}
    result = rollick.estimate(steady, leaky(), against=rivals, updates=300)
    less, same, far = result.against
    # Each 0.02 of action is worth a twentieth of 6.4.
    assert less.low < 0.32 < less.high < less.low + (result.high - result.low) / 2
    assert (same.difference, same.low, same.high) == (0, 0, 0)
    assert far.low is None and far.warnings and not result.warnings
    assert result.estimate == rollick.estimate(steady, leaky(), updates=300).estimate


def test_logged_probabilities_overrule_models_that_something_unlogged_has_misled():
    # The logger mostly acts on a day that pays 4 whatever is done. Half of all days do.
    random, rows = np.random.default_rng(0), np.arange(4000)
    is_good = random.random(4000) < 0.5
    chance = np.where(is_good, 0.9, 0.3)
    acts = random.random(4000) < chance
    table = {"episode": rows // 2, "observation": random.normal(size=4000), "action": 1 * acts}
    table |= {"reward": 4.0 * is_good, "probability": np.where(acts, chance, 1 - chance)}
    result = rollick.estimate(lambda _: 1, table, against=lambda _: 0, updates=300)
    assert result.low < 4 < result.high and result.estimate == approx(4, abs=0.4)
    assert result.against[0].low < 0 < result.against[0].high
    assert rollick.estimate(lambda _: 1, table, {"probability": None}, updates=300).low > 5


def test_a_logger_that_never_varied_supports_only_itself():
    log = leaky(noise=0)
    assert is_withheld(estimate(lambda x: 0.3 - x / 4, log), "never varied")
    # The store holds 0, 1/4, 5/16 and so on toward 1/3, which is 10/3 - 4/9 in ten steps.
    assert holds(estimate(lambda x: 0.25 - x / 4, log), 2.889, width=1)


def test_copies_of_episodes_change_nothing():
    once = leaky(episodes=20).to_pandas()
    copied = once.iloc[np.r_[:200, :200, :50]].assign(episode=np.arange(450) // 10)
    assert estimate(steady, copied) == estimate(steady, once)
    same = estimate(steady, once.iloc[np.arange(500) % 10].assign(episode=np.arange(500) // 10))
    assert same.episodes == 1 and is_withheld(same, "only 1 distinct episode")


def test_episodes_that_repeat_by_chance_all_count_and_a_copied_log_counts_once():
    def count(actions, rewards):
        steps = np.zeros((len(actions), 1)), np.c_[actions], np.array(rewards, float)
        return len(choose_episodes(*steps, np.ones(len(actions), int)))

    actions, rewards = [0] * 10 + [1] * 10, [1] + [0] * 9 + [1] * 7 + [0] * 3
    assert count(actions, rewards) == count(3 * actions, 3 * rewards) == 20
    amounts = list(np.linspace(0.1, 0.9, 100))
    assert count([0] * 150, amounts + amounts[:50]) == 100
    # Customers who buy nothing are alike, and those who spend are not.
    assert count([0] * 450, [0] * 300 + amounts + amounts[:50]) == 400


def test_an_action_that_is_a_code_is_estimated_from_that_action_alone():
    chances = np.where(np.arange(40) % 2, 0.9, 0.1)
    log = log_of(
        lambda random: 0,
        lambda state, random: random.integers(40),
        lambda state, action, random: (0, random.random() < chances[action], False),
        4000,
        2,
    )
    assert holds(estimate(lambda x: 21, log), 1.8, width=0.6)


def drifting(horizon):
    """A boat earns 1 a step until it passes 5, which this logger seldom lets it do."""
    return log_of(
        lambda random: random.uniform(0, 1),
        lambda state, random: random.normal(0.5 - state / 5, 0.6),
        lambda state, action, random: (state + action, 1, state + action > 5),
        150,
        horizon,
    )


def test_a_limit_that_the_log_seldom_crosses_still_ends_episodes():
    # From between 0 and 1, steps of a quarter pass 5 at the 17th to the 20th.
    assert holds(estimate(lambda x: 0.25, drifting(40)), 18.5, width=3)


def test_a_policy_that_outlasts_every_logged_episode_needs_a_horizon():
    log = log_of(
        lambda random: random.uniform(-0.5, 0.5),
        lambda state, random: random.normal(0, 0.5),
        lambda state, action, random: (state + action, 1, abs(state + action) > 1),
        301,
        1000,
    )
    assert is_withheld(estimate(lambda x: -x / 2, log), "Give --horizon")
    assert holds(estimate(lambda x: -x / 2, log, horizon=60), 60, width=10)


def test_one_step_that_the_log_never_shows_is_enough_to_withhold():
    # Along a corridor, either action is logged everywhere but at the fourth cell.
    log = log_of(
        lambda random: 0,
        lambda state, random: 0 if state == 3 else random.integers(2),
        lambda state, action, random: (state + 1, action, False),
        200,
        12,
    )
    assert is_withheld(estimate(lambda x: 1, log), "have a step that the log never shows")
    # This raises at any state but the twelve that there are.
    table = {float(cell): int(cell != 3) for cell in range(12)}
    assert holds(estimate(table.__getitem__, log), 11, width=1)


def test_a_script_that_knows_only_the_logged_states_gets_no_interval():
    log = leaky()
    table = dict.fromkeys(np.float32(log["observation"]), 0.4)
    assert is_withheld(estimate(table.__getitem__, log), "unlike any in the log")


def test_one_long_history_is_estimated_from_stretches():
    result = estimate(steady, leaky(episodes=1, horizon=12_000))
    assert result.estimate == approx(0.8 * 12_000, rel=0.05)
    assert is_withheld(result, "Cut one long history into episodes")


def test_models_that_have_learned_too_little_give_a_wide_interval_and_not_a_wrong_one():
    # The reward is the state times the action, which no linear fit can see.
    log = log_of(
        lambda random: random.normal(),
        lambda state, random: random.normal(),
        lambda state, action, random: (random.normal(), state * action, False),
        1000,
        2,
    )
    assert holds(rollick.estimate(lambda seen: seen / 2, log, updates=1), 1, width=6)
    assert holds(estimate(lambda x: x / 2, log), 1, width=0.6)


class Alternating:
    def reset(self):
        self.count = 0

    def __call__(self, observation):
        self.count += 1
        return 0.75 if self.count % 2 else -0.25


@slow
def test_an_effect_that_comes_late_and_unobserved_is_found_for_a_script_that_remembers():
    random, rows = np.random.default_rng(0), np.arange(3000)
    actions = random.normal(0, 1, (300, 10))
    # Each action is paid two steps later, and the observation says nothing.
    table = {"episode": rows // 10, "observation": random.normal(size=3000)}
    table |= {
        "action": actions.ravel(),
        "reward": np.pad(actions, ((0, 0), (2, 0)))[:, :10].ravel(),
    }
    result = rollick.estimate(Alternating(), pyarrow.table(table), updates=300)
    assert holds(result, 4 * 0.75 - 4 * 0.25, width=1)


def test_the_interval_by_hand():
    # Two models with no noise give 9 and 11: a variance of 2, times 1.5, and a bias of 1.
    returns, logged = np.array([[9.0, 9], [11, 11]]), np.full(20, 10.0)
    assert half_width(returns, logged, bias=1) == approx(12.706 * 2, rel=1e-3)
    # Models that agree exactly still allow for a rare episode like the log's worst.
    assert half_width(np.full((2, 2), 10.0), np.r_[logged[1:], 0], 0) == approx(12.706 / 2, 1e-3)
    assert (discount_gain(14, 10, 0.75), discount_gain(6, 10, 0.75)) == (11, 6)


@pytest.mark.parametrize(("error", "bias", "has_failed"), [(0.1, 0, 0), (0.5, 0.48, 0), (2, 2, 1)])
def test_models_are_checked_against_the_loggers_own_return(error, bias, has_failed):
    # Each mean has a variance of 1 / 100.
    logged = np.tile([-1.0, 1], 50)
    check = Check.of(logged + error, logged)
    assert (check.bias, check.has_failed) == (approx(bias, abs=0.01), has_failed)


def test_equal_points_are_drawn_evenly_and_before_any_neighbour():
    neighbours = Neighbours(np.c_[[0.0] * 4 + [1] * 36], 48, prefer_equal=True)
    found, distances = neighbours.draw(np.c_[[0.0, 0.75]], np.array([0.3, 0.6]), 4)
    assert found[0].tolist() == [0, 1, 2, 3] and (found[1] >= 4).all()
    assert distances.tolist() == [0, 0.25]


def test_one_draw_finds_like_luck_in_different_neighbourhoods():
    luck = np.array([3, 1, 2, 0, 0, 2, 3, 1] + [9] * 7)
    neighbours = Neighbours(np.c_[[0.0, 1, 2, 3, 20, 21, 22, 23, *range(50, 57)]], 4, luck=luck)
    for draw, wanted in ((0.1, 0), (0.4, 1), (0.6, 2), (0.9, 3)):
        found, _ = neighbours.draw(np.c_[[1.5, 21.5]], np.full(2, draw))
        assert luck[found[:, 0]].tolist() == [wanted, wanted]


def test_simulated_values_keep_to_a_columns_bounds_and_levels():
    amounts = np.linspace(-1, 4, 100).clip(0)
    table = np.c_[amounts, np.arange(100), np.tile([0.15, 0.45], 50)].astype(np.float32)
    coding = Coding.of(table, amounts, [False] * 3)
    snapped = coding.snap(np.array([[-1, 3.4, 0.2], [5, 120.7, 0.9]]))
    assert snapped == approx(np.array([[0, 3, 0.15], [5, 121, 0.45]]))
    assert coding.is_unseen(np.array([[4.2, 5, 0.15], [5, 5, 0.15], [1, 5, 0.3]])).tolist() == [
        0,
        1,
        1,
    ]


class Detour(probes.Probe):
    """Two steps. An effort from 0 to 3 costs that much at once, and pays three times it next."""

    observation_space = spaces.Box(0, 3, (2,))
    action_space = spaces.Discrete(4)

    def start(self):
        return np.float32([0, 0])

    def move(self, action):
        earlier, self.earlier = self.earlier, int(action)
        return np.float32([1, action]), 3 * (earlier or 0) - int(action), earlier is not None, False

    def reset(self, **options):
        self.earlier = None
        return super().reset(**options)


@slow
def test_a_policy_that_remembers_is_estimated_on_its_own_log(capsys):
    rollick.compare("random", Detour, episodes=600, trace="log.csv")
    run = rollick.train("iql", data="log.csv", frame_stack=2, out="run", **SMALL)
    assert main(["estimate", "run", "--updates", "300", "--json"]) == 0
    result, truth = json.loads(capsys.readouterr().out), rollick.evaluate(run.policy, Detour, 1)
    assert result["low"] <= truth.mean_return <= result["high"] < result["low"] + 0.5


@slow
def test_a_data_set_serves_as_a_log(monkeypatch):
    pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path("minari").absolute()))
    rollick.record("random", Detour, "detour-v0", 300)
    result = rollick.estimate(lambda seen: 1 if seen[0] else 2, "detour-v0", updates=300)
    assert holds(result, 3 * 2 - 2 - 1, width=0.5)
