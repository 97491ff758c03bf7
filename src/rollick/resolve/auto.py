"""Choosing an algorithm and its settings from a survey of the task. docs/auto.md has the rules."""

import math
import textwrap
from typing import Any

import numpy as np

from rollick.agents import ALGORITHMS
from rollick.config import presets
from rollick.config.request import Request
from rollick.core import Choices, Continuous, MixedActions
from rollick.datasets.log import Log
from rollick.envs.allowance import SurveyAllowance
from rollick.errors import Refused
from rollick.resolve import recipes, starting
from rollick.resolve.recipes import Budget, Recipe
from rollick.resolve.survey import Survey, survey

# Steps that a method without replay needs the time for, to be the better choice.
ENOUGH_FOR_CHOICES, ENOUGH_FOR_IMAGES, ENOUGH_FOR_CONTROL = 120_000, 300_000, 3_000_000
ENOUGH_FOR_TEAMS, MOST_MEMBERS = 1_000_000, 6
ENOUGH_FOR_QUANTITIES, ENOUGH_FOR_TRADES = 300_000, 1_000_000
# In floating-point operations' worth of time, which holds on a fast machine and a slow one.
CHEAP_STEP = 3e6
SLOW_STEP = 1e-3  # seconds, from which workers repay their messages
MOST_OPTIONS = 256  # for a value of each
UNASKED_STEPS, UNASKED_MINUTES = 500_000, (0.5, 1, 2, 5, 10, 20)
EVALUATING = 0.006  # of the budget, for each evaluation


def decided(
    request: Request, allowance: SurveyAllowance | None = None, log: Log | None = None
) -> Request:
    """The request, with an algorithm and a layer of settings under those that were given."""
    request, wanted = starting.narrow_choice(request)
    found, asked = survey(request, allowance, log, wanted), request.asked
    settings, reasons = dict(found.reading), list(found.reasons)
    workers = asked.get("workers", 0)
    if "workers" not in asked and found.can_be_sent and found.step_seconds > SLOW_STEP:
        workers = min(found.cores, 8, asked.get("num_envs", 8))
        workers = settings["workers"] = workers if workers > 1 else 0
        reasons += [f"steps are slow, so {workers} workers take them"] * bool(workers)
    seconds, steps = 60 * (asked.get("minutes") or 0), asked.get("steps")
    if asked.get("episodes") and not steps:
        steps = asked["episodes"] * _length(found)
    budget = Budget(seconds or math.inf, steps or math.inf, found.step_seconds / max(workers, 1))
    if not (seconds or steps):
        settings["minutes"] = minutes = _minutes(found, budget)
        budget = budget._replace(seconds=60 * minutes)
        reasons.append(
            f"with no budget given it gets {minutes:g} minutes (`rollick resume` with --minutes "
            "gives it more)"
        )
    algorithm, why = choose(found, budget)
    may_swap = algorithm == "sac" and "tqc" in wanted
    if may_swap and recipes.one_critic_is_enough(found, budget) and _fits(request, "tqc"):
        algorithm = "tqc"
        why += ", no episode ended early, and there is time for many updates"
    make = recipes.for_algorithm(ALGORITHMS[algorithm])
    recipe = make(found, budget) if make else Recipe({}, steps or 0, [])
    own = recipes.self_play(found, ALGORITHMS[algorithm], recipe) if found.seats else {}
    settings = recipes.common(found) | recipe.settings | own | settings
    if asked.get("network"):
        settings.pop("input_bins", None)
    if num_envs := found.info.num_envs or max(settings.get("num_envs", 0), workers):
        settings["num_envs"] = num_envs
    if budget.seconds < math.inf:
        settings["eval_episodes"] = _eval_episodes(found, budget)
    words = [f"Chose {algorithm}, since {why}", *recipe.reasons, *reasons]
    lines = [_seen(found), "; ".join(words) + ". A flag overrides any of it."]
    preset = None if make else presets.DEFAULT
    return request.choosing(algorithm, settings, [textwrap.fill(x, 100) for x in lines], preset)


def choose(found: Survey, budget: Budget) -> tuple[str, str]:
    """An algorithm, and the reason for it."""
    liked, why = _preference(found, budget)
    if liked in found.algorithms:
        return liked, why
    return found.algorithms[0], "it fits the spaces and all that was given"


def _preference(found: Survey, budget: Budget) -> tuple[str, str]:
    actions = found.spec.actions
    if team := found.spec.team:
        if found.spec.lists:
            return "ippo", "its members see lists, which a critic of their own views can pool"
        if found.spec.pictures or len(team.members) > MOST_MEMBERS:
            return "mappo", "it is a team too large for a critic of everyone's actions"
        return _by_steps("mappo", "maddpg", recipes.ppo(found, budget).steps, ENOUGH_FOR_TEAMS)
    if found.seats:
        return "ppo", "it plays itself, and a game may need a random policy"
    is_continuous = isinstance(actions, Continuous | MixedActions)
    if found.spec.pointing and isinstance(actions, Choices) and not found.has_limits:
        return _by_steps("ppo", "dqn", recipes.ppo(found, budget).steps, ENOUGH_FOR_CHOICES / 2)
    is_ordered = isinstance(actions, Choices) and actions.ordered
    if is_ordered and found.is_masked:
        return "ppo", "its actions are quantities, with masks"
    if is_ordered:
        if recipes.rewards_are_rare(found) or found.has_goals:
            return "sac", "rewards are rare, and replay makes the most of each"
        return _by_steps("ppo", "sac", recipes.ppo(found, budget).steps, ENOUGH_FOR_QUANTITIES)
    if not (
        is_continuous or (isinstance(actions, Choices) and math.prod(actions.sizes) <= MOST_OPTIONS)
    ):
        return "ppo", "its actions have many parts or options"
    if found.has_limits and not is_continuous:
        return "ppo", "it can keep limits with discrete actions"
    with_replay = "sac" if is_continuous else "dqn"
    if found.has_goals:
        return with_replay, "it has goals, which replay can relabel"
    if found.spec.pictures and not is_continuous:
        steps = recipes.pqn(found, budget).steps
        return _by_steps("pqn", with_replay, steps, ENOUGH_FOR_IMAGES)
    if recipes.rewards_are_rare(found):
        return with_replay, "rewards are rare, and replay makes the most of each"
    if not is_continuous and not found.has_numbers:
        return with_replay, "its states are few, and replay can value each of them"
    if (found.has_limits or isinstance(actions, MixedActions)) and not found.spec.pictures:
        # Replay values a reward and a cost apart, or each option, and errors swamp the difference.
        return _by_steps("ppo", "sac", recipes.ppo(found, budget).steps, ENOUGH_FOR_TRADES)
    if is_continuous and (found.spec.pictures or budget.step_seconds * found.flops > CHEAP_STEP):
        return with_replay, "a step costs enough to be worth learning from many times"
    enough = ENOUGH_FOR_CONTROL if is_continuous else ENOUGH_FOR_CHOICES
    return _by_steps("ppo", with_replay, recipes.ppo(found, budget).steps, enough)


def _fits(request: Request, algorithm: str) -> bool:
    """Whether it takes all that was given, since one with the same setting may refuse a value."""
    try:
        return bool(request.choosing(algorithm, {}).settings)
    except Refused:
        return False


def _by_steps(on_policy: str, with_replay: str, steps: float, enough: float) -> tuple[str, str]:
    if steps >= enough:
        return on_policy, f"the budget has room for about {_roughly(steps)} fresh steps"
    return with_replay, f"the budget has room for only about {_roughly(steps)} fresh steps"


def _roughly(number: float) -> str:
    return f"{float(f'{number:.1g}'):,.0f}"


def _minutes(found: Survey, budget: Budget) -> float:
    """The least that has room for an ordinary number of steps, by the method that it would get."""
    for minutes in UNASKED_MINUTES:
        trial = budget._replace(seconds=60 * minutes)
        algorithm = ALGORITHMS[choose(found, trial)[0]]
        make = recipes.for_algorithm(algorithm) or recipes.sac
        wanted = UNASKED_STEPS * (0.2 if hasattr(algorithm, "buffer_size") else 1)
        if make(found, trial).steps >= wanted * max(found.spec.vector / 4, 1) ** 0.75:
            break
    return minutes


def _length(found: Survey) -> float:
    """Of an episode, once it is played well."""
    seen = [episode.length for episode in found.probe.episodes]
    return found.probe.horizon or (min(5 * float(np.mean(seen)), 1000) if seen else 1000)


def _eval_episodes(found: Survey, budget: Budget) -> int:
    acting = (2e6 + recipes.image_flops(found)) / found.flops
    episode = _length(found) * (found.probe.step_seconds + acting)
    return int(np.clip(EVALUATING * budget.seconds / episode, 4, 100))


def _seen(found: Survey) -> str:
    probe = found.probe
    if not probe.steps:
        return "No random steps were played, so the choice rests on the spaces and on any log."
    facts: list[Any] = [
        f"a step takes {1e6 * found.step_seconds:,.{int(found.step_seconds < 1e-5)}f} microseconds",
        f"episodes last up to {probe.horizon:,} steps" if probe.horizon else "no time limit showed",
        f"{probe.informative:.0%} of rewards tell something",
    ]
    if probe.episodes:
        facts.append(f"the return is {np.mean([x.score for x in probe.episodes]):.4g}")
    return f"In {probe.steps:,} steps of random play: {', '.join(facts)}."
