"""MLflow and Weights & Biases. The real ones report their use, so they only run isolated."""

import json
import os
import subprocess
import sys
from pathlib import Path

import probes
import pytest
from helpers import PROBES, isolated, slow, small, train

import rollick
from rollick.callbacks import trackers
from rollick.config import file as config_file
from rollick.config.request import request_for


@pytest.fixture
def service(monkeypatch):
    class Flaky(trackers.Service):
        name, is_down, entries, lines, ends = "mlflow", False, [], [], []

        def __init__(self, title, entry, settings):
            self.id = entry or "first"
            self.entries.append(entry)

        def send(self, lines):
            if self.is_down:
                raise ConnectionError("no answer from https://me:hunter2@localhost")
            self.lines.extend(lines)

        def end(self, ending, files):
            self.ends.append((ending, [file.name for file in files]))

    monkeypatch.setattr(trackers, "SERVICES", (Flaky,))
    return Flaky


def test_a_failing_tracker_stops_nothing_and_a_resume_sends_each_line_once(service, capsys):
    train("ppo", probes.Wander, steps=256, mlflow=True, out="run")
    service.is_down = True
    assert rollick.resume("run", steps=512, quiet=True).metrics[-1]["step"] == 512
    said = capsys.readouterr().err
    assert "`rollick resume run` sends what it lacks" in said and "hunter2" not in said
    service.is_down = False
    assert rollick.resume("run", quiet=True).metrics == service.lines
    assert service.entries == [None, "first", "first"]
    assert service.ends[-1] == ("finished", ["policy.safetensors", "config.toml"])


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", None)
    with pytest.raises(rollick.Refused, match=r"--wandb needs rollick's wandb extra"):
        train("ppo", probes.Wander, wandb=True)


TRACKED = """
import json, sys, rollick
rollick.train("ppo", "task.py:make", env_args={"password": "hunter2"}, **json.loads(sys.argv[1]))
rollick.resume("run", steps=512, env_args={"password": "hunter2"}, quiet=True)

import mlflow
client = mlflow.MlflowClient()
(run,) = client.search_runs([client.get_experiment_by_name("rollick").experiment_id])
found = {
    "steps": [x.step for x in client.get_metric_history(run.info.run_id, "updates")],
    "files": [x.path for x in client.list_artifacts(run.info.run_id)],
    "status": run.info.status,
}
json.dump(found | run.data.to_dictionary(), open("found.json", "w"))
"""
TASK = """
import sys
sys.path.insert(0, {folder!r})
import probes

def make(password):
    env, step = (env := probes.Wander()), env.step
    env.step = lambda action: (*step(action)[:4], {{"../cost (%)": 1.0}})
    return env
"""


@slow
def test_both_trackers_get_one_entry_for_a_run_and_its_resume(tmp_path):
    subprocess.run("git init -q && git remote add origin https://git.invalid/plover", shell=True)
    Path("task.py").write_text(TASK.format(folder=str(Path(PROBES).parent)))
    settings = small("ppo", steps=256, mlflow=True, wandb=True, out="run")
    own = {k: x for k, x in os.environ.items() if not k.startswith(("MLFLOW", "WANDB"))}
    own |= {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "HOME": str(tmp_path)}
    own |= {"MLFLOW_DISABLE_TELEMETRY": "true"}
    words = sys.executable, "-c", TRACKED, json.dumps(settings)
    done = isolated(*words, env=own, capture_output=True, text=True)
    assert "rollick: warning" not in done.stderr
    found = json.loads(Path("found.json").read_text())
    lines = map(json.loads, Path("run/metrics.jsonl").read_text().splitlines())
    assert sorted(found["steps"]) == [line["step"] for line in lines]
    assert (found["params"]["steps"], found["tags"]["steps"]) == ("256", "512")
    assert found["status"] == "FINISHED" and "policy.safetensors" in found["files"]
    assert any("cost" in name for name in found["metrics"]) and "hunter2" not in str(found)

    entry = json.loads(Path("run/wandb.json").read_text())["id"]
    parts = list(Path("wandb").glob("offline-run-*/*.wandb"))
    assert [part.name for part in parts] == [f"run-{entry}.wandb"] * 2
    for content in map(Path.read_bytes, parts):
        assert all(x in content for x in (b"gamma", b"train/return", b"policy.safetensors"))
        assert not any(x in content for x in (b"hunter2", b"git.invalid", b"requirements.txt"))


@pytest.mark.parametrize("is_asked", [False, True])
def test_text_arguments_reach_a_tracker_only_if_asked(service, is_asked, monkeypatch):
    monkeypatch.setenv("ROLLICK_DIGEST_KEY", "a key")
    sent = []
    monkeypatch.setattr(service, "id", "first", raising=False)
    monkeypatch.setattr(service, "__init__", lambda self, title, entry, own: sent.append(own))
    monkeypatch.setattr(
        service, "end", lambda self, ending, files: sent.append(files[-1].read_text())
    )
    for name, word in {"a": "plover", "b": "xyzzy"}.items():
        arguments = {"word": word, "size": 3, "password": "hunter2"}
        settings = {"env_args": arguments, "eval_env_args": arguments, "vary_env": {"w": [word]}}
        request = request_for("ppo", "CartPole-v1", show_env_args=is_asked, **settings)
        config_file.write(request.settings, Path(name))
        trackers.Tracker(service, Path(name)).close()
    first, config, second, _ = sent
    assert "hunter2" not in str(sent) and first["env_args.size"] == 3 and "size = 3" in config
    assert (str(first).count("plover"), config.count("plover")) == ((3, 3) if is_asked else (0, 0))
    assert all(first[x] != second[x] for x in ("env_args.word", "eval_env_args.word", "vary_env"))


def test_a_users_file_of_the_notes_name_is_kept(service):
    Path("mlflow.json").write_text('{"uri": "mine"}')
    with pytest.raises(rollick.Refused, match="mlflow.json would be replaced"):
        trackers.Tracker(service, Path())


FOLLOWED = """
import os, shutil, sys
from pathlib import Path
from rollick.callbacks import trackers

run = Path(shutil.copytree(sys.argv[1], "run")).absolute()
lines = len((run / "metrics.jsonl").read_text().splitlines())

def tracked():
    tracker = trackers.Tracker(trackers.MLflow, run)
    tracker.close()
    client = tracker.entry.client
    assert len(client.get_metric_history(tracker.id, "updates")) == lines
    return client, client.get_run(tracker.id).info

client, first = tracked()
from mlflow.telemetry import get_telemetry_client
assert get_telemetry_client() is None
os.mkdir("elsewhere"), os.chdir("elsewhere")
assert tracked()[1].run_id == first.run_id and not os.listdir()
client.delete_experiment(first.experiment_id)
assert client.get_experiment(tracked()[1].experiment_id).name == "rollick-2"
print("followed")
trackers.Tracker(trackers.WeightsAndBiases, run).close()
"""


@slow
def test_mlflow_is_found_from_any_folder_or_after_a_deletion_and_wandb_never_prompts(tmp_path):
    hidden = "MLFLOW", "WANDB", "PYTEST", "CI", "NETRC"
    own = {k: x for k, x in os.environ.items() if not k.startswith(hidden)}
    own |= {"WANDB_ERROR_REPORTING": "false", "HOME": str(tmp_path)}
    stored = Path(__file__).parents[1] / "fixtures" / "format-1" / "ppo"
    done = isolated(sys.executable, "-c", FOLLOWED, stored, env=own, capture_output=True, text=True)
    assert "followed" in done.stdout and "--mlflow failed" not in done.stderr
    assert "--wandb failed (Run `wandb login`" in done.stderr
