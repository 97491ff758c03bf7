"""Stable-Baselines3's SAC or DQN, with its defaults, on one task of few_steps.py.

python benchmarks/few_steps_peer.py ENV SEED STEPS FIRST_SCORED_SEED

The last line is a JSON object, with the mean return of a few episodes at each tenth of the steps.
"""

import json
import sys
from typing import Any

import gymnasium
import stable_baselines3 as sb3
import torch
from stable_baselines3.common.callbacks import ConvertCallback

POINTS, EPISODES = 10, 10


def make(name: str) -> gymnasium.Env:
    name = f"shimmy:{name}" if name.startswith("dm_control/") else name
    return gymnasium.wrappers.FlattenObservation(gymnasium.make(name))


def mean_return(model: Any, env: gymnasium.Env, first_seed: int) -> float:
    total = 0.0
    for episode in range(EPISODES):
        observation, is_over = env.reset(seed=first_seed + episode)[0], False
        while not is_over:
            action = model.predict(observation, deterministic=True)[0][()]
            observation, reward, *ends, _ = env.step(action)
            total, is_over = total + float(reward), any(ends)
    return total / EPISODES


def main(name: str, seed: int, steps: int, first_seed: int) -> dict[str, Any]:
    torch.set_num_threads(1)
    env, curve = make(name), []
    algorithm = sb3.SAC if isinstance(env.action_space, gymnasium.spaces.Box) else sb3.DQN
    model = algorithm("MlpPolicy", make(name), seed=seed)

    def evaluate(*_: Any) -> bool:
        if model.num_timesteps % (steps // POINTS) == 0:
            curve.append((model.num_timesteps, round(mean_return(model, env, first_seed), 1)))
        return True

    model.learn(steps, callback=ConvertCallback(evaluate))
    return {"chose": algorithm.__name__, "curve": curve}


if __name__ == "__main__":
    print(json.dumps(main(sys.argv[1], *map(int, sys.argv[2:]))))
