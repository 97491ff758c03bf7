"""The algorithms, one to a file. A new one needs its file and a line in `ALGORITHMS`."""

from rollick.agents.alphazero import AlphaZero
from rollick.agents.ars import ARS
from rollick.agents.bandit import Bandit
from rollick.agents.base import Agent
from rollick.agents.bc import BC
from rollick.agents.c51 import C51
from rollick.agents.cql import CQL
from rollick.agents.ddpg import DDPG
from rollick.agents.dqn import DQN
from rollick.agents.erl import ERL
from rollick.agents.fqf import FQF
from rollick.agents.iql import IQL
from rollick.agents.iqn import IQN
from rollick.agents.maddpg import MADDPG
from rollick.agents.mappo import IPPO, MAPPO
from rollick.agents.paddpg import PADDPG
from rollick.agents.pdqn import MPDQN, PDQN
from rollick.agents.ppo import PPO
from rollick.agents.pqn import PQN
from rollick.agents.qrdqn import QRDQN
from rollick.agents.rebrac import ReBRAC
from rollick.agents.sac import SAC
from rollick.agents.sacv import SACV
from rollick.agents.td3 import TD3
from rollick.agents.tqc import TQC

ALGORITHMS: dict[str, type[Agent]] = {
    "dqn": DQN,
    "c51": C51,
    "qrdqn": QRDQN,
    "iqn": IQN,
    "fqf": FQF,
    "pqn": PQN,
    "ddpg": DDPG,
    "td3": TD3,
    "sac": SAC,
    "sacv": SACV,
    "tqc": TQC,
    "ppo": PPO,
    "maddpg": MADDPG,
    "mappo": MAPPO,
    "ippo": IPPO,
    "paddpg": PADDPG,
    "pdqn": PDQN,
    "mpdqn": MPDQN,
    "erl": ERL,
    "ars": ARS,
    "alphazero": AlphaZero,
    "bc": BC,
    "iql": IQL,
    "rebrac": ReBRAC,
    "cql": CQL,
    "bandit": Bandit,
}


def parent_of(kind: type[Agent]) -> str | None:
    """Name the algorithm that this class is, or else the nearest that it is a subclass of."""
    names = {each: name for name, each in ALGORITHMS.items()}
    return next((names[base] for base in kind.__mro__ if base in names), None)
