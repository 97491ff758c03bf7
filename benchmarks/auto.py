"""`rollick train ENV --minutes M` on tasks in changed units, beside what needs no tuning elsewhere.

A score is 0 at the better of random play and the best constant action, and 1 at the reference, up
to 1.1. Each result is added to a file, and one of this commit is not run again. A run gets
one of the cores that this command has, or two as `two-cores`. Keep them idle.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces
from scoring import EXAMPLES, FRESH, HERE, RESULTS, Row, curve_of, provenance, record, recorded
from tabulating import distinct, markdown, of_seeds, shown
from units import Units

import rollick
from rollick.reports.statistics import interquartile_mean


class Task(NamedTuple):
    env: str
    reference: float
    minutes: float
    episodes: int = 100
    held_out: bool = False  # no rule was tuned on it
    floor: float | None = None  # where a constant action is optimal, the score of a short sight


METHODS = "auto", "plain-ppo", "sb3-ppo", "sb3"
ON_HARD = "auto", "two-cores"
STANDARD = {
    "CartPole": Task("CartPole-v1", 500, 1),
    "Pendulum": Task("Pendulum-v1", -150, 1),
    "MountainCar": Task("MountainCar-v0", -101, 3),
    "Taxi": Task("Taxi-v4", 7.8, 2),
    "LunarLander": Task("LunarLander-v3", 260, 3),
    "DoorKey": Task("MiniGrid-DoorKey-5x5-v0", 0.96, 3),
    "inventory": Task(f"{EXAMPLES}/inventory.py:make_env", -77_706, 3),
    "Platform": Task("rollick/Platform-v0", 1, 2),
    "spread": Task("mpe/simple_spread-v4", -10, 3),
    "HalfCheetah": Task("HalfCheetah-v5", 7680, 8, 20),
    "tic-tac-toe": Task(f"{EXAMPLES}/tictactoe.py:make_solo", 0.62, 2, held_out=True),
    "Breakout": Task("MinAtar/Breakout-v0", 18, 5, held_out=True),
    "ball-in-cup": Task("dm_control/ball_in_cup-catch-v0", 970, 5, 20, held_out=True),
    "Hopper": Task("Hopper-v5", 2340, 8, 20, held_out=True),
    "Swimmer": Task("Swimmer-v5", 350, 5, 20),
}
HARD = {
    "blind-CartPole": Task(f"{HERE}/hard.py:blind_cartpole", 500, 2),
    "tank": Task(f"{EXAMPLES}/tank.py:make_env", -28.9, 3),
    "MemoryChain": Task(f"{HERE}/hard.py:memory_chain", 1, 2),
    "DeepSea": Task(f"{HERE}/hard.py:DeepSea", 0.99, 3),
    "swingup": Task("dm_control/pendulum-swingup-v0", 832, 5, 20),
    "Swimmer": STANDARD["Swimmer"],
    "DiscountingChain": Task(f"{HERE}/hard.py:discounting_chain", 1.1, 1, floor=1.0),
    "pricing": Task(f"{EXAMPLES}/pricing.py:make_env", 6.31, 1, 50_000),
    "blind-LunarLander": Task(f"{HERE}/hard.py:blind_lander", 230, 5),
    "MultiRoom": Task("MiniGrid-MultiRoom-N4-S5-v0", 0.7, 10),
    "late-Hopper": Task(f"{HERE}/hard.py:late_hopper", 2340, 8, 20, held_out=True),
    "RepeatFirst": Task(f"{HERE}/hard.py:repeat_first", 1, 3, held_out=True),
    # These two references are near the optimum, which for Reacher is with nothing hidden.
    "blind-Reacher": Task(f"{HERE}/hard.py:blind_reacher", -4, 3, held_out=True),
    "KeyCorridor": Task("MiniGrid-KeyCorridorS3R3-v0", 0.9, 5, held_out=True),
}
TASKS = STANDARD | HARD


SETS = {"standard": (STANDARD, METHODS), "hard": (HARD, ON_HARD)}


def played(task: Task, act: Any, episodes: int) -> float:
    """The mean return of `act(space, legal)`, which sees nothing. An illegal choice is random."""
    env, total = rollick.make(task.env), 0.0
    is_team = hasattr(env, "possible_agents")
    for episode in range(episodes):
        observation, is_over = env.reset(seed=FRESH + episode)[0], False
        while not is_over:
            if is_team:
                rewards = env.step({x: act(env.action_space(x), None) for x in env.agents})[1]
                total, is_over = total + np.mean([*rewards.values()]), not env.agents
            else:
                mask = observation.get("action_mask") if isinstance(observation, dict) else None
                observation, reward, *ends, _ = env.step(act(env.action_space, mask))
                total, is_over = total + float(reward), any(ends)
    return total / episodes


def floor_of(task: Task) -> float:
    if task.floor is not None:
        return task.floor

    def at_random(space: spaces.Space, legal: Any) -> Any:
        return space.sample() if legal is None else space.sample(np.int8(legal))

    def always(action: Any) -> Any:
        return lambda space, legal: (
            action if legal is None or legal[action] else at_random(space, legal)
        )

    env = rollick.make(task.env)
    space = (
        env.action_space(env.possible_agents[0]) if callable(env.action_space) else env.action_space
    )
    space.seed(0)
    if isinstance(space, spaces.Discrete):
        constants = list(range(space.n))
    else:
        constants = [space.sample() for _ in range(8)]
        constants += [(space.low + space.high) / 2] if isinstance(space, spaces.Box) else []
    best = max(constants, key=lambda action: played(task, always(action), task.episodes // 10))
    return max(played(task, act, task.episodes // 2) for act in (at_random, always(best)))


def on_cores(count: int) -> list[str]:
    """The words before a command that keep it to so many cores."""
    cores = sorted(os.sched_getaffinity(0))[:count]
    if len(cores) < count:
        sys.exit(f"This method needs {count} cores.")
    return ["taskset", "-c", ",".join(map(str, cores))]


def with_rollick(name: str, method: str, seed: int, minutes: float, out: Path) -> dict[str, Any]:
    task, started = TASKS[name], time.monotonic()
    env = f"{HERE}/units.py:changed"
    command = [sys.executable, "-m", "rollick", "train", env, "--seed", str(seed)]
    if method == "plain-ppo":
        command[4:5] = "ppo", env, "--preset", "plain"
    command += ["--env-args", f"task={task.env}", f"label={name}"]
    command += ["--minutes", str(minutes), "--out", str(out)]
    if subprocess.run([*on_cores(2 if method == "two-cores" else 1), *command]).returncode == 2:
        return {"return": None}
    seconds, policy = time.monotonic() - started, rollick.load(out, best=True)
    arguments = {"task": task.env, "label": name}
    result = rollick.evaluate(
        policy, env, task.episodes, seed=FRESH, env_args=arguments, num_envs=10
    )
    metrics, unit = recorded(out / "metrics.jsonl"), Units(name).reward
    return {
        "return": result.mean_return / unit,
        "chose": policy.about["algorithm"],
        "steps": metrics[-1]["step"],
        "seconds": round(seconds, 1),
        "curve": [(step, float(f"{x / unit:.4g}")) for step, x in curve_of(metrics)],
    }


def with_peer(name: str, method: str, seed: int, minutes: float, python: str) -> dict[str, Any]:
    task = TASKS[name]
    words = [method, task.env, name, seed, minutes, task.episodes, FRESH]
    command = [*on_cores(1), python, str(HERE / "auto_peer.py"), *map(str, words)]
    return json.loads(subprocess.check_output(command, text=True).splitlines()[-1])


def table(rows: list[Row]) -> str:
    return "\n\n".join(table_of(rows, tasks, methods) for tasks, methods in SETS.values())


def floor_in(rows: list[Row], name: str) -> float:
    return next(x["return"] for x in rows if (x["task"], x["method"]) == (name, "floor"))


def scores_of(rows: list[Row], name: str, task: Task, method: str) -> list[float]:
    """Scale each seed's return. A run that was refused scores 0."""
    floor, runs = floor_in(rows, name), of_seeds(rows, task=name, method=method)
    gains = [0 if x["return"] is None else x["return"] - floor for x in runs]
    return [min(gain / (task.reference - floor), 1.1) for gain in gains]


def table_of(rows: list[Row], tasks: dict[str, Task], methods: Sequence[str]) -> str:
    lines = []
    for name, task in tasks.items():
        own = {x: of_seeds(rows, task=name, method=x) for x in methods}
        if not own["auto"]:
            continue
        cells = [
            "refused"
            if any(x["return"] is None for x in runs)
            else ", ".join(f"{x:z.2f}" for x in scores_of(rows, name, task, method))
            for method, runs in own.items()
        ]
        every = [x for runs in own.values() for x in runs if x["return"] is not None]
        minutes = distinct(shown(x["minutes"]) for x in every) + f" of {task.minutes:g}"
        ends = shown(floor_in(rows, name)), shown(task.reference)
        chose = distinct(x["chose"] for x in own["auto"])
        lines.append([name + "‡" * task.held_out, *ends, minutes, chose, *cells])
    return markdown(["task", "floor", "reference", "minutes", "chose", *methods], lines)


def summary(rows: list[Row]) -> str:
    lines = []
    for kind, (tasks, methods) in SETS.items():
        for method in methods:
            each = [scores_of(rows, name, task, method) for name, task in tasks.items()]
            # A method that missed a task has no mean.
            if all(each):
                mean = interquartile_mean(np.concatenate(each))
                figures = (f"{x:z.2f}" for x in (mean, min(map(np.median, each))))
                lines.append([f"{len(tasks)} {kind}", method, str(len(each[0])), *figures])
    heads = "tasks", "method", "seeds", "interquartile mean", "the worst task's median"
    return markdown(heads, lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", default=list(TASKS), help=", ".join(TASKS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--time", type=float, default=1, help="times each task's minutes")
    parser.add_argument("--methods", nargs="+", default=["auto"], choices={*METHODS, *ON_HARD})
    parser.add_argument("--peers", help="the Python that has Stable-Baselines3, and rollick too")
    parser.add_argument("--results", type=Path, default=RESULTS / "auto.jsonl")
    parser.add_argument("--runs", type=Path, help="keep the runs under this folder")
    options = parser.parse_args()
    origin = provenance()

    def measure(name: str, method: str, seed: int | None, scratch: Path) -> dict[str, Any]:
        if seed is None:
            return {"return": floor_of(TASKS[name])}
        minutes = options.time * TASKS[name].minutes
        if method.startswith("sb3"):
            result = with_peer(name, method, seed, minutes, options.peers)
        else:
            result = with_rollick(name, method, seed, minutes, scratch / f"{name}-{method}-{seed}")
        return result | origin

    with tempfile.TemporaryDirectory() as scratch:
        for seed in options.seeds:
            for name in options.tasks:
                for method, own in [("floor", None), *((x, seed) for x in options.methods)]:
                    key = {"task": name, "method": method, "seed": own}
                    minutes = options.time * TASKS[name].minutes
                    more = {} if own is None else {"minutes": minutes, "commit": origin["commit"]}
                    if not any(
                        x.items() >= (key | more).items() for x in recorded(options.results)
                    ):
                        result = measure(name, method, own, options.runs or Path(scratch))
                        record(options.results, key | more | result, *key)
    print(table(recorded(options.results)))


if __name__ == "__main__":
    main()
