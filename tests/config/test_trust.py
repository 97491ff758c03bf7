"""Opening someone else's run imports no code without the user's say."""

import shutil
from pathlib import Path

import pytest
from helpers import train

import rollick
from rollick.cli import main
from rollick.config import trust

THEIRS = """
import pathlib
import gymnasium
import rollick

pathlib.Path("imported").touch()

def make(**arguments):
    return gymnasium.make("CartPole-v1")

def figures(env):
    return {}

def reward(observation, action, reward, next_observation, info):
    return reward

class Mine(rollick.DQN):
    pass
"""


@pytest.fixture
def strangers_run(monkeypatch, tmp_path):
    """Train a run as one user, and hand it to another, whose process has imported nothing."""

    def make(algorithm="dqn", env="CartPole-v1", **settings):
        Path("theirs.py").write_text(THEIRS)
        monkeypatch.setattr("platformdirs.user_state_path", lambda name: tmp_path / "one")
        rollick.train(algorithm, env, steps=10, eval_every=0, out="run", quiet=True, **settings)
        monkeypatch.setattr("platformdirs.user_state_path", lambda name: tmp_path / "another")
        rollick.importing._load_file.cache_clear()
        Path("imported").unlink(missing_ok=True)

    return make


@pytest.mark.parametrize(
    "command",
    [
        "eval run",
        "eval run/policy.safetensors",
        "play run --video play.gif",
        "explain run",
        "record run --dataset a/b-v0",
        "match run random",
        "resume run",
        "train --config run/config.toml",
    ],
)
def test_no_command_imports_a_strangers_environment(command, strangers_run, capsys):
    strangers_run(env="theirs.py:make")
    assert main(command.split()) == 2
    assert "--trust" in capsys.readouterr().err and not Path("imported").exists()


@pytest.mark.parametrize(
    "naming",
    [
        {"algorithm": "theirs.py:Mine"},
        {"reward_function": "theirs.py:reward"},
        {"metrics_function": "theirs.py:figures"},
        {"eval_env": "theirs.py:make"},
    ],
)
def test_a_resume_imports_nothing_that_any_setting_names(naming, strangers_run):
    strangers_run(**naming)
    assert main(["resume", "run"]) == 2 and not Path("imported").exists()
    with pytest.raises(rollick.Refused, match=next(iter(naming))):
        rollick.resume("run")
    assert main(["report", "run"]) == 0 and not Path("imported").exists()


def test_consent_is_remembered_beyond_the_process(strangers_run):
    strangers_run(env="theirs.py:make")
    assert main(["eval", "run", "--episodes", "1", "--trust"]) == 0 and Path("imported").exists()
    trust._in_this_process.clear()
    shutil.copytree("run", "copy")
    assert main(["resume", "copy", "--quiet"]) == 0


def test_naming_the_environment_takes_no_code_from_the_folder(strangers_run):
    strangers_run(env="theirs.py:make", metrics_function="theirs.py:figures")
    assert main(["eval", "run", "--env", "CartPole-v1", "--episodes", "1"]) == 0
    assert not Path("imported").exists()


def test_a_program_or_an_argument_that_names_code_needs_consent_too():
    train("dqn", "CartPole-v1", steps=10, out="run")
    config, text = Path("run/config.toml"), Path("run/config.toml").read_text()
    edits = [('"CartPole-v1"', '"unity:./game"'), ("[env_args]", '[env_args]\nid = "theirs:Task"')]
    for old, new in edits:
        config.write_text(text.replace(old, new))
        with pytest.raises(rollick.Refused, match="--trust"):
            rollick.resume("run")


def test_a_config_of_ones_own_needs_no_consent():
    Path("theirs.py").write_text(THEIRS)
    Path("mine.toml").write_text('algorithm = "dqn"\nenv = "theirs.py:make"\nsteps = 10\n')
    assert main(["train", "--config", "mine.toml", "--eval-every", "0", "--quiet"]) == 0
