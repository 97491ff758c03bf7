"""Spending computation where steps are scarce. docs/few-steps.md has the rules.

These settings go on top of an ordinary recipe with replay. With a budget in steps alone they follow
from counts of floating-point operations, and never from a timing.
"""

import math
from typing import NamedTuple

import numpy as np

from rollick.agents import ALGORITHMS
from rollick.config.layers import Draft
from rollick.core import Choices, Continuous
from rollick.loop.imagination import BATCHES, PERIOD
from rollick.networks.dynamics import MEMBERS
from rollick.resolve import combinations, recipes
from rollick.resolve.recipes import UPDATE_OVERHEAD, USEFUL, Recipe, Resources
from rollick.resolve.survey import Survey

FEW = 100_000  # steps
UNASKED_SECONDS = 600  # of one core, for all the updates of a run with no --minutes
EFFICIENCY = 0.55  # of updates this small, beside bare matrix products
# A run wants this many updates a step over the root of its steps: 20 for 5,000, and 6 for 50,000.
REUSE, MOST_UPDATES = 1400, 32
FEWEST_UPDATES = 4  # a step, that --minutes must have time for. With fewer, time is what is scarce.
BATCH = 128
SMALL, MIDDLE, WIDE = 64, 96, 128  # widths of network
SMALL_TASK, LARGEST_MODELLED = 8, 64  # observed numbers
VERY_FEW = 5000  # steps, which only a small network should fit
WARM_UP = 100, 1000  # steps, where no survey was played
# Evaluations that would take more seconds than this get a share of the budget's steps instead.
PATIENCE, EVALUATING = 120, 0.25
USUAL_EPISODES, MOST_EVALUATIONS = 10, 10


class Widths(NamedTuple):
    agent: int
    model: int = 0  # for no model


def adapt(
    algorithm: str, found: Survey, budget: Resources, usual: Recipe, draft: Draft | None = None
) -> Recipe | None:
    """Adapt a recipe to learn many times from each step, or give None if steps are not scarce."""
    steps = min(budget.steps, USEFUL * budget.seconds / budget.step_seconds)
    if algorithm not in ("sac", "dqn") or found.seats or steps > FEW:
        return None
    affordable = _count_seconds_for_updates(found, budget, steps)
    wanted = min(REUSE / math.sqrt(steps), MOST_UPDATES)
    enough = min(round(wanted), FEWEST_UPDATES)
    for widths in _list_widths(found, steps, _can_model(algorithm, found, draft)):
        update = _estimate_update_seconds(algorithm, found, widths)
        if (ratio := round(min(wanted, affordable / update))) >= enough:
            break
    if ratio < (enough if found.is_timed else 1):
        return None
    settings = {
        "num_envs": 1,
        "updates_per_step": ratio,
        "learning_starts": found.probe.steps or int(np.clip(steps / 10, *WARM_UP)),
        "batch_size": BATCH,
        "hidden": (widths.agent,) * 2,
        "learning_rate": "linear 2e-3 1e-4" if widths.agent == SMALL else "linear 1.2e-3 1e-4",
        "n_step": 3 if _gains_by_long_returns(algorithm, found) and not widths.model else 1,
        "tau": 0.02,
        "weight_decay": 0.05,
        # Too few steps could not fill a long horizon with values.
        "gamma": recipes.gamma_for(min(recipes.horizon(found), max(steps / 20, 10))),
    }
    reason = f"steps are scarce, so it makes {ratio} updates for each"
    if widths.model:
        settings |= _for_model(widths.model)
        reason += ", mostly on steps that a learned model imagines"
    settings |= _for_sac(widths) if algorithm == "sac" else _for_dqn(widths)
    if not found.is_timed:
        settings |= {} if found.info.num_envs else _plan_evaluations(found, steps)
        if minutes := round(steps * ratio * update / 60):
            reason += f", which takes a core about {minutes} min (--minutes bounds that)"
    return Recipe(usual.settings | settings, steps, [*usual.reasons, reason])


def _for_sac(widths: Widths) -> dict[str, object]:
    settings = {"critic_hidden": (widths.agent,) * 2, "actor_every": 3, "temperature": 0.01}
    if widths.model > SMALL:
        # Long rollouts try a whole new gait, where short ones only refine the one in replay.
        settings |= {"hidden": (SMALL, SMALL), "model_horizon": 40, "weight_decay": 0.01}
    return settings


def _for_dqn(widths: Widths) -> dict[str, object]:
    if not widths.model:
        return {"epsilon": "linear 0.5 0.02 40%"}
    # Imagined steps try the other actions, so that few real ones need to.
    if widths.model == SMALL:
        return {"epsilon": "linear 0.3 0.01 30%", "dueling": True, "gap_increase": 0.8}
    # Over a longer run with a quick target, a model's errors made one critic's values run away.
    return {
        "epsilon": "linear 0.3 0.05 50%",
        "dueling": True,
        "gap_increase": 0.5,
        "tau": 0.005,
        "learning_rate": "linear 1e-3 5e-5",
        "model_learning_rate": "linear 3e-3 3e-4",
    }


def _for_model(width: int) -> dict[str, object]:
    settings = {
        "model_share": 0.8,
        "model_horizon": 25,
        "model_hidden": (width, width),
        "model_learning_rate": "linear 5e-3 4e-4",
    }
    return settings if width == SMALL else settings | {"activation": "silu"}


def _gains_by_long_returns(algorithm: str, found: Survey) -> bool:
    return (algorithm == "dqn" or found.probe.ends_early) and not found.has_goals


def _can_model(algorithm: str, found: Survey, draft: Draft | None) -> bool:
    """Return True for a few numbers and plain actions, unless a model is ruled out."""
    spec = found.spec
    if draft is None or draft.asked.get("model_share") == 0:
        return False
    features = combinations.find_features(draft, found.info) | {*found.reading, "model_share"}
    # A Learner may be given a mask at any step.
    may_be_masked = found.is_masked or (combinations.OWN_LOOP in features and algorithm == "dqn")
    return (
        found.has_numbers
        and spec.vector <= LARGEST_MODELLED
        and isinstance(spec.actions, Continuous | Choices)
        and not (spec.pictures or spec.lists or may_be_masked or found.has_goals)
        and not any(combinations.find_conflicts(features, ALGORITHMS[algorithm]))
    )


def _list_widths(found: Survey, steps: float, can_model: bool) -> list[Widths]:
    """List the sizes of network to try, the most preferred first."""
    is_tiny = 0 < found.spec.vector <= SMALL_TASK and steps <= VERY_FEW
    agents, model = ([SMALL], SMALL) if is_tiny else ([WIDE, SMALL], MIDDLE)
    return [Widths(agent, x) for x in ([model, 0] if can_model else [0]) for agent in agents]


def _count_seconds_for_updates(found: Survey, budget: Resources, steps: float) -> float:
    """Count the seconds that the updates of one step may take."""
    if not found.is_timed:
        return UNASKED_SECONDS / steps
    # Updates go on while a step is being taken, so they have at least as long as it does.
    return max(USEFUL * budget.seconds / steps - budget.step_seconds, budget.step_seconds)


def _estimate_update_seconds(algorithm: str, found: Survey, widths: Widths) -> float:
    forward, torso = recipes.forward_flops(found, widths.agent, 2), recipes.image_flops(found)
    flops = 12 * forward + 4 * torso if algorithm == "sac" else 6 * (forward + torso)
    # Each of the model's networks makes three passes to train, and one to imagine.
    passes = 4 * (MEMBERS + 1) * BATCHES / PERIOD
    flops += passes * recipes.forward_flops(found, widths.model, 2)
    return (BATCH * flops + UPDATE_OVERHEAD) / (EFFICIENCY * found.flops)


def _plan_evaluations(found: Survey, steps: float) -> dict[str, object]:
    """Evaluate ten times, unless the simulator is slow. Evaluations change no weight."""
    if not found.probe.steps:
        return {}
    length = recipes.estimate_length(found)
    if USUAL_EPISODES * (MOST_EVALUATIONS + 1) * length * found.probe.step_seconds < PATIENCE:
        return {"eval_every": math.ceil(steps / MOST_EVALUATIONS)}
    episodes = EVALUATING * steps / length
    # One more evaluation scores the best policy afresh.
    evaluations = int(np.clip(episodes // 3 - 1, 1, MOST_EVALUATIONS))
    each = int(np.clip(episodes // (evaluations + (evaluations > 1)), 1, USUAL_EPISODES))
    return {"eval_every": math.ceil(steps / evaluations), "eval_episodes": each}
