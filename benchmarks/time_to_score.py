"""Seconds from a command's start until an evaluation reaches a score, beside the peers.

Each library has its own tuned settings, and `auto` has none. A library that compiles runs its first
seed twice, the first time with an empty cache. Run it on an idle machine, after `make benchmark`
has set up the peers.
"""

import argparse
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from racing import RACES
from scoring import HERE, RESULTS, Row, provenance, record, recorded
from tabulating import markdown

PATIENCE = 120  # seconds
OURS, COMPILING = ("rollick", "auto"), ("rollick", "auto", "rltools")
NAMES = {"rollick": "rollick", "auto": "`auto`", "rltools": "RLtools", "sb3": "SB3"}


def seconds_to_score(python: str, library: str, race: str, seed: int, cache: str) -> float | None:
    """Return None if the run's own budget ends first, or our patience with rollick does."""
    command = [python, str(HERE / "racing.py"), library, race, str(seed)]
    # RLtools keeps what it compiles in the temporary folder.
    variables = os.environ | {"JAX_COMPILATION_CACHE_DIR": f"{cache}/jax", "TMPDIR": cache}
    started = time.monotonic()
    try:
        patience = PATIENCE if library in OURS else None
        output = subprocess.check_output(command, text=True, env=variables, timeout=patience)
    except subprocess.TimeoutExpired:
        return None
    if "reached" not in output:
        return None
    return round(time.monotonic() - started - float(output.split()[-1]), 1)


def measure(python: str, library: str, race: str, seeds: list[int]) -> Row:
    # An automatic run's rival may still be saving as this ends.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as cache:
        first = seeds[:1] if library in COMPILING else []
        timings = [seconds_to_score(python, library, race, x, cache) for x in first + seeds]
    return {"seconds": timings[len(first) :]} | ({"cold": timings[0]} if first else {})


def table(rows: list[Row]) -> str:
    def shown(seconds: float | None) -> str:
        return "never" if seconds is None else f"{seconds:.1f}"

    def median(row: Row) -> float:
        return statistics.median(x or math.inf for x in row["seconds"])

    lines = []
    for name, race in RACES.items():
        own = {row["library"]: row for row in rows if row["race"] == name}
        task = f"{race.algorithm.upper()}, {race.env}, {race.score:,g}"
        for library in (x for x in NAMES if x in own):
            row, ours = own[library], [] if library in OURS else [x for x in OURS if x in own]
            ratios = ", ".join(f"{median(row) / median(own[x]):.1f}x" for x in ours)
            cold = shown(row["cold"]) if "cold" in row else ""
            lines.append(
                [task, NAMES[library], ", ".join(map(shown, row["seconds"])), cold, ratios]
            )
            task = ""
    heads = "task and score", "library", "seconds", "cold", "times as long as rollick, `auto`"
    return markdown(heads, lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("races", nargs="*", default=list(RACES), help=", ".join(RACES))
    parser.add_argument("--peers", required=True, help="the Python that has the peers")
    parser.add_argument("--libraries", nargs="+", default=list(NAMES), choices=NAMES)
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--results", type=Path, default=RESULTS / "time_to_score.jsonl")
    options, origin = parser.parse_args(), provenance()
    for race in options.races:
        for library in (x for x in options.libraries if x in (*OURS, *RACES[race].peers)):
            python = sys.executable if library in OURS else options.peers
            row = {"race": race, "library": library} | measure(python, library, race, options.seeds)
            record(options.results, row | origin, "race", "library")
            print(row, flush=True)
    print(table(recorded(options.results)))


if __name__ == "__main__":
    main()
