"""Choosing an algorithm and its settings from a survey of the task. docs/auto.md has the rules."""

import math
import textwrap

import numpy as np

from rollick.agents import ALGORITHMS
from rollick.config import presets
from rollick.config.layers import Draft, Layer, Origin
from rollick.core import Choices, Continuous, MixedActions
from rollick.datasets.dataset import Dataset
from rollick.envs.allowance import SurveyAllowance
from rollick.resolve import exploration, few_steps, one_step, opening, recipes, starting
from rollick.resolve.adapting import adapt
from rollick.resolve.combinations import has_replay
from rollick.resolve.costs import Recipe, Resources, image_flops
from rollick.resolve.fallbacks import plan_other_recipes
from rollick.resolve.survey import Survey, survey

RECIPES = recipes.RECIPES | {"bandit": one_step.bandit}
# Steps that a method without replay needs the time for, to be the better choice.
ENOUGH_FOR_CHOICES, ENOUGH_FOR_IMAGES, ENOUGH_FOR_CONTROL = 120_000, 300_000, 3_000_000
ENOUGH_FOR_TEAMS, MOST_MEMBERS = 1_000_000, 6
ENOUGH_FOR_QUANTITIES, ENOUGH_FOR_TRADES = 300_000, 1_000_000
# In floating-point operations' worth of time, which holds on a fast machine and a slow one.
CHEAP_STEP = 3e6
SLOW_STEP = 1e-3  # seconds, from which workers repay their messages
MOST_WORKERS = 8
UNASKED_STEPS, UNASKED_MINUTES = 500_000, (0.5, 1, 2, 5, 10, 20)
EVALUATING = 0.006  # of the budget, for each evaluation


def choose_algorithm(
    draft: Draft, allowance: SurveyAllowance | None = None, log: Dataset | None = None
) -> Draft:
    """Survey the task, and choose an algorithm and a layer of settings under those given."""
    draft, wanted = starting.narrow_choice(draft)
    found, asked, run = survey(draft, allowance, log, wanted), draft.asked, draft.settings.run
    settings, reasons, workers = dict(found.reading), list(found.reasons), run.workers
    is_slow = "workers" not in asked and found.can_be_sent and found.probe.step_seconds > SLOW_STEP
    if is_slow and found.is_timed:
        workers = _count_workers(found, run.num_envs if "num_envs" in asked else found.cores)
    seconds = 60 * (run.minutes or 0)
    steps: float | None = run.steps if asked.get("steps") else None
    if run.episodes and not steps:
        steps = run.episodes * recipes.estimate_length(found)
    budget = Resources(seconds or math.inf, steps or math.inf, found.step_seconds / max(workers, 1))
    if not (seconds or steps):
        settings["minutes"] = minutes = _choose_minutes(found, budget)
        budget = budget._replace(seconds=60 * minutes)
        reasons.append(
            f"with no budget given it gets {minutes:g} minutes (`rollick resume` with --minutes "
            "gives it more)"
        )
    algorithm, why = pick(found, budget)
    may_swap = algorithm == "sac" and "tqc" in found.algorithms
    if may_swap and recipes.one_critic_is_enough(found, budget):
        algorithm = "tqc"
        why += ", no episode ended early, and there is time for many updates"
    make = RECIPES.get(algorithm)
    recipe = make(found, budget) if make else Recipe({}, steps or 0, [])
    if scarce := few_steps.adapt(algorithm, found, budget, recipe, draft):
        algorithm, recipe = scarce
        settings |= opening.keep(found, allowance) if allowance else {}
    recipe = adapt(found, recipe)
    own = recipes.self_play(found, ALGORITHMS[algorithm], recipe) if found.seats else {}
    settings = recipes.common(found) | recipe.settings | own | settings
    if asked.get("network"):
        settings.pop("input_bins", None)
    wanted_envs = int(recipe.number("num_envs")) if make else 0
    if num_envs := found.info.num_envs or max(wanted_envs, workers):
        settings["num_envs"] = num_envs
    if is_slow:
        # Workers change nothing that is learned, once the number of environments is settled.
        most = run.num_envs if "num_envs" in asked else num_envs
        if workers := _count_workers(found, most):
            settings["workers"] = workers
            reasons.append(f"steps are slow, so {workers} workers take them")
    if budget.seconds < math.inf:
        settings.setdefault("eval_episodes", _choose_eval_episodes(found, budget))
    words = [f"Chose {algorithm}, since {why}", *recipe.reasons, *reasons]
    lines = [_describe_probe(found), "; ".join(words) + ". A flag overrides any of it."]
    layer = Layer(Origin.CHOICE, settings, tuple(textwrap.fill(line, 100) for line in lines))
    draft = draft.choose(algorithm, layer, None if make else presets.DEFAULT)
    # A trial of another recipe would spend steps that cannot be spared.
    return draft if scarce else draft.add(plan_other_recipes(draft, found, budget))


def _count_workers(found: Survey, num_envs: int) -> int:
    workers = min(found.cores, MOST_WORKERS, num_envs)
    return workers if workers > 1 else 0


def pick(found: Survey, budget: Resources) -> tuple[str, str]:
    """Pick the preferred algorithm if it fits, or else the first that does, with the reason."""
    liked, why = _prefer(found, budget)
    if liked in found.algorithms:
        return liked, why
    return found.algorithms[0], "it fits the spaces and all that was given"


def _prefer(found: Survey, budget: Resources) -> tuple[str, str]:
    actions = found.spec.actions
    if one_step.suits(found):
        return "bandit", "every episode is a single step"
    if team := found.spec.team:
        if found.spec.lists:
            return "ippo", "its members see lists, which a critic of their own views can pool"
        if found.spec.pictures or len(team.members) > MOST_MEMBERS:
            return "mappo", "it is a team too large for a critic of everyone's actions"
        return _pick_by_steps("mappo", "maddpg", recipes.ppo(found, budget).steps, ENOUGH_FOR_TEAMS)
    if found.seats:
        return "ppo", "it plays itself, and a game may need a random policy"
    is_continuous = isinstance(actions, Continuous | MixedActions)
    if found.spec.pointing and isinstance(actions, Choices) and not found.has_limits:
        return _pick_by_steps(
            "ppo", "dqn", recipes.ppo(found, budget).steps, ENOUGH_FOR_CHOICES / 2
        )
    is_ordered = isinstance(actions, Choices) and actions.ordered
    if is_ordered and found.is_masked:
        return "ppo", "its actions are quantities, with masks"
    if is_ordered:
        if recipes.rewards_are_rare(found) or found.has_goals:
            return "sac", "rewards are rare, and replay makes the most of each"
        return _pick_by_steps("ppo", "sac", recipes.ppo(found, budget).steps, ENOUGH_FOR_QUANTITIES)
    if found.has_many_options or not (is_continuous or isinstance(actions, Choices)):
        return "ppo", "its actions have many parts or options"
    if found.has_limits and not is_continuous:
        return "ppo", "it can keep limits with discrete actions"
    with_replay = "sac" if is_continuous else "dqn"
    if found.has_goals:
        return with_replay, "it has goals, which replay can relabel"
    if found.lateness or "memory" in found.reading:
        # Whole stretches of fresh play carry a reward back further than a critic's steps do.
        steps = recipes.ppo(found, budget).steps
        return _pick_by_steps("ppo", with_replay, steps, ENOUGH_FOR_CHOICES / 2)
    if found.spec.pictures and not is_continuous:
        steps = recipes.pqn(found, budget).steps
        return _pick_by_steps("pqn", with_replay, steps, ENOUGH_FOR_IMAGES)
    if recipes.rewards_are_rare(found) and (is_continuous or not exploration.has_new_scenes(found)):
        return with_replay, "rewards are rare, and replay makes the most of each"
    if (found.has_limits or isinstance(actions, MixedActions)) and not found.spec.pictures:
        # Replay values a reward and a cost apart, or each option, and errors swamp the difference.
        return _pick_by_steps("ppo", "sac", recipes.ppo(found, budget).steps, ENOUGH_FOR_TRADES)
    if is_continuous and (found.spec.pictures or budget.step_seconds * found.flops > CHEAP_STEP):
        return with_replay, "a step costs enough to be worth learning from many times"
    enough = ENOUGH_FOR_CONTROL if is_continuous else ENOUGH_FOR_CHOICES
    return _pick_by_steps("ppo", with_replay, recipes.ppo(found, budget).steps, enough)


def _pick_by_steps(
    on_policy: str, with_replay: str, steps: float, enough: float
) -> tuple[str, str]:
    if steps >= enough:
        return on_policy, f"the budget has room for about {_roughly(steps)} fresh steps"
    return with_replay, f"the budget has room for only about {_roughly(steps)} fresh steps"


def _roughly(number: float) -> str:
    return f"{float(f'{number:.1g}'):,.0f}"


def _choose_minutes(found: Survey, budget: Resources) -> float:
    """Choose the least time that has room for an ordinary number of steps."""
    for minutes in UNASKED_MINUTES:
        trial = budget._replace(seconds=60 * minutes)
        algorithm = pick(found, trial)[0]
        make = RECIPES.get(algorithm, recipes.sac)
        wanted = UNASKED_STEPS * (0.2 if has_replay(ALGORITHMS[algorithm]) else 1)
        if make(found, trial).steps >= wanted * max(found.spec.vector / 4, 1) ** 0.75:
            break
    return minutes


def _choose_eval_episodes(found: Survey, budget: Resources) -> int:
    acting = (2e6 + image_flops(found)) / found.flops
    episode = recipes.estimate_length(found) * (found.probe.step_seconds + acting)
    return int(np.clip(EVALUATING * budget.seconds / episode, 4, 100))


def _describe_probe(found: Survey) -> str:
    probe = found.probe
    if not probe.steps:
        return "No random steps were played, so the choice rests on the spaces and on any log."
    seconds = found.step_seconds if found.is_timed else probe.step_seconds
    facts = [
        f"a step takes {1e6 * seconds:,.{int(seconds < 1e-5)}f} microseconds",
        f"episodes last up to {probe.horizon:,} steps" if probe.horizon else "no time limit showed",
        f"{probe.informative:.0%} of rewards tell something",
    ]
    if probe.episodes:
        facts.append(f"the return is {np.mean([x.score for x in probe.episodes]):.4g}")
    return f"In {probe.steps:,} steps of random play: {', '.join(facts)}."
