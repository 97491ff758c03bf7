"""Settings for each family of algorithms, sized to a task and a budget."""

import math
from collections.abc import Callable

import numpy as np

from rollick.agents.base import Agent
from rollick.core import Continuous
from rollick.resolve import games
from rollick.resolve.costs import (
    Recipe,
    Resources,
    choose_item_size,
    choose_num_envs,
    count_affordable_steps,
    count_updates,
    forward_flops,
    image_flops,
    power_of_two,
    with_replay,
)
from rollick.resolve.survey import LARGEST_RETURN, Survey

RARE = 0.02  # of rewards that tell something
MANY_UPDATES, ENOUGH_FOR_WIDTH = 250_000, 150_000
ENOUGH_FOR_DEPTH, FRESH_FOR_DEPTH = 100_000, 500_000  # updates, and steps
SOON = 50  # steps that random play lasts, if it ends soon
FEW_NUMBERS, ENOUGH_FOR_BINS = 8, 1_000_000  # finer inputs take more steps to fit


def common(found: Survey) -> dict[str, object]:
    """Give the settings that free a run of the task's units, and look half an episode ahead."""
    return {
        "normalise_observations": True,
        "variance_floor": 0,
        "normalise_rewards": True,
        "largest_return": LARGEST_RETURN,
        "gamma": gamma_for(horizon(found)),
        "hindsight": "future" if found.has_goals else None,
        "item_size": choose_item_size(found),
    }


def ppo(found: Survey, budget: Resources) -> Recipe:
    spec, is_continuous = found.spec, isinstance(found.spec.actions, Continuous)
    members = len(spec.team.members) if spec.team else 1
    is_small = spec.vector / members <= 32 and spec.actions.outputs / members <= 32
    width = 64 if is_small and not spec.pictures else 128

    def steps_with(epochs: int) -> float:
        forward = 2 * members * forward_flops(found, width, 2, members) + image_flops(found)
        return count_affordable_steps(found, budget, forward * (3 + 3 * epochs) + 2e4 * epochs)

    is_crowded = bool(spec.team and spec.lists)
    epochs = 3 if is_crowded else 4 if steps_with(4) > 1.5e6 or spec.pictures else 8
    steps = steps_with(epochs)
    # Some hundreds of rollouts, each as large as that allows.
    rollout = power_of_two(steps / 400, 512, 16_384)
    num_envs = choose_num_envs(found, budget, 64 if found.is_compiled else 32)
    settings = {
        "num_envs": num_envs,
        "rollout_steps": power_of_two(rollout / num_envs, 16, 4096),
        "batch_size": power_of_two(rollout / 8, 128, 1024),
        "epochs": epochs,
        "hidden": (width, width),
        "activation": "relu",
        "gae_lambda": 0.8 if is_crowded else 0.9 if horizon(found) < 50 else 0.95,
        "learning_rate": f"linear {2e-3 if width == 64 else 1e-3} 2e-5",
        "entropy_coefficient": 0 if is_continuous else "linear 0.02 0.001",
        "log_std": -0.5,
        "max_grad_norm": 0.5,
    }
    is_alone = not (spec.team or spec.pictures or spec.lists or found.seats)
    if is_alone and found.has_numbers and spec.vector <= FEW_NUMBERS and steps >= ENOUGH_FOR_BINS:
        settings["input_bins"] = 8
    if found.has_limits:
        # A reward and its priced cost nearly cancel, so noise harms more than a critic's bias.
        settings["gae_lambda"] = 0.8
        # A limit is on an undiscounted total. And noise has a cost, which would end it too soon.
        settings["gamma"] = gamma_for(np.clip(2 * (found.probe.horizon or 50), 10, 333))
        settings["entropy_coefficient"] = "linear 0.02 0.001"
    if _pays_until_done(found):
        # The total is finite as it is, and a discount would reward putting costs off.
        settings["gamma"] = gamma_for(1000)
    return Recipe(settings, steps, [])


def pqn(found: Survey, budget: Resources) -> Recipe:
    is_large = image_flops(found) > 2e6
    width, layers = (256 if is_large else 128), 1 if found.spec.pictures else 2
    steps = count_affordable_steps(
        found, budget, 9 * (forward_flops(found, width, layers) + image_flops(found))
    )
    num_envs = choose_num_envs(found, budget, 64 if found.is_compiled else 32)
    settings = {
        "num_envs": num_envs,
        "rollout_steps": max(1024 // num_envs, 16),
        "hidden": (width,) * layers,
        "learning_rate": f"linear {5e-4 if is_large else 1e-3} 2e-5",
        "epsilon": "linear 1 0.02 15%",
    }
    return Recipe(settings, steps, [])


def dqn(found: Survey, budget: Resources) -> Recipe:
    spec = found.spec
    hidden = (256,) if spec.pictures else (64, 64) if 0 < spec.vector <= 8 else (128, 128)
    batch_size = 32 if spec.pictures else 64
    flops = 5 * batch_size * (forward_flops(found, hidden[0], len(hidden)) + image_flops(found))
    # Where every reward tells something, fresh steps are worth more than further updates.
    is_rare = rewards_are_rare(found)
    recipe = with_replay(found, budget, flops, 4 if is_rare else 1, least=1 / 8)
    settings = {
        "hidden": hidden,
        "layer_norm": not spec.pictures,
        "batch_size": batch_size,
        "learning_rate": f"linear {4e-4 if spec.pictures else 1e-3} 2e-5",
        "tau": 0.02,
        "double": True,
        "loss": "squared",
        "max_grad_norm": 10,
        "epsilon": "linear 1 0.02 30%",
        **({} if is_rare else {"n_step": 3}),
    }
    return recipe._replace(settings=recipe.settings | settings)


def sac(found: Survey, budget: Resources) -> Recipe:
    """Give a long run on a task that can fail deep categorical critics, and any other plain ones.

    A cross-entropy's gradient is bounded, so a rare fall does not upset the gait that was learned.
    """
    usual = _with_plain_critics(found, budget)
    deep = with_replay(found, budget, 128 * 12 * forward_flops(found, 256, 3), 4, least=1 / 8)
    has_room = count_updates(deep) >= ENOUGH_FOR_DEPTH and deep.steps >= FRESH_FOR_DEPTH
    can_fail = found.probe.ends_early and not (rewards_are_rare(found) or found.lateness)
    is_plain = _is_plain_control(found) and not (found.seats or found.history.has_cue)
    if not (has_room and can_fail and is_plain and found.allows_atoms):
        return usual
    settings = {
        "num_envs": choose_num_envs(found, budget, 16),
        "hidden": (256, 256),
        "critic_hidden": (256, 256, 256),
        "activation": "silu",
        "layer_norm": True,
        # A power of two is quickest. Dense returns are near 1, so a grid to 5 would lie unused.
        "atoms": 64,
        "largest_return": 2,
        "learning_rate": "linear 6e-4 3e-5",
        "weight_decay": 0.02,
        "tau": 0.01,
        "temperature": 0.01,
        "n_step": 3 if ends_soon(found) else 1,
        # The usual horizon finds a quick gait that sometimes falls, and a longer one steadies it.
        "gamma": gamma_for(2 * horizon(found)),
        "horizon_share": "piecewise 0:0.5 60%:0.5 80%:1",
        "sparse_observations": True,
    }
    reason = "episodes can fail and there is time for many updates, so its critics are deep"
    return Recipe(usual.settings | deep.settings | settings, deep.steps, [reason])


def _with_plain_critics(found: Survey, budget: Resources) -> Recipe:
    """Choose the widest networks that leave time for enough updates."""
    is_dense = not (rewards_are_rare(found) or ends_soon(found))
    wide = ENOUGH_FOR_WIDTH if is_dense else MANY_UPDATES
    for width, batch_size, updates in ((256, 128, wide), (128, 128, 30_000), (64, 64, 0)):
        batch_size = 64 if found.spec.pictures else batch_size
        flops = batch_size * (12 * forward_flops(found, width, 2) + 4 * image_flops(found))
        recipe = with_replay(found, budget, flops, 4, least=1 / 4)
        if count_updates(recipe) >= updates:
            break
    settings = {
        "hidden": (min(width, 128),) * 2,
        "critic_hidden": (width, width),
        "critic_layer_norm": True,
        "batch_size": batch_size,
        "learning_rate": "linear 1e-3 5e-5",
        "tau": 0.02 if width < 256 else 0.01,
        "actor_every": 2,
        # Entropy that falls fast or far settles on the first gait that works.
        "temperature": 0.03,
        "temperature_learning_rate": 1e-3,
        "target_entropy": -found.spec.actions.columns / 2,
        "random_shift": 2 * bool(found.spec.pictures),
        "epsilon": "linear 0.3 0 50%" if rewards_are_rare(found) and not found.has_goals else 0,
    }
    # A return of several steps spreads a fall or a rare reward fast, but it values the actions of
    # older policies, which held running bodies to a poor gait.
    if is_dense and (width == 256 or count_updates(recipe) >= MANY_UPDATES):
        settings["n_step"] = 1
        settings["sparse_observations"] = True  # magnified contacts drown a body's other numbers
    # A short horizon hides the price of a fall, and a habit of diving can outlast it.
    if _is_steady(found):
        settings["horizon_share"] = "piecewise 0:0.25 25%:0.5 50%:1"
        recipe.reasons.append("it looks a short way ahead at first, and further as it learns")
    return recipe._replace(settings=recipe.settings | settings)


def tqc(found: Survey, budget: Resources) -> Recipe:
    """Take SAC's recipe, but with one critic of true quantiles where that is enough."""
    usual = _with_plain_critics(found, budget)
    if not one_critic_is_enough(found, budget):
        pair = {"critics": 2, "quantiles": 12, "dropped_quantiles": 1}
        return usual._replace(settings=usual.settings | pair)
    recipe = _with_one_critic(found, budget)
    settings = {
        "critics": 1,
        "quantiles": 24,
        "dropped_quantiles": 1,
        "hidden": (256, 256),
        "critic_hidden": (256, 256),
        "critic_layer_norm": False,
        "buffer_size": min(recipe.number("buffer_size"), 2**18),
        "tau": 0.01,
        "n_step": 1,
        "sparse_observations": True,
        "temperature": 0.005,
        "target_entropy": None,
        # True quantiles find a better gait, but miss a rare fall, which squared errors then price.
        "huber_threshold": "piecewise 0:0.005 50%:0.005 70%:0.5",
        "horizon_share": "piecewise 0:0.5 40%:0.5 70%:1",
    }
    return Recipe(usual.settings | recipe.settings | settings, recipe.steps, usual.reasons)


def one_critic_is_enough(found: Survey, budget: Resources) -> bool:
    """Where an episode can fail, quantile critics were seen to go on failing, unlike SAC's."""
    has_room = count_updates(_with_one_critic(found, budget)) >= MANY_UPDATES
    return _is_plain_control(found) and _is_steady(found) and has_room


def _is_plain_control(found: Survey) -> bool:
    spec = found.spec
    has_more = spec.pictures or spec.lists or found.has_limits or found.has_goals
    return isinstance(spec.actions, Continuous) and not has_more


def maddpg(found: Survey, budget: Resources) -> Recipe:
    assert found.spec.team
    members, batch_size = len(found.spec.team.members), 128
    flops = (
        batch_size
        * members
        * (5 * forward_flops(found, 128, 2) + 3 * forward_flops(found, 64, 2, members))
    )
    recipe = with_replay(found, budget, flops, 1, least=1 / 32)
    settings = {
        "hidden": (64, 64),
        "critic_hidden": (128, 128),
        "critic_layer_norm": True,
        "share_actors": True,
        "share_critics": True,
        "batch_size": batch_size,
        "learning_rate": "linear 2e-3 5e-5",
        "tau": 0.02,
        "actor_every": 2,
        "max_grad_norm": 10,
        "noise": "linear 0.3 0.05",
        "noise_theta": 0.5,
    }
    return recipe._replace(settings=recipe.settings | settings)


def ars(found: Survey, budget: Resources) -> Recipe:
    """Size a linear policy's random changes to its inputs, and their number to the budget."""
    spec = found.spec
    flops = 4 * spec.vector * spec.actions.outputs + image_flops(found)
    steps = count_affordable_steps(found, budget, flops)
    # Room for 50 iterations comes first, and then more directions in each.
    directions = power_of_two(steps / (50 * 2 * (found.probe.horizon or 1000)), 4, 16)
    # At first an output changes by about 1, which sees past the small hills of a poor gait.
    noise = 1.2 / math.sqrt(spec.vector + spec.pixels + 1)
    settings: dict[str, object] = {
        "gamma": 1,
        "normalise_rewards": False,
        "largest_return": None,
        "directions": directions,
        "num_envs": choose_num_envs(found, budget, 2 * directions),
        "noise": f"linear {noise:.2g} {0.15 * noise:.2g}",
        "learning_rate": f"linear {0.3 * noise:.2g} {0.045 * noise:.2g}",
    }
    return Recipe(settings, steps, [])


# An algorithm that is not here takes its default preset.
RECIPES: dict[str, Callable[[Survey, Resources], Recipe]] = {
    "ppo": ppo,
    "mappo": ppo,
    "ippo": ppo,
    "pqn": pqn,
    "dqn": dqn,
    "sac": sac,
    "tqc": tqc,
    "maddpg": maddpg,
    "ars": ars,
}


def self_play(found: Survey, kind: type[Agent], recipe: Recipe) -> dict[str, object]:
    """Adapt a recipe to self-play. A game's result is noisy, so batches are never small."""
    settings = games.for_convergence(kind, found.info)
    if found.info.takes_turns and "epochs" in recipe.settings:
        settings |= {
            "rollout_steps": max(recipe.number("rollout_steps"), 1024 // recipe.number("num_envs")),
            "batch_size": max(recipe.number("batch_size"), 256),
            "epochs": 4,
            "hidden": (128, 128),
        }
    return settings


def _with_one_critic(found: Survey, budget: Resources) -> Recipe:
    return with_replay(found, budget, 128 * 8 * forward_flops(found, 256, 2), 4, least=1 / 2)


def rewards_are_rare(found: Survey) -> bool:
    return found.probe.informative < RARE and not found.lateness


def horizon(found: Survey) -> float:
    """Look half an episode ahead, up to what a critic learns quickly. A stall may lengthen it."""
    return float(np.clip((found.probe.horizon or math.inf) / 2, 10, 100))


def estimate_length(found: Survey) -> float:
    """Estimate the length of a well-played episode."""
    seen = [episode.length for episode in found.probe.episodes]
    return found.probe.horizon or (min(5 * float(np.mean(seen)), 1000) if seen else 1000)


def _is_steady(found: Survey) -> bool:
    return not (rewards_are_rare(found) or found.probe.ends_early)


def ends_soon(found: Survey) -> bool:
    lengths = [episode.length for episode in found.probe.episodes]
    return found.probe.ends_early and bool(lengths) and float(np.mean(lengths)) < SOON


def _pays_until_done(found: Survey) -> bool:
    """Return True for a stochastic shortest path: no time limit, and every episode costs."""
    scores = [episode.score for episode in found.probe.episodes]
    return not (found.probe.horizon or found.seats) and len(scores) >= 5 and max(scores) < 0


def gamma_for(horizon: float) -> float:
    return round(1 - 1 / float(horizon), 3 if horizon <= 100 else 6)
