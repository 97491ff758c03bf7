"""`rollick.Learner`, as a program with a loop of its own uses it."""

import json
import runpy
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import numpy as np
import pytest
from gymnasium import spaces
from helpers import PROBES, REPRESENTATIVES, SOLO, cases, is_discrete, same_weights, slow, small
from probes import Chain, LegalMoves, Recollect, Skills, Wander, one_hot
from pytest import approx

import rollick
from rollick import learner as learner_module
from rollick.cli import main
from rollick.loop.drivers.own_loop import OwnLoopDriver
from rollick.storage.folder import read_metrics
from rollick.training.own_loop import Session

BOX, TWO = spaces.Box(0, 1, (4,)), spaces.Discrete(2)
START = one_hot(0, 4)


def open_learner(env, algorithm="dqn", out="run", **changes):
    settings = small(algorithm, **changes)
    if "eval_env" in changes:
        del settings["eval_every"]
    return rollick.Learner(env.observation_space, env.action_space, algorithm, out=out, **settings)


def play(learner, envs, until=np.inf):
    """Let the environments take turns at random, so that outcomes come late and out of order."""
    random, waiting = np.random.default_rng(0), {}
    shown = [env.reset(seed=index) for index, env in enumerate(envs)]
    while not learner.is_over and learner.steps < until:
        index = int(random.integers(len(envs)))
        if index not in waiting:
            observation, info = shown[index]
            waiting[index] = learner.act(observation, mask=info.get("action_mask"), episode=index)
            continue
        observation, _, terminated, truncated, info = answer = envs[index].step(waiting.pop(index))
        learner.observe(*answer, episode=index)
        shown[index] = envs[index].reset() if terminated or truncated else (observation, info)


def chain_values(policy):
    return [policy.value(one_hot(place, 4)) for place in range(3)]


@pytest.mark.parametrize("algorithm", cases(SOLO, quick=["ppo"]))
def test_it_learns_values_and_choices_from_interleaved_episodes(algorithm):
    envs = [Skills(not is_discrete(algorithm)) for _ in range(5)]
    with open_learner(envs[0], algorithm, steps=6000) as learner:
        play(learner, envs)
    policy = rollick.load("run", last=True)
    assert [policy.value(x) for x in Skills.STATES[1:5]] == approx(Skills.VALUES[1:], abs=0.3)
    best = Skills.BEST_CHOICE if is_discrete(algorithm) else Skills.BEST_SETTING[0]
    assert np.ravel(policy(Skills.STATES[5]))[0] == approx(best, abs=0.7)


@slow
@pytest.mark.parametrize(
    ("algorithm", "changes"), [("dqn", {"n_step": 3}), ("ppo", {"gae_lambda": 1}), ("pqn", {})]
)
def test_a_return_over_several_steps_stays_in_its_episode_and_counts_time(algorithm, changes):
    class Timed(Chain):
        def move(self, action):
            return *super().move(action), {"duration": [0, 2, 3, 7][self.place]}

    with open_learner(Timed(), algorithm, durations=True, **changes) as learner:
        play(learner, [Timed() for _ in range(7)])
    assert chain_values(learner.policy) == approx([1 + 0.9**2 + 0.9**5, 1 + 0.9**3, 1], abs=0.05)


def test_it_leaves_the_process_alone_answers_past_its_budget_and_is_an_ordinary_run(capsys):
    handlers = [signal.getsignal(x) for x in (signal.SIGINT, signal.SIGTERM)]
    threads = threading.active_count()
    with jax.enable_x64(True), open_learner(Chain(), steps=600) as learner:
        assert [signal.getsignal(x) for x in (signal.SIGINT, signal.SIGTERM)] == handlers
        assert jax.numpy.zeros(1).dtype == np.float64
        play(learner, [Chain()])
        assert learner.steps == 600
        for _ in range(3):
            assert learner.act(START, episode="later") == learner.policy(START)
            learner.observe(START, 0.0, episode="later")
    assert threading.active_count() == threads
    assert (learner.steps, read_metrics(Path("run"))[-1]["step"]) == (600, 600)
    with pytest.raises(rollick.Refused, match="closed"):
        learner.act(START)

    assert main(["eval", "run", "--env", f"{PROBES}:Chain", "--episodes", "2", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["mean_return"] == 3
    assert main(["report", "run", "--out", "report.html"]) == 0
    assert (main(["eval", "run"]), main(["resume", "run"])) == (2, 2)
    assert capsys.readouterr().err.count("a loop of your own") == 2


def test_a_bad_call_is_refused_and_changes_nothing():
    class Meddling(Chain):
        def move(self, action):
            for fault, arguments, keywords in [
                ("the reward is NaN", (START, np.nan), {}),
                ("must be a number", (START, "1"), {}),
                ("NaN", (START * np.nan, 1.0), {}),
                ("flags", (START, 1.0, "no"), {}),
                ("truncation", (None, 1.0, False, True), {}),
                ("durations=True", (START, 1.0), {"duration": 2}),
                ("outside the action space", (START, 1.0), {"action": 5}),
            ]:
                with pytest.raises(rollick.Refused, match=fault):
                    learner.observe(*arguments, episode=0, **keywords)
            with pytest.raises(rollick.Refused, match="twice for episode 0"):
                learner.act(START, episode=0)
            with pytest.raises(rollick.Refused, match="shape"):
                learner.act(START[:3], episode=1)
            with pytest.raises(rollick.Refused, match="2 flags"):
                learner.act(START, mask=[1, 1, 1], episode=1)
            with pytest.raises(rollick.Refused, match="no action waiting"):
                learner.observe(START, 1.0, episode=1)
            with pytest.raises(rollick.Refused, match="cannot be a name"):
                learner.act(START, episode=[1])
            return super().move(action)

    for out, env in ("meddled", Meddling()), ("plain", Chain()):
        with open_learner(env, out=out, steps=250) as learner:
            play(learner, [env])
    assert same_weights("meddled", "plain")


def test_it_goes_on_from_its_folder_and_refuses_another_run(monkeypatch):
    monkeypatch.setattr(learner_module, "MOST_EPISODES", 2)
    with pytest.raises(KeyboardInterrupt), open_learner(Chain(), steps=600) as learner:
        play(learner, [Chain()], until=400)
        learner.act(START, episode="lost")
        with pytest.raises(rollick.Refused, match="2 episodes are in progress"):
            learner.act(START, episode="third")
        learner.abandon("lost")
        learner.act(START, episode="third")
        with pytest.raises(rollick.Refused, match="Another Learner in this program"):
            rollick.Learner(BOX, TWO, out="run")
        raise KeyboardInterrupt
    for other in ("ppo", rollick.PPO, rollick.PPO()):
        with pytest.raises(rollick.Refused, match="a run of dqn, not ppo"):
            rollick.Learner(BOX, TWO, other, out="run")
    with pytest.raises(rollick.Refused, match="Give the spaces that it had"):
        rollick.Learner(BOX, spaces.Discrete(2, start=1), out="run")
    with rollick.Learner(BOX, TWO, out="run", quiet=True) as again:
        assert (again.steps, chain_values(again.policy)) == (400, chain_values(learner.policy))
        play(again, [Chain()])
    assert read_metrics(Path("run"))[-1]["updates"] == 600 - 200


def test_in_the_background_it_makes_every_update_that_was_due():
    with open_learner(Chain(), steps=1000, background=True) as learner:
        play(learner, [Chain() for _ in range(3)], until=500)
        assert learner.policy(START) in (0, 1)
        for index in range(3):
            learner.abandon(index)
        play(learner, [Chain()])
    last = read_metrics(Path("run"))[-1]
    assert (last["step"], last["updates"]) == (1000, 1000 - 200)
    assert chain_values(learner.policy) == approx(Chain.VALUES, abs=0.1)


def test_a_last_step_that_comes_during_a_turn_of_learning_still_gets_its_updates(monkeypatch):
    advance, is_in_turn = OwnLoopDriver.advance, threading.Event()

    def wait_for_last_step(driver, *until):
        is_in_turn.set()
        while driver.actor.sealed is None:
            time.sleep(0.01)
        advance(driver, *until)

    monkeypatch.setattr(OwnLoopDriver, "advance", wait_for_last_step)
    monkeypatch.setattr(Session, "_is_pause_due", True)
    with open_learner(Chain(), steps=300, background=True) as learner:
        is_in_turn.wait()
        play(learner, [Chain()])
    last = read_metrics(Path("run"))[-1]
    assert (last["step"], last["updates"]) == (300, 300 - 200)


def test_threads_can_share_it():
    def play_alone(name):
        env = Chain()
        observation, _ = env.reset()
        while not learner.is_over:
            observation, reward, *ends, _ = env.step(learner.act(observation, episode=name))
            learner.observe(observation, reward, *ends, episode=name)
            observation = env.reset()[0] if any(ends) else observation

    with open_learner(Chain(), steps=600) as learner, ThreadPoolExecutor(4) as threads:
        list(threads.map(play_alone, range(4)))
    assert chain_values(learner.policy) == approx(Chain.VALUES, abs=0.05)


def test_with_nothing_to_evaluate_on_it_keeps_the_policy_from_before_a_collapse():
    class Souring(Chain):
        def move(self, action):
            observation, reward, *ends = super().move(action)
            return observation, reward if learner.steps < sours_at else -reward, *ends

    for sours_at, chosen in (np.inf, [600]), (400, range(100, 400)):
        with open_learner(Chain(), out=str(sours_at), steps=600) as learner:
            play(learner, [Souring()])
        assert rollick.load(learner.path).about["step"] == learner.policy.about["step"]
        assert learner.policy.about["step"] in chosen


@pytest.mark.parametrize(
    ("arguments", "settings", "reason"),
    [
        ((BOX, 2), {}, "gymnasium.spaces"),
        ((BOX, TWO, "sac"), {}, "continuous actions"),
        ((BOX, BOX, "erl"), {}, "starts and stops each episode"),
        ((BOX, TWO), {"action_repeat": 2}, "do it in your loop"),
        ((BOX, TWO), {"eval_every": 100}, "needs an eval_env"),
        ((BOX, TWO), {"env_args": {"size": 2}}, "Your loop makes the environment"),
        ((BOX, TWO), {"gama": 0.9}, "Did you mean gamma"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_is_written(arguments, settings, reason):
    with pytest.raises(rollick.Refused, match=reason):
        rollick.Learner(*arguments, out="run", **settings)
    assert not Path("run").exists()


@slow
def test_it_learns_from_the_action_that_was_really_taken():
    random = np.random.default_rng(0)
    with open_learner(Chain(), steps=1000) as learner:
        while not learner.is_over:
            learner.act(START)
            taken = random.integers(2)
            learner.observe(None, float(taken), True, action=taken)
    assert [learner.policy.value(START, action=x) for x in (0, 1)] == approx([0, 1], abs=0.05)


@slow
@pytest.mark.parametrize("algorithm", ["ppo", "dqn", "auto"])
def test_it_keeps_to_a_mask_and_then_insists_on_one(algorithm):
    env = LegalMoves()
    settings = {"steps": 4000} if algorithm == "auto" else small(algorithm)
    with rollick.Learner(env.observation_space, env.action_space, algorithm, **settings) as learner:
        play(learner, [env], until=10)
        with pytest.raises(rollick.Refused, match="mask"):
            learner.act(env.mask, episode="bare")
        play(learner, [LegalMoves() for _ in range(3)])
    assert learner.policy.about["masked"]
    assert rollick.evaluate(learner.policy, LegalMoves, episodes=50).mean_return > 0.9


@slow
@pytest.mark.parametrize("algorithm", REPRESENTATIVES)
@pytest.mark.parametrize("recall", [{"memory": "gru"}, {"frame_stack": 5}], ids=str)
def test_each_episode_has_its_own_memory(algorithm, recall):
    envs = [Recollect(not is_discrete(algorithm)) for _ in range(6)]
    with open_learner(envs[0], algorithm, steps=8000, **recall) as learner:
        play(learner, envs)
        assert rollick.evaluate(learner.policy, envs[0], episodes=20).mean_return == 1


@slow
def test_it_keeps_a_limit():
    class Tempting(Chain):
        def move(self, action):
            observation, _, *ends = super().move(action)
            return observation, float(action[0]), *ends, {"cost": max(float(action[0]), 0)}

    envs = [Tempting(continuous=True) for _ in range(4)]
    with open_learner(envs[0], "sac", steps=8000, limit={"cost": 1.5}) as learner:
        play(learner, envs)
    assert 1 < rollick.evaluate(rollick.load("run"), envs[0], episodes=2).mean_return < 1.6


@slow
@pytest.mark.parametrize("background", [False, True])
def test_an_eval_env_chooses_the_best_policy(background):
    with open_learner(Wander(), eval_env=Wander, background=background) as learner:
        play(learner, [Wander()])
    assert rollick.load("run").about["episodes"] == 10
    assert "eval/return" in read_metrics(Path("run"))[-1]


@slow
@pytest.mark.parametrize("background", [False, True])
def test_a_failure_is_raised_in_the_loop_and_the_run_is_saved(background):
    def fail(line):
        raise ZeroDivisionError("the dashboard broke")

    learner = open_learner(Chain(), steps=600, callback=fail, background=background)
    with pytest.raises((ZeroDivisionError, rollick.RunFailed), match="dashboard broke"), learner:
        play(learner, [Chain()])
    assert rollick.load("run").about["step"] >= 100


@slow
@pytest.mark.parametrize(
    ("algorithm", "changes"),
    [("dqn", {"novelty": True, "background": True}), ("sac", {"model_share": 0.5})],
    ids=str,
)
def test_options_that_join_the_loop_follow_interleaved_episodes(algorithm, changes):
    envs = [Chain(not is_discrete(algorithm)) for _ in range(3)]
    with open_learner(envs[0], algorithm, steps=900, **changes) as learner:
        play(learner, envs)
    assert chain_values(learner.policy) == approx(Chain.VALUES, abs=0.2)


@slow
def test_the_simpy_example_beats_its_workshops_rule(capsys):
    runpy.run_path(str(Path(__file__).parents[1] / "examples" / "workshop.py"), run_name="__main__")
    last = capsys.readouterr().out.splitlines()[-1].replace(",", "")
    learned, rule = (int(word) for word in last.split() if word.isdigit())
    assert learned < 0.95 * rule


KILLED = """
import os, signal, sys
sys.path.insert(0, {tests!r})
from test_learner import Chain, open_learner, play
learner = open_learner(Chain(), steps=600, checkpoint_every=200)
play(learner, [Chain()], until=500)
{ending}
"""


@slow
@pytest.mark.parametrize(
    ("ending", "saved"), [("os.kill(os.getpid(), signal.SIGKILL)", 400), ("sys.exit(1)", 500)]
)
def test_it_survives_a_kill_and_is_saved_at_an_exit(ending, saved):
    script = KILLED.format(tests=str(Path(__file__).parent), ending=ending)
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert ended.returncode and "Traceback" not in ended.stderr
    with open_learner(Chain(), steps=600) as learner:
        assert learner.steps == saved
        play(learner, [Chain()])
    # An episode's last two steps are recorded together, so a line may come one step late.
    logged = [line["step"] for line in read_metrics(Path("run"))]
    assert logged == pytest.approx([*range(100, 700, 100)], abs=1)
