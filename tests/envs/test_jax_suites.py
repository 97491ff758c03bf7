"""Each adapter against its suite's own functions, step for step."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium import spaces
from helpers import cases, column, interrupt_at, same_weights, slow, train
from pytest import approx

import rollick
from rollick.envs import suites
from rollick.envs.check import check
from rollick.envs.factory import EnvFactory

KEYS = [jax.random.PRNGKey(number) for number in range(40)]


def adapted(name, **arguments):
    return suites.convert(EnvFactory.of(name).recipe(**arguments))


def same(first, second):
    pairs = zip(jax.tree.leaves(first), jax.tree.leaves(second), strict=True)
    return all(np.allclose(x, y, atol=1e-6) for x, y in pairs)


def ends_of(env, act):
    """The length of an episode, and whether it was terminated and whether truncated."""
    (state, observation), step = env.reset(KEYS[0]), jax.jit(env.step)
    for length, key in enumerate(KEYS, 1):
        state, observation, _, terminated, truncated, _ = step(state, act(observation), key)
        if terminated or truncated or length == env.max_episode_steps:
            return length, bool(terminated), bool(truncated or length == env.max_episode_steps)


@pytest.mark.parametrize(
    "name", cases(["CartPole-v1", "Breakout-MinAtar", "Pendulum-v1"], ["CartPole-v1"])
)
def test_gymnax_steps_as_it_does_itself_but_keeps_the_last_observation(name):
    import gymnax

    (theirs, params), ours = gymnax.make(name), adapted(f"gymnax/{name}", max_steps_in_episode=30)
    params, step = params.replace(max_steps_in_episode=30), jax.jit(ours.step)
    (observation, state), (own, seen) = theirs.reset(KEYS[0], params), ours.reset(KEYS[0])
    ours.action_space.seed(0)
    for key in KEYS:
        assert same(observation, seen)
        action = ours.action_space.sample()
        observation, state, reward, *done, _ = theirs.step(key, state, action, params)
        own, seen, paid, *ends, _ = step(own, action, jax.random.split(key)[0])
        assert paid == approx(reward)
        if any(done):
            break
        assert not any(ends)
    assert any(done) and not same(observation, seen)


@pytest.mark.parametrize(
    ("limit", "expected"), [(5, (5, False, True)), (9, (9, True, True)), (30, (9, True, False))]
)
def test_gymnaxs_time_limit_is_a_termination_only_if_the_pole_falls_then(limit, expected):
    env = adapted("gymnax/CartPole-v1", max_steps_in_episode=limit)
    assert ends_of(env, lambda _: 1) == expected


def test_a_limit_is_not_mistaken_for_an_end_that_the_state_remembers():
    env = adapted("gymnax/Breakout-MinAtar", max_steps_in_episode=3)
    assert ends_of(env, lambda _: 0) == (3, False, True)


def test_a_value_bootstraps_through_gymnaxs_time_limit():
    import gymnax

    env, params = gymnax.make("CartPole-v1")
    pair = env, params.replace(max_steps_in_episode=1, force_mag=0.0, tau=0.0)
    run = train("dqn", pair, num_envs=4)
    assert run.policy.value(np.zeros(4)) == approx(10, abs=0.5)


def test_a_misspelt_id_is_refused():
    with pytest.raises(rollick.Refused, match="Breakout-MinAtar"):
        rollick.train("ppo", "gymnax/Brekout-MinAtar")
    assert rollick.make("Gymnax/cartpole-V1").action_space == spaces.Discrete(2)


@slow
def test_jumanji_steps_as_it_does_itself():
    jumanji = pytest.importorskip("jumanji")
    theirs, ours = jumanji.make("Snake-v1"), adapted("jumanji/Snake-v1")
    (state, timestep), (own, seen) = theirs.reset(KEYS[0]), ours.reset(KEYS[0])
    steps = jax.jit(theirs.step), jax.jit(ours.step)
    while not timestep.last():
        assert same(timestep.observation._asdict(), seen)
        state, timestep = steps[0](state, 0)
        own, seen, *answer, _ = steps[1](own, 0, KEYS[1])
        assert answer == [timestep.reward, timestep.last(), False]
    limited = adapted("jumanji/Snake-v1", time_limit=4)
    assert ends_of(limited, lambda seen: seen["action_mask"].argmax()) == (4, False, True)


@slow
def test_jumanjis_mask_over_rows_and_columns_is_one_choice():
    pytest.importorskip("jumanji")
    env = adapted("jumanji/Minesweeper-v0")
    assert env.action_space == spaces.Discrete(100)
    seen = jax.jit(env.step)(env.reset(KEYS[0])[0], 23, KEYS[1])[1]
    assert np.flatnonzero(~seen["action_mask"]).tolist() == [23]
    assert np.argwhere(seen["board"] >= 0).tolist() == [[2, 3]]


@slow
def test_jaxmarl_steps_as_it_does_itself_and_its_time_limit_is_a_cut():
    jaxmarl, name = pytest.importorskip("jaxmarl"), "MPE_simple_spread_v3"
    theirs, ours = jaxmarl.make(name), adapted(f"jaxmarl/{name}")
    (observations, state), (own, seen) = theirs.reset(KEYS[0]), ours.reset(KEYS[0])
    step = jax.jit(ours.step)
    for number, key in enumerate(KEYS[:26]):
        assert same(observations, seen)
        actions = dict.fromkeys(theirs.agents, number % 5)
        observations, state, rewards, dones, _ = theirs.step(key, state, actions)
        own, seen, paid, terminated, truncated, _ = step(own, actions, jax.random.split(key)[0])
        assert same(rewards, paid) and not terminated and truncated == dones["__all__"]
    assert truncated and not same(observations, seen)


@slow
def test_playground_steps_as_it_does_itself():
    registry = pytest.importorskip("mujoco_playground").registry
    theirs = registry.load("CartpoleBalance", config_overrides={"impl": "jax"})
    ours, action = suites.convert(theirs), jnp.ones(1)
    state, (own, seen) = ours._reset(KEYS[0]), ours.reset(KEYS[0])
    steps = ours._step, jax.jit(ours.step)
    for key in KEYS[:5]:
        state, (own, seen, reward, *ends, _) = steps[0](state, action), steps[1](own, action, key)
        assert same((state.obs, state.reward), (seen, reward)) and not any(ends)
    assert ours.max_episode_steps == 1000


@slow
def test_braxs_own_wrappers_give_way_to_rollicks():
    envs = pytest.importorskip("brax.envs")
    ours = suites.convert(envs.create("fast", episode_length=12, action_repeat=2, batch_size=3))
    theirs, action = envs.create("fast", 12, 2, auto_reset=False), jnp.ones(1)
    state = theirs.step(theirs.reset(KEYS[0]), action)
    _, seen, reward, *_ = ours.step(ours.reset(KEYS[0])[0], action, KEYS[1])
    assert same((state.obs, state.reward), (seen, reward))
    assert ends_of(ours, lambda _: action) == (6, False, True)


@slow
@pytest.mark.parametrize(
    ("algorithm", "name", "package"),
    [
        ("pqn", "gymnax/Breakout-MinAtar", "gymnax"),
        ("ppo", "jumanji/Snake-v1", "jumanji"),
        ("mappo", "jaxmarl/MPE_simple_spread_v3", "jaxmarl"),
        ("mappo", "jaxmarl/HeuristicEnemySMAX", "jaxmarl"),
        ("ppo", "playground/CartpoleBalance", "mujoco_playground"),
        ("ppo", "envpool/CartPole-v1", "envpool"),
    ],
)
def test_a_suites_task_trains_resumes_exactly_and_exports(algorithm, name, package):
    pytest.importorskip(package)
    settings = {"steps": 1024, "num_envs": 4, "log_every": 256}
    whole = train(algorithm, name, **settings)
    halfway = column(whole, "step")[1]
    with pytest.raises(KeyboardInterrupt):
        train(algorithm, name, out="cut", callback=interrupt_at(halfway), **settings)
    assert rollick.resume("cut", quiet=True).exact and same_weights(whole.path, "cut")
    result = rollick.evaluate(whole.policy, name, 2, max_steps=20)
    assert np.isfinite(result.returns).all() and len(result.returns) == 2
    rollick.export_onnx(whole.policy, "policy.onnx")


@slow
@pytest.mark.parametrize(
    "name",
    [
        "gymnax/CartPole-v1",
        "gymnax/Breakout-MinAtar",
        "gymnax/Catch-bsuite",
        "jumanji/Snake-v1",
        "jaxmarl/MPE_simple_spread_v3",
    ],
)
def test_a_suites_task_can_be_drawn(name):
    pytest.importorskip(name.partition("/")[0])
    env = rollick.make(name)
    env.reset(seed=0)
    picture = env.render()
    assert picture.dtype == np.uint8 and picture.shape[2] == 3 and picture.std() > 0


@slow
def test_envpool_takes_its_seed_and_its_size_from_the_run():
    pytest.importorskip("envpool")
    pool = rollick.make("envpool/CartPole-v1", num_envs=2)
    starts = [pool.reset(seed=seed)[0] for seed in (1, 5, 1)]
    assert same(starts[0], starts[2]) and not same(starts[0], starts[1])


@slow
def test_dm_control_is_found_by_its_id():
    pytest.importorskip("dm_control")
    assert check("dm_control/walker-walk-v0").info.action_space.shape == (6,)


class Arrivals(rollick.JaxEnv):
    """It keeps its key, and draws with it later."""

    observation_space, action_space = spaces.Box(0, 1, (4,)), spaces.Discrete(2)

    def reset(self, key):
        return key, jnp.zeros(4)

    def step(self, state, action, key):
        return state, jnp.zeros(4), jax.random.poisson(state, 3.0), True, False, {}


def test_a_jax_environment_may_use_all_of_jax_random():
    run = train("ppo", Arrivals, steps=512, num_envs=4, log_every=512)
    assert column(run, "train/return") == [approx(3, abs=0.25)]
    assert rollick.evaluate(run.policy, Arrivals, 300).mean_return == approx(3, abs=0.35)
