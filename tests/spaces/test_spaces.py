import json

import jax.numpy as jnp
import numpy as np
import probes
import pytest
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence
from helpers import slow, train
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

import rollick
from rollick.envs.options import EnvOptions
from rollick.policy import file as policy_file
from rollick.spaces import structure
from rollick.spaces.actions import ActionLayout, choose_kind
from rollick.spaces.observations import ObservationLayout

SHAPES = st.lists(st.integers(1, 3), max_size=2).map(tuple)
FLOAT_BOXES = st.builds(
    lambda low, width, shape, dtype: spaces.Box(dtype(low), dtype(low + width), shape, dtype),
    st.floats(-100, 100),
    st.floats(0.5, 50),
    SHAPES,
    st.sampled_from([np.float32, np.float64]),
)
INTEGER_BOXES = st.builds(
    lambda low, shape, dtype: spaces.Box(low, low + 2, shape, dtype),
    st.integers(0, 9),
    SHAPES,
    st.sampled_from([np.uint8, np.int32, np.int64]),
)
BITS = st.builds(spaces.MultiBinary, st.sampled_from([1, 3, (2, 2)]))
DISCRETES = st.one_of(
    st.builds(spaces.Discrete, st.integers(1, 5), start=st.integers(-9, 9)),
    st.lists(st.integers(1, 4), min_size=1, max_size=3).map(
        lambda sizes: spaces.MultiDiscrete(sizes, start=[size - 3 for size in sizes])
    ),
)


def nested(leaves):
    def containers(inner):
        dicts = st.dictionaries(st.sampled_from(["a", "b.c", "0"]), inner, min_size=1)
        return dicts.map(spaces.Dict) | st.lists(inner, min_size=1, max_size=3).map(spaces.Tuple)

    return st.recursive(leaves, containers, max_leaves=5)


def through_a_file(layout):
    return policy_file._build(
        json.loads(json.dumps(policy_file._describe(layout, "", {}))), None, None
    )


def flat(space, value):
    return np.concatenate(
        [np.ravel(structure.at(value, path)) for path, _ in structure.leaves(space)]
    )


@given(nested(FLOAT_BOXES | INTEGER_BOXES | BITS | DISCRETES), st.integers(0, 99))
def test_an_observation_can_be_rebuilt_from_its_frame(space, seed):
    space.seed(seed)
    observation, layout = space.sample(), through_a_file(ObservationLayout.of(space))
    frame = layout.encode(observation)
    streams = {kind: iter(() if x is None else x) for kind, x in frame._asdict().items()}
    for leaf in layout.leaves:
        rebuilt = np.array([next(streams[leaf.kind]) for _ in range(leaf.size)]) + (
            leaf.starts or 0
        )
        assert rebuilt.reshape(leaf.shape) == approx(structure.at(observation, leaf.path), rel=1e-6)
    assert [leaf.path for leaf in layout.leaves] == [path for path, _ in structure.leaves(space)]


@given(nested(FLOAT_BOXES | INTEGER_BOXES | BITS), st.integers(0, 99))
def test_a_continuous_action_round_trips_and_never_leaves_its_space(space, seed):
    space.seed(seed)
    action, layout = space.sample(), through_a_file(ActionLayout.of(space, "continuous"))
    low, high = (
        np.concatenate([getattr(leaf, x) for leaf in layout.leaves]) for x in ("low", "high")
    )
    encoded = np.float32(2 * (flat(space, action) - low) / (high - low) - 1)
    assert flat(space, layout.decode(encoded)) == approx(flat(space, action), abs=1e-4)
    for wild in layout.decode_each(np.float32([encoded, np.sign(encoded), 50 * encoded])):
        as_arrays = (np.asarray(structure.at(wild, path)) for path, _ in structure.leaves(space))
        assert space.contains(structure.assemble(layout.outline, as_arrays))


@given(
    nested(INTEGER_BOXES | BITS | DISCRETES),
    st.integers(0, 99),
    st.sampled_from(["choice", "choices"]),
)
def test_a_discrete_action_round_trips(space, seed, kind):
    space.seed(seed)
    kind = choose_kind(space, [kind]) or "choices"
    action, layout = space.sample(), through_a_file(ActionLayout.of(space, kind))
    indices = (flat(space, action) - np.concatenate([leaf.low for leaf in layout.leaves])).astype(
        int
    )
    encoded = (
        indices if kind == "choices" else np.array([np.ravel_multi_index(indices, layout.sizes)])
    )
    assert data_equivalence(flat(space, layout.decode(encoded)), flat(space, action), exact=True)


@given(FLOAT_BOXES | DISCRETES, st.integers(1, 20))
def test_decoding_row_by_row_equals_decoding_the_batch(space, num_envs):
    layout, random = (
        ActionLayout.of(space, choose_kind(space, ["choice", "continuous"])),
        np.random.default_rng(0),
    )
    if layout.kind == "choice":
        actions = random.integers(layout.spec.size, size=(num_envs, 1))
    else:
        actions = np.float32(random.normal(size=(num_envs, layout.spec.size)))
    each, batch = np.array(layout.decode_each(actions)), layout.decode(actions)
    assert (each.dtype, each.tolist()) == (batch.dtype, batch.tolist())


def test_compiled_code_decodes_as_numpy_does():
    layout = ActionLayout.of(
        spaces.Dict(a=spaces.MultiBinary(2), b=spaces.Discrete(3, start=4)), "choice"
    )
    for xp in (np, jnp):
        action = layout.decode(xp.array([[0], [11]]), xp)
        assert (action["a"].tolist(), action["b"].tolist()) == ([[0, 0], [1, 1]], [4, 6])


def test_a_bit_is_on_only_above_zero():
    layout = ActionLayout.of(spaces.MultiBinary(4), "continuous")
    assert layout.decode(np.float32([-0.5, 0, 1e-6, 1])).tolist() == [0, 0, 1, 1]


def test_a_combination_is_legal_only_if_each_of_its_parts_is():
    layout = ActionLayout.of(spaces.MultiDiscrete([2, 3]), "choice")
    for mask in ([0, 1, 1, 0, 1], (np.array([0, 1]), np.array([1, 0, 1]))):
        assert layout.encode_mask(mask).tolist() == [False, False, False, True, False, True]


PARTS = spaces.Dict(
    hand=spaces.Tuple([spaces.Discrete(2), spaces.Discrete(3, start=10), spaces.Discrete(2)]),
    robot=spaces.Dict(
        arm=spaces.Box(-1, 1, (2,), np.float64),
        inner=spaces.Dict(lamps=spaces.MultiBinary((2, 3)), gears=spaces.MultiDiscrete([3, 4])),
    ),
)


def showing_in(leaf):
    """Every leaf is random, but for one entry that holds the cue."""

    def show(cue, random):
        bits = random.integers(2, size=6)
        bits[leaf] = cue
        inner = {
            "lamps": np.int8([[0, 1, 0], [1, 0, bits[4]]]),
            "gears": np.array([2, 3 * bits[5]]),
        }
        robot = {"arm": np.array([0.3, bits[3] - 0.5]), "inner": inner}
        return {"hand": (bits[0], 10 + 2 * bits[1], bits[2]), "robot": robot}

    return show


@pytest.mark.parametrize("leaf", range(6))
def test_every_leaf_of_a_nested_observation_reaches_the_agent(leaf):
    env = probes.Cue(PARTS, showing_in(leaf))
    assert rollick.evaluate(train("dqn", env, steps=1200).policy, env).mean_return == 1


@slow
def test_chosen_leaves_are_used_and_an_image_among_them_is_seen():
    def show(cue, _):
        image = np.zeros((7, 7, 3), np.uint8)
        image[:, 4 * cue : 4 * cue + 3] = 255
        return {"image": image, "mission": "go"}

    env = probes.Cue(
        spaces.Dict(image=spaces.Box(0, 255, (7, 7, 3), np.uint8), mission=spaces.Text(9)), show
    )
    with pytest.raises(rollick.Refused, match="no leaf imag. Did you mean image"):
        train("ppo", env, observe=["imag"])
    assert (
        rollick.evaluate(train("ppo", env, steps=1000, observe=["image"]).policy, env).mean_return
        == 1
    )


def test_text_is_refused_with_its_path_and_type():
    space, kind = spaces.Text(5), "Text"
    with pytest.raises(rollick.Refused, match=f"observation is a {kind} space"):
        train("ppo", probes.Cue(space, None))
    with pytest.raises(rollick.Refused, match=rf"observation\['map'\]\[1\] is a {kind}.*--observe"):
        train("ppo", probes.Cue(spaces.Dict(map=spaces.Tuple([spaces.Discrete(2), space])), None))


@slow
def test_integers_that_do_not_start_at_zero_keep_their_meaning():
    observations, moves = spaces.Discrete(3, start=10), spaces.Discrete(3, start=-1)
    env = probes.Cue(observations, lambda cue, _: 10 + cue, moves, lambda cue: cue - 1, cues=3)
    assert train("ppo", env, steps=1500).policy(np.array([10, 11, 12])).tolist() == [-1, 0, 1]


@pytest.mark.parametrize(
    ("algorithm", "space"),
    [
        pytest.param("ppo", spaces.MultiDiscrete([2, 3]), marks=slow),
        pytest.param("dqn", spaces.MultiBinary(2), marks=slow),
        pytest.param("td3", spaces.MultiBinary(2), marks=slow),
        pytest.param("ppo", spaces.MultiBinary(2), marks=slow),
        pytest.param("sac", spaces.MultiBinary(2), marks=slow),
    ],
    ids=str,
)
def test_actions_of_several_parts_are_learned(algorithm, space):
    env = probes.Cue(spaces.Discrete(2), lambda cue, _: cue, space, lambda cue: [cue, 1 - cue])
    assert train(algorithm, env, steps=2000).policy(np.array([0, 1])).tolist() == [[0, 1], [1, 0]]


class Aim(probes.Probe):
    """The first axis is best at 3, and the second is pinned at 2."""

    observation_space = spaces.Box(0, 1, (4,))

    def __init__(self, bound):
        self.action_space = spaces.Box(np.float32([-bound, 2]), np.float32([bound, 2]))

    def start(self):
        return np.ones(4)

    def move(self, action):
        assert action[1] == 2
        return np.ones(4), -((action[0] - 3) ** 2) / 10, True, False


@pytest.mark.parametrize("bound", [np.inf, np.finfo(np.float32).max])
def test_an_unbounded_action_is_refused_until_bounds_are_given(bound):
    with pytest.raises(rollick.Refused, match="no finite bounds.*--action-bounds"):
        train("sac", Aim(bound))
    run = train("sac", Aim(bound), steps=2000, action_bounds=(-5, 5), eval_every=2000)
    assert run.policy(np.ones(4)) == approx(np.array([3, 2]), abs=0.3)


def test_codes_are_read_one_hot_and_one_out_of_range_is_named():
    layout = ObservationLayout.of(spaces.Box(0, 255, (2, 1), np.uint8), EnvOptions(codes=3))
    assert layout.encode([[2], [0]]).numbers.tolist() == [0, 0, 1, 1, 0, 0] and layout.numbers == 6
    with pytest.raises(ValueError, match="outside 0 to 2"):
        layout.encode([[3], [0]])
    with pytest.raises(rollick.Refused, match="--codes reads a Box of integers"):
        ObservationLayout.of(spaces.Box(0, 1, (2,)), EnvOptions(codes=3))
