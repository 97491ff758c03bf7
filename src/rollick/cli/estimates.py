"""The command that judges a policy by a log."""

import json

from rollick.analysis.estimates import estimate
from rollick.analysis.estimation import EstimateOptions
from rollick.cli.flags import Parser
from rollick.cli.policies import policy_and_log
from rollick.cli.shared import add_against
from rollick.evaluation.statistics import in_figures
from rollick.settings import settings_of


def run_estimate(words: list[str]) -> None:
    parser = Parser(
        "estimate",
        "RUN [--data LOG] [--against RUN ...] [settings]",
        "Estimate a policy's return from a log alone.",
    )
    add_against(parser, "Compare on the same log")
    parser.add_argument("--json", action="store_true", help="Print one JSON object.")
    policy, given = policy_and_log(parser, words, settings_of(EstimateOptions))
    as_json = given.pop("json", False)
    result = estimate(policy, **given)
    if as_json:
        print(json.dumps(result.as_dict()))
        return
    length = "one step" if result.horizon == 1 else f"up to {result.horizon:,} steps"
    print(
        f"estimated return {result.describe()}, in episodes of {length}\n"
        f"logged return    {in_figures(result.logged_return)}, over {result.episodes:,} episodes\n"
        f"{result.stray:.1%} of the policy's steps are unlike any in the log."
    )
    for rival in result.against:
        print(f"\nestimated return {in_figures(rival.estimate)} for {rival.name}\n{rival.verdict}")
