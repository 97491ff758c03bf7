"""What random play shows of hidden state, delay and late rewards."""

import numpy as np
import pytest
from helpers import slow
from pytest import approx

from rollick.core import Continuous, Frame
from rollick.resolve.history import measure_history
from rollick.resolve.horizon import is_sum_of_steps, measure_lateness
from rollick.resolve.probe import Played

STEPS, LENGTH = 2000, 20


def play(step, unit=1.0):
    """`step(observations, actions)` gives the next observation and a reward."""
    random, rows = np.random.default_rng(0), []
    for _ in range(STEPS // LENGTH):
        seen, actions = [random.normal()], []
        for age in range(LENGTH):
            actions.append(random.uniform(-1, 1))
            following, reward = step(seen, actions)
            rows.append((seen[-1], actions[-1], reward, following, age, age == LENGTH - 1))
            seen.append(following)
    seen, actions, rewards, following, ages, ends = map(np.array, zip(*rows, strict=True))
    frames = [Frame(np.float32(unit * (x[:, None] + 9)), None, (), None) for x in (seen, following)]
    return Played(frames[0], actions[:, None], unit * rewards, frames[1], ages, ends)


def shown(seen, actions):
    return np.sin(3 * seen[-1]) + actions[-1], -abs(seen[-1])


def hidden_speed(seen, actions):
    return seen[-1] + 0.1 * sum(actions), 0.0


def hidden_by_jolts(seen, actions):
    """It drifts at a speed of its own, and each episode ends with a jolt that dwarfs that."""
    speed = seen[-1] - seen[-2] if len(seen) > 1 else 0.03 * np.sin(1000 * seen[0])
    return seen[-1] + speed + 0.3 * np.sin(999 * actions[-1]) * (len(actions) == LENGTH), 0.0


def delayed(steps):
    return lambda seen, actions: (0.9 * seen[-1] + [*[0] * steps, *actions][-1 - steps], 0.0)


def cued(seen, actions):
    return 0.0, actions[-1] * np.sign(seen[0])


def paid_late(seen, actions):
    return 0.9 * seen[-1] + actions[-1], sum(seen) * (len(actions) == LENGTH)


@pytest.mark.parametrize("unit", [1.0, 1e-3])
@pytest.mark.parametrize(
    ("step", "frames", "has_cue"),
    [
        (shown, 1, False),
        (hidden_speed, 2, False),
        (hidden_by_jolts, 2, False),
        (delayed(3), 4, False),
        pytest.param(delayed(7), 8, False, marks=slow),
        (cued, 1, True),
    ],
)
def test_a_policy_gets_as_much_of_the_past_as_the_next_step_depends_on(step, frames, has_cue, unit):
    assert measure_history(play(step, unit), (), Continuous(1))[:2] == (frames, has_cue)


@pytest.mark.parametrize(("first_shown", "has_hidden_state"), [(0, False), (1, True)])
def test_among_many_numbers_one_that_is_hard_to_predict_is_not_taken_for_hidden_state(
    first_shown, has_hidden_state
):
    """A place moves by the product of two slow numbers. A hundred others are quick and noisy."""
    random = np.random.default_rng(0)
    states = [random.normal(size=(STEPS // LENGTH, 103))]
    kept = np.array([0.98, 0.98, 0] + [0.0] * 100)
    for _ in range(LENGTH):
        state = states[-1]
        following = kept * state + np.sqrt(1 - kept**2) * random.normal(size=state.shape)
        following[:, 2] = state[:, 2] + 0.01 * state[:, 0] * state[:, 1]
        states.append(following)
    paths = np.float32(states).swapaxes(0, 1)[..., first_shown:]
    before, after = (
        Frame(x.reshape(STEPS, -1), None, (), None) for x in (paths[:, :-1], paths[:, 1:])
    )
    ages, actions = np.arange(STEPS) % LENGTH, random.uniform(-1, 1, (STEPS, 1))
    played = Played(before, actions, actions[:, 0], after, ages, ages == LENGTH - 1)
    assert (measure_history(played, (), Continuous(1)).frames > 1) == has_hidden_state


def test_a_sum_that_is_paid_late_is_no_cue():
    assert not measure_history(play(paid_late), (), Continuous(1)).has_cue


@pytest.mark.parametrize("unit", [1.0, 1e-3])
@pytest.mark.parametrize(
    ("payment", "is_sum"),
    [
        (lambda actions: -np.square(actions).sum(), True),
        (lambda actions: actions[-1], False),
        (lambda actions: np.sign(actions[0] * actions[9]), False),
    ],
    ids=["every step", "the last step", "two steps together"],
)
def test_a_payment_is_told_to_be_a_sum_over_steps(payment, is_sum, unit):
    def step(seen, actions):
        return 0.5 * seen[-1] + actions[-1], payment(actions) if len(actions) == LENGTH else 0.0

    assert is_sum_of_steps(play(step, unit), (), Continuous(1)) == is_sum


def test_rewards_are_late_if_every_episode_is_paid_but_seldom():
    assert measure_lateness(play(paid_late)) == (approx(LENGTH), False)
    assert measure_lateness(play(shown)) is None
    rare = play(lambda seen, actions: (0.0, float(actions[-1] > 0.98)))
    assert measure_lateness(rare) is None


def test_waiting_pays_where_a_discount_would_take_the_smaller_and_sooner_reward():
    def choice(seen, actions):
        is_patient = actions[0] > 0
        return 0.0, (1 + 0.1 * is_patient) * (len(actions) == (LENGTH if is_patient else 1))

    assert measure_lateness(play(choice)).repays_waiting
