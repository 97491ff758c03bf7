"""Each expected number is worked by hand."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from pytest import approx

from rollick.core import Choices
from rollick.maths.counting import Count
from rollick.maths.distributions import Categorical, Gaussian, SquashedGaussian
from rollick.maths.keys import key_from, normal
from rollick.maths.losses import clipped_surrogate, estimated_kl, huber, standardised
from rollick.maths.moments import Moments
from rollick.maths.noise import epsilon_greedy, ornstein_uhlenbeck, smoothed, uniform_action
from rollick.maths.packing import Packing
from rollick.maths.returns import advantages


def close(values):
    return approx(np.array(values), abs=1e-5)


def floats(*values):
    return jnp.array(values, jnp.float32)


def worked_advantages(gae_lambda, valid=(1, 1, 1, 1, 1), limit=1):
    """Five steps at gamma 0.9: a time limit at the second, and a termination at the fourth."""
    value = floats(0.5, 1, 1.5, 2, 2.5)
    ends = jnp.arange(5) == 3, jnp.arange(5) == limit, jnp.array(valid, bool)
    estimate = advantages(
        floats(1, 2, 3, 4, 5), value, floats(1, 4, 2, 9, 3), *ends, 0.9, gae_lambda
    )
    return estimate, estimate + value


def test_one_step_advantages_bootstrap_past_a_time_limit_but_not_a_termination():
    assert worked_advantages(0.0)[0] == close([1.4, 4.6, 3.3, 2, 5.2])


def test_advantages_stop_summing_at_either_end():
    estimate, target = worked_advantages(0.8)
    assert estimate == close([1.4 + 0.72 * 4.6, 4.6, 3.3 + 0.72 * 2, 2, 5.2])
    assert target == close([5.212, 5.6, 6.24, 4, 7.7])


def test_lambda_one_gives_the_plain_discounted_return():
    assert worked_advantages(1.0)[1] == close([6.04, 5.6, 6.6, 4, 7.7])


def test_advantages_pass_over_a_step_that_was_not_taken():
    assert worked_advantages(0.8, (1, 0, 1, 1, 1), limit=4)[0][0] == close(1.4 + 0.72 * 4.74)


def test_a_cut_that_came_without_a_step_still_stops_the_sum():
    assert worked_advantages(0.8, (1, 0, 1, 1, 1))[0][0] == close(1.4)


def test_clipping_takes_the_pessimistic_side():
    ratio = floats(1.5, 0.5, 1.5, 0.5)
    assert clipped_surrogate(ratio, floats(1, 1, -1, -1), 0.2) == close([1.2, 0.5, -1.5, -0.8])
    assert estimated_kl(jnp.log(ratio)).mean() == close(0.143841)


def test_huber_is_square_near_zero_and_straight_beyond():
    assert huber(floats(0.5, -3)) == close([0.125, 2.5])
    assert huber(floats(15), 10.0) == close([100])


def test_equal_advantages_standardise_to_zero_and_invalid_ones_are_left_out():
    assert standardised(floats(3, 3, 3), jnp.ones(3, bool)) == close([0, 0, 0])
    assert standardised(floats(1, 3, 50), jnp.arange(3) < 2)[:2] == close([-1, 1])


def test_squashed_gaussian_includes_the_slope_of_tanh():
    policy = SquashedGaussian(floats(0.5, -1), jnp.log(floats(0.5, 1)))
    action, log_probability = policy.from_draw(floats(1, 0.5))
    assert action == close([0.761594, -0.462117])
    assert log_probability == close(-0.661939)


def test_squashed_gaussian_stays_accurate_when_saturated():
    assert SquashedGaussian(floats(10), floats(0)).from_draw(floats(0))[1] == close(17.694767)


def test_gaussian_sums_over_the_action():
    policy = Gaussian(floats(0, 1), jnp.log(floats(1, 2)))
    assert policy.log_probability(floats(1, 1)) == close(-0.5 - np.log(2) - np.log(2 * np.pi))
    assert policy.entropy() == close(1 + np.log(2) + np.log(2 * np.pi))


def test_choices_of_unequal_size_ignore_padding_and_illegal_moves():
    policy = Categorical.of(floats(0, 0, 9, 1, 1), (2, 3), jnp.array([1, 1, 0, 1, 1], bool))
    assert policy.entropy() == close(2 * np.log(2))
    assert policy.log_probability(jnp.array([0, 2])) == close(np.log(0.25))
    assert policy.mode().tolist() == [0, 1]


def test_normal_draws_have_the_quantiles_of_a_normal():
    draws = np.array(normal(key_from(), (400_000,)))
    quantiles = np.quantile(draws, [0.00135, 0.15866, 0.5, 0.84134, 0.99865])
    assert quantiles == approx([-3, -1, 0, 1, 3], abs=0.04)


def test_normal_draws_are_box_and_mullers_to_the_ends_of_their_range(monkeypatch):
    radius, turn = np.meshgrid([0, 0.3, 1 - 2.0**-23], np.arange(64) / 64)
    monkeypatch.setattr(jax.random, "uniform", lambda *_: jnp.array([radius, turn]))
    exact = np.sqrt(-2 * np.log(1 - radius)) * np.cos(2 * np.pi * turn)
    assert jax.jit(lambda: normal(key_from(), turn.shape))() == approx(exact, abs=2e-6)


def test_ou_noise_follows_its_recurrence():
    first = ornstein_uhlenbeck(floats(0), floats(1), 0.15)
    second = ornstein_uhlenbeck(first, floats(-0.5), 0.15)
    assert 0.2 * jnp.concatenate([first, second]) == close([0.2, 0.07])


def test_target_smoothing_clips_the_noise_and_then_the_action():
    assert smoothed(floats(0.9, -0.2), floats(1, -4), 0.2, 0.5) == close([1, -0.7])


@pytest.mark.parametrize(("epsilon", "expected"), [(0.0, [0, 0, 1]), (0.4, [0.2, 0, 0.8])])
def test_epsilon_greedy_spreads_its_chance_over_the_legal_moves(epsilon, expected):
    values, mask = jnp.tile(floats(1, 9, 2), (20_000, 1)), jnp.tile(jnp.arange(3) != 1, (20_000, 1))
    chosen = epsilon_greedy(values, mask, epsilon, jax.random.key(0))
    assert np.bincount(chosen[:, 0], minlength=3) / 20_000 == approx(expected, abs=0.01)


def test_warm_up_moves_are_uniform_in_each_choice():
    chosen = uniform_action(Choices((2, 3)), 20_000, None, jax.random.key(0))
    assert np.bincount(chosen[:, 0]) / 20_000 == approx([1 / 2] * 2, abs=0.015)
    assert np.bincount(chosen[:, 1]) / 20_000 == approx([1 / 3] * 3, abs=0.015)


def test_a_count_carries_past_32_bits():
    before = Count.of(2**32 - 100)
    after = before.plus(1000)
    assert (int(after), int(after.capped())) == (2**32 + 900, 2**31 - 1)
    assert after.roughly() == approx(2.0**32)


def test_moments_equal_those_of_all_the_valid_samples():
    random = np.random.default_rng(0)
    samples, valid = random.normal(1000, 3, (20, 5, 3)), random.random((20, 5)) < 0.5
    moments = Moments.empty((3,))
    for rows, flags in zip(samples, valid, strict=True):
        moments = moments.including(jnp.array(rows, jnp.float32), jnp.array(flags))
    assert moments.mean == approx(samples[valid].mean(0), rel=1e-6)
    assert moments.variance == approx(samples[valid].var(0), rel=1e-3)


@pytest.mark.parametrize("xp", [np, jnp])
def test_packing_keeps_every_bit(xp):
    tree = [
        np.float32([[1e-42, -0.0]]),
        np.int32(-7),
        np.uint32([2**32 - 1]),
        np.array([True, False]),
        np.uint8([3]),
    ]
    packing = Packing.of(tree)
    arrays = packing.pack(tree, xp)
    assert len(arrays) == 2
    for before, after in zip(tree, map(np.asarray, packing.unpack(arrays)), strict=True):
        assert (after.dtype, after.shape, after.tobytes()) == (
            before.dtype,
            before.shape,
            before.tobytes(),
        )
