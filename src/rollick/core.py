"""The few types that everything shares.

This module does not import JAX, because worker processes need its records and nothing else. Its
arrays are NumPy's in an adapter and JAX's in the loop.
"""

import functools
import itertools
import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np

Array = Any
Seen = TypeVar("Seen")

# A team member's status in a frame: it is to act; a time limit has just removed it; or it has
# terminated, left earlier or yet to appear; or it is another's turn.
PLAYING, CUT, GONE, WAITING = range(4)
# Where a team's info, or a JAX team's observation, keeps each member's status.
STATUS = "<status>"
# By PettingZoo's custom, the parts of what a game's player observes.
SEEN, MASK = "observation", "action_mask"
# Where an info says how long its step took.
DURATION = "duration"
# Where a team's observation keeps the global state, beside the members' own.
STATE = "<state>"
# An order to an environment: take the action, or take no step. A number from 0 up to SEEDS is an
# order to start an episode instead, from a seed that is the same for all given that number.
ACT, IDLE, SEEDS = -1, -2, 2**24


class Frame(NamedTuple):
    """A frame is one observation of any space as plain arrays, in the form that replay stores."""

    numbers: Array | None  # float32 [..., number]
    categories: Array | None  # int32 [..., category], each counted from 0
    images: tuple[Array, ...]  # [..., height, width, channel], in their own units
    mask: Array | None  # bool [..., option], true where a move is legal
    status: Array | None = None  # int32 [..., member], in a team
    lists: tuple[Array, ...] = ()  # float32 [..., row, column], as a `ListSpec` describes
    # With an `Actuator`, float32 [..., 1 + column]: 1 and the action that led here, or else zeros.
    action: Array | None = None
    base: Array | None = None  # float32 [..., column], what a base controller would do here


class Observation(NamedTuple):
    """A network sees recent frames joined, with numbers normalised and categories one-hot."""

    vector: Array | None
    images: tuple[Array, ...]
    mask: Array | None
    status: Array | None = None
    memory: Any = None  # a `RecurrentState`, if the torso remembers
    lists: tuple[Array, ...] = ()


class Timestep(NamedTuple):
    """A timestep is every environment's answer to one action, after any automatic reset."""

    next_frame: Frame  # the true result of the action, even at an episode's end
    reward: Array  # [env], or for a team [env, member]
    terminated: Array
    truncated: Array
    valid: Array  # false where the environment took no real step
    finished: Array  # true where a whole episode ended, as opposed to one life
    first: Array  # true where the agent starts afresh, at `first_frame`
    first_frame: Frame
    cost: Array | None = None  # [env, cost], of each that has a limit
    duration: Array | None = None  # [env] if steps differ in how long they take

    @staticmethod
    def blank(frame: Frame, spec: "Spec") -> "Timestep":
        """Create a timestep of the right shape, in which nothing happens."""
        reward, no = np.zeros(spec.rewards, np.float32), np.zeros(spec.num_envs, bool)
        cost = np.zeros((spec.num_envs, spec.costs), np.float32) if spec.costs else None
        duration = np.zeros(spec.num_envs, np.float32) if spec.durations else None
        return Timestep(frame, reward, no, no, no, no, no, frame, cost, duration)


class Transition(NamedTuple, Generic[Seen]):
    """A transition is one step of experience, with stacked frames or with observations."""

    observation: Seen
    action: Array
    reward: Array
    next_observation: Seen
    terminated: Array
    truncated: Array
    valid: Array
    extras: Any  # what the agent asked to keep, such as a log-probability
    memory: Any = None  # beside frames: the `RecurrentState` of each of the two observations
    cost: Array | None = None  # these two are as in a `Batch`
    multiplier: Array | None = None
    duration: Array | None = None
    tags: Array | None = None  # [env, tag] that an extension keeps with the step

    @property
    def tags_by_step(self) -> "Tags":
        assert self.tags is not None
        return Tags(self.tags[..., None, :], self.valid[..., None])

    def scaled(self, factor: Array) -> "Transition[Seen]":
        return self._replace(reward=factor * self.reward)


class Ending(NamedTuple):
    """An ending is the rest of an episode, worth reward + discount * value(observation)."""

    reward: Array
    discount: Array
    observation: Observation


class Tags(NamedTuple):
    """These are the tags of each step whose reward a sample sums."""

    values: Array  # [batch, step, tag]
    discounts: Array  # [batch, step] by which its reward counts, or 0 if it does not


class Batch(NamedTuple):
    """A batch is a sample of replay. Its target is reward + discount * value(next_observation)."""

    observation: Observation
    action: Array
    reward: Array
    discount: Array  # gamma to the steps or the time taken, or 0 after a termination
    next_observation: Observation
    weight: Array
    ending: Ending | None = None  # if replay keeps whole episodes
    cost: Array | None = None  # [batch, cost] with limits: summed as rewards are, and as large
    multiplier: Array | None = None  # [cost] the reward that a unit of each is worth
    next_action: Array | None = None  # if asked for; the same action at an episode's end
    slot: Array | None = None  # where replay holds each step, which tells one from another
    tags: Tags | None = None

    @property
    def tags_by_step(self) -> Tags:
        assert self.tags is not None
        return self.tags

    def scaled(self, factor: Array) -> "Batch":
        ending = self.ending and self.ending._replace(reward=factor * self.ending.reward)
        return self._replace(reward=factor * self.reward, ending=ending)


class Episode(NamedTuple):
    """This records a finished episode, in the environment's own reward units."""

    score: float
    length: int
    metrics: dict[str, float]


@dataclass(frozen=True)
class Continuous:
    """The agent sees these actions as `size` numbers, each in [-1, 1]."""

    size: int

    @property
    def columns(self) -> int:
        """Return the length of one action."""
        return self.size

    @property
    def outputs(self) -> int:
        """Return a network's outputs for an action: one for each column, or for each option."""
        return self.size


@dataclass(frozen=True)
class Pointing:
    """This choice's first options are the rows of a list. Later options are ordinary ones."""

    choice: int
    source: int  # among a frame's lists
    rows: int


@dataclass(frozen=True)
class Choices:
    """The agent sees these actions as one index from 0 for each of `sizes`."""

    sizes: tuple[int, ...]
    ordered: tuple[bool, ...] | None = None  # which are quantities, whose neighbours are alike
    pointing: Pointing | None = None

    @property
    def size(self) -> int:
        """Return the number of options, over all the choices."""
        return sum(self.sizes)

    @property
    def columns(self) -> int:
        return len(self.sizes)

    @property
    def widths(self) -> tuple[int, ...]:
        """Count each choice's outputs: one for each option, or a quantity's centre and spread."""
        ordered = self.ordered or (False,) * len(self.sizes)
        return tuple(2 if x else size for size, x in zip(self.sizes, ordered, strict=True))

    @property
    def outputs(self) -> int:
        return sum(self.widths)


@dataclass(frozen=True)
class MixedActions:
    """These actions have numbers and choices side by side, in one row of floats."""

    parts: tuple[Continuous | Choices, ...]

    @property
    def size(self) -> int:
        return sum(part.size for part in self.parts)

    @property
    def columns(self) -> int:
        return sum(part.columns for part in self.parts)

    @property
    def outputs(self) -> int:
        return sum(part.outputs for part in self.parts)

    @functools.cached_property
    def starts(self) -> tuple[tuple[int, int], ...]:
        """Return where each part begins in an action, and in a mask or a network's outputs."""
        columns = itertools.accumulate((part.columns for part in self.parts[:-1]), initial=0)
        options = itertools.accumulate((part.size for part in self.parts[:-1]), initial=0)
        return tuple(zip(columns, options, strict=True))


@dataclass(frozen=True)
class Parameterised:
    """This action is a score for each choice, of which the best is taken, then each parameter."""

    sizes: tuple[int, ...]  # how many parameters each choice has

    @property
    def size(self) -> int:
        return len(self.sizes)

    @property
    def columns(self) -> int:
        return len(self.sizes) + sum(self.sizes)

    @property
    def outputs(self) -> int:
        return self.columns


Actions = Continuous | Choices | MixedActions | Parameterised


@dataclass(frozen=True)
class View:
    """A view is a part of a team's `Observation`."""

    runs: tuple[tuple[int, int], ...]  # of the vector, each from a start to a stop
    images: tuple[int, ...]
    lists: tuple[int, ...] | None = None

    @property
    def width(self) -> int:
        return sum(stop - start for start, stop in self.runs)


def side_of(name: str) -> str:
    """By PettingZoo's custom, hunter_0 and hunter_1 are on the side hunter."""
    return re.sub(r"[ _-]?\d+$", "", name) or "agent"


@dataclass(frozen=True)
class Member:
    name: str
    index: int
    view: View
    actions: Continuous | Choices
    column: int  # where it begins in the team's action
    option: int  # and in the team's mask

    @property
    def side(self) -> str:
        return side_of(self.name)


@dataclass(frozen=True)
class Team:
    members: tuple[Member, ...]
    state: View  # the global state if there is one, or else every member's observation


@dataclass(frozen=True)
class ImageSpec:
    shape: tuple[int, int, int]  # height, width, channels
    brightest: float
    frames: int = 1  # that are stacked in those channels, oldest first


@dataclass(frozen=True)
class ListSpec:
    """A row is 1 and then an item's numbers, or all zeros where there is no item.

    A graph is its nodes and then its edges, whose rows end with the two nodes that they join.
    """

    rows: int
    width: int  # of an item's numbers
    is_edges: bool = False


@dataclass(frozen=True)
class Goals:
    """This says where a frame's numbers hold the goals, and how other goals would be rewarded."""

    achieved: tuple[int, int]
    desired: tuple[int, int]
    # From (achieved, new goal, old goal): the new reward, and whether each goal ends the episode.
    judge: Callable[[Array, Array, Array], tuple[Array, Array, Array]]
    prize: float  # the reward for being exactly at a goal
    knows_endings: bool  # if not, `judge` says that nothing ends


@dataclass(frozen=True)
class Spec:
    """A spec is all that an agent may know of its environment."""

    vector: int  # the length of `Observation.vector`
    pictures: tuple[ImageSpec, ...]
    actions: Actions
    num_envs: int
    team: Team | None = None
    goals: Goals | None = None
    owners: tuple[int, ...] | None = None  # the member that each observed number is of, or -1
    costs: int = 0  # that have limits
    lists: tuple[ListSpec, ...] = ()
    durations: bool = False  # each step says how long it took

    @property
    def pixels(self) -> int:
        """Count the entries of one observation's images, over every channel."""
        return sum(math.prod(picture.shape) for picture in self.pictures)

    @property
    def pointing(self) -> Pointing | None:
        first = self.actions.parts[0] if isinstance(self.actions, MixedActions) else self.actions
        return first.pointing if isinstance(first, Choices) else None

    @property
    def rewards(self) -> tuple[int, ...]:
        """Return the shape of one step's rewards."""
        return (self.num_envs, len(self.team.members)) if self.team else (self.num_envs,)

    def rewarded(self, stepped: Array, stack: Frame) -> Array:
        """Flag the rewards that count, which are those of whoever was there to take the step."""
        return stepped[:, None] & _present(stack) if self.team else stepped

    def observed(self, new: Array, stack: Frame) -> Array:
        """Flag the newest frame's numbers that count, leaving out those of an absent member."""
        if self.owners is None:
            return new
        owners = np.array(self.owners, int)
        return new[:, None] & (_present(stack)[:, owners] | (owners < 0))


def _present(stack: Frame) -> Array:
    assert stack.status is not None
    return stack.status[:, -1] == PLAYING


class Finished(NamedTuple):
    step: int  # of the run, when the episode ended
    episode: Episode
