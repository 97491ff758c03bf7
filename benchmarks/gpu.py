"""Check rollick on a GPU against the CPU, and time it. It needs no network and no extra.

Each check runs in its own process and is given up when its share of the time is over, so the whole
takes under 8 minutes. Every result is printed as it comes, and added to results/gpu.jsonl.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from safetensors.numpy import load_file
from scoring import RESULTS, Figures, provenance, record

import rollick

SECONDS, TIMING = 450, 4  # in all, and for each rate
TOLERANCE = 1e-3  # of a weight, after a few updates
FEW_UPDATES: dict[str, tuple[str, dict[str, Any]]] = {
    "ppo": ("CartPole-v1", {"steps": 256, "num_envs": 4, "rollout_steps": 64, "epochs": 2}),
    "sac": ("Pendulum-v1", {"steps": 220, "learning_starts": 200}),
}
WIDE = {"hidden": (256, 256), "batch_size": 256}
TIMED: dict[str, tuple[str, str, dict[str, Any]]] = {
    "small sac": ("sac", "Pendulum-v1", {"hidden": (64, 64), "batch_size": 100, "log_every": 500}),
    "wide sac": ("sac", "Pendulum-v1", WIDE | {"log_every": 200}),
    "ppo on 4,096 environments": (
        "ppo",
        "CartPole-v1",
        {"num_envs": 4096, "rollout_steps": 32, "batch_size": 16_384, "log_every": 131_072},
    ),
}


def train(algorithm: str, env: str, out: str, **settings: Any) -> Any:
    usual = {"preset": False, "eval_every": 0, "quiet": True}
    return rollick.train(algorithm, env, out=out, **usual | settings)


def largest_difference(first: Path, second: Path) -> float:
    ours, theirs = (load_file(path / "policy.safetensors") for path in (first, second))
    return max(float(np.abs(ours[name] - theirs[name]).max(initial=0)) for name in ours)


def check_agreement(device: str) -> Figures:
    """Random numbers are the same on every device, so a few updates differ only by rounding."""
    figures = {}
    for name, (env, settings) in FEW_UPDATES.items():
        runs = [
            train(name, env, f"{name}-{place}", device=each, **settings)
            for place, each in enumerate((device, "cpu"))
        ]
        figures[f"{name}'s weights differ by"] = largest_difference(runs[0].path, runs[1].path)
    return figures | {"passes": max(figures.values()) < TOLERANCE}


def check_resume(device: str) -> Figures:
    env, settings = FEW_UPDATES["sac"]
    whole = train("sac", env, "whole", device=device, **settings | {"steps": 600})
    train("sac", env, "parts", device=device, **settings | {"steps": 400})
    resumed = rollick.resume("parts", steps=600, quiet=True)
    difference = largest_difference(whole.path, resumed.path)
    return {"weights differ by": difference, "passes": resumed.exact and not difference}


def measure_rate(algorithm: str, env: str, out: str, **settings: Any) -> float:
    """Give the steps a second, over all seeds, from the second line after learning begins."""
    laps: dict[int, list[tuple[int, float]]] = {}

    def is_done(line: dict[str, float]) -> bool:
        own = laps.setdefault(int(line.get("seed", 0)), [])
        if line["updates"]:
            own.append((int(line["step"]), time.monotonic()))
        return len(own) > 2 and own[-1][1] - own[1][1] > TIMING

    train(algorithm, env, out, steps=10**9, callback=is_done, **settings)
    return sum((x[-1][0] - x[1][0]) / (x[-1][1] - x[1][1]) for x in laps.values())


def time_case(name: str) -> Callable[[str], Figures]:
    algorithm, env, settings = TIMED[name]
    settings = settings | ({"learning_starts": 200} if algorithm == "sac" else {})
    return lambda device: {
        f"steps a second on {each}": measure_rate(algorithm, env, each, device=each, **settings)
        for each in dict.fromkeys((device, "cpu"))
    }


def time_seeds(device: str) -> Figures:
    algorithm, env, settings = TIMED["wide sac"]
    seeds = range(2 if device == "cpu" else 8)
    more = {"seeds": seeds, "device": device, "learning_starts": 200, "buffer_size": 100_000}
    return {
        f"steps a second of {len(seeds)}": measure_rate(algorithm, env, "seeds", **settings | more)
    }


CHECKS: dict[str, Callable[[str], Figures]] = {
    "agreement": check_agreement,
    "resume": check_resume,
    **{name: time_case(name) for name in TIMED},
    "mapped seeds": time_seeds,
}


def run_apart(name: str, device: str, seconds: float) -> dict[str, object]:
    # A GPU repeats its sums only with this flag, which would slow the timings.
    exactly = " --xla_gpu_deterministic_ops=true" * (name == "resume")
    variables = os.environ | {"XLA_FLAGS": os.environ.get("XLA_FLAGS", "") + exactly}
    command = [sys.executable, Path(__file__).absolute(), "--device", device, "--only", name]
    with tempfile.TemporaryDirectory() as scratch:
        try:
            output = subprocess.check_output(command, cwd=scratch, env=variables, timeout=seconds)
        except subprocess.SubprocessError as error:
            return {"passes": False, "failure": type(error).__name__}
    return json.loads(output.splitlines()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="gpu", help="cpu tries the script itself")
    parser.add_argument("--results", type=Path, default=RESULTS / "gpu.jsonl")
    parser.add_argument("--only", choices=CHECKS, help="run one check, in this process and folder")
    options = parser.parse_args()
    if options.only:
        print(json.dumps(CHECKS[options.only](options.device)))
        return
    deadline, passes = time.monotonic() + SECONDS, True
    for done, name in enumerate(CHECKS):
        # Twice an even share, since compiling takes longer in some checks than in others.
        seconds = (deadline - time.monotonic()) * min(2 / (len(CHECKS) - done), 1)
        figures = run_apart(name, options.device, seconds)
        print(name, figures, flush=True)
        record(options.results, {"check": name, "figures": figures} | provenance(), "check")
        passes &= bool(figures.get("passes", True))
    sys.exit(not passes)


if __name__ == "__main__":
    main()
