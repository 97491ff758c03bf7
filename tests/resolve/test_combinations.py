"""Every kind of run against every algorithm and every other kind, as the table has them."""

import contextlib
import itertools
import re
from pathlib import Path

import combined_probes
import pytest
from helpers import slow

import rollick
from rollick.agents import ALGORITHMS
from rollick.cli import main
from rollick.config.layers import all_settings
from rollick.config.request import request_for
from rollick.resolve import combinations, lists
from rollick.resolve.combinations import CONFLICTS, KINDS, add_own_kind, can_meet, list_working
from rollick.resolve.preparation import prepare
from rollick.storage import folder

ENV = f"{combined_probes.__file__}:make"
# For each kind: the environment's arguments, the settings, and words of which a refusal has one.
HOW = {
    "limits": ({}, {"limit": {"cost": 9}}, "--limit"),
    "self-play": ({"several": True}, {"opponent": "self"}, "self-play|every seat|--opponent"),
    "a fixed opponent": ({"several": True}, {"opponent": "random"}, "--opponent"),
    "a team": ({"several": True}, {}, "team|several agents"),
    "a log alone": ({}, {"data": "log.csv"}, "log"),
    "a log and an environment": ({}, {"data": "log.csv"}, "log|--data|demonstrations"),
    "cloning first": ({}, {"data": "log.csv", "clone_updates": 2}, "log|--data|clone"),
    "lists": ({"lists": True}, {}, "list"),
    "a pointer": ({"lists": True}, {"pointer": "action"}, "--pointer"),
    "mixed actions": ({"actions": "mixed"}, {}, "action space|moves"),
    "parameterised actions": ({"actions": "parameterised"}, {}, "action space|moves|parameters"),
    "memory": ({}, {"memory": "gru"}, "memory"),
    "past actions": ({}, {"past_actions": True}, "--past-actions"),
    "a limit on change": ({}, {"max_change": 0.5, "ordered": "all"}, "--max-change"),
    "a base controller": ({}, {"base": f"{combined_probes.__file__}:rest"}, "--base"),
    "hindsight": ({"goals": True}, {"hindsight": "future"}, "hindsight"),
    "novelty": ({}, {"novelty": True}, "--novelty"),
    "redistributed rewards": ({}, {"redistribute": True}, "--redistribute"),
    "a learned model": ({}, {"model_share": 0.5}, "--model-share"),
    "durations": ({}, {"durations": True}, "--durations"),
    "workers": ({}, {"workers": 1}, "--workers"),
    "several devices": ({}, {"devices": 2}, "--devices"),
    "a single instance": ({}, {"single_instance": True}, "single instance"),
    "a vector environment": ({"vector": True}, {}, "vector environment"),
    "a varied environment": ({}, {"vary_env": {"level": [1, 2]}}, "--vary-env"),
    "a validation split": ({}, {"eval_env_args": {"level": 1}}, "--eval-env-args"),
}
PAIRS = [pair for pair in itertools.combinations(KINDS, 2) if can_meet(*pair)]


def arguments_for(algorithm, kinds):
    """What `train` is given for a run of these kinds. It writes any log that is needed."""
    accepts = ALGORITHMS[algorithm].accepts
    usual = "choice" if {"choice", "team", "game"} & {*accepts} else accepts[0]
    if "a base controller" in kinds and "continuous" in accepts:
        usual = "continuous"
    env_args, settings = {"actions": usual}, {}
    for kind in (kinds := add_own_kind(algorithm, kinds)):
        env_args, settings = env_args | HOW[kind][0], settings | HOW[kind][1]
    if "pointer" in settings:
        if env_args["actions"] == "continuous" and "mixed" in accepts:
            env_args["actions"] = "mixed"
        settings["pointer"] = {"mixed": "pick", "parameterised": "0"}.get(
            env_args["actions"], "action"
        )
    if "monte_carlo" in all_settings(ALGORITHMS[algorithm]):
        settings["monte_carlo"] = 0
    if "data" in settings:
        if env_args.get("lists"):
            # A row of a log has a fixed number of columns.
            env_args["lists"], settings["tables"] = "table", "items"
        one = {name: x for name, x in env_args.items() if name not in ("several", "vector")}
        settings["data"] = write_log(one)
    env = ENV
    if "a log alone" in kinds:
        env, settings["eval_env"] = None, ENV
    return {"algorithm": algorithm, "env": env, "env_args": env_args, **settings}


def write_log(env_args):
    path = Path("-".join(f"{name}_{x}" for name, x in env_args.items()) + ".csv")
    if not path.exists():
        words = [f"{name}={x}" for name, x in env_args.items()]
        trace = ["--episodes", "3", "--trace", str(path)]
        main(["eval", "random", "--env", ENV, "--env-args", *words, *trace])
    return str(path)


def can_be_asked_for(algorithm, kinds):
    pairs = itertools.combinations(add_own_kind(algorithm, kinds), 2)
    return algorithm != "alphazero" and all(can_meet(*pair) for pair in pairs)


def representatives(kinds):
    """One algorithm that can do them all, or else one for each that can do that alone."""
    choices = [list_working(*kinds)] if list_working(*kinds) else map(list_working, kinds)
    names = {min(own, key=lambda name: name not in ("ppo", "dqn", "iql")) for own in choices}
    return sorted(name for name in names if can_be_asked_for(name, kinds))


def resolve(**arguments):
    with contextlib.ExitStack() as opened:
        return prepare(request_for(**arguments), None, None, opened)[1]


def check_against_the_table(algorithm, kinds):
    """It resolves if the table says so. If not, the refusal is about one of these kinds."""
    arguments = arguments_for(algorithm, kinds)
    if algorithm in list_working(*kinds):
        resolve(**arguments)
    else:
        words = "|".join(HOW[kind][2] for kind in add_own_kind(algorithm, kinds))
        with pytest.raises(rollick.Refused, match=words):
            resolve(**arguments)


@pytest.fixture(autouse=True)
def short_rehearsals(monkeypatch):
    monkeypatch.setattr(lists, "STEPS", 5)


def test_the_table_names_only_settings_and_facts_that_exist():
    known = {name for kind in ALGORITHMS.values() for name in all_settings(kind)}
    known |= {x for name, x in vars(combinations).items() if name.isupper() and isinstance(x, str)}
    used = {name for each in CONFLICTS for name in (*each.features, *each.exceptions)}
    assert used.union(*KINDS.values()) <= known and HOW.keys() == KINDS.keys()


def test_a_refusal_names_a_flag_or_an_algorithm_that_cures_it():
    for reason in filter(None, (each.reason for each in CONFLICTS)):
        assert re.search(r"--\w|\{others\}|Use ppo|[Ll]eave (it|out)|Give rollick", reason), reason


@pytest.mark.parametrize("kind", KINDS)
def test_each_algorithm_takes_a_kind_of_run_or_is_refused_as_the_table_says(kind):
    names = [name for name in ALGORITHMS if can_be_asked_for(name, [kind])]
    # Each of these starts a process.
    for algorithm in ["ppo", "erl", "mappo", "iql"] if kind == "workers" else names:
        check_against_the_table(algorithm, [kind])


@pytest.mark.parametrize("pair", PAIRS, ids=" with ".join)
def test_each_pair_works_or_is_refused_as_the_table_says(pair):
    assert representatives(pair)
    for algorithm in representatives(pair):
        check_against_the_table(algorithm, pair)


class ReachedTheFolder(Exception):
    pass


@slow
@pytest.mark.parametrize(
    "pair", [x for x in PAIRS if "several devices" not in x], ids=" with ".join
)
def test_a_pair_that_the_table_allows_is_traced_and_meets_no_later_refusal(pair, monkeypatch):
    def claim(*arguments):
        raise ReachedTheFolder

    monkeypatch.setattr(folder, "claim", claim)
    for algorithm in {*representatives(pair)} & {*list_working(*pair)}:
        with pytest.raises(ReachedTheFolder):
            rollick.train(**arguments_for(algorithm, pair), steps=64, hidden=4)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({"env_args": {"several": True}, "memory": "gru"}, "mappo"),
        ({"limit": {"cost": 9}}, "ppo"),
    ],
)
def test_the_automatic_choice_is_one_that_the_table_allows(arguments, expected):
    assert resolve(env=ENV, steps=300, **arguments).algorithm == expected


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        ("sweep ppo,dqn CartPole-v1 --limit cost=1", "dqn cannot keep a --limit"),
        ("sweep ppo,iql CartPole-v1", "iql learns from a log"),
        ("tune iql --data log.csv --vary gamma 0.5 0.9", "Add --eval-env"),
        ("tune ppo CartPole-v1 --single-instance --vary workers 0 1", "a single instance"),
        ("train ppo CartPole-v1 --seeds 0 1 --clone-updates 5", "--clone-updates needs a log"),
        ("sweep ppo CartPole-v1 --single-instance --jobs 2", "take turns at the one"),
        ("sweep ppo CartPole-v1 --single-instance --ray auto", "take turns at the one"),
    ],
)
def test_many_runs_are_refused_before_any_of_them_trains(words, reason, capsys):
    if words.startswith("tune"):
        pytest.importorskip("optuna")
    Path("log.csv").write_text("observation,action,reward\n0,0,0\n1,1,1\n")
    assert main([*words.split(), "--out", "out"]) == 2
    assert reason in " ".join(capsys.readouterr().err.split()) and not Path("out").exists()
