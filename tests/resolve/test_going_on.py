"""Going on from a run: resuming it on the table that it began with, or starting from its policy."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
from fixtures.features import make as features
from helpers import cases, weights
from test_combinations import ENV, arguments_for

import rollick
from rollick.agents import ALGORITHMS
from rollick.datasets import reading
from rollick.datasets.memory import Remembered
from rollick.resolve.combinations import list_working
from rollick.training import demonstrations


def test_a_released_run_resumes_without_the_columns_that_are_only_now_found_unasked():
    features.copy_inputs()
    shutil.copytree(features.FEATURES / "runs" / "offline", "run")
    # The release read neither of these, and each would now cut the episodes short.
    log = pd.read_csv("log.csv", dtype=str).drop(columns="truncated")
    log.assign(timeout=log.index % 2, is_first=log.index % 3 // 2).to_csv("log.csv", index=False)
    rollick.resume("run", quiet=True, trust=True)
    for name, array in safetensors.numpy.load_file("run/resumed.safetensors").items():
        np.testing.assert_allclose(weights("run")[name], array, rtol=1e-4, atol=3e-4)
    # The policy that this wrote does not change how the next resume reads them.
    rollick.resume("run", steps=140, quiet=True, trust=True)


OWN = {"observation": ["obs"], "action": ["action"]}


@pytest.mark.parametrize(
    ("extra", "known", "lengths"),
    [
        ({"done": [0, 1, 0, 0, 0, 1]}, Remembered(), [2, 4]),
        ({"done": [0, 1, 0, 0, 0, 1]}, Remembered(OWN), [2, 4]),
        ({"done": [0, 1, 0, 0, 0, 1]}, Remembered(OWN, is_resumed=True), [6]),
        ({"done": [0, 1, 0, 0, 0, 1]}, Remembered(is_resumed=True), [6]),
        ({"done": [0, 1, 0, 0, 0, 1]}, Remembered({"terminated": ["done"]}, {}, (), True), [2, 4]),
        ({"terminated": [0, 1, 0, 0, 0, 1]}, Remembered(is_resumed=True), [2, 4]),
        ({"episode": [*"aaabbb"], "run": [*"aabbcc"]}, Remembered(is_resumed=True), [3, 3]),
        ({"run": [*"aabbcc"]}, Remembered(is_resumed=True), [6]),
        ({"unit_id": [*"aaabbb"]}, Remembered(is_resumed=True), [6]),
        ({"timestamp": [1, 2, 3, 1, 2, 3]}, Remembered(is_resumed=True), [6]),
        ({"next_obs": [1, 2, 9, 4, 5, 6]}, Remembered(is_resumed=True), [6]),
        ({"next_obs": [1, 2, 9, 4, 5, 6]}, Remembered(OWN, is_resumed=True), [3, 3]),
    ],
)
def test_a_resume_reads_only_the_marks_that_its_run_did(extra, known, lengths):
    table = pd.DataFrame({"obs": range(6), "action": [0, 1] * 3, "reward": 1.0, **extra})
    assert reading.read(table, None, known).lengths.tolist() == lengths


def train_briefly(**arguments):
    return rollick.train(**arguments, steps=16, hidden=4, eval_every=0, quiet=True)


ONE_AGENT = [x for x, kind in ALGORITHMS.items() if not {"team", "game"} & {*kind.accepts}]


@pytest.mark.parametrize("algorithm", cases(ONE_AGENT, ["dqn"]))
def test_an_algorithm_goes_on_from_its_own_run_and_a_log(algorithm, monkeypatch):
    kind = "a log alone" if algorithm in list_working("a log alone") else "a log and an environment"
    later = arguments_for(algorithm, [kind])
    first = later if kind == "a log alone" else later | {"data": None}
    train_briefly(**first, out="first")
    if ALGORITHMS[algorithm].accepts == ("parameterised",):
        monkeypatch.setenv("MINARI_DATASETS_PATH", str(Path("sets").absolute()))
        rollick.record(rollick.load("first"), ENV, "own-v0", env_args=later["env_args"], episodes=3)
        later["data"] = "own-v0"
    run = train_briefly(**later, init_from="first", guide_steps=4, out="second")
    assert run.metrics[-1]["step"] >= 16


def test_from_a_log_alone_a_policy_of_another_algorithm_is_copied(monkeypatch):
    monkeypatch.setattr(demonstrations, "COPYING_UPDATES", 500)
    arguments = arguments_for("dqn", ["a log and an environment"])
    first = train_briefly(**arguments | {"data": None}, out="first").policy
    log = arguments["data"]
    second = rollick.train(data=log, init_from="first", steps=1, quiet=True).policy
    # Nothing shows what an episode's last row led to, so it is not learned from.
    rows = np.float32(pd.read_csv(log).query("not truncated").filter(like="observation"))
    assert len({*first({"state": rows})}) > 1
    assert (second(rows) == first({"state": rows})).all()
