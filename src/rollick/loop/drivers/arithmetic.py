"""What decides how a run's sums are rounded, and so whether its resume can be exact."""

import functools
import os
import platform
import re
from importlib import metadata
from pathlib import Path

import jax
from numpy._core._multiarray_umath import __cpu_features__  # no public name

from rollick import runtime
from rollick.files import checksum

PACKAGES = "rollick", "jax", "jaxlib", "equinox", "optax", "numpy"
# Each of these changes the compiled code, unless it has the value given here.
USUAL_OPTIONS = {
    "jax_default_matmul_precision": None,
    "jax_disable_jit": False,
    "jax_disable_most_optimizations": False,
    "jax_optimization_level": "UNKNOWN",
}
DETERMINISTIC = "--xla_gpu_deterministic_ops"
SEPARATOR = "; "


def describe() -> str:
    """Return the packages, hardware and options in use, as a checkpoint records them."""
    device = runtime.device()
    parts = [*_versions(), _processor(), f"{runtime.threads()} thread(s)"]
    if device.platform != "cpu":
        parts += [device.device_kind, " ".join(device.client.platform_version.split())]
    for name, usual in USUAL_OPTIONS.items():
        if (value := jax.config.values.get(name, usual)) != usual:
            parts.append(f"{name}={value}")
    return SEPARATOR.join([*parts, *_xla_flags()])


def why_inexact(before: str, now: str) -> str | None:
    """Return why a run that was saved under `before` may round differently, or None if not."""
    if SEPARATOR not in before:
        return "its checkpoint does not record the processor, and another may round differently"
    old, new = before.split(SEPARATOR), now.split(SEPARATOR)
    changes = []
    if gone := [part for part in old if part not in new]:
        changes.append(f"it was saved with {', '.join(gone)}")
    if added := [part for part in new if part not in old]:
        changes.append(f"it now has {', '.join(added)}")
    if changes:
        return f"{' and '.join(changes)}, so sums may round differently"
    is_deterministic = {DETERMINISTIC, f"{DETERMINISTIC}=true"} & {*_xla_flags()}
    if runtime.device().platform == "gpu" and not is_deterministic:
        return f"a GPU adds in no fixed order, unless XLA_FLAGS has {DETERMINISTIC}=true"
    return None


@functools.cache
def _versions() -> list[str]:
    return [f"{name} {metadata.version(name)}" for name in PACKAGES]


@functools.cache
def _processor() -> str:
    """Name the processor. A virtual machine may hide some of a model's instructions."""
    linux = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*:(.*)", linux.read_text()) if linux.exists() else None
    name = model[1].strip() if model else platform.processor() or platform.machine()
    return f"{name} (instruction set {checksum(__cpu_features__)[:8]})"


def _xla_flags() -> list[str]:
    flags = os.environ.get("XLA_FLAGS", "").split()
    return sorted(flag for flag in flags if not flag.startswith("--xla_dump"))
