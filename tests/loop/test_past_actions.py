"""A policy that is shown the actions that led to its observations."""

import jax.numpy as jnp
import numpy as np
import probes
import pytest
from gymnasium import spaces
from helpers import cases, same_weights, slow, train
from pytest import approx

import rollick
from rollick.core import Choices, Continuous, Frame, MixedActions, Parameterised
from rollick.networks.actuator import Actuator
from rollick.networks.preprocessor import Preprocessor


class Alternating(probes.Probe):
    """It shows nothing, and pays for each of five changes of side."""

    def __init__(self, continuous=False):
        self.observation_space = spaces.Box(-1, 1, (1,))
        self.action_space = spaces.Box(-1, 1, (1,)) if continuous else spaces.Discrete(2)

    def start(self):
        self.sides = []
        return np.zeros(1, np.float32)

    def move(self, action):
        self.sides.append(np.sum(action) > 0)
        has_changed = len(set(self.sides[-2:])) == 2
        return np.zeros(1, np.float32), float(has_changed), False, len(self.sides) == 6


@pytest.mark.parametrize(
    ("actions", "action", "shown"),
    [
        (Continuous(2), [0.5, -1], [0.5, -1]),
        (Choices((3, 9), (False, True)), [1, 6], [0, 1, 0, 0.5]),
        (MixedActions((Choices((2,)), Continuous(1))), [0, 0.3], [1, 0, 0.3]),
        (Parameterised((1, 2)), [0.1, 0.7, 0.2, 0.3, 0.4], [0, 1, 0, 0.3, 0.4]),
    ],
)
def test_each_frame_shows_the_action_that_led_to_it_and_the_first_shows_none(
    actions, action, shown
):
    see = Preprocessor(None, (), 2, actuator=(actuator := Actuator(actions)))
    first, second = (Frame(jnp.float32([[x]]), None, (), None) for x in (7, 8))
    stack = see.pushed(see.filled(first), see.reached_by(jnp.array([action]), second))
    assert see(stack).vector[0].tolist() == approx([7, 0, *[0] * len(shown), 8, 1, *shown])
    assert actuator.width == 1 + len(shown)


@pytest.mark.parametrize("algorithm", cases(["ppo", "dqn", "sac"], ["dqn"]))
def test_a_policy_learns_what_only_its_last_action_tells_it(algorithm):
    arguments = {"env_args": {"continuous": algorithm == "sac"}}
    policy = rollick.load(train(algorithm, Alternating, past_actions=True, **arguments).path)
    assert rollick.evaluate(policy, Alternating, 3, **arguments).returns == [5, 5, 5]
    sides = [np.sum(policy(np.zeros(1))) > 0 for _ in range(3)]
    policy.reset()
    assert sides[0] == sides[2] == (np.sum(policy(np.zeros(1))) > 0) != sides[1]


@slow
def test_a_log_teaches_what_followed_each_of_its_actions(tmp_path):
    rows = [f"0,{(step + run) % 2},1,{run}" for run in range(20) for step in range(6)]
    (log := tmp_path / "log.csv").write_text(
        "\n".join(["observation,action,reward,episode", *rows])
    )
    policy = train("bc", None, data=log, past_actions=True, steps=300).policy
    first, *others = (int(np.sum(policy(np.zeros(1)))) for _ in range(4))
    assert others == [1 - first, first, 1 - first]


@slow
def test_a_compiled_run_with_memory_and_past_actions_resumes_exactly():
    settings = {"past_actions": True, "frame_stack": 2, "memory": "gru", "learning_rate": 1e-3}
    whole = train("ppo", "CartPole-v1", steps=512, **settings)
    half = train("ppo", "CartPole-v1", steps=256, **settings)
    assert same_weights(whole.path, rollick.resume(half.path, steps=512).path)
