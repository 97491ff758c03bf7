"""The standard benchmarks, each with a published score to reach. Give it one idle core.

All of them, on three seeds, take some days. Name those that you want. The case in TORCS needs
the variable TORCS to name a build with the SCR patch.
"""

import os
from typing import Any

from scoring import Case, main, mean_return, on_target

SLIME, SPREAD = "slimevolleygym:SlimeVolleyEnv", "mpe/simple_spread-v4"
SEEN_TRACKS = (
    "road/g-track-1,road/g-track-3,road/e-track-2,road/e-track-4,road/aalborg,road/alpine-2,"
    "road/street-1,road/wheel-1,road/corkscrew,oval/michigan"
)
NEW_TRACKS = "road/g-track-2,road/e-track-3,road/forza"
# Each body's aim, and then FlashSAC's mean after a million steps of its v4 task.
BODIES = {
    "HalfCheetah": (13_000, 14_465),
    "Hopper": (3700, 4064),
    "Walker2d": (6000, 7346),
    "Ant": (7000, 7590),
    "Humanoid": (9000, 12_606),
}


def case(algorithm: str, env: str, score: float, episodes: int = 20, **settings: Any) -> Case:
    return Case(algorithm, env, settings, f">= {score:g}", mean_return(episodes))


def until(algorithm: str, env: str, score: float, margin: float, **settings: Any) -> Case:
    """It stops this far past the score, since fresh episodes may fall short of those that did."""
    return case(algorithm, env, score, stop_at=score + margin, window=20, **settings)


def goals(algorithm: str, env: str, bar: str = "", **settings: Any) -> Case:
    return Case(algorithm, env, settings, bar, mean_return(1000, "goal"))


def deception(**env_args: Any) -> Case:
    return Case(
        "maddpg",
        "mpe/simple_adversary-v3",
        {"eval_every": 0, "env_args": env_args},
        "allies >= 0.8, adversary <= 0.5",
        mean_return(200, "allies", "adversary", metrics_function=on_target),
    )


# A best policy could hide a collapse on these, so the last is scored.
UNSTEADY = {
    "ScoreGoal-pdqn": goals("pdqn", "rollick/ScoreGoal-v0", ">= 0.88"),
    "Reacher-ddpg": case("ddpg", "rollick/Reacher-v0", 30, 100),
    "MountainCar-erl": case("erl", "MountainCarContinuous-v0", 90, 100),
    "Tennis-ddpg": case("ddpg", "rollick/Tennis-v0", 1, 100, joint=True),
}
CASES = {
    **{
        name: until(
            "auto", f"{name}-v5", score, score / 50, minutes=60 if name == "Humanoid" else 30
        )._replace(published=f"{published:,}")
        for name, (score, published) in BODIES.items()
    },
    "HalfCheetah-sac": case("sac", "HalfCheetah-v5", 9500, preset="HalfCheetah-long"),
    "HalfCheetah-tqc": case("tqc", "HalfCheetah-v5", 10_500, preset="HalfCheetah-long"),
    "HalfCheetah-erl": until("erl", "HalfCheetah-v5", 8000, 200, preset="HalfCheetah-long"),
    "Hopper-erl": until("erl", "Hopper-v5", 2200, 300),
    "Walker2d-erl": until("erl", "Walker2d-v5", 3000, 300),
    "Ant-erl": until("erl", "Ant-v5", 3500, 300),
    "Reacher-erl": case("erl", "Reacher-v5", -5, 100),
    "PongNoFrameskip-dqn": until("dqn", "PongNoFrameskip-v4", 18, 1),
    "Breakout-dqn": until("dqn", "ALE/Breakout-v5", 30, 5),
    "Breakout-c51": until("c51", "ALE/Breakout-v5", 30, 5),
    "Pong-pqn": until("pqn", "ALE/Pong-v5", 15, 1.5),
    "Pong-qrdqn": until("qrdqn", "ALE/Pong-v5", 15, 1.5),
    "PongNoFrameskip-qrdqn": until("qrdqn", "PongNoFrameskip-v4", 18, 1),
    "Breakout-fqf": until("fqf", "ALE/Breakout-v5", 30, 5),
    "MinAtar-fqf": case("fqf", "MinAtar/Breakout-v0", 15, 100),
    "MinAtar-pqn": case("pqn", "MinAtar/Breakout-v0", 25, 100),
    "TORCS-sacv": Case(
        "sacv",
        f"torcs:{os.environ.get('TORCS', 'torcs')}",
        {"env_args": {"tracks": SEEN_TRACKS}, "eval_episodes": 10},
        "lap >= 0.33",
        mean_return(
            3,
            "lap",
            "distance",
            env_args={"tracks": NEW_TRACKS},
            num_envs=1,
            max_episode_steps=3000,
        ),
    ),
    "slime-ppo": case("ppo", SLIME, 0.5, 200),
    "slime-ddpg": case("ddpg", SLIME, -1, 200),
    # It trains against itself, whose returns cannot pick a best policy.
    "slime-maddpg": Case(
        "maddpg",
        "rollick/SlimeDuel-v0",
        {"eval_every": 0},
        ">= -1",
        mean_return(200, env=SLIME),
        best=False,
        agent="agent_0",
    ),
    "spread-maddpg": case("maddpg", SPREAD, -20, 200, env_args={"N": 5}),
    "spread-mappo": case(
        "mappo",
        "rollick/Spread-v0",
        -20,
        200,
        env_args={"N": 5, "rows": True},
        tables=("landmarks", "others"),
    ),
    "deception": deception(),
    "deception-continuous": deception(continuous_actions=True),
    "Goal-original": goals("mpdqn", "rollick/Goal-v0", ">= 0.7", env_args={"original": True}),
    **{
        f"ScoreGoal-{bounding}": goals("paddpg", "rollick/ScoreGoal-v0", bounding=bounding)
        for bounding in ("invert", "squash", "zero")
    },
    **{name: each._replace(best=False) for name, each in UNSTEADY.items()},
}
HEADLINE = *BODIES, "Breakout-dqn", "Breakout-c51", "Breakout-fqf", "Pong-qrdqn"
HEADLINE += "PongNoFrameskip-dqn", "PongNoFrameskip-qrdqn"
CASES |= {name: CASES[name]._replace(part="headline") for name in HEADLINE}

if __name__ == "__main__":
    main("published", CASES, __doc__)
