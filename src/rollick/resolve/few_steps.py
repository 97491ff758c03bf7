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
from rollick.resolve.costs import (
    UPDATE_OVERHEAD,
    USEFUL,
    Recipe,
    Resources,
    forward_flops,
    image_flops,
)
from rollick.resolve.survey import LARGEST_RETURN, Survey

FEW = 100_000  # steps
UNASKED_SECONDS = 600  # of one core, for all the updates of a run with no --minutes
EFFICIENCY = 0.55  # of updates this small, beside bare matrix products
# A run wants this many updates in all. With more, values of choices were seen to do worse.
UPDATES, UPDATES_PER_STEP = {"sac": 120_000, "dqn": 80_000}, (2, 32)
FEWEST_UPDATES = 4  # a step, that --minutes must have time for. With fewer, time is what is scarce.
BATCH = 128
SMALL, WIDE, DEEP = (64, 64), (128, 128), (128, 128, 128)  # hidden layers
MIDDLE = (96, 96)
ATOMS = 51
SMALL_TASK, LARGEST_MODELLED = 8, 64  # observed numbers
# Steps that only a small network should fit, and steps that are enough for a deep one.
VERY_FEW, ENOUGH_FOR_DEPTH = 5000, 30_000
WARM_UP = 100, 1000  # steps, where no survey was played
# Evaluations that would take more seconds than this get a share of the budget's steps instead.
PATIENCE, EVALUATING = 120, 0.25
USUAL_EPISODES, MOST_EVALUATIONS = 10, 10


class Layers(NamedTuple):
    values: tuple[int, ...]  # of the critics, or of DQN's network
    model: tuple[int, ...] = ()  # for no model


def adapt(
    algorithm: str, found: Survey, budget: Resources, usual: Recipe, draft: Draft
) -> tuple[str, Recipe] | None:
    """Give an algorithm and a recipe that learn many times from each step, if steps are scarce."""
    steps = min(budget.steps, USEFUL * budget.seconds / budget.step_seconds)
    if algorithm not in ("sac", "dqn") or found.seats or steps > FEW:
        return None
    affordable = _count_seconds_for_updates(found, budget, steps)
    wanted = float(np.clip(UPDATES[algorithm] / steps, *UPDATES_PER_STEP))
    enough = min(round(wanted), FEWEST_UPDATES)
    for layers in _list_layers(found, steps, _can_model(algorithm, found, draft)):
        update = _estimate_update_seconds(algorithm, found, layers)
        if (ratio := round(min(wanted, affordable / update))) >= enough:
            break
    if ratio < (enough if found.is_timed else 1):
        return None
    settings = {
        "num_envs": 1,
        "updates_per_step": ratio,
        "learning_starts": found.probe.steps or int(np.clip(steps / 10, *WARM_UP)),
        "batch_size": BATCH,
        "hidden": layers.values,
        "learning_rate": "linear 2e-3 1e-4" if layers.values == SMALL else "linear 1.2e-3 1e-4",
        "n_step": 3 if _gains_by_long_returns(algorithm, found) and not layers.model else 1,
        "tau": 0.01 if layers.values == DEEP else 0.02,
        "weight_decay": 0.05,
        # Too few steps could not fill a long horizon with values.
        "gamma": recipes.gamma_for(min(recipes.horizon(found), max(steps / 20, 10))),
    }
    reason = f"steps are scarce, so it makes {ratio} updates for each"
    if layers.model:
        settings |= _for_model(layers.model)
        reason += ", partly on steps that a learned model imagines"
    if algorithm == "sac":
        settings |= _for_sac(found, layers)
    else:
        settings |= _for_dqn(layers)
        if found.allows_atoms and layers.model == MIDDLE and "c51" in found.algorithms:
            algorithm = "c51"
            settings |= {"support": (-LARGEST_RETURN, LARGEST_RETURN)}
    if not found.is_timed:
        settings |= {} if found.info.num_envs else _plan_evaluations(found, steps)
        if minutes := round(steps * ratio * update / 60):
            reason += f", which takes a core about {minutes} min (--minutes bounds that)"
    return algorithm, Recipe(usual.settings | settings, steps, [*usual.reasons, reason])


def _for_sac(found: Survey, layers: Layers) -> dict[str, object]:
    settings: dict[str, object] = {
        "hidden": layers.values[:2],
        "layer_norm": True,
        "critic_hidden": layers.values,
        "actor_every": 3,
        "temperature": 0.01,
    }
    if found.allows_atoms and isinstance(found.spec.actions, Continuous):
        settings["atoms"] = ATOMS
    if layers.model != MIDDLE:
        return settings
    if recipes.ends_soon(found):
        # A model is least sure of the edge of a fall, which is what such a task is about.
        return settings | {"model_share": 0.5, "model_horizon": 5, "weight_decay": 0.01}
    # Long rollouts try a whole new gait, where short ones only refine the one in replay.
    return settings | {"hidden": SMALL, "model_horizon": 40, "weight_decay": 0.01}


def _for_dqn(layers: Layers) -> dict[str, object]:
    if not layers.model:
        return {"epsilon": "linear 0.5 0.02 40%"}
    # Imagined steps try the other actions, so that few real ones need to.
    if layers.model == SMALL:
        return {"epsilon": "linear 0.3 0.01 30%", "dueling": True, "gap_increase": 0.8}
    # With long rollouts and one-step returns, a lander seldom risked the ground.
    return {
        "epsilon": "linear 0.3 0.02 50%",
        "dueling": True,
        "tau": 0.01,
        "adam_epsilon": 1e-8,
        "weight_decay": 0.02,
        "max_grad_norm": None,
        "n_step": 3,
        "model_share": 0.5,
        "model_horizon": 10,
    }


def _for_model(hidden: tuple[int, ...]) -> dict[str, object]:
    settings = {
        "model_share": 0.8,
        "model_horizon": 25,
        "model_hidden": hidden,
        "model_learning_rate": "linear 5e-3 4e-4",
    }
    return settings if hidden == SMALL else settings | {"activation": "silu"}


def _gains_by_long_returns(algorithm: str, found: Survey) -> bool:
    """Where random play soon falls, long returns were seen to teach a body to stand still."""
    fails_late = found.probe.ends_early and not recipes.ends_soon(found)
    return (algorithm == "dqn" or fails_late) and not found.has_goals


def _can_model(algorithm: str, found: Survey, draft: Draft) -> bool:
    """Return True for a few numbers and plain actions, unless a model is ruled out."""
    spec = found.spec
    if draft.asked.get("model_share") == 0:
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


def _list_layers(found: Survey, steps: float, can_model: bool) -> list[Layers]:
    """List the sizes of network to try, the most preferred first."""
    is_tiny = 0 < found.spec.vector <= SMALL_TASK and steps <= VERY_FEW
    own = [DEEP, WIDE, SMALL] if steps >= ENOUGH_FOR_DEPTH else [WIDE, SMALL]
    values, model = ([SMALL], SMALL) if is_tiny else (own, MIDDLE)
    return [Layers(each, x) for x in ([model, ()] if can_model else [()]) for each in values]


def _count_seconds_for_updates(found: Survey, budget: Resources, steps: float) -> float:
    """Count the seconds that the updates of one step may take."""
    if not found.is_timed:
        return UNASKED_SECONDS / steps
    # Updates go on while a step is being taken, so they have at least as long as it does.
    return max(USEFUL * budget.seconds / steps - budget.step_seconds, budget.step_seconds)


def _estimate_update_seconds(algorithm: str, found: Survey, layers: Layers) -> float:
    def flops_of(hidden: tuple[int, ...]) -> float:
        return forward_flops(found, hidden[0], len(hidden)) if hidden else 0

    forward, torso = flops_of(layers.values), image_flops(found)
    flops = 12 * forward + 4 * torso if algorithm == "sac" else 6 * (forward + torso)
    # Each of the model's networks makes three passes to train, and one to imagine.
    passes = 4 * (MEMBERS + 1) * BATCHES / PERIOD
    flops += passes * flops_of(layers.model)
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
