"""Several seeds, sweeps and searches, on processes and on Ray."""

import csv
import os
import shutil
import sys
import types
from pathlib import Path

import optuna
import probes
import pytest
from helpers import (
    PROBES,
    as_flags,
    command,
    interrupt_at,
    isolated,
    same_weights,
    slow,
    small,
    train,
)

import rollick
from rollick import runtime
from rollick.cli import main
from rollick.config import file as config_file
from rollick.config.layers import Layer, Origin
from rollick.config.request import request_for
from rollick.experiments import cluster, sweep, tune
from rollick.experiments.processes import Processes
from rollick.experiments.trials import Trial
from rollick.reports.groups import Record
from rollick.settings import settings_of
from rollick.storage import folder

WANDER = f"{PROBES}:Wander"
SHORT = as_flags({k: x for k, x in small("ppo", steps=384).items() if k not in ("gamma", "quiet")})


@slow
def test_each_seed_is_the_run_that_it_would_be_alone_and_the_group_resumes():
    heard = []
    runs = train("ppo", WANDER, steps=384, seeds=[3, 5], out="whole", callback=heard.append)
    assert [run.path for run in runs] == [Path("whole/seed-3"), Path("whole/seed-5")]
    assert {line["seed"] for line in heard} == {3, 5} and not same_weights(*(x.path for x in runs))
    flags = as_flags(small("ppo", steps=384, seed=5, threads=1, out="alone"))
    assert command("train", "ppo", WANDER, *flags).returncode == 0
    assert same_weights("alone", "whole/seed-5")
    with pytest.raises(KeyboardInterrupt):
        train(
            "ppo",
            WANDER,
            steps=384,
            seeds=[3, 5],
            out="cut",
            callback=lambda x: x["seed"] == 3 and interrupt_at(100)(x),
        )
    shutil.rmtree("cut/seed-5")
    Path("cut/seed-5").mkdir()
    assert main(["resume", "cut"]) == 0
    assert all(same_weights(f"cut/seed-{n}", f"whole/seed-{n}") for n in (3, 5))
    with pytest.raises(rollick.Refused, match="whole already holds a run"):
        train("ppo", WANDER, seeds=[7], out="whole")


def test_one_failed_trial_ends_no_other_and_what_is_finished_is_skipped(capsys):
    Path("envs.py").write_text(
        "import probes\ndef good(): return probes.Wander()\ndef bad(): raise OSError('no licence')"
    )
    words = [
        "sweep",
        "ppo",
        "envs.py:bad",
        "envs.py:good",
        "--out",
        "grid",
        "--gamma",
        "0.9",
        *SHORT,
    ]
    assert main(words) == 1
    said = capsys.readouterr()
    assert "1 of 2 runs failed" in said.err and "no licence" in said.err
    assert folder.is_finished(Path("grid/ppo-good/seed-0")) and Path("grid/report.html").exists()
    words.remove("envs.py:bad")
    assert main(words) == 0 and "seed-0 was already finished" in capsys.readouterr().out
    assert main([*words, "--epochs", "2"]) == 2
    assert "holds a run whose epochs is 6, not 2" in capsys.readouterr().err


def test_a_grid_gives_a_setting_to_the_algorithms_that_have_it():
    axes = {"tau": ["0.1", "0.2"], "hidden": ["8,8"]}
    trials = sweep.grid(Path("out"), ["PPO", "sac"], ["Pendulum-v1"], axes, [0, 1], {"epochs": 3})
    names = [
        "ppo-Pendulum-v1-hidden=8-8",
        *(f"sac-Pendulum-v1-tau={x}-hidden=8-8" for x in axes["tau"]),
    ]
    assert [str(x.path) for x in trials] == [
        f"out/{name}/seed-{n}" for n in (0, 1) for name in names
    ]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("sweep ppo CartPole-v1 --vary gama 1 2", "no setting gama"),
        ("sweep ppo CartPole-v1 --vary gamma 0.5 2", "gamma (--gamma) cannot be 2"),
        ("sweep ppo CartPole-v1 --vary gamma 0.5 --gamma 1", "given twice"),
        ("sweep ppo CartPole-v1 --seeds 1 1", "different seeds"),
        ("tune ppo CartPole-v1 --vary gamma 0.9..0.5", "no range of gamma"),
        ("tune ppo CartPole-v1 --vary gamma 0.9..2", "gamma (--gamma) cannot be 2"),
        ("tune ppo CartPole-v1", "needs a --vary"),
        ("sweep ppo", "Give an environment"),
        ("tune ppo CartPole-v1 --vary gamma 0.5 --eval-every 0", "--eval-every above 0"),
        ("tune iql --data log.csv --vary gamma 0.5", "Add --eval-env"),
        ("sweep ppo CartPole-v1 --vary data s3://me:secret@a b", "cannot be secrets"),
        ("train ppo CartPole-v1 --seeds 1 2 --seed 1", "neither --seed"),
        ("train ppo CartPole-v1 --device tpu:3", "no device tpu:3. JAX sees: cpu:0"),
    ],
)
def test_a_bad_study_is_refused_before_it_starts(words, message, capsys):
    assert main([*words.split(), "--out", "out"]) == 2
    assert message in capsys.readouterr().err and not Path("out").exists()


def test_threads_cannot_change_once_jax_has_started():
    runtime.device()
    with pytest.raises(rollick.Refused, match="already started"):
        train("ppo", probes.Chain, threads=runtime.threads() + 1)


def test_a_range_is_logarithmic_if_it_spans_a_factor_of_ten():
    known, kinds = settings_of(rollick.PPO), optuna.distributions
    assert tune.distribution(known["learning_rate"], ["1e-4..1e-2"]) == kinds.FloatDistribution(
        1e-4, 1e-2, True
    )
    assert tune.distribution(known["epochs"], ["2..8"]) == kinds.IntDistribution(2, 8)
    assert tune.distribution(known["hidden"], ["8,8", "16"]).choices == ("8,8", "16")


def test_a_search_prunes_a_trial_behind_the_median_and_takes_up_one_that_was_cut_short():
    common = {"algorithm": "ppo", "env": "CartPole-v1", "steps": 3000, "eval_every": 1000}
    search = tune.Search(Path("out"), {"gamma": ["0.5..0.9"]}, common)
    assert search.take_up() == 0
    *ended, behind, ahead = search.trials(6)
    for trial in ended:
        assert not trial.watch({"step": 1000, "eval/return": 5})
        search.study.tell(search.running[trial.path], 5)
    assert behind.watch({"step": 1000, "eval/return": 4})
    assert not ahead.watch({"step": 1000, "eval/return": 6})
    search.ended(behind, None)
    later = tune.Search(Path("out"), {"gamma": ["0.5..0.9"]}, common)
    assert later.take_up() == 5
    again, new = later.trials(2)
    assert (again.path, again.arguments) == (ahead.path, ahead.arguments)
    assert new.arguments["gamma"] not in [trial.arguments["gamma"] for trial in ended]


@slow
def test_a_search_writes_a_config_that_train_takes():
    flags = as_flags(
        {k: x for k, x in small("ppo", steps=1000, eval_every=1000).items() if k != "learning_rate"}
    )
    words = [
        "tune",
        "ppo",
        f"{PROBES}:far_from_zero",
        "--vary",
        "learning_rate",
        "0",
        "5e-3",
        "--out",
        "search",
    ]
    assert main([*words, *flags, "--trials", "5", "--eval-episodes", "40"]) == 0
    assert config_file.read("search/best.toml").settings["learning_rate"] == 5e-3
    run = rollick.train(config="search/best.toml", seed=99, quiet=True)
    assert run.metrics[-1]["eval/return"] == 1


def test_a_mirror_sends_what_changed_and_drops_blocks_last(tmp_path):
    there, here = tmp_path / "there", tmp_path / "here"
    cluster.apply({"checkpoint/a": b"1", "config.toml": b"2"}, there)
    mirror = cluster.Mirror(there)
    cluster.apply(mirror.changes(), here)
    cluster.apply({"checkpoint/a": None, "checkpoint/b": b"3"}, there)
    assert mirror.changes() == {"checkpoint/a": None, "checkpoint/b": b"3"}
    with pytest.raises(rollick.RunFailed, match="outside the run's folder"):
        cluster.apply({"../escaped": b""}, here)


ON_RAY = """
import socket, subprocess, sys
assert socket.if_nameindex() == [(1, "lo")]
import ray
quiet = {"include_dashboard": False, "_node_ip_address": "127.0.0.1", "resources": {"TPU": 0}}
ray.init("local", num_cpus=2, **quiet)
address = ray.get_runtime_context().gcs_address
try:
    subprocess.run([sys.executable, "-m", "rollick", *sys.argv[1:], "--ray", address], check=True)
finally:
    ray.shutdown()
"""
MORTAL = """
import os, pathlib, signal, gymnasium, numpy as np

class Mortal(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-9, 9, (4,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, folder):
        self.folder, self.steps = pathlib.Path(folder), 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.np_random.normal(size=4), {}

    def step(self, action):
        self.steps, self.time = self.steps + 1, self.time + 1
        if self.steps == 300 and (self.folder / "doomed").exists():
            while not list(self.folder.glob("ray/*/*/checkpoint/manifest.json")):
                pass
            (self.folder / "doomed").rename(self.folder / "killed")
            os.kill(os.getpid(), signal.SIGKILL)
        return self.np_random.normal(size=4), float(action), self.time == 10, False, {}
"""


@slow
def test_a_sweep_on_ray_survives_a_killed_worker_with_the_weights_of_a_local_one(tmp_path):
    Path("mortal.py").write_text(MORTAL)
    words = ["sweep", "ppo", "mortal.py:Mortal", "--env-args", f"folder={tmp_path}", *SHORT]
    words += ["--vary", "gamma", "0.8", "0.9", "--checkpoint-every", "100", "--jobs", "1"]
    assert main([*words, "--out", "local"]) == 0
    Path("doomed").touch()
    Path("ray_bootstrap_config.yaml").write_text("{}")
    quiet = {
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "HOME": str(tmp_path),
    }
    done = isolated(
        sys.executable,
        "-P",
        "-c",
        ON_RAY,
        *words,
        "--out",
        "ray",
        env=os.environ | quiet,
        stdout=-1,
        text=True,
        timeout=600,
    )
    assert Path("killed").exists() and "Resuming from its last checkpoint" in done.stdout
    with Path("ray/report.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [row["finished"] for row in rows] == ["True"] * 2
    assert all(same_weights(row["run"], row["run"].replace("ray", "local", 1)) for row in rows)


def test_a_drawn_value_is_rounded_within_its_range():
    between = optuna.distributions.FloatDistribution
    assert tune.round_drawn(0.999612, between(0.99, 0.9999)) == 0.99961
    assert tune.round_drawn(0.00012341, between(0.0001234, 0.01, log=True)) == 0.0001234
    assert tune.round_drawn(0.0045678, between(1e-4, 0.01, log=True)) == 0.00457


def test_ray_is_asked_for_a_gpu_by_any_of_its_names():
    assert list(map(cluster.gpus_for, [None, "cpu", "GPU", "cuda", "cuda:0"])) == [0, 0, 1, 1, 1]
    with pytest.raises(rollick.Refused, match="Ray chooses"):
        cluster.gpus_for("gpu:1")


@slow
def test_an_interrupted_trial_is_told_through_its_pipe_and_saves():
    shutil.copytree(Path(__file__).parents[1] / "fixtures" / "format-1" / "dqn", "run")
    runner, heard = Processes(1, None), []

    def watch(line):
        heard.append(line["step"])
        runner.interrupt()

    with pytest.raises(rollick.RunFailed, match="status 143"):
        runner.run(Trial(Path("run"), {}, (None, None), {"steps": 10**6}), watch)
    assert 200 <= heard[-1] <= rollick.load("run").about["step"] < 10**6


def searched(monkeypatch, results):
    """A search whose trials have ended with these returns and costs, against a limit of 1."""
    common = {"algorithm": "ppo", "env": "CartPole-v1", "limit": {"heat": 1}}
    search = tune.Search(Path("out"), {"gamma": ["0.5..0.9"]}, common | {"eval_every": 1000})
    search.take_up()

    def record(path):
        score, cost = results[path.name]
        figures = {"limits": {"heat": 1}, "costs": {"heat": cost}, "keeps_limits": cost < 1.1}
        return Record(str(path), "", "", 0, {}, True, {}, [], score, **figures)

    monkeypatch.setattr(tune.records, "record", record)
    for trial in search.trials(sum(name.startswith("trial") for name in results)):
        config_file.write(request_for(**trial.arguments).settings, trial.path)
        score, cost = results[trial.path.name]
        assert not trial.watch({"step": 1000, "eval/return": score, "eval/cost/heat": cost})
        search.ended(trial, None)
    return search


def test_the_winner_keeps_its_limit_and_its_score_is_from_a_new_seed(monkeypatch):
    results = {f"trial-{n}": (9, 2.5) for n in range(4)}
    # These are behind the others' returns, which must not get them stopped.
    results |= {"trial-4": (3, 1), "trial-5": (4, 1.01), "check-4": (2.25, 1.5)}
    search, trained = searched(monkeypatch, results), []
    runner = types.SimpleNamespace(slots=1, run=lambda trial, watch: trained.append(trial))
    said = search.conclude(runner, quiet=True)
    assert "The best is out/trial-4," in said
    assert "it scores 2.25, with heat 1.5, over its limit of 1." in said
    best, (check,) = config_file.read("out/best.toml").settings, trained
    assert (check.arguments["gamma"], check.arguments["seed"]) == (best["gamma"], 1_000_004)
    assert search.conclude(runner, quiet=True) == said


def test_no_trial_wins_if_none_keeps_its_limit(monkeypatch):
    with pytest.raises(rollick.RunFailed, match="No trial kept its --limit"):
        searched(monkeypatch, {"trial-0": (9, 2.5)}).conclude(None, quiet=True)
    assert not Path("out/best.toml").exists()


@pytest.mark.parametrize(
    ("command", "mine"),
    [
        ("sweep", "report.html"),
        ("sweep", "report.csv"),
        ("tune", "best.toml"),
        ("tune", "study.log"),
    ],
)
def test_a_study_is_refused_before_it_would_replace_a_users_file(command, mine, capsys):
    Path("out").mkdir()
    Path("out", mine).write_text("mine")
    assert (
        main([command, *["ppo", "CartPole-v1", "--vary", "gamma", "0.5", "0.9", "--out", "out"]])
        == 2
    )
    assert f"{mine} would be replaced" in capsys.readouterr().err
    assert {x.name: x.read_text() for x in Path("out").iterdir()} == {mine: "mine"}


def test_a_sweep_imports_no_code_that_only_a_folder_names(capsys):
    Path("theirs.py").write_text("open('ran', 'w')")
    trial = Path("out/ppo-CartPole-v1/seed-0")
    config_file.write(request_for("ppo", "CartPole-v1").settings, trial)
    text = (trial / "config.toml").read_text()
    for old in ('algorithm = "ppo"', 'metrics_function = "none"'):
        name = old.split()[0]
        (trial / "config.toml").write_text(text.replace(old, f'{name} = "theirs.py:Thing"'))
        assert main(["sweep", "ppo", "CartPole-v1", "--out", "out"]) == 2
        assert f"whose {name} is" in capsys.readouterr().err and not Path("ran").exists()


def test_a_sweep_may_have_a_log_in_place_of_an_environment():
    trials = sweep.grid(Path("out"), ["iql", "bc"], [], {}, [0], {"data": "log.csv"})
    assert [str(trial.path) for trial in trials] == ["out/iql/seed-0", "out/bc/seed-0"]


def test_a_timed_or_automatic_study_takes_up_its_own_trials():
    arguments = {"algorithm": "auto", "env": "CartPole-v1", "minutes": 1, "steps": 10**6}
    (trial,) = sweep.grid(Path("out"), ["AUTO"], ["CartPole-v1"], {}, [0], arguments)
    draft = request_for(**trial.arguments).draft.choose("dqn", Layer(Origin.CHOICE, {}))
    pace = {"minutes": 1, "steps": 512, "pace": "piecewise 0:0 512:1"}
    ended = draft.add(Layer(Origin.PROBLEM, pace))
    config_file.write(ended.settings, trial.path)
    assert sweep.grid(Path("out"), ["auto"], ["CartPole-v1"], {}, [0], arguments)[0] == trial
    search = tune.Search(Path("search"), {"tau": ["0.1..0.2"]}, arguments)
    assert search.space["tau"].high == 0.2


@pytest.mark.parametrize(
    ("address", "variable"), [("ray://head:10001", ""), ("auto", "ray://head")]
)
def test_ray_client_is_refused_before_anything_is_reached(address, variable, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", variable)
    monkeypatch.setattr(cluster.ray, "init", lambda *arguments, **options: pytest.fail("reached"))
    with pytest.raises(rollick.Refused, match="Ray Client.*on a node of the cluster"):
        cluster.Cluster(address, None, None)
