"""A policy that learned from a table remembers its columns, their words and its actions."""

import csv
import tomllib
from pathlib import Path

import gymnasium
import numpy as np
import onnxruntime
import pandas as pd
import pytest
from gymnasium import spaces
from helpers import same_weights, slow
from pytest import approx

import rollick
from rollick.cli import main

SHOP = f"{__file__}:Shop"
SMALL = {"hidden": (16,), "batch_size": 64, "learning_rate": 1e-2, "steps": 400, "quiet": True}
COLUMNS = {"observation": ["stock", "demand"], "action": ["price", "article"]}


class Shop(gymnasium.Env):
    """It pays for article 7 when demand is above stock and for 2 otherwise, at half the demand.

    Gymnasium sorts the keys of both spaces, so they are in another order than the table's columns.
    """

    observation_space = spaces.Dict({name: spaces.Box(0, 1, (1,)) for name in ("stock", "demand")})
    action_space = spaces.Dict({"price": spaces.Box(0, 1, (1,)), "article": spaces.Discrete(9)})

    def __init__(self, masks=False):
        self.masks = masks

    def see(self):
        self.seen = dict(zip(("stock", "demand"), self.np_random.random((2, 1), "f"), strict=True))
        return self.seen

    def info(self):
        return {"action_mask": np.arange(9) != 7} if self.masks else {}

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0
        return self.see(), self.info()

    def step(self, action):
        assert self.action_space.contains(action) and not (self.masks and action["article"] == 7)
        best, self.steps = rule(self.seen), self.steps + 1
        reward = (action["article"] == best["article"]) - abs(action["price"] - best["price"])[0]
        return self.see(), float(reward), False, self.steps == 10, self.info()


def rule(seen):
    return {"price": seen["demand"] / 2, "article": 7 if seen["demand"] > seen["stock"] else 2}


def shop_log(seed=0, rows=1000):
    stock, demand = np.random.default_rng(seed).random((2, rows))
    actions = {"price": demand / 2, "article": np.where(demand > stock, 7, 2)}
    steps = {"episode": np.arange(rows) // 10, "stock": stock, "demand": demand}
    return pd.DataFrame(steps | actions | {"reward": 1.0})


@pytest.fixture(scope="module")
def shop_run(tmp_path_factory):
    out = tmp_path_factory.mktemp("shop") / "run"
    return rollick.train(data=shop_log().drop(columns="reward"), columns=COLUMNS, out=out, **SMALL)


def test_a_log_with_no_reward_is_cloned_and_its_mixed_actions_are_those_logged(shop_run):
    policy = rollick.load(shop_run.path)
    assert policy.about["algorithm"] == "bc" and policy.about["choices"] == {"article": [2, 7]}
    actions = policy([[0.1, 0.8], [0.9, 0.4]])
    assert actions[:, 0] == approx([0.4, 0.2], abs=0.05) and actions[:, 1].tolist() == [7, 2]
    unread = shop_log().assign(reward=np.nan)
    assert rollick.train("bc", data=unread, columns=COLUMNS, **SMALL).metrics
    with pytest.raises(rollick.Refused, match="iql needs rewards"):
        rollick.train("iql", data=shop_log().drop(columns="reward"), columns=COLUMNS)
    with pytest.raises(rollick.Refused, match="Use bc or iql. .* amounts=article"):
        rollick.train("rebrac", data=shop_log(), columns=COLUMNS)


def test_a_row_is_taken_by_name_in_any_order(shop_run):
    policy, rows = rollick.load(shop_run.path), shop_log(1, 5)[["demand", "reward", "stock"]]
    expected = policy(rows[["stock", "demand"]].to_numpy())
    assert policy(rows) == approx(expected) and policy(rows.to_dict("list")) == approx(expected)
    for row in (rows.iloc[0], rows.iloc[0].to_dict(), rows.iloc[0].rename(str.upper)):
        assert policy(row) == approx(expected[0], rel=1e-5)
    with pytest.raises(rollick.Refused, match="The row has no stock. Did you mean stok"):
        policy({"stok": 1, "demand": 2})
    with pytest.raises(rollick.Refused, match="demand has no value"):
        policy({"stock": 1, "demand": None})


def test_it_plays_an_environment_whose_entries_have_the_columns_names(shop_run):
    assert rollick.evaluate(shop_run.policy, Shop, 5).mean_return > 8.5
    # Only article 2 is left to it, which is right about half the time.
    assert 2 < rollick.evaluate(shop_run.policy, Shop, 5, env_args={"masks": True}).mean_return < 7


def test_its_export_gives_the_logged_codes(shop_run):
    rollick.export_onnx(shop_run.policy, "policy.onnx")
    seen = np.float32([[0.1, 0.8], [0.9, 0.4]])
    (actions,) = onnxruntime.InferenceSession("policy.onnx").run(None, {"observation": seen})
    assert actions == approx(shop_run.policy(seen), abs=1e-5)


def test_a_run_that_starts_from_it_reads_another_log_in_its_terms(shop_run):
    later = shop_log(1).query("article == 7")[["article", "demand", "price", "stock"]]
    settings = SMALL | {"init_from": shop_run.path, "steps": 1, "learning_rate": 1e-9}
    policy = rollick.train("bc", data=later, **settings).policy
    row = {"demand": 0.4, "stock": 0.9}
    assert policy(row) == approx(shop_run.policy(row), abs=0.01)
    with pytest.raises(rollick.Refused, match="article holds 5, an action that the policy's own"):
        rollick.train("bc", data=later.assign(article=5), **settings)


def test_words_and_arrays_are_taken_as_the_table_had_them():
    days = np.array(["Sunny", "rain", "snow"] * 100)
    frame = pd.DataFrame({"sky": days, "wind": [np.array([1.0, 2])] * 300})
    frame["article"] = np.where(days == "rain", 4006381333931, 1010)
    columns = {"observation": ["wind", "sky"], "action": "article"}
    policy = rollick.train(data=frame, columns=columns, **SMALL).policy
    assert policy(frame[:3]).tolist() == [1010, 4006381333931, 1010]
    assert policy({"sky": " RAIN", "wind": [1, 2]}) == policy([1, 2, 0]) == 4006381333931
    with pytest.raises(rollick.Refused, match="sky is 'fog', .* one of: rain, snow, sunny"):
        policy({"sky": "fog", "wind": [1, 2]})
    with pytest.raises(rollick.Refused, match="4006381333931 does not fit in the 32 bits"):
        rollick.export_onnx(policy, "policy.onnx")


@pytest.mark.parametrize("data", ["logs", "logs/*.csv", "logs/1.csv logs/2.csv"])
def test_a_run_on_several_files_resumes_and_repeats_from_any_folder(data, monkeypatch):
    Path("logs").mkdir()
    for seed in (1, 2):
        shop_log(seed, 500).to_csv(f"logs/{seed}.csv")
    flags = "--hidden 16 --batch-size 64 --learning-rate 1e-2 --steps 5 --out first"
    columns = "--columns observation=stock,demand action=price,article"
    assert main(f"train --data {data} bc {columns} {flags}".split()) == 0
    monkeypatch.chdir("logs")
    assert main(["resume", "../first", "--steps", "10"]) == 0
    assert main(["train", "--config", "../first/config.toml", "--out", "../again"]) == 0
    assert same_weights("../first", "../again")
    assert rollick.load("../first").about["columns"]["observation"] == ["stock", "demand"]
    stored = tomllib.loads(Path("../first/config.toml").read_text())["data"]
    assert len(np.atleast_1d(stored)) == len(data.split())


def test_a_trace_names_a_dicts_numbers_in_the_order_of_its_space():
    rollick.compare(rule, Shop, episodes=1, trace="log.csv", names=["d", "s"])
    rows = list(csv.DictReader(Path("log.csv").read_text().splitlines()))
    assert [name for name in rows[0] if "obs" in name] == ["observation.d", "observation.s"]
    assert float(rows[0]["action.price"]) == approx(float(rows[0]["observation.d"]) / 2)


@slow
def test_a_trace_of_dicts_is_cloned_with_or_without_its_environment():
    rollick.compare(rule, Shop, episodes=100, trace="log.csv")
    for settings in ({}, {"eval_env": SHOP, "eval_episodes": 1}):
        policy = rollick.train("bc", data="log.csv", **SMALL | settings).policy
        assert rollick.evaluate(policy, Shop, 5).mean_return > 8.5
        row = pd.read_csv("log.csv").iloc[0]
        place = "article" if settings else policy.about["columns"]["action"].index("action.article")
        assert policy(row)[place] == row["action.article"]


@slow
def test_iql_learns_mixed_actions_and_goes_on_online_by_name():
    frame, random = shop_log(rows=3000), np.random.default_rng(1)
    tried = {"price": random.random(3000), "article": random.choice([2, 7], 3000)}
    rewards = (tried["article"] == frame["article"]) - abs(tried["price"] - frame["price"])
    frame.assign(**tried, reward=rewards).to_csv("log.csv")
    settings = SMALL | {"hidden": (32, 32), "steps": 1500, "learning_rate": 3e-3, "gamma": 0.5}
    first = rollick.train(data="log.csv", columns=COLUMNS, out="first", **settings)
    # The logger earns about 1.7.
    assert first.policy.about["algorithm"] == "iql"
    assert rollick.evaluate(first.policy, Shop, 10).mean_return > 7
    settings = {"steps": 64, "rollout_steps": 32, "num_envs": 1, "eval_every": 0, "quiet": True}
    rollick.train("ppo", SHOP, init_from="first", data="log.csv", out="online", **settings)
    Path("log.csv").unlink()
    policy = rollick.resume("online", steps=128, learning_rate=1e-6, quiet=True).policy
    assert rollick.evaluate(policy, Shop, 10).mean_return > 6
    assert policy(pd.Series({"stock": 0.1, "demand": 0.9}))["article"] == 7


@slow
def test_it_is_explained_in_an_environment_by_name(shop_run):
    explanation = rollick.explain(shop_run.policy, Shop, 4, leaves=4)
    assert "demand" in explanation.source and "stock" in explanation.source


def test_what_a_log_alone_cannot_give_is_refused_for_the_true_reason():
    reasons = {
        "has several agents or players": {"eval_env": "rollick/Spread-v0"},
        "a log's costs are not read": {"limit": {"cost": 1}},
        "--opponent needs an environment": {"opponent": "self"},
        "--tables needs the shape of that Box": {"tables": "observation"},
    }
    for reason, settings in reasons.items():
        with pytest.raises(rollick.Refused, match=reason):
            rollick.train(data=shop_log(), columns=COLUMNS, **settings)


@slow
def test_it_is_estimated_on_a_log_whose_columns_are_in_another_order(shop_run):
    frame, random = shop_log(2, 2000), np.random.default_rng(3)
    tried = {"price": random.random(2000) / 2, "article": random.choice([2, 7], 2000)}
    frame = frame.assign(**tried, reward=1.0 * (tried["article"] == frame["article"]))
    estimate = rollick.estimate(shop_run.policy, frame[frame.columns[::-1]])
    # The logger has the right article in half of its ten steps, and the policy in nearly all.
    assert estimate.logged_return == approx(5, abs=0.5) and estimate.estimate > 7.5
