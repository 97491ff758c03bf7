"""Correcting a base controller, and limiting how fast an action moves."""

import copy
import json
import pickle
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import onnxruntime
import probes
import pytest
from gymnasium import spaces
from helpers import cases, same_weights, slow, small, train
from pytest import approx

import rollick
from rollick.cli import main
from rollick.core import Choices, Continuous, Frame
from rollick.networks.actuator import Actuator
from rollick.spaces.actions import ActionLayout
from rollick.spaces.base_controller import BaseController

LENGTH = 5


class Dial(probes.Probe):
    """It shows the time, and pays for a setting that is 1 above it."""

    observation_space = spaces.Box(0, LENGTH, (1,))

    def __init__(self, actions=None, episodes=None):
        self.action_space = actions or spaces.Box(-2, 8, (1,))
        self.episodes = [] if episodes is None else episodes

    def start(self):
        self.episodes.append([])
        self.taken = self.episodes[-1]
        return np.zeros(1, np.float32)

    def move(self, action):
        self.taken.append(action)
        time = len(self.taken)
        miss = np.sum(action["push"] if isinstance(action, dict) else action) - time
        return np.float32([time]), -abs(float(miss)), False, time == LENGTH


class Counter:
    """It counts its own calls, and so is wrong if it is shared, called twice or not reset."""

    calls = 99

    def reset(self):
        self.calls = 0

    def __call__(self, observation):
        assert self.calls == observation[0]
        self.calls += 1
        return self.calls - 1


counter, BASE, DIAL = Counter(), f"{__file__}:counter", f"{__file__}:Dial"


def applied(actuator, chosen, last=None, **more):
    action = [0] * (1 + len(chosen)) if last is None else [1, *last]
    more = {name: jnp.array([[x]]) for name, x in ({"action": action} | more).items()}
    stack = Frame(None, None, (), None)._replace(**more)
    return actuator.apply(jnp.array([chosen]), stack)[0].tolist()


def test_a_correction_is_a_share_of_the_range_and_stays_in_bounds():
    # The range is 2, so a whole correction of 0.25 moves the action by 0.5.
    actuator = Actuator(Continuous(3), 0.25)
    assert applied(actuator, [0.5, -9, 1], base=[0.1, 0, 0.8]) == approx([0.35, -0.5, 1])


def test_a_move_is_cut_to_its_reach_but_for_an_episodes_first():
    actuator = Actuator(Continuous(2), None, (0.2, 0.5), (0, 4))
    assert applied(actuator, [0.9, 0.3]) == approx([0.9, 0.5])
    assert applied(actuator, [0.9, -1], last=[0.1, 0.5]) == approx([0.3, 0])
    assert applied(actuator, [7, 0.9], last=[0.9, 0.5]) == approx([1, 1])


def test_a_limited_choice_stays_legal():
    actuator = Actuator(Choices((6,)), None, (2,), (0,))
    assert applied(actuator, [5], last=[1]) == [3]
    assert applied(actuator, [5], last=[1], mask=np.bool([1, 1, 1, 0, 1, 1])) == [2]
    assert applied(actuator, [5], last=[1], mask=np.bool([0, 0, 0, 0, 1, 1])) == [4]


def base_for(script):
    return BaseController(script, ActionLayout.of(spaces.Box(-2, 8, (1,)), "continuous"))


def counting_in_a_global(observation):
    global calls
    calls += 1
    return calls


calls, counting_in_a_global.reset = 0, lambda: None


@pytest.mark.parametrize("script", [counter, counter.__call__])
def test_each_copy_of_a_base_has_its_own_state(script):
    first, second = base_for(script), base_for(script)
    first.reset(), second.reset()
    assert np.ravel([first([0]), first([1]), second([0])]) == approx([-0.6, -0.4, -0.6])
    assert counter.calls == 99


def test_so_has_a_function_that_keeps_it_in_a_global():
    first, second = base_for(counting_in_a_global), base_for(counting_in_a_global)
    assert np.ravel([first(0), first(0), second(0)]) == approx([-0.4, -0.2, -0.4])


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"base": lambda observation: [1, 2]}, "The base gave the action"),
        ({"base": lambda observation: np.nan}, "NaN"),
        ({"base": Counter}, "name an instance"),
        ({"base": counter, "action_repeat": 2}, "would slow it down"),
        ({"correction": 0.1}, "Name it: --base"),
        ({"base": counter, "actions": spaces.Discrete(9)}, "add --ordered all"),
        ({"max_change": 0.5, "actions": spaces.Discrete(9)}, "add --ordered all"),
        ({"max_change": 0.1, "actions": spaces.Box(0, 4, (1,), int)}, "at least 0.25"),
    ],
)
def test_what_cannot_work_is_refused(settings, reason):
    settings = dict(settings)
    env_args = {"actions": settings.pop("actions", None)}
    with pytest.raises((rollick.Refused, rollick.RunFailed), match=reason):
        train("ppo", Dial, env_args=env_args, out="run", **settings)
    assert not Path("run").exists()


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    out = tmp_path_factory.mktemp("control") / "run"
    return train("sac", DIAL, base=BASE, num_envs=2, steps=1500, eval_every=1500, out=out)


def test_a_correction_beats_its_base_and_the_run_says_so(run):
    verdict = run.policy.about["against_base"]
    assert verdict["return"] == approx(-LENGTH) and run.policy.about["return"] > -1.5
    assert verdict["difference"] == approx(run.policy.about["return"] + LENGTH)


def test_a_loaded_policy_needs_its_base_and_keeps_a_copy_for_each_episode(run):
    with pytest.raises(rollick.Refused, match="base=..."):
        rollick.load(run.path)
    assert b"test_control" not in (run.path / "policy.safetensors").read_bytes()
    policy = rollick.load(run.path, base=counter)
    alone = [(policy.value([time]), policy([time]))[1] for time in range(LENGTH)]
    assert np.ravel(alone) == approx(1 + np.arange(LENGTH), abs=0.5)
    (policy := pickle.loads(pickle.dumps(copy.copy(policy)))).reset()
    together = [policy(np.full((2, 1), time))[1] for time in range(LENGTH)]
    assert np.ravel(together) == approx(np.ravel(alone), abs=1e-5)


def test_commands_find_the_base_of_a_run_that_is_trusted(run, capsys):
    rollick.config.trust.remember(rollick.config.request.request_for(config=run.path).settings)
    assert main(["eval", str(run.path), "--episodes", "2", "--against", BASE, "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["against"][0]["mean_return"] == -LENGTH
    Path("other").mkdir()
    for name in ("config.toml", "policy.safetensors"):
        content = (run.path / name).read_bytes()
        Path("other", name).write_bytes(content.replace(b":counter", b":calls"))
    assert main(["eval", "other", "--env", DIAL]) == 2
    assert "--trust" in capsys.readouterr().err


def test_an_export_takes_the_bases_action_as_an_input(run):
    assert main(["export", str(run.path / "policy.safetensors"), "--onnx", "policy.onnx"]) == 0
    model, policy = onnxruntime.InferenceSession("policy.onnx"), rollick.load(run.path, base=BASE)
    state = np.zeros((1, model.get_inputs()[-1].shape[1]), np.float32)
    for time in np.float32(range(LENGTH)).reshape(-1, 1, 1):
        action, state = model.run(None, {"observation": time, "base": time, "state": state})
        assert action[0] == approx(policy(time[0]), abs=1e-5)


@slow
@pytest.mark.parametrize("algorithm", ["auto", "ppo", "sac", "td3", "tqc"])
def test_training_starts_at_the_base_and_explores_near_it(algorithm):
    dial = Dial()
    run = rollick.train(algorithm, dial, base=counter, steps=100, eval_every=0, quiet=True)
    misses = np.ravel([x for x in dial.episodes if len(x) == LENGTH]) - np.tile(range(LENGTH), 20)
    # A uniform correction of up to 3 would have a spread of 1.7.
    assert 0 < misses.std() < 0.9
    if not run.metrics[-1]["updates"]:
        assert rollick.evaluate(run.policy, Dial, 1).returns == approx([-LENGTH])


@slow
def test_a_single_instance_is_compared_with_its_base_within_its_steps(capsys):
    dial = Dial()
    rollick.train(
        "sac", dial, base=counter, **small("sac", steps=300, quiet=False) | {"eval_every": 50}
    )
    assert sum(map(len, dial.episodes)) <= 300 and "Its base scores -5 " in capsys.readouterr().out


@slow
def test_a_base_runs_in_workers_and_resumes_exactly():
    settings = {"base": BASE, "num_envs": 2, "learning_rate": 1e-3}
    whole = train("sac", DIAL, steps=400, workers=1, **settings)
    half = train("sac", DIAL, steps=304, **settings)
    assert same_weights(whole.path, rollick.resume(half.path, steps=400).path)


@slow
def test_a_learner_corrects_a_base_before_and_after_its_budget_is_spent():
    dial, settings = Dial(), small("sac", steps=1002)
    with rollick.Learner(
        dial.observation_space, dial.action_space, "sac", base=counter, **settings
    ) as learner:
        for _ in range(202):
            observation = dial.reset()[0]
            for _ in range(LENGTH):
                observation, *outcome = dial.step(learner.act(observation))
                learner.observe(observation, *outcome)
    assert np.ravel(dial.episodes[-1]) == approx(1 + np.arange(LENGTH), abs=0.6)


MIXED = spaces.Dict(push=spaces.Box(-2, 8, (1,)), gear=spaces.Discrete(2))


@pytest.mark.parametrize(
    ("algorithm", "actions", "most"),
    cases(
        [
            ("auto", None, 1.5),
            ("ppo", MIXED, 1.5),
            ("sac", spaces.Box(-2, 8, (1,), int), 1),
            ("dqn", spaces.Discrete(11), 1),
        ],
        [],
    ),
)
def test_no_move_is_longer_than_max_change(algorithm, actions, most):
    dial, settings = Dial(actions), {"steps": 300, "quiet": True, "max_change": 0.15}
    settings |= {"ordered": "all"} if algorithm == "dqn" else {}
    policy = rollick.load(rollick.train(algorithm, dial, **settings).path)
    rollick.evaluate(policy, dial, 5, stochastic=True, epsilon=0.5)
    pushes = [[x["push"] if actions is MIXED else x for x in own] for own in dial.episodes]
    moves = np.concatenate([np.diff(np.ravel(own)) for own in pushes])
    assert np.abs(moves).max() == approx(most, abs=1e-5)
    rollick.export_onnx(policy, "policy.onnx")
