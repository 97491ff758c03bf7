"""The process that JAX computes in: tuning it for training, its device, and the user's settings."""

import contextlib
import ctypes
import functools
import importlib.util
import os
import platform
import re
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import filelock
import jax
import platformdirs
from jax._src.compilation_cache import compress_executable, decompress_executable
from jax._src.xla_bridge import backends_are_initialized as has_started  # no public name

from rollick.errors import Refused, warn

# XLA sizes its pool of threads by this variable when it first computes, or else by the cores.
THREADS = "PJRT_NPROC"
NO_TUNING = "ROLLICK_NO_TUNING"
M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3
MOST_DEVICES = 256  # on one host. JAX starts threads for each that it makes of a CPU.
KEPT_BYTES = 2**28, 2**25  # glibc refuses the first before its version 2.35
CACHE_ENTRY = re.compile(r".+-[0-9a-f]+-cache")
CHECKED = ".checked-by-rollick"  # its time is that of the last repair
COMPRESSIONS = {b"\x78", b"\x28"}  # the first bytes of zlib and of Zstandard
# What rollick's code assumes. These are JAX's defaults, but a user's own code may need others.
ASSUMED: dict[Any, object] = {
    jax.enable_x64: False,
    jax.numpy_rank_promotion: "allow",
    jax.numpy_dtype_promotion: "standard",
    # NaN marks a missing metric, and an infinity an illegal move.
    jax.debug_nans: False,
    jax.debug_infs: False,
    jax.debug_key_reuse: False,
    jax.check_tracer_leaks: False,
    jax.transfer_guard_host_to_device: "allow",
    jax.transfer_guard_device_to_device: "allow",
    jax.transfer_guard_device_to_host: "allow",
}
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
def tune() -> None:
    """Make the process quick at training, for good. What the user has chosen is left alone."""
    if os.environ.get(NO_TUNING, "") not in ("", "0"):
        return
    _share_devices()
    # Handing a call to another thread and waiting for it costs more than choosing an action does.
    # This takes effect only if JAX has computed nothing yet, and results are the same either way.
    _change_default("jax_cpu_enable_async_dispatch", True, False)
    if _change_default("jax_compilation_cache_dir", None, platformdirs.user_cache_dir("rollick")):
        _change_default("jax_compilation_cache_max_size", -1, 2 * 1024**3)
    _change_default("jax_persistent_cache_min_compile_time_secs", 1, 0)
    cache = jax.config.values["jax_compilation_cache_dir"]
    if cache and Path(cache).is_dir():
        # JAX copes with a cache that it cannot write to, or that another process holds.
        with contextlib.suppress(OSError):
            repair_cache(Path(cache), jax.config.values["jax_compilation_cache_max_size"] != -1)
    if platform.libc_ver()[0] == "glibc":
        _keep_freed_memory(ctypes.CDLL(None))


@functools.cache
def _share_devices() -> None:
    """Leave a GPU's memory to other processes too, and keep the CPU beside it."""
    if os.environ.get(NO_TUNING, "") not in ("", "0") or not has_gpu_plugin():
        return
    # By default JAX takes three quarters of a GPU at once, even one that is shared.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    # Small runs learn on the CPU, and a call back into Python needs it.
    if (platforms := jax.config.values["jax_platforms"]) and "cpu" not in platforms.split(","):
        jax.config.update("jax_platforms", f"{platforms},cpu")


@functools.cache
def has_gpu_plugin() -> bool:
    """Return True if JAX may find a GPU. Unlike asking for its devices, this does not start it."""
    return importlib.util.find_spec("jax_plugins") is not None


def is_accelerated() -> bool:
    return device().platform != "cpu"


def _choose_precision() -> str | None:
    """A GPU rounds float32 products to ten bits unless told, which simulators cannot bear."""
    given = jax.default_matmul_precision.value
    return given or ("highest" if has_gpu_plugin() and is_accelerated() else None)


def _change_default(option: str, default: object, value: object) -> bool:
    if is_unset := jax.config.values[option] == default and option.upper() not in os.environ:
        jax.config.update(option, value)
    return is_unset


def repair_cache(folder: Path, has_stamps: bool) -> None:
    """Mend what a kill or a full disk has left in JAX's compilation cache.

    JAX writes an entry and then, if the cache has a size limit, a time stamp. It never writes a cut
    entry again, and one missing stamp fails every later write. Each entry is read here only once.
    """
    names, marker, started = {x.name for x in folder.iterdir()}, folder / CHECKED, time.time()
    checked_at = marker.stat().st_mtime if CHECKED in names else 0
    lock = filelock.FileLock(folder / ".lockfile", timeout=10)  # JAX's own, held while it writes
    for name in filter(CACHE_ENTRY.fullmatch, names):
        entry, stamp = folder / name, folder / f"{name.removesuffix('-cache')}-atime"
        lacks_stamp = has_stamps and stamp.name not in names
        with contextlib.suppress(FileNotFoundError):
            if lacks_stamp or (entry.stat().st_mtime >= checked_at and _is_damaged(entry)):
                with lock:
                    if _is_damaged(entry):
                        entry.unlink()
                        stamp.unlink(missing_ok=True)
                    elif has_stamps:
                        stamp.touch()
    marker.touch()
    # Some disks keep times only to the nearest two seconds.
    os.utime(marker, (started - 2, started - 2))


def _is_damaged(entry: Path) -> bool:
    content = entry.read_bytes()
    if content[:1] in COMPRESSIONS - {compress_executable(b"")[:1]}:
        # Another Python that shares the cache wrote it, with the compression that it has.
        return False
    try:
        return not decompress_executable(content)
    except Exception:  # each of JAX's three decompressors has an error of its own
        return True


def _keep_freed_memory(libc: ctypes.CDLL) -> None:
    """XLA frees its scratch space after each call. glibc would hand a large one back to the system,
    and every page of it would then fault at the next update: a fifth of the time on Atari.
    """
    chosen = {"MALLOC_MMAP_THRESHOLD_", "MALLOC_TRIM_THRESHOLD_"} & os.environ.keys()
    if chosen or "glibc.malloc" in os.environ.get("GLIBC_TUNABLES", ""):
        return
    # The second alone would turn glibc's own adjustment of the first off, which is far slower.
    if any(libc.mallopt(M_MMAP_THRESHOLD, size) for size in KEPT_BYTES):
        libc.mallopt(M_TRIM_THRESHOLD, KEPT_BYTES[0])


@contextlib.contextmanager
def own_settings() -> Iterator[None]:
    """Make what rollick assumes of JAX hold inside this context, and on this thread alone."""
    _share_devices()
    with contextlib.ExitStack() as entered:
        if precision := _choose_precision():
            entered.enter_context(jax.default_matmul_precision(precision))
        for option, value in ASSUMED.items():
            if option.value not in (value, None):
                entered.enter_context(option(value))
        yield


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def threads() -> int:
    return int(os.environ.get(THREADS) or cores())


def device() -> jax.Device:
    chosen = jax.default_device.value
    return jax.local_devices(backend=chosen)[0] if isinstance(chosen, str | None) else chosen


def prepare(thread_count: int | None = None, device_count: int = 1) -> None:
    """Set what holds for good once JAX has started."""
    if device_count > MOST_DEVICES:
        raise Refused(
            f"--devices asks for {device_count:,} on one host, and the limit is {MOST_DEVICES}. "
            "Ask for no more than it has cores or GPUs."
        )
    if thread_count and thread_count != threads():
        if has_started():
            raise Refused(
                f"JAX has already started with {threads()} threads in this process, and cannot "
                f"change to {thread_count}. Ask in a new one, before anything is computed."
            )
        os.environ[THREADS] = str(thread_count)
    _provide_cpu_devices(device_count)
    tune()


@contextlib.contextmanager
def using(device_name: str | None) -> Iterator[None]:
    """Train on this device, such as gpu:1."""
    if jax.enable_x64.value:
        warn(
            "JAX's 64-bit mode is off until this run ends. An environment that needs it can use "
            "`with jax.enable_x64():` in its reset and step."
        )
    wanted = ASSUMED | {
        jax.default_device: _find(device_name) if device_name else checked_default(),
        jax.default_matmul_precision: _choose_precision(),
    }
    with contextlib.ExitStack() as entered:
        entered.callback(jax.config.update, "jax_disable_jit", jax.config.values["jax_disable_jit"])
        jax.config.update("jax_disable_jit", False)
        for option, value in wanted.items():
            # Globally too, for the thread that learns beside a slow environment.
            entered.callback(jax.config.update, option.name, option.get_global())
            jax.config.update(option.name, value)
            entered.enter_context(option(value))
        yield


def _provide_cpu_devices(count: int) -> None:
    """JAX sees all the cores as one device, unless it is told otherwise before it starts."""
    if count > 1 and not has_started():
        _change_default("jax_num_cpu_devices", -1, count)
    elif count > 1 and device().platform == "cpu" and jax.local_device_count() < count:
        raise Refused(
            f"JAX has already started with {jax.local_device_count()} CPU device(s) in this "
            f"process, and cannot change to {count}. Ask in a new one, before anything is computed."
        )


def checked_default() -> jax.Device | str | None:
    """Return JAX's default device as the user left it, or refuse it if it is not there."""
    _devices(chosen if isinstance(chosen := jax.default_device.value, str) else None)
    return chosen


def _devices(kind: str | None) -> list[jax.Device]:
    try:
        return jax.local_devices(backend=kind)
    # JAX asserts that a platform started, having skipped a GPU's where there is no GPU.
    except (RuntimeError, AssertionError) as error:
        raise Refused(
            f"JAX cannot start its {kind or jax.config.values['jax_platforms'] or 'default'} "
            f"device{f' ({error})' * bool(str(error))}. Check JAX_PLATFORMS and JAX_DEFAULT_DEVICE."
        ) from None


def full_name(device_name: str) -> str:
    """Spell a device's name as kind:number."""
    spelled = re.sub(r"^cuda", "gpu", device_name.strip().lower())
    return spelled if ":" in spelled else f"{spelled}:0"


def _find(name: str) -> jax.Device:
    lists = [_devices(None)]
    # JAX_PLATFORMS may leave the CPU out.
    with contextlib.suppress(Refused):
        lists.insert(0, _devices("cpu"))
    known = {f"{x.platform}:{index}": x for each in lists for index, x in enumerate(each)}
    if (found := known.get(full_name(name))) is None:
        raise Refused(
            f"There is no device {name}. JAX sees: {', '.join(known)}. For a GPU, install "
            '"jax[cuda13]"; to let JAX choose, give --device none.'
        )
    return found


@functools.cache
def compiler_options(tiny: bool) -> dict[str, object]:
    """Give the options that this version of XLA takes, since none is a stable part of it.

    A `tiny` function is so small that waking XLA's threads would outweigh it.
    """
    wanted = QUICKER | ON_ONE_THREAD if tiny else QUICKER
    return {name: value for name, value in wanted.items() if _is_known(name, value)}


@functools.cache
def _is_known(option: str, value: object) -> bool:
    try:
        jax.jit(lambda: 0, compiler_options={option: value}).lower().compile()
    except jax.errors.JaxRuntimeError:
        return False
    return True
