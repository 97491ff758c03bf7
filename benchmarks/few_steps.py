"""`rollick train ENV --steps N` with few steps, and the steps that Stable-Baselines3 needs.

Scores are those of auto.py. `no-model` is the same recipe with `--model-share 0`. Each result is
added to a file, and one of this commit is not run again.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
from auto import Task, floor_of
from scoring import FRESH, HERE, RESULTS, Row, curve_of, provenance, record, recorded
from tabulating import markdown, of_seeds, shown

import rollick
from rollick.reports.statistics import interquartile_mean

MINUTES = 15  # that a run may take on one core
METHODS = "auto", "no-model", "sb3"
# Each task, and its budget in steps.
SET = {
    "CartPole": (Task("CartPole-v1", 500, MINUTES), 2000),
    "Acrobot": (Task("Acrobot-v1", -80, MINUTES), 5000),
    "LunarLander": (Task("LunarLander-v3", 260, MINUTES), 20_000),
    "LunarLanderContinuous": (Task("LunarLanderContinuous-v3", 270, MINUTES), 15_000),
    "HalfCheetah": (Task("HalfCheetah-v5", 4271, MINUTES, 20), 17_000),
    "Hopper": (Task("Hopper-v5", 2735, MINUTES, 20), 50_000),
    "Walker2d": (Task("Walker2d-v5", 2374, MINUTES, 20, held_out=True), 50_000),
    "reacher-hard": (Task("dm_control/reacher-hard-v0", 936, MINUTES, 20, held_out=True), 100_000),
    "cheetah-run": (Task("dm_control/cheetah-run-v0", 722, MINUTES, 20, held_out=True), 100_000),
}
# Pendulum is shown beside the set, and is no part of its mean.
TASKS = SET | {"Pendulum": (Task("Pendulum-v1", -150, MINUTES), 1000)}


def with_rollick(name: str, method: str, seed: int, out: Path) -> dict[str, Any]:
    (task, steps), started = TASKS[name], time.process_time()
    settings = {"model_share": 0} if method == "no-model" else {}
    run = rollick.train("auto", task.env, steps=steps, seed=seed, out=out, quiet=True, **settings)
    seconds, policy = time.process_time() - started, rollick.load(out, best=True)
    result = rollick.evaluate(policy, task.env, task.episodes, seed=FRESH, num_envs=10)
    return {
        "return": result.mean_return,
        "chose": policy.about["algorithm"],
        "seconds": round(seconds, 1),
        "curve": curve_of(run.metrics),
    }


def with_peer(name: str, seed: int, times: int, python: str) -> dict[str, Any]:
    task, steps = TASKS[name]
    words = [task.env, seed, times * steps, FRESH]
    command = [python, str(HERE / "few_steps_peer.py"), *map(str, words)]
    return json.loads(subprocess.check_output(command, text=True).splitlines()[-1])


def steps_to_reach(goal: float, curve: list[tuple[int, float]]) -> str:
    reached = [step for step, mean in curve if mean >= goal]
    return f"{reached[0]:,}" if reached else f"over {curve[-1][0]:,}"


def table(rows: list[Row]) -> str:
    floors = {row["task"]: row["return"] for row in rows if row["method"] == "floor"}

    def scores(name: str, runs: list[Row]) -> list[float]:
        span = TASKS[name][0].reference - floors[name]
        return [min((run["return"] - floors[name]) / span, 1.1) for run in runs]

    lines, of_set = [], list[float]()
    for name, (task, steps) in TASKS.items():
        facts = [name + "‡" * task.held_out, f"{steps:,}", shown(task.reference)]
        auto, plain, peer = (of_seeds(rows, task=name, method=x) for x in METHODS)
        if not auto:
            lines.append([*facts, "not run", *[""] * 4])
            continue
        of_set += scores(name, auto) if name in SET else []
        goal = float(np.median([run["return"] for run in auto]))
        lines.append(
            [
                *facts,
                ", ".join(shown(run["return"]) for run in auto),
                *(", ".join(f"{x:z.2f}" for x in scores(name, runs)) for runs in (auto, plain)),
                "; ".join(steps_to_reach(goal, run["curve"]) for run in peer),
                f"{np.median([run['seconds'] for run in auto]) / 60:.1f}",
            ]
        )
    mean = f"{interquartile_mean(np.array(of_set)):.2f}" if of_set else ""
    lines.append(["interquartile mean of the set's runs", "", "", "", mean, *[""] * 3])
    heads = ["task", "steps", "reference", "return", "score", "with no model", "SB3's steps"]
    return markdown([*heads, "CPU minutes"], lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=list(TASKS), help=", ".join(TASKS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--methods", nargs="+", default=["auto"], choices=METHODS)
    parser.add_argument("--peers", default=sys.executable, help="the Python that has SB3")
    parser.add_argument("--times", type=int, default=10, help="each task's steps, that SB3 gets")
    parser.add_argument("--results", type=Path, default=RESULTS / "few_steps.jsonl")
    parser.add_argument("--runs", type=Path, help="keep the runs under this folder")
    options = parser.parse_args()
    origin = provenance()

    def measure(name: str, method: str, seed: int | None, folder: Path) -> dict[str, Any]:
        if seed is None:
            return {"return": floor_of(TASKS[name][0])}
        if method == "sb3":
            return with_peer(name, seed, options.times, options.peers) | origin
        return with_rollick(name, method, seed, folder / f"{name}-{method}-{seed}") | origin

    with tempfile.TemporaryDirectory() as scratch:
        for name in options.tasks:
            wanted = [(method, seed) for seed in options.seeds for method in options.methods]
            for method, seed in [("floor", None), *wanted]:
                key = {"task": name, "method": method, "seed": seed}
                done = key if seed is None else key | {"commit": origin["commit"]}
                if not any(x.items() >= done.items() for x in recorded(options.results)):
                    result = measure(name, method, seed, options.runs or Path(scratch))
                    record(options.results, key | result, *key)
    print(table(recorded(options.results)))


if __name__ == "__main__":
    main()
