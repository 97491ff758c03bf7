"""A loop over `rollick.Learner` beside `train`, and how soon it acts in the background mode.

python benchmarks own_loop latency [--seconds 20] [--hertz 100 1000]
python benchmarks own_loop learning [--cases CartPole-v1 ...] [--seeds 0 1 2] [--ways ...]

Rates are steps for each second of CPU time, from the first line of the log that has an update.
"""

import argparse
import tempfile
import time
from pathlib import Path

import gymnasium
import numpy as np

import rollick

# Each task with its algorithm, whose preset gives the settings and the budget.
CASES = {"CartPole-v1": "ppo", "Pendulum-v1": "sac", "LunarLander-v3": "ppo"}
# The other ways are the settings of `train`.
WAYS = {"Learner": None, "train-one-env": {"twin": False, "num_envs": 1}, "train-default": {}}
COMMON = {"quiet": True, "eval_every": 0}


def run_learner(task: str, out: str, **settings: object) -> None:
    env = gymnasium.make(task, disable_env_checker=True)
    spaces, algorithm = (env.observation_space, env.action_space), CASES[task]
    with rollick.Learner(*spaces, algorithm, preset=task, out=out, **settings) as learner:
        observation, _ = env.reset(seed=settings["seed"])
        while not learner.is_over:
            observation, reward, terminated, truncated, _ = env.step(learner.act(observation))
            learner.observe(observation, reward, terminated, truncated)
            if terminated or truncated:
                observation, _ = env.reset()


def measure_learning(task: str, way: str, seed: int) -> tuple[int, float, float]:
    """Return the steps, the rate, and the mean return of the run's policy over 100 episodes."""
    laps = []

    def note(line: dict[str, float]) -> None:
        if line["updates"]:
            laps.append((line["step"], time.process_time()))

    with tempfile.TemporaryDirectory() as out:
        settings = COMMON | {"seed": seed, "callback": note, "out": out}
        if (own := WAYS[way]) is None:
            run_learner(task, **settings)
        else:
            rollick.train(CASES[task], task, **settings | own)
        score = rollick.evaluate(rollick.load(out), task, episodes=100, seed=1000).mean_return
    steps, seconds = np.subtract(laps[-1], laps[0])
    return int(laps[-1][0]), steps / seconds, score


def measure_latency(hertz: float, seconds: float) -> tuple[np.ndarray, float]:
    """Return the milliseconds of each `act` of a loop at this rate, and the updates a second."""
    env, lines, waits = gymnasium.make("Pendulum-v1"), [], []
    settings = {"hidden": (256, 256), "batch_size": 256, "learning_starts": 50, "log_every": 500}
    with (
        tempfile.TemporaryDirectory() as out,
        rollick.Learner(
            *(env.observation_space, env.action_space, "sac"),
            **settings | COMMON,
            steps=10**6,
            out=Path(out),
            background=True,
            callback=lines.append,
        ) as learner,
    ):
        observation, began = env.reset(seed=0)[0], time.perf_counter()
        for tick in range(int(hertz * seconds)):
            time.sleep(max(began + tick / hertz - time.perf_counter(), 0))
            started = time.perf_counter()
            action = learner.act(observation)
            waits.append(time.perf_counter() - started)
            observation, reward, terminated, truncated, _ = env.step(action)
            learner.observe(observation, reward, terminated, truncated)
            if terminated or truncated:
                observation, _ = env.reset()
    return 1000 * np.array(waits), lines[-1]["updates"] * hertz / lines[-1]["step"]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=["latency", "learning"])
    parser.add_argument("--seconds", type=float, default=20)
    parser.add_argument("--hertz", type=float, nargs="+", default=[100, 1000])
    parser.add_argument("--cases", nargs="+", default=list(CASES), choices=CASES)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--ways", nargs="+", default=list(WAYS), choices=WAYS)
    given = parser.parse_args()
    if given.what == "latency":
        print("| calls a second | updates a second | median ms | 99% ms | most ms | within 1 ms |")
        print("|--:|--:|--:|--:|--:|--:|")
        for hertz in given.hertz:
            waits, updates = measure_latency(hertz, given.seconds)
            figures = " | ".join(f"{x:.2f}" for x in np.percentile(waits, [50, 99, 100]))
            print(f"| {hertz:g} | {updates:.0f} | {figures} | {np.mean(waits < 1):.2%} |")
    else:
        print("| task | way | steps | steps a CPU second | returns |\n|---|---|--:|--:|---|")
        for task in given.cases:
            for way in given.ways:
                results = [measure_learning(task, way, seed) for seed in given.seeds]
                steps, rates, scores = zip(*results, strict=True)
                returns = ", ".join(f"{x:.0f}" for x in scores)
                row = f"{task}, {CASES[task]} | {way} | {steps[0]:,} | {np.median(rates):,.0f}"
                print(f"| {row} | {returns} |", flush=True)
