"""What a budget has room for: the costs of steps, networks and replay.

Costs are counted in floating-point operations, Python's too, so that they hold on any machine.
"""

import math
from typing import NamedTuple, TypeVar

import numpy as np

from rollick.resolve.survey import Survey

USEFUL = 0.8  # of the time, which compiling and evaluating leave
EFFICIENCY = 0.4  # of an update, beside bare matrix products
UPDATE_OVERHEAD, STEP_OVERHEAD = 3e6, 1e6
PIXEL_FLOPS = 650  # in a forward pass, for each number of an image
OPENING, LONGEST_OPENING = 0.03, 30  # of the time, and in seconds
REPLAY_BYTES = 2**31

Number = TypeVar("Number", int, float)


class Resources(NamedTuple):
    seconds: float  # either of these two may be infinite
    steps: float
    step_seconds: float


class Recipe(NamedTuple):
    settings: dict[str, object]
    steps: float  # that the budget is expected to have room for
    reasons: list[str]

    def number(self, setting: str) -> float:
        value = self.settings[setting]
        assert isinstance(value, int | float)
        return value


def with_replay(found: Survey, budget: Resources, flops: float, times: int, least: float) -> Recipe:
    """Size replay so that updates get about this many `times` as long as the environment."""
    update = flops + UPDATE_OVERHEAD
    step = budget.step_seconds * found.flops + STEP_OVERHEAD
    ratio = power_of_two(times * step * EFFICIENCY / update, least, 2)
    if budget.seconds == math.inf:
        # Steps are what is scarce then, and not time.
        ratio = max(ratio, 0.5)
    steps = count_affordable_steps(found, budget, ratio * update)
    frame = 4 * found.spec.vector + found.spec.pixels
    frame += sum(4 * x.rows * (x.width + 3) for x in found.spec.lists)
    size = min(power_of_two(4 * steps, 2**16, 2**20), REPLAY_BYTES // frame)
    settings: dict[str, object] = {
        "num_envs": choose_num_envs(found, budget, 8 if steps > 50_000 else 2),
        "updates_per_step": ratio,
        "buffer_size": size,
        "learning_starts": int(np.clip(round(steps / 50, -2), 100, 10_000)),
        "n_step": 3 if ratio < 1 and not found.has_goals else 1,
    }
    return Recipe(settings, steps, [])


def count_updates(recipe: Recipe) -> float:
    return recipe.steps * recipe.number("updates_per_step")


def image_flops(found: Survey) -> float:
    """Count the operations in the torso's forward pass through images and lists."""
    return PIXEL_FLOPS * found.spec.pixels + _list_flops(found)


def choose_item_size(found: Survey) -> int:
    """Lists meet only after pooling, so several need more features to be related by."""
    lists = found.spec.lists
    is_one = sum(not each.is_edges for each in lists) == 1
    return 32 if is_one and max(each.width for each in lists) <= 8 else 64


def _list_flops(found: Survey) -> float:
    size, lists = choose_item_size(found), found.spec.lists
    return sum(2 * x.rows * size * (x.width + (12 if x.is_edges else 3) * size) for x in lists)


def forward_flops(found: Survey, width: int, layers: int, members: int = 1) -> float:
    ends = (found.spec.vector + found.spec.actions.outputs) / members
    return 2 * width * (ends + (layers - 1) * width)


def count_affordable_steps(found: Survey, budget: Resources, flops: float) -> float:
    """Count the steps that the budget has room for, if each is learned from at this cost."""
    overhead = 0 if found.is_compiled else STEP_OVERHEAD
    seconds = budget.step_seconds + (overhead + flops / EFFICIENCY) / found.flops
    return min(budget.steps, USEFUL * budget.seconds / seconds)


def choose_num_envs(found: Survey, budget: Resources, wanted: int) -> int:
    if found.info.num_envs or found.is_compiled:
        return found.info.num_envs or wanted
    # A simulator whose steps are slow is often large too, and gains nothing from a batch.
    most = wanted if found.step_seconds < 3e-3 else min(wanted, max(found.cores, 2), 8)
    return power_of_two(
        min(OPENING * budget.seconds, LONGEST_OPENING) / found.open_seconds, 1, most
    )


def power_of_two(number: float, least: Number, most: Number) -> Number:
    """Round a size that comes from a timing, so that like runs get the same one."""
    return type(least)(np.clip(2.0 ** round(math.log2(max(number, 1e-9))), least, most))
