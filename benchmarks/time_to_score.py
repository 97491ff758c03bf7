"""Seconds from a command's start until an evaluation reaches a score, beside Stable-Baselines3.

Each library has its own tuned settings, and `auto` has none. rollick's first seed runs twice, the
first time with an empty compilation cache. Run it on an idle machine, after `make benchmark` has
set up the peers.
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


def timed(
    python: str, library: str, race: str, seed: int, patience: float | None
) -> tuple[float, str]:
    """The seconds, or infinity if it gave up; and those in words."""
    command = [python, str(Path(__file__).with_name("racing.py")), library, race, str(seed)]
    started = time.monotonic()
    try:
        output = subprocess.run(
            command, stdout=subprocess.PIPE, timeout=patience, check=True
        ).stdout
    except subprocess.TimeoutExpired as expired:
        output = expired.stdout or b""
    word, step, uncounted, *score = (output.decode().splitlines() or ["at 0 0"])[-1].split()
    seconds = time.monotonic() - started - float(uncounted)
    if word == "reached":
        return seconds, f"{seconds:.1f} ({int(step):,})"
    return math.inf, f"over {seconds:.0f}" + "".join(
        f" ({float(x):.0f} at {int(step):,})" for x in score
    )


def median(timings: list[tuple[float, str]]) -> float:
    return statistics.median(seconds for seconds, _ in timings)


def whole_command(race: str) -> float:
    """`rollick train` with no flags but a folder, to the end of its budget."""
    with tempfile.TemporaryDirectory() as out:
        words, started = [RACES[race].algorithm, RACES[race].env, "--out", out], time.monotonic()
        subprocess.run(
            [sys.executable, "-m", "rollick", "train", *words],
            check=True,
            stdout=subprocess.DEVNULL,
        )
        return time.monotonic() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("races", nargs="*", default=list(RACES), help=", ".join(RACES))
    parser.add_argument("--peers", required=True, help="the Python that has the peers")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--peer-seeds", type=int, default=3, help="how many of them SB3 runs")
    parser.add_argument("--auto-seeds", type=int, default=3, help="and how many `auto` does")
    parser.add_argument("--patience", type=float, help="stop SB3 at this many times rollick's time")
    options = parser.parse_args()
    print("| task | rollick, cold | rollick by seed (steps) | auto | SB3 | ratio | for auto |")
    print("|---|--:|---|---|---|--:|--:|")
    for race in options.races:
        with tempfile.TemporaryDirectory() as cache:
            os.environ["JAX_COMPILATION_CACHE_DIR"] = f"{cache}/race"
            seeds = [options.seeds[0], *options.seeds]
            cold, *ours = (timed(sys.executable, "rollick", race, seed, None) for seed in seeds)
            seeds = options.seeds[: options.auto_seeds]
            auto = [timed(sys.executable, "auto", race, seed, None) for seed in seeds]
            os.environ["JAX_COMPILATION_CACHE_DIR"] = f"{cache}/whole"
            whole = [whole_command(race) for _ in range(4 * (race == "cartpole"))]
        patience = options.patience and options.patience * median(ours)
        seeds = options.seeds[: options.peer_seeds]
        theirs = [timed(options.peers, "sb3", race, seed, patience) for seed in seeds]
        cells = [race, f"{cold[0]:.1f}"]
        cells += (", ".join(text for _, text in x) for x in (ours, auto, theirs))
        cells += (f"{median(theirs) / median(x):.1f}x" for x in (ours, auto))
        print(f"| {' | '.join(cells)} |".replace("infx", "see SB3's"), flush=True)
        if whole:
            warm = statistics.median(whole[1:])
            print(f"The whole command takes {warm:.1f} s, and {whole[0]:.1f} s cold.")


if __name__ == "__main__":
    main()
