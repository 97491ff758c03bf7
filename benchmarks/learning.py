"""Train presets, and score each final policy over 100 episodes of the real environment.

    python benchmarks/learning.py                       # every row below, on seeds 0, 1 and 2
    python benchmarks/learning.py ppo:Acrobot-v1 --seeds 10 11 --set gamma=0.98

Each run has one core to itself, so the seconds are those of a one-core machine.
"""

import argparse
import multiprocessing
import os
import tempfile
import time
from typing import Any

import rollick

# The mean return that each preset is held to.
BARS = {
    "ppo:CartPole-v1": 475,
    "dqn:CartPole-v1": 475,
    "ppo:Acrobot-v1": -90,
    "dqn:Acrobot-v1": -90,
    "sac:Pendulum-v1": -180,
    "td3:Pendulum-v1": -180,
    "ddpg:Pendulum-v1": -180,
    "ppo:Pendulum-v1": -220,
    "sac:MountainCarContinuous-v0": 90,
    "ddpg:MountainCarContinuous-v0": 90,
    "ppo:LunarLander-v3": 200,
    **{f"{name}:CartPole-v1": 475 for name in ("c51", "qrdqn", "iqn", "fqf", "pqn")},
    "dqn:FrozenLake-v1": 0.6,
    "dqn:Taxi-v4": 7,
    "dqn:Blackjack-v1": -0.08,
}
EPISODES = {"Blackjack-v1": 20_000, "FrozenLake-v1": 1000}


def take_a_core(cores: Any) -> None:
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {cores.get()})


def score(job: tuple[str, int, dict[str, str]]) -> tuple[float, int, float]:
    row, seed, settings = job
    algorithm, env = row.split(":", 1)
    with tempfile.TemporaryDirectory() as out:
        started = time.monotonic()
        run = rollick.train(algorithm, env, seed=seed, out=out, quiet=True, **settings)
        seconds = time.monotonic() - started
        result = rollick.evaluate(run.policy, env, EPISODES.get(env, 100))
        return result.mean_return, run.metrics[-1]["step"], seconds


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("rows", nargs="*", default=list(BARS), metavar="ALGORITHM:ENV")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--set", nargs="+", default=[], metavar="NAME=VALUE")
    options = parser.parse_args()
    settings = dict(pair.split("=", 1) for pair in options.set)
    context = multiprocessing.get_context("spawn")
    ids = (
        os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else range(os.cpu_count() or 1)
    )
    cores = context.Queue()
    for core in ids:
        cores.put(core)
    print(
        "| algorithm | environment | return by seed | bar | steps | seconds "
        "|\n|---|---|---|--:|--:|--:|"
    )
    with context.Pool(len(ids), take_a_core, (cores,)) as pool:
        results = pool.imap(
            score, [(row, seed, settings) for row in options.rows for seed in options.seeds]
        )
        for row in options.rows:
            returns, steps, seconds = zip(*(next(results) for _ in options.seeds), strict=True)
            bar = BARS.get(row, "")
            missed = " (missed)" if bar != "" and min(returns) < bar else ""
            cells = [*row.split(":", 1), ", ".join(f"{x:.4g}" for x in returns), f"{bar}{missed}"]
            cells += [f"{max(steps):,}", f"{sorted(seconds)[len(seconds) // 2]:.0f}"]
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
