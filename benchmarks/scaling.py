"""How costs grow: with a second seed, with the runs in a report, and with the size of replay.

python benchmarks scaling seeds|report|replay
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

import rollick


def timed(*words: Any) -> float:
    started = time.monotonic()
    command = [sys.executable, "-m", "rollick", *map(str, words)]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.monotonic() - started


def seeds(scratch: Path) -> None:
    """After a first round, which fills the compilation cache."""
    for number, steps in enumerate((1_228_800, 1_228_800, 6_144_000)):
        task = "train", "ppo", "Acrobot-v1", "--steps", steps, "--learning-rate", 1e-3
        one = timed(*task, "--seed", 0, "--out", scratch / f"one{number}")
        two = timed(*task, "--seeds", 0, 1, "--out", scratch / f"two{number}")
        if number:
            print(f"{steps:,} steps: one seed {one:.1f} s, two {two:.1f} s: {two / one:.2f}x")


def report(scratch: Path) -> None:
    """100 runs in 10 groups, each a real run's config and 10,000 lines like its last."""
    run = rollick.train(
        "ppo", "CartPole-v1", steps=2048, eval_every=0, out=scratch / "real", quiet=True
    )
    config, random = (run.path / "config.toml").read_text(), np.random.default_rng(0)
    for number in range(100):
        (path := scratch / "runs" / str(number)).mkdir(parents=True)
        own = config.replace("seed = 0", f"seed = {number}")
        (path / "config.toml").write_text(own.replace("gamma = 0.99", f"gamma = 0.9{number % 10}"))
        walk = enumerate(random.normal(size=10_000).cumsum().tolist())
        changes = (
            {"step": n, "episodes": n, "seconds": n / 9, "train/recent_return": x} for n, x in walk
        )
        (path / "metrics.jsonl").write_text(
            "".join(json.dumps(run.metrics[-1] | x) + "\n" for x in changes)
        )
    print(f"{timed('report', scratch / 'runs', '--out', scratch / 'report.html'):.1f} s")


def cost_of_a_step(size: int, out: Path) -> float:
    """Microseconds, once replay is full. DQN's update is so small that replay's cost shows most."""
    steps = 100_000
    settings = {"buffer_size": size, "learning_starts": 1_000_000, "steps": 1_000_000 + 4 * steps}
    settings |= {"hidden": (64, 64), "batch_size": 64, "num_envs": 8, "log_every": steps}
    run = rollick.train(
        "dqn", "CartPole-v1", preset=False, eval_every=0, out=out, quiet=True, **settings
    )
    return 1e6 * np.median(np.diff([x["seconds"] for x in run.metrics[-4:]])) / steps


def replay(scratch: Path) -> None:
    """The two sizes take turns, so that a slow spell of the machine falls on both."""
    rounds = [
        [cost_of_a_step(size, scratch / f"{size}-{n}") for size in (100_000, 1_000_000)]
        for n in range(5)
    ]
    small, large = map(statistics.median, zip(*rounds, strict=True))
    print(f"{small:.1f} and {large:.1f} us a step: {large / small - 1:+.0%}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        {"seeds": seeds, "report": report, "replay": replay}[sys.argv[1]](Path(folder))
