"""Exported C, compiled strictly, against the policies that it came from."""

import ctypes
import dataclasses
import itertools
import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from helpers import cases, slow
from pytest import approx
from test_export import (
    NESTED,
    STORED,
    assert_same,
    exported,
    layers,
    samples,
    untrained,
    with_parts,
    with_weights_times,
)

import rollick
from rollick.agents import ALGORITHMS
from rollick.cli import main
from rollick.policy.export import c_operations, c_source, onnx_model
from rollick.policy.export.c_loops import Program, array
from rollick.policy.export.inputs import inputs_of, nest_observation
from rollick.policy.graph import trace

# CC may name another compiler, or add flags.
CC = shlex.split(os.environ.get("CC", "gcc"))
pytestmark = pytest.mark.skipif(not shutil.which(CC[0]), reason="needs a C compiler")
WARNINGS = ["-pedantic", "-Wall", "-Wextra", "-Wconversion", "-Wdouble-promotion", "-Werror"]
FIXTURES = STORED.parent
SELF_TEST = '#include "policy.h"\nint main(void) { return policy_self_test(); }\n'


def build(*words, compiler=(*CC, "-std=c99")):
    done = subprocess.run([*compiler, "-O2", *WARNINGS, *words, "-lm"], capture_output=True)
    assert done.returncode == 0 and not done.stderr, done.stderr.decode()


def library(source):
    """Each has a name of its own, since a process keeps a library once it has loaded it."""
    name = Path(f"{len(list(Path().glob('*.so')))}.so").absolute()
    build("-shared", "-fPIC", source, "-o", name)
    return ctypes.CDLL(name)


class Compiled:
    def __init__(self, policy, **options):
        rollick.export_c(policy, "policy.c", **options)
        self.header, self.library = Path("policy.h").read_text("utf-8"), library("policy.c")
        self.sizes = {k: int(x) for k, x in re.findall(r"POLICY_(\w+)_SIZE (\d+)", self.header)}
        self.action, self.state = (np.zeros(self.sizes[x], "f") for x in ("ACTION", "STATE"))
        assert self.library.policy_self_test() == 0

    def status(self, *parts):
        observation = np.hstack([np.ravel(x) for x in parts], dtype="f")
        assert len(observation) == self.sizes["OBSERVATION"]
        return self.library.policy_act(observation.ctypes, self.action.ctypes, self.state.ctypes)

    def __call__(self, *parts):
        assert self.status(*parts) == 0
        return self.action.copy()


def in_order(tree):
    parts = tree.values() if isinstance(tree, dict) else tree if isinstance(tree, tuple) else None
    return np.ravel(tree) if parts is None else np.hstack([in_order(x) for x in parts])


def ranges(policy):
    layouts = getattr(policy._actions, "members", [policy._actions])
    leaves = [leaf for layout in layouts for leaf in layout.leaves]
    return np.hstack([np.subtract(leaf.high, leaf.low) for leaf in leaves])


def draw(form, name, random):
    """Masks are random too, and some allow no move."""
    if form.span or "action_mask" in name:
        return random.integers(*(form.span or [2]), size=form.shape)
    return random.normal(size=form.shape).astype("f")


def play(policy, episodes):
    actions = []
    for episode in episodes:
        policy.reset()
        actions += [in_order(policy(nest_observation(policy._observations, x))) for x in episode]
    return np.array(actions)


def with_noise(policy, random):
    def shake(x):
        return x + np.float32(random.normal(size=x.shape) / len(x) ** 0.5) if x.ndim > 1 else x

    model = policy._contents.model
    networks = jax.tree.map(shake, model.policy_networks)
    return with_parts(policy, model=dataclasses.replace(model, policy_networks=networks))


def assert_plays_alike(policy, steps=50):
    random, forms, spans = np.random.default_rng(1), inputs_of(policy), ranges(policy)
    seen = [{k: draw(x, k, random) for k, x in forms.items()} for _ in range(2 * steps)]
    episodes = seen[:steps], seen[steps:]
    # A run of a few steps may have one action for everything, which would prove little.
    for each in itertools.chain([policy], (with_noise(policy, random) for _ in range(50))):
        if ((expected := play(each, episodes)).std(0) > 0.02 * spans).any():
            break
    else:
        pytest.fail("Its actions do not follow what it sees.")
    compiled, actions = Compiled(each), []
    for episode in episodes:
        compiled.state[:] = 0
        actions += [compiled(*x.values()) for x in episode]
    assert (abs(actions - expected) <= 1e-4 * spans).all()


def stored(algorithm):
    return rollick.load(min(FIXTURES.glob(f"format-*/{algorithm}")))


@pytest.mark.filterwarnings("ignore:The action mask allows no move")
@pytest.mark.parametrize("algorithm", cases(ALGORITHMS, ["ppo", "sac", "mpdqn"]))
def test_every_algorithm_gives_its_policys_actions(algorithm):
    assert_plays_alike(stored(algorithm))


RUNS = {
    "release": ["ppo-gru", "dqn-lstm", "mappo-gru", "dqn-images-prioritised", "ppo-parameterised"],
    "features": ["mixed-actions", "self-play"],
}
RUN_FOLDERS = {name: FIXTURES / kind / "runs" / name for kind in RUNS for name in RUNS[kind]}


@pytest.mark.filterwarnings("ignore:The action mask allows no move")
@pytest.mark.parametrize("run", cases(RUN_FOLDERS, ["mappo-gru", "dqn-images-prioritised"]))
def test_memory_teams_images_and_mixed_actions_are_inside(run):
    assert_plays_alike(rollick.load(RUN_FOLDERS[run], last=True))


IMAGE = spaces.Box(0, 255, (3, 40, 40), np.uint8)
GEARS = spaces.Dict(
    [("lights", spaces.MultiDiscrete([2, 3])), ("gear", spaces.Discrete(3, start=-1))]
)
CASES = {
    "stacked-and-held": (
        spaces.Box(-1, 1, (3,)),
        None,
        "ppo",
        {"frame_stack": 3, "action_repeat": 2},
    ),
    "own-network": (spaces.Box(0, 255, (8, 10, 3), np.uint8), None, "ppo", {"network": layers}),
    "nested": (NESTED, GEARS, "dqn", {}),
    "convolutions": (IMAGE, None, "sac", {"frame_stack": 2, "motion_gain": 4}),
}


@slow
@pytest.mark.parametrize("case", CASES)
def test_a_policy_that_follows_what_it_sees_is_followed_by_its_c(case):
    *arguments, settings = CASES[case]
    assert_plays_alike(untrained(*arguments, **settings), steps=20)


def assert_both_follow(policy, base=None):
    """Give both exports two episodes, and return the actions. ONNX plays the two side by side."""
    compiled, model, spans = Compiled(policy), exported(policy), ranges(policy)
    episodes = samples(SENSORS, 60).reshape(2, 30, -1)
    state, actions = np.zeros((2, compiled.sizes["STATE"]), "f"), []
    states = state.copy()
    for seen in episodes.swapaxes(0, 1):
        feed = {"observation": seen} | ({"base": np.array([*map(base, seen)])} if base else {})
        answer, expected = model(feed | {"state": state}), policy(seen)
        assert_same(answer, expected, spans.max())
        state = answer["next_state"]
        for row, compiled.state in enumerate(states):
            action = compiled(*(x[row] for x in feed.values()))
            own = in_order(jax.tree.map(lambda x: x[row], expected))  # noqa: B023
            assert (abs(action - own) <= 1e-4 * spans).all()
        actions.append(action)
    return np.array(actions), episodes[-1]


SENSORS = spaces.Box(-1, 1, (3,))
DIAL_AND_GEAR = spaces.Dict(dial=spaces.Box(-3, 5, (1,)), gear=spaces.Discrete(11))


@slow
def test_both_exports_show_a_policy_its_past_actions():
    policy = untrained(SENSORS, past_actions=True, frame_stack=2)
    actions, seen = assert_both_follow(policy)
    # The same frames, but for the actions that led to them.
    policy.reset()
    assert [policy(x) for x in seen[-2:]][-1] != approx(actions[-1], abs=1e-4)


@slow
@pytest.mark.parametrize(
    ("actions", "algorithm", "most"),
    [(DIAL_AND_GEAR, "ppo", [0.8, 1]), (spaces.Box(0, 20, (1,), int), "sac", [2])],
)
def test_both_exports_keep_a_limit_on_change(actions, algorithm, most):
    policy = untrained(SENSORS, actions, algorithm, max_change=0.1, ordered="all")
    taken, _ = assert_both_follow(with_weights_times(4, policy))
    assert abs(np.diff(taken, axis=0)).max(0) == approx(most, abs=1e-5)


def steer(observation):
    return 3 * observation[:2]


@slow
def test_both_exports_correct_a_bases_action_that_they_are_given():
    policy = with_noise(untrained(SENSORS, base=steer, correction=0.05), np.random.default_rng(0))
    taken, seen = assert_both_follow(policy, steer)
    assert 0.1 < abs(taken - 3 * seen[:, :2]).max() <= 0.05 * 8 + 1e-5
    compiled = Compiled(policy)
    assert compiled.sizes["BASE"] == 2 and compiled.status(seen[0], [0, np.nan]) == 1


@slow
def test_a_graph_is_pointed_into_and_a_link_to_no_node_is_refused():
    space = spaces.Graph(spaces.Box(-1, 1, (2,)), spaces.Discrete(3, start=1))
    graph = spaces.GraphInstance(np.ones((2, 2), "f"), np.ones(1, int), np.array([[0, 1]]))
    space.sample = lambda: graph
    policy = untrained(space, spaces.Discrete(6), pointer="action", item_size=8, most_items=6)
    compiled, random, actions = Compiled(policy), np.random.default_rng(0), set()
    for _ in range(20):
        nodes, edges = random.normal(size=(6, 2)), random.integers(1, 4, 6) * (np.arange(6) < 3)
        links = random.integers(5, size=(6, 2))
        (action,) = compiled(nodes, 5, edges, 3, links)
        assert action == policy(spaces.GraphInstance(nodes[:5], edges[:3], links[:3]))
        actions.add(action)
    assert len(actions) > 2 and compiled.status(nodes, 5, edges, 3, 0 * links + 5) == 2


@slow
def test_a_one_of_gives_its_choice_and_then_every_choices_parameters():
    space = spaces.Box(-1, 1, (3,))
    policy = untrained(space, spaces.OneOf([spaces.Box(0, 1, (2,)), spaces.Box(5, 9, (1,))]))
    compiled = Compiled(policy)
    for seen in samples(space, 20):
        (choice, parameters), action = policy(seen), compiled(seen)
        assert action[0] == choice
        assert (action[1:3], action[3:])[choice] == approx(parameters, abs=1e-4)


@slow
def test_a_list_is_its_rows_and_its_length_and_padding_is_not_read():
    policy = rollick.load(FIXTURES / "features/runs/lists", last=True)
    compiled, rows = Compiled(policy, most_items=5), np.full((5, 2), np.nan, "f")
    for length, row in enumerate(np.random.default_rng(0).normal(size=(5, 2)), 1):
        assert compiled.status(rows, length) == 1
        rows[length - 1] = row
        assert compiled(rows, length) == policy(tuple(rows[:length]))
    assert [compiled.status(rows, length) for length in (6, -1, 2.5)] == [2, 2, 2]


def test_a_mask_follows_the_observation_and_no_illegal_move_comes_out():
    policy = stored("dqn")
    compiled, seen = Compiled(policy, mask=True), np.ones(policy._observations.numbers)
    masks = np.eye(compiled.sizes["MASK"])
    assert [compiled(seen, mask)[0] for mask in masks] == list(range(len(masks)))
    assert compiled.status(seen, masks[0] * np.nan) == 1


@slow
def test_a_teams_masks_lie_end_to_end():
    compiled = Compiled(rollick.load(RUN_FOLDERS["mappo-gru"], last=True), mask=True)
    for moves in ([0, 2, 4], [3, 1, 0]):
        assert compiled(np.ones(3 * 18), np.eye(5)[moves]).tolist() == moves


def test_the_manuals_program_runs():
    page = (FIXTURES.parents[1] / "docs/export.md").read_text("utf-8")
    Path("main.c").write_text(page.split('```c title="main.c"')[1].split("```")[0])
    rollick.export_c(stored("sac"), "policy.c")
    build("main.c", "policy.c")
    assert subprocess.run("./a.out").returncode == 0


def test_what_is_not_finite_leaves_the_action_and_the_state_alone():
    compiled = Compiled(rollick.load(RUN_FOLDERS["dqn-lstm"], last=True))
    compiled(np.ones(4))
    compiled.action[:], state = 7, compiled.state.copy()
    for place, value in itertools.product(range(4), (np.nan, np.inf, -np.inf)):
        assert compiled.status(np.where(np.arange(4) == place, value, 0)) == 1
    assert compiled.action == 7 and (compiled.state == state).all()
    compiled.state[-1] = np.nan
    assert compiled.status(np.ones(4)) == 1 and compiled.action == 7


def test_an_overflow_in_the_network_is_not_hidden_by_argmax():
    policy = with_weights_times(1e6, stored("dqn"))
    # The normaliser would clip what it sees.
    raw = dataclasses.replace(policy._contents.model.preprocessor, moments=None)
    model = dataclasses.replace(policy._contents.model, preprocessor=raw)
    compiled = Compiled(with_parts(policy, model=model))
    compiled.action[:] = 7
    assert compiled.status(np.full(4, 3e38)) == 3 and compiled.action == 7


def test_two_policies_link_into_one_cpp_program():
    if not shutil.which("g++"):
        pytest.skip("needs a C++ compiler")
    for name, algorithm in (("left", "ppo"), ("right_arm", "sac")):
        assert main(["export", str(STORED / algorithm), "--c", f"{name}.c", "--c-name", name]) == 0
    Path("main.cpp").write_text("""
#include "left.h"
#include "right_arm.h"
int main() {
    float seen[LEFT_OBSERVATION_SIZE] = {0}, action[LEFT_ACTION_SIZE], work[LEFT_WORK_SIZE];
    return left_act_in(seen, action, nullptr, work) + left_self_test() + right_arm_self_test();
}
""")
    build("-c", "left.c")
    # Some tools build every file as C++.
    build("main.cpp", "right_arm.c", "left.o", "-o", "both", compiler=["g++"])
    assert subprocess.run("./both").returncode == 0


def test_the_self_test_fails_if_a_weight_is_wrong_and_fast_maths_does_not_build():
    rollick.export_c(stored("sac"), "policy.c")
    source = Path("policy.c").read_text()
    start = max(x.end() for x in re.finditer(r"policy_constant_\d+\[\d\d+\] = \{\s+", source))
    Path("wrong.c").write_text(f"{source[:start]}9 + {source[start:]}")
    assert library("wrong.c").policy_self_test() > 0
    with pytest.raises(AssertionError, match="-fno-fast-math"):
        build("-c", "-ffast-math", "policy.c")


HOSTILE = ["*/ int broken = ; /*", "a??/", "line\n#error no\\", 'q"\r\0', "\u202e$name{}", "温度"]


def test_users_names_stay_text():
    policy = stored("dqn")
    policy.about |= {
        "algorithm": HOSTILE[0],
        "agent": HOSTILE[4],
        "columns": {"observation": HOSTILE[2:][: policy._observations.numbers], "action": ["*/"]},
        "words": {"*/": HOSTILE},
    }
    leaf = dataclasses.replace(policy._observations.leaves[0], path=(HOSTILE[0],))
    layout = dataclasses.replace(policy._observations, leaves=(leaf,))
    rollick.export_c(with_parts(policy, observations=layout), name := '*"??-\n.c')
    assert library(f"./{name}").policy_self_test() == 0
    header = Path(name).with_suffix(".h").read_text("utf-8")
    assert '1 stands for "a\\x{3f}\\x{3f}/"' in header and '5 stands for "温度"' in header
    assert header.index("*/") > header.index("温度")


@pytest.mark.parametrize(
    ("flags", "reason"),
    [
        ([], "Say what to write"),
        (["--c", "policy.h"], "ends in .c"),
        (["--c", "mine.c", "--onnx", "a.onnx"], "mine.h would be replaced"),
        (["--c", "a.c", "--onnx", "a.h"], "another name"),
        (["--c", "a.c", "--c-name", "x; int y"], "cannot begin the names"),
        (["--onnx", "a.onnx", "--c-name", "left"], "is for C"),
        (["--c", "mine.h/a.c"], "Cannot write"),
    ],
)
def test_a_wrong_request_is_refused_and_nothing_is_written(flags, reason, capsys):
    Path("mine.h").write_text("int mine;")
    assert main(["export", str(STORED / "dqn"), *flags]) == 2
    assert reason in capsys.readouterr().err
    assert [(x.name, x.read_text()) for x in Path().iterdir()] == [("mine.h", "int mine;")]


def test_a_policy_that_the_c_cannot_hold_is_refused_and_the_old_files_are_kept():
    policy = stored("dqn")
    for _ in range(2):
        rollick.export_c(policy, "policy.c")
    before = {x: x.read_bytes() for x in Path().iterdir()}
    with pytest.raises(rollick.Refused, match="gives NaN"):
        rollick.export_c(with_weights_times(np.nan, policy), "policy.c")
    (leaf,) = policy._actions.leaves
    leaf = dataclasses.replace(leaf, low=(2**24,), high=(2**24 + leaf.high[0],))
    actions = dataclasses.replace(policy._actions, leaves=(leaf,))
    with pytest.raises(rollick.Refused, match="whole number 16,777,2"):
        rollick.export_c(with_parts(policy, actions=actions), "a.c")
    assert {x: x.read_bytes() for x in Path().iterdir()} == before


def test_both_writers_know_the_same_operations():
    in_c = c_operations.TEMPLATES | c_operations.RULES
    assert in_c.keys() == (onnx_model.SAME | onnx_model.RULES).keys()


def in_c(function, x):
    """Run a function of one array through the writer alone. Return that and its graph."""
    graph = trace(lambda given: {"y": function(given["x"])}, {"x": jax.typeof(x)})
    program, y = Program("p"), np.zeros(graph.forms["y"].shape, "f")
    result = c_operations.write_graph(program, graph, {"x": array(x.shape, "x")})["y"]
    program.assign(array(y.shape, "y"), result)
    head = f"void f(const float *x, float *y) {{ float work[{program.lay_out()}]; (void) work;"
    definitions, body = c_source.write_function(program)
    Path("f.c").write_text(f"#include <math.h>\n{definitions}\n{head}\n{body}\n}}\n")
    library("f.c").f(x.ctypes, y.ctypes)
    return y, graph


def test_tanh_is_within_its_stated_error_and_keeps_nan():
    x = np.float32([*np.linspace(-12, 12, 4001), 1e-30, 3e38, np.nan])
    assert in_c(jnp.tanh, x)[0] == approx(np.tanh(x.astype(float)), abs=4e-7, nan_ok=True)


def with_every_operation(x):
    key, whole, lax = jax.random.key(0), (9 * x).astype(jnp.int32), jax.lax
    convolve = eqx.nn.Conv2d(4, 6, (2, 3), (2, 1), (1, 2), (1, 2), groups=2, key=key)
    positive = abs(x) + 1
    results = [
        *(f(x) for f in (jnp.ceil, jnp.floor, jnp.round, jnp.sign, jnp.sin, jnp.cos, jnp.square)),
        *(f(x) for f in (jnp.exp, jnp.expm1, jnp.tanh, lax.erf, lax.erfc, lax.logistic, lax.neg)),
        *(f(positive) for f in (jnp.log, jnp.log1p, jnp.sqrt, lax.rsqrt)),
        *(positive**x, x**3, positive**-2, x / positive - 1, jnp.clip(x, -0.5, 0.5)),
        *(whole // 4, whole % 4, whole == 1, (x < 0) | ~(x <= 1), (x >= 0) & jnp.isfinite(x)),
        *(x.sum((0, 2)), x.max(1), x.min(0), (x > 1).any(0), (whole != 0).all(2), whole.argmax(1)),
        *(x.cumsum(1), lax.cumsum(x, 2, reverse=True), jnp.tile(x, (1, 2, 3)), x.astype(bool)),
        *(
            *jnp.unstack(x),
            *jnp.split(x, [1, 1], 1),
            jnp.stack([x, -x], 2),
            lax.slice(x, (0, 1, 1), x.shape, (1, 2, 2)),
        ),
        *(x.transpose(2, 0, 1), lax.pad(x, 7.0, [(1, 0, 0), (-1, 2, 0), (0, -2, 0)])),
        *(jnp.einsum("abc,adc->bad", x, positive), jnp.where(x > 0, x.sum(0), 2), x[:1].squeeze(0)),
        *(convolve(x), eqx.nn.MaxPool2d(2, 2, 1)(x), eqx.nn.AvgPool2d(3, (1, 2))(x)),
    ]
    return jnp.concatenate([result.ravel().astype(np.float32) for result in results])


@slow
def test_each_operation_agrees_with_jax():
    x = np.random.default_rng(0).normal(size=(4, 5, 6)).astype("f")
    y, graph = in_c(with_every_operation, x)
    assert y == approx(np.asarray(jax.jit(with_every_operation)(x)), rel=1e-5, abs=1e-5)
    known = c_operations.TEMPLATES | c_operations.RULES
    # Some versions of JAX make these of other operations.
    assert known.keys() - {x.name for x in graph.operations} <= {"stack", "unstack", "tile"}


@pytest.mark.parametrize(
    ("function", "name"),
    [
        (jnp.sort, "JAX's sort"),
        (lambda x: jax.lax.map(jnp.exp, x), "JAX's scan"),
        (lambda x: jax.pure_callback(np.exp, jax.typeof(x), x), "JAX's pure_callback"),
        (lambda x: x.astype(int) & 6, "a bitwise and"),
        (lambda x: x.astype(jnp.float16), "numbers of the type float16"),
        (lambda x: jax.lax.pad(x, 0.0, [(0, 0, 1)]), "padding between elements"),
    ],
)
def test_what_cannot_be_written_is_refused_by_name(function, name):
    with pytest.raises(rollick.Refused, match=f"uses {name}, which rollick cannot write as C"):
        in_c(function, np.ones(3, "f"))


@slow
@pytest.mark.parametrize("run", RUN_FOLDERS)
def test_the_sanitisers_find_nothing(run):
    rollick.export_c(rollick.load(RUN_FOLDERS[run], last=True), "policy.c")
    Path("main.c").write_text(SELF_TEST)
    build("-fsanitize=address,undefined", "-fno-sanitize-recover=all", "main.c", "policy.c")
    assert subprocess.run("./a.out", env={"ASAN_OPTIONS": "detect_leaks=0"}).returncode == 0
