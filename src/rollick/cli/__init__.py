"""The command line. Exit status: 0 done, 1 failed, 2 refused, over 128 stopped by a signal."""

import atexit
import gc
import importlib
import io
import os
import sys
from collections.abc import Sequence

import rollick
from rollick import sb3
from rollick.errors import Refused, RunFailed, nearest

COMMANDS = {
    "train": "train an agent",
    "resume": "continue a run, or extend it",
    "join": "lend this machine's devices to a run on another",
    "eval": "score a policy, or compare it with others",
    "estimate": "estimate a policy's return from a log, with no environment",
    "explain": "show what a policy goes by, and fit a small decision tree to it",
    "match": "play policies and scripts against each other at a game, and rate them",
    "play": "show a policy in a window, or as a video",
    "export": "write a policy as an ONNX model, or as C",
    "serve": "answer requests over HTTP with a policy, and log its decisions",
    "record": "write a policy's episodes as a data set of demonstrations",
    "report": "compare runs on one page",
    "sweep": "train every combination of some algorithms, environments and settings",
    "tune": "search for good settings",
    "check": "test an environment, and say which algorithms fit it",
    "list": "show the algorithms and their presets",
}
HOMES = {
    "training": ("train", "resume", "join", "check", "list"),
    "decisions": ("eval", "explain"),
    "estimates": ("estimate",),
    "games": ("match",),
    "policies": ("play", "export", "record"),
    "serving": ("serve",),
    "experiments": ("report", "sweep", "tune"),
}

HELP = """usage: rollick COMMAND ...

Deep reinforcement learning: one command from environment to policy.

commands:
{}

examples:
  rollick train ppo CartPole-v1
  rollick train sac my_task.py:make_env --steps 1e6 --out runs/a
  rollick eval runs/a --episodes 100

`rollick COMMAND --help` says more, and `rollick train sac --help` lists one algorithm's settings.\
""".format("\n".join(f"  {name:<10}{summary}" for name, summary in COMMANDS.items()))


def main(arguments: Sequence[str] | None = None) -> int:
    command, *rest = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    if command in ("-h", "--help", "help", "--version"):
        print(rollick.__version__ if command == "--version" else HELP)
        return 0
    if arguments is None:
        # Importing and tracing make many objects and little garbage. Searching them for it slows
        # both the start and the exit.
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
        if isinstance(sys.stdout, io.TextIOWrapper):
            # A log's own words are printed, and the terminal's encoding may lack their letters.
            sys.stdout.reconfigure(errors="backslashreplace")
    try:
        if command not in COMMANDS:
            hint = sb3.advice(command) or nearest(command, COMMANDS)
            raise Refused(
                f"There is no command {command}.{hint} The commands are: {', '.join(COMMANDS)}."
            )
        # Imported only now, so that help does not wait for JAX.
        home = next(home for home, names in HOMES.items() if command in names)
        getattr(importlib.import_module(f"{__name__}.{home}"), f"run_{command}")(rest)
    except (Refused, RunFailed) as error:
        print(f"rollick: {error}", file=sys.stderr)
        return 2 if isinstance(error, Refused) else 1
    except KeyboardInterrupt:
        print("rollick: interrupted from the keyboard.", file=sys.stderr)
        return 130
    except BrokenPipeError:
        # The reader has gone, as `head` does. Without this, Python complains again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except (Exception, SystemExit) as error:
        from rollick.training import failures, signals

        is_help = isinstance(error, SystemExit) and {"-h", "--help"} & {*rest}
        if is_help or isinstance(error, signals.Signalled):
            raise
        print(f"rollick: {failures.explained(error)}", file=sys.stderr)
        return 1
    return 0
