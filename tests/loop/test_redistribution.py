"""Late rewards spread over the steps that earned them: the fit, the values learned, and resume."""

import gymnasium
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from helpers import column, interrupt_at, same_weights, train
from pytest import approx

import rollick
from rollick.maths.decomposition import fit_ridge


class Bill(gymnasium.Env):
    """Each action that matches the coin earns 1, but nothing is paid until the twentieth step."""

    observation_space, action_space = spaces.Box(-1, 1, (2,)), spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.age, self.owed, self.coin = 0, 0.0, 0
        return np.zeros(2, np.float32), {}

    def step(self, action):
        earned, self.coin = float(action == self.coin), self.np_random.integers(2)
        self.age, self.owed = self.age + 1, self.owed + earned
        ends = self.age == 20
        return np.float32([self.coin, earned]), self.owed * ends, False, ends, {}


def fit(inputs, targets):
    table = np.c_[np.ones(len(inputs)), inputs, targets]
    return fit_ridge(jnp.float32(table.T @ table))


def test_ridge_finds_a_line_and_the_noise_around_it():
    random = np.random.default_rng(0)
    inputs = random.normal(size=(2000, 2))
    weights, error = fit(inputs, 3 + inputs @ [2, -1] + random.normal(0, 0.5, 2000))
    assert weights == approx([3, 2, -1], abs=0.05)
    assert error == approx(0.25, rel=0.1)


def test_ridge_does_not_claim_to_explain_noise_by_many_features():
    random = np.random.default_rng(0)
    weights, error = fit(random.normal(size=(40, 30)), targets := random.normal(size=40))
    assert error > 0.7 * targets.var()
    assert np.abs(weights[1:]).max() < 0.2


def test_with_no_discount_at_all_each_step_is_credited_and_the_run_resumes_exactly():
    # With gamma 0, the only step that the task itself pays is cut off from the other nineteen.
    settings = {"redistribute": True, "gamma": 0, "steps": 3000, "log_every": 500}
    settings |= {"learning_starts": 1000, "updates_per_step": 0.5, "hidden": (16,)}
    run = train("dqn", Bill, out="whole", **settings)
    assert rollick.evaluate(run.policy, Bill, episodes=5).mean_return == 20
    assert column(run, "learn/redistribution_error")[-1] < 0.01
    with pytest.raises(KeyboardInterrupt):
        train("dqn", Bill, out="parts", callback=interrupt_at(1500), **settings)
    assert rollick.resume("parts", quiet=True).exact and same_weights("whole", "parts")
