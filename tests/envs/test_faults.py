"""A step that raises cuts its episode, and stops the run only if that goes on happening."""

import itertools

import numpy as np
import probes
import pytest
from helpers import cases, column, same_weights, saved_arrays, slow, train

import rollick

LENGTH, FLAKY = 10, f"{__file__}:Flaky"


class Flaky(probes.Wander):
    """Each episode pays 1 for each of its ten steps. The `faults` number the calls that raise."""

    def __init__(self, faults=(), chance=0.0, continuous=False):
        super().__init__(continuous)
        self.faults, self.chance, self.calls = faults, chance, 0

    def start(self):
        self.time = 0
        return np.zeros(4, np.float32)

    def move(self, action):
        self.calls += 1
        if self.calls in self.faults or self.np_random.random() < self.chance:
            raise FloatingPointError("the solver diverged")
        self.time += 1
        return np.full(4, self.time, np.float32), 1.0, False, self.time == LENGTH


def evaluate(env, episodes=5):
    return rollick.evaluate(lambda observation: 0, env, episodes)


def test_an_evaluation_plays_a_faulted_episode_afresh_and_counts_it(capsys):
    result = evaluate(env := Flaky(faults=(4, 15, 16)))
    assert result.returns == [LENGTH] * 5 and result.faults == 3 and not result.metrics
    assert env.calls == 50 + 4 + 1 + 1
    assert capsys.readouterr().err.count("the solver diverged (test_faults.py, line") == 1


@pytest.mark.parametrize(
    ("faults", "reason"),
    [
        (range(17, 999), "step 20. It has raised at step 1 of 3 episodes in a row"),
        (range(7, 999, 7), "step 21. It has raised at step 7 of 3 episodes in a row"),
        ([*itertools.accumulate([2, 3] * 50)], "step 50. It has raised in 20 episodes in a row"),
        (range(12, 9999, 12), "step 1212. That makes 101 faults, and --max-faults allows 100"),
    ],
)
def test_a_fault_that_repeats_stops_with_its_traceback(faults, reason):
    with pytest.raises(rollick.RunFailed, match=rf"(?s){reason}.*in move.*the solver diverged"):
        evaluate(Flaky(faults), 1000)


def test_a_reset_that_fails_after_a_fault_shows_both():
    class Crashed(Flaky):
        def start(self):
            return 1 / 0 if self.calls else super().start()

    with pytest.raises(rollick.RunFailed, match="(?s)solver diverged.*be reset.*by zero"):
        evaluate(Crashed(faults=[3]))


def test_a_hook_that_raises_is_no_fault_of_the_environment():
    with pytest.raises(rollick.RunFailed, match="(?s)at its step 1:.*by zero"):
        train("dqn", Flaky, reward_function=lambda *step: 1 / 0)


def test_training_learns_from_the_steps_before_a_fault_and_logs_whole_episodes_only(capsys):
    run = train("dqn", Flaky, env_args={"faults": [4, 105]}, steps=400, quiet=False)
    assert set(column(run, "train/return")) == {LENGTH} and column(run, "train/faults")[-1] == 2
    assert "cut 2 of the episodes" in capsys.readouterr().out
    arrays = saved_arrays(run.path)
    ages, ended = (
        next(arrays[x] for x in arrays if x.endswith(f"slots.{y}")) for y in ("age", "terminated")
    )
    assert ages[:6, 0].tolist() == [0, 1, 2, -1, 0, 1] and not ended.any()


@pytest.mark.parametrize("workers", cases([0, 1], [0]))
def test_a_resume_after_faults_is_exact(workers):
    settings = {"env_args": {"chance": 0.02}, "workers": workers}
    whole, cut = (train("dqn", FLAKY, steps=steps, **settings) for steps in (400, 304))
    run = rollick.resume(cut.path, steps=400, quiet=True)
    assert run.exact and same_weights(whole.path, run.path)
    assert column(run, "train/faults")[-1] == column(whole, "train/faults")[-1] > 2


@pytest.mark.parametrize("algorithm", cases(["dqn", "ppo", "auto"], ["dqn"]))
def test_a_single_instance_counts_the_steps_that_raised_in_its_budget(algorithm):
    env, settings = Flaky(faults=range(23, 999, 23)), {"steps": 400, "eval_every": 100}
    if algorithm == "auto":
        run = rollick.train("auto", env, updates_per_step=1, quiet=True, **settings)
    else:
        run = train(algorithm, env, **settings)
    assert 370 < env.calls <= 400 and set(column(run, "eval/return")) == {LENGTH}


@slow
@pytest.mark.parametrize(
    ("algorithm", "task"),
    [("mappo", "rollick/Spread-v0"), ("ppo", "pettingzoo.classic.tictactoe_v3:env")],
)
def test_teams_and_games_go_on_too(algorithm, task):
    def make():
        env, calls = (
            rollick.make(task) if algorithm == "mappo" else tictactoe.env(),
            itertools.count(1),
        )
        step = env.step
        env.step = lambda action: step(action) if next(calls) % 61 else 1 / 0
        return env

    tictactoe = pytest.importorskip("pettingzoo.classic.tictactoe_v3")
    run = train(algorithm, make, steps=400, num_envs=2, eval_every=400)
    assert column(run, "train/faults")[-1] > 2 and column(run, "eval/return")
