"""The speed cases. Every library gets the same networks, batch, updates and environment."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Case:
    algorithm: str
    env: str
    copies: int
    hidden: tuple[int, ...]
    batch_size: int
    warm_up: int  # steps before the clock starts: past the first updates and all compiling
    lap: int  # steps between readings of the clock, a whole number of update cycles
    settings: dict[str, Any] = field(default_factory=dict)
    has_twin: bool = False
    peers: tuple[str, ...] = ("sb3", "sbx")
    flops: float | None = None  # in one step's matrix products, where those are the limit


def prepare_for_rltools(env: str) -> Callable[[], Any]:
    """Give a maker of the environment as RLtools takes it. Call this before importing that."""
    for name in ("OPENBLAS_CORETYPE", "OPENBLAS_L2_SIZE"):
        os.environ.pop(name, None)  # They halve its speed.
    import gymnasium

    return lambda: gymnasium.wrappers.RescaleAction(gymnasium.make(env), -1, 1)


CHEETAH = {"learning_starts": 300, "updates_per_step": 1, "buffer_size": 1_000_000}

CASES = {
    "sac-cheetah": Case(
        "sac",
        "HalfCheetah-v5",
        1,
        (256, 256),
        256,
        400,
        100,
        CHEETAH | {"actor_every": 1},
        peers=("rltools", "sb3", "sbx"),
        flops=590e6,
    ),
    "td3-cheetah": Case(
        "td3",
        "HalfCheetah-v5",
        1,
        (256, 256),
        256,
        400,
        100,
        CHEETAH | {"actor_every": 2},
        flops=415e6,
    ),
    # RLtools' own settings, with its C++ Pendulum or with Gymnasium's.
    "sac-small": Case(
        "sac",
        "Pendulum-v1",
        1,
        (64, 64),
        100,
        2000,
        2000,
        {"learning_starts": 100, "updates_per_step": 1, "buffer_size": 1_000_000, "actor_every": 1},
        has_twin=True,
        peers=("rltools",),
    ),
    "ppo-small": Case(
        "ppo",
        "Pendulum-v1",
        4,
        (64, 64),
        256,
        102_400,
        102_400,
        {"rollout_steps": 1024, "epochs": 2, "activation": "relu", "max_grad_norm": None},
        has_twin=True,
        peers=("rltools",),
    ),
    "ppo-cartpole": Case(
        "ppo",
        "CartPole-v1",
        8,
        (64, 64),
        256,
        10_240,
        10_240,
        {"rollout_steps": 128, "epochs": 4},
        has_twin=True,
    ),
    "ppo-cheetah": Case(
        "ppo", "HalfCheetah-v5", 1, (64, 64), 64, 4096, 2048, {"rollout_steps": 2048, "epochs": 10}
    ),
    "dqn-cartpole": Case(
        "dqn",
        "CartPole-v1",
        1,
        (64, 64),
        64,
        2000,
        2000,
        {"learning_starts": 1000, "updates_per_step": 0.25, "buffer_size": 1_000_000},
        has_twin=True,
    ),
    "dqn-pong": Case(
        "dqn",
        "PongNoFrameskip-v4",
        1,
        (512,),
        32,
        400,
        40,
        {"learning_starts": 300, "updates_per_step": 0.25, "buffer_size": 50_000},
    ),
    # The paper's batch and cadence. AgileRL shares networks within a side, and has these depths.
    "maddpg-spread": Case(
        "maddpg",
        "mpe/simple_spread-v4",
        1,
        (64, 64, 64),
        1024,
        1500,
        500,
        {"learning_starts": 1024, "updates_per_step": 0.01, "buffer_size": 100_000}
        | {"critic_hidden": (64, 64), "share_actors": True, "share_critics": True},
        has_twin=True,
        peers=("agilerl",),
    ),
}
