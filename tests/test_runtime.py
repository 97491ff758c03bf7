"""The user's process and JAX settings: left alone, worked under, or refused."""

import contextlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import probes
import pytest
from helpers import command, same_weights, slow, train

import rollick
from rollick import runtime
from rollick.config.request import request_for
from rollick.resolve.preparation import prepare
from rollick.training.placement import belongs_on_cpu

DQN_RUN = Path(__file__).with_name("fixtures") / "format-1" / "dqn"
UNUSUAL = {
    "jax_enable_x64": True,
    "jax_default_device": "cpu",
    "jax_default_prng_impl": "rbg",
    "jax_threefry_partitionable": False,
    "jax_legacy_prng_key": "error",
    "jax_numpy_rank_promotion": "raise",
    "jax_numpy_dtype_promotion": "strict",
    "jax_debug_nans": True,
    "jax_debug_infs": True,
    "jax_debug_key_reuse": True,
    "jax_check_tracer_leaks": True,
    "jax_disable_jit": True,
    "jax_transfer_guard_host_to_device": "disallow_explicit",
    "jax_transfer_guard_device_to_host": "disallow_explicit",
}


@contextlib.contextmanager
def configured(options):
    with contextlib.ExitStack() as undo:
        for name, value in options.items():
            undo.callback(jax.config.update, name, jax.config.values[name])
            jax.config.update(name, value)
        before = jax.config.values
        yield
        assert jax.config.values == before


def python(script, **variables):
    plain = {name: x for name, x in os.environ.items() if name != "JAX_COMPILATION_CACHE_DIR"}
    words = [sys.executable, "-c", script]
    done = subprocess.run(words, capture_output=True, text=True, env=plain | variables)
    assert done.returncode == 0, done.stderr
    return done.stdout.split()


def test_loading_and_calling_a_policy_changes_nothing_and_tuning_spares_the_users_values():
    script = f"""
import os, jax, rollick
from rollick import runtime
from rollick.config.request import request_for
from rollick.resolve.preparation import prepare
from rollick.training.placement import belongs_on_cpu
jax.config.update("jax_persistent_cache_min_compile_time_secs", 5)
before = jax.config.values, dict(os.environ)
rollick.load({str(DQN_RUN)!r})([0, 0, 0, 0])
print((jax.config.values, os.environ) == before, runtime.tune.cache_info().currsize)
os.environ[runtime.NO_TUNING] = "1"
runtime.tune.__wrapped__()
print(jax.config.values == before[0])
del os.environ[runtime.NO_TUNING]
runtime.tune()
print(*sorted(name for name, value in jax.config.values.items() if value != before[0][name]))
"""
    changed = ["jax_compilation_cache_dir", "jax_cpu_enable_async_dispatch"]
    assert python(script, JAX_COMPILATION_CACHE_MAX_SIZE="-1") == ["True", "0", "True", *changed]


@pytest.mark.parametrize(
    ("limit", "variables", "expected"),
    [
        (2**30, {}, {-3: 2**28, -1: 2**28}),
        (2**25, {}, {-3: 2**25, -1: 2**28}),
        (0, {}, {}),
        (2**30, {"MALLOC_TRIM_THRESHOLD_": "0"}, {}),
        (2**30, {"GLIBC_TUNABLES": "glibc.malloc.mmap_threshold=1"}, {}),
    ],
)
def test_malloc_is_tuned_as_far_as_glibc_and_the_user_allow(
    limit, variables, expected, monkeypatch
):
    taken = {}

    class Libc:
        def mallopt(self, option, size):
            if allowed := option == runtime.M_TRIM_THRESHOLD or size <= limit:
                taken[option] = size
            return int(allowed)

    monkeypatch.setattr(os, "environ", variables)
    runtime._keep_freed_memory(Libc())
    assert taken == expected


def test_a_policy_gives_the_same_answers_under_unusual_settings():
    def answers():
        policy, seen = rollick.load(DQN_RUN), np.array([[0.1, -0.2, 0.3, 0.4]])
        return policy(seen), policy.value(seen), policy.probabilities(seen, mask=[[0, 1]])

    usual = answers()
    with configured(UNUSUAL):
        np.testing.assert_equal(answers(), usual)


def test_a_run_goes_on_the_same_under_unusual_settings(capsys):
    rollick.resume(shutil.copytree(DQN_RUN, "usual"), steps=164, quiet=True)
    with configured(UNUSUAL):
        rollick.resume(shutil.copytree(DQN_RUN, "unusual"), steps=164, quiet=True)
    assert same_weights("usual", "unusual")
    assert "64-bit mode is off" in capsys.readouterr().err


@slow
def test_so_does_the_thread_that_learns_beside_a_slow_environment(monkeypatch):
    monkeypatch.setattr("rollick.loop.drivers.host.SLOW_ENV", -1)
    usual = train("dqn", probes.Wander, steps=300)
    with configured(UNUSUAL):
        assert same_weights(train("dqn", probes.Wander, steps=300).path, usual.path)


@slow
def test_one_of_several_host_devices_trains_at_another_matmul_precision():
    variables = os.environ | {"JAX_NUM_CPU_DEVICES": "2", "JAX_DEFAULT_MATMUL_PRECISION": "highest"}
    shutil.copytree(DQN_RUN, "run")
    done = command("resume", "run", "--steps", 164, "--device", "cpu:1", env=variables)
    assert "The resume is inexact" in done.stdout, done.stderr
    assert rollick.load("run").about["step"] == 164


def test_a_default_device_that_is_not_there_is_refused():
    with configured({"jax_default_device": "tpu"}):
        with pytest.raises(rollick.Refused, match="cannot start its tpu device"):
            train("ppo", probes.Chain)
        with pytest.raises(rollick.Refused, match="JAX_DEFAULT_DEVICE"):
            rollick.load(DQN_RUN)([0, 0, 0, 0])


@slow
def test_so_is_a_platform_and_threads_once_the_users_own_code_has_started_jax():
    done = command("train", "ppo", "CartPole-v1", env=os.environ | {"JAX_PLATFORMS": "absent"})
    assert done.returncode == 2 and "JAX cannot start its absent device" in done.stderr
    script = """
import jax, rollick
jax.devices()
try:
    rollick.train("ppo", "CartPole-v1", threads=4001)
except rollick.Refused as reason:
    print(reason)
"""
    assert python(script)[:4] == ["JAX", "has", "already", "started"]


@pytest.mark.parametrize(
    ("changes", "is_kept"),
    [
        ({}, True),
        ({"hidden": (512, 512)}, False),
        ({"num_envs": 128}, False),
        ({"device": "cpu"}, False),
    ],
)
def test_only_small_runs_are_kept_off_an_accelerator(changes, is_kept, monkeypatch):
    with contextlib.ExitStack() as opened:
        request = request_for("ppo", "CartPole-v1", **changes)
        problem, config = prepare(request, None, None, opened)
        assert not belongs_on_cpu(config, problem.inspected)
        monkeypatch.setattr(runtime, "is_accelerated", lambda: True)
        assert belongs_on_cpu(config, problem.inspected) == is_kept


def test_an_accelerator_gets_full_precision_unless_the_user_has_chosen(monkeypatch):
    for name in ("has_gpu_plugin", "is_accelerated"):
        monkeypatch.setattr(runtime, name, lambda: True)
    monkeypatch.setattr(runtime, "_share_devices", lambda: None)
    with runtime.own_settings():
        assert jax.default_matmul_precision.value == "highest"
    with runtime.using(None):
        assert jax.default_matmul_precision.value == "highest"
    with jax.default_matmul_precision("tensorfloat32"), runtime.using(None):
        assert jax.default_matmul_precision.value == "tensorfloat32"
    assert jax.default_matmul_precision.value is None
