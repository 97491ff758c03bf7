"""Exported models, through onnxruntime alone, against the policies that they came from."""

import dataclasses
from pathlib import Path

import equinox as eqx
import jax
import numpy as np
import onnx
import onnxruntime
import probes
import pytest
from gymnasium import spaces
from helpers import cases, slow, small, train
from pytest import approx

import rollick
from rollick.agents import ALGORITHMS
from rollick.cli import main
from rollick.policy import file as policy_file

STORED = Path(__file__).parents[1] / "fixtures" / "format-1"


class Model:
    def __init__(self, path="policy.onnx"):
        onnx.checker.check_model(path, full_check=True)
        self.session = onnxruntime.InferenceSession(path)
        self.inputs = {x.name: x for x in self.session.get_inputs()}

    def __call__(self, feed):
        names = [x.name for x in self.session.get_outputs()]
        return dict(zip(names, self.session.run(None, feed), strict=True))


def exported(policy, **options):
    rollick.export_onnx(policy, "policy.onnx", **options)
    return Model()


def flat(stem, tree):
    return {
        ".".join([stem, *filter(None, [jax.tree_util.keystr(path, simple=True, separator=".")])]): x
        for path, x in jax.tree.leaves_with_path(tree)
    }


def assert_same(answer, actions, span=1):
    expected = flat("action", actions)
    assert answer.keys() - {"next_state"} == expected.keys()
    for name, value in expected.items():
        assert answer[name].shape == value.shape
        assert (np.abs(answer[name] - value) <= 1e-5 * np.array(span)).all(), name


def assert_agree(policy, observations, span=1, count=1000):
    model = exported(policy)
    for size in (1, 7):
        for start in range(0, count - size + 1, size):
            part = jax.tree.map(lambda x: x[start : start + size], observations)  # noqa: B023
            assert_same(model(flat("observation", part)), policy(part), span)


@pytest.mark.parametrize("algorithm", cases(ALGORITHMS, ["ppo", "sac", "fqf", "maddpg", "mpdqn"]))
def test_every_algorithm_exports_with_its_normaliser_and_scaling(algorithm):
    policy = rollick.load(min(STORED.parent.glob(f"format-*/{algorithm}")))
    size = policy._observations.leaves[0].size
    seen = np.random.default_rng(0).normal(size=(2, 1000, size)).astype(np.float32)
    observations = (
        dict(zip(policy.agents, seen, strict=True)) if hasattr(policy, "agents") else seen[0]
    )
    if algorithm == "alphazero":
        board = np.random.default_rng(0).integers(2, size=(1000, 3, 3, 2)).astype("f")
        observations = {
            "action_mask": np.float32(seen[0] >= np.median(seen[0], 1)[:, None]),
            "observation": board,
        }
    assert_agree(policy, observations, span=30 if size == 9 else 2)


@slow
def test_a_policy_that_needs_its_normaliser_still_names_the_cue():
    run = train("ppo", probes.far_from_zero, steps=2000)
    assert main(["export", str(run.path), "--onnx", "policy.onnx"]) == 0
    assert Model()({"observation": np.float32([[999], [1001]])})["action"].tolist() == [0, 1]


@slow
def test_lopsided_bounds_come_out_in_the_environments_units():
    policy = train("sac", probes.Skills, env_args={"continuous": True}).policy
    assert_agree(policy, np.random.default_rng(0).normal(size=(1000, 4)).astype("f"), (5, 0.02))


def untrained(space, actions=None, algorithm="ppo", **settings):
    """With weights large enough that its actions follow what it sees."""
    env = probes.Cue(space, lambda *_: space.sample(), actions or spaces.Box(-3, 5, (2,)))
    env.step = lambda action: (space.sample(), 0.0, False, False, {})
    policy = rollick.train(algorithm, env, **small(algorithm, steps=1, **settings)).policy
    return with_weights_times(2, policy)


def with_weights_times(factor, policy):
    model = policy._contents.model
    scaled = jax.tree.map(lambda x: x * np.float32(factor), model.policy_networks)
    return with_parts(policy, model=dataclasses.replace(model, policy_networks=scaled))


def with_parts(policy, **changed):
    parts = {"observations": policy._observations, "actions": policy._actions}
    parts |= {"model": policy._contents.model, "options": policy._contents.options}
    return type(policy)(**parts | changed, about=policy.about, base=policy._contents.base)


def samples(space, count):
    space.seed(0)
    return jax.tree.map(lambda *each: np.stack(each), *(space.sample() for _ in range(count)))


IMAGES = {"first": (3, 64, 64), "last": (64, 64, 3), "absent": (40, 40), "tiny": (7, 7, 3)}


@pytest.mark.parametrize("layout", cases(IMAGES, []))
def test_images_go_in_raw(layout):
    space = spaces.Box(0, 255, IMAGES[layout], np.uint8)
    assert_agree(untrained(space), samples(space, 1000), span=8)


@slow
def test_making_grey_and_resizing_are_inside_the_model():
    space = spaces.Box(0, 255, (50, 70, 3), np.uint8)
    policy, images = untrained(space, greyscale=True, image_size=20), samples(space, 20)
    # Pillow's fixed-point weights can round a pixel that is halfway the other way.
    assert exported(policy)({"observation": images})["action"] == approx(policy(images), abs=2e-3)
    assert np.ptp(policy(images), axis=0).min() > 2e-2


def layers(shape, key):
    activations = [
        eqx.nn.Lambda(x) for x in (jax.nn.gelu, jax.nn.elu, jax.nn.softplus, jax.numpy.ravel)
    ]
    convolving = [
        eqx.nn.Conv2d(3, 4, 3, padding=1, key=key),
        eqx.nn.MaxPool2d(2, 2),
        eqx.nn.AvgPool2d(2),
        eqx.nn.GroupNorm(2, 4),
    ]
    return eqx.nn.Sequential([*convolving, *activations, eqx.nn.LayerNorm(48)])


@slow
def test_a_network_of_ones_own_exports_with_its_convolutions_and_pooling():
    space = spaces.Box(0, 255, (8, 10, 3), np.uint8)
    assert_agree(untrained(space, network=layers), samples(space, 14), span=8, count=14)
    policy = untrained(
        spaces.Box(0, 1, (4,)), network=lambda shape, key: eqx.nn.Lambda(jax.numpy.sort)
    )
    with pytest.raises(rollick.Refused, match="uses JAX's sort"):
        exported(policy)


NESTED = spaces.Dict(
    arm=spaces.Tuple([spaces.Discrete(3, start=-1), spaces.MultiBinary([2, 3])]),
    cards=spaces.MultiDiscrete([2, 4]),
)


@slow
@pytest.mark.parametrize("algorithm", ["ppo", "dqn"])
def test_nested_spaces_have_an_input_and_an_output_for_each_leaf(algorithm):
    actions = spaces.Dict(gear=spaces.Discrete(3, start=-1), lights=spaces.MultiDiscrete([2, 3]))
    seen = samples(NESTED, 100)
    seen["arm"] = seen["arm"][0], seen["arm"][1].astype(np.float32)
    assert_agree(untrained(NESTED, actions, algorithm), seen, count=100)


@slow
def test_a_one_of_gives_its_choice_and_every_choices_parameters():
    space, actions = (
        spaces.Box(-1, 1, (3,)),
        spaces.OneOf([spaces.Box(0, 1, (2,)), spaces.Box(5, 9, (1,))]),
    )
    policy, seen = untrained(space, actions), samples(space, 20)
    answer = exported(policy)({"observation": seen})
    for row, (choice, parameters) in enumerate(policy(seen)):
        assert answer["action.0"][row] == choice
        assert answer[f"action.1.{choice}"][row] == approx(parameters, abs=1e-5)


@slow
@pytest.mark.parametrize("through", ["info", "leaf"])
def test_no_illegal_move_comes_out(through):
    policy = train("dqn", probes.LegalMoves, env_args={"through": through}, steps=1).policy
    masks = np.eye(5, dtype=np.float32)
    feed = (
        {"observation.action_mask": masks}
        if through == "leaf"
        else {"observation": masks, "action_mask": masks > 0}
    )
    assert exported(policy)(feed)["action"].tolist() == [0, 1, 2, 3, 4]


@slow
def test_stacked_frames_and_held_actions_travel_in_the_state():
    space = spaces.Box(-1, 1, (3,))
    policy = untrained(space, frame_stack=3, action_repeat=2)
    model = exported(policy)
    for _ in range(2):
        state = np.zeros((4, model.inputs["state"].shape[1]), np.float32)
        policy.reset()
        for seen in samples(space, 40).reshape(10, 4, 3):
            answer = model({"observation": seen, "state": state})
            assert_same(answer, policy(seen), 8)
            state = answer["next_state"]


@slow
@pytest.mark.parametrize(
    "actions",
    [
        spaces.Dict(gear=spaces.Discrete(3), push=spaces.Box(-3, 5, (2,))),
        spaces.MultiDiscrete([2, 9]),
    ],
)
def test_past_actions_travel_in_the_state(actions):
    space = spaces.Box(-1, 1, (3,))
    policy = untrained(space, actions, past_actions=True, ordered="all")
    model = exported(policy)
    state = np.zeros((4, model.inputs["state"].shape[1]), np.float32)
    for seen in samples(space, 40).reshape(10, 4, 3):
        answer = model({"observation": seen, "state": state})
        assert_same(answer, policy(seen), 8)
        state = answer["next_state"]


def test_one_member_of_a_team_exports_alone_and_a_mask_needs_discrete_actions(capsys):
    words = ["export", str(STORED / "mappo"), "--onnx", "policy.onnx", "--agent"]
    name = rollick.load(STORED / "mappo").agents[1]
    assert main([*words, name]) == 0
    seen = np.ones((1, 24), np.float32)
    assert_same(Model()({"observation": seen}), rollick.load(STORED / "mappo", agent=name)(seen))
    assert main([*words, name, "--mask"]) == 2 and "takes no mask" in capsys.readouterr().err


def test_binned_inputs_are_saved_and_exported():
    policy = rollick.load(train("ppo", "Pendulum-v1", input_bins=4, steps=256).path)
    assert policy._contents.model.policy_networks.torso.size == 3 * (1 + 4)
    seen = np.random.default_rng(0).normal(size=(21, 3)).astype(np.float32)
    assert_agree(policy, seen, span=4, count=21)


def test_the_scale_of_sparse_numbers_is_saved_and_exported():
    settings = {"normalise_observations": True, "sparse_observations": True}
    run = train("ppo", "Pendulum-v1", steps=256, **settings)
    policy, seen = rollick.load(run.path), np.random.default_rng(0).normal(size=(21, 3))
    assert policy._contents.model.preprocessor.sparsity.share_away.min() > 0.9
    assert_agree(policy, seen.astype(np.float32), span=4, count=21)


def test_the_scale_of_changes_is_saved_and_exported():
    settings = {"normalise_observations": True, "frame_stack": 2, "frame_changes": True}
    policy = rollick.load(train("ppo", "Pendulum-v1", steps=256, **settings).path)
    read = policy._contents.model.preprocessor
    ratios = read.changes.variance / read.moments.variance
    assert 0 < ratios.min() <= ratios.max() < 0.5
    model = exported(policy)
    state = np.zeros((4, model.inputs["state"].shape[1]), np.float32)
    for seen in np.random.default_rng(0).normal(size=(5, 4, 3)).cumsum(0, np.float32) / 10:
        answer = model({"observation": seen, "state": state})
        assert_same(answer, policy(seen), 4)
        state = answer["next_state"]


def test_frame_differences_are_saved_and_exported():
    space = spaces.Box(0, 255, (8, 8, 3), np.uint8)
    plain, moving = (untrained(space, frame_stack=2, motion_gain=gain) for gain in (0, 8))
    policy_file.save(moving, Path("moving.safetensors"))
    model = exported(rollick.load("moving.safetensors"))
    state = np.zeros((4, model.inputs["state"].shape[1]), np.float32)
    for seen in samples(space, 12).reshape(3, 4, *space.shape):
        answer, action = model({"observation": seen, "state": state}), moving(seen)
        assert_same(answer, action, 8)
        assert action != approx(plain(seen), abs=1e-4)
        state = answer["next_state"]


NO_CHOICE = -(2**31)


@pytest.mark.parametrize(("algorithm", "mark"), [("dqn", NO_CHOICE), ("sac", np.nan)])
def test_a_row_that_is_not_finite_gets_no_action_and_the_others_get_theirs(algorithm, mark):
    policy = rollick.load(STORED / algorithm)
    seen = np.ones((4, policy._observations.numbers), np.float32)
    seen[1:, 0] = np.nan, np.inf, -np.inf
    # As in the released manual, there is no other output.
    (actions,) = exported(policy)({"observation": seen}).values()
    assert actions[0] == approx(policy(seen[0]), abs=1e-5)
    np.testing.assert_array_equal(actions[1:], mark)


def test_nan_from_inside_the_network_is_not_hidden_by_argmax():
    policy = with_weights_times(np.nan, rollick.load(STORED / "dqn"))
    seen = np.ones((1, policy._observations.numbers), np.float32)
    assert exported(policy)({"observation": seen})["action"].tolist() == [NO_CHOICE]


@slow
def test_a_row_without_an_action_keeps_its_state_and_its_mark_is_no_legal_action():
    space = spaces.Dict(gear=spaces.Discrete(3, start=1), speed=spaces.Box(-1, 1, (1,)))
    actions = spaces.Dict(
        bits=spaces.MultiBinary(1),
        byte=spaces.Box(0, 255, (1,), np.uint8),
        push=spaces.Box(0, 1, (1,)),
    )
    model = exported(untrained(space, actions, frame_stack=2))
    state = np.ones((3, model.inputs["state"].shape[1]), np.float32)
    feed = {"observation.gear": [1, 4, 3], "observation.speed": [[np.nan], [0.5], [0.5]]}
    answer = model(feed | {"state": state})
    assert answer["action.bits"][:2].tolist() == [[-128]] * 2
    assert answer["action.byte"][:2].tolist() == [[NO_CHOICE]] * 2
    assert np.isnan(answer["action.push"]).tolist() == [[True], [True], [False]]
    assert (answer["next_state"] == state).all(1).tolist() == [True, True, False]


@pytest.mark.parametrize(
    ("dtype", "high", "mark"),
    cases(
        [
            ("float16", 9, np.nan),
            ("uint32", 900, 2**32 - 1),
            ("int16", 900, -(2**15)),
            ("uint8", 254, 255),
            ("bool", 1, NO_CHOICE),
        ],
        [],
    ),
)
def test_each_type_of_action_has_its_mark(dtype, high, mark):
    policy = rollick.load(STORED / "sac")
    leaf = dataclasses.replace(policy._actions.leaves[0], dtype=dtype, low=(0,), high=(high,))
    policy = with_parts(policy, actions=dataclasses.replace(policy._actions, leaves=(leaf,)))
    seen = np.float32([[1, 0, 0], [np.nan, 0, 0]])
    actions = exported(policy)({"observation": seen})["action"]
    np.testing.assert_array_equal(actions[:, 0], [policy(seen[0])[0], mark])


def test_a_mask_with_no_move_allows_them_all_as_it_does_in_python():
    policy = rollick.load(STORED / "dqn")
    seen = np.random.default_rng(0).normal(size=(7, policy._observations.numbers)).astype("f")
    mask = np.zeros((7, policy._actions.mask_size), bool)
    actions = exported(policy, mask=True)({"observation": seen, "action_mask": mask})["action"]
    assert actions.tolist() == policy(seen).tolist() and actions.any()
