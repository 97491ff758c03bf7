"""One-step decisions: what is learned from a log, and how often an estimate holds the truth.

`learning` trains on 20,000 rows with nothing but `--data`, beside scikit-learn's gradient boosting.
`coverage` estimates four fixed policies from fresh logs, with and without logged probabilities.
`open-bandit` estimates each policy of Open Bandit's public sample from the other's log, beside
Open Bandit Pipeline, which `--peer` must have and which brings the data.
"""

import argparse
import dataclasses
import json
import runpy
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from one_step_tasks import TASKS, Array, Task
from scoring import EXAMPLES, HERE, RESULTS, Row, provenance, record, recorded
from tabulating import markdown, of_seeds

import rollick
from rollick.analysis.doubly_robust import DoublyRobust
from rollick.analysis.estimation import EstimateOptions
from rollick.analysis.logged_steps import LoggedSteps
from rollick.analysis.one_step_models import CrossFitted
from rollick.datasets import reading
from rollick.evaluation.script import Script

LEARNED_ROWS, COVERED_ROWS = 20_000, 5000
CAMPAIGNS = [f"{log} {name}" for log in ("random", "bts") for name in ("all", "men", "women")]
OPEN_COLUMNS = {
    "observation": ["position", "user_feature*"],
    "action": "item_id",
    "reward": "click",
}

Act = Callable[[Array], Array]


def boost(task: Task, log: pd.DataFrame, seed: int) -> Act:
    """Regress the reward on the context and the action, and take the option that looks best."""
    from sklearn.ensemble import HistGradientBoostingRegressor

    inputs = log.drop(columns=["reward", "probability"]).to_numpy()
    model = HistGradientBoostingRegressor(random_state=seed).fit(inputs, log.reward)
    return task._replace(mean=lambda seen, done: model.predict(np.c_[seen, done])).act_best


def measure_learning(name: str, seed: int, options: argparse.Namespace) -> Row:
    """The log is the same for every seed, which changes only the learning and the estimate."""
    task = TASKS[name]
    if name == "pricing":
        log = pd.DataFrame(runpy.run_path(str(EXAMPLES / "pricing.py"))["make_log"](LEARNED_ROWS))
    else:
        log = pd.DataFrame(task.make_log(LEARNED_ROWS, 0))
    with tempfile.TemporaryDirectory() as folder:
        log.to_csv(path := Path(folder, "log.csv"), index=False)
        policy = rollick.train(data=path, seed=seed, out=Path(folder, "run"), quiet=True).policy
        result = rollick.estimate(policy, path, seed=seed)
    return {
        "logged": result.logged_return,
        "boosting": task.value(boost(task, log, seed)),
        "true": task.value(policy),
        "best": task.value(task.act_best),
        "estimate": [result.estimate, result.low, result.high],
    }


def list_policies(task: Task) -> list[Act]:
    """Return a constant policy, the best, the worst, and one that mixes up its columns."""
    return [
        lambda seen: np.full(len(seen), task.options[len(task.options) // 2]),
        task.act_best,
        task._replace(mean=lambda seen, done: -task.mean(seen, done)).act_best,
        lambda seen: task.act_best(np.c_[seen[:, 1::-1] % 3, seen[:, 2:]]),
    ]


def as_script(act: Act, contexts: Array) -> Script:
    """Look the actions up, since these policies are slow on one row at a time."""
    actions = dict(zip(map(bytes, contexts), act(contexts), strict=True))
    return Script(lambda observation: actions[bytes(observation)], "policy")


def measure_coverage(name: str, seed: int, options: argparse.Namespace) -> Row:
    """This is `rollick.estimate`, but that one fit of the models serves every policy."""
    task, random = TASKS[name], np.random.default_rng(seed)
    steps = LoggedSteps.of(reading.read(task.make_log(COVERED_ROWS, seed), None), random)
    assert steps.log.is_one_step
    models, policies = CrossFitted(steps, EstimateOptions.updates, random), list_policies(task)
    scripts = [as_script(act, np.ascontiguousarray(steps.observations)) for act in policies]
    truths, row = [task.value(act) for act in policies], {}
    without = dataclasses.replace(steps, log=dataclasses.replace(steps.log, probabilities=None))
    for source, data in (("logged", steps), ("estimated", without)):
        method = DoublyRobust(data, models)
        first, *others = judged = list(map(method.judge, scripts))
        returns = [
            [truth, x.estimate.estimate, x.estimate.low, x.estimate.high]
            for truth, x in zip(truths, judged, strict=True)
        ]
        differences = [
            [truth - truths[0], *method.compare(x, first)]
            for truth, x in zip(truths[1:], others, strict=True)
            if not (x.estimate.warnings or first.estimate.warnings)
        ]
        row[source] = {"returns": returns, "differences": differences}
    return row


def measure_open_bandit(name: str, seed: int, options: argparse.Namespace) -> Row:
    command = [options.peer, str(HERE / "one_step_peer.py"), *name.split(), str(seed)]
    peer = json.loads(subprocess.check_output(command, text=True).splitlines()[-1])
    edges, random = np.cumsum(peer.pop("chances"), 1), np.random.default_rng(seed)

    def policy(observation: Array) -> int:
        return int(edges[int(observation[0]) - 1, :-1].searchsorted(random.random()))

    result = rollick.estimate(policy, peer.pop("log"), OPEN_COLUMNS, seed=seed)
    return peer | {"estimate": [result.estimate, result.low, result.high]}


def in_words(span: list[float], scale: float = 1, digits: int = 2) -> str:
    middle, *ends = (None if x is None else f"{scale * x:.{digits}f}" for x in span)
    return f"{middle} (no interval)" if None in ends else f"{middle} ({ends[0]} to {ends[1]})"


def label(case: str) -> str:
    return case + "‡" * TASKS[case].held_out


def learning_table(rows: list[Row]) -> str:
    lines = [
        [
            label(x["case"]),
            str(x["seed"]),
            *(f"{x[key]:.2f}" for key in ("logged", "boosting", "true", "best")),
            in_words(x["estimate"]),
        ]
        for case in TASKS
        for x in of_seeds(rows, case=case)
    ]
    heads = ["task", "seed", "behaviour policy", "boosting", "bandit", "optimum"]
    return markdown([*heads, "bandit's estimate, from the same log"], lines)


def coverage_table(rows: list[Row]) -> str:
    def count_held(runs: list[Row], source: str, kind: str) -> str:
        truth, _, low, high = np.array([x for run in runs for x in run[source][kind]], float).T
        return f"{np.sum((low <= truth) & (truth <= high))} of {np.sum(~np.isnan(low))}"

    lines = []
    for case in TASKS:
        runs = of_seeds(rows, case=case)
        for source in ("logged", "estimated") if runs else ():
            truth, _, low, high = np.array([x for r in runs for x in r[source]["returns"]], float).T
            held = (count_held(runs, source, kind) for kind in ("returns", "differences"))
            width = f"{np.nanmedian(high - low) / np.ptp(truth):.2f}"
            counts = str(len(runs)), source, str(np.isnan(low).sum())
            lines.append([label(case), *counts, *held, width])
    heads = ["task", "logs", "probabilities", "withheld", "returns held", "differences held"]
    return markdown([*heads, "median width, over the policies' range"], lines)


def open_bandit_table(rows: list[Row]) -> str:
    lines = [
        [
            *x["case"].split(),
            f"{100 * x['true']:.2f}",
            *(in_words(x[key], 100) for key in ("estimate", "dr", "ipw")),
            f"{100 * x['dm'][0]:.2f}",
        ]
        for case in CAMPAIGNS
        for x in of_seeds(rows, case=case)
    ]
    heads = ["log", "campaign", "the other policy's own clicks, %", "rollick"]
    return markdown([*heads, "obp's DR", "obp's IPW", "obp's DM"], lines)


# Each part's measurement and table, and its usual cases and seeds.
PARTS = {
    "learning": (measure_learning, learning_table, list(TASKS), range(3)),
    "coverage": (
        measure_coverage,
        coverage_table,
        [name for name, task in TASKS.items() if task.held_out],
        range(10),
    ),
    "open-bandit": (measure_open_bandit, open_bandit_table, CAMPAIGNS, range(1)),
}


def table(rows: list[Row]) -> str:
    by_part = {part: [x for x in rows if x["measure"] == part] for part in PARTS}
    return "\n\n".join(PARTS[part][1](own) for part, own in by_part.items() if own)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=PARTS)
    parser.add_argument("cases", nargs="*", help=", ".join([*TASKS, *CAMPAIGNS]))
    parser.add_argument("--seeds", type=int, nargs="+")
    parser.add_argument("--peer", default=sys.executable, help="the Python that has obp")
    parser.add_argument("--results", type=Path, default=RESULTS / "one_step.jsonl")
    options, origin = parser.parse_args(), provenance()
    measure, _, cases, seeds = PARTS[options.part]
    for case in options.cases or cases:
        for seed in options.seeds or seeds:
            key = {"measure": options.part, "case": case, "seed": seed}
            record(options.results, key | measure(case, seed, options) | origin, *key)
    print(table(recorded(options.results)))


if __name__ == "__main__":
    main()
