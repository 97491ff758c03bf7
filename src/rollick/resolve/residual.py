"""The settings of a run that learns a correction to a base controller. See docs/control.md.

They go on top of a preset or a recipe, whose aim is only a good policy at the end. Here the
episodes on the way count too, since they are played on a plant that was working already.
"""

import textwrap

from gymnasium import spaces

from rollick.config.layers import Draft, Layer, Origin
from rollick.resolve import combinations
from rollick.resolve.few_steps import FEWEST_UPDATES
from rollick.resolve.problem import Problem
from rollick.resolve.recipes import gamma_for
from rollick.spaces import structure

FRAMES, MOST_NUMBERS = 4, 64  # of a plant's past, and of an observation that is taken for a plant's
MOST_UPDATES = 10  # a step
SHORTEST_HORIZON, HORIZON_SHARE = 10, 0.1  # in steps, and of an episode
# The actor waits for this many steps, or this share of a smaller budget.
WAIT, WAIT_SHARE = 400, 0.15
# Its rate then takes this many steps to rise, whatever the budget, so a short run stays cautious.
RISE, FULL_RATE, LATEST_PEAK = 500, 1e-3, 0.7
NOT_IMAGINED = "limit", "durations", "memory", "network", "hindsight", "prioritised"


def stay_near_base(draft: Draft, problem: Problem) -> Layer | None:
    """Explore gently about the base, whatever the algorithm's preset or recipe would do."""
    settings = draft.settings
    if not settings.env.base:
        return None
    values: dict[str, object] = {"log_std": -1.6, "temperature": 0.01}
    if problem.inspected.allowance.is_capped:
        # One or two episodes would choose a policy by luck, so all go to the final comparison.
        values["eval_every"] = settings.run.steps
    if draft.given_to_auto is None:
        return Layer(Origin.CHOICE, values)

    reasons = []
    if _is_plant(draft, problem) and "memory" not in draft.asked:
        values |= {"frame_stack": FRAMES, "activation": "silu"}
        reasons.append("it sees recent observations and actions, in which delays show")
    updates = draft.chosen.get("updates_per_step")
    if (
        isinstance(updates, int | float)
        and updates >= FEWEST_UPDATES
        and settings.run.num_envs == 1
    ):
        values |= _for_few_steps(draft, problem) | {"updates_per_step": min(updates, MOST_UPDATES)}
        reasons.append(
            f"it makes at most {MOST_UPDATES} updates a step, at first of the critic alone"
        )
        if _can_imagine(draft, problem):
            values |= {"model_share": 0.75, "model_horizon": 3}
            reasons.append("it tries most corrections on a learned model, and not on the plant")
    words = textwrap.fill(f"To correct a base, {'; '.join(reasons)}.", 100)
    return Layer(Origin.CHOICE, values, (words,) if reasons else ())


def _for_few_steps(draft: Draft, problem: Problem) -> dict[str, object]:
    settings, run = draft.settings, draft.settings.run
    # The base deals with the long run, so a correction need not look as far as a whole policy does.
    length = settings.env.max_episode_steps or problem.info.time_limit or 0
    gamma = min(gamma_for(max(HORIZON_SHARE * length, SHORTEST_HORIZON)), settings.agent.gamma)
    steps = run.steps or WAIT / WAIT_SHARE
    wait = min(WAIT / steps, WAIT_SHARE)
    values: dict[str, object] = {
        "gamma": gamma,
        "horizon_share": None,
        "n_step": 1,
        "target_entropy": None,
        "learning_starts": int(wait * steps / 4),
    }
    if "learning_rate" in draft.asked:
        return values
    # An actor that follows a new critic goes to the limit of its correction, in any direction.
    peak = min(wait + RISE / steps, LATEST_PEAK)
    rate = FULL_RATE * (peak - wait) * steps / RISE
    rising = f"piecewise {wait:.4%}:0 {peak:.4%}:{rate:.3g}"
    # On a single instance, training ends at 80% of the steps.
    return values | {
        "learning_rate": f"{rising} 80%:{rate / 10:.3g}",
        "temperature_learning_rate": rising,
        "critic_learning_rate": "linear 2e-3 2e-4 80%",
    }


def _is_plant(draft: Draft, problem: Problem) -> bool:
    """Return True if all that is observed is a few measurements."""
    space = problem.info.observation_space
    are_numbers = all(isinstance(leaf, spaces.Box) for _, leaf in structure.leaves(space))
    is_plain = not (draft.settings.env.pixels or draft.settings.env.tables)
    return are_numbers and is_plain and spaces.flatdim(space) <= MOST_NUMBERS


def _can_imagine(draft: Draft, problem: Problem) -> bool:
    features = combinations.find_features(draft, problem.info) | {"model_share"}
    leaves = structure.leaves(problem.info.action_space)
    return (
        _is_plant(draft, problem)
        and all(isinstance(leaf, spaces.Box) for _, leaf in leaves)
        and features.isdisjoint(NOT_IMAGINED)
        and not any(combinations.find_conflicts(features, draft.kind))
    )
