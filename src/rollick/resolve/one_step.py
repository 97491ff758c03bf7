"""Settings for a task whose episodes are one step long, which a contextual bandit learns."""

import numpy as np

from rollick.datasets.dataset import Dataset
from rollick.resolve.costs import Recipe, Resources, forward_flops, with_replay
from rollick.resolve.survey import Survey

PASSES, FEWEST_UPDATES, MOST_UPDATES = 40, 6000, 40_000  # over a log, and in all
BATCH, LARGE_LOG = 128, 100_000  # steps, from which the batch is doubled
FORWARD_PASSES = 50  # of one network for each sample, which its ensembles and its search add up to
# Each of these gives one noisy reward, so a hundred would choose among policies by luck.
EVAL_EPISODES, QUICK_STEP = 2000, 1e-3  # seconds


def suits(found: Survey) -> bool:
    """Return True if every episode is one step, and the task needs nothing that a bandit lacks."""
    is_plain = not (found.seats or found.spec.pictures or found.spec.lists or found.has_goals)
    return found.probe.horizon == 1 and is_plain and "bandit" in found.algorithms


def bandit(found: Survey, budget: Resources) -> Recipe:
    flops = FORWARD_PASSES * BATCH * forward_flops(found, 64, 2)
    recipe = with_replay(found, budget, flops, 2, least=1 / 64)
    settings = recipe.settings | {
        "n_step": 1,
        "random_hold": None,
        "normalise_rewards": False,
        "learning_rate": "linear 1e-2 1e-4",
        "epsilon": "linear 0.5 0.2",
        "eval_episodes": EVAL_EPISODES if found.probe.step_seconds < QUICK_STEP else None,
    }
    if not found.is_timed:
        updates = np.clip(PASSES * budget.steps / BATCH, FEWEST_UPDATES, MOST_UPDATES)
        settings["updates_per_step"] = float(f"{min(updates / budget.steps, 8):.2g}")
    return Recipe({name: x for name, x in settings.items() if x is not None}, recipe.steps, [])


def size_for(log: Dataset) -> dict[str, object]:
    """Give a bandit enough updates for a log. Its own validation keeps more from doing harm."""
    batch_size = BATCH * (1 + (log.steps >= LARGE_LOG))
    updates = np.clip(round(PASSES * log.steps / batch_size, -3), FEWEST_UPDATES, MOST_UPDATES)
    return {"steps": int(updates), "batch_size": batch_size}
