"""What a ring holds, and a draw from it."""

from typing import Any, NamedTuple

from jaxtyping import Array

from rollick.core import Frame
from rollick.replay.cadence import Debt
from rollick.replay.endings import Endings
from rollick.replay.priorities import Priorities


class Slots(NamedTuple):
    frame: Frame
    action: Array
    reward: Array
    terminated: Array
    age: Array  # steps since the episode began; -1 where the slot holds no step


class RingState(NamedTuple):
    slots: Slots  # [row, copy, ...]
    cursor: Array  # [copy] the row of the next step
    size: Array  # [copy] rows in use behind the cursor
    age: Array  # [copy] steps in the episode in progress
    score: Array  # [copy] and the sum of their rewards
    debt: Debt
    priorities: Priorities | None  # of the slots, numbered row by row
    endings: Endings | None = None
    outlives_goals: Any = None  # for hindsight: a step has been seen to reach its goal and go on


class Drawn(NamedTuple):
    row: Array
    copy: Array
    found: Array  # false where every draw missed; such a sample has no weight
