"""Users' own networks and algorithms, and looking inside a policy."""

import ast
import inspect
from pathlib import Path

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import probes
import pytest
from game_probes import Again
from gymnasium import spaces
from helpers import (
    as_flags,
    cases,
    interrupt_at,
    is_discrete,
    same_weights,
    saved_arrays,
    slow,
    small,
    train,
    weights,
)
from pytest import approx
from test_export import assert_agree, untrained
from test_memory import Pair

import rollick
from rollick.agents import ALGORITHMS, parts
from rollick.cli import main
from rollick.spaces.actions import ActionLayout
from rollick.spaces.parameterised import ParameterisedLayout

STORED = Path(__file__).parents[1] / "fixtures" / "format-1"


def restless(shape, key):
    """With both of the layers that behave differently in training."""
    layers = [
        eqx.nn.Linear(shape[0], 24, key=key),
        eqx.nn.BatchNorm(24, "batch", mode="batch", momentum=0.9),
    ]
    return eqx.nn.Sequential([*layers, eqx.nn.Dropout(0.02), eqx.nn.Lambda(jnp.tanh)])


@pytest.mark.parametrize("algorithm", cases(["dqn", "ppo", "sac"], ["dqn"]))
def test_dropout_and_batch_statistics_are_for_training_only(algorithm):
    arguments = {"continuous": not is_discrete(algorithm)}
    steps = 8000 if algorithm == "ppo" else 4000
    run = train(algorithm, probes.Skills, env_args=arguments, network=restless, steps=steps)
    states = probes.Skills.STATES
    values = [run.policy.value(states[0]) for _ in range(100)] + [run.policy.value(states)[0]]
    values += [rollick.load(run.path, network=f"{__file__}:restless").value(states[0])]
    assert np.ptp(values) < 1e-5 and values[0] == approx(10, rel=0.15)
    statistics = {k: x for k, x in saved_arrays(run.path).items() if "statistics.values" in k}
    for name, own in statistics.items():
        assert np.ptp(own) > 0 or own.item() > 0
        if "target" in name:
            online = name.replace("target_critic", "critic").replace("target", "online")
            assert own == approx(statistics[online], rel=0.05, abs=0.05)
    assert any("target" in name for name in statistics) == (algorithm != "ppo")
    assert_agree(run.policy, np.tile(states, (3, 1)), (5, 0.02) if algorithm == "sac" else 1, 14)


@slow
def test_acting_moves_no_statistics_and_a_resume_is_exact():
    idle, later = (train("dqn", probes.Wander, network=restless, steps=n) for n in (1, 199))
    assert all(
        np.array_equal(x, weights(later.path)[k])
        for k, x in weights(idle.path).items()
        if "custom" in k
    )
    train("dqn", probes.Wander, network=restless, steps=500, out="whole")
    with pytest.raises(KeyboardInterrupt):
        train(
            "dqn", probes.Wander, network=restless, steps=500, out="cut", callback=interrupt_at(300)
        )
    assert main(["resume", "cut"]) == 0 and same_weights("whole", "cut")
    assert main(["eval", "cut", "--episodes", "1"]) == 2
    assert main(["eval", "cut", "--episodes", "1", "--network", f"{__file__}:restless"]) == 0
    with pytest.raises(rollick.Refused, match="a network of your own, restless.*--network"):
        rollick.load("cut")
    with pytest.raises(rollick.Refused, match=r"shapes \[\(24, 4\).*given has \[\(5, 4\)"):
        rollick.load("cut", network=lambda shape, key: eqx.nn.Linear(4, 5, key=key))


@slow
@pytest.mark.parametrize(
    # A random search takes no gradient, so it never runs a network in training mode.
    "algorithm",
    [k for k, x in ALGORITHMS.items() if not x.needs_log and k != "ars"],
)
def test_any_algorithm_trains_a_network_of_ones_own(algorithm):
    kind = ALGORITHMS[algorithm].accepts[0]
    env = {"team": Pair, "parameterised": "rollick/Platform-v0", "game": Again}.get(
        kind, probes.Wander
    )
    arguments = {"continuous": True} if kind == "continuous" else {}
    few = {"num_envs": 2} if kind == "game" else {}
    run = train(algorithm, env, env_args=arguments, network=restless, steps=400, **few)
    means = [x for name, x in weights(run.path).items() if "statistics.values" in name and x.ndim]
    assert means and all(np.isfinite(x).all() and np.ptp(x) > 0 for x in means if x.shape[-1] == 24)


@slow
def test_a_network_is_shown_the_vector_and_then_images_from_0_to_1_with_channels_first():
    class Both(eqx.Module):
        def __call__(self, parts):
            vector, image = parts
            return jnp.hstack([vector, image[:, 0, 0]])

    def network(shapes, key):
        assert shapes == ((2,), (3, 6, 8))
        return Both()

    space = spaces.Dict(eye=spaces.Box(0, 255, (6, 8, 3), np.uint8), speed=spaces.Box(0, 1, (2,)))
    policy = untrained(space, network=network, normalise_observations=False)
    frame = policy._frame({"eye": np.full((6, 8, 3), (0, 51, 255)), "speed": [0.5, 0.25]}, None)[0]
    features = policy._contents.model.policy_networks.torso(
        policy._contents.model.observer(None, frame).observation()
    )
    assert features[0] == approx(np.array([0.5, 0.25, 0, 0.2, 1]))


@pytest.mark.parametrize(
    ("network", "message"),
    [
        (
            lambda shape, key: eqx.nn.Lambda(lambda x: x.reshape(2, 2)),
            r"Shown \(4,\).* shape \(2, 2\).*\(features,\)",
        ),
        (
            lambda shape, key: eqx.nn.Linear(5, 2, key=key),
            r"Shown \(4,\), the network raised TypeError",
        ),
        (lambda: None, r"network\(shape, key\) must give"),
    ],
)
def test_a_network_that_does_not_fit_is_refused_with_both_sides(network, message):
    with pytest.raises(rollick.Refused, match=message):
        train("ppo", probes.Chain, network=network)
    assert not Path("runs").exists()


@pytest.mark.parametrize("algorithm", ["dqn", "ddpg", "td3", "sac", "ppo"])
def test_the_classic_algorithms_use_public_names_alone(algorithm):
    tree = ast.parse(inspect.getsource(inspect.getmodule(ALGORITHMS[algorithm])))
    own = [x for x in ast.walk(tree) if isinstance(x, ast.ImportFrom) and "rollick" in x.module]
    assert [x.module for x in own] == [parts.__name__]
    assert {name.name for name in own[0].names} <= {*parts.__all__}


@slow
def test_a_copied_algorithm_has_its_own_flags_and_learns_as_the_original_does():
    source = inspect.getsource(inspect.getmodule(rollick.DQN)).replace("class DQN", "class Mine")
    source = source.replace(
        "    def init(", '    mood: int = setting(0, "Nothing.")\n\n    def init('
    )
    Path("mine.py").write_text(source.replace("    value_of,", "    value_of,\n    setting,"))
    flags = as_flags(small("dqn", steps=300, epsilon=0.5))
    assert (
        main(["train", "mine.py:Mine", "CartPole-v1", *flags, "--mood", "3", "--out", "mine"]) == 0
    )
    assert main(["resume", "mine", "--steps", "400", "--mood", "4"]) == 0
    train("dqn", "CartPole-v1", steps=400, epsilon=0.5, preset=False, out="theirs")
    assert same_weights("mine", "theirs") and "mood = 4" in Path("mine/config.toml").read_text()


def test_what_is_no_algorithm_or_cannot_be_saved_is_refused():
    class Odd(rollick.DQN):
        def policy_networks(self, state):
            return parts.PolicyNetworks(state.online.model.torso, eqx.nn.Identity())

    with pytest.raises(rollick.Refused, match="Wander is no algorithm"):
        rollick.train(f"{probes.__file__}:Wander", "CartPole-v1")
    with pytest.raises(
        rollick.Refused, match="actor is a Identity, which a policy file cannot hold"
    ):
        rollick.train(Odd(), probes.Chain, steps=10)


def test_probabilities_are_those_that_samples_are_drawn_by():
    policy, seen = rollick.load(STORED / "ppo"), np.full(4, 0.05)
    chances = policy.probabilities(seen)
    assert policy(np.tile(seen, (4000, 1)), seed=0).mean() == approx(chances[1], abs=0.03)
    assert chances.sum() == approx(1) and policy.probabilities(seen, mask=[0, 1]).tolist() == [0, 1]
    greedy = rollick.load(STORED / "dqn")
    assert greedy.probabilities(seen).tolist() == np.eye(2)[greedy(seen)].tolist()
    with pytest.raises(rollick.Refused, match="values states, not actions"):
        policy.value(seen, action=0)


@pytest.mark.parametrize("algorithm", cases(["dqn", "sac", "paddpg", "mpdqn", "maddpg"], ["dqn"]))
def test_the_greedy_action_given_by_hand_has_the_greedy_value(algorithm):
    policy = rollick.load(STORED / algorithm)
    seen = np.full(policy._observations.leaves[0].size, 0.05)
    seen = dict.fromkeys(policy.agents, seen) if algorithm == "maddpg" else seen
    # paddpg's critic reads the scores, which an action does not show.
    if algorithm != "paddpg":
        assert policy.value(seen, action=policy(seen)) == approx(policy.value(seen), rel=1e-4)
    other = jax.tree.map(lambda x: 1 - x if algorithm == "dqn" else 0 * x, policy(seen))
    assert policy.value(seen, action=other) != policy.value(seen)
    with pytest.raises(rollick.Refused, match="outside the action space"):
        policy.value(seen, action=jax.tree.map(lambda x: x + 9999, other))


@pytest.mark.parametrize(
    ("space", "kind"),
    [
        (spaces.Box(np.float32([0, -0.01, 2]), np.float32([5, 0.01, 2])), "continuous"),
        (spaces.Dict(a=spaces.Discrete(3, start=-1), b=spaces.MultiBinary(2)), "choice"),
        (spaces.MultiDiscrete([2, 3], start=[4, -1]), "choices"),
        (spaces.Tuple([spaces.Discrete(2), spaces.Box(0, 9, (2,)), spaces.Box(1, 2, (1,))]), None),
        (spaces.OneOf([spaces.Box(0, 9, (2,)), spaces.Box(1, 2, (1,))]), None),
    ],
)
def test_an_action_comes_back_from_the_agents_units_as_it_was(space, kind):
    layout = ActionLayout.of(space, kind) if kind else ParameterisedLayout.of(space)
    space.seed(0)
    for action in (space.sample() for _ in range(20)):
        again = layout.decode(layout.encode(action))
        assert np.hstack(jax.tree.leaves(again)) == approx(
            np.hstack(jax.tree.leaves(action)), abs=1e-6
        )
