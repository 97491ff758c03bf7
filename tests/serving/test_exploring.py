"""An explored action is legal, and is drawn as often as its probability says."""

from collections import Counter
from random import Random

import numpy as np
import pytest
from gymnasium import spaces
from pytest import approx

from rollick.serving.exploring import Explorer
from rollick.spaces.logged import LoggedChoices, LoggedMixture


def draws(share, space, action, mask=None, reach=None, count=2000):
    explorer, mask = Explorer(share, Random(0)), None if mask is None else np.bool_(mask)
    return [explorer.vary(space, action, mask, reach) for _ in range(count)]


def chances_of(drawn):
    """Return each action's probability, having checked it against how often that was drawn."""
    pairs = [(tuple(np.ravel(action).tolist()), chance) for action, chance in drawn]
    for (_, chance), count in Counter(pairs).items():
        assert count / len(pairs) == approx(chance, abs=0.03)
    return dict(pairs)


def test_a_choice_is_drawn_from_all_the_legal_ones():
    # 0.3 is shared among three legal options, and the greedy one has the other 0.7 too.
    drawn = draws(0.3, spaces.Discrete(4, start=1), 2, [1, 1, 0, 1])
    assert chances_of(drawn) == approx({(1,): 0.1, (2,): 0.8, (4,): 0.1})
    # A rule may choose what is illegal, which chance then never does.
    drawn = draws(0.3, spaces.Discrete(3), 0, [0, 1, 1])
    assert chances_of(drawn) == approx({(0,): 0.7, (1,): 0.15, (2,): 0.15})


def test_a_choice_among_logged_prices_keeps_their_values():
    drawn = draws(0.4, LoggedChoices([[4.5, 9.25]]), np.float32(4.5))
    assert chances_of(drawn) == approx({(4.5,): 0.8, (9.25,): 0.2})


def test_several_choices_are_drawn_together():
    drawn = draws(0.4, spaces.MultiDiscrete([2, 3]), np.array([0, 2]), [1, 1, 1, 0, 1])
    assert chances_of(drawn) == approx({(0, 0): 0.1, (0, 2): 0.7, (1, 0): 0.1, (1, 2): 0.1})


def test_an_amount_at_its_bound_has_half_a_normal_and_twice_its_density():
    # A tenth of the range is a deviation of 2.
    drawn = draws(0.1, spaces.Box(10, 30, (1,)), np.float32([10]))
    amounts, densities = np.array([(action[0], density) for action, density in drawn]).T
    assert amounts.min() > 10 and amounts.mean() == approx(10 + 2 * np.sqrt(2 / np.pi), abs=0.08)
    normal = np.exp(-((amounts - 10) ** 2) / 8) / (2 * np.sqrt(2 * np.pi))
    assert densities == approx(2 * normal, rel=1e-4)


def test_whole_amounts_are_rounded_unless_a_mask_has_flags_for_them():
    space = spaces.Box(0, 4, (1,), int)
    # With a deviation of 1, the normal has 0.3829 within a half, and 0.9876 within two and a half.
    chances = chances_of(draws(0.25, space, np.array([2])))
    assert (chances[(2,)], sum(chances.values())) == approx((0.3829 / 0.9876, 1), abs=1e-4)
    drawn = draws(0.5, space, np.array([2]), [1, 0, 1, 0, 0])
    assert chances_of(drawn) == approx({(0,): 0.25, (2,): 0.75})


def test_an_amount_stays_within_its_reach():
    drawn = draws(0.5, spaces.Box(0, 10, (1,)), np.float32([5]), reach=([4.0], [5.5]))
    amounts, densities = np.array([(action[0], density) for action, density in drawn]).T
    assert 4 < amounts.min() < amounts.max() < 5.5
    assert (1 / densities).mean() == approx(1.5, rel=0.01)


@pytest.mark.parametrize(
    ("space", "size"),
    [
        (spaces.Dict(gear=spaces.Discrete(3), power=spaces.Box(0, 2, (2,))), 3 * 2 * 2),
        (spaces.OneOf([spaces.Box(0, 2, (1,)), spaces.Discrete(1), spaces.Box(1, 4, (1,))]), 6),
        (LoggedMixture([spaces.Box(0, 5, ()), LoggedChoices([[3, 70]])]), 5 * 2),
        (spaces.Tuple([spaces.MultiBinary(2), spaces.Box(7, 7, (1,))]), 4),
    ],
)
def test_the_mean_of_one_over_the_probability_is_the_size_of_the_space(space, size):
    space.seed(0)
    actions, probabilities = zip(*draws(0.6, space, space.sample()), strict=True)
    assert all(action in space for action in actions)
    assert np.mean(1 / np.array(probabilities)) == approx(size, rel=0.06)
