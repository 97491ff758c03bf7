"""Learning one-step decisions, and estimating them.

The quick tests observe a region and a number, and have three actions, to share compiled code.
"""

import contextlib
import io
import json
import tomllib
from pathlib import Path

import numpy as np
import pandas as pd
import probes
import pytest
from gymnasium import spaces
from helpers import same_weights, slow
from pytest import approx
from servers import serving

import rollick
from rollick.analysis.weighting import Scores, count_effective
from rollick.cli import main

PRICES, REGIONS = np.float32([4.99, 9.99, 14.99]), np.array(list("abcde"))
BEST = np.array([2, 0, 1, 0, 2])  # for each region, in no order
QUICK = {"steps": 800, "quiet": True}


def mean_reward(regions, ages, options):
    return 100 + ages + (options == BEST[regions])


def shop(rows=3000, seed=0, explore=0.6):
    """The logger mostly offers the first price. The right one is worth 1 more, in noise of 1."""
    random = np.random.default_rng(seed)
    regions, ages = random.integers(5, size=rows), random.normal(size=rows)
    options = np.where(random.random(rows) < explore, random.integers(3, size=rows), 0)
    table = {"obs.region": REGIONS[regions], "obs.age": ages, "action": PRICES[options]}
    table["reward"] = random.normal(mean_reward(regions, ages, options))
    return pd.DataFrame(table | {"probability": explore / 3 + (1 - explore) * (options == 0)})


def wise(observation):
    """It earns 101."""
    return PRICES[BEST[int(observation[0])]]


def cheap(observation):
    """It earns 100.4."""
    return PRICES[0]


def estimate(policy, log, **options):
    return rollick.estimate(policy, log, updates=200, **options)


def holds(result, truth, width):
    return result.low <= truth <= result.high < result.low + width


def test_a_table_alone_gives_the_best_price_and_its_gain_over_the_old_rule(capsys):
    shop().to_csv("log.csv", index=False)
    assert main(["train", "--data", "log.csv", "--steps", "800", "--out", "run"]) == 0
    assert "Chose bandit" in (said := capsys.readouterr().out) and "one-step decision" in said
    policy, rows = rollick.load("run"), pd.DataFrame({"obs.region": REGIONS, "obs.age": 0.5})
    assert policy(rows).tolist() == PRICES[BEST].tolist()
    assert policy.value(rows) == approx(101.5, abs=0.3)

    rivals = [f"{__file__}:cheap", "run"]
    assert main(["estimate", "run", "--updates", "200", "--against", *rivals, "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    old, same = result["against"]
    assert result["low"] < 101 < result["high"] < result["low"] + 0.3
    assert 0.4 < old["low"] < 0.6 < old["high"] < 0.8 and "run is clearly better" in old["verdict"]
    assert old["difference"] == approx(result["estimate"] - old["estimate"])
    assert (same["difference"], same["low"], same["high"], same["clear"]) == (0, 0, 0, False)


def test_logged_probabilities_undo_what_the_logger_knew_and_the_log_leaves_out():
    # Those who would spend 4 more anyway were mostly offered the top price, which does nothing.
    random, log = np.random.default_rng(0), shop()
    is_rich = random.random(len(log)) < 0.5
    chances = np.where(is_rich[:, None], [0.1, 0.1, 0.8], [0.4, 0.4, 0.2])
    options = (random.random((len(log), 1)) > chances.cumsum(1)).sum(1)
    log = log.assign(action=PRICES[options], reward=random.normal(4 * is_rich))
    log["probability"] = chances[np.arange(len(log)), options]
    assert holds(estimate(lambda _: PRICES[2], log), 2, width=0.7)
    assert estimate(lambda _: PRICES[2], log, columns={"probability": None}).low > 3


def test_probabilities_are_estimated_where_the_log_has_none():
    log = shop()
    assert holds(estimate(wise, log.drop(columns="probability")), 101, width=0.3)
    assert holds(estimate(wise, log.assign(probability=log.probability[::2])), 101, width=0.3)


def test_customers_who_are_alike_and_spend_nothing_are_not_taken_for_copies():
    # One in ten spends about 10, so nine rows in ten are the same as hundreds of others.
    random, log = np.random.default_rng(0), shop()
    log["obs.age"] = np.where(random.random(len(log)) < 0.5, log["obs.age"], 0)
    log["reward"] = (random.random(len(log)) < 0.1) * random.normal(10, 1, len(log))
    result = estimate(cheap, log)
    assert holds(result, 1, width=0.5) and result.episodes == len(log)
    assert estimate(cheap, pd.concat([log, log]), columns="rows=separate").episodes == len(log)


def test_a_script_that_acts_at_random_is_judged_by_nearly_every_row():
    # A single draw for each row would match a third of them, and be about 1.7 times as wide.
    log = shop(explore=1)
    log["reward"] -= log["obs.age"]
    assert holds(estimate("random", log), 100 + 1 / 3, width=0.1)


def test_there_is_no_interval_for_what_the_log_cannot_show():
    def is_withheld(result, reason):
        return result.low is None and reason in result.warnings[0]

    by_region = shop().assign(action=lambda x: PRICES[x["obs.region"].map(ord) % 3], probability=1)
    for log in (by_region, by_region.drop(columns="probability")):
        result = estimate(cheap, log, against={"wise": wise})
        assert is_withheld(result, "unlike any that the log took")
        assert result.against[0].low is None and "only a guess" in result.against[0].verdict
    assert is_withheld(estimate(lambda _: 7.0, shop()), "100% of the policy's actions")
    assert is_withheld(estimate(wise, shop().assign(probability=0.01)), "Mend those")
    with pytest.raises(rollick.Refused, match="Leave out --horizon"):
        estimate(wise, shop(), horizon=5)


def test_the_scores_by_hand():
    # Weights of 0 and 4 have a mean of 2, so the second row's error of 3 counts twice.
    scores = Scores.of(np.array([1.0, 2]), np.array([5.0, 3]), np.array([0.0, 4]))
    assert scores.values.tolist() == [1, 8] and count_effective(np.array([1.0, 1, 2])) == 16 / 6
    # With no click in the 100 rows that count, the rule of three allows a rate of 0.03.
    weights = np.arange(10_000) % 100 == 0
    high = Scores.of(np.zeros(10_000), np.zeros(10_000), weights).interval(0, 1)[1]
    assert 0.03 <= high < 0.05


@slow
def test_naming_bandit_says_that_rows_are_separate_however_few():
    policy = rollick.train("bandit", data=shop(150), steps=60, quiet=True).policy
    assert estimate(policy, shop(150)).horizon == 1


@slow
def test_luck_that_a_policy_has_learned_by_heart_is_not_counted_as_skill():
    random = np.random.default_rng(0)
    seen = {f"obs.{k}": x for k, x in enumerate(random.normal(size=(8, 600)))}
    log = seen | {"action": random.integers(3, size=600), "reward": random.normal(size=600)}
    policy = rollick.train("iql", data=log, steps=2000, hidden=(64, 64), quiet=True).policy
    # As a script it is not known to have seen the log. Every policy earns 0.
    assert estimate(lambda seen: policy(seen), log).low > 0
    result = estimate(policy, log)
    assert result.low < 0 < result.high and result.estimate == approx(0, abs=0.2)


@slow
def test_a_run_resumes_exactly_goes_on_and_is_compared_with_one_that_knows_other_words():
    shop().to_csv("log.csv", index=False)
    settings = {"data": "log.csv", "learning_rate": "linear 0.01 0.0001 800"} | QUICK
    rollick.train(out="whole", **settings)
    rollick.train(out="cut", **settings | {"steps": 330})
    rollick.resume("cut", steps=800, quiet=True)
    assert same_weights("cut", "whole")
    later = rollick.train(data=shop(300, seed=1), init_from="whole", steps=60, quiet=True).policy
    assert later(np.c_[range(5), np.zeros(5)]).tolist() == PRICES[BEST].tolist()

    fewer = shop(seed=2).query("`obs.region` != 'a'")
    newer = rollick.train(data=fewer, **QUICK).policy
    gap = estimate(newer, fewer, against="whole").against[0]
    assert gap.estimate == approx(101, abs=0.15) and gap.difference == approx(0, abs=0.15)
    with pytest.raises(rollick.Refused, match="obs.region is 'a', a word that the policy's own"):
        estimate("whole", "log.csv", against=newer)


@slow
def test_an_amount_beside_a_choice_keeps_to_where_the_log_has_been():
    # More is always better, but those under 0 were never given over a half.
    random = np.random.default_rng(0)
    seen, kinds = random.uniform(-1, 1, 4000), random.integers(2, size=4000)
    doses = random.random(4000) * (most := np.where(seen < 0, 0.5, 1))
    log = {"obs": seen, "action.kind": kinds, "action.dose": doses, "probability": 0.5 / most}
    log["reward"] = random.normal(doses + kinds, 0.3)
    policy = rollick.train(data=log, steps=2000, quiet=True).policy
    (kind, low), (_, high) = policy([[-0.6], [0.6]])
    assert kind == 1 and 0.4 < low < 0.65 and high > 0.9
    assert holds(estimate(lambda x: [1, 0.3], log), 1.3, width=0.15)
    assert "unlike any that the log took" in estimate(lambda x: [1, 0.9], log).warnings[0]


@slow
def test_a_servers_log_teaches_a_policy_and_shows_its_gain_over_the_one_that_was_served():
    # Where the first price pays 2 more, a policy learns to offer nothing else, and earns 100.4.
    past = shop().assign(reward=lambda x: x.reward + 2 * (x.action == PRICES[0]))
    rollick.train(data=past, out="old", **QUICK)
    random = np.random.default_rng(0)
    with serving("old", "--log", "decisions", "--explore", 0.6) as client:
        for _ in range(1500):
            region, age = random.integers(5), random.normal()
            answer = client.infer([region, age])
            (option,) = np.flatnonzero(np.float32(answer["action"]) == PRICES)
            client.outcome(answer["id"], random.normal(mean_reward(region, age, option)))
    rollick.train(data="decisions", init_from="old", out="new", **QUICK)
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        assert main(["estimate", "new", "--updates", "200", "--against", "old", "--json"]) == 0
    gap = (result := json.loads(printed.getvalue()))["against"][0]
    assert result["low"] < 101 < result["high"] and 0.3 < gap["low"] < 0.6 < gap["high"] < 0.9


class Offers(probes.Probe):
    """The best legal offer is the highest, in units that are far from 1."""

    observation_space, action_space = spaces.Box(0, 1, (4,)), spaces.Discrete(4)

    def start(self):
        self.legal = np.append(True, self.np_random.random(3) < 0.5)
        return np.float32(self.legal)

    def action_masks(self):
        return self.legal

    def move(self, action):
        assert self.legal[action]
        return self.start(), 1e6 + 1e3 * (action + self.np_random.normal()), True, False


@slow
def test_an_environment_of_one_step_is_learned_by_a_bandit_and_judged_on_many_episodes():
    run = rollick.train("auto", Offers, steps=3000, updates_per_step=0.25, eval_every=0, quiet=True)
    config = tomllib.loads(Path(run.path, "config.toml").read_text())
    assert (config["algorithm"], config["eval_episodes"]) == ("bandit", 2000)
    legal = np.array([[1, 1, 1, 1], [1, 1, 1, 0], [1, 1, 0, 0]])
    assert run.policy(legal, mask=legal).tolist() == [3, 2, 1]
