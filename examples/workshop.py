"""A SimPy model that learns from inside its own processes, with no `step` or `reset`.

Jobs arrive at a workshop, and each joins the queue of one of three machines. The workshop's rule is
the shortest queue, which takes no account of how fast a machine is or how large the job.

    python examples/workshop.py
"""

import itertools
import random
from collections.abc import Callable, Iterator

import numpy as np
import simpy
from gymnasium import spaces

import rollick

SPEEDS = 1.0, 0.6, 0.15  # work a minute
ARRIVALS, SHIFT = 1.2, 240  # jobs a minute, and minutes


class Workshop:
    """`dispatch` gives a machine for what a job sees: its own size, and each queue's length."""

    def __init__(self, dispatch: Callable[[np.ndarray], int], seed: int) -> None:
        self.dispatch, self.random, self.clock = dispatch, random.Random(seed), simpy.Environment()
        self.machines = [simpy.Resource(self.clock) for _ in SPEEDS]
        self.arrived_at: dict[int, float] = {}  # of the jobs that are still here
        self.minutes_of_finished = 0.0
        self.clock.process(self.arrivals())

    def arrivals(self) -> Iterator[simpy.Event]:
        for number in itertools.count():
            yield self.clock.timeout(self.random.expovariate(ARRIVALS))
            self.clock.process(self.job(number, self.random.uniform(0.2, 1.8)))

    def job(self, number: int, size: float) -> Iterator[simpy.Event]:
        choice = self.dispatch(self.observe(size))
        self.arrived_at[number] = self.clock.now
        with self.machines[choice].request() as turn:
            yield turn
            yield self.clock.timeout(size / SPEEDS[choice])
        self.minutes_of_finished += self.clock.now - self.arrived_at.pop(number)

    def observe(self, size: float) -> np.ndarray:
        return np.float32([size, *(x.count + len(x.queue) for x in self.machines)])

    @property
    def minutes(self) -> float:
        """Add up the time that jobs have spent here so far."""
        return self.minutes_of_finished + sum(self.clock.now - x for x in self.arrived_at.values())


def shortest_queue(observation: np.ndarray) -> int:
    return int(np.argmin(observation[1:]))


def train_for_a_shift(learner: rollick.Learner, seed: int) -> None:
    """A decision's outcome is known at the next one: the minutes that jobs have spent since."""
    last: tuple[float, float] | None = None  # the time and the minutes at the last decision

    def report(observation: np.ndarray, is_last: bool) -> None:
        if last:
            cost, duration = shop.minutes - last[1], shop.clock.now - last[0]
            learner.observe(observation, -cost, truncated=is_last, duration=duration)

    def dispatch(observation: np.ndarray) -> int:
        nonlocal last
        report(observation, is_last=False)
        last = shop.clock.now, shop.minutes
        return learner.act(observation)

    shop = Workshop(dispatch, seed)
    shop.clock.run(until=SHIFT)
    report(shop.observe(size=1.0), is_last=True)


def train(steps: int = 200_000, **settings: object) -> rollick.Policy:
    observations, actions = spaces.Box(0, np.inf, (4,)), spaces.Discrete(len(SPEEDS))
    # Steps are cheap and noisy, which suits PPO.
    settings = {
        "steps": steps,
        "durations": True,
        "gamma": 0.9,  # for one minute, and not for one decision
        "learning_rate": "linear 1e-3 0",  # A falling rate averages the noise out.
        "normalise_observations": True,
    } | settings
    with rollick.Learner(observations, actions, "ppo", **settings) as learner:
        while not learner.is_over:
            train_for_a_shift(learner, seed=1000 + learner.steps)
    return learner.policy


def score(dispatch: Callable[[np.ndarray], int], shifts: int = 30) -> float:
    """Return the mean minutes that jobs spend here in a shift, on seeds that training never had."""
    shops = [Workshop(dispatch, seed) for seed in range(shifts)]
    for shop in shops:
        shop.clock.run(until=SHIFT)
    return float(np.mean([shop.minutes for shop in shops]))


if __name__ == "__main__":
    learned = score(train())
    print(f"Minutes a shift: {learned:,.0f} as learned, {score(shortest_queue):,.0f} by the rule.")
