"""Augmented random search: its step by hand, and tasks that only whole episodes can judge."""

import jax.numpy as jnp
import numpy as np
import probes
import pytest
from gymnasium import spaces
from helpers import cases, column, same_weights, saved_arrays, slow, weights, without_times
from pytest import approx
from test_erl import Aim, CompiledLottery, Lottery, interrupt_after

import rollick
from rollick.agents.ars import ascent


def train(env, **changes):
    settings = {"steps": 2000, "directions": 4, "eval_every": 0, "quiet": True}
    return rollick.train("ars", env, **settings | changes)


@pytest.mark.parametrize("unit", [1, 1e-6, 1e6])
def test_a_step_follows_the_best_directions_in_any_units(unit):
    returns = unit * jnp.array([[7.0, 1], [4, -20], [3, 5]])
    # The second direction has the worst best. The other four returns have a variance of 5.
    assert ascent(jnp.eye(3), returns, 2) == approx(np.array([6, 0, -2]) / (2 * 5**0.5))


def test_equal_returns_move_nothing():
    assert not ascent(jnp.eye(2), jnp.ones((2, 2)), 2).any()


class Patience(probes.Probe):
    """The first action earns 1 at once, or else 1.1 after 30 steps."""

    observation_space, action_space = spaces.Box(0, 1, (4,)), probes.actions(False)

    def start(self):
        self.time = 0
        return probes.one_hot(0, 4)

    def move(self, action):
        self.time += 1
        self.waits = bool(action) if self.time == 1 else self.waits
        reward = 1.1 * (self.time == 30) if self.waits else float(self.time == 1)
        return probes.one_hot(1, 4), reward, self.time == 30, False


def test_a_late_reward_counts_in_full():
    run = train(Patience)
    assert run.policy(probes.one_hot(0, 4)) == 1
    assert run.metrics[-1]["updates"] == 2000 // (8 * 30)


@pytest.mark.parametrize(
    ("env", "num_envs"), cases([(Lottery, 3), (Lottery, 8), (CompiledLottery, 5)], [])
)
def test_luck_is_the_same_both_ways_along_a_direction(env, num_envs):
    run = train(env, num_envs=num_envs)
    assert min(column(run, "learn/return_spread")) > 0
    assert not any(x.any() for name, x in weights(run.path).items() if "layers" in name)


@slow
@pytest.mark.parametrize("hidden", [(), (8,)])
def test_it_finds_the_best_setting_and_a_run_goes_on_from_there(hidden):
    run = train(Aim, hidden=hidden, steps=4000)
    child = train(Aim, hidden=hidden, steps=8, init_from=run.path, learning_rate=0.001)
    for policy in (run.policy, child.policy):
        assert policy(probes.one_hot(0, 4)) == approx([0.5, -0.3], abs=0.05)


@slow
def test_it_takes_only_legal_moves_and_learns_the_best():
    assert rollick.evaluate(train(probes.LegalMoves).policy, probes.LegalMoves).mean_return > 0.85


@slow
def test_a_run_stopped_in_mid_iteration_ends_as_if_it_never_was():
    train(probes.Wander, out="whole")
    with pytest.raises(KeyboardInterrupt):
        train(probes.Wander, out="broken", callback=interrupt_after(700))
    assert any(x.any() for name, x in saved_arrays("broken").items() if name.endswith(".returns"))
    assert rollick.resume("broken", quiet=True).exact
    assert same_weights("whole", "broken")
    assert without_times("whole") == without_times("broken")


def test_a_setting_that_it_would_ignore_is_refused():
    with pytest.raises(rollick.Refused, match="no discount.* Leave out --gamma and --batch-size"):
        rollick.ARS(gamma=0.9, batch_size=8)
