"""A learned model of the task, and the steps that it imagines."""

import gymnasium
import jax.numpy as jnp
import numpy as np
import probes
import pytest
from gymnasium import spaces
from helpers import column, interrupt_at, same_weights, slow, train
from pytest import approx

import rollick
from rollick.core import Frame
from rollick.loop.imagination import Range, correct
from rollick.maths.moments import Moments
from rollick.networks.preprocessor import Preprocessor


class Slide(probes.Probe):
    """An action moves a point, and its distance from 0 is charged. With `noise`, it jumps about."""

    observation_space, action_space = spaces.Box(-9, 9, (1,)), spaces.Box(-1, 1, (1,))

    def __init__(self, noise=False):
        self.noise = noise

    def start(self):
        self.place, self.age = self.np_random.uniform(-1, 1, 1), 0
        return np.float32(self.place)

    def move(self, action):
        self.place, self.age = self.place + 0.3 * np.clip(action, -1, 1), self.age + 1
        reward = -abs(self.place[0])
        if self.noise:
            self.place += self.np_random.normal(size=1)
            reward = self.np_random.normal()
        return np.float32(self.place), float(reward), False, self.age == 10


def imagining(**changes):
    settings = {"model_share": 0.8, "model_hidden": (32, 32), "updates_per_step": 8}
    return (
        settings | {"steps": 400, "num_envs": 1, "learning_starts": 100, "log_every": 100} | changes
    )


def test_an_imagined_step_borrows_a_real_reward_only_where_it_branches_off():
    # The columns are a change, a reward, a last reward and the chance of an end.
    predicted, errors = jnp.float32([[1, 2, 10, 0.25]] * 2), jnp.float32([[0.5, 2, 0, 0.25]] * 2)
    change, reward, chance = correct(predicted, errors, jnp.array([False, True]))
    assert change.tolist() == [[1.5], [1.5]] and chance.tolist() == [0.5, 0.25]
    assert reward.tolist() == [0.5 * 4 + 0.5 * 10, 0.75 * 2 + 0.25 * 10]


def test_a_rollout_may_stray_only_a_little_from_real_inputs():
    known = Range(jnp.zeros(2), jnp.zeros(2)).including(jnp.float32([[-1, 0], [2, 1]]))
    near = known.is_near(jnp.float32([[2.4, 0], [2.6, 0], [0, -0.6]]))
    assert near.tolist() == [True, False, False]
    assert known.including(jnp.zeros((1, 2))).high.tolist() == approx([1.997, 0.999])


@pytest.mark.parametrize("shows_changes", [False, True])
def test_an_imagined_frame_joins_the_stack_as_a_real_one_would(shows_changes):
    def moments(mean, variance):
        return Moments.empty((1,))._replace(
            mean=jnp.float32([mean]), variance=jnp.float32([variance])
        )

    read = Preprocessor(
        moments(10, 4), (), 3, changes=moments(0.3, 0.16) if shows_changes else None
    )
    before, after = (
        read(Frame(jnp.float32([x])[..., None], None, (), None)).vector
        for x in ([11, 12, 11.5], [12, 11.5, 13])
    )
    # A change's root mean square is 0.5, and a number's deviation is 2.
    assert before[0].tolist() == approx([2, -1, 0.75] if shows_changes else [0.5, 1, 0.75], 1e-4)
    assert read.moved_on(before, jnp.float32([[0.75]]))[0].tolist() == approx(
        after[0].tolist(), 1e-4
    )


def test_a_model_is_used_as_far_as_it_predicts():
    clear, noisy = (
        train("sac", Slide, out=str(x), **imagining(env_args={"noise": x})) for x in (False, True)
    )
    assert column(clear, "learn/model_error")[-1] < 0.05
    assert column(clear, "learn/imagined_share")[-1] > 0.6
    assert column(noisy, "learn/model_error")[-1] > 0.6
    assert column(noisy, "learn/imagined_share")[-1] < 0.35
    # Standing still costs 5, and the best policy 0.33.
    assert rollick.evaluate(clear.policy, Slide, 50).mean_return > -1


@slow
def test_a_run_with_a_model_resumes_exactly():
    settings = imagining(frame_stack=2, frame_changes=True, normalise_observations=True)
    train("sac", Slide, out="whole", **settings)
    with pytest.raises(KeyboardInterrupt):
        train("sac", Slide, out="parts", callback=interrupt_at(200), **settings)
    assert rollick.resume("parts", quiet=True).exact and same_weights("whole", "parts")


@slow
def test_a_model_finds_a_first_reward_that_chance_does_not():
    def make():
        return gymnasium.make("Acrobot-v1")

    run = rollick.train("auto", make, steps=4000, seed=21, eval_every=0, quiet=True)
    assert rollick.evaluate(run.policy, make, 10).mean_return > -200
