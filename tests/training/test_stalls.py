"""A run that stalls tries a fallback, and is still one run that resumes and repeats exactly."""

import signal
import tomllib
from pathlib import Path

import numpy as np
import probes
import pytest
from helpers import column, interrupt_at, same_weights, slow, small, train, without_times
from pytest import approx

import rollick
from rollick.buffers.slots import ReplayState, Slots
from rollick.config.fallbacks import Fallback
from rollick.config.request import request_for
from rollick.schedules import Linear, start_later
from rollick.storage.folder import progress_of, read_metrics
from rollick.training.stalls import Curve, measure_forgone


def fallback(cause, algorithm, **changes):
    return str(Fallback.of(cause, algorithm, small(algorithm, **changes)))


def stuck(**changes):
    """The first recipe acts at random for ever, and its fallback learns."""
    better = fallback("horizon", "dqn", epsilon="linear 1 0 20%")
    return {"epsilon": 1, "fallbacks": [better], "log_every": 50, "eval_every": 1000} | changes


def test_a_curve_has_stalled_when_its_rise_is_within_its_noise():
    noise = np.random.default_rng(0).normal(size=40)
    flat, rising = Curve.of(noise), Curve.of(noise + np.arange(40) / 4)
    plateau = Curve.of(noise + 5 * np.arange(40).clip(0, 8))
    assert [x.has_stalled for x in (flat, rising, plateau)] == [True, False, True]
    assert [x.has_learned for x in (flat, rising, plateau)] == [False, True, True]
    assert Curve.of([1, 2, 3, 4, 5, 6, 7, 8]) == (7.5, 4, 6.5, 0)


@pytest.mark.parametrize(("early", "late", "forgone"), [(3, 0, 120), (3, 0.5, 100), (3, 2, 0)])
def test_a_policy_is_short_sighted_if_only_the_start_of_its_episodes_improves(early, late, forgone):
    ages = np.tile(np.arange(40), 4)[:, None]
    # Random play earns 5 a step at first too, which is no sign of anything.
    rewards = (
        5.0 * (ages < 10) + np.where(ages < 10, early, late) * (np.arange(160) >= 120)[:, None]
    )
    slots = Slots(None, None, rewards, None, ages, None)
    replay = ReplayState(slots, [0], [160], *[None] * (len(ReplayState._fields) - 3))
    assert measure_forgone(replay, 0.875, 40) == approx(forgone)


def test_a_later_schedule_fits_into_what_is_left():
    assert str(start_later(Linear(1, 0, 0.5, "budget"), 0.2)) == "piecewise 20%:1 60%:0"


def test_flags_reach_the_fallbacks_which_name_no_code():
    Path("config.toml").write_text('fallbacks = ["seed; dqn; gamma=0.5; tau=0.1"]\n')
    run = request_for("dqn", probes.Chain, "config.toml", gamma=0.7, seed=3).settings.run
    assert run.fallbacks == ("seed; dqn; gamma=0.7; tau=0.1",)
    for text in ("seed; dqn; network=mine.py:net", "seed; mine.py:Mine", "luck; dqn", ""):
        with pytest.raises(rollick.Refused, match="is no recipe"):
            rollick.train("dqn", probes.Chain, fallbacks=[text])


@slow
def test_a_fallback_that_does_better_takes_over_and_the_run_resumes_and_repeats(capsys):
    whole = train("dqn", probes.Skills, out="whole", **stuck(quiet=False))
    said = capsys.readouterr().out
    assert "so it tries dqn, which looks further ahead" in said and "That does better" in said
    number, step, *_ = progress_of(whole.path)["attempt"]
    assert number == 1 and not Path("whole/checkpoint/paused").exists()
    sizes = column(whole, "learn/replay_size")
    assert sizes == sorted(sizes), "it keeps its replay"
    assert tomllib.loads(Path("whole/config.toml").read_text())["epsilon"] == 1

    for stop in (step - 100, step, step + 100):
        with pytest.raises(KeyboardInterrupt):
            train("dqn", probes.Skills, out=f"{stop}", callback=interrupt_at(stop), **stuck())
        assert rollick.resume(f"{stop}", quiet=True).exact and same_weights("whole", f"{stop}")
        assert without_times(f"{stop}") == without_times("whole")
    rollick.train(config="whole/config.toml", out="again", quiet=True)
    assert same_weights("whole", "again")


def test_a_run_goes_back_to_its_paused_recipe_if_no_fallback_does_better(capsys):
    worse = fallback("seed", "dqn", learning_starts=10**6)
    run = train("dqn", probes.Skills, fallbacks=[worse], log_every=50, epsilon=0.05, quiet=False)
    assert "goes back to where it paused" in capsys.readouterr().out
    assert progress_of(run.path)["attempt"][0] == 0
    assert run.policy.value(probes.Skills.STATES[probes.Skills.PRIZE]) == approx(1, abs=0.1)
    assert (np.diff(column(run, "step")) >= 0).all()


@pytest.mark.parametrize(("cause", "is_tried"), [("method", True), ("seed", False)])
def test_a_search_that_finds_no_reward_tries_only_another_method(cause, is_tried, capsys):
    class Barren(probes.Skills):
        def move(self, action):
            observation, _, *ends = super().move(action)
            return observation, 0.0, *ends

    train("dqn", Barren, fallbacks=[fallback(cause, "dqn")], log_every=50, quiet=False)
    assert ("No reward has been found, so it tries dqn" in capsys.readouterr().out) == is_tried


@slow
def test_a_paced_run_can_change_its_algorithm_and_repeats_from_its_config():
    better = fallback("method", "ppo", learning_rate="linear 5e-3 1e-4").replace("steps=4000", "")
    pace = "piecewise " + " ".join(f"{200 * part}:{part / 20}" for part in range(21))
    train("dqn", probes.Skills, out="paced", **stuck(fallbacks=[better], pace=pace))
    assert rollick.load("paced", last=True).about["algorithm"] == "ppo"
    rollick.train(config="paced/config.toml", out="again", quiet=True)
    assert same_weights("paced", "again")


def test_a_config_that_gains_a_limit_or_a_start_keeps_to_one_recipe():
    other = fallback("seed", "dqn")
    first = train("dqn", probes.Skills, out="first", steps=1, fallbacks=[other])
    assert tomllib.loads(Path("first/config.toml").read_text())["fallbacks"][0][:4] == "seed"
    rollick.train(config="first/config.toml", init_from=first.path, out="next", quiet=True)
    assert tomllib.loads(Path("next/config.toml").read_text())["fallbacks"] == "none"


@slow
def test_a_rivals_better_policy_is_kept_and_the_run_resumes_and_repeats(capsys):
    rival = fallback("method", "ppo", learning_rate=5e-3)
    settings = {"rival": rival, "minutes": 0.4, "steps": None, "eval_every": None}

    def stop_once_it_trains(line):
        if read_metrics(Path("run/rival")):
            signal.raise_signal(signal.SIGINT)

    with pytest.raises(KeyboardInterrupt):
        settings |= {"learning_rate": 0, "out": "run", "callback": stop_once_it_trains}
        train("dqn", probes.Skills, **settings)
    assert not progress_of(Path("run/rival"))["finished"]
    run = rollick.resume("run")
    assert "of its rival, scores" in capsys.readouterr().out
    assert run.policy.about["algorithm"] == "ppo"
    assert rollick.load("run", last=True).about["algorithm"] == "dqn"
    assert (
        progress_of(run.path)["other_steps"]["its rival"] > progress_of(run.path / "rival")["steps"]
    )
    rollick.train(config="run/config.toml", out="again", quiet=True)
    assert same_weights("run", "again") and same_weights("run/rival", "again/rival")
    rollick.train(config="run/config.toml", out="short", steps=100, quiet=True)
    assert not Path("short/rival").exists()
