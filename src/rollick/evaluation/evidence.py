"""This module tells episodes that are evidence of their own from replays of earlier ones.

A task that replays one history gives the same episode at every reset. Thirty of those are one
sample, however small their spread, so every interval counts them once.
"""

import itertools
from collections.abc import Hashable, Iterator, Sequence

import jax
import numpy as np
import xxhash

from rollick.envs.vector.monitor import Step

OPENING = 32  # steps of each episode that are recorded one by one
# A shorter episode of a task with chance in it can come up twice by luck, as a coin's side does.
LONG_EPISODE = 10

# Hashes of an episode's start, then of each early action and its result in turn, then of its end.
# The player's entries are at the odd places, and the environment's at the even ones.
Transcript = tuple[int, ...]


def fingerprint(value: object) -> int:
    """Hash the numbers in a frame, an action or any nesting of arrays."""
    digest = xxhash.xxh3_64()
    for leaf in jax.tree.leaves(value):
        digest.update(np.asarray(leaf).tobytes())
    return digest.intdigest()


class Transcriber:
    """A transcriber keeps the transcript of the episode that one environment is playing."""

    def __init__(self, first: Step) -> None:
        self.entries = [fingerprint(first.current)]

    def add(self, action: object, step: Step) -> Transcript | None:
        """Return the whole transcript if this step ends the episode."""
        if step.valid and len(self.entries) <= 2 * OPENING:
            result = step.next_frame, step.reward, step.episode is None
            self.entries += [fingerprint(action), fingerprint(result)]
        whole = None
        if episode := step.episode:
            whole = (
                *self.entries,
                0,
                fingerprint((step.next_frame, episode.score, episode.length)),
            )
        if step.first_frame:
            self.entries = [fingerprint(step.first_frame)]
        return whole


def first_difference(one: Transcript, other: Transcript) -> int | None:
    """Return the place at which two transcripts part, or None if they are the same."""
    for place, (own, theirs) in enumerate(itertools.zip_longest(one, other)):
        if own != theirs:
            return place
    return None


def environment_differs(one: Transcript, other: Transcript) -> bool:
    """Return True if the environment answered the same actions in two ways."""
    place = first_difference(one, other)
    return place is not None and place % 2 == 0


def _branches(transcripts: Sequence[Transcript]) -> Iterator[int]:
    """Yield the places after the start at which episodes part. Sorting puts like ones together."""
    for one, other in itertools.pairwise(sorted(set(transcripts))):
        if place := first_difference(one, other):
            yield place


def sample_labels(*players: Sequence[Transcript]) -> np.ndarray:
    """Label the episodes that each of these players played, so that replays share a label.

    A player that draws its own actions varies even on one history, so its episodes tell nothing of
    the environment's variety where another's can.
    """
    branches = [set(_branches(transcripts)) for transcripts in players]
    has_chance = any(place % 2 == 0 for places in branches for place in places)
    witnesses = [
        transcripts
        for transcripts, places in zip(players, branches, strict=True)
        if all(place % 2 == 0 for place in places)
    ]
    # A steady player may also have avoided the chance that the others met.
    if not witnesses or (has_chance and all(len(set(each)) == 1 for each in witnesses)):
        witnesses = list(players)
    labels: dict[Hashable, int] = {}
    numbers = []
    for episode, together in enumerate(zip(*witnesses, strict=True)):
        may_be_luck = has_chance and max(map(len, together)) < 2 * LONG_EPISODE + 3
        numbers.append(labels.setdefault(episode if may_be_luck else together, len(labels)))
    return np.array(numbers)
