"""These commands judge a policy: its score, how it compares, and what it goes by."""

import json
import math

import numpy as np

from rollick.analysis.comparison import Comparison
from rollick.analysis.decisions import compare, explain
from rollick.analysis.explanation import TreeOptions
from rollick.cli.flags import Parser
from rollick.cli.shared import (
    ENV_HOOKS,
    add_against,
    print_places,
    print_table,
    read_policy_and_env,
)
from rollick.envs.episodes import COST, OVER, SUMMED
from rollick.envs.variation import read_variation
from rollick.evaluation.evaluate import EvalOptions
from rollick.evaluation.statistics import in_figures, worst_tenth
from rollick.settings import settings_of

SHOWN_INPUTS = 12


def run_eval(words: list[str]) -> None:
    parser = Parser(
        "eval", "RUN [--against RUN ...] [settings]", "Score a policy on the real environment."
    )
    add_against(parser, "Compare on the same episodes")
    parser.add_argument(
        "--vary-env",
        nargs="+",
        action="append",
        metavar="WORD",
        help="An argument of the environment, then values or LOW..HIGH to play. May be repeated.",
    )
    parser.add_argument("--trace", metavar="FILE", help="A .csv or .parquet, with a row a step.")
    parser.add_argument(
        "--show-env-args", action="store_true", help="Show varied text in the trace and the page."
    )
    _add_outputs(parser)
    policy, name, given = read_policy_and_env(parser, words, settings_of(EvalOptions), ENV_HOOKS)
    as_json, varied = given.pop("json", False), dict[str, list[object]]()
    for argument, values in map(read_variation, given.pop("vary_env", ())):
        varied.setdefault(argument, []).extend(values)
    result = compare(policy, name=name, vary_env=varied, **given)
    if as_json:
        print(json.dumps(result.as_dict(), default=repr))
        return
    (_print_comparison if result.against else _print_score)(result)
    _print_variations(result)
    print_places(given, trace="trace", out="page")


def run_explain(words: list[str]) -> None:
    parser = Parser(
        "explain", "RUN [--out PAGE] [settings]", "Show what a policy goes by, and fit it a tree."
    )
    parser.add_argument("--script", metavar="FILE", help="A .py to write, with the tree as act.")
    _add_outputs(parser)
    settings = {k: x for k, x in settings_of(EvalOptions).items() if k != "stochastic"}
    settings |= settings_of(TreeOptions)
    policy, name, given = read_policy_and_env(parser, words, settings, ENV_HOOKS)
    as_json = given.pop("json", False)
    result = explain(policy, name=name, **given)
    if as_json:
        print(json.dumps(result.as_dict()))
        return
    shares = [[each.name, f"{each.dependence:.0%}"] for each in result.inputs[:SHOWN_INPUTS]]
    print_table([["input", "dependence"], *shares])
    print(f"\nA tree of {result.leaves} leaves copies it:\n\n{result.source}")
    _print_comparison(result.comparison)
    print_places(given, script="script", out="page")


def _add_outputs(parser: Parser) -> None:
    parser.add_argument("--out", metavar="PAGE", help="An .html to write, which opens offline.")
    parser.add_argument(
        "--names", nargs="+", metavar="NAME", help="For the observation's numbers, in order."
    )
    parser.add_argument("--json", action="store_true", help="Print one JSON object.")


def _print_score(comparison: Comparison) -> None:
    result = comparison.evaluation
    print(
        f"mean return {result.mean_return:.6g} +- {np.std(result.returns):.3g} over "
        f"{len(result.returns):,} episodes, from {min(result.returns):.6g} to "
        f"{max(result.returns):.6g}"
    )
    if result.is_one_history:
        print("They were all the same episode, which is a single sample.")
    for name, mean in {"length": np.mean(result.lengths), **result.means()}.items():
        # A cost with a limit gets a line of its own, with its total.
        is_limited = name.removesuffix(SUMMED) in (result.limits or ())
        if not (is_limited or name.startswith((COST, OVER))):
            print(f"mean {name} {mean:.6g}")
    for words in result.costs_in_words():
        print(f"mean {words}")
    if result.cut:
        print(f"{result.cut} were cut at {max(result.lengths):,} steps; --max-steps changes that.")
    if result.faults:
        print(f"{result.faults} more were cut by a step that raised, and are left out.")


def _print_comparison(result: Comparison) -> None:
    players = [(result.name, result.evaluation), *((x.name, x.evaluation) for x in result.against)]
    columns = [
        {"return": x.mean_return, "return, worst tenth": worst_tenth(x.returns)}
        | {"length": float(np.mean(x.lengths))}
        | {f"info/{name}": mean for name, mean in x.means().items()}
        for _, x in players
    ]
    rows = [[f"mean of {len(result.evaluation.returns):,} episodes", *dict(players)]]
    for name in dict.fromkeys(name for column in columns for name in column):
        cells = (in_figures(column[name]) if name in column else "" for column in columns)
        rows.append([name.removeprefix("info/"), *cells])
    print_table(rows)
    print()
    for name, own in players:
        if own.cut:
            cut = f"{own.cut} episodes of {name} were cut at {max(own.lengths):,} steps"
            print(f"{cut}; --max-steps changes that.")
        if own.faults:
            print(f"{own.faults} more of {name} were cut by a step that raised, and are left out.")
        for words in () if own.keeps_limits else own.costs_in_words():
            print(f"For {name}, mean {words}.")
    for rival in result.against:
        print(rival.verdict)


def _print_variations(result: Comparison) -> None:
    if not result.variations:
        return
    rows = [["with", result.name]]
    for rival in result.against:
        rows[0] += [rival.name, "difference (95% interval)", ""]
    for part in result.variations:
        ((name, value),) = part.varied.items()
        rows.append([f"{name}={value}", in_figures(part.mean_return)])
        for rival in part.against:
            ends = f"{in_figures(rival.low)} to {in_figures(rival.high)}"
            gap = f"{in_figures(rival.difference)} ({ends if math.isfinite(rival.low) else 'none'})"
            outcome = "better" if rival.low > 0 else "worse" if rival.high < 0 else "not clear"
            rows[-1] += [in_figures(rival.mean_return), gap, outcome]
    print()
    print_table(rows)
