"""Adapting a recipe to what the survey measured: a long cue, and rewards that come late."""

import numpy as np

from rollick.resolve import recipes
from rollick.resolve.costs import Recipe, power_of_two
from rollick.resolve.exploration import explore
from rollick.resolve.recipes import gamma_for
from rollick.resolve.survey import Survey

LONGEST_SEQUENCE, SEQUENCES = 64, 8  # the latter in a batch, at least
WAITS, EPISODES = 4, 30  # in a horizon: payments, or whole episodes where waiting pays


def adapt(found: Survey, recipe: Recipe) -> Recipe:
    for step in (_look_past_the_wait, _reach_back_to_the_cue, explore):
        settings, reasons = step(found, recipe)
        recipe = Recipe(recipe.settings | settings, recipe.steps, recipe.reasons + reasons)
    return recipe


def _look_past_the_wait(found: Survey, recipe: Recipe) -> tuple[dict[str, object], list[str]]:
    # Direct search has no discount to lengthen.
    if not (late := found.lateness) or recipe.settings.get("gamma") == 1:
        return {}, []
    horizon = WAITS * late.wait
    reason = f"rewards come once in {late.wait:.0f} steps, so it looks past that"
    if late.repays_waiting:
        horizon = EPISODES * (found.probe.horizon or 1000)
        reason = "a discount would prefer episodes that earn less, so it has almost none"
    settings: dict[str, object] = {
        "gamma": gamma_for(max(horizon, recipes.horizon(found))),
        # A critic that has yet to learn the wait must not cut it short.
        "gae_lambda": max(gamma_for(horizon), 0.95),
        "horizon_share": None,
    }
    if "rollout_steps" in recipe.settings:
        least = min(2 * late.wait, 512)
        settings["rollout_steps"] = power_of_two(least, int(recipe.number("rollout_steps")), 4096)
    return settings, [reason]


def _reach_back_to_the_cue(found: Survey, recipe: Recipe) -> tuple[dict[str, object], list[str]]:
    if "memory" not in found.reading:
        return {}, []
    lengths = [episode.length for episode in found.probe.episodes] or [LONGEST_SEQUENCE]
    length = power_of_two(1.5 * float(np.mean(lengths)), 16, LONGEST_SEQUENCE)
    settings: dict[str, object] = {"sequence_length": length, "input_bins": 0}
    if "rollout_steps" in recipe.settings:
        settings["rollout_steps"] = max(int(recipe.number("rollout_steps")), length)
        settings["batch_size"] = max(int(recipe.number("batch_size")), SEQUENCES * length)
    return settings, []
