"""What a player goes by, and the tree that copies it."""

import ast
import json
from pathlib import Path

import gymnasium
import numpy as np
import probes
import pytest
from gymnasium import spaces
from helpers import slow, train
from test_comparing import HOSTILE, STORED, Named, by_name, tags_in

import rollick
from rollick.cli import main


class Order(gymnasium.Env):
    """One step. The right order is ten times the second number; the first is noise."""

    observation_space = spaces.Box(0, 1, (2,))
    action_space = spaces.Discrete(11)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seen = self.np_random.random(2, np.float32)
        return self.seen, {}

    def step(self, action):
        return self.seen, 100 - (action - 10 * self.seen[1]) ** 2, True, False, {}


def order(observation):
    return round(10 * observation[1])


def test_the_input_that_matters_is_found_and_the_rules_are_a_script(capsys):
    words = ["--env", f"{__file__}:Order", "--json"]
    more = ["--script", "tree.py", "--out", "a.html", "--names", "noise", "demand", "--leaves", "4"]
    assert main(["explain", f"{__file__}:order", *words, *more]) == 0
    result = json.loads(capsys.readouterr().out)
    assert [(x["name"], x["dependence"]) for x in result["inputs"]] == [("demand", 1), ("noise", 0)]
    # Four equal steps leave a mean squared error of 2.5^2 / 12, and rounding adds a little.
    assert result["tree"]["leaves"] == 4 and 99.2 < result["tree"]["mean_return"] < 99.6
    assert main(["eval", f"{Path('tree.py').absolute()}:act", *words]) == 0
    assert json.loads(capsys.readouterr().out)["returns"] == result["tree"]["returns"]
    assert result["tree"]["source"] in tags_in("a.html")[1]


def test_the_response_to_an_input_is_its_own_effect():
    class Level(Order):
        action_space = spaces.Box(0, 10, ())

    demand, noise = rollick.explain(lambda seen: 10 * seen[1], Level, leaves=2).inputs
    (response,) = demand.responses
    assert response.means[""] == pytest.approx(10 * np.array(response.values), abs=1e-5)
    assert np.ptp(noise.responses[0].means[""]) == 0


def test_names_stay_text_in_the_rules_and_the_page():
    result = rollick.explain(by_name, Named, out="a.html")
    assert result.leaves == 2 and result.comparison.mean_return > 3.95
    nodes = list(ast.walk(ast.parse(result.source)))
    assert HOSTILE in [node.value for node in nodes if isinstance(node, ast.Constant)]
    assert {ast.unparse(x.func) for x in nodes if isinstance(x, ast.Call)} == {"np.array"}
    tags, text = tags_in("a.html")
    assert "script" not in tags and HOSTILE in text


def test_the_rules_keep_to_a_mask():
    class Masked(Order):
        def action_masks(self):
            return np.arange(11) % 2 == (self.seen[0] > 0.5)

        def step(self, action):
            assert self.action_masks()[action]
            return super().step(action)

    def nearest(seen, mask):
        return np.where(mask, abs(np.arange(11) - 10 * seen[1]), np.inf).argmin()

    result = rollick.explain(nearest, Masked)
    assert "first_legal" in result.source and result.comparison.mean_return > 97


def test_a_trained_policy_is_copied():
    result = rollick.explain(rollick.load(STORED / "ppo"), probes.Chain, 2)
    assert result.comparison.against[0].difference == 0


def test_what_rules_cannot_describe_or_would_overwrite_is_refused():
    class Pictured(Order):
        observation_space = spaces.Box(0, 255, (64, 64, 3), np.uint8)

    Path("mine.py").write_text("x = 1")
    for env, more, message in [
        (Pictured, {}, "at most 1,000 numbers"),
        ("rollick/Tennis-v0", {}, "one agent"),
        (Order, {"script": "mine.py"}, "did not write"),
        (Order, {"leaves": 1}, "at least 2"),
    ]:
        with pytest.raises(rollick.Refused, match=message):
            rollick.explain(order, env, **more)


def test_a_policy_with_memory_is_refused():
    policy = rollick.load(Path(__file__).parents[1] / "fixtures" / "release/runs/ppo-gru")
    with pytest.raises(rollick.Refused, match="in place of --memory"):
        rollick.explain(policy, "CartPole-v1")


class Echo(gymnasium.Env):
    """Each step shows a coin, and pays for naming the one before, or the first at first."""

    observation_space, action_space = spaces.Box(0, 1, (1,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.coins = [self.np_random.integers(2)] * 2
        return np.float32(self.coins[-1:]), {}

    def step(self, action):
        reward = float(action == self.coins[-2])
        self.coins.append(self.np_random.integers(2))
        return np.float32(self.coins[-1:]), reward, len(self.coins) == 7, False, {}


@slow
def test_rules_read_the_earlier_frames_of_a_stack():
    policy = train("ppo", Echo, frame_stack=2).policy
    result = rollick.explain(policy, Echo, names=["coin"], script="rules.py")
    assert [(x.name, x.dependence) for x in result.inputs] == [("coin (t-1)", 1), ("coin", 0)]
    assert result.leaves == 2
    assert rollick.evaluate(f"{Path('rules.py').absolute()}:act", Echo).mean_return == 5


@slow
def test_eight_leaves_balance_the_pole():
    policy = rollick.train("ppo", "CartPole-v1", quiet=True).policy
    result = rollick.explain(policy, "CartPole-v1", leaves=8)
    assert result.leaves <= 8 and result.comparison.mean_return >= 475
