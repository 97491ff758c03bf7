"""C51, QR-DQN, IQN, FQF and PQN against worked numbers, and what they learn of a distribution."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import probes
import pytest
from gymnasium import spaces
from helpers import column, slow, train
from pytest import approx

import rollick
from rollick.core import Observation, Transition
from rollick.maths.quantiles import (
    cosines,
    edges_and_midpoints,
    project,
    quantile_huber,
    wasserstein_gradient,
)
from rollick.networks.heads import Network
from rollick.networks.values import PerAction, Returns

ATOMS, MASS = jnp.arange(-2.0, 3), jnp.array([0.1, 0.2, 0.4, 0.2, 0.1])


def close(values):
    return approx(np.array(values), abs=1e-5)


@pytest.mark.parametrize(
    ("reward", "discount", "expected"),
    [
        (0.5, 0.5, [0, 0.05, 0.45, 0.45, 0.05]),
        (1, 1, [0, 0.1, 0.2, 0.4, 0.3]),
        (0.3, 0, [0, 0, 0.7, 0.3, 0]),
        (1, 0, [0, 0, 0, 1, 0]),
    ],
)
def test_projection_shares_mass_between_the_nearest_atoms(reward, discount, expected):
    assert project(reward + discount * ATOMS, MASS, ATOMS) == close(expected)


def test_the_cross_entropy_of_a_projected_target():
    target = project(0.5 + 0.5 * ATOMS, MASS, ATOMS)
    assert -target @ jax.nn.log_softmax(jnp.array([0.0, 0, 1, 1, 0])) == close(1.232575)


@pytest.mark.parametrize(
    ("reward", "masses"), [(3, {3: 1}), (2.5, {2: 0.5, 3: 0.5}), (50, {10: 1})]
)
def test_no_mass_is_lost_or_doubled_on_an_atom_or_beyond_the_support(reward, masses):
    target = project(jnp.full(21, float(reward)), jnp.full(21, 1 / 21), jnp.linspace(-10, 10, 21))
    assert target == close([masses.get(atom, 0) for atom in range(-10, 11)])
    assert target.sum() == approx(1, abs=1e-6)


@pytest.mark.parametrize(
    ("fractions", "threshold", "loss"),
    [
        ([0.25, 0.75], 1.0, 0.90625),
        ([0.25, 0.75], 2.0, 0.640625),
        ([0.1, 0.6], 1.0, 0.60625),
        ([0.25, 0.75], 0.0, 1.25),
    ],
)
def test_the_quantile_loss_weighs_each_pair_by_the_side_of_its_error(fractions, threshold, loss):
    assert quantile_huber(
        jnp.array([0.0, 1]), jnp.array(fractions), jnp.array([0.5, 3]), threshold
    ) == close(loss)


def test_unequally_likely_targets_are_weighed_by_their_chances():
    pairs = jnp.array([0.0, 1]), jnp.array([0.25, 0.75]), jnp.array([0.5, 3])
    assert quantile_huber(*pairs, 1.0, jnp.array([0.8, 0.2])) == close(0.8 * 0.0625 + 0.2 * 1.75)


def test_the_gradient_of_the_quantile_loss():
    slope = jax.grad(quantile_huber)(
        jnp.array([0.0, 1]), jnp.array([0.25, 0.75]), jnp.array([0.5, 3]), 1.0
    )
    assert slope == close([-0.1875, -0.3125])


def test_a_fraction_is_embedded_by_cosines():
    assert cosines(jnp.array(0.25), 4) == close([0.707107, 0, -0.707107, -1])


def test_proposed_fractions_follow_the_wasserstein_gradient():
    """The quantile function is the square."""
    widths = jnp.array([0.2, 0.3, 0.5])
    edges, middles = edges_and_midpoints(widths)
    gradient = wasserstein_gradient(edges**2, middles**2)
    assert (middles, gradient) == (close([0.1, 0.35, 0.75]), close([-0.0525, -0.185]))
    assert Returns(middles**2, widths).mean() == close(0.32)
    loss = jax.grad(rollick.FQF(fraction_entropy=0).fraction_loss, has_aux=True)
    assert loss(jnp.log(widths), gradient, 1.0) == (
        close([-0.0269, -0.0246, 0.0515]),
        close(1.029653),
    )


def test_uneven_fractions_weigh_the_mean():
    assert Returns(jnp.array([0.0, 10]), jnp.array([0.9, 0.1])).mean() == close(1)


def test_dueling_centres_the_advantages_of_each_state_alone():
    head = PerAction(lambda x: x * jnp.array([1.0, 2, 6]), lambda x: x, options=3)
    assert head(jnp.array([[1.0], [10]]))[..., 0] == close([[-1, 0, 4], [-10, 0, 40]])


@pytest.mark.parametrize(
    ("q_lambda", "expected"),
    [(0.5, [3.97, 5.6, 5.7, 4, 7.7]), (0, [1.9, 5.6, 4.8, 4, 7.7]), (1, [6.04, 5.6, 6.6, 4, 7.7])],
)
def test_pqn_targets_are_lambda_returns_of_the_best_value(q_lambda, expected):
    def seen(*best):
        return Observation(jnp.array(best)[:, None, None] - jnp.array([1.0, 0]), (), None)

    time = jnp.arange(5)[:, None]
    rollout = Transition(
        seen(0.5, 1, 1.5, 2, 2.5),
        None,
        time + 1.0,
        seen(1, 4, 2, 9, 3),
        time == 3,
        time == 1,
        time >= 0,
        None,
    )
    network = Network(lambda observation: observation.vector, lambda features: features)
    assert rollick.PQN(gamma=0.9, q_lambda=q_lambda).targets(network, rollout)[:, 0] == close(
        expected
    )


class Gamble(probes.Probe):
    """One action pays anything from 0 to 10, and the other a sure 4."""

    observation_space, action_space = spaces.Box(0, 1, (4,)), spaces.Discrete(2)

    def start(self):
        return np.ones(4)

    def move(self, action):
        return np.ones(4), 4.0 if action else self.np_random.uniform(0, 10), True, False


def gamble(algorithm, **changes):
    """Enough samples, and a slow enough end, to hold a mean of 5 to within 5%."""
    options = {
        "steps": 12_000,
        "num_envs": 8,
        "buffer_size": 24_000,
        "updates_per_step": 0.15,
        "epsilon": 1,
    }
    options |= (
        {"learning_rate": "linear 5e-3 0", "quantiles": 8}
        if algorithm != "c51"
        else {"learning_rate": "linear 5e-3 0"}
    )
    return train(algorithm, Gamble, **options | changes)


@slow
@pytest.mark.parametrize("seed", range(10))
def test_fqfs_fractions_do_not_collapse(seed):
    run = gamble("fqf", seed=seed)
    values, probabilities = run.policy.return_distribution(np.ones(4))
    assert (values * probabilities).sum(-1) == approx(np.array([5, 4]), rel=0.05)
    assert np.log(8) / 2 < min(column(run, "learn/fraction_entropy")) < np.log(8) - 1e-5


@slow
@pytest.mark.parametrize("algorithm", ["c51", "qrdqn", "iqn"])
def test_a_gambles_spread_is_learned_and_can_be_plotted(algorithm, tmp_path):
    policy = gamble(algorithm, **{} if algorithm == "c51" else {"huber_threshold": 0.05}).policy
    values, probabilities = policy.return_distribution(np.ones(4))
    means = (values * probabilities).sum(-1)
    spreads = np.sqrt(((values - means[:, None]) ** 2 * probabilities).sum(-1))
    assert means == approx(np.array([5, 4]), rel=0.05)
    assert spreads == approx(np.array([10 / 12**0.5, 0]), abs=0.35)
    assert len(rollick.plot_returns(policy, np.ones(4), "returns.png").axes[0].lines) == 4
    assert (tmp_path / "returns.png").read_bytes().startswith(b"\x89PNG")


@slow
def test_a_risk_averse_iqn_takes_the_sure_thing():
    assert gamble("iqn", risk=0.3).policy(np.ones(4)) == 1


def test_a_method_of_means_has_no_distribution_to_show():
    with pytest.raises(rollick.Refused, match="mean returns only"):
        rollick.plot_returns(train("dqn", Gamble, steps=1).policy, np.ones(4))


def test_returns_far_outside_c51s_support_draw_one_warning(capsys):
    train("c51", Gamble, steps=600)
    assert not capsys.readouterr().err
    train("c51", Gamble, steps=600, reward_function=lambda *_: 100)
    assert capsys.readouterr().err.count("Widen it with --support") == 1


@slow
@pytest.mark.parametrize("algorithm", ["dqn", "c51", "fqf", "sac"])
def test_the_options_of_replay_combine(algorithm):
    known = {field.name for field in dataclasses.fields(getattr(rollick, algorithm.upper()))}
    options = {name: True for name in ("double", "dueling", "prioritised") if name in known}
    run = train(algorithm, probes.Chain(continuous=algorithm == "sac"), n_step=2, **options)
    assert run.policy.value(np.eye(4)[:3]) == approx(np.array(probes.Chain.VALUES), rel=0.05)
