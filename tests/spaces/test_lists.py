"""Sequences, graphs and padded tables, and actions that point at their items."""

import shutil
from pathlib import Path

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces
from gymnasium.spaces import GraphInstance
from helpers import cases, same_weights, slow, train
from pytest import approx

import rollick
from rollick.config.request import request_for
from rollick.core import Choices, Frame, Pointing, Spec
from rollick.envs.check import check
from rollick.errors import RunFailed
from rollick.maths.moments import Moments
from rollick.networks.layers import Architecture
from rollick.networks.preprocessor import Preprocessor
from rollick.networks.torso import Torso
from rollick.resolve.survey import survey
from rollick.spaces.observations import ObservationLayout
from rollick.spaces.options import SpaceOptions

ITEM = spaces.Box(0, 200, (2,))
GRAPH = spaces.Graph(spaces.Box(0, 1, (1,)), spaces.Discrete(2))


class Largest(gymnasium.Env):
    """One step. Picking an item pays its first number, scaled to 0..1; the second is noise."""

    def __init__(self, slots=6, padded=False, masked=True, waits=False):
        self.slots, self.padded, self.masked, self.waits = slots, padded, masked, waits
        table = spaces.Box(0, 200, (slots, 2))
        self.observation_space = table if padded else spaces.Sequence(ITEM, stack=True)
        self.action_space = spaces.Discrete(slots + waits)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        count = self.np_random.integers(1, self.slots + 1)
        self.items = np.float32(self.np_random.uniform(100, 200, (count, 2)))
        return self.shown()

    def shown(self):
        count, options = len(self.items), np.arange(self.slots + self.waits)
        info = {"action_mask": (options < count) | (options == self.slots)} if self.masked else {}
        return np.pad(self.items, ((0, self.padded * (self.slots - count)), (0, 0))), info

    def step(self, action):
        pay = 0.7 if action == self.slots else self.items[action, 0] / 100 - 1
        seen, info = self.shown()
        return seen, pay, True, False, info | {"regret": self.items[:, 0].max() / 100 - 1 - pay}


def listed(*firsts):
    return np.float32([[first, 150] for first in firsts]).reshape(-1, 2)


def test_items_become_rows_with_a_flag_their_numbers_and_their_categories():
    item = spaces.Dict(kind=spaces.Discrete(2, start=5), size=spaces.Box(0, 9, (1,)))
    given = {False: ({"kind": 6, "size": [3]}, {"kind": 5, "size": [0]})}
    given[True] = {"kind": [6, 5], "size": [[3], [0]]}
    for stack, value in given.items():
        space = spaces.Sequence(item, stack=stack)
        layout = ObservationLayout.of(space, SpaceOptions(most_items=3))
        assert layout.encode(value).lists[0].tolist() == [[1, 0, 1, 3], [1, 1, 0, 0], [0, 0, 0, 0]]
        assert (layout.batch_shape(value), layout.batch_shape((value,) * 3)) == ((), (3,))


@pytest.mark.parametrize(
    ("space", "value", "fault"),
    [
        (spaces.Sequence(ITEM), [[1, np.nan]], "holds NaN"),
        (spaces.Sequence(ITEM), np.ones((2, 3)), r"has shape (2, 3)"),
        (spaces.Sequence(ITEM), np.ones((4097, 2)), "the limit is 4,096"),
        (spaces.Sequence(ITEM), None, "is None"),
        (spaces.Sequence(spaces.Discrete(2)), (0, 2), "outside its space"),
        (GRAPH, GraphInstance(np.ones((2, 1)), [0], np.array([[0, 2]])), "there are 2"),
        (GRAPH, {"nodes": np.ones((2, 1))}, "give a GraphInstance"),
    ],
)
def test_a_list_that_is_not_of_its_space_is_named(space, value, fault):
    assert fault in ObservationLayout.of(space).fault(value)


def test_items_share_their_statistics_and_padding_is_left_out():
    stack = Frame(None, None, (), None, None, (jnp.float32([[[[1, 2], [1, 6], [0, 0]]]]),))
    read = Preprocessor(None, (), 1, None, (Moments.empty((1,)),)).including(
        stack, jnp.ones(1, bool)
    )
    assert np.array(read(stack).lists[0][0]) == approx(np.array([[1, -1], [1, 1], [0, 0]]))


def test_order_and_padding_change_nothing_in_a_graph_but_its_edges_do():
    layout = ObservationLayout.of(GRAPH, SpaceOptions(most_items=3))
    lists = tuple(each.spec for each in layout.lists)
    spec = Spec(0, (), Choices((3,), None, Pointing(0, 0, 3)), 1, lists=lists)
    torso = Torso.create(spec, Architecture((), "relu", "fan-in", False), jax.random.key(0))

    @jax.jit
    def encoded(frame):
        read = Preprocessor(None, (), 1)
        return torso(read(read.filled(frame)))

    def features(nodes, edges, links, rows=3):
        own = ObservationLayout.of(GRAPH, SpaceOptions(most_items=rows))
        graph = GraphInstance(np.float32(nodes)[:, None], np.array(edges), np.array(links))
        return jax.device_get(encoded(own.encode(graph, (1,))))

    first = features([0.1, 0.5, 0.9], [0, 1], [[0, 1], [1, 2]])
    turned = features([0.9, 0.1, 0.5], [1, 0], [[2, 0], [1, 2]], rows=7)
    assert turned.summary == approx(first.summary, abs=1e-6)
    assert turned.items[0, :3] == approx(first.items[0, [2, 0, 1]], abs=1e-6)
    reversed_edge = features([0.1, 0.5, 0.9], [0, 1], [[1, 0], [1, 2]])
    assert reversed_edge.summary != approx(first.summary, abs=1e-3)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({}, Pointing(0, 0, 6)),
        ({"padded": True, "waits": True}, Pointing(0, 0, 6)),
        pytest.param({"waits": True}, Pointing(0, 0, 6), marks=slow),
    ],
)
def test_a_survey_sees_that_the_legal_moves_follow_the_items(arguments, expected):
    assert survey(request_for("auto", Largest, env_args=arguments).draft).spec.pointing == expected


def test_a_board_whose_empty_rows_are_the_legal_ones_is_no_table():
    class Board(Largest):
        def shown(self):
            seen, info = super().shown()
            return seen, {"action_mask": ~info["action_mask"] | (np.arange(6) == 5)}

        def step(self, action):
            return super().step(0)

    assert not survey(request_for("auto", Board, env_args={"padded": True}).draft).spec.lists


@pytest.mark.parametrize(
    ("algorithm", "settings", "message"),
    [
        ("iqn", {}, r"iqn cannot point at an item \(--pointer\). Use dqn"),
        ("ppo", {"pointer": "actoin"}, "Did you mean action"),
        ("ppo", {"pointer": "action", "most_items": 7}, "room for 7 items, and action has 6"),
        ("ppo", {"tables": "queue"}, "no leaf of the observation. It has: observation"),
        ("ppo", {"most_items": 5000}, "at most 4,096"),
    ],
)
def test_settings_that_do_not_fit_the_lists_are_refused(algorithm, settings, message):
    with pytest.raises(rollick.Refused, match=message):
        train(algorithm, Largest, **settings)
    assert not Path("runs").exists()


def test_a_pointer_with_no_mask_must_be_named():
    with pytest.raises(RunFailed, match="say which with --pointer"):
        train("ppo", Largest, env_args={"masked": False})
    assert not check(Largest).faults


@pytest.mark.parametrize("algorithm", cases(["ppo", "dqn", "qrdqn"], []))
def test_a_pointer_learned_on_short_lists_acts_on_long_ones_and_exports(algorithm):
    own = {"dqn": {"dueling": True}, "qrdqn": {"quantiles": 5}}.get(algorithm, {})
    settings = {"steps": 2000, "item_size": 16, "pointer": "action", **own}
    policy = train(algorithm, Largest, env_args={"masked": False}, **settings).policy
    for arguments in ({"slots": 6}, {"slots": 30}):
        assert rollick.evaluate(policy, Largest, 30, env_args=arguments).means()["regret"] < 0.06
    long = listed(*[120] * 70, 190, 110)
    assert policy(long) == 70 and policy((listed(110, 180), long)).tolist() == [1, 70]
    assert policy(listed(110, 190, 150), mask=[1, 0, 1]) == 2
    assert policy.probabilities(listed(110, 190))[2:].tolist() == [0] * 4
    rollick.export_onnx(policy, "policy.onnx", most_items=72)
    feed = {"observation": np.stack([long, long]), "length": np.array([72, 1])}
    assert onnxruntime.InferenceSession("policy.onnx").run(None, feed)[0].tolist() == [70, 0]


@slow
def test_an_option_after_the_rows_of_a_table_keeps_its_meaning_in_a_longer_one():
    arguments = {"padded": True, "waits": True}
    policy = train("ppo", Largest, env_args=arguments, tables="observation", item_size=16).policy
    mask = np.ones(7, bool)
    assert policy(listed(110, 120, 0, 0, 0, 0), mask=mask) == 6
    assert policy(listed(110, 195, 0, 0, 0, 0), mask=mask) == 1
    assert policy(listed(*[110] * 5, 0, 0, 0), mask=np.ones(9, bool)) == 8
    rollick.export_onnx(policy, "policy.onnx")
    feed = {"observation": listed(110, 195, 120, 120, 120, 120)[None], "action_mask": mask[None]}
    assert onnxruntime.InferenceSession("policy.onnx").run(None, feed)[0].tolist() == [1]


class Neighbour(gymnasium.Env):
    """One step. The marked node has an edge to one other, which is the one to pick."""

    observation_space, action_space = spaces.Graph(spaces.Discrete(2), None), spaces.Discrete(5)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        order = self.np_random.permutation(self.np_random.integers(4, 6))
        self.right, marks = order[1], np.int64(np.arange(len(order)) == order[0])
        self.graph = GraphInstance(marks, None, order[:4].reshape(2, 2))
        return self.graph, {}

    def step(self, action):
        return self.graph, float(action == self.right), True, False, {}


@slow
def test_messages_along_edges_find_a_neighbour():
    policy = train("ppo", Neighbour, pointer="action", item_size=16, steps=2000).policy
    assert rollick.evaluate(policy, Neighbour, 30).mean_return == 1
    marks, links = np.int64(np.arange(9) == 3), np.array([[0, 1], [3, 7]])
    assert policy(GraphInstance(marks, None, links)) == 7
    rollick.export_onnx(policy, "policy.onnx", most_items=9)
    model = onnxruntime.InferenceSession("policy.onnx")
    rows = next(x.shape[1] for x in model.get_inputs() if x.name == "edge_links")
    feed = {"observation.nodes": marks, "length.nodes": np.array(9), "length.edges": np.array(2)}
    feed["edge_links"] = np.pad(links, ((0, rows - 2), (0, 0)))
    assert model.run(None, {k: x[None] for k, x in feed.items()})[0].tolist() == [7]


class Everything(Largest):
    """Pick the largest item, and set a dial that pays what it is set to and costs its square."""

    def __init__(self):
        super().__init__()
        self.observation_space = spaces.Dict(
            action_mask=spaces.MultiBinary(6), clock=ITEM, queue=spaces.Sequence(ITEM)
        )
        self.action_space = spaces.Dict(dial=spaces.Box(0, 1, (1,)), job=spaces.Discrete(6))

    def shown(self):
        seen, info = super().shown()
        return info | {"clock": np.float32([1, 2]), "queue": tuple(seen)}, {}

    def step(self, action):
        seen, pay, *ends, info = super().step(action["job"])
        return seen, pay + action["dial"][0], *ends, info | {"cost": action["dial"][0] ** 2}


@slow
@pytest.mark.parametrize(("algorithm", "memory"), [("sac", None), ("ppo", "gru")])
def test_a_pointer_a_dial_and_a_limit_combine_with_resume_and_export(algorithm, memory):
    steps = 3000 if algorithm == "sac" else 6000
    settings = {"limit": "cost=0.25", "item_size": 16, "memory": memory, "steps": steps}
    settings |= {"learning_rate": f"linear 5e-3 1e-4 {steps}", "log_every": 500}
    settings["checkpoint_every"] = steps - 1000

    def crash(line):
        if line["step"] == steps - 500:
            shutil.copytree("whole", "broken")

    policy = train(algorithm, Everything, out="whole", callback=crash, **settings).policy
    assert rollick.resume("broken", quiet=True).exact and same_weights("whole", "broken")
    result = rollick.evaluate(policy, Everything, 50)
    assert result.means()["regret"] < 0.06 and result.costs["cost"] == approx(0.25, abs=0.1)
    queue, mask = listed(110, 190, 150, 0, 0, 0), np.arange(6) < 3
    action = policy({"action_mask": mask, "clock": [1, 2], "queue": tuple(queue[:3])})
    rollick.export_onnx(policy, "policy.onnx")
    model = onnxruntime.InferenceSession("policy.onnx")
    feed = {x.name: np.zeros(x.shape[1:], np.float32) for x in model.get_inputs()}
    feed |= {"observation.queue": queue, "length.queue": np.array(3), "action_mask": mask}
    feed["observation.clock"] = np.float32([1, 2])
    dial, job = model.run(["action.dial", "action.job"], {k: x[None] for k, x in feed.items()})
    assert job[0] == action["job"] == 1 and dial[0] == approx(action["dial"], abs=1e-4)


class Count(gymnasium.Env):
    """One step. The dial is to show a tenth of the number of items."""

    observation_space, action_space = spaces.Sequence(spaces.Discrete(2)), spaces.Box(0, 1, (1,))

    def __init__(self, most=5):
        self.most = most

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.items = (1,) * self.np_random.integers(self.most + 1)
        return self.items, {}

    def step(self, action):
        return self.items, -abs(action[0] - len(self.items) / 10), True, False, {}


@slow
def test_a_list_may_be_empty_and_in_play_longer_than_training_had_room_for():
    policy = train("sac", Count, item_size=16, steps=2000, workers=1).policy
    assert policy(((), (1,) * 4))[:, 0] == approx([0, 0.4], abs=0.08)
    assert len(rollick.evaluate(policy, Count, 8, env_args={"most": 100}, num_envs=4).returns) == 8


@slow
def test_each_agent_of_a_compiled_team_reads_its_tables_in_any_order():
    arguments = {"N": 3, "rows": True}
    settings = {"tables": ["landmarks", "others"], "num_envs": 4, "item_size": 8, "steps": 512}
    run = train("mappo", "rollick/Spread-v0", env_args=arguments, eval_every=512, **settings)
    seen = rollick.make("rollick/Spread-v0", arguments).reset(seed=0)[0]
    alone, own = rollick.load(run.path, agent="agent_1"), seen["agent_1"]
    turned = own | {"landmarks": own["landmarks"][::-1]}
    assert alone.probabilities(turned) == approx(alone.probabilities(own), abs=1e-6)
    moved = own | {"landmarks": own["landmarks"] + 1}
    assert alone.probabilities(moved) != approx(alone.probabilities(own), abs=1e-6)
    assert run.policy({"agent_1": own}) == {"agent_1": alone(own)}
    rollick.export_onnx(run.policy, "policy.onnx")
    feed = {f"observation.{x}.{k}": v[None] for x, parts in seen.items() for k, v in parts.items()}
    actions = onnxruntime.InferenceSession("policy.onnx").run(None, feed)
    assert np.ravel(actions).tolist() == list(run.policy(seen).values())
