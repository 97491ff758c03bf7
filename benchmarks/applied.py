"""`rollick train ENV --minutes 5` on tasks with limits, lists and mixed controls.

Each run's best policy plays 500 fresh episodes, as does the rule that the task is run by today.
Give it one idle core, as with `taskset -c 0`, or a budget in `--steps` on a busy machine.
"""

import argparse
import json
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import rollick

EXAMPLES = Path(__file__).parents[1] / "examples"
FRESH, EPISODES = 10**6, 500
Figures = dict[str, float]


class Task(NamedTuple):
    env: str
    passes: Callable[[Figures], bool]
    settings: dict[str, Any]
    longer: dict[str, Any] | None = None  # arguments for a second evaluation
    minutes: float = 5


def example(name: str) -> str:
    return f"{EXAMPLES}/{name}.py:make_env"


TASKS = {
    "battery": Task(
        example("battery"),
        lambda x: x["return"] >= 600 and x["cost"] <= 5 * 1.02,
        {"limit": {"cost": 5}},
    ),
    "jobs": Task(
        example("jobs"),
        lambda x: x["return"] / x["rule"] <= 1.03 and x["longer"] / x["longer_rule"] <= 1.05,
        {"env_args": {"padded": False}},
        {"slots": 40, "fewest": 40, "most": 40},
    ),
    "heating": Task(example("heating"), lambda x: x["return"] > -23.5, {}),
    "inventory": Task(
        example("inventory"), lambda x: x["return"] > x["rule"], {"env_args": {"box": True}}
    ),
    "spread": Task(
        "rollick/Spread-v0",
        lambda x: x["return"] >= -16,
        {"env_args": {"N": 5, "rows": True}, "tables": ("landmarks", "others")},
        minutes=20,
    ),
}


def scored(task: Task, run: Path) -> Figures:
    # A run that never kept its limit has no best policy, and then its last one is scored.
    policy = rollick.load(run, best=(run / "best.safetensors").exists())
    arguments = task.settings.get("env_args", {})

    def played(player: Any, **changes: Any) -> Any:
        env_args = arguments | changes
        return rollick.evaluate(
            player, task.env, EPISODES, seed=FRESH, env_args=env_args, num_envs=16
        )

    result, rule = played(policy), task.env.replace(":make_env", ":baseline")
    figures = {"return": result.mean_return, **result.costs}
    if rule != task.env:
        figures["rule"] = played(rule).mean_return
    if task.longer:
        figures["longer"] = played(policy, **task.longer).mean_return
        figures["longer_rule"] = played(rule, **task.longer).mean_return
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tasks", nargs="+", choices=TASKS, default=[*TASKS])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--steps", type=float, help="In place of the minutes.")
    parser.add_argument("--out", type=Path, help="Keep the runs in this folder.")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in given.tasks:
            task = TASKS[name]
            budget = {"steps": given.steps} if given.steps else {"minutes": task.minutes}
            for seed in given.seeds:
                out = Path(given.out or scratch, f"{name}-{seed}")
                run = rollick.train("auto", task.env, seed=seed, out=out, **budget, **task.settings)
                figures, last = scored(task, out), run.metrics[-1]
                row = {"task": name, "seed": seed, "algorithm": run.policy.about["algorithm"]}
                row |= {"steps": last["step"], "seconds": last["seconds"], **figures}
                print(json.dumps(row | {"passes": task.passes(figures)}), flush=True)


if __name__ == "__main__":
    main()
