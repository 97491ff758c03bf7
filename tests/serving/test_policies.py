"""Every kind of policy is served, remembers each episode, is swapped, and learns from its log."""

import copy
import itertools
import json
import shutil
import threading
import time
from pathlib import Path

import combined_probes
import gymnasium
import jax
import numpy as np
import probes
import pytest
from gymnasium import spaces
from helpers import cases, slow, train
from pytest import approx
from servers import MODEL, Client, serving

import rollick
from rollick.datasets import reading
from rollick.envs.options import EnvOptions
from rollick.policy.export.inputs import inputs_of, name_for
from rollick.policy.policy import contents_of
from rollick.serving.rebuilt import action_space_of
from rollick.spaces.logged import LoggedChoices
from rollick.spaces.selection import choose_agent_layout

FIXTURES = Path(__file__).parents[1] / "fixtures"
REMEMBERS, PLAIN = FIXTURES / "release/runs/ppo-gru", FIXTURES / "format-1/ppo"
SEEN = np.random.default_rng(0).normal(scale=0.05, size=(40, 4)).astype(np.float32)


def by_name(stem, value):
    pairs = jax.tree.leaves_with_path(value)
    keys = ([jax.tree_util.keystr((key,), simple=True) for key in path] for path, _ in pairs)
    return {name_for(stem, path): x for path, (_, x) in zip(keys, pairs, strict=True)}


class Sampled(gymnasium.Env):
    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space = observation_space, action_space
        observation_space.seed(0)

    def reset(self, *, seed=None, options=None):
        return self.observation_space.sample(), {}

    def step(self, action):
        assert action in self.action_space
        return self.observation_space.sample(), 1.0, False, False, {}


def stored(name, env):
    return lambda: (FIXTURES / name, rollick.make(env))


def new(algorithm, make, **settings):
    return lambda: (train(algorithm, make, steps=1, **settings).path, make())


def box(*shape):
    return spaces.Box(-1, 1, shape)


NESTED = spaces.Dict(arm=spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiBinary(2)]))
GEARS = spaces.Dict(gear=spaces.Discrete(3, start=-1), lights=spaces.MultiDiscrete([2, 3]))
IMAGE = spaces.Box(0, 255, (3, 8, 8), np.uint8)
KINDS = {
    "discrete": stored("format-1/ppo", "CartPole-v1"),
    "continuous": stored("format-1/sac", "Pendulum-v1"),
    "memory": stored("release/runs/ppo-gru", "CartPole-v1"),
    "a team": stored("format-1/maddpg", "rollick/Tennis-v0"),
    "a team with memory": stored("release/runs/mappo-gru", "rollick/Spread-v0"),
    "parameterised": stored("format-1/mpdqn", "rollick/Platform-v0"),
    "from a table": stored("format-2/rebrac", "Pendulum-v1"),
    "a mask": new("dqn", probes.LegalMoves),
    "an observed mask": new("dqn", lambda: probes.LegalMoves("leaf")),
    "nested": new("dqn", lambda: Sampled(NESTED, GEARS)),
    "stacked images": new("ppo", lambda: Sampled(IMAGE, box(2)), frame_stack=2),
    "whole amounts": new("sac", lambda: Sampled(box(2), spaces.Box(0, 50, (1,), int))),
    "mixed": new("ppo", lambda: combined_probes.Task("mixed")),
    "a list": new("ppo", lambda: combined_probes.Task(lists=True)),
    "a pointer": new("ppo", lambda: combined_probes.Task(lists=True), pointer="action"),
    "past actions": new("ppo", lambda: Sampled(box(2), box(1)), past_actions=True),
    "a limit on change": new("ppo", lambda: Sampled(box(2), box(1)), max_change=0.1),
}


def play(client, env, steps, check=lambda *_: None):
    """Play through the server, and send each outcome."""
    is_team, starts = hasattr(env, "possible_agents"), True
    for step in range(steps):
        if starts:
            seen, info = env.reset(seed=step)
        mask = {name: info[name] for name in ["action_mask"] if name in info}
        inputs = by_name("observation", seen) | mask
        answer = client.infer(inputs, sequence_id="play", sequence_start=starts)
        spaced = {x: env.action_space(x) for x in seen} if is_team else env.action_space
        example = (spaces.Dict(spaced) if is_team else spaced).sample()
        names, leaves = by_name("action", example), jax.tree.leaves(example)
        values = [np.array(answer[k], x.dtype)[()] for k, x in zip(names, leaves, strict=True)]
        action = jax.tree.structure(example).unflatten(values)
        check(starts, seen, mask.get("action_mask"), answer)
        seen, reward, *ends, info = env.step(action)
        terminated, truncated = (all(x.values()) if is_team else bool(x) for x in ends)
        reward, truncated = jax.tree.map(float, reward), truncated or step % 10 == 9
        client.outcome(answer["id"], reward, terminated=terminated, truncated=truncated)
        starts = terminated or truncated


@pytest.mark.parametrize("kind", cases(KINDS, ["discrete", "continuous", "memory", "a team"]))
def test_a_server_answers_as_the_policy_does_under_the_names_of_its_onnx_model(kind):
    path, env = KINDS[kind]()
    policy = rollick.load(path)

    def check(starts, seen, mask, answer):
        if starts:
            policy.reset()
        for name, value in by_name("action", policy(seen, mask=mask)).items():
            assert answer[name] == approx(value, 1e-6, 1e-6)

    with serving(path, "--log", "decisions") as client:
        assert {x["name"] for x in client.send(MODEL)[1]["inputs"]} == inputs_of(policy).keys()
        play(client, env, 15, check)
    assert reading.read("decisions", None).steps == 15


@slow
@pytest.mark.parametrize("kind", KINDS)
def test_any_run_goes_on_from_its_own_log_and_can_take_its_own_place(kind):
    path, env = KINDS[kind]()
    shutil.copy(path / "policy.safetensors", "live.safetensors")
    with serving("live.safetensors", "--log", "decisions", "--explore", 0.3) as client:
        play(client, env, 40)
        going_on = {"data": "decisions", "init_from": path, "out": "next", "hidden": 8, "steps": 10}
        if kind == "a pointer":
            with pytest.raises(rollick.Refused, match="Give an environment too"):
                rollick.train(**going_on)
            going_on |= {"algorithm": "ppo", "env": env, "pointer": "action", "eval_every": 0}
        rollick.train(**going_on, batch_size=8)
        before = client.send(MODEL)[1]["versions"]
        shutil.copy("next/policy.safetensors", "live.safetensors")
        status, answer = client.send("/v2/repository/models/policy/load", {})
        assert status == 200 and [answer["version"]] != before, answer
        play(client, env, 10)
    log = reading.read("decisions", None)
    old, new = (contents_of(rollick.load(x)).model for x in (path, "next"))
    assert (old.remembers, old.preprocessor.actuator) == (new.remembers, new.preprocessor.actuator)
    assert log.steps == 50 and np.isfinite(log.probabilities).all()
    assert len(rollick.evaluate(rollick.load("next"), env, episodes=1, max_steps=5).returns) == 1


@slow
def test_exploring_keeps_near_the_base_and_within_the_limit_on_change():
    Path("rules.py").write_text("def first(observation):\n    return observation[:1]\n")
    settings = {"base": "rules.py:first", "correction": 0.1, "max_change": 0.1, "steps": 1}
    run = train("ppo", lambda: Sampled(box(2), box(1)), **settings)
    with serving(run.path, "--explore", 1, "--log", "decisions", "--seed", 0) as client:
        answers = [
            client.infer([0.5, 0], sequence_id=1, sequence_start=not step) for step in range(200)
        ]
        for answer in answers:
            client.outcome(answer["id"], 1, **{"action": [-0.5]} if answer is answers[-1] else {})
        # It moves on from what was really done.
        assert client.infer([0.5, 0], sequence_id=1)["action"] == approx([-0.3])
    actions = np.ravel([answer["action"] for answer in answers])
    assert (actions.min(), actions.max()) == approx((0.3, 0.7), abs=0.02)
    assert 0.19 < np.abs(np.diff(actions)).max() < 0.2 + 1e-6
    following = rollick.train(data="decisions", init_from=run.path, hidden=8, steps=10)
    assert contents_of(rollick.load(following.path)).model.preprocessor.actuator.reach == (0.2,)


@slow
def test_a_log_of_long_lists_and_graphs_is_learned():
    space = spaces.Dict(jobs=spaces.Sequence(box(1)), map=spaces.Graph(box(2), None))
    Path("task.py").write_text(
        "from gymnasium.spaces import *\n"
        "class Task:\n"
        "    box = Box(-1, 1, (2,))\n"
        "    observation_space = Dict(jobs=Sequence(Box(-1, 1, (1,))), map=Graph(box, None))\n"
        "    action_space = Discrete(2)\n"
    )
    with serving("random", "--env", "task.py:Task", "--log", "decisions") as client:
        for count in (0, 3, 70, 1):
            inputs = {"observation.jobs": np.ones((count, 1)), "edge_links.map": [[0, 1]]}
            inputs["observation.map.nodes"] = SEEN[:2, :2]
            client.outcome(client.infer(inputs, sequence_id=1)["id"], count)
    policy = rollick.train(data="decisions", hidden=8, batch_size=8, steps=10).policy
    assert policy(space.sample()) in (0, 1)


@slow
def test_a_graph_and_a_one_of_travel_as_tensors():
    graph = spaces.Graph(box(2), spaces.Discrete(3))
    actions = spaces.OneOf([spaces.Box(0, 1, (2,)), spaces.Box(5, 9, (1,))])
    run, seen = train("mpdqn", lambda: Sampled(graph, actions), steps=1), graph.sample(num_nodes=3)
    parts = {"observation.nodes": seen.nodes, "observation.edges": seen.edges}
    padded = {"observation.nodes": np.vstack([seen.nodes] * 2), "length.nodes": 3}
    choice, parameters = run.policy(seen)
    with serving(run.path, "--log", "decisions") as client:
        for inputs in (parts, parts | padded):
            answer = client.infer(inputs | {"edge_links": seen.edge_links})
            assert answer["action.0"] == choice
            assert answer[f"action.1.{choice}"] == approx(parameters)
            client.outcome(answer["id"], 1)
    log = reading.read("decisions", None)
    assert (log.observations[0].nodes == seen.nodes).all() and log.actions[0] in actions


@pytest.mark.parametrize(
    "space",
    [
        GEARS,
        spaces.MultiBinary([2, 2]),
        spaces.Tuple([spaces.Box(0, 9, (1,), int), box(2, 2)]),
        LoggedChoices([[4.5, 9.25]]),
    ],
)
def test_an_action_space_is_rebuilt_from_its_layout(space):
    layout = choose_agent_layout(space, ["choices", "continuous"], EnvOptions())
    assert action_space_of(layout) == space


def answers_of(policy, rows):
    own = copy.copy(policy)
    own.reset()
    return [own(row) for row in rows]


def test_episodes_are_remembered_apart_and_a_request_sent_again_counts_once():
    policy, got = rollick.load(REMEMBERS), {"a": [], "b": []}
    with serving(REMEMBERS, "--log", "decisions") as client:
        for step, name in itertools.product(range(20), got):
            seen = SEEN[step + 20 * (name == "b")]
            for _ in range(2):
                parameters = {"sequence_id": name, "sequence_start": not step}
                answer = client.infer(seen, f"{name}{step}", **parameters)
            got[name].append(answer["action"])
        assert "sequence_id" in client.try_infer(SEEN[0])[1]["error"]
    assert got == {"a": answers_of(policy, SEEN[:20]), "b": answers_of(policy, SEEN[20:])}
    assert got["a"] != [answers_of(policy, [row])[0] for row in SEEN[:20]]
    assert Path("decisions/decisions-000001.jsonl").read_text().count('{"id":') == 40


def test_an_episode_is_forgotten_when_it_ends_or_is_crowded_out():
    def is_known(name):
        status, answer = client.try_infer(SEEN[0], sequence_id=name)
        assert status == 200 or "is not remembered" in answer["error"]
        return status == 200

    with serving(REMEMBERS, "--log", "decisions", "--max-episodes", 2) as client:
        for name in "abc":
            client.infer(SEEN[0], f"first of {name}", sequence_id=name, sequence_start=True)
        assert list(map(is_known, "abc")) == [False, True, True]
        # This outcome is late, and the episode of that name has gone on since.
        client.outcome("first of b", 0, terminated=True)
        client.outcome(client.infer(SEEN[0], sequence_id="c")["id"], 0, terminated=True)
        assert list(map(is_known, "bc")) == [True, False]
        client.infer(SEEN[0], sequence_id="b", sequence_end=True)
        assert not is_known("b")


def test_a_silent_episode_is_forgotten(monkeypatch):
    monkeypatch.setattr("rollick.serving.app.UPKEEP_SECONDS", 0.001)
    with serving(REMEMBERS, "--idle-seconds", 0.01) as client:
        client.infer(SEEN[0], sequence_id=1, sequence_start=True)
        for pause in (0.05, 0.5, 5):
            time.sleep(pause)
            if client.try_infer(SEEN[0], sequence_id=1)[0] == 400:
                return
    pytest.fail("it is still remembered")


def test_a_new_policy_is_swapped_in_whole_and_a_bad_one_never(monkeypatch):
    monkeypatch.setattr("rollick.serving.app.UPKEEP_SECONDS", 0.01)
    shutil.copy(REMEMBERS / "policy.safetensors", live := "live.safetensors")
    answers, load = [], "/v2/repository/models/policy/load"

    def ask_until_it_changes():
        other = Client(client.port)
        while len({x["version"] for x in answers}) < 2 and len(answers) < 10**5:
            answers.append(other.infer(SEEN[0], sequence_id="new", sequence_start=True))
            time.sleep(0.002)

    with serving(live, "--log", "decisions") as client:
        old = client.infer(SEEN[0], sequence_id="old", sequence_start=True)["version"]
        for content, reason in [
            (b"half a file", "cut short"),
            ((FIXTURES / "format-1/sac/policy.safetensors").read_bytes(), "other inputs"),
        ]:
            Path(live).write_bytes(content)
            status, answer = client.send(load, {})
            assert status == 400 and reason in answer["error"]
        answers.append(client.infer(SEEN[0], sequence_id="new", sequence_start=True))
        (asking := threading.Thread(target=ask_until_it_changes)).start()
        shutil.copy(PLAIN / "policy.safetensors", live)
        asking.join()
        assert answers[0]["version"] == old != answers[-1]["version"]
        # An episode that the old policy remembers ends with it.
        assert client.infer(SEEN[1], sequence_id="old")["version"] == old
        actions = [client.infer(row)["action"] for row in SEEN]
    assert actions == answers_of(rollick.load(PLAIN), SEEN)
    parts = [path.read_text().splitlines() for path in sorted(Path("decisions").glob("*.jsonl"))]
    assert [json.loads(lines[0])["version"] for lines in parts] == [old, answers[-1]["version"]]
    assert sum(map(len, parts)) == 2 + 2 + len(answers) + len(SEEN)
