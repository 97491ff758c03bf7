"""Putting the steps of interleaved episodes in an order that a buffer of one environment can take.

A buffer reads its rows as consecutive steps, for returns over several steps, stacked frames and
memory. So each episode's steps wait here until they make a long enough stretch. Where one stretch
follows another, the buffer cuts the earlier as a time limit would.
"""

import math
from typing import Generic, NamedTuple, TypeVar

from rollick.buffers.base import Buffer
from rollick.buffers.replay import ReplayBuffer
from rollick.buffers.rollout import RolloutBuffer

Row = TypeVar("Row")

# A stretch is this many times as long as what a sample reads, so that few samples meet a cut.
STRETCH = 16


class Staged(NamedTuple, Generic[Row]):
    row: Row
    cuts: bool  # the row before it is of another episode, which had not ended


class Staging(Generic[Row]):
    def __init__(self, buffer: Buffer, stored: int) -> None:
        """A rollout may have some steps `stored` already."""
        self.is_rollout = isinstance(buffer, RolloutBuffer)
        self.period, self.stretch = _count_period(buffer), _count_stretch(buffer)
        self.wanted = self.period - stored  # steps that the next delivery is to have
        self.waiting: dict[int, list[Row]] = {}  # by lane
        self.count = 0  # of the steps that are waiting or ordered
        self.ordered: list[Staged[Row]] = []
        # The lane whose episode the last ordered step leaves open. At first it is an earlier run's.
        self.open_lane: int | None = -1
        self.deliveries: list[list[Staged[Row]]] = []

    def add(self, lane: int, row: Row, is_last: bool) -> None:
        rows = self.waiting.setdefault(lane, [])
        rows.append(row)
        self.count += 1
        may_follow = self.open_lane in (lane, None) and self.stretch < math.inf
        if is_last or may_follow or len(rows) >= self.stretch:
            self._order(lane, is_last)
        if self.is_rollout and self.count == self.wanted:
            self.flush()
        elif len(self.ordered) >= self.wanted:
            self._deliver()

    def drop(self, lane: int) -> None:
        """Keep what an episode has given, although it will never end."""
        if lane in self.waiting:
            self._order(lane, False)

    def flush(self) -> None:
        """Deliver every step, however short its stretch."""
        for lane in sorted(self.waiting, key=lambda lane: lane != self.open_lane):
            self._order(lane, False)
        self._deliver()

    def _order(self, lane: int, is_last: bool) -> None:
        first, *rest = self.waiting.pop(lane)
        self.ordered.append(Staged(first, self.open_lane not in (lane, None)))
        self.ordered += (Staged(row, False) for row in rest)
        self.open_lane = None if is_last else lane

    def _deliver(self) -> None:
        if not self.ordered:
            return
        earlier = self.deliveries[-1] if self.deliveries else []
        if self.is_rollout and len(earlier) == len(self.ordered) == self.period:
            # A whole rollout that learning has not come to gives way to this fresher one.
            self.deliveries.pop()
        self.deliveries.append(self.ordered)
        self.count -= len(self.ordered)
        self.ordered, self.wanted = [], self.period


def _count_period(buffer: Buffer) -> int:
    """Count the steps from one round of updates to the next, which can be stored together."""
    if isinstance(buffer, RolloutBuffer):
        return buffer.length
    if isinstance(buffer, ReplayBuffer):
        schedule = buffer.schedule
        return max(schedule.every if schedule.unit == "steps" else 1, int(1 / schedule.ratio))
    return 1


def _count_stretch(buffer: Buffer) -> float:
    """Count the steps of an episode that are worth a cut. A rollout takes all that there are."""
    if not isinstance(buffer, ReplayBuffer) or buffer.whole_episodes:
        return math.inf
    if buffer.store_above is not None:
        return math.inf
    sequences = buffer.sequences
    remembered = sequences.steps + sequences.burn_in if sequences else 0
    return 1 + STRETCH * (buffer.n_step - 1 + buffer.frames - 1 + remembered)
