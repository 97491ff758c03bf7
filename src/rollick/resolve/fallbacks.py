"""Planning what an automatic run may try if it stalls: a recipe for each likely cause."""

import dataclasses
import math
from collections.abc import Iterator

from rollick.config.fallbacks import HIDDEN_STATE, HORIZON, METHOD, SEED, Fallback
from rollick.config.layers import Draft
from rollick.core import Choices, Continuous
from rollick.resolve import recipes
from rollick.resolve.adapting import adapt
from rollick.resolve.history import HINT
from rollick.resolve.recipes import RECIPES, Resources
from rollick.resolve.survey import HISTORY, Survey

# With less, compiling and starting again would take most of each trial.
FEWEST_SECONDS, FEWEST_STEPS = 120, 100_000
LEFT = 0.7  # of the budget, which a fallback is sized for
FURTHER, FRAMES = 5, 4  # times the horizon, and times the frames
ENOUGH_FOR_SEARCH = 300_000
# These make an attempt more than its networks, so the run keeps to one.
BINDING = "data", "demonstrations", "init_from", "opponent", "limit", "base", "devices", "episodes"


def plan_fallbacks(draft: Draft, found: Survey, budget: Resources) -> tuple[str, ...] | None:
    """List them in the order to try. The `draft` has the run's first recipe."""
    settings = draft.settings
    is_bound = any(settings.run.changed(x for x in BINDING if hasattr(settings.run, x)))
    is_bound |= any(settings.env.changed(x for x in BINDING if hasattr(settings.env, x)))
    is_short = budget.seconds < FEWEST_SECONDS or budget.steps < FEWEST_STEPS
    if is_bound or is_short or found.info.num_envs or found.seats or draft.algorithm not in RECIPES:
        return None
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
        fallbacks.append(str(Fallback.of(cause, algorithm, values)))
    return tuple(fallbacks)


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
        reading = found.reading | {"frame_stack": frames, "past_actions": True}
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
        yield HORIZON, "ars", found, {"max_episode_steps": length}
    elif not found.lateness:
        changes: dict[str, object] = {"horizon_share": None}
        yield (
            HORIZON,
            draft.algorithm,
            found,
            changes | {"gamma": recipes.gamma_for(FURTHER * horizon)},
        )
