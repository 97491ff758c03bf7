"""A checkpoint: the run's arrays in blocks named by their content, and a manifest that lists them.

A block that is already on disk is not written again, so a save costs what changed. Replacing the
manifest is the one step that commits a save. See docs/formats.md.
"""

import contextlib
import functools
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from types import UnionType
from typing import Any

import jax
import numpy as np
import safetensors
import safetensors.numpy
import xxhash
from jaxtyping import Array, PyTree

from rollick.errors import Refused, RunFailed
from rollick.files import check_format, checksum, write_atomically
from rollick.maths.keys import is_key
from rollick.maths.trees import named
from rollick.storage.stored_names import BUFFER, ENV, METRIC_SUMS, stored

FORMAT = 2
MANIFEST = "manifest.json"
PAUSED = "paused"  # a folder inside it, with the checkpoint of an attempt that may be returned to
BLOCK_BYTES = 4 * 2**20
BLOCK_NAME = re.compile(r"[0-9a-f]{32}\.safetensors")
# Arrays from outside the run's state, such as the log of actions, have names that start with this.
OUTSIDE = "outside."


def save(
    folder: Path, state: PyTree, outside: dict[str, np.ndarray], facts: dict[str, Any]
) -> None:
    arrays = {stored(name): array for name, array in named(state).items()}
    arrays |= {OUTSIDE + name: array for name, array in outside.items()}
    blocks, written = [], []
    try:
        for start, block in _split_into_blocks(arrays):
            content = safetensors.numpy.save(block)
            path = folder / f"{xxhash.xxh3_128_hexdigest(content)}.safetensors"
            if not path.exists():
                _check_finite(block)
                write_atomically(path, content)
                written.append(path)
            blocks.append({"file": path.name, "start": start})
    except RunFailed:
        # On a full disk, give back what this save took.
        for path in written:
            path.unlink()
        raise
    manifest = {"format": FORMAT, "blocks": blocks, "facts": facts}
    manifest["checksum"] = checksum(manifest)
    write_atomically(folder / MANIFEST, json.dumps(manifest).encode())
    needed = {MANIFEST, *(block["file"] for block in blocks)}
    for path in folder.iterdir():
        if path.name not in needed and BLOCK_NAME.fullmatch(path.name):
            # One that is open elsewhere goes at a later save.
            with contextlib.suppress(PermissionError):
                path.unlink()


def _split_into_blocks(
    arrays: dict[str, Array | np.ndarray],
) -> Iterator[tuple[int | None, dict[str, np.ndarray]]]:
    """Yield the small arrays as one block, and each large one in parts, with their first rows."""
    large = {k for k, x in arrays.items() if isinstance(x, jax.Array) and x.nbytes > BLOCK_BYTES}
    yield None, {name: _to_numpy(array) for name, array in arrays.items() if name not in large}
    for name in sorted(large):
        array = arrays[name]
        rows = max(BLOCK_BYTES * len(array) // array.nbytes, 1)
        for start in range(0, len(array), rows):
            part = jax.lax.dynamic_slice_in_dim(array, start, min(rows, len(array) - start))
            yield start, {name: _to_numpy(part)}


def _to_numpy(array: Array | np.ndarray) -> np.ndarray:
    if is_key(array):
        array = jax.random.key_data(array)
    # A copy: a view would stop JAX from reusing the buffer, and safetensors needs C order.
    return np.array(array, order="C")


def _check_finite(block: dict[str, np.ndarray]) -> None:
    for name, array in block.items():
        # An environment's own state may hold an infinity on purpose.
        if array.dtype.kind == "f" and not name.startswith(ENV) and not np.isfinite(array).all():
            raise RunFailed(f"{name} holds NaN or infinity, so it was not saved.")


def _check_facts(facts: dict[str, Any]) -> None:
    """Check the kinds of the facts, since format 1 has no checksum to vouch for them."""
    progress = facts["progress"]
    kinds: dict[str, type | UnionType] = {
        "seconds": int | float,
        "recent": list,
        "unlogged": list,
        "log_sizes": dict,
    }
    kinds |= dict.fromkeys(("steps", "episodes", "logged_at", "evaluated_at", "saved_at"), int)
    wrong = [name for name, kind in kinds.items() if not isinstance(progress[name], kind)]
    if wrong := wrong + [name for name in ("env", "arithmetic") if name not in facts]:
        raise ValueError(f"its {wrong[0]} is wrong")


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    blocks: list[tuple[str, int | None]]
    facts: dict[str, Any]

    @staticmethod
    def open(folder: Path) -> "Checkpoint | None":
        path = folder / MANIFEST
        if not path.exists():
            return None
        try:
            manifest = json.loads(path.read_bytes())
            check_format(path, manifest["format"], FORMAT)
            if manifest["format"] > 1 and manifest.pop("checksum", None) != checksum(manifest):
                raise _damaged(path, "has changed since it was written")
            blocks = [(block["file"], block["start"]) for block in manifest["blocks"]]
            if not all(BLOCK_NAME.fullmatch(name) for name, _ in blocks):
                raise ValueError("it names a file that is not a block")
            _check_facts(manifest["facts"])
            return Checkpoint(folder, blocks, manifest["facts"])
        except Refused:
            raise
        except (OSError, ValueError, LookupError, TypeError, RecursionError) as error:
            raise _damaged(path, f"is cut short or is not a manifest ({error})") from None

    def load_parts(self, state: PyTree, *paths: str) -> PyTree:
        """Fill only these parts of a state, whatever else the checkpoint holds."""
        return self.load_into(state, tuple(stored(f"{path}.") for path in paths))[0]

    def load_into(
        self, blank: PyTree, prefixes: tuple[str, ...] = ("",)
    ) -> tuple[PyTree, dict[str, np.ndarray]]:
        """Fill a blank state in place, a block at a time, and give the arrays from outside it too.

        An array may have more rows than were saved, as a replay does when its run is extended.
        """
        arrays = {stored(name): array for name, array in named(blank).items()}
        outside, unfilled = {}, {name for name in arrays if name.startswith(prefixes)}
        for file, start in self.blocks:
            for name, saved in self._read(self.folder / file).items():
                if not name.startswith(prefixes):
                    continue
                if name.startswith(OUTSIDE):
                    outside[name.removeprefix(OUTSIDE)] = saved
                    continue
                if name == METRIC_SUMS:
                    saved = self._load_metric_sums(saved, blank.metric_sums.names)
                arrays[name] = self._fill(name, arrays.get(name), saved, start)
                unfilled.discard(name)
        if unfilled:
            raise self.misfit(f"it has no {min(unfilled)}")
        return jax.tree.unflatten(jax.tree.structure(blank), arrays.values()), outside

    def _load_metric_sums(self, saved: np.ndarray, names: tuple[str, ...]) -> np.ndarray:
        """Drop the sums if the metrics have changed, so one line of the log has no means.

        Format 1 has no names: its sums are in the order of the sorted names, and then zeros.
        """
        size = 1 + len(names)
        alike = tuple(self.facts.get("metrics", names)) == names and not saved[size:].any()
        return saved[:size] if alike else np.zeros(size, np.float32)

    def _fill(self, name: str, array: Array | None, saved: np.ndarray, start: int | None) -> Array:
        if array is None:
            raise self.misfit(f"it holds {name}, which this run has no use for")
        if is_key(array):
            return jax.random.wrap_key_data(jax.numpy.array(saved), impl=jax.random.key_impl(array))
        if (saved.shape, saved.dtype) == (array.shape, array.dtype):
            return jax.numpy.array(saved)
        may_be_part = start is not None or name.startswith(BUFFER)
        alike = (saved.shape[1:], saved.dtype) == (array.shape[1:], array.dtype)
        if not (may_be_part and alike and saved.ndim and (start or 0) + len(saved) <= len(array)):
            raise self.misfit(f"its {name} has shape {saved.shape}, not {array.shape}")
        return _write_rows(array, saved, start or 0)

    def _read(self, path: Path) -> dict[str, np.ndarray]:
        try:
            content = path.read_bytes()
        except OSError as error:
            raise _damaged(path, f"cannot be read ({error.strerror})") from None
        if xxhash.xxh3_128_hexdigest(content) != path.stem:
            raise _damaged(path, "is cut short or damaged")
        return safetensors.numpy.load(content)

    def misfit(self, reason: str) -> Refused:
        return Refused(
            f"The checkpoint in {self.folder} does not fit this run: {reason}. Put config.toml and "
            "the environment back as they were, or start a new run with --init-from."
        )


@functools.partial(jax.jit, donate_argnums=0)
def _write_rows(array: Array, rows: Array, start: Array) -> Array:
    return jax.lax.dynamic_update_slice_in_dim(array, rows, start, axis=0)


def _damaged(path: Path, fault: str) -> Refused:
    return Refused(
        f"{path} {fault}, so the run cannot be resumed. Copy the whole run folder again, or start "
        "a new run from its policy with --init-from."
    )
