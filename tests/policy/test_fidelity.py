"""A policy does what it was trained to do: with its masks, its statistics and its own physics."""

import contextlib

import gymnasium
import numpy as np
import probes
import pytest
from gymnasium import spaces, wrappers
from gymnasium.envs.classic_control import CartPoleEnv, MountainCarEnv, PendulumEnv
from helpers import train
from pettingzoo import ParallelEnv

import rollick
from rollick.envs.check import check
from rollick.envs.factory import EnvFactory
from rollick.envs.inspection import inspect
from rollick.envs.notes import notes_on
from rollick.envs.options import EnvOptions
from rollick.tasks.classic import TWINS


class Crew(ParallelEnv):
    """Only the driver is ever given a mask, and then one that allows every move."""

    possible_agents, metadata = ("driver", "guide"), {}

    def observation_space(self, agent):
        return spaces.Box(-1, 1, (1,))

    def action_space(self, agent):
        return spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        self.agents = list(self.possible_agents)
        return SEEN, {"driver": {"action_mask": np.ones(2, np.int8)}, "guide": {}}

    def step(self, actions):
        agents, self.agents = self.agents, []
        return SEEN, *(dict.fromkeys(agents, x) for x in (1.0, True, False, {}))


SEEN = dict.fromkeys(Crew.possible_agents, np.zeros(1, np.float32))


def test_a_team_refuses_a_call_that_lacks_a_mask_of_training():
    run = train("ippo", Crew, steps=64, num_envs=1)
    for mask in (None, {"guide": [1, 1]}):
        with pytest.raises(rollick.Refused, match="none for driver.*mask="):
            run.policy(SEEN, mask=mask)
    assert [run.policy(SEEN, mask={"driver": x})["driver"] for x in ([1, 0], [0, 1])] == [0, 1]
    assert list(run.policy({"guide": SEEN["guide"]})) == ["guide"]
    assert rollick.load(run.path, agent="guide")([0.0]) in (0, 1)
    with pytest.raises(rollick.Refused, match="mask="):
        rollick.load(run.path, agent="driver")([0.0])

    onnxruntime = pytest.importorskip("onnxruntime")
    rollick.export_onnx(run.policy, "crew.onnx")
    inputs = {f"observation.{agent}": seen[None] for agent, seen in SEEN.items()}
    for move in (0, 1):
        mask = np.array([[move == 0, move == 1, True, True]])
        model = onnxruntime.InferenceSession("crew.onnx")
        assert model.run(["action.driver"], inputs | {"action_mask": mask})[0] == [move]


class Centre(gymnasium.ObservationWrapper):
    """Neither its name nor its attributes say what it does."""

    level = 0.0

    def observation(self, observation):
        self.level = 0.99 * self.level + 0.01 * observation
        return observation - self.level


class Blur(gymnasium.ObservationWrapper):
    calls, offset = 0, np.float32(0.5)

    def observation(self, observation):
        self.calls += 1
        return np.float32(observation - self.offset + self.np_random.normal(0, 0.1, 4))


def test_a_wrapper_with_noise_or_a_fixed_offset_is_no_fault():
    assert not notes_on(Blur(probes.Chain()))
    assert notes_on(wrapper := Centre(probes.Chain())) and wrapper.level == 0


@pytest.mark.parametrize(
    ("wrapper", "cure"),
    [
        (Centre, "--normalise-observations"),
        (wrappers.NormalizeObservation, "--normalise-observations"),
        (wrappers.NormalizeReward, "--normalise-rewards"),
    ],
)
def test_a_wrapper_with_running_statistics_is_refused(wrapper, cure):
    with pytest.raises(rollick.Refused, match=f"{wrapper.__name__}.*{cure}"):
        train("dqn", lambda: wrapper(probes.Chain()), out="run")
    assert cure in "".join(check(lambda: wrapper(probes.Chain())).faults.values())


def test_clipped_rewards_are_named_even_in_a_quiet_run(capsys):
    train("dqn", lambda: wrappers.ClipReward(probes.Chain(), 0, 1), steps=10)
    assert "ClipReward" in capsys.readouterr().err


def has_twin(env, **arguments):
    with contextlib.ExitStack() as opened:
        return inspect(EnvFactory.of(env, arguments), EnvOptions(), 0, opened).compiled is not None


OTHERS = "mpe/simple_spread-v4", "mpe2.simple_adversary_v3:parallel_env", "rollick/SlimeDuel-v0"


@pytest.mark.parametrize("name", [*TWINS, *OTHERS, "slimevolleygym:SlimeVolleyEnv"])
def test_an_original_as_it_comes_has_its_twin(name):
    assert has_twin(name)


def test_a_spec_with_arguments_or_wrappers_has_no_twin():
    assert not has_twin(gymnasium.make("Pendulum-v1", g=2.0).spec)
    assert not has_twin(wrappers.ClipReward(gymnasium.make("Pendulum-v1"), -1, 0).spec)


@pytest.mark.parametrize(
    ("name", "kind", "attribute", "value"),
    [
        ("CartPole-v1", CartPoleEnv, "force_mag", 12.0),
        ("CartPole-v1", CartPoleEnv, "x_threshold", 2.0),
        ("Pendulum-v1", PendulumEnv, "l", 1.1),
        ("MountainCar-v0", MountainCarEnv, "goal_position", 0.3),
    ],
)
def test_an_edited_original_has_no_twin(name, kind, attribute, value, monkeypatch):
    make = kind.__init__

    def edited(self):
        make(self)
        setattr(self, attribute, value)

    monkeypatch.setattr(kind, "__init__", edited)
    assert not has_twin(name)


def test_an_original_that_starts_elsewhere_has_no_twin(monkeypatch):
    monkeypatch.setattr("gymnasium.envs.classic_control.pendulum.DEFAULT_X", 0.5)
    assert not has_twin("Pendulum-v1")
