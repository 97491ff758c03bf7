"""Files from earlier releases keep opening, and opening one runs no code."""

import json
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors
import safetensors.numpy
from fixtures.make import answers
from helpers import cases, same_weights
from pytest import approx

import rollick
from rollick.agents import ALGORITHMS
from rollick.config import file as config_file
from rollick.policy import file as policy_file
from rollick.storage import folder

FIXTURES = Path(__file__).parents[1] / "fixtures"
RUNS = sorted(path.parent for path in FIXTURES.glob("*/*/config.toml"))
DQN_RUN = FIXTURES / "format-1" / "dqn"


def name_of(path):
    return f"{path.parent.name}-{path.name}"


def test_every_algorithm_has_a_stored_run():
    assert {run.name for run in RUNS} == set(ALGORITHMS)


@pytest.mark.parametrize("run", RUNS, ids=name_of)
def test_a_stored_policy_gives_the_answers_that_it_gave_when_it_was_written(run):
    expected, policy = json.loads((run / "answers.json").read_text()), rollick.load(run)
    now = answers(policy, expected["observations"])
    for name in ("actions", "values"):
        assert np.array(now[name]) == approx(np.array(expected[name]), rel=1e-4, abs=1e-4)


@pytest.mark.parametrize("run", cases(RUNS, [DQN_RUN]), ids=name_of)
def test_a_stored_run_resumes_with_its_settings_and_its_history(run):
    shutil.copytree(run, "run")
    before, history = config_file.read(run).settings, folder.read_metrics(run)
    log = {"data": str(run / "log.csv")} if (run / "log.csv").exists() else {}
    before |= log
    resumed = rollick.resume("run", steps=before["steps"] + 64, quiet=True, **log)
    assert resumed.metrics[: len(history)] == history
    assert resumed.metrics[-1]["updates"] > history[-1]["updates"]
    assert (
        config_file.read("run").settings.items()
        >= (before | {"steps": before["steps"] + 64}).items()
    )


def test_saving_and_loading_five_times_over_changes_nothing():
    shutil.copytree(DQN_RUN, "run")
    for _ in range(5):
        policy_file.save(rollick.load("run"), Path("run/policy.safetensors"))
    assert same_weights("run", DQN_RUN)
    now, before = (description(Path(x, "policy.safetensors")) for x in ("run", DQN_RUN))
    assert now.pop("options").items() >= before.pop("options").items()
    assert now.pop("checksum") and now == before


def description(path):
    with safetensors.safe_open(path, "numpy") as file:
        return json.loads(file.metadata()["rollick"])


def rewritten(change):
    path = DQN_RUN / "policy.safetensors"
    text = json.dumps(change(description(path)))
    safetensors.numpy.save_file(
        safetensors.numpy.load_file(path), "odd.safetensors", {"rollick": text}
    )
    return "odd.safetensors"


def test_a_lone_policy_opens_without_unpickling_or_any_environment():
    shutil.copy(DQN_RUN / "policy.safetensors", "lone.safetensors")
    script = """
import sys, numpy, rollick
load = rollick.load
sys.addaudithook(lambda event, what: event == "pickle.find_class" and sys.exit(f"unpickled {what}"))
action = load("lone.safetensors")(numpy.zeros(4))
print(action in (0, 1), "gymnasium.envs.classic_control" in sys.modules)
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.stdout == "True False\n", done.stderr


def test_a_file_that_names_code_is_refused_and_the_code_is_not_run():
    Path("trap.py").write_text("open('sprung', 'w')")
    path = rewritten(lambda old: old | {"model": {"part": "trap.Model", "fields": {}}})
    with pytest.raises(rollick.Refused, match="unknown part 'trap.Model'"):
        rollick.load(path)
    assert not Path("sprung").exists()


def test_files_from_a_newer_rollick_say_so():
    with pytest.raises(rollick.Refused, match="format 99, from a newer rollick"):
        rollick.load(rewritten(lambda old: old | {"format": 99}))
    manifest = Path(shutil.copytree(DQN_RUN, "run"), "checkpoint", "manifest.json")
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format": 99}))
    with pytest.raises(rollick.Refused, match="manifest.json has format 99, from a newer rollick"):
        rollick.resume("run")


def test_what_is_not_a_whole_policy_is_named_with_its_fault():
    whole = (DQN_RUN / "policy.safetensors").read_bytes()
    Path("empty").mkdir()
    Path("half").write_bytes(whole[: len(whole) // 2])
    Path("pickled").write_bytes(pickle.dumps({"weights": 1}))
    safetensors.numpy.save_file({"weight": np.ones(2)}, "foreign")
    faults = {
        "empty": "holds no policy",
        "half": "is cut short",
        "pickled": "is a pickle, and not a policy that rollick wrote",
    }
    for path, fault in (faults | {"foreign": "holds arrays, but is not a policy"}).items():
        with pytest.raises(rollick.Refused, match=f"{path} {fault}"):
            rollick.load(path)
    with pytest.raises(rollick.Refused, match="empty holds no run"):
        rollick.resume("empty")
