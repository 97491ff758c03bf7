import gc
import os
import sys
import tempfile
from importlib import metadata
from pathlib import Path

import pytest
from hypothesis import settings

# Before JAX is imported, and inherited by every process that a test starts.
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(Path(__file__).parents[1] / ".jax_cache"))
# Tests leave nothing in the user's own folders: no key, and no consent to their code.
os.environ["ROLLICK_DIGEST_KEY"] = "for tests"
os.environ["XDG_STATE_HOME"] = (state := tempfile.TemporaryDirectory()).name
os.environ.setdefault("SDL_VIDEODRIVER", "dummy")
# Compiling is most of a test's time, and these halve it. XLA aborts at a flag that it lacks.
if metadata.version("jaxlib").startswith("0.10."):
    os.environ.setdefault(
        "XLA_FLAGS",
        "--xla_cpu_use_fusion_emitters=false --xla_backend_optimization_level=1 "
        "--xla_cpu_parallel_codegen_split_count=1 --xla_llvm_disable_expensive_passes=true",
    )

# A core to each of xdist's workers, or XLA's idle threads spin on the cores of the others.
if "PYTEST_XDIST_WORKER" in os.environ and hasattr(os, "sched_setaffinity"):
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, {cores[int(os.environ["PYTEST_XDIST_WORKER"][2:]) % len(cores)]})

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True, scope="module")
def with_room_for_compiled_code():
    """Each compiled kernel is mapped apart, and Linux ends a process at 65,530 mappings."""
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 35_000:
        sys.modules["jax"].clear_caches()
        gc.collect()
