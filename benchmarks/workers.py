"""PPO's steps per second with and without workers, where a step takes 2 ms of CPU."""

import tempfile
import time
from typing import Any

import gymnasium

import rollick


class Costly(gymnasium.Wrapper):
    def step(self, action: Any) -> Any:
        until = time.thread_time() + 0.002
        while time.thread_time() < until:
            pass
        return super().step(action)


def rate(workers: int, copies: int) -> float:
    with tempfile.TemporaryDirectory() as out:
        lines = rollick.train(
            "ppo",
            lambda: Costly(gymnasium.make("CartPole-v1")),
            steps=8192,
            rollout_steps=1024 // copies,
            log_every=2048,
            eval_every=0,
            workers=workers,
            num_envs=copies,
            out=out,
            quiet=True,
        ).metrics
    return (lines[-1]["step"] - lines[0]["step"]) / (lines[-1]["seconds"] - lines[0]["seconds"])


if __name__ == "__main__":
    print("| copies | no workers | 2 workers | ratio |\n|--:|--:|--:|--:|")
    for copies in (2, 8):
        alone, helped = rate(0, copies), rate(2, copies)
        print(f"| {copies} | {alone:.0f} | {helped:.0f} | {helped / alone:.2f}x |", flush=True)
