"""Train presets, and score each final policy on fresh episodes of the real environment.

    python benchmarks/learning.py                       # every row of rows.py, on seeds 0, 1 and 2
    python benchmarks/learning.py ppo:Acrobot-v1 --seeds 10 11 --set gamma=0.98

Each run is kept to one core. Its seconds are processor time: the wall time on an idle core.
"""

import argparse
import multiprocessing
import os
import tempfile
import time
from pathlib import Path
from typing import Any

from rows import ROWS, Row

import rollick


def take_a_core(cores: Any) -> None:
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {cores.get()})


def score(job: tuple[str, int, dict[str, str], Path | None]) -> tuple[str, float, int, float]:
    name, seed, settings, keep = job
    row, (algorithm, env) = ROWS.get(name, Row()), name.split(" ")[0].split(":", 1)
    with tempfile.TemporaryDirectory() as scratch:
        out = keep / f"{name.replace('/', '-').replace(':', '-')}-{seed}" if keep else scratch
        started, settings = time.process_time(), row.settings | settings
        run = rollick.train(
            algorithm, env, seed=seed, out=out, quiet=True, env_args=row.env_args, **settings
        )
        seconds, hook = time.process_time() - started, row.metrics_function
        result = rollick.evaluate(
            run.policy, env, row.episodes, env_args=row.env_args, metrics_function=hook
        )
    # In MiniGrid, only success pays.
    means = {"success": sum(x > 0 for x in result.returns) / row.episodes} | result.means()
    extras = ", ".join(f"{means.get(metric, float('nan')):.3g}" for metric in row.metrics)
    text = f"{result.mean_return:.4g}" + (f" ({extras})" if extras else "")
    return text, result.mean_return, run.metrics[-1]["step"], seconds


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("rows", nargs="*", default=list(ROWS), metavar="ALGORITHM:ENV")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--set", nargs="+", default=[], metavar="NAME=VALUE")
    parser.add_argument("--keep", type=Path, metavar="FOLDER", help="keep the runs here")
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
    jobs = [(row, seed, settings, options.keep) for row in options.rows for seed in options.seeds]
    with context.Pool(len(ids), take_a_core, (cores,)) as pool:
        results = pool.imap(score, jobs)
        for row in options.rows:
            texts, returns, steps, seconds = zip(
                *(next(results) for _ in options.seeds), strict=True
            )
            bar = ROWS.get(row, Row()).bar
            verdict = "" if bar is None else f"{bar}{' (missed)' * (min(returns) < bar)}"
            cells = [*row.split(":", 1), ", ".join(texts), verdict]
            cells += [f"{max(steps):,}", f"{sorted(seconds)[len(seconds) // 2]:.0f}"]
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
