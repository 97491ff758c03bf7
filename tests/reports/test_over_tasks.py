"""The aggregate, the performance profile and the probability of improvement."""

import numpy as np
import pytest
from pytest import approx

from rollick.reports import aggregates, report
from rollick.reports.groups import Record, grouped
from rollick.reports.over_tasks import compare_over_tasks

# The one run of the second task weighs as much as the four of the first.
UNEVEN = [np.array([0.0, 0.2, 0.4, 1]), np.array([0.8])]


def test_the_interquartile_mean_weighs_tasks_equally():
    # The lowest quarter is 0 and 0.2. The middle half is an eighth at 0.4, and three at 0.8.
    assert aggregates.interquartile_mean(UNEVEN) == approx((0.4 + 3 * 0.8) / 4)


def test_a_profile_is_the_share_of_runs_that_reach_each_level():
    shares = aggregates.performance_profile(UNEVEN, np.array([0, 0.3, 0.9, 1.1]))
    assert shares == approx([1, 0.75, 0.125, 0])


def test_the_probability_of_improvement_counts_a_tie_as_half():
    # On the first task it wins one pair of four and ties one. On the second it wins.
    other = [np.array([0.4]), np.array([0.1, 0.2])]
    assert aggregates.probability_of_improvement(UNEVEN, other) == approx((1.5 / 4 + 1) / 2)


@pytest.mark.slow
@pytest.mark.parametrize("tasks", [2, 5])
@pytest.mark.parametrize("shape", ["normal", "skewed", "most learn"])
def test_the_bootstrap_covers_nearly_as_often_as_it_claims(shape, tasks):
    random = np.random.default_rng(0)

    def draw(seeds):
        noise, learns = random.normal(size=(tasks, seeds)), random.random((tasks, seeds)) < 0.7
        scores = {"normal": noise, "skewed": np.exp(noise), "most learn": noise + 10 * learns}
        return list(scores[shape] + np.arange(tasks)[:, None] / tasks)

    for measure, methods, truth in [
        (aggregates.interquartile_mean, 1, aggregates.interquartile_mean(draw(50_000))),
        (aggregates.probability_of_improvement, 2, 0.5),
    ]:
        ends = [aggregates.bootstrap(measure, *map(draw, [5] * methods)) for _ in range(200)]
        covered = np.mean([low <= truth <= high for low, high in ends])
        print(shape, tasks, measure.__name__, covered)
        assert 0.88 <= covered < 1


def runs(algorithm, task, scores, start=0, **settings):
    curve = np.array([[1, 1, 1, start], [2, 2, 2, start]], float)
    return [
        Record("", algorithm, task, seed, settings, True, {"step": 2}, curve, score)
        for seed, score in enumerate(scores)
    ]


def compare(records):
    tasks = dict.fromkeys(run.env for run in records)
    return compare_over_tasks({x: grouped([run for run in records if run.env == x]) for x in tasks})


def test_scores_are_scaled_from_untrained_play_and_presets_may_differ_between_tasks():
    records = runs("ppo", "a", [100] * 5, 20, gamma="0.9") + runs("dqn", "a", [60] * 5, 20)
    records += runs("ppo", "<b>", [-200] * 5, -1000, gamma="1") + runs("dqn", "<b>", [-200], -1000)
    (part,) = compare(records)
    ppo, dqn = part["methods"]
    assert (ppo.label, ppo.summary["middle"], ppo.interval) == ("ppo", approx(1), "1.00 to 1.00")
    assert (dqn.summary["mean"], dqn.interval) == ((0.5 + 1) / 2, "needs 5 seeds")
    assert part["pairs"] == [(ppo, dqn, 0.75, "needs 5 seeds")]
    page = report.page(records).decode()
    assert "Over 2 tasks" in page and "Performance profile" in page and "<b>" not in page
    assert "probability of improvement" in page
    assert "over tasks" not in report.page(records[:10]).decode().lower()


def test_a_change_on_every_task_is_compared_with_the_presets_beside_it():
    records = runs("ppo", "a", [3], gamma="0.9") + runs("ppo", "b", [3], gamma="0.99")
    records += runs("ppo", "a", [1], gamma="0.5") + runs("ppo", "b", [1], gamma="0.5")
    labels = [method.label for method in compare(records)[0]["methods"]]
    assert labels == ["ppo, each task's own gamma", "ppo, gamma 0.5"]


def test_methods_are_compared_only_on_the_tasks_that_they_share():
    ran = {"ppo": "abcde", "dqn": "ab", "sac": "cde", "td3": "e"}
    records = [run for name in ran for task in ran[name] for run in runs(name, task, [1])]
    parts = [([*x["scales"]], [each.label for each in x["methods"]]) for x in compare(records)]
    assert parts == [(["c", "d", "e"], ["ppo", "sac"]), (["a", "b"], ["ppo", "dqn"])]
    assert not compare(runs("ppo", "a", [1]) + runs("dqn", "b", [1]))
