"""Deep reinforcement learning: one command from environment to policy."""

import importlib
from typing import TYPE_CHECKING, Any

from rollick import sb3, tasks

if TYPE_CHECKING:
    from rollick.agents import (
        ARS,
        BC,
        C51,
        CQL,
        DDPG,
        DQN,
        ERL,
        FQF,
        IPPO,
        IQL,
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
        AlphaZero,
        Bandit,
        ReBRAC,
    )
    from rollick.analysis.comparison import Comparison
    from rollick.analysis.decisions import compare, explain
    from rollick.analysis.estimates import estimate
    from rollick.analysis.estimation import Estimate
    from rollick.analysis.explanation import Explanation
    from rollick.analysis.matches import Match, match
    from rollick.api import Run, resume, train
    from rollick.callbacks.public import Callback, LiveRun
    from rollick.envs.factory import make
    from rollick.errors import Refused, RunFailed
    from rollick.evaluation.evaluate import Evaluation, evaluate
    from rollick.evaluation.play import play
    from rollick.evaluation.record import record
    from rollick.learner import Learner
    from rollick.policy.export.files import export_c, export_onnx
    from rollick.policy.file import load
    from rollick.policy.policy import Policy
    from rollick.reports.returns import plot_returns
    from rollick.schedules import Exponential, Linear, Piecewise
    from rollick.tasks.interface import JaxEnv
    from rollick.tasks.teams import JaxTeam

__all__ = [
    "ARS",
    "BC",
    "C51",
    "CQL",
    "DDPG",
    "DQN",
    "ERL",
    "FQF",
    "IPPO",
    "IQL",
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
    "AlphaZero",
    "Bandit",
    "Callback",
    "Comparison",
    "Estimate",
    "Evaluation",
    "Explanation",
    "Exponential",
    "JaxEnv",
    "JaxTeam",
    "Learner",
    "Linear",
    "LiveRun",
    "Match",
    "Piecewise",
    "Policy",
    "ReBRAC",
    "Refused",
    "Run",
    "RunFailed",
    "compare",
    "estimate",
    "evaluate",
    "explain",
    "export_c",
    "export_onnx",
    "load",
    "make",
    "match",
    "play",
    "plot_returns",
    "record",
    "resume",
    "train",
]

# Names are imported at first use, so that `--help` and worker processes never wait for JAX.
# Any that is not listed here is an algorithm.
_HOMES = {
    "api": ("Run", "resume", "train"),
    "callbacks.public": ("Callback", "LiveRun"),
    "envs.factory": ("make",),
    "errors": ("Refused", "RunFailed"),
    "analysis.comparison": ("Comparison",),
    "analysis.estimation": ("Estimate",),
    "evaluation.evaluate": ("Evaluation", "evaluate"),
    "analysis.explanation": ("Explanation",),
    "evaluation.play": ("play",),
    "evaluation.record": ("record",),
    "analysis.decisions": ("compare", "explain"),
    "analysis.estimates": ("estimate",),
    "analysis.matches": ("Match", "match"),
    "policy.export.files": ("export_c", "export_onnx"),
    "learner": ("Learner",),
    "policy.file": ("load",),
    "policy.policy": ("Policy",),
    "reports.returns": ("plot_returns",),
    "schedules": ("Exponential", "Linear", "Piecewise"),
    "tasks.interface": ("JaxEnv",),
    "tasks.teams": ("JaxTeam",),
}


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version(__name__)
    if name not in __all__:
        raise AttributeError(f"module 'rollick' has no attribute {name!r}.{sb3.advice(name)}")
    home = next((home for home, names in _HOMES.items() if name in names), "agents")
    return getattr(importlib.import_module(f"rollick.{home}"), name)


def __dir__() -> list[str]:
    return __all__


tasks.register()
