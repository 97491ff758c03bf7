"""Exploring by novelty: cells in any units, prizes told from charges, and a deep task solved."""

import gymnasium
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from helpers import column, interrupt_at, same_weights, slow, train

import rollick
from rollick.core import Timestep
from rollick.loop.novelty import Prizes
from rollick.maths.cells import Ruler, hash_cells


class Lock(gymnasium.Env):
    """Only the right twelve turns open it, which random play finds once in 4,096 episodes."""

    CODE = 0, 1, 1, 0, 1, 0, 0, 0, 1, 1, 0, 1
    observation_space, action_space = spaces.MultiDiscrete([13, 2]), spaces.Discrete(2)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.turns, self.is_right = 0, True
        return np.array([0, 1]), {}

    def step(self, action):
        self.is_right &= bool(action == self.CODE[self.turns])
        self.turns += 1
        ends = self.turns == len(self.CODE)
        return np.array([self.turns, self.is_right]), float(ends and self.is_right), ends, False, {}


def cells_of(numbers):
    numbers, blank, every = jnp.array(numbers), jnp.zeros(2), jnp.ones(len(numbers), bool)
    ruler = Ruler(blank, blank).including(numbers, every, every[0], every[0])
    return np.array(hash_cells(ruler.codes(numbers), None))


def test_cells_are_the_same_in_any_units_and_coarse_ones_join_more():
    numbers = np.float32([[0, 0], [0.01, 0], [0.2, 0], [1, 1]])
    cells = cells_of(numbers)
    assert (cells == cells_of(numbers * np.float32([1024, 0.125]) + 64)).all()
    # Across a span of 1, there are 16, 5 and 1.5 cells.
    assert [len({*each}) for each in cells.T] == [3, 3, 2]


@pytest.mark.parametrize(
    ("usual", "last", "is_prize"),
    [(0, 1, True), (0, -1, False), (-1, 0, True), (-1, -1, True), (-1, -100, False)],
)
def test_a_prize_is_a_gain_or_an_escape_from_constant_charges(usual, last, is_prize):
    def step(reward, terminated=False, truncated=False):
        ends = np.array([terminated or truncated])
        flags = np.array([terminated]), np.array([truncated]), np.array([True]), ends, ends
        return Timestep(None, jnp.float32([reward]), *map(jnp.array, flags), None)

    prizes = Prizes.none(1)
    for count in range(1, 5):
        prizes = prizes.after(step(usual, truncated=count == 4), 1 / count)
    assert not prizes.is_met
    assert prizes.after(step(last, terminated=True), 0).is_met == is_prize


@slow
def test_novelty_opens_a_lock_that_chance_does_not_and_resumes_exactly():
    settings = {"epsilon": 0.05, "steps": 6000, "buffer_size": 8192, "log_every": 500}
    assert not any(column(train("dqn", Lock, **settings), "train/return"))
    run = train("dqn", Lock, novelty=True, out="whole", **settings)
    assert rollick.evaluate(run.policy, Lock, episodes=1).mean_return == 1
    weights = column(run, "learn/novelty")
    assert (weights[0], weights[-1]) == (1, 0)
    with pytest.raises(KeyboardInterrupt):
        train("dqn", Lock, novelty=True, out="parts", callback=interrupt_at(1500), **settings)
    assert rollick.resume("parts", quiet=True).exact and same_weights("whole", "parts")
