"""What every vector of sub-environments offers, and how its episodes are seeded."""

import typing
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rollick.envs.access import Access
from rollick.envs.vector.monitor import Step

# Seedings from here up give every environment the same seed.
SHARED = 2**40


class VecEnv(typing.Protocol):
    """Several environments, wherever they run. Each argument has an entry for each."""

    def reset(self, seedings: Sequence[int]) -> list[Step]: ...

    def step(self, actions: np.ndarray, orders: Sequence[int] | None = None) -> list[Any]:
        """Give a `Step` for each. With `orders`, one may reset instead, or idle and give None."""

    def replay(self, logs: Sequence[tuple[int | None, np.ndarray]]) -> list[Any]:
        """Reset with each log's seeding, if any, take its actions, and give any last `Step`."""

    def access(self, accesses: Sequence[Sequence[Access]]) -> list[list[object]]:
        """Carry out each environment's accesses in order, and give what they answer."""

    def masked(self) -> set[str]:
        """Name the agents that the environment has given a mask. A lone one's name is empty."""


@dataclass(frozen=True)
class EpisodePlan:
    """How the environments of one job are seeded, and when they stop."""

    seed: int
    num_envs: int
    # Each gets a new seed at its first reset after this many steps. That bounds the actions
    # that a resume must replay, and spares simulators whose seeded reset is slow.
    reseed_after: int = 1000
    episodes: int | None = None  # in all; an environment that has played its share goes idle
    cap: int | None = None  # on the length of an episode
    stall_steps: int | None = None  # and on a stretch of it with no reward

    @property
    def is_endless(self) -> bool:
        """Return True for training, which unlike an evaluation has no count of episodes."""
        return self.episodes is None

    def seed_for(self, index: int, seeding: int) -> int:
        # Below 2^31, which every simulator takes.
        number = seeding if seeding >= SHARED else index + seeding * self.num_envs
        sequence = np.random.SeedSequence([self.seed, number])
        return int(sequence.generate_state(1)[0] >> 1)

    def share(self, index: int) -> float:
        return np.inf if self.episodes is None else len(range(index, self.episodes, self.num_envs))
