"""Learning from logs. Each part records the logs that FOLDER lacks.

`bodies` and `equal` need the mujoco extra. After `equal`, logs_peer.py gives d3rlpy's figures.
"""

import argparse
import functools
import os
import resource
import runpy
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pyarrow
from pyarrow import csv
from scoring import FRESH, facts_of, report

import rollick

INVENTORY = Path(__file__).parents[1] / "examples" / "inventory.py"
SHOP, base_stock = f"{INVENTORY}:make_env", runpy.run_path(str(INVENTORY))["baseline"]
POOR_LEVEL, LOGGED, ROWS = 170, 200_000, 10_000_000
# About half of what each reaches with SAC's preset.
HALF_TRAINED = {"HalfCheetah-v5": 4000, "Hopper-v5": 1200}
# The paper's, which both libraries are given.
EQUAL = {"hidden": (256, 256), "batch_size": 256, "steps": 10_000, "greed": 1.5, "preset": False}


def poor_rule(seen: np.ndarray) -> int:
    return base_stock(seen, POOR_LEVEL)


def logged(folder: Path, seed: int) -> Path:
    random = np.random.default_rng(seed)

    def logger(seen: np.ndarray) -> int:
        return int(np.clip(poor_rule(seen) + round(random.normal(0, 12)), 0, 100))

    if not (path := folder / f"inventory-{seed}.csv").exists():
        rollick.compare(logger, SHOP, episodes=500, seed=1000 + seed, trace=path)
    return path


def inventory(folder: Path, seed: int) -> None:
    run = rollick.train(data=logged(folder, seed), seed=seed, quiet=True)
    result = rollick.compare(run.policy, SHOP, poor_rule, num_envs=25)
    own, rule = result.mean_return, result.against[0].mean_return
    figures = {"percent over the rule": 100 * (own - rule) / abs(rule), "return": own}
    report("logs", "inventory", seed, figures, ">= 0", **facts_of(run))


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


@functools.cache
def half_trained(folder: Path, env: str) -> tuple[str, float]:
    """The name of a Minari data set, and its logger's return."""
    os.environ["MINARI_DATASETS_PATH"], name = str(folder.absolute()), f"{env[:-3].lower()}-v0"
    if not (teacher := folder / f"teacher-{env}").exists():
        goal = {"stop_at": HALF_TRAINED[env], "window": 5, "eval_episodes": 5}
        rollick.train("auto", env, minutes=6, eval_every=4000, out=teacher, quiet=True, **goal)
    logger = rollick.evaluate(teacher, env, 20, stochastic=True, num_envs=10)
    if not (folder / name).exists():
        rollick.record(teacher, env, name, round(LOGGED / np.mean(logger.lengths)), stochastic=True)
    return name, logger.mean_return


def score(run: rollick.Run, env: str) -> float:
    return rollick.evaluate(run.policy, env, 20, seed=FRESH, num_envs=10).mean_return


def bodies(folder: Path, seed: int, env: str, minutes: float) -> None:
    data, logger = half_trained(folder, env)
    cloned = score(rollick.train("bc", data=data, seed=seed, quiet=True), env)
    own = score(run := rollick.train(data=data, seed=seed, minutes=minutes, quiet=True), env)
    figures = {"return": own, "over logger": own / logger, "over cloning": own / cloned}
    report("logs", env, seed, figures, "over logger >= 1.1, over cloning >= 1.05", **facts_of(run))


def equal(folder: Path, seed: int, env: str) -> None:
    run = rollick.train("iql", data=half_trained(folder, env)[0], seed=seed, quiet=True, **EQUAL)
    first, *_, last = run.metrics
    speed = (last["updates"] - first["updates"]) / (last["seconds"] - first["seconds"])
    figures = {"return": score(run, env), "updates a second": speed}
    report("logs", f"{env}-equal", seed, figures, **facts_of(run))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=["inventory", "bodies", "equal", "load", "loading"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("tasks", nargs="*", help=", ".join(HALF_TRAINED))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--minutes", type=float, default=10, help="for each of the bodies")
    given = parser.parse_args()
    if given.part in ("load", "loading"):
        return globals()[given.part](given.folder)
    given.folder.mkdir(parents=True, exist_ok=True)
    for seed in given.seeds:
        if given.part == "inventory":
            inventory(given.folder, seed)
        else:
            part = (
                equal if given.part == "equal" else functools.partial(bodies, minutes=given.minutes)
            )
            for env in given.tasks or HALF_TRAINED:
                part(given.folder, seed, env)


if __name__ == "__main__":
    main()
