"""What never losing a run costs, on SAC and HalfCheetah-v5.

python benchmarks durability kills     # kill -9 twenty times, and compare with an unbroken run
python benchmarks durability cost      # time and memory with 1,000,000 transitions in replay
python benchmarks durability memory    # resident memory over ten times a preset's budget
"""

import json
import random
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import safetensors.numpy

import rollick
from rollick.training.trainer import Trainer

ROLLICK = [sys.executable, "-m", "rollick"]
TRAIN = [*ROLLICK, "train", "sac", "HalfCheetah-v5", "--quiet"]


def kills(folder: Path) -> None:
    train = [*TRAIN, "--steps=14000", "--learning-starts=200", "--eval-episodes=1"]
    subprocess.run([*train, "--out", folder / "whole"], check=True)
    broken, moments, steps = folder / "broken", random.Random(0), []
    command: list[Any] = [*train, "--out", broken, "--checkpoint-every", "200"]
    manifest, seen = broken / "checkpoint" / "manifest.json", None
    for _ in range(20):
        process = subprocess.Popen(command)
        # Waiting for a save first puts every kill in the middle of training, not of start-up.
        while not manifest.exists() or manifest.read_bytes() == seen:
            assert process.poll() is None, "the run ended before all the kills"
            time.sleep(0.01)
        time.sleep(moments.uniform(0, 1))
        process.kill()
        process.wait()
        command, seen = [*ROLLICK, "resume", broken, "--quiet"], manifest.read_bytes()
        steps.append(json.loads(seen)["facts"]["progress"]["steps"])
    subprocess.run(command, check=True)
    ours, theirs = (
        safetensors.numpy.load_file(folder / x / "policy.safetensors") for x in ("broken", "whole")
    )
    print(f"killed with checkpoints at steps {steps}")
    print("the same weights:", all(np.array_equal(ours[name], theirs[name]) for name in theirs))


def cost(folder: Path) -> None:
    filling = "--steps=1e6", "--learning-starts=999000", "--eval-every=0"
    subprocess.run([*TRAIN, *filling, "--out", folder], check=True)
    started = time.monotonic()
    subprocess.run([*ROLLICK, "resume", folder, "--steps=1000008", "--quiet"], check=True)
    print(f"resuming, taking one step and saving again: {time.monotonic() - started:.1f} s")

    saves, save = [], Trainer.save

    def timed(trainer: Trainer) -> None:
        # Linux lets a process start its peak of resident memory afresh.
        Path("/proc/self/clear_refs").write_text("5")
        before, started = psutil.Process().memory_info().rss, time.monotonic()
        save(trainer)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
        saves.append((time.monotonic() - started, peak / before - 1))

    Trainer.save, started = timed, time.monotonic()
    rollick.resume(
        folder, steps=2e6, log_every=1000, quiet=True, callback=lambda _: len(saves) == 2
    )
    seconds, growth = zip(*saves, strict=True)
    share = sum(seconds[:2]) / (time.monotonic() - started)
    print(f"saves took {', '.join(f'{x:.2f}' for x in seconds)} s: {share:.2%} of the wall time")
    print(f"peak memory while saving: {max(growth):+.1%}")


def memory(folder: Path) -> None:
    sizes = []

    def note(line: dict[str, Any]) -> None:
        if "eval/return" in line:
            sizes.append(round(psutil.Process().memory_info().rss / 1e6))

    for twin in (True, False):
        sizes.clear()
        options = {
            "checkpoint_every": 12_000,
            "updates_per_step": 0.25,
            "twin": twin,
            "out": folder / str(twin),
        }
        rollick.train("sac", "Pendulum-v1", steps=120_000, callback=note, quiet=True, **options)
        print(f"{'compiled' if twin else 'host'} driver, MB at each tenth of the run: {sizes}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        {"kills": kills, "cost": cost, "memory": memory}[sys.argv[1]](Path(scratch))
