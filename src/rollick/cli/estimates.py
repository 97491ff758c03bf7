"""The command that judges a policy by a log."""

import json

from rollick.analysis.estimates import estimate
from rollick.analysis.estimation import EstimateOptions
from rollick.cli.flags import Parser
from rollick.cli.policies import policy_and_log
from rollick.evaluation.statistics import in_figures
from rollick.settings import settings_of


def run_estimate(words: list[str]) -> None:
    parser = Parser(
        "estimate", "RUN [--data LOG] [settings]", "Estimate a policy's return from a log alone."
    )
    parser.add_argument("--json", action="store_true", help="Print one JSON object.")
    policy, given = policy_and_log(parser, words, settings_of(EstimateOptions))
    as_json = given.pop("json", False)
    result = estimate(policy, **given)
    if as_json:
        print(json.dumps(result.as_dict()))
        return
    print(
        f"estimated return {result.describe()}, in episodes of up to {result.horizon:,} steps\n"
        f"logged return    {in_figures(result.logged_return)}, over {result.episodes:,} episodes\n"
        f"{result.stray:.1%} of the policy's steps are unlike any in the log."
    )
