"""The algorithms, one to a file. A new one needs its file and a line in `ALGORITHMS`."""

from rollick.agents.base import Agent
from rollick.agents.ddpg import DDPG
from rollick.agents.dqn import DQN
from rollick.agents.ppo import PPO
from rollick.agents.sac import SAC
from rollick.agents.td3 import TD3

ALGORITHMS: dict[str, type[Agent]] = {
    "dqn": DQN,
    "ddpg": DDPG,
    "td3": TD3,
    "sac": SAC,
    "ppo": PPO,
}
