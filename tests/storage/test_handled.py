"""A run folder that people have handled loses nothing more, and misleads no one in silence."""

import contextlib
import csv
import json
import shutil
from pathlib import Path

import pytest
from helpers import same_weights, slow, without_times

import rollick
from rollick.cli import main
from rollick.config import file as config_file
from rollick.storage import folder

FORMAT_1 = Path(__file__).parents[1] / "fixtures" / "format-1" / "dqn"
RESUME = ["resume", "run", "--steps", "400"]
EVAL = ["eval", "run", "--episodes", "2", "--json"]
FILES = {
    "config": "config.toml",
    "metrics": "metrics.jsonl",
    "policy": "policy.safetensors",
    "best": "best.safetensors",
    "manifest": "checkpoint/manifest.json",
    "block": "checkpoint/*.safetensors",
    "tensorboard": "tensorboard/*",
    "curve": "curve.png",
    "checkpoint": "checkpoint/*",
}
TEXT_EDITS = {
    "config.toml": (b'"relu"', b'"tanh"'),
    "metrics.jsonl": (b'"eval/return": ', b'"eval/return": 1'),
    "manifest.json": (b'"episodes": ', b'"episodes": 1'),
}
DAMAGE = {
    "deleted": None,
    "emptied": lambda name, x: b"",
    "cut": lambda name, x: x[: len(x) // 2],
    "edited": lambda name, x: (
        x.replace(*TEXT_EDITS[name]) if name in TEXT_EDITS else x[:-2] + bytes([x[-2] ^ 1, x[-1]])
    ),
    "crlf": lambda name, x: x.replace(b"\n", b"\r\n"),
}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """One of 300 steps in today's format, and the same gone on to 400."""
    root = tmp_path_factory.mktemp("runs")
    base = shutil.copytree(FORMAT_1, root / "base")
    (base / "answers.json").unlink()
    rollick.resume(base, steps=300, eval_every=100, eval_episodes=2, quiet=True)
    rollick.resume(shutil.copytree(base, root / "longer"), steps=400, quiet=True)
    return base, root / "longer"


@pytest.fixture
def run(runs):
    return Path(shutil.copytree(runs[0], "run"))


@pytest.fixture
def call(capsys):
    def called(words):
        capsys.readouterr()
        return main(words), *capsys.readouterr()

    return called


def contents(run):
    return {path: path.read_bytes() for path in run.rglob("[!.]*") if path.is_file()}


def damage(run, part, how):
    """Gives whether anything changed."""
    before = contents(run)
    for path in run.glob(FILES[part]):
        if how == "deleted":
            path.unlink()
        else:
            path.write_bytes(DAMAGE[how](path.name, path.read_bytes()))
    if (part, how) == ("checkpoint", "deleted"):
        (run / "checkpoint").rmdir()
    return contents(run) != before


def edit(path, old, new):
    text = Path(path).read_text()
    assert old in text
    Path(path).write_text(text.replace(old, new))


def row():
    with Path("report.csv").open(newline="") as file:
        (only,) = csv.DictReader(file)
    return only["score"], only["last_step"], only["finished"]


def own_score(run):
    return str(rollick.load(run).about["return"])


def everything(*quick):
    return pytest.mark.parametrize(
        ("part", "how"),
        [
            pytest.param(part, how, marks=[slow] * (f"{part} {how}" not in quick))
            for part in FILES
            for how in DAMAGE
        ],
    )


@everything("manifest deleted", "manifest edited", "config cut", "best cut", "metrics crlf")
def test_a_resume_is_exact_or_is_refused_with_nothing_touched(runs, run, call, part, how):
    changed, before = damage(run, part, how), contents(run)
    status, _, said = call(RESUME)
    is_needed = part in ("manifest", "block", "checkpoint")
    if changed and (is_needed or (part == "config" and how not in ("deleted", "crlf"))):
        assert (status, contents(run)) == (2, before)
        assert "--init-from" in said or "config.toml" in said
        return
    assert status == 0 and same_weights(run, runs[1])
    assert folder.read_metrics(run)[-1]["step"] == 400
    if part == "metrics" and how != "crlf":
        assert "metrics.jsonl" in said
    else:
        assert without_times(run) == without_times(runs[1])
    if part == "best" and changed:
        assert "best.safetensors is" in said and rollick.load(run, best=True).about["step"] == 400


@everything("policy edited", "policy deleted", "config emptied", "config deleted")
def test_eval_gives_the_same_score_or_names_the_file(run, call, part, how):
    words = EVAL + {"best": ["--best"], "policy": ["--last"]}.get(part, [])
    expected, changed = call(words)[1], damage(run, part, how)
    status, shown, said = call(words)
    if changed and (part in ("policy", "best") or (part == "config" and how in ("emptied", "cut"))):
        assert status == 2 and FILES[part] in said
        assert part != "policy" or "`rollick resume run` writes it again" in said
    else:
        assert (status, shown) == (0, expected)


@everything("metrics edited", "metrics cut", "config edited", "checkpoint deleted")
def test_a_report_is_right_or_says_what_is_wrong(run, call, part, how):
    expected, changed = (own_score(run), "300", "True"), damage(run, part, how)
    before, (status, _, said) = contents(run), call(["report", "run"])
    assert contents(run) == before
    if part == "config" and how in ("emptied", "cut"):
        assert status == 2 and "config.toml" in said
    elif changed and part in ("metrics", "config") and how != "crlf":
        assert status == 0 and FILES[part] in said
        assert part == "metrics" or row() == expected
    elif changed and (part == "best" or (part == "policy" and how != "deleted")):
        assert status == 0 and FILES[part] in said
    elif part in ("manifest", "checkpoint") and how != "crlf":
        assert "no checkpoint that can be read" in said and row() == (*expected[:2], "False")
    else:
        assert (status, said, row()) == (0, "", expected)


def test_what_is_logged_after_a_cut_line_is_reported(runs, run, call):
    (run / "metrics.jsonl").write_bytes((run / "metrics.jsonl").read_bytes()[:-20])
    assert call(RESUME)[0] == 0
    assert "Skipped line 6 of run/metrics.jsonl" in call(["report", "run"])[2]
    assert row() == (own_score(runs[1]), "400", "True")


def test_lines_after_the_checkpoint_are_told_by_their_steps():
    progress = {"steps": 20, "logged_at": 20, "evaluated_at": 10, "log_sizes": {}}
    lines = [
        json.dumps({"step": step, "episodes": 0, "seconds": 0, name: 1}).encode() + b"\n"
        for step in (10, 20, 30)
        for name in ("train/return", "eval/return")
    ]
    assert folder.metrics.up_to(b"".join(lines) + b'{"st', progress) == b"".join(lines[:3])


@pytest.mark.parametrize("format", [1, 2])
@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"relu"', '"tanh"', "activation cannot change from relu to tanh"),
        ("action_repeat = 1", "action_repeat = 2", "action_repeat cannot change from 1 to 2"),
        ("\nseed = 0", "\nseed = 1", "another seed than 1|seed cannot change from 0 to 1"),
        ("gamma = 0.99\n", "", "lacks gamma"),
        ('"dqn"', '"ppo"', "ppo has no setting|algorithm cannot change from dqn to ppo"),
    ],
)
def test_an_edit_is_refused_as_the_flag_would_be(runs, format, old, new, message):
    run = Path(shutil.copytree(FORMAT_1 if format == 1 else runs[0], "run"))
    edit(run / "config.toml", old, new)
    before = contents(run)
    with pytest.raises(rollick.Refused, match=message):
        rollick.resume(run, steps=400, quiet=True)
    assert contents(run) == before


def test_an_edit_is_followed_as_the_flag_would_be_and_one_during_a_run_is_noticed(runs, run):
    edit(run / "config.toml", "\nsteps = 300", "\nsteps = 200")
    with pytest.raises(rollick.Refused, match="300 steps already"):
        rollick.resume(run)
    edit(run / "config.toml", "\nsteps = 200", "\nsteps = 400")

    def meddle(line):
        with contextlib.suppress(AssertionError):
            edit(run / "config.toml", '"relu"', '"tanh"')

    assert same_weights(rollick.resume(run, callback=meddle, quiet=True).path, runs[1])
    with pytest.raises(rollick.Refused, match="activation cannot change"):
        rollick.resume(run)


def test_a_config_of_format_1_cut_at_any_line_is_refused():
    run = Path(shutil.copytree(FORMAT_1, "run"))
    lines = (run / "config.toml").read_text().splitlines(keepends=True)
    for count in range(lines.index("[versions]\n") + 1):
        (run / "config.toml").write_text("".join(lines[:count]))
        with pytest.raises(rollick.Refused, match="config.toml is (cut short|not valid)"):
            rollick.resume(run)


@pytest.mark.parametrize(
    ("old", "new"), [('"steps": 100', '"steps": "x"'), ('"progress"', '"p"'), ('"reached"', '"r"')]
)
def test_an_edited_manifest_of_format_1_is_refused(old, new):
    edit(Path(shutil.copytree(FORMAT_1, "run"), "checkpoint", "manifest.json"), old, new)
    with pytest.raises(rollick.Refused, match="manifest"):
        rollick.resume("run")


@slow
def test_a_run_with_neither_checkpoint_nor_policy_starts_again_beside_what_it_left(run, call):
    damage(run, "manifest", "deleted"), damage(run, "policy", "deleted")
    left = {x.relative_to(run): y for x, y in contents(run).items() if x.name != config_file.NAME}
    assert "starts again from step 0" in call(RESUME)[2]
    assert {name: (run / "set-aside-1" / name).read_bytes() for name in left} == left
    assert folder.is_finished(run)


def test_a_report_leaves_out_only_the_run_that_it_cannot_read(call):
    for name in ("good", "bad"):
        shutil.copytree(FORMAT_1, f"runs/{name}")
    Path("runs/bad/config.toml").write_text("steps = = 1")
    Path("runs/config.toml").write_text("steps = 1")
    status, _, said = call(["report", "runs"])
    assert status == 0 and "left out of the report. runs/bad/config.toml is not valid" in said
    assert row() == ("14.0", "100", "True")


def test_a_moved_project_is_told_of_env_which_keeps_the_runs_arguments(call):
    config = Path(shutil.copytree(FORMAT_1, "run"), "config.toml")
    edit(config, '"CartPole-v1"', json.dumps(f"{Path('old/task.py').resolve()}:make"))
    edit(config, "[env_args]", "[env_args]\nlimit = 3")
    for words in (RESUME, EVAL):
        status, _, said = call(words)
        assert status == 2 and "If it has moved, give --env" in said
    Path("task.py").write_text(
        "import gymnasium\n"
        "make = lambda limit=5: gymnasium.make('CartPole-v1', max_episode_steps=limit)"
    )
    assert json.loads(call([*EVAL, "--env", "task.py:make"])[1])["returns"] == [3, 3]
