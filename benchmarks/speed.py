"""Steady steps per second beside RLtools, Stable-Baselines3 and others, one after the other.

Run it on an idle machine, through `make benchmark`, which sets up the peers.
"""

import argparse
import json
import statistics
import subprocess
import sys
from pathlib import Path

from cases import CASES
from scoring import HERE, RESULTS, Row, provenance, record, recorded
from tabulating import markdown

# These two have compiled environments of their own. The other peers always step Gymnasium's.
WITH_TWINS, FROM_PYTHON = ("rollick", "rltools"), "-gymnasium"
NAMES = {"rltools": "RLtools", "sb3": "SB3", "sbx": "SBX", "agilerl": "AgileRL"}


def measure(library: str, case: str, options: argparse.Namespace) -> dict[str, float]:
    python = sys.executable if library.startswith(("rollick", "limit")) else options.peers
    command = [python, str(HERE / "measure.py"), library, case, str(options.seconds)]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{library} failed on {case}:\n{done.stdout}{done.stderr}")
    return json.loads(done.stdout.splitlines()[-1])


def measure_all(case: str, options: argparse.Namespace) -> Row:
    peers = CASES[case].peers
    if options.against:
        peers = tuple(x for x in (*peers, "limit") if x in options.against)
    libraries = ["rollick", *(x for x in peers if x != "limit" or CASES[case].flops)]
    if CASES[case].has_twin:
        libraries += [x + FROM_PYTHON for x in libraries if x in WITH_TWINS]
    rounds = [{x: measure(x, case, options) for x in libraries} for _ in range(options.repeats)]
    return {
        figure: {
            x: round(statistics.median(each[x][figure] for each in rounds), 1) for x in libraries
        }
        for figure in ("steps_per_second", "start_up")
    }


def table(rows: list[Row]) -> str:
    lines = []
    for row in sorted(rows, key=lambda row: list(CASES).index(row["case"])):
        case, rates = CASES[row["case"]], row["steps_per_second"]
        ways = {"": ", compiled", FROM_PYTHON: ", from Python"} if case.has_twin else {"": ""}
        for way, words in ways.items():
            ours = rates["rollick" + way]
            peers = {NAMES[x]: rates.get(x + way, rates[x]) for x in NAMES if x in rates}
            beside = ", ".join(f"{name} {rate:,.0f}" for name, rate in peers.items())
            ratios = ", ".join(f"{ours / rate:.2f}x" for rate in peers.values())
            lines.append([row["case"] + words, f"{ours:,.0f}", beside, ratios])
    return markdown(["case", "rollick", "peers", "rollick over each"], lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--peers", required=True, help="the Python that has the peers")
    parser.add_argument("--seconds", type=float, default=20, help="length of each timing")
    parser.add_argument("--repeats", type=int, default=3, help="timings to take the median of")
    parser.add_argument("--against", nargs="+", help="only these peers, or `limit` for arithmetic")
    parser.add_argument("--results", type=Path, default=RESULTS / "speed.jsonl")
    options, origin = parser.parse_args(), provenance()
    for case in options.cases:
        row = {"case": case} | measure_all(case, options)
        record(options.results, row | origin, "case")
        print(row, flush=True)
    print(table(recorded(options.results)))


if __name__ == "__main__":
    main()
