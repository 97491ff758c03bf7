import gymnasium
import jax
import numpy as np
import pytest
from pytest import approx

from rollick.tasks.classic import TWINS


def explore(env, observation, random):
    """Half the time, push with the motion, which reaches the walls, speed limits and goals."""
    if random.random() < 0.5:
        return env.action_space.sample()
    forward = observation[-1] > 0
    if isinstance(env.action_space, gymnasium.spaces.Box):
        return env.action_space.high if forward else env.action_space.low
    return np.int64((env.action_space.n - 1) * forward)


@pytest.mark.parametrize("name", TWINS)
def test_a_twin_steps_as_gymnasium_does(name):
    real, random = gymnasium.make(name), np.random.default_rng(0)
    twin, ends = TWINS[name](real), 0
    step = jax.jit(lambda state, action: twin.step(state, action, None)[1:4])
    real.action_space.seed(0)
    observation, _ = real.reset(seed=0)
    for _ in range(3000):
        action = explore(real, observation, random)
        ours = step(np.float32(real.unwrapped.state), action)
        observation, reward, terminated, _, _ = real.step(action)
        assert ours[0] == approx(observation, abs=2e-4)
        assert (float(ours[1]), bool(ours[2])) == (approx(reward, abs=2e-4, rel=1e-4), terminated)
        if terminated:
            ends += 1
            observation, _ = real.reset()
    assert ends > 0 or name == "Pendulum-v1"
    assert twin.max_episode_steps == real.spec.max_episode_steps


@pytest.mark.parametrize("name", TWINS)
def test_a_twin_starts_where_gymnasium_does(name):
    real = gymnasium.make(name)
    theirs = np.array([real.reset(seed=seed)[0] for seed in range(2000)])
    ours = jax.vmap(TWINS[name](real).reset)(jax.random.split(jax.random.key(0), 2000))[1]
    quantiles = [np.quantile(each, [0, 0.25, 0.75, 1], axis=0) for each in (ours, theirs)]
    assert (np.abs(quantiles[0] - quantiles[1]) <= 0.05 * np.ptp(theirs, axis=0) + 1e-6).all()
