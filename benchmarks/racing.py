"""Train one library until an evaluation reaches a score, then print the step and exit at once.

python benchmarks/racing.py rollick|auto|sb3|rltools RACE SEED
"""

import os
import sys
import tempfile
import time
from dataclasses import dataclass, replace
from typing import Any

from cases import prepare_for_rltools


@dataclass(frozen=True)
class Race:
    algorithm: str
    env: str
    score: float
    episodes: int  # in an evaluation
    every: tuple[int, int]  # steps between evaluations: rollick's, then a peer's
    zoo: dict[str, Any]  # RL Baselines3 Zoo's settings
    peers: tuple[str, ...] = ("sb3",)


CARTPOLE = {"n_envs": 8, "n_steps": 32, "batch_size": 256, "gae_lambda": 0.8, "gamma": 0.98}
CARTPOLE |= {"n_epochs": 20, "learning_rate": lambda x: 1e-3 * x, "clip_range": lambda x: 0.2 * x}
LANDER = {"n_envs": 16, "n_steps": 1024, "batch_size": 64, "gae_lambda": 0.98, "gamma": 0.999}
LANDER |= {"n_epochs": 4, "ent_coef": 0.01}

RACES = {
    "cartpole": Race("ppo", "CartPole-v1", 475, 10, (10_240, 2560), CARTPOLE | {"steps": 1e5}),
    "pendulum": Race(
        "sac", "Pendulum-v1", -200, 10, (1000, 500), {"learning_rate": 1e-3}, ("rltools", "sb3")
    ),
    "lander": Race("ppo", "LunarLander-v3", 200, 10, (32_768, 16_384), LANDER),
    "cheetah": Race("sac", "HalfCheetah-v5", 4000, 3, (8000, 4000), {"learning_starts": 10_000}),
}


def finish(step: int, uncounted: float = 0) -> None:
    print("reached", step, uncounted, flush=True)
    os._exit(0)


def run_auto(race: Race, seed: int) -> None:
    run_rollick(replace(race, algorithm="auto"), seed)


def run_rollick(race: Race, seed: int) -> None:
    import rollick

    def judge(line: dict[str, Any]) -> None:
        if line.get("eval/return", race.score - 1) >= race.score:
            scratch.cleanup()
            finish(line["step"])

    scratch = tempfile.TemporaryDirectory()
    watching = {"eval_every": race.every[0], "eval_episodes": race.episodes, "callback": judge}
    rollick.train(race.algorithm, race.env, seed=seed, out=scratch.name, quiet=True, **watching)


def run_sb3(race: Race, seed: int) -> None:
    """The time that its evaluations take is not counted against it."""
    import stable_baselines3
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.evaluation import evaluate_policy

    settings, uncounted = dict(race.zoo), 0.0
    steps, env = settings.pop("steps", 1e6), make_vec_env(race.env, settings.pop("n_envs", 1), seed)
    model = getattr(stable_baselines3, race.algorithm.upper())(
        "MlpPolicy", env, seed=seed, **settings
    )
    judges = make_vec_env(race.env, race.episodes, seed + 1000)

    def judge(*_: Any) -> bool:
        nonlocal uncounted
        if model.num_timesteps % race.every[1] == 0:
            started = time.monotonic()
            score = evaluate_policy(model, judges, race.episodes)[0]
            uncounted += time.monotonic() - started
            if score >= race.score:
                finish(model.num_timesteps, uncounted)
        return True

    model.learn(int(steps), judge)


def run_rltools(race: Race, seed: int) -> None:
    """Its default settings were made for Pendulum. Its evaluations are not counted either."""
    make = prepare_for_rltools(race.env)
    import numpy as np
    import rltools

    def play(episode: int) -> float:
        observation, total, is_over = judge.reset(seed=seed + 1000 + episode)[0], 0.0, False
        while not is_over:
            observation, reward, *ends, _ = judge.step(np.float32(state.action(observation)))
            total, is_over = total + float(reward), any(ends)
        return total

    state = rltools.SAC(make, enable_evaluation=False, force_blas=True).State(seed)
    judge, step, uncounted = make(), 0, 0.0
    while not state.step():
        if (step := step + 1) % race.every[1] == 0:
            started = time.monotonic()
            score = np.mean([play(episode) for episode in range(race.episodes)])
            uncounted += time.monotonic() - started
            if score >= race.score:
                finish(step, uncounted)


if __name__ == "__main__":
    run = {"rollick": run_rollick, "auto": run_auto, "sb3": run_sb3, "rltools": run_rltools}
    run[sys.argv[1]](RACES[sys.argv[2]], int(sys.argv[3]))
