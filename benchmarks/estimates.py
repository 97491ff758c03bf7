"""How often an estimate's interval holds the true return, and how near the estimate is.

Each task has a rule with one parameter. A noisy version of the rule writes the log, and the rule is
estimated from it at eight values. Logs and true returns are kept in FOLDER, and made if missing.
"""

import argparse
import json
import runpy
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy import stats
from scoring import EXAMPLES, FRESH, RESULTS, provenance, recorded, report

import rollick

Rule = Callable[[np.ndarray], Any]
base_stock = runpy.run_path(str(EXAMPLES / "inventory.py"))["baseline"]


def swing_up(seen: np.ndarray, force: float) -> list[float]:
    cosine, sine, speed = seen.tolist()
    if cosine > 0.85:
        return [min(max(-10 * sine - 2 * speed, -2), 2)]
    energy = speed**2 / 30 + cosine - 1
    return [force * np.tanh(-20 * energy) * np.sign(speed or 1)]


def balance(seen: np.ndarray, lean: float) -> int:
    return int(0.1 * seen[0] + 0.3 * seen[1] + 5 * seen[2] + seen[3] > lean)


def thermostat(seen: np.ndarray, target: float) -> list[float]:
    """Return the fan's speed and the heat pump's power, as the log's columns have them."""
    inside, outside, _, _ = seen.tolist()
    heat = 0.8 * (inside - outside) + 10 * (target - inside)
    fan, transfer = (2, 1.0) if heat > 15 else (1, 0.8)
    return [fan, min(max(heat / 3 / transfer, 0), 10)]


def noisy_heating(action: list[float], random: np.random.Generator) -> list[float]:
    fan = random.integers(3) if random.random() < 0.3 else action[0]
    return [fan, np.clip(action[1] + random.normal(0, 2), 0, 10)]


class Task(NamedTuple):
    env: str
    rule: Callable[[np.ndarray, Any], Any]
    logged_value: float  # of the rule's parameter
    values: tuple[float, ...]
    episodes: int  # in the log
    add_noise: Callable[[Any, np.random.Generator], Any]
    for_env: Callable[[Any], Any] = lambda action: action
    true_episodes: int = 1000

    def rule_at(self, value: float) -> Rule:
        return lambda seen: self.rule(seen, value)


TASKS = {
    "inventory": Task(
        f"{EXAMPLES / 'inventory.py'}:make_env",
        base_stock,
        170,
        (145, 155, 165, 175, 185, 195, 205, 225),
        500,
        lambda action, random: int(np.clip(action + round(random.normal(0, 12)), 0, 100)),
        true_episodes=2000,
    ),
    "pendulum": Task(
        "Pendulum-v1",
        swing_up,
        1,
        (-0.5, 0, 0.2, 0.4, 0.6, 0.9, 1.3, 2),
        150,
        lambda action, random: np.clip(action + random.normal(0, 1, 1), -2, 2),
    ),
    "cartpole": Task(
        "CartPole-v1",
        balance,
        0.1,
        (0, 0.2, 0.3, 0.4, 0.5, 0.7, 1, 2),
        200,
        lambda action, random: random.integers(2) if random.random() < 0.5 else action,
        true_episodes=500,
    ),
    "heating": Task(
        f"{EXAMPLES / 'heating.py'}:make_env",
        thermostat,
        293.5,
        (292, 292.4, 292.8, 293.2, 293.8, 294.4, 295, 295.6),
        200,
        noisy_heating,
        lambda action: {"fan": int(action[0]), "power": np.float32(action[1:])},
    ),
}


def write_log(folder: Path, name: str, seed: int) -> Path:
    task, random = TASKS[name], np.random.default_rng(seed)

    def logger(seen: np.ndarray) -> Any:
        return task.for_env(task.add_noise(task.rule(seen, task.logged_value), random))

    if not (path := folder / f"{name}-{seed}.csv").exists():
        # Episodes take consecutive seeds, so these are far enough apart that logs share none.
        first = 10_000 * (seed + 1)
        rollick.compare(logger, task.env, episodes=task.episodes, seed=first, trace=path)
    return path


def true_returns(folder: Path, name: str) -> np.ndarray:
    task = TASKS[name]

    def play(value: float) -> float:
        def rule(seen: np.ndarray) -> Any:
            return task.for_env(task.rule(seen, value))

        return rollick.evaluate(rule, task.env, task.true_episodes, seed=FRESH).mean_return

    if not (path := folder / f"{name}-true.json").exists():
        path.write_text(json.dumps([play(value) for value in task.values]))
    return np.array(json.loads(path.read_text()))


def measure(folder: Path, name: str, seed: int) -> None:
    task, log, true = TASKS[name], write_log(folder, name, seed), true_returns(folder, name)
    started = time.process_time()
    results = [rollick.estimate(task.rule_at(value), log, seed=seed) for value in task.values]
    seconds = time.process_time() - started
    rows = [(result.estimate, result.low, result.high) for result in results]
    estimates, lows, highs = np.array(rows, float).T
    is_given, spread = ~np.isnan(lows), np.ptp(true)
    figures = {
        "given": is_given.sum(),
        "held": ((lows <= true) & (true <= highs)).sum(),
        "width": np.median((highs - lows)[is_given]) / spread if is_given.any() else 0,
        "error": np.abs(estimates - true).mean() / spread,
        "rank correlation": stats.spearmanr(estimates, true).statistic,
    }
    policies = [
        dict(zip(("value", "true", "estimate", "low", "high"), (value, truth, *row), strict=True))
        for value, truth, row in zip(task.values, true.tolist(), rows, strict=True)
    ]
    facts = {"algorithm": "estimate", "seconds": seconds, "policies": policies}
    report("estimates", name, seed, figures, **facts)


def summarise() -> None:
    """Print the totals of all that is recorded."""
    cases = []
    for row in recorded(RESULTS / "estimates.jsonl"):
        table = [[x[name] for name in ("true", "estimate", "low", "high")] for x in row["policies"]]
        cases.append(np.array(table, float) / np.ptp([x["true"] for x in row["policies"]]))
    true, estimates, lows, highs = np.vstack(cases).T
    given, held = np.sum(~np.isnan(lows)), np.sum((lows <= true) & (true <= highs))
    print(
        f"{given} of {len(true)} intervals were given, and {held} held the truth. As shares of the "
        f"spread, their median width is {np.nanmedian(highs - lows):.3f}, and the mean error of "
        f"the estimates {np.abs(estimates - true).mean():.3f}."
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("tasks", nargs="*", default=list(TASKS), help=", ".join(TASKS))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    given = parser.parse_args()
    given.folder.mkdir(parents=True, exist_ok=True)
    provenance()  # before any later commit
    for seed in given.seeds:
        for name in given.tasks:
            measure(given.folder, name, seed)
    summarise()


if __name__ == "__main__":
    main()
