"""Learning from a log, and going on online."""

import tomllib
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import probes
import pyarrow
import pytest
from gymnasium import spaces
from helpers import cases, column, same_weights, slow, small
from pyarrow import csv
from pytest import approx

import rollick
from rollick.cli import main
from rollick.maths.losses import expectile_loss

DETOUR = f"{__file__}:Detour"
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


LEARNERS = [("iql", False), ("iql", True), ("rebrac", True), ("cql", False)]


@pytest.mark.parametrize(("algorithm", "continuous"), cases(LEARNERS, LEARNERS[:1]))
def test_it_does_better_than_the_logger_by_looking_ahead(algorithm, continuous):
    run = rollick.train(algorithm, data=detours(continuous), **SMALL)
    assert score(run.policy, continuous) >= 1.5
    assert run.metrics[-1]["updates"] == 2000


def test_a_run_from_a_log_resumes_exactly_in_any_units_and_is_like_any_other(capsys):
    rollick.train("iql", data=detours(factor=1024), out="large", **SMALL)
    rollick.train("iql", data=detours(), out="whole", **SMALL)
    rollick.train("iql", data="log.csv", out="cut", **SMALL | {"steps": 700})
    assert main(["resume", "cut", "--steps", "2000"]) == 0 and same_weights("cut", "whole")
    seen = np.random.default_rng(0).uniform(0, 3, (50, 2))
    large, whole = rollick.load("large"), rollick.load("whole")
    assert large.value(1024 * seen) / 1024 == approx(whole.value(seen), rel=1e-3, abs=1e-3)
    assert main(["report", "cut", "whole", "--out", "report.html"]) == 0
    assert main(["eval", "cut", "--env", DETOUR, "--env-args", "continuous=true"]) == 0
    assert main(["eval", "cut"]) == 2 and "rollick estimate" in capsys.readouterr().err
    detours(episodes=601)
    with pytest.raises(rollick.Refused, match="log.csv, or how it is read, has changed"):
        rollick.resume("cut", steps=3000)


@slow
def test_cloning_takes_words_a_data_frame_and_a_data_set(monkeypatch):
    seen = np.linspace(-1, 1, 400)
    table = {"x": seen, "do": np.where(seen > 0, "Heat", "cool"), "pay": 0 * seen}
    columns = {"observation": ["x"], "action": "do", "reward": "pay"}
    policy = rollick.train(data=pyarrow.table(table), columns=columns, **SMALL).policy
    assert (policy.about["algorithm"], policy.about["words"]) == ("bc", {"do": ["cool", "heat"]})
    assert policy([[-0.5], [0.5]]).tolist() == [0, 1]
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path("minari").absolute()))
    rollick.record(lambda seen: 3 - 3 * int(seen[0]), Detour, "detour-v0", 20)
    run = rollick.train("bc", data="detour-v0", eval_env=DETOUR, **SMALL)
    assert column(run, "eval/return")[-1] == 6


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("sac --data log.csv", "sac ENV --data LOG. From a log alone, use bc, iql"),
        ("iql CartPole-v1", "iql learns from a log"),
        ("bc CartPole-v1 --data log.csv", "add --eval-env"),
        ("rebrac --data log.csv", "Use bc or iql or cql"),
        ("--data lg.csv", "no file lg.csv"),
        ("--data log.csv --episodes 5", "--episodes needs an environment"),
        ("--data log.csv --stop-at 5", "--stop-at needs --eval-env"),
        ("--data log.csv --columns episode=terminated", "out of order"),
        ("dqn CartPole-v1 --data log.csv", "observation has 2 columns in log.csv, and needs 4"),
        ("dqn CartPole-v1 --columns action=a", "--columns needs a log"),
        (
            f"dqn {DETOUR} --data log.csv --columns action=episode episode=",
            "In row 10 of log.csv, an action cannot be read",
        ),
    ],
)
def test_what_cannot_be_learned_is_refused_before_anything_is_written(words, message, capsys):
    detours()
    assert main(["train", *words.split()]) == 2
    assert message in capsys.readouterr().err and not Path("runs").exists()


def test_the_losses_by_hand():
    assert expectile_loss(jnp.array([2.0, -2.0]), 0.7).tolist() == approx([2.8, 1.2])
    # The advantages' root mean square is 5, and exp(5) is over the cap.
    weights = rollick.IQL(greed=5).weights(jnp.array([5.0, -1.0, 7.0]))
    assert weights.tolist() == approx([100, np.exp(-1), 100])
    # One noise from the logger's mean, offsets are 0 and 2, and the pull there is balanced.
    value, slope, offset = jnp.array([4.0, -4.0]), jnp.full((2, 1), 8.0), jnp.array([[0.0], [2.0]])
    assert rollick.ReBRAC(stray=1).ascent(value, slope, offset).mean() == approx(0, abs=1e-6)
    assert rollick.ReBRAC(actor_penalty=0.25).ascent(value, slope, offset).tolist() == [[2], [1]]


@slow
@pytest.mark.parametrize("algorithm", ["sac", "dqn", "ppo", "iql"])
def test_another_algorithm_goes_on_online_without_falling_back(algorithm):
    continuous = algorithm == "sac"
    first = rollick.train("iql", data=detours(continuous), **SMALL)
    settings = small(algorithm, steps=400, eval_every=50, eval_episodes=1, guide_steps=600)
    settings.pop("buffer_size", None)
    settings |= {"init_from": first.path, "data": "log.csv", "out": "online"}
    rollick.train(algorithm, DETOUR, env_args={"continuous": continuous}, **settings)
    Path("log.csv").unlink()
    run = rollick.resume("online", steps=1000, quiet=True)
    assert run.exact and min(column(run, "eval/return")) >= score(first.policy, continuous) - 0.5


@pytest.mark.parametrize(("fails", "gamma", "n_step"), [(False, 0.99, 1), (True, 0.997, 5)])
def test_it_looks_further_ahead_where_the_logger_can_fail(fails, gamma, n_step):
    rows = np.arange(800)
    columns = dict.fromkeys(("observation", "action", "reward"), np.sin(rows))
    columns |= {"episode": rows // 400, "terminated": fails & (rows == 399)}
    csv.write_csv(pyarrow.table(columns), "log.csv")
    run = rollick.train(data="log.csv", steps=2, quiet=True)
    config = tomllib.loads((run.path / "config.toml").read_text())
    assert (config["gamma"], config["n_step"]) == (gamma, n_step)
