"""Discounting by the time that each step took."""

import gymnasium
import jax.numpy as jnp
import pytest
from helpers import slow, train
from probes import Chain, one_hot
from pytest import approx

import rollick
from rollick.buffers.endings import Endings
from rollick.maths.returns import advantages, discount_over, n_step_return

DURATIONS, NO = jnp.float32([2, 1, 3]), jnp.zeros(3, bool)
VALUES = 1 + 0.9**2 + 0.9**3, 1 + 0.9, 1


def test_a_sum_of_rewards_is_discounted_by_the_time_before_each():
    rewards, taken = jnp.float32([1, 4, 8]), jnp.array([True, True, False])
    assert n_step_return(rewards, NO, ~NO, 0.5, DURATIONS) == (1 + 4 / 4 + 8 / 8, 0.5**6)
    assert n_step_return(rewards, NO, taken, 0.5, DURATIONS) == (1 + 4 / 4, 0.5**3)
    endings = Endings.empty(4, 1, has_durations=True).filled(
        *(jnp.float32([[1], [4], [8], [0]]), jnp.array([3]), jnp.array([3]), 0.5),
        jnp.float32([[2], [1], [3], [0]]),
    )
    assert endings.reward[:3, 0].tolist() == [3, 4 + 8 / 2, 8]
    assert endings.discount[:3, 0].tolist() == [0.5**6, 0.5**4, 0.5**3]


def test_an_advantage_is_discounted_by_time_and_fades_by_steps():
    # The errors are 1 + 8/4 - 0, 1 + 8/2 - 0 and 1 + 8/8 - 0, and lambda is a half.
    ones, discount = jnp.ones(3), discount_over(DURATIONS, 0.5)
    estimate = advantages(ones, 0 * ones, 8 * ones, NO, NO, ~NO, discount, 0.5)
    assert estimate.tolist() == [3 + (5 + 2 / 4) / 8, 5 + 2 / 4, 2]


class Timed(Chain):
    def move(self, action):
        return *super().move(action), {"duration": (2, 1, 3)[self.place - 1], "cost": 0}


class JaxTimed(rollick.JaxEnv):
    observation_space, action_space = Chain().observation_space, Chain().action_space

    def reset(self, key):
        return jnp.int32(0), jnp.eye(4)[0]

    def step(self, place, action, key):
        info = {"duration": DURATIONS[place]}
        return place + 1, jnp.eye(4)[place + 1], jnp.float32(1), place == 2, jnp.bool_(False), info


@slow
@pytest.mark.parametrize(
    ("algorithm", "env", "changes"),
    [
        ("dqn", Timed, {"n_step": 2, "num_envs": 2, "workers": 1}),
        ("dqn", JaxTimed, {}),
        ("ppo", lambda: gymnasium.vector.SyncVectorEnv([Timed] * 2), {}),
        ("ppo", Timed, {"limit": {"cost": 1}}),
        ("td3", lambda: Timed(continuous=True), {"n_step": 3, "limit": {"cost": 1}}),
    ],
)
def test_an_environment_gives_durations_in_its_info(algorithm, env, changes):
    policy = train(algorithm, env, durations=True, **changes).policy
    assert [policy.value(one_hot(place, 4)) for place in range(3)] == approx(VALUES, abs=0.06)


@slow
def test_an_environment_with_no_durations_is_not_taken_to_have_equal_ones():
    with pytest.raises(rollick.RunFailed, match=r"info\['duration'\]"):
        train("dqn", Chain, durations=True)
    with pytest.raises(rollick.Refused, match=r"info\['duration'\]"):
        train("dqn", "CartPole-v1", durations=True)
