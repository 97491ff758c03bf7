"""Steady steps per second beside Stable-Baselines3, SBX or AgileRL, one after the other.

Run it on an idle machine, through `make benchmark`, which sets up the peers.
"""

import argparse
import json
import statistics
import subprocess
import sys
from pathlib import Path

from cases import CASES


def measure(python: str, library: str, case: str, seconds: float) -> dict[str, float]:
    command = [python, str(Path(__file__).with_name("measure.py")), library, case, str(seconds)]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{library} failed on {case}:\n{done.stderr}")
    return json.loads(done.stdout.splitlines()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--peers", required=True, help="the Python that has the peers")
    parser.add_argument("--seconds", type=float, default=10, help="length of each timing")
    parser.add_argument("--repeats", type=int, default=1, help="timings to take the median of")
    parser.add_argument("--against", nargs="+", help="only these peers, such as sb3")
    options = parser.parse_args()
    print("| case | rollick | peers | over them | start-up, s: rollick, then the peers |")
    print("|---|--:|--:|--:|--:|")
    for case in options.cases:
        ours, peers = {"rollick": case}, (*CASES[case].peers, *["limit"] * bool(CASES[case].flops))
        peers = tuple(peer for peer in peers if peer in (options.against or peers))
        if CASES[case].has_twin:
            ours["rollick-gymnasium"] = f"{case}, the real environment"
        pythons = dict.fromkeys(ours, sys.executable) | dict.fromkeys(peers, options.peers)
        pythons |= {"limit": sys.executable} if "limit" in peers else {}
        rounds = [
            {
                library: measure(python, library, case, options.seconds)
                for library, python in pythons.items()
            }
            for _ in range(options.repeats)
        ]
        rate, start_up = (
            {
                library: statistics.median(each[library][figure] for each in rounds)
                for library in pythons
            }
            for figure in ("steps_per_second", "start_up")
        )
        for library, label in ours.items():
            cells = [label, f"{rate[library]:,.0f}"]
            cells.append(", ".join(f"{peer} {rate[peer]:,.0f}" for peer in peers))
            cells.append(", ".join(f"{rate[library] / rate[peer]:.2f}x" for peer in peers))
            cells.append(", ".join(f"{start_up[each]:.1f}" for each in (library, *peers)))
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
