import errno
import itertools
import json
import os
import random
import signal
import subprocess
import time
from pathlib import Path

import numpy as np
import probes
import pytest
from gymnasium import spaces
from gymnasium.vector import SyncVectorEnv
from helpers import (
    COMMAND,
    PROBES,
    SOLO,
    as_flags,
    cases,
    column,
    command,
    interrupt_at,
    is_discrete,
    same_weights,
    saved_arrays,
    slow,
    small,
    train,
    weights,
    without_times,
)
from pytest import approx
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import rollick
from rollick.agents import ALGORITHMS
from rollick.loop import capacity
from rollick.storage import checkpoint


def busy_settings(algorithm):
    """Everything that carries state is on: decays, normalisers, noise, a ring that wraps."""
    fields = ALGORITHMS[algorithm].__dataclass_fields__
    extra = {"noise": "exponential 0.5 0.999 0.05", "noise_kind": "ou", "buffer_size": 900}
    extra |= {"updates_per_step": 0.3, "n_step": 3, "prioritised": True}
    always = {"steps": 2000, "num_envs": 2, "log_every": 70, "eval_every": 500, "eval_episodes": 2}
    always |= {"normalise_observations": True, "normalise_rewards": True, "frame_stack": 2}
    always |= {"sparse_observations": True, "frame_changes": True}
    return always | {name: value for name, value in extra.items() if name in fields}


@pytest.mark.parametrize("algorithm", SOLO)
def test_a_run_stopped_in_mid_episode_ends_as_if_it_never_was(algorithm):
    settings = {"steps": 700, "env_args": {"continuous": not is_discrete(algorithm)}}
    train(algorithm, probes.Wander, out="whole", **settings)
    with pytest.raises(KeyboardInterrupt):
        train(algorithm, probes.Wander, out="broken", callback=interrupt_at(500), **settings)
    assert len(saved_arrays("broken")["outside.0"]) == 500
    assert rollick.resume("broken", quiet=True).exact
    assert same_weights("whole", "broken")
    assert without_times("whole") == without_times("broken")


@pytest.mark.parametrize(
    ("algorithm", "driver"),
    cases(itertools.product(SOLO, ["host", "compiled"]), []),
)
def test_so_it_does_in_a_new_process_with_everything_on_under_either_driver(algorithm, driver):
    settings = busy_settings(algorithm)
    if driver == "host":
        env, settings["env_args"] = f"{PROBES}:Wander", {"continuous": not is_discrete(algorithm)}
    else:
        env = "CartPole-v1" if is_discrete(algorithm) else "Pendulum-v1"
    train(algorithm, env, out="whole", **settings)
    with pytest.raises(KeyboardInterrupt):
        train(algorithm, env, out="broken", callback=interrupt_at(1190), **settings)
    assert rollick.load("broken", last=True).about["step"] == 1190
    done = command("resume", "broken")
    assert "The resume is exact" in done.stdout, done.stderr
    assert same_weights("whole", "broken")
    assert without_times("whole") == without_times("broken")


def test_sigterm_saves_and_the_exit_status_says_so():
    with pytest.raises(SystemExit, match="143"):
        train("dqn", probes.Wander, out="run", callback=interrupt_at(300, signal.SIGTERM))
    assert rollick.load("run").about["step"] == 300


def test_metrics_written_after_the_last_checkpoint_are_not_counted_twice():
    def copy_the_folder(line):
        if line["step"] == 800:
            subprocess.run(["cp", "-r", "whole", "crashed"], check=True)

    whole = train(
        "dqn",
        probes.Wander,
        steps=1000,
        checkpoint_every=500,
        out="whole",
        callback=copy_the_folder,
    )
    with Path("crashed/metrics.jsonl").open("a") as file:
        file.write('{"step": 90')
    rollick.resume("crashed", quiet=True)
    assert without_times("crashed") == without_times("whole")
    events = EventAccumulator("crashed/tensorboard").Reload().Scalars("updates")
    assert [event.step for event in events] == column(whole, "step")


@pytest.mark.parametrize("prioritised", cases([False, True], [False]))
def test_extending_a_finished_run_grows_its_replay_and_equals_one_long_run(prioritised):
    options = {"buffer_size": 8000, "prioritised": prioritised, "priority_beta": 0.5}
    long = train("dqn", probes.Wander, steps=2500, **options)
    short = train("dqn", probes.Wander, steps=300, **options)
    assert len(saved_arrays(short.path)["experience.slots.age"]) < 2500
    assert same_weights(long.path, rollick.resume(short.path, steps=2500, quiet=True).path)


@slow
def test_a_vector_environment_resumes_exactly():
    def make():
        return SyncVectorEnv([probes.Wander] * 2)

    whole = train("dqn", make, steps=1000)
    half = train("dqn", make, steps=500)
    with pytest.raises(rollick.Refused, match="Give these again: env"):
        rollick.resume(half.path, steps=1000)
    assert same_weights(
        whole.path, rollick.resume(half.path, env=make, steps=1000, quiet=True).path
    )


@pytest.mark.parametrize("algorithm", ["dqn", "ppo"])
def test_an_environment_that_cannot_be_restored_goes_on_and_says_so(algorithm, capsys):
    run = train(algorithm, probes.Wander, env_args={"seeded": False}, steps=300)
    run = rollick.resume(run.path, steps=600)
    assert "The resume is inexact: the environment did not repeat itself" in capsys.readouterr().out
    assert (run.exact, run.metrics[-1]["step"]) == (False, 600)


def test_a_resume_that_may_round_differently_says_so(finished, monkeypatch, capsys):
    monkeypatch.setattr("rollick.loop.drivers.arithmetic.describe", lambda: "more cores")
    assert not rollick.resume(finished, steps=600).exact
    assert "more cores" in capsys.readouterr().out


def test_no_stored_step_joins_the_episodes_on_either_side_of_an_inexact_resume():
    class Marked(probes.Chain):
        metadata = {"nondeterministic": True}  # noqa: RUF012

    run = rollick.resume(train("dqn", Marked, steps=2).path, env=Marked, steps=5, quiet=True)
    saved = saved_arrays(run.path)
    assert saved["experience.slots.frame.numbers"][:7, 0].argmax(-1).tolist() == [
        0,
        1,
        2,
        0,
        1,
        2,
        3,
    ]
    assert saved["experience.slots.age"][:7, 0].tolist() == [0, 1, -1, 0, 1, 2, -1]


@slow
def test_a_schedule_runs_on_through_ten_calls_and_a_rate_of_zero_moves_nothing():
    run = train(
        "dqn",
        probes.Wander,
        steps=100,
        learning_rate="linear 1e-3 0 1000",
        learning_starts=50,
        buffer_size=1000,
    )
    for total in range(200, 1001, 100):
        run = rollick.resume(run.path, steps=total, quiet=True)
    assert column(run, "learn/learning_rate") == approx(np.linspace(9e-4, 0, 10))
    with pytest.raises(rollick.Refused, match="has reached 0.*--learning-rate"):
        rollick.resume(run.path, steps=1100)
    before = weights(run.path)
    run = rollick.resume(run.path, steps=1100, learning_rate=0, quiet=True)
    assert run.metrics[-1]["updates"] == 1050
    assert all(np.array_equal(array, before[name]) for name, array in weights(run.path).items())
    rollick.resume(run.path, steps=1200, learning_rate=1e-3, quiet=True)
    assert not all(np.array_equal(array, before[name]) for name, array in weights(run.path).items())


@pytest.fixture
def finished():
    return train("dqn", probes.Wander, steps=500, out="run").path


def test_a_budget_can_shrink_below_what_replay_was_sized_for():
    stopped = train("dqn", probes.Wander, steps=3000, buffer_size=8000, callback=lambda line: True)
    assert rollick.resume(stopped.path, steps=300, quiet=True).metrics[-1]["step"] == 300


def contents(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("[!.]*") if path.is_file()}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"hidden": (8,)}, "hidden cannot change.*--init-from"),
        ({"num_envs": 2}, "num_envs cannot change"),
        ({"seed": 1}, "seed cannot change"),
        ({"steps": 100}, "500 steps already"),
        ({"env": probes.LegalMoves}, "does not fit this run"),
    ],
)
def test_an_unsafe_change_is_refused_and_touches_nothing(finished, change, message):
    before = contents(finished)
    with pytest.raises(rollick.Refused, match=message):
        rollick.resume(finished, quiet=True, **change)
    assert contents(finished) == before


@slow
def test_a_new_run_starts_from_anothers_weights_and_its_targets_follow():
    options = {"env_args": {"continuous": True}, "normalise_observations": True}
    origin = train("td3", probes.Wander, steps=400, **options)
    run = train("td3", probes.Wander, steps=1, seed=1, init_from=origin.path, **options)
    ours, theirs = weights(run.path), weights(origin.path)
    assert all(np.array_equal(ours[name], theirs[name]) for name in ours if "behaviour" in name)
    assert ours["model.perception.moments.seen.words"][0] == 401 + 2
    saved = saved_arrays(run.path)
    target = saved["agent.delayed.target_critic.model.head.members.1.layers.0.weight"]
    assert np.array_equal(target, theirs["model.behaviour.critic.members.1.layers.0.weight"])
    with pytest.raises(rollick.Refused, match="do not fit this run.*32"):
        train("td3", probes.Wander, init_from=origin.path, hidden=(8, 8), **options)


def test_two_processes_never_write_one_run():
    attempts = []

    def intrude(line):
        attempts.append(command("resume", "run"))
        return True

    train("dqn", probes.Wander, out="run", callback=intrude)
    assert attempts[0].returncode == 2
    assert "Another process is writing" in attempts[0].stderr


@pytest.mark.parametrize("kills", cases([2, 20], [2]))
def test_a_run_killed_while_it_saves_constantly_loses_nothing(kills):
    settings = small("dqn", steps=10**6, checkpoint_every=5, log_every=50)
    words = ["train", "dqn", f"{PROBES}:Wander", "--out", "run", *as_flags(settings)]
    manifest, moments, seen = Path("run/checkpoint/manifest.json"), random.Random(0), None
    for _ in range(kills):
        process = subprocess.Popen([*COMMAND, *words])
        while not manifest.exists() or manifest.read_bytes() == seen:
            assert process.poll() is None
            time.sleep(0.02)
        time.sleep(moments.uniform(0, 0.5))
        process.kill()
        process.wait()
        assert (
            rollick.load("run").about["step"] > 0
            if Path("run/policy.safetensors").exists()
            else not seen
        )
        words, seen = ["resume", "run", "--quiet"], manifest.read_bytes()
    total = json.loads(seen)["facts"]["progress"]["steps"] // 50 * 50 + 300
    assert rollick.resume("run", steps=total, checkpoint_every=0, quiet=True).exact
    whole = train("dqn", probes.Wander, steps=total, log_every=50)
    assert same_weights("run", whole.path)
    assert without_times("run") == without_times(whole.path)
    assert len(list(manifest.parent.iterdir())) == 2


def test_a_full_disk_keeps_the_last_checkpoint_and_says_why(finished, monkeypatch):
    def full(descriptor):
        if "safetensors" in Path(f"/proc/self/fd/{descriptor}").readlink().name:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    before = contents(finished / "checkpoint")
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        with pytest.raises(rollick.RunFailed, match="No space left on device.*untouched"):
            rollick.resume(finished, steps=800, quiet=True)
    assert contents(finished / "checkpoint") == before
    assert same_weights(
        rollick.resume(finished, quiet=True).path, train("dqn", probes.Wander, steps=800).path
    )


def test_a_save_writes_only_the_blocks_that_changed(monkeypatch):
    monkeypatch.setattr(checkpoint, "BLOCK_BYTES", 8192)
    run = train("dqn", probes.Wander, steps=3000, buffer_size=8000)
    before = set(run.path.glob("checkpoint/*"))
    rollick.resume(run.path, steps=3100, quiet=True)
    # The small arrays, and one block of each of the ring's four large ones.
    assert len(set(run.path.glob("checkpoint/*")) - before) == 5 < len(before) / 3
    assert same_weights(run.path, train("dqn", probes.Wander, steps=3100, buffer_size=8000).path)


@pytest.mark.parametrize("pattern", ["manifest.json", "*.safetensors"])
def test_a_checkpoint_cut_in_half_is_named(finished, pattern):
    (path,) = finished.glob(f"checkpoint/{pattern}")
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(rollick.Refused, match=f"{path.name} is cut short"):
        rollick.resume(finished, quiet=True)


@pytest.mark.parametrize(
    ("how", "field"), [("nan", "observation holds NaN"), ("infinite", "reward is infinite")]
)
def test_a_bad_number_from_the_environment_is_named_and_never_saved(how, field):
    num_envs = iter(probes.Wander(fail_at=137 if copy == 2 else None, how=how) for copy in range(4))
    with pytest.raises(rollick.RunFailed, match=f"Copy 2 .* step 137: .*{field}"):
        train("dqn", lambda: next(num_envs), num_envs=4, normalise_observations=True, out="run")
    assert rollick.load("run").about["step"] == 4 * 136
    assert all(np.isfinite(array).all() for array in saved_arrays("run").values())


@pytest.mark.parametrize("env", [probes.Wander, pytest.param("CartPole-v1", marks=slow)])
def test_a_loss_that_diverges_is_named_and_the_last_good_checkpoint_stays(env):
    train("dqn", env, steps=400, out="run")
    before = contents("run/checkpoint")
    with pytest.raises(rollick.RunFailed, match="diverged.*value_loss"):
        rollick.resume("run", steps=2000, learning_rate=1e30, checkpoint_every=500, quiet=True)
    assert contents("run/checkpoint") == before


def test_a_replay_that_cannot_fit_is_refused_with_a_size_that_does():
    env = probes.Cue(spaces.Box(0, 255, (84, 84, 3), np.uint8), lambda *_: np.zeros((84, 84, 3)))
    frames = 10 * capacity.available() // (84 * 84 * 3)
    with pytest.raises(
        rollick.Refused, match=r"needs [\d,.]+ GB .* [GM]B is available.*--buffer-size \d+"
    ) as refusal:
        train("dqn", env, steps=frames, buffer_size=frames, out="run")
    assert frames / 20 < int(str(refusal.value).split()[-1].rstrip(".")) < frames / 10
    assert not Path("run").exists()
