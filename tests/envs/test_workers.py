import os
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import probes
import psutil
import pytest
from helpers import COMMAND, PROBES, as_flags, same_weights, slow, small, train, without_times

import rollick
from rollick.envs.vector.base import EpisodePlan

SCRIPT = """
import gymnasium, jax, numpy as np, rollick

class Mine(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(2)
    def reset(self, *, seed=None, options=None):
        return 0, {}
    def step(self, action):
        return 1, float(action), True, False, {}

gymnasium.register("Mine-v0", "__main__:Mine")
print("script runs", jax.numpy.ones(3).sum())
print("best", rollick.train("dqn", "Mine-v0", workers=4, steps=1000, quiet=True).policy(0))
"""


@slow
def test_an_environment_from_an_unguarded_script_trains_in_workers():
    Path("script.py").write_text(SCRIPT)
    done = subprocess.run(
        [sys.executable, "script.py"], capture_output=True, text=True, timeout=200
    )
    assert done.stdout.splitlines() == ["script runs 3.0", "best 1"], done.stderr
    assert "fork" not in done.stderr


def test_workers_change_nothing_and_never_load_jax():
    here = train("dqn", probes.Wander, steps=1200, num_envs=4)
    apart = train("dqn", f"{PROBES}:Lean", steps=600, num_envs=4, workers=2, log_every=100)
    rollick.resume(apart.path, steps=1200, quiet=True)
    assert same_weights(here.path, apart.path)
    assert [x.get("train/return") for x in without_times(here.path)] == [
        x.get("train/return") for x in without_times(apart.path)
    ]


@pytest.mark.parametrize(
    ("how", "message"),
    [
        ("raise", r"(?s)Traceback.*simulator broke"),
        ("exit", "exit code 7"),
        ("keyboard", "interrupted"),
    ],
)
def test_a_failed_worker_ends_the_run_with_a_checkpoint_and_no_process_left(how, message):
    class OneFails(probes.Wander):
        def __init__(self):
            try:
                Path("claimed").touch(exist_ok=False)
                super().__init__(fail_at=50, how=how)
            except FileExistsError:
                super().__init__()

        def fail(self, answer):
            Path("failed").touch()
            return super().fail(answer)

    with pytest.raises(rollick.RunFailed, match=message) as failure:
        train("dqn", OneFails, workers=4, max_faults=0, out="run")
    assert time.time() - Path("failed").stat().st_mtime < 10
    assert failure.match(r"Worker \d failed")
    assert not psutil.Process().children()
    assert rollick.load("run").about["step"] == 4 * 49
    assert rollick.resume("run", env=OneFails, steps=400, workers=0, quiet=True).exact


def test_a_dead_worker_is_noticed_while_another_is_still_busy():
    class StuckOrDead(probes.Wander):
        def reset(self, *, seed=None, options=None):
            self.stuck = seed == stuck_seed
            return super().reset(seed=seed)

        def move(self, action):
            time.sleep(600) if self.stuck else os._exit(3)

    stuck_seed = EpisodePlan(0, 2).seed_for(0, 0)
    with pytest.raises(rollick.RunFailed, match="Worker 1 failed.*exit code 3"):
        train("dqn", StuckOrDead, workers=2)
    assert not psutil.Process().children()


@pytest.mark.parametrize(("number", "status"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_workers_end_with_the_run(number, status):
    flags = as_flags(small("dqn", steps=10**8, workers=2, log_every=100, out="run"))
    process = subprocess.Popen(
        [*COMMAND, "train", "dqn", f"{PROBES}:Wander", *flags], start_new_session=True
    )
    while not (Path("run/metrics.jsonl").exists() and Path("run/metrics.jsonl").stat().st_size):
        assert process.poll() is None
        time.sleep(0.1)
    workers = psutil.Process(process.pid).children()
    os.killpg(process.pid, number)
    assert (len(workers), process.wait(30)) == (2, status)
    _, alive = psutil.wait_procs(workers, timeout=5)
    assert all(worker.status() == psutil.STATUS_ZOMBIE for worker in alive)


def test_what_cannot_reach_a_worker_is_refused():
    lock = threading.Lock()
    with pytest.raises(rollick.Refused, match="cannot be sent to a worker"):
        train("dqn", lambda: lock and probes.Chain(), workers=1)
    with pytest.raises(rollick.Refused, match="single instance"):
        train("dqn", probes.Chain(), workers=1)
