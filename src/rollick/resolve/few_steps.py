"""Spending computation where steps are scarce. docs/few-steps.md has the rules.

These settings go on top of an ordinary recipe with replay. With a budget in steps alone they follow
from counts of floating-point operations, and never from a timing.
"""

import math

import numpy as np

from rollick.resolve import recipes
from rollick.resolve.recipes import EFFICIENCY, UPDATE_OVERHEAD, USEFUL, Recipe, Resources
from rollick.resolve.survey import Survey

FEW = 100_000  # steps
# For all the updates of a run with no --minutes. One core does this many in about five minutes.
ALLOWANCE, FLOPS_A_MINUTE = 2.4e13, 4.5e12
# A run wants this many updates a step over the root of its steps: 32 for 1,000, and 4 for 60,000.
REUSE, MOST_UPDATES = 1000, 32
FEWEST_UPDATES = 4  # a step, that --minutes must have time for. With fewer, time is what is scarce.
BATCH = 128
SMALL_TASK = 8  # observed numbers
WARM_UP = 100, 1000  # steps, where no survey was played
# Evaluations that would take longer than this get a share of the budget's steps instead.
PATIENCE, EVALUATING = 120, 0.25
USUAL_EPISODES, MOST_EVALUATIONS = 10, 10


def adapt(algorithm: str, found: Survey, budget: Resources, usual: Recipe) -> Recipe | None:
    """Adapt a recipe to learn many times from each step, or give None if steps are not scarce."""
    steps = min(budget.steps, USEFUL * budget.seconds / budget.step_seconds)
    if algorithm not in ("sac", "dqn") or found.seats or steps > FEW:
        return None
    spec, affordable = found.spec, _count_affordable_flops(found, budget, steps)
    wanted = min(REUSE / math.sqrt(steps), MOST_UPDATES)
    for width in (64,) if 0 < spec.vector <= SMALL_TASK and steps <= 5000 else (128, 64):
        update = _count_update_flops(algorithm, found, width)
        if affordable / update >= min(wanted, FEWEST_UPDATES):
            break
    ratio = round(min(wanted, affordable / update))
    if ratio < (min(round(wanted), FEWEST_UPDATES) if found.is_timed else 1):
        return None
    settings = {
        "num_envs": 1,
        "updates_per_step": ratio,
        "learning_starts": found.probe.steps or int(np.clip(steps / 10, *WARM_UP)),
        "batch_size": BATCH,
        "hidden": (width, width),
        "learning_rate": "linear 2e-3 3e-4" if width == 64 else "linear 1e-3 2e-4",
        "tau": 0.02,
        "weight_decay": 0.05,
        # Too few steps could not fill a long horizon with values.
        "gamma": recipes.gamma_for(min(recipes.horizon(found), max(steps / 20, 10))),
    }
    settings |= _for_sac(found, width) if algorithm == "sac" else _for_dqn(found)
    if not (found.is_timed or found.info.num_envs):
        settings |= _limit_evaluations(found, steps)
    reason = f"steps are scarce, so it makes {ratio} updates for each"
    if not found.is_timed and (minutes := round(steps * ratio * update / FLOPS_A_MINUTE)):
        reason += f", which takes a core about {minutes} min (--minutes bounds that)"
    reasons = [*usual.reasons, reason]
    return Recipe(usual.settings | settings, steps, reasons)


def _for_sac(found: Survey, width: int) -> dict[str, object]:
    return {
        "critic_hidden": (width, width),
        "actor_every": 3,
        "temperature": 0.01,
        "n_step": 3 if found.probe.ends_early and not found.has_goals else 1,
    }


def _for_dqn(found: Survey) -> dict[str, object]:
    return {"epsilon": "linear 0.5 0.02 40%", "n_step": 1 if found.has_goals else 3}


def _count_affordable_flops(found: Survey, budget: Resources, steps: float) -> float:
    """Count the operations that the updates of one step may take."""
    if not found.is_timed:
        return ALLOWANCE / steps
    # Updates go on while a step is being taken, so they have at least as long as it does.
    seconds = max(USEFUL * budget.seconds / steps - budget.step_seconds, budget.step_seconds)
    return seconds * found.flops * EFFICIENCY


def _count_update_flops(algorithm: str, found: Survey, width: int) -> float:
    forward, torso = recipes.forward_flops(found, width, 2), recipes.image_flops(found)
    passes = 12 * forward + 4 * torso if algorithm == "sac" else 5 * (forward + torso)
    return BATCH * passes + UPDATE_OVERHEAD


def _limit_evaluations(found: Survey, steps: float) -> dict[str, object]:
    """Spare a slow simulator. Evaluations are played on a copy, so they change no weight."""
    length = recipes.estimate_length(found)
    usual = USUAL_EPISODES * (np.clip(steps // 1000, 1, MOST_EVALUATIONS) + 1)
    if not found.probe.steps or usual * length * found.probe.step_seconds < PATIENCE:
        return {}
    episodes = EVALUATING * steps / length
    # One more evaluation scores the best policy afresh.
    evaluations = int(np.clip(episodes // 3 - 1, 1, MOST_EVALUATIONS))
    each = int(np.clip(episodes // (evaluations + (evaluations > 1)), 1, USUAL_EPISODES))
    return {"eval_every": math.ceil(steps / evaluations), "eval_episodes": each}
