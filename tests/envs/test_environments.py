"""Environments as users bring them."""

import functools
from pathlib import Path

import gym
import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import probes
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from helpers import (
    PROBES,
    SOLO,
    cases,
    column,
    is_discrete,
    same_weights,
    saved_arrays,
    slow,
    train,
)
from pytest import approx

import rollick

DISCRETE = [name for name in SOLO if is_discrete(name)]
STEPS_OF_THE_CHAIN = np.eye(4)[:3]


def assert_chain_was_learned(run):
    assert run.policy.value(STEPS_OF_THE_CHAIN) == approx(np.array(probes.Chain.VALUES), rel=0.05)
    assert set(column(run, "train/length")) == set(column(run, "train/return")) == {3}


@pytest.mark.parametrize("mode", AutoresetMode)
@pytest.mark.parametrize("algorithm", cases(SOLO, ["dqn"]))
def test_a_vector_environments_reset_is_never_learned_from(algorithm, mode):
    make = functools.partial(probes.Chain, continuous=not is_discrete(algorithm))
    run = train(algorithm, SyncVectorEnv([make] * 4, autoreset_mode=mode), steps=3000)
    assert_chain_was_learned(run)
    assert (run.metrics[-1]["step"], run.metrics[-1]["episodes"]) == (3000, 1000)
    if (frames := saved_arrays(run.path).get("experience.slots.frame.numbers")) is not None:
        assert (np.arange(256) % 4 == frames.argmax(-1).T).all()


@slow
def test_a_vector_environment_is_evaluated_only_where_that_breaks_no_episode(capsys):
    def make():
        return gymnasium.make_vec("CartPole-v1", 4)

    assert len(column(train("dqn", make, steps=400, eval_every=400), "eval/return")) == 1
    assert not column(train("dqn", make(), steps=400, eval_every=None, quiet=False), "eval/return")
    assert "needs --eval-env" in capsys.readouterr().out
    with pytest.raises(rollick.Refused, match="--eval-env"):
        train("dqn", make(), eval_every=100)
    with pytest.raises(rollick.Refused, match="inside a vector environment"):
        train("dqn", make(), action_repeat=2)


@pytest.mark.parametrize("workers", cases([0, 1], [0]))
@pytest.mark.parametrize("nested", [False, True])
def test_a_reused_array_trains_exactly_as_fresh_ones_do(nested, workers):
    fresh = train("dqn", probes.Chain, steps=600)
    arguments = {"reuse": True, "nested": nested}
    reused = train("dqn", f"{PROBES}:Chain", steps=600, env_args=arguments, workers=workers)
    assert same_weights(fresh.path, reused.path)


@pytest.mark.slow
def test_every_way_to_give_an_environment_gives_the_same_run():
    gymnasium.register("ProbeChain-v0", probes.Chain)
    ways = [probes.Chain(), lambda: probes.Chain(), f"{PROBES}:Chain", "probes:Chain"]
    ways += ["ProbeChain-v0", "probes:ProbeChain-v0"]
    first = train("dqn", probes.Chain, steps=600)
    for way in ways:
        assert same_weights(first.path, train("dqn", way, steps=600).path), way
        assert rollick.make(way).observation_space == spaces.Box(0, 1, (4,))


class Endless(probes.Probe):
    observation_space = spaces.Box(0, 1, (4,), np.float64)
    action_space = spaces.Box(-1, 1, (2,), np.float64)

    def __init__(self, reward):
        self.reward = reward

    def start(self):
        return np.ones(4)

    def move(self, action):
        return np.ones(4), self.reward, np.False_, np.True_


@pytest.mark.parametrize("reward", [1, np.float32(1), np.array(1.0), np.ones(1)], ids=repr)
def test_any_one_number_is_a_reward_and_float64_spaces_get_float64(reward):
    assert train("ddpg", Endless(reward), steps=1500).policy.value([1.0] * 4) == approx(
        10, rel=0.05
    )


def test_a_reward_of_two_numbers_is_an_error_that_names_its_shape():
    with pytest.raises(rollick.RunFailed, match=r"reward has shape \(2,\)"):
        train("ddpg", Endless(np.ones(2)), steps=1500)


@pytest.mark.parametrize("through", ["info", "leaf", "method"])
@pytest.mark.parametrize("algorithm", cases(DISCRETE, ["dqn"]))
def test_only_legal_moves_are_made_in_training_evaluation_and_after_loading(algorithm, through):
    make = functools.partial(probes.LegalMoves, through)
    run = train(algorithm, make, steps=3000, num_envs=2, eval_every=1500)
    assert rollick.evaluate(rollick.load(run.path), make).mean_return == 1
    assert rollick.evaluate(run.policy, make, stochastic=True).mean_return > 0.8
    mask = np.int8([0, 0, 0, 1, 1])
    if through == "leaf":
        assert run.policy({"action_mask": mask}) == 3
    else:
        assert run.policy(np.int8([1, 1, 0, 0, 0]), mask=mask) in (3, 4)


def test_an_empty_mask_in_a_live_state_is_a_named_error():
    with pytest.raises(rollick.RunFailed, match="mask allows no move"):
        train("dqn", probes.LegalMoves(legal=0))


@slow
def test_masks_are_found_inside_a_vector_environment():
    make = functools.partial(probes.LegalMoves, "method")
    run = train("dqn", SyncVectorEnv([make] * 2), steps=3000)
    assert rollick.evaluate(run.policy, make).mean_return == 1


@pytest.mark.parametrize("given_as", ["instance", "flagged factory", "factory"])
def test_a_lone_simulator_is_evaluated_between_its_episodes(given_as):
    class Lone(probes.Chain):
        opened = broken_into = 0

        def __init__(self):
            Lone.opened += 1
            assert Lone.opened == 1, "there is only one"
            super().__init__()

        def start(self):
            Lone.broken_into += getattr(self, "place", 0) in (1, 2)
            return super().start()

    env = Lone() if given_as == "instance" else Lone
    run = train(
        "dqn", env, steps=3000, eval_every=1000, single_instance=given_as == "flagged factory"
    )
    assert_chain_was_learned(run)
    # Each evaluation is ten episodes of three steps, and the best policy gets one more.
    last = 3000 - 4 * 30
    assert [line["step"] for line in run.metrics if "eval/return" in line] == [1002, 2001, last]
    assert (Lone.opened, Lone.broken_into) == (2 if given_as == "factory" else 1, 0)


def test_one_instance_cannot_be_several_copies():
    env = probes.Chain()
    for given in (env, lambda: env):
        with pytest.raises(rollick.Refused, match="--num-envs"):
            train("dqn", given, num_envs=2)


def test_an_error_in_the_users_code_shows_their_traceback_and_the_copy():
    num_envs = iter([probes.Wander(), probes.Wander(fail_at=50, how="raise")])
    with pytest.raises(
        rollick.RunFailed, match=r"(?s)Copy 1 .* step 50.*probes.py.*simulator broke"
    ):
        train("dqn", lambda: next(num_envs), num_envs=2, max_faults=0, out="run")
    assert rollick.load("run").about["step"] == 98


class OldChain(gym.Env):
    """The API before gym 0.26: one `done`, and a pair as the observation."""

    observation_space = gym.spaces.Tuple([gym.spaces.Box(0, 1, (1,)), gym.spaces.Discrete(2)])
    action_space = gym.spaces.Discrete(2)

    def __init__(self, info=None):
        self.info, self.seeds = info or {}, []

    def seed(self, seed):
        self.seeds.append(seed)

    def reset(self):
        return np.ones(1), 0

    def step(self, action):
        return (np.ones(1), 0), 1.0, True, dict(self.info)


@pytest.mark.parametrize(
    ("info", "limit", "value"),
    [
        ({}, None, 1),
        ({"TimeLimit.truncated": True}, None, 10),
        ({}, 1, 10),
        ({"TimeLimit.truncated": False}, 1, 1),
    ],
)
def test_an_old_done_is_a_time_limit_only_where_something_says_so(info, limit, value):
    env = OldChain(info)
    run = train("dqn", env, steps=1500, max_episode_steps=limit)
    assert run.policy.value((np.ones(1), 0)) == approx(value, rel=0.05)
    assert len(set(env.seeds)) == len(env.seeds) > 0


def test_the_real_gym_package_plays_as_gymnasium_does():
    def make():
        # gym's own checker and wrappers for it fail under NumPy 2.
        return gym.make("CartPole-v1", disable_env_checker=True)

    old = train("dqn", make, steps=600, eval_every=600)
    new = train("dqn", lambda: gymnasium.make("CartPole-v1"), steps=600, eval_every=600)
    assert same_weights(old.path, new.path)
    assert column(old, "eval/return") == column(new, "eval/return")
    assert isinstance(rollick.make(make), gymnasium.Env)


class JaxMoves(rollick.JaxEnv):
    """`probes.LegalMoves` in JAX, with a key in its state and numbers in its info."""

    observation_space = spaces.Dict(action_mask=spaces.MultiBinary(5))
    action_space = spaces.Discrete(5)

    def __init__(self, broken=False):
        self.broken = broken

    def reset(self, key):
        mask = jax.random.permutation(key, 5) < 2
        return (mask, key), {"action_mask": mask}

    def step(self, state, action, key):
        mask, _ = state
        reward = jnp.where(mask[action] & (not self.broken), action == mask.argmax(), jnp.nan)
        info = {"success": reward > 0, "cost": 2.0}
        return state, {"action_mask": jnp.zeros(5, bool)}, reward, True, False, info


def test_a_users_jax_environment_trains_compiled_and_resumes(capsys):
    train("ppo", JaxMoves(), steps=1024, num_envs=4, quiet=False, out="run")
    assert "4, compiled" in capsys.readouterr().out
    run = rollick.resume("run", env=JaxMoves(), steps=4096, eval_every=4096)
    assert column(run, "eval/return") == column(run, "eval/info/success") == [1]
    assert column(run, "train/info/success") == approx(column(run, "train/return"))
    assert set(column(run, "train/info/cost_sum")) == {2}


@slow
def test_nan_from_a_jax_environment_stops_the_run_unsaved():
    with pytest.raises(rollick.RunFailed, match="Copy 0 .* step 1: the reward is NaN"):
        train("ppo", JaxMoves(broken=True), num_envs=4, out="run")
    assert not Path("run/checkpoint").exists()


class Counter(probes.Probe):
    """Shows its step number, pays 5 a step, and succeeds in every fourth game of ten steps."""

    observation_space, action_space, games = spaces.Box(0, 10, (1,)), spaces.Discrete(2), 0

    def start(self):
        self.time = 0
        return np.zeros(1)

    def move(self, action):
        self.time += 1
        self.games += self.time == 10
        info = {"cost": 0.5, "note": "text"}
        info |= {"is_success": True} if self.time == 10 and self.games % 4 == 0 else {}
        return np.full(1, self.time), 5, self.time == 10, False, info


def stored(run, name, rows):
    return saved_arrays(run.path)[f"experience.slots.{name}"][:rows].ravel().tolist()


def test_options_change_what_is_learned_from_but_not_the_logged_return():
    def shaped(observation, action, reward, next_observation, info):
        return reward * info["cost"] + next_observation[0] - 2 * observation[0]

    options = {
        "action_repeat": 2,
        "max_episode_steps": 3,
        "reward_clip": 4,
        "reward_function": shaped,
    }
    run = train("dqn", Counter, steps=300, eval_every=300, **options)
    assert stored(run, "frame.numbers", 4) == [0, 2, 4, 6]
    # Frame t pays 3.5 - t, so the pairs pay 6, 2 and -2, before clipping.
    assert (stored(run, "reward", 3), stored(run, "terminated", 3)) == ([4, 2, -2], [False] * 3)
    assert set(column(run, "train/return") + column(run, "eval/return")) == {30}


def test_numbers_in_info_and_from_a_users_function_are_logged_per_episode():
    options = {"log_every": 400, "eval_every": 400, "eval_episodes": 100}
    run = train(
        "dqn", Counter, steps=400, metrics_function=lambda env: {"clock": env.time}, **options
    )
    for side in ("train", "eval"):
        logged = {
            k.split("/")[2]: v
            for line in run.metrics
            for k, v in line.items()
            if f"{side}/info" in k
        }
        assert logged == {"cost": 0.5, "cost_sum": 5, "is_success": 0.25, "clock": 10}


class RecurrentState(probes.Probe):
    """The cue is shown one step before the action that must name it."""

    observation_space, action_space = spaces.Discrete(3), spaces.Discrete(2)

    def start(self):
        self.cue, self.asked = self.np_random.integers(2), False
        return self.cue

    def move(self, action):
        ended, self.asked = self.asked, True
        return 2, float(ended and action == self.cue), ended, False


@pytest.mark.parametrize("algorithm", cases(["dqn", "ppo"], []))
def test_stacked_frames_are_learned_from_and_belong_to_the_policy(algorithm):
    policy = train(algorithm, RecurrentState, steps=2000, frame_stack=2).policy
    assert rollick.evaluate(policy, RecurrentState, num_envs=3).mean_return == 1
    for cue in (0, 1):
        policy.reset()
        policy(cue)
        assert policy(2) == cue


@slow
def test_a_policy_holds_each_action_as_long_as_training_did():
    env = probes.Cue(spaces.Discrete(2), lambda cue, _: cue)
    policy = train("dqn", env, steps=1000, action_repeat=2).policy
    assert [policy(cue) for cue in (0, 1, 1, 0, 0)] == [0, 0, 1, 1, 0]


def test_make_refuses_an_old_environment_whose_space_is_not_one():
    class Old:
        observation_space, action_space = 4, spaces.Discrete(2)
        reset = step = lambda self: None

    with pytest.raises(rollick.Refused, match="declares a int as a space"):
        rollick.make(Old)
