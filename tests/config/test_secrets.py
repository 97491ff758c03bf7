"""What a run's config leaves out, and how it still tells one run from another."""

import dataclasses
import functools
import os
import subprocess
import sys
from pathlib import Path

import gymnasium
import numpy as np
import pytest

import rollick
from rollick.config import file as config_file
from rollick.config import secrets
from rollick.config.identity import fingerprint
from rollick.config.layers import Layer, Origin
from rollick.config.request import request_for
from rollick.experiments.trials import Trial


@pytest.fixture(autouse=True)
def a_key_of_its_own(monkeypatch):
    monkeypatch.setenv(secrets.KEY_VARIABLE, "a key")


def written(folder, env="CartPole-v1", **settings):
    config_file.write(request_for("ppo", env, **settings).settings, Path(folder))
    return config_file.read(folder)


@pytest.mark.parametrize(
    "arguments",
    [
        *({name: "FAKE"} for name in ("authToken", "openai_key", "db_pass", "DB_PW", "APIKey")),
        *({name: "FAKE"} for name in ("clientSecret", "hftoken", "cookie", "key", "key2")),
        {"pin": 4711},
        {"dsn": "host=db user=plant password=FAKE"},
        {"connection": "Server=db;Uid=plant;Pwd=FAKE"},
        {"connection": "AccountName=plant;AccountKey=FAKE"},
        {"connection": "plant:FAKE@tcp(db)/log"},
        {"header": "Authorization: Bearer FAKE"},
        {"header": "X-Api-Key: FAKE"},
        {"value": "Bearer FAKE"},
        {"value": "sk-FAKE0123456789abcdef"},
        {"value": "-----BEGIN RSA PRIVATE KEY-----FAKE"},
        {"blob": "https://store.invalid/data?sv=1&sig=FAKE"},
        {"blob": "https://store.invalid/data?X-Amz-Signature=FAKE"},
        {"blob": Path("//store.invalid/data?token=FAKE")},
        {"options": '{"user": "me", "password": "FAKE"}'},
        {"options": {"db": [{"dbPass": "FAKE"}]}},
        {"options": {"https://me:FAKE@store.invalid": 1}},
        {"headers": [("Authorization", "FAKE")]},
        {"command": ["simulate", "--password", "FAKE"]},
        {"command": "simulate --api-key FAKE"},
    ],
    ids=str,
)
@pytest.mark.parametrize("place", ["env_args", "eval_env_args", "vary_env"])
def test_a_secret_is_not_written_and_is_asked_for_again(arguments, place):
    ((name, value),) = arguments.items()
    if place == "vary_env":
        arguments = {name: [str(value) if isinstance(value, Path) else value]}
    written("run", **{place: arguments})
    text = Path("run/config.toml").read_text()
    assert "FAKE" not in text and "4711" not in text
    wanted = "vary_env" if place == "vary_env" else f"--{place.replace('_', '-')} {name}="
    with pytest.raises(rollick.Refused, match=f"again: {wanted}"):
        rollick.resume("run")


def test_ordinary_arguments_are_written():
    arguments = {
        "max_tokens": 5000,
        "n_pass": 3,
        "gpio_pin": 17,
        "has_key": True,
        "obs_key": "pixels",
        "monkey": "bonobo",
        "bypass": "valve",
        "author": "me",
        "keyboard": "qwerty",
        "columns": ["key", "value"],
        "url": "https://store.invalid/data?day=1",
        "at": "10:30",
        "path": "C:\\key\\a.csv",
        "mode": "Basic training",
        "split": {"train": (0, None)},
    }
    config = written("run", env_args=arguments, eval_env_args=arguments, limit={"token": 5})
    assert config.env_args == config.settings["eval_env_args"] == arguments
    assert config.settings["limit"] == [["token", "5.0"]] and not config.identities


@pytest.mark.parametrize("name", ["data", "eval_env", "opponent", "demonstrations"])
def test_a_setting_that_is_a_url_with_a_secret_is_not_written(name):
    config = written("run", **{name: "https://me:FAKE@store.invalid/log"})
    assert config.settings[name] == config_file.NOT_SAVED
    assert "FAKE" not in Path("run/config.toml").read_text()


def test_a_validation_splits_secret_is_given_again_beside_its_saved_arguments():
    written("run", eval_env_args={"split": "valid", "token": "FAKE"})
    again = request_for(config="run", eval_env_args={"token": "FAKE"})
    assert again.settings.run.eval_env_args == {"split": "valid", "token": "FAKE"}
    assert request_for(config="run", eval_env_args={}).settings.run.eval_env_args is None


def test_a_trial_that_resumes_is_given_what_its_config_lacks():
    hidden = {"vary_env": {"token": ["a", "b"]}, "eval_env_args": {"token": "c"}}
    written("run", gamma=0.5, **hidden)
    trial = Trial(Path("run"), {"gamma": 0.5, **hidden}, (None, None))
    assert trial.call(Path("run")) == ("resume", hidden | {"path": Path("run")})


def test_a_secrets_digest_tells_it_from_another_and_depends_on_the_users_key(monkeypatch):
    first, same, other = (
        written(name, env_args={"token": token}).identities["env_args.token"]
        for name, token in zip("abc", ["BTC", "BTC", "ETH"], strict=True)
    )
    assert first == same != other
    monkeypatch.setenv(secrets.KEY_VARIABLE, "another key")
    assert written("d", env_args={"token": "BTC"}).identities["env_args.token"] != first


def test_the_users_key_is_made_once_and_is_theirs_alone(monkeypatch, tmp_path):
    monkeypatch.setattr(secrets.platformdirs, "user_data_path", lambda name: tmp_path / name)
    first, second = (secrets._stored_key.__wrapped__() for _ in range(2))
    assert first == second and len(first) == 32
    assert os.name != "posix" or Path("rollick/digest-key").stat().st_mode & 0o777 == 0o600


def test_a_failures_message_loses_the_arguments_words_and_any_line_with_a_secret():
    message = "Stepping failed:\n  connect(password='abc')\nOSError: plover was refused at step 12"
    assert secrets.redacted(message, [{"login": ("me/plover", 12)}, None]) == (
        "Stepping failed:\n...\nOSError: ... was refused at step 12"
    )


def plant(reward=1.0):
    class Plant(gymnasium.Env):
        observation_space = action_space = gymnasium.spaces.Discrete(2)

        def __init__(self, gain=1):
            self.scale, self.time = 2 * gain, 0

        def reset(self, *, seed=None, options=None):
            super().reset(seed=seed)
            return 0, {}

        def step(self, action):
            self._tick()
            return 0, reward * self.scale, False, False, {}

        def _tick(self):
            self.time += 1

    return Plant


def test_unnamed_things_are_alike_only_if_their_code_and_values_are():
    def things():
        return [
            *(plant(1), plant(2), plant()(gain=1), plant()(gain=2)),
            *(functools.partial(plant(), gain=gain) for gain in (1, 2)),
            *(lambda gain=gain: gain for gain in (1, 2)),
            *(lambda: gymnasium.make("CartPole-v1"), lambda: gymnasium.make("Acrobot-v1")),
            *(gymnasium.make("Pendulum-v1", g=g) for g in (2.0, 10.0)),
            *(np.arange(9999), np.where(np.arange(9999) == 5000, 0, np.arange(9999))),
        ]

    first, second = (list(map(fingerprint, things())) for _ in range(2))
    assert first == second and len(set(first)) == len(first)


@pytest.mark.parametrize("make", [plant(), lambda: gymnasium.make("CartPole-v1")])
def test_an_instance_is_the_same_after_it_has_been_played(make):
    before = fingerprint(env := make())
    env.reset(seed=1), env.step(env.action_space.sample()), env.spec
    assert fingerprint(env) == before


def test_a_scripts_lambda_is_the_same_in_each_process_and_follows_its_globals():
    script = """
from rollick.config.identity import fingerprint
class Task:
    kinds = {"a", "b", "c"}
for pay in (1, 1000):
    print(fingerprint(lambda: Task(pay in {"x", "y", "z"})))
"""
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", script], env=os.environ | {"PYTHONHASHSEED": seed}
        ).split()
        for seed in "12"
    )
    assert first == second and first[0] != first[1]


def test_an_object_that_cannot_be_read_is_like_no_other():
    class Shy:
        def __repr__(self):
            raise RuntimeError

    assert fingerprint(Shy()) != fingerprint(Shy())


def test_a_run_keeps_the_identities_that_it_began_with():
    env = plant()()
    before = written("run", env, reward_function=lambda *step: 0).identities
    assert [x.split()[0] for x in before.values()] == ["Plant", "<lambda>"]
    env.scale = 5
    assert written("run", env, reward_function=lambda *step: 0).identities == before
    assert written("other", env).identities["env"] != before["env"]


def test_an_automatic_run_records_what_it_was_given_and_what_a_resume_changes():
    draft = request_for("CartPole-v1", gamma=0.5).draft
    chosen = draft.choose("ppo", Layer(Origin.CHOICE, {"epochs": 2})).settings
    config_file.write(chosen, Path("run"))
    assert config_file.read("run").given_to_auto == ["gamma"]
    changed = dataclasses.replace(chosen.agent, epochs=3)
    config_file.write(dataclasses.replace(chosen, agent=changed, given_to_auto=None), Path("run"))
    assert config_file.read("run").given_to_auto == ["epochs", "gamma"]
