"""An environment that exists once is treated as a real machine."""

import re
import time

import numpy as np
import probes
import pytest
from gymnasium import spaces
from helpers import column, same_weights, slow, small, train

import rollick
from rollick.config import file as config_file
from rollick.resolve import survey


class Rig(probes.Probe):
    """It notes every action that any of its copies is sent."""

    observation_space, action_space = spaces.Box(-9, 9, (4,)), probes.actions(True)

    def __init__(self, length=20, noise_from=None, seconds=0.0):
        self.length, self.noise_from, self.seconds = length, noise_from, seconds

    def start(self):
        self.time, self.level = 0, self.np_random.uniform(-1, 1, 4)
        return self.sensor()

    def sensor(self):
        is_noisy = self.noise_from is not None and self.time >= self.noise_from
        return np.float32(self.level + is_noisy * np.random.default_rng().normal(0, 0.01, 4))

    def move(self, action):
        self.sent.append(action)
        time.sleep(self.seconds)
        self.time, self.level = self.time + 1, 0.9 * self.level + 0.1 * np.tile(action, 2)
        pay, info = -float(np.square(self.level).sum()), {"heat": 0.0}
        return self.sensor(), pay, False, self.time == self.length, info


@pytest.fixture(autouse=True)
def sent(monkeypatch):
    # On its base, which it keeps when a resume imports this file again.
    monkeypatch.setattr(probes.Probe, "sent", [], raising=False)
    return probes.Probe.sent


def total_in(text):
    return int(re.search(r"That is ([\d,]+) steps in all", text)[1].replace(",", ""))


@pytest.mark.parametrize("length", [1, 20, 70, 199, 500, None])
def test_steps_cap_training_and_evaluation_together(length, sent):
    run = train("sac", Rig(length), steps=1000, eval_every=100)
    assert 940 <= len(sent) <= 1000
    assert run.metrics[-1]["step"] >= 800
    assert bool(column(run, "eval/return")) == (length != 500)
    rollick.resume(run.path, env=Rig(length), steps=1500, quiet=True)
    assert 1400 <= len(sent) <= 1500


def test_a_rigs_best_policy_is_still_scored_afresh(sent, capsys):
    run = train("sac", Rig(), steps=1000, eval_every=100, quiet=False)
    # A fifth is ten episodes, in evaluations of two: on the way, at the end, and the fresh one.
    assert len(column(run, "eval/return")) == 3 and run.policy.about["episodes"] == 2
    said = capsys.readouterr().out
    assert total_in(said) == len(sent) == 800 + 4 * 2 * 20 and " cut " not in said


def test_the_survey_comes_out_of_the_budget_and_the_config_repeats_the_run(sent, capsys):
    rollick.train("auto", Rig, steps=400, single_instance=True, out="first")
    assert total_in(capsys.readouterr().out) == len(sent) <= 400
    assert sum(config_file.read("first").settings["opening_steps"]) == 40
    rollick.train(config="first/config.toml", out="again", quiet=True)
    assert same_weights("first", "again")


def test_any_runs_last_lines_give_the_true_total(sent, capsys):
    train("sac", Rig, steps=300, eval_every=100, eval_episodes=3, quiet=False)
    assert total_in(capsys.readouterr().out) == len(sent) == 300 + 4 * 3 * 20


def test_a_slow_survey_waits_to_see_an_episode_end(monkeypatch, capsys):
    monkeypatch.setattr(survey, "SHORTEST_PROBE", 0.01)
    settings = {"steps": 400, "episodes": 1, "eval_every": 0}
    rollick.train("auto", Rig(30, seconds=0.002), **settings)
    assert "episodes last up to 30 steps" in " ".join(capsys.readouterr().out.split())


def test_a_misspelt_cost_is_found_though_no_steps_can_be_spared_to_look(sent):
    with pytest.raises(rollick.RunFailed, match=r"info\['haet'\]"):
        train("sac", Rig(), steps=100, limit={"haet": 1})
    assert len(sent) == 100


def gentle(observation):
    return -0.1 * observation[:2]


def test_nothing_random_is_played_where_a_run_starts_from_a_log_or_a_policy(sent):
    rollick.compare(gentle, Rig, episodes=10, trace="log.csv")
    sent.clear()
    settings = {"steps": 100, "eval_every": 0, "quiet": True}
    rollick.train("auto", Rig(), data="log.csv", out="logged", **settings)
    # Uniform actions have a mean size of a half, and the log's of under a twentieth.
    assert len(sent) == 100 and np.abs(sent).mean() < 0.15
    sent.clear()
    rollick.train("auto", Rig, init_from="logged", num_envs=1, **settings)
    assert len(sent) == 100 and np.abs(sent).mean() < 0.15


def test_a_value_method_does_not_start_again_from_pure_chance():
    train("dqn", probes.Chain, steps=10, out="first")
    settings = small("dqn", steps=10, init_from="first", out="second")
    del settings["epsilon"]
    rollick.train("dqn", probes.Chain, **settings)
    written = config_file.read("second").settings
    assert written["random_steps"] == 0 and written["epsilon"] <= 0.1


@pytest.mark.parametrize("is_made", [True, False])
def test_old_actions_are_never_sent_to_a_single_instance(is_made, sent):
    train("sac", Rig(None) if is_made else Rig, single_instance=not is_made, steps=90, out="run")
    sent.clear()
    run = rollick.resume("run", env=Rig(None) if is_made else None, steps=91, quiet=True)
    assert (len(sent), run.exact) == (1, False)


@pytest.mark.parametrize(("noise_from", "replayed"), [(0, 0), (1, 4), (10, 32), (None, 90)])
def test_a_resume_stops_replaying_where_the_sensors_differ(noise_from, replayed, sent):
    train("sac", Rig, env_args={"length": None, "noise_from": noise_from}, steps=90, out="run")
    sent.clear()
    run = rollick.resume("run", steps=91, quiet=True)
    assert (len(sent) - 1, run.exact) == (replayed, noise_from is None)


@slow
def test_a_timed_run_keeps_its_cap(sent):
    rollick.train("auto", Rig(), steps=600, minutes=1, out="run", quiet=True)
    rollick.resume("run", env=Rig(), quiet=True)
    assert 500 <= len(sent) <= 600
