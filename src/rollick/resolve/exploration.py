"""How a recipe explores, where random play met few rewards or none."""

import numpy as np

from rollick.resolve import recipes
from rollick.resolve.costs import Recipe
from rollick.resolve.survey import Survey

FURTHER = 1.3  # times that held actions must wander, for holding them to be worth it
SCENE = 32  # observed numbers, from which they are taken for a view and not for a state


def explore(found: Survey, recipe: Recipe) -> tuple[dict[str, object], list[str]]:
    """Give the settings to add to a recipe, and the reasons for them."""
    settings, reasons, own = dict[str, object](), list[str](), recipe.settings
    if not recipes.rewards_are_rare(found) or "batch_size" not in own:
        return settings, reasons
    if _needs_a_search(found):
        settings["novelty"] = True
        reasons.append("it seeks out what it has seldom seen, until rewards are being found")
        if "double" in own:
            # A far place is reached only by a long run of chosen actions.
            settings["epsilon"] = "piecewise 0:1 5%:0.1 30%:0.02"
    if "buffer_size" in own and found.probe.reach > FURTHER:
        settings["random_hold"] = int(np.clip((found.probe.horizon or 400) / 4, 4, 100))
        reasons.append("random actions are held, which was seen to take them further")
    return settings, reasons


def has_new_scenes(found: Survey) -> bool:
    """Return True if episodes start in different views, as in a maze that is new each time.

    What is new then depends on the episode so far. A rollout's returns follow that, but the
    one-step targets of replay cannot.
    """
    played = found.probe.played
    if played is None or played.frames.numbers is None or found.spec.vector < SCENE:
        return False
    starts = played.frames.numbers[played.ages == 0]
    return len(np.unique(starts, axis=0)) > max(len(starts) / 4, 2)


def _needs_a_search(found: Survey) -> bool:
    """Hindsight, an opponent or a log brings rewards anyway, and a rare penalty needs no search."""
    played = found.probe.played
    if played is None or found.has_goals or found.seats:
        return False
    is_penalised = played.rewards.min() < -5 * np.quantile(np.abs(played.rewards), 0.9)
    return bool(played.rewards.max() > 0 or not is_penalised)
