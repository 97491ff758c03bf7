"""Whoever comes from Stable-Baselines3 is told each name's counterpart."""

import pickle
import re
import textwrap
import zipfile
from pathlib import Path

import numpy as np
import pytest
from helpers import slow

import rollick
from rollick import sb3
from rollick.agents import ALGORITHMS
from rollick.cli import main
from rollick.config.layers import all_settings
from rollick.config.request import request_for

ROOT = Path(__file__).parents[2]
STORED = ROOT / "tests" / "fixtures" / "format-1" / "ppo"
ROWS = [row for section in sb3.COUNTERPARTS.values() for row in section]
SETTINGS = {name: x for kind in ALGORITHMS.values() for name, x in all_settings(kind).items()}


def tables():
    def line(row):
        return f"| {', '.join(f'`{name}`' for name in row.names.split())} | {row.text} |\n"

    return "\n".join(
        f"## {title}\n\n| Stable-Baselines3 | rollick |\n|---|---|\n{''.join(map(line, rows))}"
        for title, rows in sb3.COUNTERPARTS.items()
    )


def test_the_manuals_page_has_the_table_that_the_refusals_use():
    page = (ROOT / "docs" / "sb3.md").read_text("utf-8")
    assert tables() in page, f"Put this in docs/sb3.md:\n\n{tables()}"


def test_every_counterpart_is_a_real_setting_with_a_value_that_it_takes():
    others = {"out", "quiet", "config", "env_args", "stochastic", "every", "info"}
    others |= {"mean_return", "returns"}
    for row in ROWS:
        for name, value in re.findall(r"`(\w+)(?:=([^`]+))?`", row.text):
            if name not in others:
                SETTINGS[name].read(value.strip('"') or SETTINGS[name].default)
        assert not SETTINGS.keys() & row.names.split(), "the name is rollick's own"


@pytest.mark.parametrize(
    ("algorithm", "given", "right", "wrong"),
    [
        ("ppo", {"n_steps": 5}, "give rollout_steps", "give n_step"),
        ("sac", {"n_steps": 5}, "give n_step", "rollout_steps"),
        ("ppo", {"ent_coef": 0}, "entropy_coefficient", "temperature"),
        ("sac", {"ent_coef": "auto"}, "temperature", "entropy_coefficient"),
        ("auto", {"total_timesteps": 5}, "Give steps", "Did you"),
        ("sac", {"target_entropy": "auto"}, "Leave target_entropy out", "Did you"),
        ("ppo", {"learning_rate": lambda left: left}, "linear 3e-4 0", "Did you"),
        ("a2c", {}, "ppo with epochs=1", "Did you"),
    ],
)
def test_a_setting_is_refused_with_its_counterpart_for_that_algorithm(
    algorithm, given, right, wrong
):
    with pytest.raises(rollick.Refused, match=right) as refusal:
        request_for(algorithm, "Pendulum-v1", **given)
    assert wrong not in str(refusal.value)


class BaseCallback:
    pass


class EvalCallback(BaseCallback):
    pass


class VecNormalize:
    num_envs = reset = step = step_async = observation_space = action_space = None


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: rollick.PPO("MlpPolicy", "CartPole-v1"), "Leave the policy out"),
        (lambda: rollick.PPO(policy_kwargs={}), "net_arch is hidden"),
        (lambda: rollick.PPO.load("model"), r"rollick.load\(path\)"),
        (lambda: rollick.train("ppo", "MlpPolicy"), "Leave the policy out"),
        (lambda: rollick.train("ppo", VecNormalize()), "normalise_observations"),
        (lambda: rollick.train("ppo", "CartPole-v1", callback=EvalCallback()), "eval_every"),
        (lambda: rollick.evaluate("random", "CartPole-v1", n_eval_episodes=1), "takes episodes"),
        (lambda: rollick.load(STORED, env="CartPole-v1"), "needs no environment"),
        (lambda: rollick.load(STORED).predict, r"action = policy\(observation\)"),
        (lambda: rollick.Callback().training_env, "run.call"),
        (lambda: rollick.evaluate_policy, "Call rollick.evaluate"),
    ],
)
def test_a_call_is_answered_with_its_counterpart(call, message):
    with pytest.raises((rollick.Refused, AttributeError), match=message):
        call()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("train ppo CartPole-v1 --n-timesteps 5", "Give --steps."),
        ("train ppo CartPole-v1 -n 5", "Give --steps."),
        ("train --algo ppo --env CartPole-v1", "rollick train ppo CartPole-v1"),
        ("train dqn CartPole-v1 --exploration_fraction 0.1", "--epsilon linear 1 0.05 10%"),
        ("enjoy", "rollick play RUN"),
    ],
)
def test_a_flag_of_the_zoos_is_answered_with_flags(words, message, capsys):
    assert main(words.split()) == 2 and message in capsys.readouterr().err


class Trap:
    def __reduce__(self):
        return Path.touch, (Path("sprung"),)


@pytest.mark.parametrize("given", ["logs/model.zip", "logs/model", "logs", "model.pkl"])
def test_anothers_file_is_named_and_never_unpickled(given):
    Path("logs").mkdir()
    Path("model.pkl").write_bytes(trap := pickle.dumps(Trap()))
    with zipfile.ZipFile("logs/model.zip", "w") as archive:
        for name in ("data", "policy.pth", "_stable_baselines3_version"):
            archive.writestr(name, trap)
    kind = "a pickle" if "pkl" in given else "a Stable-Baselines3 model"
    with pytest.raises(rollick.Refused, match=f"(?s)is {kind}.*--against theirs.py:act"):
        rollick.load(given)
    with pytest.raises(rollick.Refused, match=kind):
        rollick.train("ppo", "CartPole-v1", init_from=given)
    assert not Path("sprung").exists()


def compared_as_told(file):
    with pytest.raises(rollick.Refused) as refusal:
        rollick.compare(STORED, "CartPole-v1", against=[file])
    Path("theirs.py").write_text(textwrap.dedent(str(refusal.value).split("\n\n")[1]))
    return str(refusal.value), rollick.evaluate("theirs.py:act", "CartPole-v1", 3).returns


def test_an_onnx_model_plays_by_the_script_in_its_refusal():
    rollick.export_onnx(policy := rollick.load(STORED), "pole.onnx")
    message, returns = compared_as_told("pole.onnx")
    assert "is an ONNX model" in message
    assert returns == rollick.evaluate(policy, "CartPole-v1", 3).returns


@slow
def test_a_real_sb3_model_plays_by_the_script_in_its_refusal():
    model = pytest.importorskip("stable_baselines3").PPO("MlpPolicy", "CartPole-v1", seed=0)
    model.save("pole")
    message, returns = compared_as_told("pole.zip")
    assert "is a Stable-Baselines3 model" in message
    with pytest.raises(rollick.Refused, match="lambda observation: model.predict") as refusal:
        rollick.evaluate(model, "CartPole-v1")
    act = eval(str(refusal.value).rpartition("give: ")[2], {"model": model})
    assert np.array_equal(returns, rollick.evaluate(act, "CartPole-v1", 3).returns)
    assert main(["eval", str(STORED), "--env", "CartPole-v1", "--against", "theirs.py:act"]) == 0
