"""Process-wide JAX settings, applied at first use so that importing rollick changes nothing."""

import contextlib
import ctypes
import functools
import os
import platform
import re
from collections.abc import Iterator
from typing import Any

import jax
import platformdirs

from rollick.errors import Refused

# XLA sizes its pool of threads by this variable when it first computes, or else by the cores.
THREADS = "PJRT_NPROC"
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD, KEPT_BYTES = -1, -3, 2**28
QUICKER = {
    "xla_cpu_prefer_vector_width": 512,
    # Without this, weights are copied before they are updated in place.
    "xla_cpu_copy_insertion_use_region_analysis": True,
}
ON_ONE_THREAD = {
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
    "xla_cpu_multi_thread_eigen": False,
}


@functools.cache
def prepare() -> None:
    # By default JAX takes three quarters of a GPU at once, even one that is shared.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    # Handing a call to another thread and waiting for it costs more than choosing an action does.
    # This takes effect only if JAX has computed nothing yet, and results are the same either way.
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    _keep_freed_memory()
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", platformdirs.user_cache_dir("rollick"))
        jax.config.update("jax_compilation_cache_max_size", 2 * 1024**3)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def _keep_freed_memory() -> None:
    """XLA frees its scratch space after each call. glibc would hand a large one back to the system,
    and every page of it would then fault at the next update: a fifth of the time on Atari.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        for option in (M_TRIM_THRESHOLD, M_MMAP_THRESHOLD):
            libc.mallopt(option, KEPT_BYTES)


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def threads() -> int:
    return int(os.environ.get(THREADS) or cores())


def device() -> Any:
    return jax.config.values["jax_default_device"] or jax.local_devices()[0]


@contextlib.contextmanager
def using(device_name: str | None, thread_count: int | None) -> Iterator[None]:
    """Compute on this device, such as gpu:1, and with this many threads for good."""
    if thread_count and thread_count != threads():
        if prepare.cache_info().currsize:
            raise Refused(
                f"JAX has already started with {threads()} threads in this process, and cannot "
                f"change to {thread_count}. Ask in the first call of a new one."
            )
        os.environ[THREADS] = str(thread_count)
    prepare()
    before = jax.config.values["jax_default_device"]
    # Not jax.default_device, which the thread that learns beside a slow environment would miss.
    jax.config.update("jax_default_device", _find(device_name) if device_name else before)
    try:
        yield
    finally:
        jax.config.update("jax_default_device", before)


def _find(name: str) -> Any:
    known = {
        f"{x.platform}:{index}": x
        for kind in ("cpu", None)
        for index, x in enumerate(jax.local_devices(backend=kind))
    }
    spelled = re.sub(r"^cuda", "gpu", name.lower())
    if (found := known.get(spelled if ":" in spelled else f"{spelled}:0")) is None:
        raise Refused(
            f"There is no device {name}. JAX sees: {', '.join(known)}. For a GPU, install "
            '"jax[cuda13]"; to let JAX choose, give --device none.'
        )
    return found


def arithmetic() -> str:
    """What decides how sums are rounded: XLA splits a matrix product among its threads."""
    return f"JAX {jax.__version__} on {device().platform} with {threads()} core(s)"


@functools.cache
def compiler_options(tiny: bool) -> dict[str, Any]:
    """They are not a stable part of XLA, so each is used only if this version takes it.

    A `tiny` function is so small that waking XLA's threads would outweigh it.
    """
    wanted = QUICKER | ON_ONE_THREAD if tiny else QUICKER
    return {name: value for name, value in wanted.items() if _is_known(name, value)}


@functools.cache
def _is_known(option: str, value: Any) -> bool:
    try:
        jax.jit(lambda: 0, compiler_options={option: value}).lower().compile()
    except jax.errors.JaxRuntimeError:
        return False
    return True
