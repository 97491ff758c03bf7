"""The report's statistics, its page and its CSV."""

import csv
import json
import shutil
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
from pytest import approx
from scipy import stats

from rollick.cli import main
from rollick.reports.report import Group, Record
from rollick.reports.statistics import interquartile_mean, interval

STORED = Path(__file__).with_name("fixtures") / "format-1" / "ppo"
TABLE = np.array(
    [[3, 9, 4, 1, 100, 6, 5, 2, 7, 8], [0.2, 0.9, 0.4, 0.5, 0.1, 0.6, 0.8, 0.3, 0.7, -5]]
)


def test_the_interquartile_mean_and_its_interval_are_scipys():
    # Of ten, the lowest two and the highest two go.
    assert interquartile_mean(TABLE) == approx([(3 + 4 + 5 + 6 + 7 + 8) / 6, 0.45])
    assert interquartile_mean(np.array([1.0, 2, 6])) == 3
    theirs = stats.bootstrap(
        (TABLE,),
        lambda x, axis: stats.trim_mean(x, 0.25, axis),
        axis=-1,
        method="percentile",
        n_resamples=2000,
        rng=np.random.default_rng(0),
    )
    assert np.array(interval(TABLE)) == approx(np.array(theirs.confidence_interval))


def test_a_finished_run_keeps_its_last_return_on_the_curve_and_an_unfinished_one_leaves_it():
    def last_point(finished):
        quick, slow = np.array([[[0, 0, 0, 0], [9, 9, 1, 10]], [[0, 0, 0, 0], [9, 9, 5, 4]]])
        runs = [Record("", "", "", 0, {}, finished, {}, curve, None) for curve in (quick, slow)]
        return Group("", runs, "", "").curve("seconds")[1][0, -1]

    assert (last_point(True), last_point(False)) == (7, 4)


def made(name, score, seed=0, **changes):
    path = Path(shutil.copytree(STORED, name))
    lines = (path / "config.toml").read_text().splitlines()
    changes |= {"seed": seed}
    kept = [line for line in lines if line.split(" =")[0] not in changes]
    (path / "config.toml").write_text(
        "\n".join([*(f"{k} = {json.dumps(x)}" for k, x in changes.items()), *kept])
    )
    lines = [{"step": n, "episodes": n, "seconds": n, "train/recent_return": n} for n in (1, 2)]
    lines += [{"step": 1000, "episodes": 2, "seconds": 3, "eval/return": score}]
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
