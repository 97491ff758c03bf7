"""Tasks that each defeat a fixed recipe in one way, for auto.py."""

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import DelayObservation, TransformObservation

import rollick


def showing_only(name: str, columns: list[int]) -> gymnasium.Env:
    space = spaces.Box(-np.inf, np.inf, (len(columns),))
    return TransformObservation(gymnasium.make(name), lambda seen: seen[columns], space)


def blind_cartpole() -> gymnasium.Env:
    return showing_only("CartPole-v1", [0, 2])


def blind_lander() -> gymnasium.Env:
    return showing_only("LunarLander-v3", [0, 1, 4, 6, 7])


def blind_reacher() -> gymnasium.Env:
    return showing_only("Reacher-v5", [0, 1, 2, 3, 4, 5, 8, 9])


def late_hopper() -> gymnasium.Env:
    return DelayObservation(gymnasium.make("Hopper-v5"), 2)


def memory_chain() -> gymnasium.Env:
    return rollick.make("gymnax/MemoryChain-bsuite", memory_length=10)


def repeat_first() -> gymnasium.Env:
    from popgym.envs import RepeatFirstEasy

    return RepeatFirstEasy()


def discounting_chain() -> gymnasium.Env:
    """The larger reward is the latest one, 100 steps after the choice."""
    return rollick.make("gymnax/DiscountingChain-bsuite", mapping_seed=4)


class DeepSea(gymnasium.Wrapper):
    """gymnax shuffles the actions only of its noisy version, so each cell's are swapped here."""

    def __init__(self, size: int = 20) -> None:
        super().__init__(rollick.make("gymnax/DeepSea-bsuite", size=size))
        self.swapped = np.random.default_rng(0).integers(0, 2, size * size)

    def reset(self, **options: object) -> tuple:
        observation, info = self.env.reset(**options)
        self.cell = np.argmax(observation)
        return observation, info

    def step(self, action: int) -> tuple:
        observation, *rest = self.env.step(int(action) ^ self.swapped[self.cell])
        self.cell = np.argmax(observation)
        return observation, *rest


class PaidLate(gymnasium.Wrapper):
    """Rewards are held back, and paid together every so many steps and at an episode's end."""

    def __init__(self, name: str, every: int = 10**9) -> None:
        super().__init__(gymnasium.make(name))
        self.every = every

    def reset(self, **options: object) -> tuple:
        self.owed, self.age = 0.0, 0
        return self.env.reset(**options)

    def step(self, action: object) -> tuple:
        observation, reward, terminated, truncated, _ = self.env.step(action)
        self.owed, self.age = self.owed + float(reward), self.age + 1
        paid = self.owed if terminated or truncated or self.age % self.every == 0 else 0.0
        self.owed -= paid
        return observation, paid, terminated, truncated, {}
