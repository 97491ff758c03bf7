"""`rollick train PLANT --base PID --single-instance --steps 3000`, beside that PID.

The run's policy and the PID play the same fresh episodes. The recipe was tuned on the tank and the
mixer, and never on the stirred tank, which needs `pip install pcgym`.
"""

import argparse
import functools
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium
from scoring import EXAMPLES, FRESH, HERE, RESULTS, Row, facts_of, provenance, record
from tabulating import markdown, of_seeds, shown

import rollick

STEPS = 3000


class Plant(NamedTuple):
    file: Path  # with its make_env and baseline
    episodes: int  # that are scored
    held_out: bool = False


PLANTS = {
    "tank": Plant(EXAMPLES / "tank.py", 500),
    "mixer": Plant(EXAMPLES / "mixer.py", 100),
    "stirred-tank": Plant(HERE / "stirred_tank.py", 100, held_out=True),
}


class Recorded(gymnasium.Wrapper):
    """Gymnasium's own recorder fails on pcgym, which gives the same `info` at every step."""

    def __init__(self, env: gymnasium.Env, returns: list[float]) -> None:
        super().__init__(env)
        self.returns = returns

    def reset(self, **options: Any) -> tuple:
        self.total = 0.0
        return self.env.reset(**options)

    def step(self, action: Any) -> tuple:
        answer = self.env.step(action)
        self.total += float(answer[1])
        if any(answer[2:4]):
            self.returns.append(self.total)
        return answer


def played(player: object, plant: Plant) -> rollick.Evaluation:
    env = f"{plant.file}:make_env"
    return rollick.evaluate(player, env, plant.episodes, seed=FRESH, num_envs=10)


@functools.cache
def played_by_base(plant: Plant) -> rollick.Evaluation:
    return played(f"{plant.file}:baseline", plant)


def measure(plant: Plant, seed: int, out: Path) -> Row:
    returns = list[float]()

    def make_env() -> gymnasium.Env:
        return Recorded(rollick.make(f"{plant.file}:make_env"), returns)

    settings = {"base": f"{plant.file}:baseline", "single_instance": True, "steps": STEPS}
    run = rollick.train("auto", make_env, seed=seed, out=out, quiet=True, **settings)
    own, base = played(run.policy, plant), played_by_base(plant)
    low, high = own.interval([x - y for x, y in zip(own.returns, base.returns, strict=True)])
    figures = {
        "return": own.mean_return,
        "base": base.mean_return,
        "low": low,
        "high": high,
        "worst": min(returns),
        "base_worst": min(base.returns),
    }
    return {name: float(f"{x:.5g}") for name, x in figures.items()} | facts_of(run)


def table(rows: list[Row]) -> str:
    lines = []
    for name, plant in PLANTS.items():
        if runs := of_seeds(rows, plant=name):
            lines.append(
                [
                    name + "‡" * plant.held_out,
                    shown(runs[0]["base"]),
                    ", ".join(shown(x["return"]) for x in runs),
                    f"{sum(x['low'] > 0 for x in runs)} of {len(runs)}",
                    shown(runs[0]["base_worst"]),
                    ", ".join(shown(x["worst"]) for x in runs),
                    f"{max(x['seconds'] for x in runs):.0f}",
                ]
            )
    heads = ["plant", "the PID", "corrected, by seed", "clearly better", "the PID's worst episode"]
    return markdown([*heads, "the run's worst, by seed", "seconds"], lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("plants", nargs="*", default=list(PLANTS), help=", ".join(PLANTS))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--results", type=Path, default=RESULTS / "plants.jsonl")
    options, origin = parser.parse_args(), provenance()
    with tempfile.TemporaryDirectory() as scratch:
        for name in options.plants:
            for seed in options.seeds:
                row = measure(PLANTS[name], seed, Path(scratch, f"{name}-{seed}"))
                record(
                    options.results, {"plant": name, "seed": seed} | row | origin, "plant", "seed"
                )
                print(name, seed, {key: x for key, x in row.items() if key != "curve"}, flush=True)


if __name__ == "__main__":
    main()
