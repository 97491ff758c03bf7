"""Learning from logs, and estimating from them. Each records what FOLDER lacks.

python benchmarks/logs.py inventory FOLDER [SEED ...]
python benchmarks/logs.py estimates FOLDER [inventory | pendulum | cartpole ...]
python benchmarks/logs.py load FOLDER
python benchmarks/logs.py bodies FOLDER [SEED ...]    # needs the mujoco extra
python benchmarks/logs_peer.py FOLDER [SEED ...]      # after that, where d3rlpy is installed
"""

import functools
import os
import resource
import runpy
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow
from pyarrow import csv
from scipy import stats

import rollick

INVENTORY = Path(__file__).parents[1] / "examples" / "inventory.py"
SHOP, base_stock = f"{INVENTORY}:make_env", runpy.run_path(str(INVENTORY))["baseline"]
POOR_LEVEL, ROWS = 170, 10_000_000
# About half of what each reaches with SAC's preset.
HALF_TRAINED = {"HalfCheetah-v5": 4000, "Hopper-v5": 1200}
# The paper's, which both libraries are given.
EQUAL = {"hidden": (256, 256), "batch_size": 256, "steps": 30_000, "preset": False}


def swing_up(seen: np.ndarray, force: float) -> list[float]:
    cosine, sine, speed = seen
    if cosine > 0.85:
        return [np.clip(-10 * sine - 2 * speed, -2, 2)]
    energy = speed**2 / 30 + cosine - 1
    return [force * np.tanh(-20 * energy) * np.sign(speed or 1)]


def balance(seen: np.ndarray, lean: float) -> int:
    return int(0.1 * seen[0] + 0.3 * seen[1] + 5 * seen[2] + seen[3] > lean)


def noisy(rule: Callable[..., Any], task: str, seed: int) -> Callable[..., Any]:
    random = np.random.default_rng(seed)
    return {
        "inventory": lambda x: int(np.clip(rule(x) + round(random.normal(0, 12)), 0, 100)),
        "pendulum": lambda x: np.clip(rule(x) + random.normal(0, 1, 1), -2, 2),
        "cartpole": lambda x: random.integers(2) if random.random() < 0.5 else rule(x),
    }[task]


# The environment, a rule, the logger's value of its parameter, eight others, and episodes to log.
TASKS = {
    "inventory": (SHOP, base_stock, POOR_LEVEL, (145, 155, 165, 175, 185, 195, 205, 225), 500),
    "pendulum": ("Pendulum-v1", swing_up, 1, (-0.5, 0, 0.2, 0.4, 0.6, 0.9, 1.3, 2), 150),
    "cartpole": ("CartPole-v1", balance, 0.1, (0, 0.2, 0.3, 0.4, 0.5, 0.7, 1, 2), 200),
}


def rule_of(task: str, value: float) -> Callable[..., Any]:
    return lambda seen: TASKS[task][1](seen, value)


def logged(folder: Path, task: str, seed: int) -> Path:
    env, _, value, _, episodes = TASKS[task]
    if not (path := folder / f"{task}-{seed}.csv").exists():
        logger = noisy(rule_of(task, value), task, seed)
        rollick.compare(logger, env, episodes=episodes, seed=1000 + seed, trace=path)
    return path


def inventory(folder: Path, seeds: list[int]) -> None:
    for seed in seeds:
        run = rollick.train(data=logged(folder, "inventory", seed), seed=seed, quiet=True)
        result = rollick.compare(run.policy, SHOP, rule_of("inventory", POOR_LEVEL), num_envs=25)
        (rule,), seconds = result.against, run.metrics[-1]["seconds"]
        print(
            f"seed {seed}: {run.policy.about['algorithm']} {result.mean_return:,.0f} in "
            f"{seconds:.0f} s, the rule without its noise {rule.mean_return:,.0f}",
            flush=True,
        )


def estimates(folder: Path, tasks: list[str]) -> None:
    for task in tasks:
        (env, _, _, values, _), log, rows = TASKS[task], logged(folder, task, 0), []
        for value in values:
            rule = rule_of(task, value)
            guess, true = rollick.estimate(rule, log), rollick.evaluate(rule, env).mean_return
            rows.append((guess.estimate, true, guess.low <= true <= guess.high))
            print(f"{task} {value}: true {true:,.0f}, {guess}, stray {guess.stray:.2f}", flush=True)
        guessed, true, covered = np.transpose(rows)
        correlation = stats.spearmanr(guessed, true).statistic
        print(f"{task}: rank correlation {correlation:.2f}, {covered.sum():.0f} of 8 covered")


def load(folder: Path) -> None:
    if not (path := folder / "long.csv").exists():
        random, size, writer = np.random.default_rng(0), 100_000, None
        for start in range(0, ROWS, size):
            names = [*(f"observation.{index}" for index in range(6)), "action", "reward"]
            columns = dict(zip(names, random.normal(size=(8, size)).round(4), strict=True))
            table = pyarrow.table({"episode": np.arange(start, start + size) // 1000} | columns)
            (writer := writer or csv.CSVWriter(path, table.schema)).write(table)
        writer.close()
    subprocess.run([sys.executable, __file__, "loading", str(path)], check=True)


def loading(path: Path) -> None:
    """In a process of its own, so that the peak of memory is this work's."""
    from rollick.datasets import reading, table  # noqa: F401

    def peak() -> int:
        return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss

    before, started, working = peak(), time.monotonic(), time.process_time()
    log = reading.read(path, None)
    size, grown = 4 * 9 * log.steps, peak() - before
    print(
        f"{log.steps:,} rows in {time.monotonic() - started:.1f} s "
        f"({time.process_time() - working:.1f} s of CPU), and {grown / 1e6:.0f} MB more memory: "
        f"{grown / size:.2f} times their {size / 1e6:.0f} MB as float32"
    )


def bodies(folder: Path, seeds: list[int]) -> None:
    os.environ["MINARI_DATASETS_PATH"] = str(folder.absolute())
    for env, goal in HALF_TRAINED.items():
        name, score = f"{env[:-3].lower()}-v0", functools.partial(rollick.evaluate, env=env)
        if not (teacher := folder / f"teacher-{env}").exists():
            rollick.train("sac", env, stop_at=goal, window=10, eval_every=5000, out=teacher)
        logger = score(teacher, episodes=20, stochastic=True)
        if not (folder / name).exists():
            episodes = round(200_000 / np.mean(logger.lengths))
            rollick.record(teacher, env, name, episodes, stochastic=True)
        print(f"{env}: the logger {logger.mean_return:.0f}")
        recipes = {"bc": {}, "auto": {"minutes": 10}, "iql": EQUAL | {"greed": 1.5}}
        for seed in seeds:
            for algorithm, settings in recipes.items():
                run = rollick.train(algorithm, data=name, seed=seed, quiet=True, **settings)
                first, *_, last = run.metrics
                speed = (last["updates"] - first["updates"]) / (last["seconds"] - first["seconds"])
                mean = score(run.policy, episodes=20).mean_return
                print(f"  seed {seed}, {algorithm}: {mean:.0f}, {speed:.0f} updates/s", flush=True)


if __name__ == "__main__":
    match sys.argv[1:]:
        case [("inventory" | "bodies") as name, folder, *seeds]:
            globals()[name](Path(folder), list(map(int, seeds)) or [0, 1, 2])
        case ["estimates", folder, *tasks]:
            estimates(Path(folder), tasks or list(TASKS))
        case [("load" | "loading") as name, path]:
            globals()[name](Path(path))
        case _:
            sys.exit(__doc__)
