"""The presets that `learning.py` measures, each named ALGORITHM:ENV and then any variant."""

import os
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Row:
    bar: float | None = None  # the mean return that it is held to
    episodes: int = 100
    settings: dict[str, Any] = field(default_factory=dict)
    env_args: dict[str, Any] = field(default_factory=dict)
    metrics: tuple[str, ...] = ()  # shown in brackets after the return
    metrics_function: Callable[[Any], dict[str, Any]] | str | None = None


def on_target(env: Any) -> dict[str, bool]:
    """Who ends within twice the target's radius, which is mpe2's own mark for reaching it."""
    agents = env.world.agents
    near = [np.linalg.norm(x.state.p_pos - x.goal_a.state.p_pos) < 0.16 for x in agents]
    return {"allies": any(near[1:]), "adversary": bool(near[0])}


EXAMPLES = os.path.relpath(Path(__file__).parents[1] / "examples")
DISTRICT = f"{EXAMPLES}/district.py"
UNEVALUATED = {"eval_every": 0}
TEAMS = "maddpg", "mappo", "ippo"
PARAMETERISED = "paddpg", "pdqn", "mpdqn", "ppo"

ROWS = {
    **{f"{x}:CartPole-v1": Row(475) for x in ("ppo", "dqn", "c51", "qrdqn", "iqn", "fqf", "pqn")},
    **{f"{x}:Acrobot-v1": Row(-90) for x in ("ppo", "dqn")},
    **{f"{x}:Pendulum-v1": Row(-180) for x in ("sac", "sacv", "tqc", "td3", "ddpg")},
    "ppo:Pendulum-v1": Row(-220),
    **{f"{x}:MountainCarContinuous-v0": Row(90) for x in ("sac", "ddpg")},
    "ppo:LunarLander-v3": Row(200),
    **{f"{x}:HalfCheetah-v5": Row(None, 10, UNEVALUATED) for x in ("sac", "tqc", "td3", "ppo")},
    "dqn:FrozenLake-v1": Row(0.6, 1000),
    "dqn:Taxi-v4": Row(7),
    "alphazero:pgx/tic_tac_toe": Row(0.8, 1000),
    "dqn:Blackjack-v1": Row(-0.08, 20_000),
    **{f"{x}:MinAtar/Breakout-v0": Row(10) for x in ("dqn", "c51", "fqf", "pqn")},
    "ddpg:Pendulum-v1 from pixels": Row(-400, 20, {"pixels": True}),
    **{f"{x}:mpe/simple_spread-v4": Row(-15, 100, UNEVALUATED) for x in TEAMS},
    **{
        f"{x}:mpe/simple_spread-v4 N=5": Row(-23.6, 100, UNEVALUATED, {"N": 5})
        for x in ("maddpg", "mappo")
    },
    **{
        f"{x}:mpe/simple_adversary-v3": Row(
            None, 200, UNEVALUATED, {}, ("allies", "adversary"), on_target
        )
        for x in ("maddpg", "mappo")
    },
    "maddpg:rollick/Tennis-v0": Row(0.5, 100, UNEVALUATED | {"stop_at": 1}),
    "ddpg:rollick/Tennis-v0 joint": Row(None, 100, UNEVALUATED | {"stop_at": 1, "joint": True}),
    "ppo:slimevolleygym:SlimeVolleyEnv": Row(-2, 20),
    "maddpg:citylearn.citylearn:CityLearnEnv": Row(
        episodes=1,
        settings={"reward_function": f"{DISTRICT}:reward"},
        env_args={"schema": "citylearn_challenge_2022_phase_1", "central_agent": False},
        metrics=("total", "cost"),
        metrics_function=f"{DISTRICT}:costs",
    ),
    # The mark for solved: 100 episodes in a row of all 20 arms.
    "ppo:rollick/Reacher-v0": Row(30, 100, UNEVALUATED | {"stop_at": 30, "window": 2000}),
    "ddpg:rollick/Reacher-v0": Row(None, 100, UNEVALUATED),
    **{
        f"{x}:rollick/Race-v0": Row(None, 100, UNEVALUATED, {}, ("lap", "lap_time"))
        for x in ("sac", "sacv")
    },
    f"ppo:{EXAMPLES}/blind.py:blind_cartpole": Row(475, 100, UNEVALUATED),
    f"ppo:{EXAMPLES}/blind.py:blind_cartpole without memory": Row(
        None, 100, UNEVALUATED | {"memory": None}
    ),
    "ppo:MiniGrid-MemoryS7-v0": Row(None, 200, UNEVALUATED, {}, ("success",)),
    "sac:FetchReach-v4": Row(None, 100, UNEVALUATED, {}, ("is_success",)),
    "erl:Pendulum-v1": Row(-180),
    "erl:MountainCarContinuous-v0": Row(90),
    "erl:Swimmer-v5": Row(250, 10, {"eval_episodes": 2, "eval_every": 55_000}),
    "erl:HalfCheetah-v5": Row(4000, 10, {"stop_at": 4300, "window": 5, "eval_every": 30_000}),
    **{
        f"{x}:rollick/{task}-v0": Row(None, 1000, UNEVALUATED, {}, metrics)
        for task, metrics in [
            ("Platform", ()),
            ("Goal", ("goal",)),
            ("ScoreGoal", ("goal", "steps_per_goal")),
        ]
        for x in PARAMETERISED
    },
}
