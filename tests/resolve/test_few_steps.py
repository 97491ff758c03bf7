"""What an automatic run does where steps are scarce."""

import dataclasses
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from helpers import same_weights, slow, train

import rollick
from rollick.config.request import request_for
from rollick.envs.allowance import SurveyAllowance
from rollick.loop.drivers import host
from rollick.resolve import auto, survey


@pytest.fixture
def decide(monkeypatch):
    """The choice for a task whose steps take a set time."""

    def decided(env, seconds=1e-5, may_play=True, **settings):
        def timed(*given):
            found = survey.survey(*given)
            probe = dataclasses.replace(found.probe, step_seconds=seconds)
            timings = {"step_seconds": seconds} if found.is_timed else {}
            return dataclasses.replace(found, probe=probe, cores=1, **timings)

        monkeypatch.setattr(auto, "survey", timed)
        monkeypatch.setattr(survey, "flops_per_second", lambda: 1e11)
        monkeypatch.setattr("rollick.resolve.probe.MOST_STEPS", 100)
        allowance = SurveyAllowance(settings.get("steps"), may_play)
        draft = auto.choose_algorithm(request_for(env, twin=False, **settings).draft, allowance)
        return draft.settings, " ".join(" ".join(draft.reasons).split())

    return decided


@pytest.mark.parametrize("env", ["Pendulum-v1", "CartPole-v1"])
def test_fewer_steps_are_each_learned_from_more_often(decide, env):
    ratios = [decide(env, steps=x)[0].agent.updates_per_step for x in (1000, 10_000, 100_000)]
    assert ratios[0] > ratios[1] > ratios[2] >= 2


def test_a_long_computation_is_announced_and_minutes_bound_it(decide):
    alone, said = decide("Pendulum-v1", steps=10_000)
    bounded = decide("Pendulum-v1", steps=10_000, minutes=0.5)[0]
    assert "min (--minutes bounds that)" in said
    assert bounded.agent.updates_per_step < alone.agent.updates_per_step


def test_minutes_that_hold_few_steps_are_spent_on_updates(decide):
    slow, quick = (decide("Pendulum-v1", x, minutes=30)[0] for x in (1.0, 1e-4))
    assert slow.agent.updates_per_step > 16 and slow.run.opening_steps
    assert not quick.run.opening_steps


def test_a_slow_simulator_changes_only_how_much_is_evaluated(decide):
    quick, slow = (decide("Pendulum-v1", x, steps=4000)[0].values() for x in (1e-5, 1.0))
    assert {name for name in quick if quick[name] != slow[name]} == {"eval_every", "eval_episodes"}
    # A quarter of the steps is five episodes, which one evaluation takes.
    assert (slow["eval_every"], slow["eval_episodes"]) == (4000, 5)


def test_the_spaces_and_the_budget_are_enough(decide):
    settings = decide("Pendulum-v1", may_play=False, steps=1000)[0]
    assert settings.agent.updates_per_step > 16 and settings.agent.learning_starts == 100
    assert settings.run.opening_steps is None


@pytest.mark.parametrize(
    ("asked", "atoms"),
    [
        ({}, 51),
        ({"normalise_rewards": True}, 51),
        ({"loss": "huber"}, None),
        ({"normalise_rewards": False}, None),
    ],
)
def test_critics_are_categorical_unless_a_flag_rules_that_out(decide, asked, atoms):
    assert decide("Pendulum-v1", steps=1000, **asked)[0].agent.atoms == atoms


def test_choices_get_categorical_values_unless_a_flag_is_dqns_own(decide):
    chosen = decide("CartPole-v1", steps=20_000)[0]
    assert (chosen.algorithm, chosen.agent.support) == ("c51", (-5, 5))
    assert decide("CartPole-v1", steps=20_000, gap_increase=0.5)[0].algorithm == "dqn"


def test_going_on_from_a_policy_keeps_its_ordinary_critics(decide):
    older = Path(__file__).parents[1] / "fixtures/format-1/sac"
    assert decide("Pendulum-v1", steps=1000, init_from=str(older))[0].agent.atoms is None


class Counted(gymnasium.Wrapper):
    def __init__(self, seen):
        super().__init__(gymnasium.make("CartPole-v1"))
        self.seen = seen

    def step(self, action):
        self.seen.append((result := self.env.step(action))[0])
        return result


@pytest.mark.parametrize("more", [{}, pytest.param({"num_envs": 2, "frame_stack": 2}, marks=slow)])
def test_the_surveys_steps_are_the_runs_first_and_its_config_plays_them_again(more):
    first, again = [], []
    settings = {"steps": 300, "eval_every": 0, "updates_per_step": 1, "quiet": True} | more
    run = rollick.train("auto", lambda: Counted(first), out="first", **settings)
    last = run.metrics[-1]
    assert len(first) == last["step"] == 300 and last["updates"] == 270
    # An episode's last frame has a slot too, and the survey cuts two short.
    assert 300 <= last["learn/replay_size"] - last["episodes"] <= 302
    rollick.train(env=lambda: Counted(again), config="first/config.toml", out="again", quiet=True)
    assert np.array_equal(first, again) and same_weights("first", "again")


def test_only_replay_can_keep_the_surveys_steps():
    with pytest.raises(rollick.Refused, match="--opening-steps none"):
        rollick.train("ppo", "CartPole-v1", opening_steps=(5, 5))


def test_every_update_that_fits_is_made_during_a_slow_step(monkeypatch):
    beside, learn_meanwhile = [], host.HostDriver._learn_meanwhile

    def noted(driver, learner):
        beside.append(driver.pending_batches)
        return learn_meanwhile(driver, learner)

    monkeypatch.setattr(host.HostDriver, "_learn_meanwhile", noted)
    # As if a step took an hour, so that no timing matters.
    hour = property(lambda _: 3600, lambda *_: None)
    monkeypatch.setattr(host.HostDriver, "env_seconds", hour, raising=False)
    settings = {"steps": 20, "learning_starts": 10, "updates_per_step": 100, "eval_every": 0}
    run = train("dqn", "CartPole-v1", twin=False, num_envs=1, **settings)
    assert beside[1:] == [100] * 8 and run.metrics[-1]["updates"] == 1000
