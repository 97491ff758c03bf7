"""Presets, each scored by its last policy on fresh episodes. Give it one idle core."""

from typing import Any

from scoring import EXAMPLES, FRESH, Case, Figures, main, mean_return, on_target

import rollick

DISTRICT, BLIND = EXAMPLES / "district.py", f"{EXAMPLES / 'blind.py'}:blind_cartpole"
PRICING = f"{EXAMPLES / 'pricing.py'}:make_env"
UNEVALUATED: dict[str, Any] = {"eval_every": 0}
HUNDRED = mean_return(100)


def task(
    name: str,
    env: str,
    published: dict[str, str],
    bar: str = "",
    measure: Any = HUNDRED,
    **given: Any,
) -> dict[str, Case]:
    """A case for each algorithm in `published`, which has its public score or else nothing."""
    return {
        f"{name}-{algorithm}": Case(algorithm, env, given, bar, measure, False, published=score)
        for algorithm, score in published.items()
    }


def each(*algorithms: str, **published: str) -> dict[str, str]:
    return dict.fromkeys(algorithms, "") | published


def successes(policy: rollick.Policy, case: Case) -> Figures:
    """In MiniGrid, only success pays."""
    returns = rollick.evaluate(policy, case.env, 200, seed=FRESH).returns
    return {"success": sum(x > 0 for x in returns) / len(returns)}


PARTS = {
    "classic": {
        **task(
            "CartPole",
            "CartPole-v1",
            each("c51", "iqn", "fqf", "pqn", ppo="500 (100k)", dqn="500 (50k)", qrdqn="500 (50k)"),
            ">= 475",
        ),
        **task("Acrobot", "Acrobot-v1", each(ppo="-73.5 (1M)", dqn="-76.6 (100k)"), ">= -90"),
        **task("FrozenLake", "FrozenLake-v1", each("dqn"), ">= 0.6", mean_return(1000)),
        **task("Taxi", "Taxi-v4", each("dqn"), ">= 7"),
        **task("Blackjack", "Blackjack-v1", each("dqn"), ">= -0.08", mean_return(20_000)),
        **task("LunarLander", "LunarLander-v3", each(ppo="242 (1M)"), ">= 200"),
        **task(
            "Pendulum",
            "Pendulum-v1",
            each("sacv", "tqc", sac="-157 (20k)", td3="-152 (20k)", ddpg="-152 (20k)"),
            ">= -180",
        ),
        **task("Pendulum", "Pendulum-v1", each(ppo="-172 (100k)"), ">= -220"),
        **task(
            "MountainCar",
            "MountainCarContinuous-v0",
            each(sac="94.7 (50k)", ddpg="93.5 (300k)"),
            ">= 90",
        ),
        **task("tic-tac-toe", "pgx/tic_tac_toe", each("alphazero"), ">= 0.8", mean_return(1000)),
        **task("pricing", PRICING, each("bandit"), ">= 6.05", mean_return(100_000)),
    },
    "cheetah": task(
        "HalfCheetah",
        "HalfCheetah-v5",
        each(sac="9,535 (1M)", tqc="12,090 (1M)", td3="9,656 (1M)", ppo="5,819 (1M)"),
        measure=mean_return(10),
        **UNEVALUATED,
    ),
    "pixels": {
        **task("MinAtar", "MinAtar/Breakout-v0", each("c51", dqn="about 9 (1M)"), ">= 10"),
        **task("pixels", "Pendulum-v1", each("ddpg"), ">= -400", mean_return(20), pixels=True),
    },
    "memory": {
        **task("blind", BLIND, each("ppo"), ">= 475", **UNEVALUATED),
        **task("blind-forgetful", BLIND, each("ppo"), memory=None, **UNEVALUATED),
        **task("MemoryS7", "MiniGrid-MemoryS7-v0", each("ppo"), measure=successes, **UNEVALUATED),
        **task(
            "FetchReach",
            "FetchReach-v4",
            each("sac"),
            measure=mean_return(100, "is_success"),
            **UNEVALUATED,
        ),
    },
    "outside": {
        # The mark for solved: 100 episodes in a row of all 20 arms.
        **task(
            "Reacher",
            "rollick/Reacher-v0",
            each("ppo"),
            ">= 30",
            stop_at=30,
            window=2000,
            **UNEVALUATED,
        ),
        **task(
            "Race",
            "rollick/Race-v0",
            each("sac", "sacv"),
            measure=mean_return(100, "lap", "lap_time"),
            **UNEVALUATED,
        ),
    },
    "teams": {
        **task(
            "spread",
            "mpe/simple_spread-v4",
            each("maddpg", "mappo", "ippo"),
            ">= -15",
            **UNEVALUATED,
        ),
        **task(
            "deception",
            "mpe/simple_adversary-v3",
            each("mappo"),
            measure=mean_return(200, "allies", "adversary", metrics_function=on_target),
            **UNEVALUATED,
        ),
        **task("Tennis", "rollick/Tennis-v0", each(maddpg="2.5"), ">= 0.5", **UNEVALUATED),
        **task(
            "CityLearn",
            "citylearn.citylearn:CityLearnEnv",
            each("maddpg"),
            measure=mean_return(1, "cost", "total", metrics_function=f"{DISTRICT}:costs"),
            reward_function=f"{DISTRICT}:reward",
            env_args={"schema": "citylearn_challenge_2022_phase_1", "central_agent": False},
        ),
    },
    "parameters": {
        **task(
            "Platform",
            "rollick/Platform-v0",
            each("ppo", paddpg="0.28", pdqn="0.96", mpdqn="0.99"),
            measure=mean_return(1000),
            **UNEVALUATED,
        ),
        **task(
            "Goal",
            "rollick/Goal-v0",
            each("ppo", paddpg="0.01", pdqn="0.70", mpdqn="0.79"),
            measure=mean_return(1000, "goal"),
            **UNEVALUATED,
        ),
        **task(
            "ScoreGoal",
            "rollick/ScoreGoal-v0",
            each("ppo", paddpg="0.88; 95", mpdqn="0.91; 99"),
            measure=mean_return(1000, "goal", "steps_per_goal"),
            **UNEVALUATED,
        ),
    },
    "evolution": {
        **task("Pendulum", "Pendulum-v1", each("erl"), ">= -180"),
        **task(
            "Swimmer",
            "Swimmer-v5",
            each(erl="350 (1M)", ars="355 (2M)"),
            ">= 250",
            mean_return(10),
            eval_episodes=2,
            eval_every=55_000,
        ),
    },
}
CASES = {name: case._replace(part=part) for part in PARTS for name, case in PARTS[part].items()}

if __name__ == "__main__":
    main("learning", CASES, __doc__)
