"""Budgets in wall time, on a made-up clock, and what a run says when it has not learned."""

import itertools
import math
import tomllib
from pathlib import Path

import numpy as np
import probes
import pytest
from helpers import cases, is_discrete, same_weights, small
from pytest import approx

import rollick
from rollick.config.request import request_for
from rollick.config.run import RunOptions
from rollick.maths.counting import Clock
from rollick.schedules import Linear
from rollick.storage.progress import Progress
from rollick.training.diagnosis import diagnose
from rollick.training.pacing import Pacer


def simulated(seconds_per_step, first_update=1000, cycle=8, **options):
    """Gives the pacer, and when the run ended. Compiling takes 10 s, and a warm-up next to none."""
    pacer, step, now = Pacer.of(RunOptions(**options), 0, 0, first_update, cycle), 0, 10.0
    while not pacer.is_whole:
        pacer.plan(step, now)
        steps = pacer.points[-1][0] - step
        seconds = 1e-4 + (steps - max(min(first_update - step, steps), 0)) * seconds_per_step(now)
        pacer.note(steps, seconds)
        step, now = step + steps, now + seconds
    return pacer, now


@pytest.mark.parametrize(
    "seconds_per_step",
    [
        lambda now: 1e-6,
        lambda now: 0.05,
        lambda now: 1e-3 * (1 + now / 30),
        lambda now: 1e-3 * (1 + 0.3 * math.sin(now)),
    ],
)
def test_a_timed_run_ends_on_time_and_spends_its_schedules_evenly(seconds_per_step):
    pacer, ended = simulated(seconds_per_step, minutes=5)
    steps, shares = np.transpose(pacer.points)
    assert ended == approx(300, abs=6) and len(steps) < 60
    assert (np.diff(steps) > 0).all() and 0 <= np.diff(shares).min() <= np.diff(shares).max() < 0.08


def test_with_steps_too_the_first_budget_spent_ends_the_run():
    pacer, ended = simulated(lambda now: 1e-3, minutes=5, steps=20_000)
    assert pacer.points[-1] == (20_000, 1) and ended == approx(29, abs=1)


def test_more_time_takes_the_schedules_back_and_keeps_the_points_so_far():
    pace = "piecewise 0:0 100:0.5 200:1"
    longer = Pacer.of(RunOptions(minutes=4, pace=pace), 200, 60, 0, 8)
    assert longer.points == [(0, 0), (100, 0.5), (200, 1), (201, 0.25)] and longer.seconds == 240
    by_steps = Pacer.of(RunOptions(steps=1000, minutes=1, pace=pace), 200, 60, 0, 8)
    assert by_steps.points[3:] == [(201, 0.2), (1000, 1)] and by_steps.seconds is None
    assert Pacer.of(RunOptions(minutes=4, pace=pace), 0, 0, 0, 8).points == [(0, 0)]


def test_a_schedule_reads_the_share_that_the_pace_gives():
    clock = Clock.at(150)._replace(pace=np.float32([100, 0.5, 300, 0.9]))
    # A quarter of the way from 0.5 to 0.9.
    assert clock.read(Linear(1, 0)) == approx(0.4) and clock.read(Linear(1, 0, 300)) == approx(0.5)


def test_minutes_take_the_place_of_a_presets_steps():
    settings = request_for("ppo", "CartPole-v1", minutes=1).settings
    assert settings.run.steps is None and settings.agent.learning_rate.unit == "budget"


@pytest.mark.parametrize("algorithm", cases(["ppo", "dqn", "sac"], ["dqn"]))
def test_a_timed_run_that_is_stopped_and_extended_is_repeated_by_its_config(algorithm, monkeypatch):
    ticks = itertools.count()
    monkeypatch.setattr(Progress, "elapsed", property(lambda _: next(ticks) / 50))
    settings = small(algorithm, learning_rate="linear 5e-3 0", steps=None, minutes=0.05)
    arguments, lines = {"continuous": not is_discrete(algorithm)}, []

    def stop(line):
        lines.append(line)
        return len(lines) == 4

    rollick.train(
        algorithm, probes.Wander, env_args=arguments, out="run", callback=stop, **settings
    )
    first = rollick.resume("run", quiet=True).metrics[-1]
    last = rollick.resume("run", minutes=(first["seconds"] + 2.5) / 60, quiet=True).metrics[-1]
    assert lines[-1]["step"] <= first["step"] < last["step"]
    assert tomllib.loads(Path("run/config.toml").read_text())["steps"] == last["step"]
    rollick.train(config="run/config.toml", out="again", quiet=True)
    assert same_weights("run", "again")


def said(returns, value=1.0, episodes=500, **settings):
    lines = [
        {
            "updates": 9,
            "episodes": episodes,
            "train/length": 10,
            "train/return": x,
            "learn/value": value * n,
        }
        for n, x in enumerate(returns)
    ]
    config = request_for("dqn", "CartPole-v1", **settings).settings
    return " ".join(diagnose(lines, config, Path("run")))


def test_a_run_that_did_not_learn_says_what_was_seen():
    noise = np.random.default_rng(0).normal(size=100)
    assert "no reward was ever met" in said(np.full(100, -200.0))
    assert "no better than at its random start" in said(20 + noise)
    assert "diverged" in said(20 + noise, value=1e4)
    assert "--max-episode-steps" in said([0], episodes=0)
    assert said(np.minimum(np.arange(100), 40) + noise) == ""


def test_self_play_is_not_judged_by_its_own_returns():
    assert said(np.zeros(100), opponent="self") == ""


def test_a_run_that_was_still_rising_says_how_to_go_on():
    rising = np.arange(100) + np.random.default_rng(0).normal(size=100)
    assert said(rising, minutes=3).endswith("rollick resume run --minutes 6")
    # This preset's rate has fallen to 0, and a resume would ask for another.
    assert said(rising).endswith("rollick resume run --steps 240000 --learning-rate 0.000375")


def test_a_rise_in_training_is_not_news_once_evaluations_have_settled():
    lines = [
        {"updates": 9, "episodes": 99, "train/return": float(x), "eval/return": 500.0}
        for x in range(100)
    ]
    assert diagnose(lines, request_for("dqn", "CartPole-v1").settings, Path("run")) == []


def test_a_run_whose_time_went_on_compiling_says_so():
    settings = request_for("dqn", "CartPole-v1", minutes=2).settings
    (words,) = diagnose([{"updates": 0, "seconds": 131}], settings, Path("run"))
    assert words.startswith("Time ran out before any learning") and words.endswith("--minutes 4")
    assert diagnose([{"updates": 0, "seconds": 3}], settings, Path("run")) == []
