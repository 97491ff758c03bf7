"""Writing files so that a crash leaves the old one or the new one, and reading their versions."""

import contextlib
import json
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import xxhash

from rollick.errors import Refused, RunFailed

PARTIAL = ".partial"


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turns a disk's error into one that says what was being written and what is left."""
    try:
        yield
    except OSError as error:
        raise RunFailed(
            f"Could not write {path}: {error.strerror or error}. The last complete checkpoint is "
            "untouched; mend that, then use `rollick resume`."
        ) from None


def write_atomically(path: Path, content: bytes) -> None:
    partial = path.with_name(path.name + PARTIAL)
    with writing(path):
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with partial.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
        # The rename is on disk only once its directory is. Windows cannot open one.
        if os.name == "posix":
            directory = os.open(path.parent, os.O_RDONLY)
            try:
                os.fsync(directory)
            finally:
                os.close(directory)


def cut_back(path: Path, size: int) -> None:
    """Drop what was added to a log after it had this size."""
    if size == 0:
        path.unlink(missing_ok=True)
    elif path.exists() and path.stat().st_size > size:
        os.truncate(path, size)


def write_output(path: Path, content: bytes) -> None:
    """A file that a command was asked for, as opposed to a part of a run."""
    try:
        write_atomically(path, content)
    except RunFailed as failure:
        reason = getattr(failure.__context__, "strerror", None) or failure.__context__
        raise Refused(f"Cannot write {path}: {reason}. Choose another place.") from None


def checksum(data: Any, *contents: bytes) -> str:
    """Of plain data, however its JSON is laid out, and of any bytes that go with it."""
    text = json.dumps(json.loads(json.dumps(data), parse_int=float), sort_keys=True)
    digest = xxhash.xxh3_64(text.encode())
    for content in contents:
        digest.update(content)
    return digest.hexdigest()


def check_format(path: Path, found: Any, newest: int) -> None:
    if type(found) is not int or found < 1:
        raise Refused(f"{path} has the format version {found!r}, which rollick never wrote.")
    if found > newest:
        raise Refused(
            f"{path} has format {found}, from a newer rollick; this one reads up to {newest}. "
            "Upgrade rollick to open it."
        )
