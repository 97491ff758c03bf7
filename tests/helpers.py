import dataclasses
import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
import safetensors.numpy

import rollick
from rollick.agents import ALGORITHMS

PROBES = str(Path(__file__).with_name("probes.py"))
COMMAND = [sys.executable, "-m", "rollick"]

# One on-policy method, one for discrete actions from replay and one for continuous ones.
REPRESENTATIVES = ("ppo", "dqn", "sac")
slow = pytest.mark.slow
TEAMS = [name for name, kind in ALGORITHMS.items() if "team" in kind.accepts]
PARAMETERISED = [name for name, kind in ALGORITHMS.items() if "parameterised" in kind.accepts]
# Those that train one policy with ordinary actions, in copies that all play it.
SOLO = [
    name
    for name, kind in ALGORITHMS.items()
    if {"choice", "continuous"} & {*kind.accepts}
    and kind.looks_ahead
    and not (kind.controls_resets or kind.needs_log)
]


def isolated(*words, **options):
    """Run a command that would reach or listen beyond loopback, where loopback is all there is."""
    prefix = ["unshare", "--net", *["--user", "--map-root-user"] * (os.geteuid() != 0)]
    prefix += ["sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    if not shutil.which("unshare") or subprocess.run([*prefix, "true"]).returncode:
        pytest.skip("this needs a network namespace, from util-linux and iproute2")
    return subprocess.run([*prefix, *map(str, words)], check=True, **options)


def launcher(name, *words):
    """An executable that runs these words and then its own arguments."""
    Path(name).write_text(f'#!/bin/sh\n{shlex.join(map(str, words))} "$@"\n')
    Path(name).chmod(0o755)
    return name


def cases(names, quick=REPRESENTATIVES):
    """Compiling takes seconds, so all but the `quick` ones wait for `make test-all`."""
    return [
        pytest.param(
            *(case if isinstance(case, tuple) else [case]), marks=[slow] * (case not in quick)
        )
        for case in names
    ]


def is_discrete(algorithm):
    return "choice" in ALGORITHMS[algorithm].accepts


def small(algorithm, **changes):
    """Settings that learn a probe quickly. Runs that share them share their compiled code."""
    known = {
        "gamma": 0.9,
        "hidden": (32, 32),
        "batch_size": 64,
        "learning_rate": "linear 5e-3 1e-4 4000",
        "rollout_steps": 64,
        "epochs": 6,
        "learning_starts": 200,
        "updates_per_step": 1,
        "buffer_size": 1024,
        "tau": 0.1,
        "epsilon": "linear 1 0.2 1000",
        "priority_beta": "linear 0.4 1 4000",
        "temperature": 0.01,
        "noise": "exponential 0.4 0.9998",
        "log_std": -0.7,
        "entropy_coefficient": 0,
        "reward_scale": 0.5,
    }
    known |= {"atoms": 21} if algorithm == "c51" else {}
    fields = ALGORITHMS[algorithm].__dataclass_fields__
    if algorithm == "ars":
        known = {}
    run = {"steps": 4000, "eval_every": 0, "quiet": True}
    if "dropped_quantiles" in fields:
        known |= {"critics": 2, "quantiles": 5, "dropped_quantiles": 0, "critic_hidden": "none"}
    if "noise" in fields and algorithm not in PARAMETERISED:
        known["epsilon"] = 0
    return run | {name: value for name, value in known.items() if name in fields} | changes


def train(algorithm, env, **changes):
    return rollick.train(algorithm, env, **small(algorithm, **changes))


def interrupt_at(step, number=signal.SIGINT):
    return lambda line: os.kill(os.getpid(), number) if line["step"] == step else None


def giving(mlp, *outputs):
    """The network, changed to give these outputs whatever it sees."""
    last = dataclasses.replace(
        mlp.layers[-1], weight=0 * mlp.layers[-1].weight, bias=jnp.array(outputs)
    )
    return dataclasses.replace(mlp, layers=(*mlp.layers[:-1], last))


def as_flags(settings):
    words = []
    for name, value in settings.items():
        values = value if isinstance(value, tuple) else () if value is True else (value,)
        words += ["--" + name.replace("_", "-"), *map(str, values)]
    return words


def command(*words, **options):
    return subprocess.run([*COMMAND, *map(str, words)], capture_output=True, text=True, **options)


def weights(path):
    return safetensors.numpy.load_file(Path(path, "policy.safetensors"))


def same_weights(first, second):
    first, second = weights(first), weights(second)
    return first.keys() == second.keys() and all(np.array_equal(first[k], second[k]) for k in first)


def column(run, name):
    return [line[name] for line in run.metrics if name in line]


def without_times(path):
    lines = map(json.loads, Path(path, "metrics.jsonl").read_text().splitlines())
    return [{name: value for name, value in line.items() if name != "seconds"} for line in lines]


def saved_arrays(path):
    """Every array in a checkpoint whose arrays are all small."""
    files = Path(path, "checkpoint").glob("*.safetensors")
    return {name: x for file in files for name, x in safetensors.numpy.load_file(file).items()}
