"""Planning what else an automatic run may try: a recipe for each likely cause of a stall."""

import dataclasses
import math
from collections.abc import Iterator

from rollick import runtime
from rollick.config.fallbacks import HIDDEN_STATE, HORIZON, METHOD, SEED, Fallback
from rollick.config.layers import Draft, Layer, Origin
from rollick.core import Choices, Continuous
from rollick.resolve import recipes
from rollick.resolve.adapting import adapt
from rollick.resolve.combinations import (
    FIXED_OPPONENT,
    LOG,
    OWN_LOOP,
    SELF_PLAY,
    SINGLE,
    VECTOR,
    find_features,
)
from rollick.resolve.costs import Resources
from rollick.resolve.history import HINT, show_frames
from rollick.resolve.problem import Problem
from rollick.resolve.recipes import RECIPES
from rollick.resolve.survey import HISTORY, Survey

# With less, compiling and starting again would take most of each trial.
FEWEST_SECONDS, FEWEST_STEPS = 120, 100_000
LEFT = 0.7  # of the budget, which a fallback is sized for
FURTHER, FRAMES = 5, 4  # times the horizon, and times the frames
ENOUGH_FOR_SEARCH = 300_000
WIDEST_ON_ONE_CORE = 128  # a network up to this width learns no faster on two
# With these, a run is more than its networks, or has code that another recipe could not name.
BINDING = {LOG, OWN_LOOP, SINGLE, VECTOR, SELF_PLAY, FIXED_OPPONENT}
BINDING |= {"init_from", "limit", "base", "devices", "episodes", "network"}


def keep_to_one_recipe(draft: Draft, problem: Problem) -> Layer | None:
    """Drop the other recipes of a config that is now used in a way that they cannot follow."""
    if BINDING.isdisjoint(find_features(draft, problem.info)):
        return None
    return Layer(Origin.PROBLEM, {"fallbacks": None, "rival": None})


def plan_other_recipes(draft: Draft, found: Survey, budget: Resources) -> Layer:
    """Plan the fallbacks and any rival. The `draft` has the run's first recipe."""
    is_bound = not BINDING.isdisjoint(find_features(draft, found.info)) or found.info.num_envs
    is_short = budget.seconds < FEWEST_SECONDS or budget.steps < FEWEST_STEPS
    if is_bound or is_short or draft.algorithm not in RECIPES:
        return Layer(Origin.CHOICE, {})
    fallbacks = _plan_fallbacks(draft, found, budget)
    unlike = [x for x in fallbacks if x.algorithm != draft.algorithm]
    if not (unlike and "rival" not in draft.asked and _has_spare_core(draft, found, budget)):
        return Layer(Origin.CHOICE, {"fallbacks": tuple(map(str, fallbacks))})
    rival = unlike[0]
    others = tuple(str(x) for x in fallbacks if x is not rival)
    reason = f"A spare core trains {rival.algorithm} as a rival, and the better policy is kept."
    return Layer(Origin.CHOICE, {"fallbacks": others, "rival": str(rival)}, (reason,))


def _has_spare_core(draft: Draft, found: Survey, budget: Resources) -> bool:
    """A budget in steps has none to spare for a rival, and a slow simulator needs every core."""
    run, agent = draft.settings.run, draft.settings.agent.values()
    widths = [*(agent.get("hidden") or ()), *(agent.get("critic_hidden") or ())]
    is_small = max(widths, default=0) <= WIDEST_ON_ONE_CORE and not found.spec.pictures
    is_free = budget.steps == math.inf and not run.workers and not runtime.is_accelerated()
    # The rival opens its own copies of the environments.
    can_copy = draft.factory.name and run.evaluates and isinstance(run.eval_env, str | None)
    return bool(is_free and can_copy and found.cores > (1 if is_small else 3))


def _plan_fallbacks(draft: Draft, found: Survey, budget: Resources) -> list[Fallback]:
    """List them in the order to try."""
    settings = draft.settings
    budget = budget._replace(seconds=LEFT * budget.seconds, steps=LEFT * budget.steps)
    fallbacks = []
    for cause, algorithm, seen, changes in _list_causes(draft, found, budget):
        recipe = adapt(seen, RECIPES[algorithm](seen, budget))
        values = recipes.common(seen) | recipe.settings | seen.reading | changes
        values["num_envs"] = max(int(recipe.number("num_envs")), settings.run.workers)
        if algorithm == draft.algorithm:
            # Replay can be kept only if it has the same shape.
            values |= {x: draft.chosen[x] for x in ("num_envs", "buffer_size") if x in draft.chosen}
        if budget.seconds == math.inf:
            values["steps"] = settings.run.steps
        fallbacks.append(Fallback.of(cause, algorithm, values))
    return fallbacks


def _list_causes(
    draft: Draft, found: Survey, budget: Resources
) -> Iterator[tuple[str, str, Survey, dict[str, object]]]:
    """Give each cause with its algorithm, the task as it would then be seen, and any settings."""
    first, asked, spec = draft.algorithm, draft.asked, found.spec
    is_plain = isinstance(spec.actions, Continuous | Choices) and not (spec.team or spec.lists)
    is_plain = is_plain and not (spec.pictures or found.has_goals)
    hidden = []
    if is_plain and not asked.keys() & {*HISTORY} and "memory" not in found.reading:
        frames = min(FRAMES * found.history.frames, 16)
        reading = found.reading | show_frames(frames)
        wider = dataclasses.replace(spec, vector=spec.vector * frames // found.history.frames)
        seen = dataclasses.replace(found, reading=reading, spec=wider)
        hidden = [(HIDDEN_STATE, first, seen, dict[str, object]())]
    is_hinted = found.history.frames == 1 and found.history.explained > HINT
    longer = [*_look_further(draft, found, budget, is_plain)]
    yield from hidden if is_hinted else ()
    yield from longer if found.lateness else ()
    yield SEED, first, found, {}
    with_replay = "sac" if isinstance(spec.actions, Continuous) else "dqn"
    other = with_replay if first == "ppo" else "ppo"
    has_room = RECIPES[other](found, budget).steps >= FEWEST_STEPS
    if is_plain and has_room and other in found.algorithms and not found.has_many_options:
        yield METHOD, other, found, {}
    yield from () if found.lateness else longer
    yield from () if is_hinted else hidden


def _look_further(
    draft: Draft, found: Survey, budget: Resources, is_plain: bool
) -> Iterator[tuple[str, str, Survey, dict[str, object]]]:
    """Direct search has no discount at all, but needs many steps."""
    length, horizon = found.probe.horizon, 1 / max(1 - draft.settings.agent.gamma, 1e-9)
    if "gamma" in draft.asked or not (found.lateness or 2 * horizon <= (length or math.inf)):
        return
    may_search = is_plain and length and "ars" in found.algorithms and "memory" not in found.reading
    if may_search and RECIPES["ars"](found, budget).steps >= ENOUGH_FOR_SEARCH:
        yield HORIZON, "ars", found, {"max_episode_steps": length, "redistribute": False}
    elif not found.lateness:
        changes: dict[str, object] = {"horizon_share": None}
        yield (
            HORIZON,
            draft.algorithm,
            found,
            changes | {"gamma": recipes.gamma_for(FURTHER * horizon)},
        )
