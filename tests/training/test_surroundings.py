"""A run survives a damaged cache and files that are open elsewhere, and knows when it is exact."""

import os
import shutil
import types
from pathlib import Path

import jax
import pytest
from jax._src.compilation_cache import compress_executable
from jax._src.lru_cache import LRUCache

import rollick
from rollick import files, runtime
from rollick.callbacks import curve, tensorboard
from rollick.loop.drivers import arithmetic

DQN_RUN = Path(__file__).parents[1] / "fixtures" / "format-1" / "dqn"


def test_a_cache_loses_its_cut_entries_keeps_the_rest_and_takes_new_ones():
    cache, whole = LRUCache("cache", max_size=10**6), compress_executable(os.urandom(100))
    folder = Path("cache")
    for key in ("sound-01", "cut-02", "unstamped-03", "empty-04", "zeroed-05"):
        cache.put(key, whole)
    runtime.repair_cache(folder, has_stamps=True)
    (folder / "cut-02-cache").write_bytes(whole[:50])
    (folder / "empty-04-cache").write_bytes(b"")
    (folder / "zeroed-05-cache").write_bytes(bytes(len(whole)))
    (folder / "unstamped-03-atime").unlink()
    (folder / "empty-04-atime").unlink()
    runtime.repair_cache(folder, has_stamps=True)
    kept = sorted(path.name for path in folder.glob("*-cache"))
    assert kept == ["sound-01-cache", "unstamped-03-cache"]
    cache.put("cut-02", whole)
    assert cache.get("cut-02") == whole


def refuse_to_replace(monkeypatch, name, times):
    real, refusals = os.replace, []

    def replace(source, target):
        if Path(target).name == name and len(refusals) < times:
            refusals.append(target)
            raise PermissionError(13, "Access is denied")
        real(source, target)

    monkeypatch.setattr(os, "replace", replace)
    monkeypatch.setattr(files, "PAUSES", (0, 0, 0))


def test_a_file_that_is_open_for_a_moment_is_replaced_and_no_neighbour_is_touched(monkeypatch):
    Path("a.partial").write_text("mine")
    refuse_to_replace(monkeypatch, "a", 3)
    files.write_atomically(Path("a"), b"new")
    assert {x.name: x.read_text() for x in Path().iterdir()} == {"a": "new", "a.partial": "mine"}


def test_a_file_that_stays_open_is_left_as_it_was(monkeypatch):
    Path("a").write_text("old")
    refuse_to_replace(monkeypatch, "a", 4)
    with pytest.raises(rollick.RunFailed, match="Could not write a: Access is denied"):
        files.write_atomically(Path("a"), b"new")
    assert {x.name: x.read_text() for x in Path().iterdir()} == {"a": "old"}


@pytest.mark.parametrize("fault", ["open picture", "no drawing", "no events", "no folder"])
def test_a_run_ends_well_without_its_picture_or_its_events(fault, monkeypatch, capsys):
    def fail(*arguments):
        raise OSError(28, "No space left on device")

    shutil.copytree(DQN_RUN, "run")
    if fault == "open picture":
        refuse_to_replace(monkeypatch, "curve.png", 10**6)
    elif fault == "no drawing":
        monkeypatch.setattr(curve, "draw", lambda *arguments: 1 / 0)
    elif fault == "no events":
        monkeypatch.setattr(tensorboard.RecordWriter, "write", fail)
    else:
        Path("run/tensorboard").write_text("mine")
    assert rollick.resume("run", steps=164, quiet=True).metrics[-1]["step"] == 164
    said = capsys.readouterr().err
    assert said.count("the run goes on without it") == 1 and "rollick resume" not in said


def test_each_thing_that_changes_rounding_is_named(monkeypatch):
    before = arithmetic.describe()
    assert arithmetic.why_inexact(before, before) is None
    with jax.disable_jit():
        assert "now has jax_disable_jit=True" in arithmetic.why_inexact(
            before, arithmetic.describe()
        )
    with jax.default_matmul_precision("highest"):
        assert "precision=highest" in arithmetic.why_inexact(before, arithmetic.describe())
    flags = os.environ.get("XLA_FLAGS", "")
    monkeypatch.setenv("XLA_FLAGS", f"{flags} --xla_dump_to=elsewhere")
    assert arithmetic.describe() == before
    monkeypatch.setenv("XLA_FLAGS", f"{flags} --xla_cpu_max_isa=AVX")
    assert arithmetic.why_inexact(before, arithmetic.describe()) == (
        "it now has --xla_cpu_max_isa=AVX, so sums may round differently"
    )
    monkeypatch.setattr(arithmetic, "_processor", lambda: "another processor")
    assert "now has another processor" in arithmetic.why_inexact(before, arithmetic.describe())


def test_a_gpu_is_exact_only_when_deterministic_and_of_the_same_kind(monkeypatch):
    client = types.SimpleNamespace(platform_version="cuda 13")
    gpu = types.SimpleNamespace(platform="gpu", device_kind="first kind", client=client)
    monkeypatch.setattr(runtime, "device", lambda: gpu)
    assert "no fixed order" in arithmetic.why_inexact(arithmetic.describe(), arithmetic.describe())
    monkeypatch.setenv("XLA_FLAGS", "--xla_gpu_deterministic_ops=true")
    before = arithmetic.describe()
    assert arithmetic.why_inexact(before, before) is None
    gpu.device_kind = "second kind"
    assert "saved with first kind" in arithmetic.why_inexact(before, arithmetic.describe())


def test_a_checkpoint_that_names_no_processor_resumes_and_is_not_called_exact():
    shutil.copytree(DQN_RUN, "run")
    assert not rollick.resume("run", steps=132, quiet=True).exact
    assert rollick.resume("run", steps=164, quiet=True).exact


def test_a_run_ends_well_without_its_videos(capsys):
    shutil.copytree(DQN_RUN, "run")
    Path("run/videos").write_text("mine")
    run = rollick.resume("run", steps=164, video_every=32, eval_max_steps=2, quiet=True)
    assert run.metrics[-1]["step"] == 164
    assert capsys.readouterr().err.count("--video-every failed") == 1


@pytest.mark.parametrize("mine", ["curve.png", "videos/step-1.gif", "policies/score-5.safetensors"])
def test_a_run_is_refused_a_folder_where_it_would_replace_a_users_file(mine):
    Path("out", mine).parent.mkdir(parents=True)
    Path("out", mine).write_text("mine")
    with pytest.raises(rollick.Refused, match="A run would write over"):
        rollick.train("dqn", "CartPole-v1", out="out")
