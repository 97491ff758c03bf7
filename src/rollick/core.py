"""The few types that everything shares.

This module does not import JAX, because worker processes need its records and nothing else. Its
arrays are NumPy's in an adapter and JAX's in the loop.
"""

from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

Array = Any
Seen = TypeVar("Seen")


class Frame(NamedTuple):
    """One observation of any space as plain arrays, in the compact form that replay stores."""

    numbers: Array | None  # float32 [..., number]
    categories: Array | None  # int32 [..., category], each counted from 0
    images: tuple[Array, ...]  # [..., height, width, channel], in their own units
    mask: Array | None  # bool [..., option], true where a move is legal


class Observation(NamedTuple):
    """What a network sees: recent frames joined, numbers normalised, categories one-hot."""

    vector: Array | None
    images: tuple[Array, ...]
    mask: Array | None


class Timestep(NamedTuple):
    """What every copy of an environment answers to one action. Auto-reset is already settled."""

    next_frame: Frame  # the true result of the action, even at an episode's end
    reward: Array
    terminated: Array
    truncated: Array
    valid: Array  # false where the copy took no real step
    finished: Array  # true where a whole episode ended, as opposed to one life
    first: Array  # true where the agent starts afresh, at `first_frame`
    first_frame: Frame


class Transition(NamedTuple, Generic[Seen]):
    """One step of experience, with stacked frames or, once perceived, with observations."""

    observation: Seen
    action: Array
    reward: Array
    next_observation: Seen
    terminated: Array
    truncated: Array
    valid: Array
    extras: Any  # what the agent asked to keep, such as a log-probability


class Batch(NamedTuple):
    """A sample of replay. Its target is always reward + discount * value(next_observation)."""

    observation: Observation
    action: Array
    reward: Array
    discount: Array  # gamma to the number of steps taken, or 0 after a termination
    next_observation: Observation
    weight: Array


class Episode(NamedTuple):
    """A finished episode, in the environment's own reward units."""

    score: float
    length: int
    metrics: dict[str, float]


@dataclass(frozen=True)
class Continuous:
    """Actions as an agent sees them: `size` numbers, each in [-1, 1]."""

    size: int


@dataclass(frozen=True)
class Choices:
    """Actions as an agent sees them: one index from 0 for each of `sizes`."""

    sizes: tuple[int, ...]

    @property
    def size(self) -> int:
        """The number of options, over all the choices."""
        return sum(self.sizes)


@dataclass(frozen=True)
class Picture:
    shape: tuple[int, int, int]  # height, width, channels
    brightest: float


@dataclass(frozen=True)
class Spec:
    """All that an agent may know of its environment."""

    vector: int  # the length of `Observation.vector`
    pictures: tuple[Picture, ...]
    actions: Continuous | Choices
    copies: int
