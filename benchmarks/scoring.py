"""Training cases that have a bar to meet, and recording what they score in results/."""

import argparse
import functools
import json
import platform
import re
import shlex
import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import rollick

HERE = Path(__file__).parent
RESULTS, EXAMPLES = HERE / "results", HERE.parent / "examples"
FRESH = 10**6  # the seed of the episodes that are scored
CURVE_POINTS = 25

Figures = dict[str, float]
Row = dict[str, Any]


class Case(NamedTuple):
    algorithm: str
    env: str
    settings: dict[str, Any]
    bar: str  # of the first figure, as ">= 600", or of several, as "return >= 600, cost <= 5"
    measure: Callable[[rollick.Policy, "Case"], Figures]
    best: bool = True  # whether the best policy is measured, or the last
    agent: str | None = None  # the one member of a team that is measured
    published: str = ""  # a public score, to show beside it
    part: str = ""  # where a file of results has several tables


def mean_return(episodes: int, *metrics: str, **options: Any) -> Callable[..., Figures]:
    def measure(policy: rollick.Policy, case: Case) -> Figures:
        own = {"env": case.env, "env_args": case.settings.get("env_args")}
        own |= {"num_envs": min(episodes, 10)} | options
        result = rollick.evaluate(policy, episodes=episodes, seed=FRESH, **own)
        means = result.means()
        return {name: means[name] for name in metrics} or {"return": result.mean_return}

    return measure


def on_target(env: Any) -> dict[str, bool]:
    """Who ends within twice the target's radius, which is mpe2's own mark for reaching it."""
    agents = env.world.agents
    near = [np.linalg.norm(x.state.p_pos - x.goal_a.state.p_pos) < 0.16 for x in agents]
    return {"allies": any(near[1:]), "adversary": bool(near[0])}


def meets(bar: str, figures: Figures) -> bool:
    return all(
        (1 if sign == ">" else -1) * (figures[name or next(iter(figures))] - float(level)) >= 0
        for name, sign, level in re.findall(r"(?:(\w[\w ]*) )?([<>])= (-?[\d.]+)", bar)
    )


def curve_of(metrics: list[Row]) -> list[tuple[int, float]]:
    """In self-play only evaluations show progress, so they are preferred."""
    is_evaluated = sum("eval/return" in line for line in metrics) >= 5
    name = "eval/return" if is_evaluated else "train/return"
    points = np.array([(line["step"], line[name]) for line in metrics if name in line])
    parts = np.array_split(points, min(CURVE_POINTS, len(points))) if len(points) else []
    return [(int(part[-1, 0]), float(f"{part[:, 1].mean():.4g}")) for part in parts]


@functools.cache
def provenance() -> Row:
    processor = re.search(r"Model name: +(.*)", subprocess.getoutput("lscpu"))
    return {
        "command": shlex.join(["python", f"benchmarks/{Path(sys.argv[0]).name}", *sys.argv[1:]]),
        "commit": subprocess.getoutput(f"git -C {shlex.quote(str(HERE))} rev-parse --short HEAD"),
        "processor": processor[1] if processor else platform.processor(),
    }


def recorded(path: Path) -> list[Row]:
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []


def record(path: Path, row: Row, *keys: str) -> None:
    """It takes the place of any row with the same `keys`."""
    others = [x for x in recorded(path) if any(x.get(key) != row.get(key) for key in keys)]
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(json.dumps(x) + "\n" for x in [*others, row]))


def report(table: str, case: str, seed: int, figures: Figures, bar: str = "", **facts: Any) -> None:
    figures = {name: float(f"{x:.5g}") for name, x in figures.items()}
    row = {"case": case, "seed": seed, "figures": figures, "bar": bar, "meets": meets(bar, figures)}
    record(RESULTS / f"{table}.jsonl", row | facts | provenance(), "case", "seed")
    print(row, {key: x for key, x in facts.items() if key != "curve"}, flush=True)


def facts_of(run: rollick.Run) -> Row:
    last = run.metrics[-1]
    return {
        "algorithm": tomllib.loads((run.path / "config.toml").read_text("utf-8"))["algorithm"],
        "steps": last["step"],
        "seconds": last["seconds"],
        "curve": curve_of(run.metrics),
    }


def scored(case: Case, seed: int, out: Path) -> tuple[Figures, Row]:
    run = rollick.train(case.algorithm, case.env, seed=seed, out=out, quiet=True, **case.settings)
    # A run that never kept its limits is scored too, by its last policy.
    is_last = not (case.best and (out / "best.safetensors").exists())
    policy = rollick.load(out, last=is_last, best=not is_last, agent=case.agent)
    return case.measure(policy, case), facts_of(run)


def main(table: str, cases: dict[str, Case], description: str | None) -> None:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("cases", nargs="*", default=list(cases), help=", ".join(cases))
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--minutes", type=float, help="in place of each case's")
    parser.add_argument("--runs", type=Path, help="keep the runs under this folder")
    parser.add_argument(
        "--set", nargs="+", default=[], metavar="NAME=VALUE", help="try these, and record nothing"
    )
    given = parser.parse_args()
    changes = dict(pair.split("=", 1) for pair in given.set)
    changes |= {"minutes": given.minutes} if given.minutes else {}
    provenance()  # before any later commit
    with tempfile.TemporaryDirectory() as scratch:
        for name in given.cases:
            case = cases[name]._replace(settings=cases[name].settings | changes)
            for seed in given.seeds:
                out = Path(given.runs or scratch, f"{name}-{seed}")
                figures, facts = scored(case, seed, out)
                facts |= {key: x for key in ("published", "part") if (x := getattr(case, key))}
                if given.set:
                    print(name, seed, figures, flush=True)
                else:
                    report(table, name, seed, figures, case.bar, **facts)
