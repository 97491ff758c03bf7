"""Deep reinforcement learning: one command from environment to policy."""

import importlib
from typing import TYPE_CHECKING, Any

from rollick import tasks

if TYPE_CHECKING:
    from rollick.agents import (
        C51,
        DDPG,
        DQN,
        ERL,
        FQF,
        IPPO,
        IQN,
        MADDPG,
        MAPPO,
        MPDQN,
        PADDPG,
        PDQN,
        PPO,
        PQN,
        QRDQN,
        SAC,
        SACV,
        TD3,
        TQC,
    )
    from rollick.envs.opening import make
    from rollick.errors import Refused, RunFailed
    from rollick.policy.export import export_onnx
    from rollick.policy.file import load
    from rollick.policy.policy import Policy
    from rollick.results.returns import plot_returns
    from rollick.schedules import Exponential, Linear, Piecewise
    from rollick.tasks.interface import JaxEnv
    from rollick.training.api import resume, train
    from rollick.training.evaluation import Evaluation, evaluate
    from rollick.training.playing import play
    from rollick.training.recording import record
    from rollick.training.sitting import Run

__all__ = [
    "C51",
    "DDPG",
    "DQN",
    "ERL",
    "FQF",
    "IPPO",
    "IQN",
    "MADDPG",
    "MAPPO",
    "MPDQN",
    "PADDPG",
    "PDQN",
    "PPO",
    "PQN",
    "QRDQN",
    "SAC",
    "SACV",
    "TD3",
    "TQC",
    "Evaluation",
    "Exponential",
    "JaxEnv",
    "Linear",
    "Piecewise",
    "Policy",
    "Refused",
    "Run",
    "RunFailed",
    "evaluate",
    "export_onnx",
    "load",
    "make",
    "play",
    "plot_returns",
    "record",
    "resume",
    "train",
]

# Names are imported at first use, so that `--help` and worker processes never wait for JAX.
# Any that is not listed here is an algorithm.
_HOMES = {
    "envs.opening": ("make",),
    "errors": ("Refused", "RunFailed"),
    "policy.export": ("export_onnx",),
    "policy.file": ("load",),
    "policy.policy": ("Policy",),
    "results.returns": ("plot_returns",),
    "schedules": ("Exponential", "Linear", "Piecewise"),
    "tasks.interface": ("JaxEnv",),
    "training.api": ("resume", "train"),
    "training.sitting": ("Run",),
    "training.evaluation": ("Evaluation", "evaluate"),
    "training.playing": ("play",),
    "training.recording": ("record",),
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version(__name__)
    if name not in __all__:
        raise AttributeError(f"module 'rollick' has no attribute {name!r}")
    home = next((home for home, names in _HOMES.items() if name in names), "agents")
    return getattr(importlib.import_module(f"rollick.{home}"), name)


def __dir__() -> list[str]:
    return __all__


tasks.register()
