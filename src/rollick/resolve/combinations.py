"""The table of what cannot be combined. Whatever it leaves out works.

A run is described by a set of features: the name of each setting that it turns on, and the facts
below. The refusals before a run, the automatic choice, `sweep`, `tune` and the manual's matrix all
read this table, and a test tries every pair of `KINDS` against it.
"""

import itertools
from collections.abc import Callable, Collection, Iterator
from typing import NamedTuple

from rollick.agents import ALGORITHMS
from rollick.agents.base import ActionKind, Agent
from rollick.config.layers import AUTO, Draft
from rollick.config.run import SELF
from rollick.envs.outside import Outside
from rollick.errors import flag
from rollick.settings import settings_of
from rollick.spaces.info import EnvInfo

# These facts follow from the settings.
ENV, LOG, LOG_ALONE, LOG_AND_ENV = "environment", "log", "log alone", "log and environment"
GUIDED, SINGLE, FROM_PYTHON = "policy and its log", "single instance", "stepped from Python"
SELF_PLAY, FIXED_OPPONENT = "self-play", "fixed opponent"
EVALUATED, ENV_ARGS, TUNED, OWN_LOOP = "evaluated", "arguments", "tuned", "own loop"
SCRIPT = "script that plays the log"
# These are known only once the environment is open.
ONE_AGENT, TURNS, VECTOR = "one agent", "turns", "vector environment"
# These are known from its spaces.
TEAM, LISTS, MIXED, PARAMETERISED = "team", "lists", "mixed actions", "parameterised actions"
IMAGES, MASKS = "images", "masks"  # masks show only in a first frame
MISFIT = "actions that the algorithm does not take"  # which is then the first thing to say

Test = Callable[[type[Agent]], bool]


class Conflict(NamedTuple):
    """A run is refused if it has all of these features, and none of the exceptions."""

    features: tuple[str, ...]
    # It may hold {algorithm}, {env} and {others}, which are the algorithms that would work. It is
    # None where the refusal comes from matching the spaces or making the agent, which can say more.
    reason: str | None
    exceptions: tuple[str, ...] = ()
    algorithms: Test | None = None  # those that it holds for, if not for all


def has_replay(kind: type[Agent]) -> bool:
    return "buffer_size" in settings_of(kind)


def _takes(action: ActionKind) -> Test:
    return lambda kind: action in kind.accepts


def _lacks(*actions: ActionKind) -> Test:
    return lambda kind: {*actions}.isdisjoint(kind.accepts)


def _each(
    feature: str,
    settings: str,
    reason: str,
    exceptions: tuple[str, ...] = (),
    algorithms: Test | None = None,
) -> Iterator[Conflict]:
    """Give a conflict between a feature and each of these settings, which fills in {flag}."""
    for name in settings.split():
        yield Conflict(
            (feature, name), reason.replace("{flag}", flag(name)), exceptions, algorithms
        )


FROM_LOGS = [name for name, kind in ALGORITHMS.items() if kind.needs_log or not kind.looks_ahead]
_ONLY_LOGS = (
    "{algorithm} learns from a log: rollick train {algorithm} --data LOG. To score it on an "
    "environment as it learns, add --eval-env."
)
_OPENS_AGAIN = "which a single instance does not allow. Give a class or function that makes one"
_NO_OPENING = (
    "The survey's steps fill one agent's replay, which this run lacks. Use --opening-steps none."
)
_ONE_POLICY = "which {algorithm} cannot train. Use ppo or dqn."

# The first conflict that a run meets is the one that it is told of.
CONFLICTS = (
    # A `Learner`, whose steps come from the user's own loop.
    *_each(
        OWN_LOOP,
        "workers vary_env opponent action_repeat pixels end_on_life_loss reward_function "
        "metrics_function joint same_action",
        "{flag} works on an environment that rollick steps. With a Learner, do it in your loop.",
    ),
    Conflict(
        (OWN_LOOP, SCRIPT),
        "A script needs an environment to play, and a Learner has none. Leave it out, or give it "
        "as base=.",
    ),
    Conflict(
        (OWN_LOOP, "hindsight"),
        "--hindsight asks the environment how other goals would be rewarded, and a Learner has "
        "none to ask. Leave it out.",
    ),
    Conflict((OWN_LOOP, "devices"), "A Learner learns on one device. Leave out --devices."),
    *_each(
        OWN_LOOP,
        "eval_every eval_env_args keep_at video_every watch_every",
        "With a Learner, {flag} needs an eval_env to play on. Give one, or leave it out.",
        ("eval_env",),
    ),
    Conflict(
        (OWN_LOOP,),
        "{algorithm} starts and stops each episode by itself, which your own loop does not allow. "
        "Use {others}.",
        algorithms=lambda kind: kind.controls_resets,
    ),
    # A log, alone or beside an environment.
    *_each(ENV, "columns clone_updates", "{flag} needs a log. Give --data.", (LOG,)),
    Conflict(
        ("script_steps",),
        "--script-steps is for a script. Give one as --demonstrations.",
        (SCRIPT,),
    ),
    Conflict(
        (SCRIPT, "base"),
        "A run either corrects a script, with --base, or learns to replace it. Leave one out.",
    ),
    Conflict(
        ("data", "demonstrations"), "--data and --demonstrations both give the log. Give one."
    ),
    Conflict((ENV,), _ONLY_LOGS, (LOG,), lambda kind: kind.needs_log),
    Conflict((ENV,), _ONLY_LOGS, (), lambda kind: not kind.goes_online),
    Conflict(
        (LOG_ALONE,),
        "{algorithm} needs an environment: rollick train {algorithm} ENV --data LOG. From a log "
        f"alone, use {', '.join(FROM_LOGS)}, or name no algorithm.",
        algorithms=lambda kind: kind.looks_ahead and not kind.needs_log,
    ),
    *_each(
        LOG_ALONE,
        "episodes workers vary_env prioritised hindsight store_above opponent pointer "
        "clone_updates novelty redistribute",
        "{flag} needs an environment to train on. With a log alone, leave it out.",
    ),
    *_each(
        LOG_ALONE,
        "eval_every stop_at keep_at video_every watch_every",
        "{flag} needs --eval-env. With a log alone, leave it out.",
        ("eval_env",),
    ),
    Conflict(
        (LOG_ALONE, "limit"),
        "--limit needs an environment to train on, since a log's costs are not read. With a log "
        "alone, take a price for each cost off the reward column.",
    ),
    Conflict((LOG_ALONE, "devices"), "A log alone is learned on one device. Leave out --devices."),
    Conflict(
        (LOG_ALONE, ENV_ARGS),
        "With a log alone, --env-args are for an --eval-env. Give one, or neither.",
        ("eval_env",),
    ),
    Conflict(
        (LOG_ALONE, "eval_env_args"),
        "With a log alone, --eval-env-args are for an --eval-env. Give one.",
        ("eval_env",),
    ),
    Conflict(
        (LOG_ALONE, TEAM),
        "A log holds one agent's steps, and the --eval-env has several agents or players, so it "
        "cannot give this run its spaces. Leave out --eval-env.",
        ("joint", "same_action"),
    ),
    Conflict(
        (LOG_AND_ENV, TEAM),
        "A log holds one agent's steps, and {env} has several agents. Leave out the log.",
    ),
    # A log has the environment's own frames and rewards, and none of what these make of them.
    *_each(
        LOG,
        "reward_function action_repeat end_on_life_loss limit",
        "A log is learned as it was logged, so cannot go with {flag}. Leave one out.",
    ),
    Conflict(
        (PARAMETERISED, "clone_updates"),
        "A choice with parameters cannot be cloned. Leave out --clone-updates.",
        algorithms=_takes("parameterised"),
    ),
    Conflict(
        (LOG_AND_ENV, PARAMETERISED),
        "{algorithm} has no replay for a log, and a choice with parameters cannot be cloned. Use "
        "{others}.",
        (GUIDED,),
        lambda kind: not has_replay(kind),
    ),
    Conflict((LOG, "durations"), "A log's durations are not read. Leave out --durations."),
    *(
        Conflict((kind, "durations"), "--durations is for one agent, and {env} has several.")
        for kind in (TEAM, SELF_PLAY, FIXED_OPPONENT)
    ),
    # Games.
    Conflict(
        (SELF_PLAY, ONE_AGENT),
        "{env} has one agent, so it has no seat for an opponent. Leave it out.",
    ),
    Conflict(
        (TURNS,),
        f"{{env}} is a turn-based game, {_ONE_POLICY}",
        algorithms=lambda kind: "team" in kind.accepts or kind.controls_resets,
    ),
    Conflict(
        (SELF_PLAY,),
        f"{{env}} is to have one policy in every seat, {_ONE_POLICY}",
        algorithms=lambda kind: "team" in kind.accepts or kind.controls_resets,
    ),
    Conflict(
        (FIXED_OPPONENT,),
        "{algorithm} searches only in self-play. Leave out --opponent, or use {others}.",
        algorithms=_takes("game"),
    ),
    Conflict(
        (FIXED_OPPONENT,),
        "{algorithm} trains a team, and a fixed --opponent leaves it one seat. Leave that out, or "
        "use {others}.",
        algorithms=_takes("team"),
    ),
    Conflict(
        (SELF_PLAY, FROM_PYTHON),
        "{algorithm} searches inside compiled code, and a setting here steps the game from Python. "
        "Leave out --workers, --no-twin and any function or option that changes each step.",
        algorithms=_takes("game"),
    ),
    Conflict(
        (SELF_PLAY, "stop_at"),
        "Self-play's own returns do not show its strength, so --stop-at needs evaluations. Set "
        "--eval-every above 0.",
        (EVALUATED,),
    ),
    *_each(
        SELF_PLAY,
        "joint same_action data demonstrations hindsight limit pointer novelty redistribute",
        "{flag} does not work in self-play of {env}. Leave it out, or give a fixed --opponent.",
    ),
    *_each(TURNS, "action_repeat", "{flag} does not work in self-play of {env}. Leave it out."),
    *_each(
        SELF_PLAY,
        "frame_stack past_actions",
        "{flag} does not work in self-play of {env} by {algorithm}. Leave it out.",
        algorithms=_takes("game"),
    ),
    *_each(
        FIXED_OPPONENT,
        "joint same_action",
        "{flag} is for a team, and a fixed --opponent leaves one seat. Leave one of them out.",
    ),
    Conflict((FIXED_OPPONENT, "hindsight"), "A game has no goals for --hindsight. Leave it out."),
    Conflict((SELF_PLAY, MIXED), None),
    Conflict((SELF_PLAY, PARAMETERISED), None),
    # Teams.
    *_each(
        ONE_AGENT,
        "joint same_action",
        "{flag} is for a team, and {env} has one agent. Leave it out.",
    ),
    Conflict((TEAM, "pointer"), "The agents of a team cannot point at items. Leave out --pointer."),
    Conflict(
        (TEAM, "hindsight"),
        "--hindsight relabels one agent's goals, and {env} is a team. Leave it out.",
    ),
    Conflict((TEAM, MIXED), None),
    Conflict((TEAM, PARAMETERISED), None),
    Conflict((TEAM,), None, ("joint", "same_action"), _lacks("team")),
    # What stands between the agent's action and the environment.
    Conflict(
        (TEAM, "past_actions"),
        "--past-actions shows one policy its own actions, and each agent of {env} has a policy. "
        "Use --memory, or drive them as one with --joint.",
        ("joint", "same_action"),
    ),
    Conflict(
        ("pointer", "past_actions"),
        "A --pointer's action is a row of a list that has since changed, so --past-actions would "
        "show nothing of use. Leave one out.",
    ),
    *_each(TEAM, "max_change base", "{flag} is for one agent, and {env} is a team. Leave it out."),
    *_each(
        SELF_PLAY,
        "max_change base",
        "{flag} does not work in self-play of {env}. Leave it out, or give a fixed --opponent.",
    ),
    *_each(
        "pointer",
        "max_change base",
        "The rows that a --pointer picks have no order, which {flag} needs. Leave one out.",
    ),
    Conflict((PARAMETERISED, "max_change"), None),
    Conflict((PARAMETERISED, "base"), None),
    Conflict((MIXED, "base"), None),
    Conflict(
        (LOG, "base"),
        "With --base the agent's action is a correction, and a log holds none. Leave one out.",
    ),
    Conflict(
        ("action_repeat", "base"),
        "A --base acts at every step, and --action-repeat would slow it down. Leave one out.",
    ),
    Conflict(
        ("base",),
        "{algorithm} cannot learn a correction to a --base. Use {others}.",
        algorithms=lambda kind: "continuous" not in kind.accepts or kind.controls_resets,
    ),
    # A learned model predicts one agent's next numbers, its reward and the episode's end.
    *(
        Conflict(
            (fact, "model_share"),
            f"A learned model cannot predict {what}. Leave out --model-share.",
        )
        for fact, what in (
            (IMAGES, "images"),
            (LISTS, "lists"),
            (MASKS, "which moves will be legal"),
            (TEAM, "the steps of a team"),
            (SELF_PLAY, "an opponent that is learning too"),
        )
    ),
    *_each(
        "model_share",
        "limit durations hindsight pointer",
        "A learned model does not predict what {flag} needs. Leave out that or --model-share.",
    ),
    *_each(
        "model_share",
        "memory prioritised monte_carlo",
        "{flag} reads steps from replay, and imagined steps are never there. Leave out that or "
        "--model-share.",
    ),
    Conflict(
        ("model_share",),
        "{algorithm} learns only from actions that were really taken. Leave out --model-share.",
        algorithms=lambda kind: kind.needs_log or not kind.looks_ahead,
    ),
    Conflict(
        ("model_share",),
        "{algorithm} has a population, and no one policy to imagine with. Leave out --model-share.",
        algorithms=lambda kind: kind.controls_resets and has_replay(kind),
    ),
    Conflict(("model_share",), None, (), lambda kind: not has_replay(kind)),
    # Redistributed rewards.
    *(
        Conflict(
            ("redistribute", fact),
            f"--redistribute models one agent's reward from numbers, and not {what}. Leave it out.",
        )
        for fact, what in ((IMAGES, "from images"), (LISTS, "from lists"), (TEAM, "a team's"))
    ),
    *_each(
        "redistribute",
        "novelty hindsight model_share monte_carlo",
        "{flag} works on the rewards as they were paid. Leave out that or --redistribute.",
    ),
    # What only some algorithms can do.
    Conflict(
        (LOG_AND_ENV,),
        "{algorithm} has no replay for demonstrations. Add --clone-updates 2000, or use {others}.",
        ("clone_updates", GUIDED, MISFIT),
        lambda kind: not has_replay(kind),
    ),
    Conflict(
        ("limit",),
        "{algorithm} cannot keep a --limit. Use {others}.",
        algorithms=lambda kind: not kind.keeps_limits,
    ),
    Conflict(
        ("pointer",),
        "{algorithm} cannot point at an item (--pointer). Use {others}.",
        algorithms=lambda kind: not kind.can_point,
    ),
    *(
        Conflict(
            (name,),
            f"{{algorithm}} learns from whole returns, and would ignore --{name}. Use {{others}}.",
            algorithms=lambda kind: kind.controls_resets and not has_replay(kind),
        )
        for name in ("novelty", "redistribute")
    ),
    Conflict(
        ("redistribute",),
        "{algorithm} credits no action with a later reward. Leave out --redistribute.",
        algorithms=lambda kind: not kind.looks_ahead,
    ),
    Conflict(
        (MIXED, "atoms"),
        "{algorithm} has --atoms only for actions that are all numbers. Leave it out.",
        algorithms=_takes("mixed"),
    ),
    *(
        Conflict(
            ("atoms",),
            "--atoms needs returns of a known size. Add --normalise-rewards --largest-return 5.",
            (needed,),
            _takes("continuous"),
        )
        for needed in ("normalise_rewards", "largest_return")
    ),
    Conflict(("memory",), None, (), lambda kind: not kind.can_remember),
    Conflict(("hindsight",), None, (), lambda kind: not has_replay(kind)),
    Conflict((MIXED,), None, (), _lacks("mixed")),
    # One that takes mixed actions learns every parameter as if it applied.
    Conflict((PARAMETERISED,), None, (), _lacks("parameterised", "mixed")),
    Conflict(
        (VECTOR,),
        "{algorithm} starts and stops each environment by itself, which a vector environment does "
        "not allow. Give rollick the single environment instead.",
        algorithms=lambda kind: kind.controls_resets,
    ),
    # The survey's steps, which the config of an automatic run may ask for.
    Conflict(("opening_steps",), _NO_OPENING, algorithms=lambda kind: not has_replay(kind)),
    *(Conflict((other, "opening_steps"), _NO_OPENING) for other in (TEAM, SELF_PLAY)),
    # An environment that can be opened only once.
    Conflict(
        (SINGLE, "workers"),
        f"--workers opens the environment again in each process, {_OPENS_AGAIN}, or leave out "
        "--workers.",
    ),
    Conflict(
        (SINGLE, "vary_env"), f"--vary-env opens an environment for each value, {_OPENS_AGAIN}."
    ),
    Conflict(
        (SINGLE, "eval_env_args"),
        f"--eval-env-args opens the environment a second time, {_OPENS_AGAIN}, or another "
        "--eval-env.",
        ("eval_env",),
    ),
    Conflict((VECTOR, "workers"), None),
    Conflict((VECTOR, "vary_env"), None),
    # A search for settings.
    Conflict(
        (TUNED, LOG_ALONE),
        "A search judges by evaluations, which a log cannot give. Add --eval-env.",
        ("eval_env",),
    ),
    Conflict((TUNED,), "A search judges by evaluations. Set --eval-every above 0.", (EVALUATED,)),
)

# The kinds of run that the manual shows, by the features that each has.
KINDS = {
    "limits": {"limit"},
    "self-play": {SELF_PLAY, "opponent"},
    "a fixed opponent": {FIXED_OPPONENT, "opponent"},
    "a team": {TEAM},
    "a log alone": {LOG, LOG_ALONE, "data", "eval_env"},
    "a log and an environment": {LOG, LOG_AND_ENV, "data"},
    "cloning first": {LOG, LOG_AND_ENV, "data", "clone_updates"},
    "lists": {LISTS},
    "a pointer": {LISTS, "pointer"},
    "mixed actions": {MIXED},
    "parameterised actions": {PARAMETERISED},
    "memory": {"memory"},
    "past actions": {"past_actions"},
    "a limit on change": {"max_change"},
    "a base controller": {"base", FROM_PYTHON},
    "hindsight": {"hindsight"},
    "novelty": {"novelty"},
    "redistributed rewards": {"redistribute"},
    "a learned model": {"model_share"},
    "durations": {"durations"},
    "workers": {"workers", FROM_PYTHON},
    "several devices": {"devices"},
    "a single instance": {SINGLE},
    "a vector environment": {VECTOR},
    "a varied environment": {"vary_env", FROM_PYTHON},
    "a validation split": {"eval_env_args"},
}
# No run is of two kinds in one of these groups, or one of them includes the other.
ALTERNATIVES = (
    {"self-play", "a fixed opponent", "a team", "a vector environment"},
    {"a log alone", "a log and an environment", "cloning first"},
    *({"a log alone", other} for other in ("a single instance", "a vector environment")),
    {"lists", "a pointer"},
    {"mixed actions", "parameterised actions"},
)


def can_meet(first: str, second: str) -> bool:
    """Return True if these two `KINDS` make a pair that someone could ask for."""
    return first != second and not any({first, second} <= group for group in ALTERNATIVES)


def find_conflicts(features: Collection[str], kind: type[Agent] | None) -> Iterator[Conflict]:
    """Give the conflicts of a run. With no algorithm, those are the ones that hold for all."""
    for conflict in CONFLICTS:
        is_met = all(name in features for name in conflict.features)
        is_excepted = any(name in features for name in conflict.exceptions)
        holds = conflict.algorithms is None or (kind is not None and conflict.algorithms(kind))
        if is_met and holds and not is_excepted:
            yield conflict


def list_able(features: Collection[str]) -> list[str]:
    """List the algorithms that no conflict of their own keeps from a run with these features."""
    return [
        name
        for name, kind in ALGORITHMS.items()
        if not any(each.algorithms and each.reason for each in find_conflicts(features, kind))
    ]


def add_own_kind(algorithm: str, kinds: Collection[str]) -> set[str]:
    """Add to these `KINDS` any without which the algorithm cannot run at all."""
    kind = ALGORITHMS[algorithm]
    if kind.needs_log and not any(LOG in KINDS[name] for name in kinds):
        return {*kinds, "a log alone"}
    own: dict[tuple[ActionKind, ...], list[str]] = {
        ("team",): ["a team"],
        ("parameterised",): ["parameterised actions"],
    }
    return {*kinds, *own.get(kind.accepts, ())}


def list_working(*wanted: str) -> list[str]:
    """List the algorithms that can train a run that is of all these `KINDS` at once.

    A search is left out, since it trains only by self-play of a game that is written in JAX.
    """
    working = []
    for name, kind in ALGORITHMS.items():
        kinds = add_own_kind(name, wanted)
        features = {feature for each in kinds for feature in KINDS[each]}
        if LOG_ALONE not in features:
            features.add(ENV)
        is_possible = all(can_meet(*pair) for pair in itertools.combinations(kinds, 2))
        if is_possible and "game" not in kind.accepts and not any(find_conflicts(features, kind)):
            working.append(name)
    return working


def find_features(draft: Draft, info: EnvInfo | None) -> set[str]:
    """Describe a run, as far as is known. `info` is None until the environment is open."""
    settings = draft.settings
    run, options, has_env = settings.run, settings.env, not settings.is_offline
    features = {*run.changed(run.values()), *options.changed(options.values())} - {"eval_every"}
    features |= {name for name, value in settings.agent.values().items() if value}
    is_self_play = has_env and (run.opponent == SELF or bool(info and info.takes_turns))
    facts = {
        "eval_every": bool(draft.asked.get("eval_every")),  # which every run has by default
        ENV: has_env,
        LOG: run.log is not None,
        LOG_ALONE: not has_env,
        LOG_AND_ENV: has_env and run.log is not None,
        GUIDED: run.is_guided,
        SCRIPT: run.script is not None,
        SINGLE: has_env and settings.is_single_instance,
        OWN_LOOP: isinstance(settings.factory, Outside),
        FROM_PYTHON: bool(run.workers or options.need_python or not run.twin),
        SELF_PLAY: is_self_play,
        FIXED_OPPONENT: run.opponent not in (None, SELF),
        EVALUATED: run.evaluates,
        ENV_ARGS: bool(settings.factory.arguments),
    }
    if info:
        facts |= {ONE_AGENT: not info.is_team, TEAM: info.is_team and not is_self_play}
        facts |= {TURNS: is_self_play and info.takes_turns, VECTOR: info.is_vector}
    if facts[SINGLE] and facts[LOG_AND_ENV] and (info is None or draft.algorithm == AUTO):
        features.add("clone_updates")  # which a rule has yet to add
    return features | {name for name, holds in facts.items() if holds}
