"""Counting, logging, evaluating and stopping."""

import itertools
import json
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import probes
import pytest
from gymnasium import spaces
from helpers import (
    PROBES,
    as_flags,
    cases,
    column,
    command,
    same_weights,
    saved_arrays,
    slow,
    small,
    train,
)
from pytest import approx
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import rollick
from rollick.agents.base import Learned
from rollick.core import Choices, ImageSpec, Spec
from rollick.loop.drivers.host import _worth_a_thread
from rollick.loop.loop import Loop
from rollick.maths.counting import Clock, Count


@pytest.mark.parametrize(
    ("env", "num_envs"),
    cases(itertools.product([probes.Wander, "CartPole-v1"], [1, 8]), [(probes.Wander, 8)]),
)
def test_budgets_and_intervals_count_steps_on_any_number_of_copies(env, num_envs):
    seen, every = [], dict.fromkeys(("log_every", "eval_every", "checkpoint_every"), 2000)
    options = {
        "num_envs": num_envs,
        "updates_per_step": 0.1,
        "keep_policies": True,
        "eval_episodes": 2,
    }
    run = train(
        "dqn", env, steps=10_000, callback=seen.append, checkpoint_seconds=0, **options | every
    )
    marks = [2000, 4000, 6000, 8000, 10_000]
    assert seen == run.metrics
    assert [line["step"] for line in seen if "train/return" in line] == marks
    assert [line["step"] for line in seen if "eval/return" in line] == marks
    assert [rollick.load(p).about["step"] for p in sorted(run.path.glob("policies/*"))] == marks
    assert seen[-1]["updates"] == (10_000 - 200) / 10
    assert run.policy.about["selection"]["score"] == max(column(run, "eval/return"))


def test_rounding_and_a_budget_too_small_to_learn_in_are_stated_beforehand(capsys):
    run = train("dqn", probes.Wander, steps=101, num_envs=8, quiet=False)
    assert "rounds up to 104 steps.\nNothing will be learned" in capsys.readouterr().out
    assert run.metrics[-1]["step"] == 104


@slow
def test_a_rate_that_ends_before_the_budget_is_pointed_out(capsys):
    train("dqn", probes.Wander, steps=1001, learning_rate="linear 1e-3 0 1000", quiet=False)
    assert "The learning_rate reaches 0 before the budget ends" in capsys.readouterr().out


@pytest.mark.parametrize(
    "env", cases([probes.Wander, "CartPole-v1"], [probes.Wander]), ids=["host", "compiled"]
)
def test_a_budget_in_episodes_is_kept_exactly(env):
    run = train("dqn", env, steps=None, episodes=37, num_envs=1, log_every=10**6)
    (line,) = run.metrics
    assert line["episodes"] == 37
    assert line["step"] == approx(37 * line["train/length"])


def test_stop_at_waits_for_a_full_window_and_says_when(capsys):
    run = train("dqn", probes.Chain, stop_at=3, window=50, quiet=False)
    assert run.metrics[-1]["step"] == 150
    assert "Reached 3 at step 150, episode 50" in capsys.readouterr().out
    with pytest.raises(rollick.Refused, match="--stop-at none"):
        rollick.resume(run.path, steps=5000)


@slow
def test_stop_at_also_hears_a_greedy_policy_whose_training_is_noisy(capsys):
    def env():
        return probes.Cue(spaces.Discrete(2), lambda cue, _: cue)

    run = train("dqn", env, epsilon=1, stop_at=1, eval_every=500, keep_at=[1], quiet=False)
    assert (
        run.metrics[-1]["step"]
        == rollick.load(run.path / "policies/score-1.safetensors").about["step"]
        == 500
    )
    assert "over 100 greedy episodes" in capsys.readouterr().out


def test_a_callback_can_stop_the_run():
    run = train("dqn", probes.Chain, callback=lambda line: line["step"] >= 300)
    assert run.metrics[-1]["step"] == run.policy.about["step"] == 300


def test_the_folder_holds_everything_and_tensorboard_agrees_with_the_metrics():
    run = train("dqn", probes.Wander, steps=1000, eval_every=500)
    expected = "best.safetensors checkpoint config.toml curve.png metrics.jsonl "
    expected += "policy.safetensors tensorboard"
    assert sorted(path.name for path in run.path.glob("[!.]*")) == expected.split()
    assert run.path == Path("runs/dqn-Wander")
    events = EventAccumulator(str(run.path / "tensorboard")).Reload()
    for name in (
        "train/return",
        "eval/return",
        "learn/value_loss",
        "learn/epsilon",
        "learn/replay_size",
    ):
        assert [event.value for event in events.Scalars(name)] == approx(column(run, name))
    assert column(run, "learn/epsilon")[4] == approx(0.6)


def test_one_seed_gives_one_result_whatever_is_evaluated_saved_or_in_another_process():
    first = train("dqn", probes.Wander, steps=1000)
    watched = train(
        "dqn", probes.Wander, steps=1000, eval_every=150, checkpoint_every=70, log_every=33
    )
    done = command(
        "train", "dqn", f"{PROBES}:Wander", *as_flags(small("dqn", steps=1000, out="apart"))
    )
    assert done.returncode == 0, done.stderr
    assert same_weights(first.path, watched.path)
    assert same_weights(first.path, "apart")
    assert not same_weights(first.path, train("dqn", probes.Wander, steps=1000, seed=1).path)
    assert same_weights(
        first.path, rollick.train(config=first.path / "config.toml", quiet=True).path
    )


@pytest.mark.parametrize("ratio", [1, 0.5], ids=["in the step's call", "in a call of its own"])
def test_learning_beside_a_slow_environment_changes_nothing(ratio):
    class Slow(probes.Wander):
        def move(self, action):
            time.sleep(0.002)
            return super().move(action)

    runs = [train("dqn", env, steps=600, updates_per_step=ratio) for env in (probes.Wander, Slow)]
    assert same_weights(*(run.path for run in runs))
    assert runs[0].metrics[-1]["updates"] == 400 * ratio


@pytest.mark.parametrize("env", [probes.Wander, "CartPole-v1"], ids=["host", "compiled"])
def test_compiling_and_learning_on_a_second_core_change_no_weight_and_add_no_program(
    env, monkeypatch
):
    threads, compile_program = [], jax._src.compiler.compile_or_get_cached

    def noted(backend, program, *rest, **options):
        threads.extend([threading.current_thread()] * ("@jit_trimmed" in str(program)))
        return compile_program(backend, program, *rest, **options)

    def on(cores):
        threads.clear()
        monkeypatch.setattr("rollick.runtime.threads", lambda: cores)
        return train("dqn", env, steps=600).path, len(threads), len(set(threads))

    monkeypatch.setattr(jax._src.compiler, "compile_or_get_cached", noted)
    monkeypatch.setattr("rollick.loop.loop.Loop.learns_little", lambda *_: False)
    (first, programs, one), (second, as_many, two) = on(1), on(2)
    assert (as_many, one, two) == (programs, 1, 2)
    assert same_weights(first, second)


@pytest.mark.parametrize(("shape", "seconds"), [((10, 10, 4), 0), ((84, 84, 4), 0.01)])
def test_large_images_are_learned_from_beside_only_a_very_slow_environment(
    shape, seconds, monkeypatch
):
    monkeypatch.setattr("rollick.runtime.threads", lambda: 2)
    spec = Spec(0, (ImageSpec(shape, 255),), Choices((2,)), num_envs=1)
    with jax.default_device("cpu"):
        loop = SimpleNamespace(spec=spec, agent=rollick.DQN(batch_size=32))
        assert _worth_a_thread(loop, is_little=False) == seconds


def test_training_goes_on_while_the_curve_is_drawn(monkeypatch):
    steps, waited_for = [], []

    def draw(*_):
        before, deadline = len(steps), time.monotonic() + 30
        while not waited_for and len(steps) < before + 2 and time.monotonic() < deadline:
            time.sleep(0.01)
        waited_for.append(len(steps) - before)
        return b"picture"

    def note(line):
        steps.append(line["step"])
        return bool(waited_for)

    monkeypatch.setattr("rollick.callbacks.curve.draw", draw)
    monkeypatch.setattr("rollick.callbacks.timer.Timer.is_due", True)
    run = train("dqn", probes.Wander, steps=10**6, log_every=100, callback=note)
    assert waited_for[0] >= 2
    assert (run.path / "curve.png").read_bytes() == b"picture"


@pytest.fixture
def any_policy():
    return train("dqn", probes.Wander, steps=1).policy


def test_evaluation_does_not_favour_the_episodes_that_end_first(any_policy):
    results = [
        rollick.evaluate(any_policy, probes.Coin, 64, num_envs=64, seed=seed) for seed in range(20)
    ]
    assert {len(result.returns) for result in results} == {64}
    assert np.mean([result.returns for result in results]) == approx(50.5, abs=5)


def test_one_evaluation_seed_gives_the_same_starts_to_any_policy_on_any_number_of_copies(
    any_policy,
):
    other = train("dqn", probes.Wander, steps=1, seed=1).policy
    lengths = rollick.evaluate(any_policy, probes.Coin, 30, seed=5).lengths
    assert rollick.evaluate(other, probes.Coin, 30, seed=5, num_envs=7).lengths == lengths
    assert rollick.evaluate(other, probes.Coin, 30, seed=6).lengths != lengths


def test_an_episode_that_never_ends_is_cut_and_another_environments_spaces_are_refused(any_policy):
    class Forever(probes.Coin):
        def move(self, action):
            return probes.one_hot(0, 4), 1.0, False, False

    result = rollick.evaluate(any_policy, Forever, 1)
    assert (result.returns, result.cut) == ([10_000], 1)
    with pytest.raises(rollick.Refused, match="reads 4 numbers and gives 2 discrete"):
        rollick.evaluate(any_policy, "Acrobot-v1")
    with pytest.raises(rollick.Refused, match=r"shape \(3,\), but its space says \(4,\)"):
        any_policy(np.zeros(3))


def test_counts_and_statistics_stay_sound_past_two_billion_steps(monkeypatch):
    start, fresh = 2**31 - 100, Loop.init

    def late(loop, seeds, frame):
        state = fresh(loop, seeds, frame)
        preprocessor = state.observer.preprocessor
        moments = preprocessor.moments._replace(
            mean=frame.numbers[0] + 1800, variance=frame.numbers[0], sample_count=Count.of(start)
        )
        return state._replace(
            clock=Clock.at(start),
            observer=state.observer._replace(preprocessor=type(preprocessor)(moments, (), 1)),
        )

    monkeypatch.setattr(Loop, "init", late)
    env = probes.Cue(spaces.Box(0, 2000, (2,)), lambda cue, _: np.float32([1800, 1800 + cue]))
    run = train("dqn", env, steps=start + 1000, log_every=100, normalise_observations=True)
    assert run.metrics[-1]["step"] == 2_147_484_548
    assert (np.diff(column(run, "step")) > 0).all()
    assert run.metrics[-1]["updates"] == 1000
    saved = saved_arrays(run.path)
    assert saved["perception.moments.seen.words"].tolist() == [start + 1001, 0]
    assert (
        saved["perception.moments.variance"][0] == 0 < saved["perception.moments.variance"][1] < 1
    )


@slow
@pytest.mark.parametrize(
    "env", [lambda: probes.Wander(continuous=True), "Pendulum-v1"], ids=["host", "compiled"]
)
def test_many_updates_a_round_compile_no_more_code_and_nothing_compiles_twice(env, monkeypatch):
    sizes, compile_program = [], jax._src.compiler.compile_or_get_cached

    def measured(backend, program, *rest, **options):
        sizes.append(str(program).count("\n"))
        return compile_program(backend, program, *rest, **options)

    def largest_program(update_every):
        so_far = {}
        options = {
            "eval_every": 1200,
            "checkpoint_every": 1200,
            "eval_episodes": 2,
            "log_every": 100,
        }
        sizes.clear()
        run = train(
            "sac", env, steps=3300, update_every=update_every, out=str(update_every),
            callback=lambda line: so_far.update({line["step"]: len(sizes)}), **options,
        )  # fmt: skip
        assert len(sizes) == so_far[1300]
        return max(sizes), run.metrics[-1]["updates"]

    monkeypatch.setattr(jax._src.compiler, "compile_or_get_cached", measured)
    (one, updates), (thousand, updates_in_rounds) = largest_program(1), largest_program(1000)
    assert thousand == approx(one, rel=0.1)
    assert (updates, updates_in_rounds) == (3100, 3000)


def test_each_update_of_a_round_draws_its_own_batch():
    rewards = []

    class Watched(rollick.DQN):
        def learn(self, state, batch, clock, key):
            rewards.append(tuple(batch.reward.tolist()))
            return Learned(state, {"calls": len(rewards)})

    agent = Watched(hidden=(), learning_starts=30, updates_per_step=5, batch_size=8)
    # Without compilation the values are there to be read, as they are at a breakpoint.
    run = rollick.train(agent, probes.Wander, steps=32, eval_every=0, debug=True, quiet=True)
    assert len(set(rewards)) == len(rewards) == 10
    run = rollick.resume(run.path, algorithm=Watched, steps=33, debug=True, quiet=True)
    assert column(run, "learn/calls") == [5.5, 13]


def test_a_trained_agent_keeps_its_normaliser_in_a_new_process():
    run = train("ppo", f"{PROBES}:far_from_zero", steps=1500, normalise_observations=True)
    states = np.float32([[999], [1001]])
    before = run.policy.value(states)
    assert rollick.evaluate(run.policy, probes.far_from_zero, 1000).mean_return == 1
    assert np.array_equal(run.policy.value(states), before)
    assert json.loads(command("eval", run.path, "--json").stdout)["mean_return"] == 1
