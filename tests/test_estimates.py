"""Estimating a policy's return from a log alone."""

import json

import numpy as np
import probes
import pyarrow
from gymnasium import spaces
from helpers import slow
from pyarrow import csv
from pytest import approx

import rollick
from rollick.cli import main
from rollick.evaluation.estimation import credited
from rollick.evaluation.fitted_q import Sums, mismatch, total_value

SMALL = {"hidden": (32, 32), "batch_size": 64, "learning_rate": "linear 5e-3 1e-4 2000"}
SMALL |= {"gamma": 0.9, "tau": 0.1, "steps": 2000, "quiet": True}


class Detour(probes.Probe):
    """Two steps. An effort from 0 to 3 costs that much at once, and pays three times it next."""

    observation_space = spaces.Box(0, 3, (2,))

    def __init__(self, continuous=False):
        self.action_space = spaces.Box(0, 3, (1,)) if continuous else spaces.Discrete(4)

    def start(self):
        self.seen = np.float32([0, 0])
        return self.seen

    def move(self, action):
        (is_second, earlier), effort = self.seen, float(np.sum(action))
        self.seen = np.float32([1, effort])
        return self.seen, 3 * earlier - effort, bool(is_second), False


def detours(continuous=False, factor=1, noise=True, episodes=600):
    """Logged by one that makes little effort at first, and too much then."""
    random = np.random.default_rng(0)
    efforts = (noise * random.normal(0, 0.8, (episodes, 2)) + [1, 2]).clip(0, 2.9)
    efforts = efforts if continuous else efforts.round()
    earlier = efforts[:, :1] * [0, 1]
    columns = {
        "episode": np.arange(2 * episodes) // 2,
        "observation.second": factor * np.tile([0.0, 1], episodes),
        "observation.earlier": factor * earlier.ravel(),
        "action": efforts.ravel(),
        "reward": factor * (3 * earlier - efforts).ravel(),
        "terminated": np.tile([False, True], episodes),
    }
    csv.write_csv(pyarrow.table(columns), "log.csv")
    return "log.csv"


def score(policy, continuous=False):
    """The logger's usual actions return 0, and the best 6."""
    return rollick.evaluate(policy, Detour, 1, env_args={"continuous": continuous}).mean_return


def test_fitted_q_adds_up_any_horizon_with_no_discount():
    # One state pays 2, and is followed by itself half the time: 2 + 1 + 0.5.
    one = np.ones((1, 1))
    backup = Sums(10 * one, np.array([20.0]), 10 * one, 5 * one).backup(0)
    assert total_value(backup, np.ones((2, 1)), np.array([3, 1])) == approx(3.5 + 2)


def test_a_gain_counts_only_where_the_log_supports_it_and_a_loss_counts_in_full():
    assert (credited(14, 10, 0.75), credited(6, 10, 0.75)) == (11, 6)


def diligent(observation):
    return 1 if observation[0] else 2


def test_an_estimate_is_near_the_truth_and_warns_of_a_logger_that_never_varied(capsys):
    words = ["estimate", f"{__file__}:diligent", "--updates", "300", "--json"]
    assert main([*words, "--data", detours()]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["estimate"] == approx(3, abs=0.1) and result["warnings"] == []
    assert result["low"] <= result["estimate"] <= result["high"]
    assert result["logged_return"] == approx(0, abs=0.3) and result["stray"] < 0.05
    assert main([*words, "--data", detours(noise=False)]) == 0
    said = capsys.readouterr()
    assert "never varied" in said.err and json.loads(said.out)["stray"] == 1


def test_a_policy_that_stays_where_a_tenth_of_the_log_is_has_a_mismatch_of_ten():
    now = np.array([[1.0, 0]] * 900 + [[1, 1]] * 100)

    def mismatch_of(after, start):
        sums = Sums(now.T @ now, np.zeros(2), now.T @ now, now.T @ after)
        return mismatch(sums, 0, np.array(start), horizon=50)

    assert mismatch_of(now, [1, 1]) == approx(10, rel=0.01)
    assert mismatch_of(now, [1, 0.1]) == approx(1, rel=0.01)
    # As where the feature is an action, which the policy takes in every state.
    assert mismatch_of(np.ones_like(now), [1, 1]) == approx(1, rel=0.01)


@slow
def test_a_policy_that_remembers_is_estimated_on_its_own_log(capsys):
    run = rollick.train("iql", data=detours(), frame_stack=2, out="run", **SMALL)
    assert main(["estimate", "run", "--updates", "300", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["estimate"] == approx(score(run.policy), abs=0.5)
