"""What a policy would do at each row of a log, or in episodes that are simulated from one."""

from collections.abc import Iterator

import jax
import numpy as np
from jaxtyping import Array

from rollick.core import Frame
from rollick.policy.model import Contents, Model, PolicyState

BATCH = 4096  # always, so that a policy is compiled once


def actions_along(contents: Contents, frames: Frame, first: np.ndarray) -> np.ndarray:
    """Its greedy actions, in its own form. `first` flags the rows where an episode begins."""
    parts = []
    past = contents.act(None, jax.tree.map(lambda x: x[:1], frames), None, None)[1]
    for rows in _batches(len(first)):
        some = jax.tree.map(lambda x, rows=rows: x[rows], frames)
        if contents.model.remembers:
            past, actions = contents.compiled(_in_turn)(past, some, first[rows])
        else:
            actions = contents.act(None, some, None, None)[0]
        parts.append(np.array(actions))
    return np.concatenate(parts)[: len(first)]


def _batches(count: int) -> Iterator[np.ndarray]:
    return (np.arange(start, start + BATCH) % count for start in range(0, count, BATCH))


def _in_turn(
    model: Model, past: PolicyState | None, frames: Frame, first: Array
) -> tuple[PolicyState | None, Array]:
    def step(
        past: PolicyState | None, row: tuple[Frame, Array]
    ) -> tuple[PolicyState | None, Array]:
        frame, is_first = jax.tree.map(lambda x: x[None], row)
        action, past = model.act(past, frame, is_first, None)
        return past, action[0]

    return jax.lax.scan(step, past, (frames, first))


class Follower:
    """A policy in a batch of episodes, which begin together and end one by one."""

    def __init__(self, contents: Contents, size: int) -> None:
        self.contents, self.size = contents, size
        self.past: PolicyState | None = None

    def act(self, frames: Frame, episodes: np.ndarray) -> np.ndarray:
        """Return the greedy actions, in the policy's own form, for the episodes that still run."""
        # The places of the others are filled too, so that the policy is compiled once.
        places = np.zeros(self.size, int)
        places[episodes] = np.arange(len(episodes))
        frames = jax.tree.map(lambda x: x[places], frames)
        first = None if self.past is None else np.zeros(self.size, bool)
        actions, self.past = self.contents.act(self.past, frames, first, None)
        return np.asarray(actions)[episodes]
