"""What a ring holds, and a draw from it."""

from typing import NamedTuple

from jaxtyping import Array

from rollick.buffers.endings import Endings
from rollick.buffers.priorities import Priorities
from rollick.buffers.update_schedule import UpdateScheduleState
from rollick.core import Frame


class Slots(NamedTuple):
    frame: Frame
    action: Array
    reward: Array
    terminated: Array
    age: Array  # steps since the episode began; -1 where the slot holds no step
    cost: Array | None = None
    duration: Array | None = None
    tags: Array | None = None


class ReplayState(NamedTuple):
    slots: Slots  # [row, env, ...]
    cursor: Array  # [env] the row of the next step
    size: Array  # [env] rows in use behind the cursor
    age: Array  # [env] steps in the episode in progress
    score: Array  # [env] and the sum of their rewards
    schedule: UpdateScheduleState
    priorities: Priorities | None  # of the slots, numbered row by row
    endings: Endings | None = None
    outlives_goals: Array | None = None  # for hindsight: a step has reached its goal and gone on


class Drawn(NamedTuple):
    row: Array
    env: Array
    found: Array  # false where every draw missed; such a sample has no weight
