"""Choosing an algorithm and its settings, and learning that does not depend on units."""

import dataclasses
import tomllib
from pathlib import Path

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import probes
import pytest
from gymnasium import spaces
from helpers import SOLO, cases, is_discrete, same_weights, slow, weights
from pytest import approx

import rollick
from rollick.agents import ALGORITHMS
from rollick.cli import main
from rollick.config.request import request_for
from rollick.core import Choices, Frame, Spec
from rollick.loop.random_actions import Hold, draw_random_flags
from rollick.loop.reward_normaliser import RewardNormaliser
from rollick.maths.keys import key_from
from rollick.maths.moments import Moments, Sparsity
from rollick.networks.preprocessor import Preprocessor
from rollick.resolve import auto, survey
from rollick.resolve.probe import measure_informative

FIXTURES = Path(__file__).parents[1] / "fixtures" / "format-1"


@pytest.fixture
def decide(monkeypatch):
    """The choice for a task, on a machine of a set speed where a step takes a set time."""

    def decided(env, step_seconds=1e-5, **settings):
        def timed(request, *more):
            found = survey.survey(request, *more)
            probe = dataclasses.replace(found.probe, step_seconds=step_seconds)
            timings = {"step_seconds": step_seconds, "open_seconds": 1e-3} if found.is_timed else {}
            return dataclasses.replace(found, probe=probe, cores=4, **timings)

        monkeypatch.setattr(auto, "survey", timed)
        monkeypatch.setattr(survey, "flops_per_second", lambda: 1e11)
        monkeypatch.setattr(survey, "SHORTEST_PROBE", 60)
        monkeypatch.setattr(survey, "LONGEST_PROBE", 60)
        monkeypatch.setattr("rollick.resolve.probe.MOST_STEPS", 500)
        return auto.choose_algorithm(request_for(env, twin=False, **settings).draft)

    return decided


@pytest.mark.parametrize(
    ("env", "step_seconds", "algorithm"),
    [
        ("CartPole-v1", 1e-5, "ppo"),
        ("CartPole-v1", 0.02, "c51"),
        ("MountainCar-v0", 1e-5, "dqn"),
        ("Taxi-v4", 1e-5, "dqn"),
        ("Blackjack-v1", 1e-5, "ppo"),
        ("Pendulum-v1", 5e-6, "ppo"),
        ("Pendulum-v1", 1e-4, "sac"),
        ("MountainCarContinuous-v0", 5e-6, "sac"),
        pytest.param("MinAtar/Breakout-v0", 2e-5, "pqn", marks=slow),
        ("mpe/simple_spread-v4", 1e-5, "mappo"),
        ("mpe/simple_spread-v4", 5e-4, "maddpg"),
        ("rollick/Platform-v0", 1e-5, "ppo"),
    ],
)
def test_the_choice_follows_the_spaces_the_rewards_and_the_cost(
    decide, env, step_seconds, algorithm
):
    assert decide(env, step_seconds, minutes=5).settings.algorithm == algorithm


class Fragile(gymnasium.Wrapper):
    """This pendulum breaks if it swings fast."""

    def __init__(self):
        super().__init__(gymnasium.make("Pendulum-v1"))

    def step(self, action):
        seen, reward, _, truncated, info = self.env.step(action)
        return seen, reward, bool(abs(seen[2]) > 4), truncated, info


@pytest.mark.parametrize(
    ("env", "asked", "expected"),
    [
        (Fragile, {"minutes": 30}, ("sac", 3, 64)),
        (Fragile, {"minutes": 5}, ("sac", 2, None)),
        (Fragile, {"minutes": 30, "loss": "huber"}, ("sac", 2, None)),
        (Fragile, {"minutes": 30, "init_from": str(FIXTURES / "sac")}, ("sac", 1, None)),
        (Fragile, {"minutes": 30, "dropped_quantiles": 2}, ("tqc", 2, None)),
        ("Pendulum-v1", {"minutes": 30}, ("tqc", 2, None)),
    ],
)
def test_a_long_run_on_a_task_that_can_fail_gets_deep_categorical_critics(
    decide, env, asked, expected
):
    chosen = decide(env, 1e-4, **asked).settings
    agent = chosen.agent.values()
    layers = agent["critic_hidden"] or agent["hidden"]
    assert (chosen.algorithm, len(layers), agent.get("atoms")) == expected


def test_the_choice_does_not_depend_on_the_name(decide):
    named, hidden = (
        # A rival opens the environment by its name, which a lambda lacks.
        decide(env, minutes=2, rival=None).settings.values()
        for env in ("Pendulum-v1", lambda: gymnasium.Wrapper(gymnasium.make("Pendulum-v1")))
    )
    del named["eval_episodes"], hidden["eval_episodes"]
    assert named == hidden


def test_with_steps_alone_a_slow_machine_chooses_the_same_but_for_workers(decide):
    quick, slow = (decide("Pendulum-v1", x, steps=10**6).settings.values() for x in (1e-6, 0.1))
    assert (quick.pop("workers"), slow.pop("workers")) == (0, 4)
    assert quick == slow


def test_actions_are_held_only_where_that_takes_them_further(decide):
    assert decide("MountainCar-v0", minutes=2).settings.agent.random_hold == 50
    assert decide("FrozenLake-v1", minutes=2).settings.agent.random_hold == 1


def test_few_numbers_are_binned_given_the_steps_and_no_network_of_your_own(decide):
    def bins(**settings):
        return decide("CartPole-v1", **settings).settings.agent.input_bins

    assert (bins(minutes=5), bins(steps=200_000)) == (8, 0)
    assert bins(minutes=5, network=lambda shape, key: jnp.tanh) == 0


def test_mixed_controls_get_ppo_where_steps_are_many(decide):
    env = f"{Path(__file__).parents[2]}/examples/heating.py:make_env"
    chosen = [decide(env, seconds, minutes=5).settings.algorithm for seconds in (4e-5, 1e-3)]
    assert chosen == ["ppo", "sac"]


def falling():
    env = gymnasium.make("CartPole-v1")
    return gymnasium.wrappers.TransformAction(env, lambda x: int(x[0] > 0), spaces.Box(-1, 1))


def test_the_horizon_starts_short_only_where_no_episode_ends_early(decide):
    steady, falls = (decide(x, 1e-3, minutes=2).settings for x in ("Pendulum-v1", falling))
    assert steady.algorithm == falls.algorithm == "sac"
    assert steady.agent.horizon_share and not falls.agent.horizon_share


def test_long_runs_take_one_step_targets_unless_random_play_fails_soon(decide):
    def n_step(env, minutes):
        return decide(env, 5e-5, minutes=minutes).settings.agent.n_step

    assert [n_step("Pendulum-v1", 2), n_step("Pendulum-v1", 30)] == [3, 1]
    assert n_step(falling, 30) == 3
    # A loss that TQC refuses keeps the long run with SAC.
    sac = decide("Pendulum-v1", 5e-5, minutes=30, loss="squared").settings.agent
    assert (sac.n_step, sac.sparse_observations) == (1, True)


def test_long_runs_get_one_quantile_critic_where_no_episode_ends_early(decide):
    def chosen(env, minutes, **settings):
        return decide(env, 5e-5, minutes=minutes, **settings).settings

    assert chosen("Pendulum-v1", 30).agent.critics == 1
    others = chosen("Pendulum-v1", 2), chosen(falling, 30), chosen("MountainCarContinuous-v0", 30)
    assert [x.algorithm for x in others] == ["sac"] * 3
    assert chosen("Pendulum-v1", 30, loss="squared").algorithm == "sac"
    assert chosen(falling, 30, quantiles=8).agent.critics == 2


def test_costs_that_end_by_themselves_are_hardly_discounted(decide):
    jobs = f"{Path(__file__).parents[2]}/examples/jobs.py:make_env"
    unlimited = lambda: gymnasium.make("CartPole-v1", max_episode_steps=-1)  # noqa: E731
    assert [decide(x, minutes=5).settings.agent.gamma for x in (jobs, unlimited)] == [0.999, 0.99]


def test_text_is_left_out_and_a_grid_of_codes_is_read_as_numbers(decide):
    env = decide("MiniGrid-Empty-5x5-v0", minutes=1).settings.env
    assert (env.observe, env.image_layout) == (("direction", "image"), "flat")


def test_goals_bring_hindsight_and_slow_steps_bring_workers(decide):
    settings = decide(f"{probes.__file__}:Bits", 0.01, minutes=5).settings
    assert (settings.algorithm, settings.agent.hindsight) == ("dqn", "future")
    assert settings.run.workers == 4


def test_what_cannot_be_opened_twice_gets_one_environment(decide):
    only = gymnasium.make("CartPole-v1")
    assert decide(lambda: only, minutes=1).settings.run.num_envs == 1


def test_a_flag_overrides_the_choice_and_can_change_the_algorithm(decide):
    settings = decide("CartPole-v1", minutes=5, gamma=0.5, num_envs=3).settings
    assert (settings.algorithm, settings.agent.gamma, settings.run.num_envs) == ("ppo", 0.5, 3)
    assert decide("CartPole-v1", minutes=5, buffer_size=5000).settings.algorithm == "dqn"
    assert decide("CartPole-v1", minutes=5, atoms=11).settings.algorithm == "c51"
    assert decide("Pendulum-v1", minutes=5, atoms=11).settings.algorithm == "sac"
    with pytest.raises(rollick.Refused, match="none has --target-noise"):
        decide("CartPole-v1", target_noise=0.1)
    with pytest.raises(rollick.Refused, match="No algorithm has all of --atoms, --clip-range"):
        decide("CartPole-v1", atoms=11, clip_range=0.1)
    with pytest.raises(rollick.Refused, match="no setting gama.*Did you mean gamma"):
        decide("CartPole-v1", gama=0.1)


def test_with_no_budget_it_picks_one_and_says_how_to_extend_it(decide):
    request = decide("CartPole-v1")
    assert request.settings.run.minutes == 0.5 and "--minutes" in " ".join(request.reasons)
    assert decide("CartPole-v1", steps=5000).settings.run.minutes is None


def test_an_algorithm_alone_is_not_taken_for_an_environment(capsys):
    assert main(["train", "ppo"]) == 2 and "Give an environment" in capsys.readouterr().err


def test_a_reward_tells_nothing_if_it_never_varies_or_only_charges_for_effort():
    actions = np.random.default_rng(0).uniform(-1, 1, (1000, 1))
    charges, choices = -0.1 * actions[:, 0] ** 2, np.zeros((1000, 1), int)
    assert measure_informative(-np.ones(1000), choices, 0) == 0
    assert measure_informative(np.ones(1000), choices, 50) == 0.05
    assert measure_informative(np.zeros(1000), choices, 50) == 0
    assert measure_informative(charges + 100 * (np.arange(1000) < 3), actions, 3) == 0.003
    assert measure_informative(charges + np.arange(1000), actions, 0) > 0.9


def test_a_run_with_no_algorithm_learns_and_its_config_repeats_it(capsys):
    assert main(["train", f"{probes.__file__}:Skills", "--steps", "3000", "--out", "run"]) == 0
    assert "Chose " in capsys.readouterr().out
    assert (
        rollick.load("run")(probes.Skills.STATES[probes.Skills.CHOICE]) == probes.Skills.BEST_CHOICE
    )
    written = tomllib.loads(Path("run/config.toml").read_text())
    assert written["algorithm"] in ALGORITHMS and written["steps"] > 0
    rollick.train(config="run/config.toml", out="again", quiet=True)
    assert same_weights("run", "again")


class InUnits(gymnasium.Wrapper):
    """Powers of two change no rounding, so a method that is free of units gives the same bits."""

    def __init__(self, continuous, reward, column):
        super().__init__(gymnasium.make("Pendulum-v1" if continuous else "CartPole-v1"))
        self.factor, self.column = reward, column
        self.observation_space = spaces.Box(-np.inf, np.inf, self.observation_space.shape)

    def reset(self, **options):
        return self.column * self.env.reset(**options)[0], {}

    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        return self.column * observation, self.factor * reward, *rest


@pytest.mark.parametrize("algorithm", cases(SOLO, ["dqn"]))
def test_a_default_preset_learns_the_same_weights_in_any_units(algorithm):
    runs = [
        rollick.train(
            algorithm,
            InUnits,
            env_args={"continuous": not is_discrete(algorithm), "reward": x, "column": y},
            steps=1100,
            hidden=(8,),
            eval_every=0,
            quiet=True,
        )
        for x, y in ((1024, 2.0**-14), (2.0**-10, 1024))
    ]
    large, small = (weights(run.path) for run in runs)
    assert runs[0].metrics[-1]["updates"] > 0
    for name in (name for name in large if name.startswith("model.behaviour")):
        np.testing.assert_array_equal(large[name], small[name], name)


@pytest.mark.parametrize(
    ("settings", "preset"),
    [
        ({}, "default"),
        ({"reward_scale": 0.1}, "plain"),
        ({"init_from": str(FIXTURES / "dqn")}, "plain"),
    ],
)
def test_what_is_given_in_the_rewards_own_units_keeps_its_meaning(settings, preset):
    request = request_for("dqn", probes.Chain, **settings)
    assert request.preset == preset
    assert request.settings.agent.normalise_rewards == (preset == "default")


def test_with_no_floor_a_tiny_spread_is_standardised_and_a_constant_is_zero():
    samples = jnp.array([[1e-7, 1800.0, 0], [3e-7, 1800.0, 0]])
    moments = Moments.empty((3,)).including(samples, jnp.ones(2, bool))
    assert moments.standardise(samples, 0.0) == approx(np.array([[-1, 0, 0], [1, 0, 0]]), abs=1e-3)


@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1e-3, 0), (4, -7)])
def test_a_number_that_is_mostly_at_rest_is_not_magnified(scale, shift):
    # A contact on one step in ten, a number that always moves, and a constant.
    rows = np.column_stack([np.arange(100) % 10 == 9, np.arange(100), np.ones(100)])
    stack = Frame(jnp.array(scale * rows[:, None] + shift, jnp.float32), None, (), None)
    read = Preprocessor(Moments.empty((3,)), (), 1, 0.0, None, Sparsity.empty((3,)))
    for valid in (np.zeros(100, bool), np.arange(100) < 30, np.arange(100) >= 30):
        read = read.including(stack, jnp.array(valid))
    assert read.sparsity.share_away == approx([0.1, 0.99, 0])
    # Plainly standardised, the contact would be 0.9 / 0.3.
    expected = [0.9 / (0.09 / 0.1) ** 0.5, 49.5 / (833.25 / 0.99) ** 0.5, 0]
    assert read(stack).vector[-1] == approx(np.array(expected), abs=0.02)


def test_a_rare_reward_is_scaled_so_that_its_return_stays_within_the_bound():
    normaliser, everywhere = (
        RewardNormaliser.empty(Spec(1, (), Choices((2,)), 100), True),
        jnp.ones(100, bool),
    )
    normaliser = normaliser.after(jnp.zeros(100).at[0].set(-30), 0.9, everywhere, everywhere)
    # The root mean square is 30 / 10, which would leave that return at 10.
    assert (normaliser.size(None), normaliser.size(5)) == approx((3, 6))


def test_held_actions_repeat_follow_the_mask_and_make_the_share_that_was_asked():
    spec, nobody = Spec(1, (), Choices((5,)), 200), jnp.zeros(200, bool)

    def step(hold, key):
        hold = hold.after(nobody, 0.2, 30, key)
        return hold, (hold.left, hold.action(spec, None)[:, 0])

    hold, (left, actions) = jax.lax.scan(step, Hold.none(200), jax.random.split(key_from(), 500))
    assert (left > 0).mean() == approx(0.2, abs=0.015) and left.max() == 30
    assert (actions[1:] == actions[:-1])[left[:-1] > 1].all()
    assert (hold.action(spec, jnp.tile(jnp.arange(5) > 2, (200, 1))) > 2).all()
    assert not hold.after(~nobody, 0.0, 30, key_from()).left.any()


def test_whether_a_team_explores_says_nothing_of_any_members_action():
    spec = Spec(1, (), Choices((5,)), 1, team=True)

    def draws(key):
        own = jax.vmap(lambda key: jax.random.uniform(key, (1, 1))[0, 0])(jax.random.split(key, 3))
        return draw_random_flags(spec, 0.05, key)[0, 0], own

    explores, own = jax.vmap(draws)(jax.random.split(key_from(), 20_000))
    assert own[explores].mean(0) == approx(0.5, abs=0.04)


@slow
def test_a_share_of_the_horizon_is_a_lower_discount():
    given = {"gamma": 0.95, "horizon_share": 0.5, "reward_scale": 1, "eval_every": 0, "quiet": True}
    run = rollick.train("dqn", probes.Skills, steps=4000, hidden=(32, 32), tau=0.1, **given)
    # Half of a horizon of 20 steps, at a reward of 1 a step.
    assert run.policy.value(probes.Skills.STATES[probes.Skills.ENDLESS]) == approx(10, rel=0.1)
