"""A loop over `rollick.Learner` beside `train`, its SimPy example, and how soon it acts.

python benchmarks own_loop learning [--cases CartPole ...] [--seeds 0 1 2] [--ways Learner ...]
python benchmarks own_loop workshop [--seeds 0 1 2]
python benchmarks own_loop latency [--seconds 15] [--hertz 100 1000]

A rate is in steps for each second of CPU time, from the first line of the log that has an update.
The table gives that of the first seed.
"""

import argparse
import itertools
import os
import runpy
import tempfile
import time
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from scoring import EXAMPLES, FRESH, RESULTS, Row, provenance, record, recorded
from tabulating import distinct, markdown, of_seeds, shown

import rollick
from rollick import runtime

# The task, the algorithm whose preset gives the settings, and the steps.
CASES = {
    "CartPole": ("CartPole-v1", "ppo", 61_440),
    "Pendulum": ("Pendulum-v1", "sac", 12_000),
    "LunarLander": ("LunarLander-v3", "ppo", 307_200),
}
# As a loop of one's own must, the first steps one real environment. The second has the preset's
# number of environments, and a compiled twin where there is one.
TRAINING = {"train-one-env": {"twin": False, "num_envs": 1}, "train": {}}
WAYS = "Learner", *TRAINING
QUIET = {"quiet": True, "eval_every": 0}


def run_learner(task: str, algorithm: str, **settings: Any) -> None:
    env = gymnasium.make(task, disable_env_checker=True)
    spaces = env.observation_space, env.action_space
    with rollick.Learner(*spaces, algorithm, preset=task, **settings) as learner:
        observation, _ = env.reset(seed=settings["seed"])
        while not learner.is_over:
            observation, reward, terminated, truncated, _ = env.step(learner.act(observation))
            learner.observe(observation, reward, terminated, truncated)
            if terminated or truncated:
                observation, _ = env.reset()


def measure_learning(case: str, way: str, seed: int, out: str) -> Row:
    (task, algorithm, steps), laps = CASES[case], []

    def note(line: dict[str, float]) -> None:
        if line["updates"]:
            laps.append((line["step"], time.process_time()))

    settings = QUIET | {"steps": steps, "seed": seed, "callback": note, "out": out}
    if way in TRAINING:
        rollick.train(algorithm, task, **settings | TRAINING[way])
    else:
        run_learner(task, algorithm, **settings)
    score = rollick.evaluate(rollick.load(out), task, episodes=50, seed=FRESH).mean_return
    taken, seconds = np.subtract(laps[-1], laps[0])
    return {"algorithm": algorithm, "steps": steps, "rate": round(taken / seconds), "return": score}


def measure_workshop(seed: int, out: str) -> Row:
    example = runpy.run_path(str(EXAMPLES / "workshop.py"))
    policy = example["train"](seed=seed, out=out, quiet=True)
    return {
        "learned": example["score"](policy),
        "rule": example["score"](example["shortest_queue"]),
    }


def measure_latency(hertz: float, seconds: float, out: str) -> Row:
    """Time each `act` of a loop that runs at this rate, while SAC learns at 256 by 256."""
    env, lines, waits = gymnasium.make("Pendulum-v1"), [], []
    spaces, load = (env.observation_space, env.action_space), os.getloadavg()[0]
    settings = {"hidden": (256, 256), "batch_size": 256, "learning_starts": 50, "log_every": 500}
    settings |= QUIET | {"steps": 10**6, "out": out, "callback": lines.append}
    with rollick.Learner(*spaces, "sac", background=True, **settings) as learner:
        observation, began = env.reset(seed=0)[0], time.perf_counter()
        for tick in range(int(hertz * seconds)):
            time.sleep(max(began + tick / hertz - time.perf_counter(), 0))
            started = time.perf_counter()
            action = learner.act(observation)
            waits.append(1000 * (time.perf_counter() - started))
            observation, reward, terminated, truncated, _ = env.step(action)
            learner.observe(observation, reward, terminated, truncated)
            if terminated or truncated:
                observation, _ = env.reset()
    return {
        "calls": len(waits),
        "updates": lines[-1]["updates"] * hertz / lines[-1]["step"],
        "milliseconds": np.percentile(waits, [50, 99, 100]).round(3).tolist(),
        "within": float(np.mean(np.less(waits, 1))),
        "load": round(load, 1),
    }


def table(rows: list[Row]) -> str:
    tables = {"learning": learning_table, "workshop": workshop_table, "latency": latency_table}
    parts = {name: [row for row in rows if row["what"] == name] for name in tables}
    return "\n\n".join(tables[name](own) for name, own in parts.items() if own)


def learning_table(rows: list[Row]) -> str:
    lines = []
    for case in CASES:
        ways = {way: runs for way in WAYS if (runs := of_seeds(rows, case=case, way=way))}
        rates = {way: runs[0]["rate"] for way, runs in ways.items()}
        for way, runs in ways.items():
            task = f"{case}, {runs[0]['algorithm']}, {runs[0]['steps']:,} steps"
            seeds = distinct(str(x["seed"]) for x in runs)
            returns = ", ".join(shown(x["return"]) for x in runs)
            share = f"{rates.get('Learner', np.nan) / rates[way]:.0%}" if way in TRAINING else ""
            lines.append([task, way, seeds, returns, shown(rates[way]), share])
    heads = ["task", "way", "seeds", "returns", "steps a second", "the Learner's share"]
    return markdown(heads, lines)


def workshop_table(rows: list[Row]) -> str:
    lines = [[str(x["seed"]), shown(x["learned"]), shown(x["rule"])] for x in of_seeds(rows)]
    return markdown(["seed", "minutes a shift, as learned", "by the rule"], lines)


def latency_table(rows: list[Row]) -> str:
    lines = [
        [
            *(shown(row[key]) for key in ("cores", "hertz", "calls", "updates")),
            *(f"{x:.2f}" for x in row["milliseconds"]),
            f"{row['within']:.2%}",
        ]
        for row in sorted(rows, key=lambda row: (row["cores"], row["hertz"]))
    ]
    heads = ["cores", "calls a second", "calls", "updates a second", "median ms", "99% ms"]
    return markdown([*heads, "longest ms", "within 1 ms"], lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["learning", "workshop", "latency"])
    parser.add_argument("--cases", nargs="+", default=list(CASES), choices=CASES)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--ways", nargs="+", default=WAYS, choices=WAYS)
    parser.add_argument("--seconds", type=float, default=15)
    parser.add_argument("--hertz", type=float, nargs="+", default=[100, 1000])
    parser.add_argument("--results", type=Path, default=RESULTS / "own_loop.jsonl")
    given, origin = parser.parse_args(), provenance()

    def keep(row: Row, **keys: object) -> None:
        record(given.results, {"what": given.what} | keys | row | origin, "what", *keys)

    with tempfile.TemporaryDirectory() as scratch:
        if given.what == "latency":
            for hertz in given.hertz:
                row = measure_latency(hertz, given.seconds, f"{scratch}/{hertz}")
                keep(row, hertz=hertz, cores=runtime.cores())
        elif given.what == "workshop":
            for seed in given.seeds:
                keep(measure_workshop(seed, f"{scratch}/{seed}"), seed=seed)
        else:
            for case, seed, way in itertools.product(given.cases, given.seeds, given.ways):
                row = measure_learning(case, way, seed, f"{scratch}/{case}-{way}-{seed}")
                keep(row, case=case, way=way, seed=seed)
    print(table([row for row in recorded(given.results) if row["what"] == given.what]))


if __name__ == "__main__":
    main()
