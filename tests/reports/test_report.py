"""The report's statistics, its page and its CSV."""

import csv
import json
import shutil
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
from pytest import approx

import rollick
from rollick.cli import main
from rollick.reports import records
from rollick.reports.groups import Record, SeedGroup
from rollick.reports.statistics import interquartile_mean, interval
from rollick.storage.outcome import RunOutcome

STORED = Path(__file__).parents[1] / "fixtures" / "format-1" / "ppo"
TABLE = np.array(
    [[3, 9, 4, 1, 100, 6, 5, 2, 7, 8], [0.2, 0.9, 0.4, 0.5, 0.1, 0.6, 0.8, 0.3, 0.7, -5]]
)


def test_the_interquartile_mean_drops_a_quarter_at_each_end():
    # Of ten, the lowest two and the highest two go.
    assert interquartile_mean(TABLE) == approx([(3 + 4 + 5 + 6 + 7 + 8) / 6, 0.45])
    assert interquartile_mean(np.array([1.0, 2, 6])) == 3


def test_five_seeds_bound_the_median_by_their_range_and_four_bound_nothing():
    assert interval(np.array([3.0, 9, 4, 1, 6])) == approx((1, 9))
    assert interval(np.array([3.0, 9, 4, 1])) == (-np.inf, np.inf)


SHAPES = {
    "normal": lambda random, size: random.normal(size=size),
    "skewed": lambda random, size: random.lognormal(size=size),
    "at a ceiling": lambda random, size: np.minimum(random.normal(size=size), -0.5),
    "half learn": lambda random, size: random.normal(40 * (random.random(size) < 0.5)),
    "most learn": lambda random, size: random.normal(40 * (random.random(size) < 0.7)),
}


@pytest.mark.parametrize("shape", SHAPES)
def test_an_interval_holds_what_it_claims_whatever_the_shape_of_the_scores(shape):
    random = np.random.default_rng(1)
    population = SHAPES[shape](random, 200_000)
    for seeds in (5, 6, 7, 8, 9, 11, 15, 40):
        low, high = interval(SHAPES[shape](random, (4000, seeds)))
        truths = [np.median(population)]
        if seeds >= 7:
            truths.append(interquartile_mean(population))
        for truth in truths:
            assert np.mean((low <= truth) & (truth <= high)) >= 0.9
    assert np.mean(high - low) < 1.5 * population.std() * (2 if "learn" in shape else 1)


def test_a_finished_run_keeps_its_last_return_on_the_curve_and_an_unfinished_one_leaves_it():
    def last_point(finished):
        quick, slow = np.array([[[0, 0, 0, 0], [9, 9, 1, 10]], [[0, 0, 0, 0], [9, 9, 5, 4]]])
        curves = enumerate((quick, slow))
        runs = [Record("", "", "", seed, {}, finished, {}, curve, None) for seed, curve in curves]
        return SeedGroup("", runs, "", "").curve("seconds")[1][0, -1]

    assert (last_point(True), last_point(False)) == (7, 4)


def made(name, score, seed=0, arguments="", cost=None, **changes):
    path = Path(shutil.copytree(STORED, name))
    text = (path / "config.toml").read_text()
    lines = text.replace("[env_args]", f"[env_args]\n{arguments}").splitlines()
    changes |= {"seed": seed}
    kept = [line for line in lines if line.split(" =")[0] not in changes]
    (path / "config.toml").write_text(
        "\n".join([*(f"{k} = {json.dumps(x)}" for k, x in changes.items()), *kept])
    )
    lines = [{"step": n, "episodes": n, "seconds": n, "train/recent_return": n} for n in (1, 2)]
    lines += [{"step": 1000, "episodes": 2, "seconds": 3, "eval/return": score}]
    lines[-1] |= {} if cost is None else {"eval/cost/heat": cost}
    (path / "metrics.jsonl").write_text("".join(json.dumps(line) + "\n" for line in lines))
    return path


class Page(HTMLParser):
    def __init__(self):
        super().__init__()
        self.tags, self.text, self.links = [], [], []
        self.feed(Path("report.html").read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += [data.strip()] * bool(data.strip())


def scores():
    with Path("report.csv").open(newline="", encoding="utf-8") as file:
        return {row["run"]: row for row in csv.DictReader(file)}


def test_seeds_are_grouped_and_only_the_settings_that_differ_are_shown():
    for seed, score in enumerate([1, 5, 7, 100]):
        made(f"runs/a/seed-{seed}", score, seed, log_every=100 + seed)
    made("runs/b", -2.5, gamma=0.5)
    assert main(["report", "runs", "runs/b"]) == 0
    page = Page()
    at = page.text.index("ppo, gamma 0.99")
    assert page.text[at + 1 : at + 3] == ["4", "6"] and "ppo, gamma 0.5" in page.text
    assert "gamma" in page.text and not {"log_every", "epochs"} & {*page.text}
    assert page.tags.count("img") == 3 and all(link.startswith("data:") for link in page.links)
    assert len(scores()) == 5 and scores()["runs/b"]["score"] == "-2.5"


def test_names_and_settings_stay_text():
    name, setting = "=1+1<img src=x onerror=alert(1)>", "@SUM(A1)</td><script>$\\bad$"
    made(name, 1, init_from=setting, env="<script>x</script>")
    made("plain", 1, env="<script>x</script>")
    assert main(["report", name, "plain"]) == 0
    page = Page()
    assert "script" not in page.tags and page.tags.count("img") == 3
    assert {name, setting, "<script>x</script>"} <= {*page.text}
    assert scores()[f"'{name}"]["init_from"] == f"'{setting}"


def test_a_half_written_run_is_reported_as_far_as_it_goes(capsys):
    cut, unborn = made("runs/cut", 9), made("runs/unborn", 9, 1)
    (cut / "metrics.jsonl").write_bytes((cut / "metrics.jsonl").read_bytes()[:-9])
    (unborn / "metrics.jsonl").unlink()
    for path in (cut, unborn):
        shutil.rmtree(path / "checkpoint")
    assert main(["report", "runs"]) == 0
    rows = [[row[x] for x in ("score", "scored_by", "finished")] for row in scores().values()]
    assert rows == [["2.0", "training", "False"], ["", "", "False"]]
    assert (
        main(["report", "nowhere"]) == 2 and "no run in or under nowhere" in capsys.readouterr().err
    )


def row_of(label, cells):
    text = Page().text
    return text[text.index(label) + 1 :][:cells]


def test_an_interval_needs_five_different_seeds():
    for seed, score in enumerate([1, 5, 7, 100]):
        made(f"runs/{seed}", score, seed)
    made("runs/again", 1000, 3)
    assert main(["report", "runs"]) == 0
    label = next(text for text in Page().text if text.startswith("ppo"))
    assert "1 more of the same seeds, not counted" in label
    assert row_of(label, 5) == ["4", "6", "needs 5 seeds", "1", "100"]
    shutil.rmtree("runs/again")
    made("runs/4", 9, 4)
    assert main(["report", "runs"]) == 0
    assert row_of("ppo", 3) == ["5", "7", "1 to 100"]
    shutil.rmtree("runs/4/checkpoint")
    assert main(["report", "runs"]) == 0
    assert "needs every run to finish" in Page().text


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("pool_epsilon", 1.0),
        ("opponent", "random"),
        ("eval_epsilon", 0.5),
        ("eval_max_steps", 5),
        ("single_instance", True),
        ("a_setting_of_tomorrow", 1),
    ],
)
def test_any_setting_that_is_not_known_to_be_harmless_parts_two_methods(name, value):
    made("runs/a", 1)
    made("runs/b", 2, 1, **{name: value})
    assert main(["report", "runs"]) == 0
    assert row_of(f"ppo, {name} {value}", 2) == ["1", "2"]
    assert scores()["runs/b"][name] == str(value)


def test_a_run_from_before_a_setting_is_a_seed_of_one_that_has_its_default():
    made("runs/a", 1)
    made("runs/b", 2, 1, pool_share=0.25, eval_env_args="none", threads=3)
    assert main(["report", "runs"]) == 0
    assert row_of("ppo", 2) == ["2", "1.5"]


def test_timed_runs_are_grouped_by_their_minutes_and_automatic_ones_by_what_they_were_given():
    made("runs/a", 1, 0, minutes=0.1, steps=1024)
    made("runs/b", 2, 1, minutes=0.1, steps=4096)
    made("runs/c", 4, 2, minutes=0.2, steps=4096)
    made("runs/d", 8, 0, minutes=0.1, epochs=2, given_to_auto=["gamma"])
    made("runs/e", 16, 1, minutes=0.1, epochs=3, given_to_auto=["gamma"])
    made("runs/f", 32, 2, minutes=0.1, gamma=0.5, given_to_auto=["gamma"])
    assert main(["report", "runs"]) == 0
    assert row_of("ppo, minutes 0.1", 2) == ["2", "1.5"]
    assert row_of("ppo, minutes 0.2", 2) == ["1", "4"]
    assert row_of("auto (ppo), gamma 0.99", 2) == ["2", "12"]
    assert row_of("auto (ppo), gamma 0.5", 2) == ["1", "32"]


def test_environments_that_are_not_known_to_be_one_get_a_section_each():
    made("runs/a", 1, env="/first/task.py:make")
    made("runs/b", 1, env="/second/task.py:make")
    made("runs/c", 1, env="/first/other.py:make")
    for name in ("d", "e", "f/seed-0", "f/seed-1"):
        made(f"runs/{name}", 1, env="<not saved>")
    assert main(["report", "runs"]) == 0
    assert [row["env"] for row in scores().values()] == [
        "task.py:make in /first",
        "task.py:make in /second",
        "other.py:make",
        *(f"<not saved in runs/{name}>" for name in "deff"),
    ]


def test_text_arguments_tell_runs_apart_and_are_shown_only_if_asked(monkeypatch):
    monkeypatch.setenv("ROLLICK_DIGEST_KEY", "a key")
    for seed, word in enumerate(["plover", "plover", "xyzzy"]):
        arguments = f'size = 3\nword = "{word}"\ndb_pass = "hunter2"'
        made(f"runs/{seed}", 1, seed, arguments, vary_env=[["region", "'north'", "2"]] * seed)
    assert main(["report", "runs"]) == 0
    sent = Path("report.html").read_text() + Path("report.csv").read_text()
    assert not any(word in sent for word in ("plover", "xyzzy", "hunter2", "north"))
    first, second, third = (row["env"] for row in scores().values())
    assert first == second != third and "size=3" in first
    assert main(["report", "runs", "--show-env-args"]) == 0
    sent = Path("report.html").read_text() + Path("report.csv").read_text()
    assert "word=xyzzy" in sent and "region north 2" in sent and "hunter2" not in sent


def test_costs_are_shown_and_a_broken_limit_is_marked():
    made("runs/a", 1, 0, cost=0.5, limit=[["heat", "1.0"]])
    made("runs/b", 9, 1, cost=2.5, limit=[["heat", "1.0"]])
    assert main(["report", "runs"]) == 0
    assert {"over its limit in 1 of 2", "1.5 (limit 1)", "2.5 (limit 1)"} <= {*Page().text}
    rows = [(row["cost/heat"], row["keeps_limits"]) for row in scores().values()]
    assert rows == [("0.5", "True"), ("2.5", "False")]


@pytest.mark.parametrize(("is_fresh", "score"), [(True, 5), (False, 3)])
def test_a_policys_own_score_counts_only_if_it_did_not_select_it(is_fresh, score, monkeypatch):
    monkeypatch.setattr(records, "outcome_of", lambda run: RunOutcome(5, {}, True, is_fresh))
    assert records.record(made("run", 3)).score == score


@pytest.mark.parametrize(
    ("mine", "flags"),
    [("plant.csv", ["--out", "plant.html"]), ("report.csv", []), ("report.html", [])],
)
def test_a_file_that_was_not_named_is_replaced_only_if_it_is_a_reports(mine, flags, capsys):
    made("run", 1)
    Path(mine).write_text("run,reward\n1,5\n")
    assert main(["report", "run", *flags]) == 2
    assert f"{mine} would be replaced" in capsys.readouterr().err
    assert {x.name for x in Path().iterdir()} == {"run", mine}
    assert Path(mine).read_text() == "run,reward\n1,5\n"
    Path(mine).unlink()
    assert [main(["report", "run", *flags]) for _ in range(2)] == [0, 0]


def test_a_page_that_is_named_is_replaced():
    made("run", 1)
    Path("report.html").write_text("old")
    assert main(["report", "run", "--out", "report.html"]) == 0 and "1 run" in Page().text


@pytest.mark.parametrize("out", ["file/page.html", "folder.html"])
def test_a_page_that_cannot_be_written_is_refused_before_any_episode(out):
    Path("file").touch(), Path("folder.html").mkdir()
    with pytest.raises(rollick.Refused, match="Cannot write"):
        rollick.compare(lambda seen: pytest.fail("played"), "CartPole-v1", out=out)
