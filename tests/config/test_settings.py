import dataclasses
from pathlib import Path

import jax
import numpy as np
import pytest
from pytest import approx

import rollick
from rollick import schedules
from rollick.agents import ALGORITHMS
from rollick.config import file as config_file
from rollick.config import presets
from rollick.config.layers import all_settings
from rollick.config.request import Request
from rollick.envs.factory import EnvFactory


def resolved(algorithm="ppo", env="CartPole-v1", preset=True, layers=(), **flags):
    return Request.of(algorithm, EnvFactory.of(env), preset, *layers, flags).settings


@pytest.mark.parametrize(
    ("text", "steps", "episodes", "value"),
    [
        ("3e-4", 500, 0, 3e-4),
        ("linear 1e-3 0 1000", 500, 0, 5e-4),
        ("linear 1e-3 0 1000", 5000, 0, 0),
        ("Linear 0.9 0.2 1000 Episodes", 10**6, 500, 0.55),
        ("piecewise 0:0.98 5e5:0.1 1e6:0.05", 750_000, 0, 0.075),
        ("piecewise 100:2 200:0", 50, 0, 2),
        ("exponential 1 0.9999", 6931, 0, 0.500006),
        ("exponential 2 0.5 0.1", 99, 0, 0.1),
    ],
)
def test_schedules_give_their_value_and_survive_being_written(text, steps, episodes, value):
    schedule = schedules.parse(text)
    assert schedules.value_at(schedule, np.float32(steps), np.float32(episodes)) == approx(
        value, rel=1e-4
    )
    assert schedules.parse(str(schedule)) == schedule


def test_fractions_of_the_budget_are_pinned_to_counts():
    assert resolved("dqn", steps=5000, epsilon="linear 1 0 20%").agent.epsilon == rollick.Linear(
        1, 0, 1000
    )
    by_episodes = resolved("dqn", episodes=300, epsilon="piecewise 0:1 50%:0")
    assert by_episodes.agent.epsilon == rollick.Piecewise(((0, 1), (150, 0)), "episodes")
    assert by_episodes.run.steps is None


def test_a_flag_beats_a_file_which_beats_the_preset_which_beats_the_default():
    agent = resolved(layers=[{"epochs": 3, "batch_size": 32}], epochs=2).agent
    assert (agent.epochs, agent.batch_size, agent.rollout_steps, agent.clip_range) == (
        2,
        32,
        64,
        0.2,
    )
    assert resolved(preset=False).agent.rollout_steps == 2048
    assert resolved(preset="acrobot-v1").agent.rollout_steps == 128


def test_an_instance_is_used_as_given():
    agent = rollick.SAC(gamma=0.9, priority_beta=0.5)
    assert resolved(agent, "Pendulum-v1").agent == agent


@pytest.mark.parametrize("kind", [rollick.QRDQN, rollick.IQN, rollick.FQF])
def test_a_default_is_kept_whichever_group_of_settings_sets_it(kind):
    assert (kind().hidden, kind().batch_size, kind().learning_rate) == ((512,), 32, 5e-5)
    assert (rollick.DQN().batch_size, rollick.C51().batch_size) == (32, 32)


@pytest.mark.parametrize(
    ("algorithm", "env", "arguments", "preset"),
    [
        ("mappo", "mpe/simple_spread-v4", {"max_cycles": 35, "N": 5}, "spread-5"),
        ("mappo", "mpe2.simple_spread_v4:parallel_env", {"N": 50}, "spread"),
        ("dqn", "CartPole-v1", {"sutton_barto_reward": True}, "CartPole-v1"),
        ("dqn", "ALE/Pong-v5", {}, "ALE/Pong-v5"),
        ("c51", "ALE/Pong-v5", {}, "atari"),
        ("dqn", "ALE/Pong-v5", {"obs_type": "ram"}, "default"),
    ],
)
def test_a_preset_is_found_by_id_factory_or_argument(algorithm, env, arguments, preset):
    assert Request.of(algorithm, EnvFactory.of(env, arguments), True).preset == preset


def test_a_presets_rollout_keeps_its_size_on_fewer_copies():
    assert resolved(num_envs=1).agent.rollout_steps == 16 * 64


def test_asking_for_one_kind_of_target_drops_the_other():
    for agent in (resolved("dqn", target_every=501).agent, rollick.SAC(target_every=501)):
        assert (agent.tau, agent.target_every) == (None, 501)
    assert rollick.DQN(tau=0.01).target_every is None
    with pytest.raises(rollick.Refused, match="not both"):
        rollick.DQN(tau=0.01, target_every=501)


@pytest.mark.parametrize(
    ("name", "given", "value"),
    [
        ("buffer_size", "1e6", 1_000_000),
        ("buffer_size", 1e6, 1_000_000),
        ("buffer_size", np.int64(500), 500),
        ("hidden", "64,32", (64, 32)),
        ("hidden", ["64", "32"], (64, 32)),
        ("hidden", 64, (64,)),
        ("activation", "Leaky_ReLU", "leaky-relu"),
        ("layer_norm", "Yes", True),
        ("max_grad_norm", "None", None),
        ("learning_rate", ["linear", "1", "0", "9"], rollick.Linear(1, 0, 9)),
    ],
)
def test_values_are_read_as_people_write_them(name, given, value):
    assert getattr(rollick.SAC(**{name: given}), name) == value


@pytest.mark.parametrize(
    ("name", "given", "cure"),
    [
        ("gamma", 1.5, "at least 0 and at most 1"),
        ("gamma", "0,99", "written like 0.5"),
        ("gamma", float("nan"), "finite"),
        ("gamma", True, "a number"),
        ("batch_size", 2.5, "whole number"),
        ("hidden", [64, 0], "at least 1"),
        ("activation", "sigmoid", "one of relu, tanh"),
        ("learning_rate", "linear 1 -1", "at least 0"),
        ("learning_rate", "cosine 1 0", "schedule such as"),
        ("learning_rate", "piecewise 5:1 2:0", "rising positions"),
        ("learning_rate", lambda step: 1, "schedule such as"),
        ("gama", 0.9, "Did you mean gamma"),
    ],
)
def test_a_bad_value_is_refused_with_its_name_and_the_cure(name, given, cure):
    with pytest.raises(rollick.Refused, match=f"{name}.*{cure}"):
        rollick.SAC(**{name: given})


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_every_preset_resolves_and_every_setting_has_help(algorithm):
    for name in presets.tables(algorithm):
        assert resolved(algorithm, preset=name).preset == name
    assert all(setting.help for setting in all_settings(ALGORITHMS[algorithm]).values())


@pytest.mark.parametrize("algorithm", ALGORITHMS)
def test_a_written_config_reads_back_as_the_same_run(algorithm):
    config = resolved(
        algorithm, max_grad_norm=None, keep_at=[1, 2], observe=["a b"], seed=2**32 - 1
    )
    config_file.write(config, Path())
    written = config_file.read("config.toml")
    assert (
        resolved(written.algorithm, written.env, written.preset, [written.settings]).values()
        == config.values()
    )


def test_a_config_is_read_as_people_save_it():
    text = 'Algorithm = "PPO"\r\nenv = "CartPole-v1"\r\nSteps = 1e6\r\nlearning-rate = "1e-3"\r\n'
    Path("a.toml").write_bytes(text.encode("utf-8-sig"))
    written = config_file.read("a.toml")
    config = resolved(written.algorithm, written.env, layers=[written.settings])
    assert (config.algorithm, config.run.steps, config.agent.learning_rate) == ("ppo", 10**6, 0.001)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"gama = 0.9", "no setting gama.*Did you mean gamma"),
        (b"gamma = 0.9\nGamma = 0.8", "gives gamma twice"),
        (b"activation = relu", "not valid TOML.*line 1"),
        (b"[ppo]\ngamma = 0.9", "settings go at the top"),
        (b"format = 99", "newer rollick"),
        ("gamma = 0.9".encode("utf-16"), "Save it as UTF-8"),
        (b"hidden = " + b"[" * 5000, "not valid TOML"),
        (b"#" * 2_000_000, "too large"),
    ],
    ids=range(8),
)
def test_a_bad_config_is_refused_with_the_cause(content, message):
    Path("a.toml").write_bytes(content)
    with pytest.raises(rollick.Refused, match=message):
        rollick.train("ppo", "CartPole-v1", config="a.toml")


def test_secrets_and_objects_are_not_written_and_must_be_given_again():
    arguments = {
        "api_key": "hunter2",
        "server": {"url": "https://me:hunter2@host"},
        "rng": object(),
    }
    arguments |= {"max_tokens": 5, "mode": None, "name": "none", "size": (2, [3])}
    config = resolved()
    config_file.write(
        dataclasses.replace(config, factory=EnvFactory.of("CartPole-v1", arguments)), Path()
    )
    assert "hunter2" not in Path("config.toml").read_text()
    assert (
        config_file.read(".").env_args.items()
        >= {"max_tokens": 5, "mode": None, "name": "none", "size": (2, [3])}.items()
    )
    with pytest.raises(rollick.Refused, match=r"api_key=.*server=.*rng="):
        rollick.resume(".")


@pytest.mark.parametrize("text", ["linear 1 0 1e10", "piecewise 0:1 4e9:0.6 1e10:0"])
def test_a_schedule_may_be_longer_than_an_integer_holds(text):
    value = jax.jit(lambda steps: schedules.value_at(schedules.parse(text), steps, 0))
    assert value(np.float32(5e9)) == approx(0.5)
