"""Process-wide JAX settings, applied at first use so that importing rollick changes nothing."""

import functools
import os
from typing import Any

import jax
import platformdirs


@functools.cache
def prepare() -> None:
    # By default JAX takes three quarters of a GPU at once, even one that is shared.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    # Handing a call to another thread and waiting for it costs more than choosing an action does.
    # This takes effect only if JAX has computed nothing yet, and results are the same either way.
    jax.config.update("jax_cpu_enable_async_dispatch", False)
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", platformdirs.user_cache_dir("rollick"))
        jax.config.update("jax_compilation_cache_max_size", 2 * 1024**3)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)


def arithmetic() -> str:
    """What decides how sums are rounded: XLA splits a matrix product among the cores it may use."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return f"JAX {jax.__version__} on {jax.default_backend()} with {cores} core(s)"


@functools.cache
def on_one_thread() -> dict[str, Any]:
    """Compiler options for a function so small that waking XLA's threads would outweigh it.

    They are not a stable part of XLA, so they are used only if this version takes them.
    """
    options = {
        "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
        "xla_cpu_multi_thread_eigen": False,
    }
    try:
        jax.jit(lambda: 0, compiler_options=options).lower().compile()
    except jax.errors.JaxRuntimeError:
        return {}
    return options
