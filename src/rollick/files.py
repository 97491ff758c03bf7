"""Writing files so that a crash leaves the old one or the new one, and reading their versions."""

import contextlib
import json
import os
import secrets
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

import xxhash

from rollick.errors import Refused, RunFailed

PARTIAL = ".partial"
# Seconds between tries at replacing a file. Windows refuses while another program has it open.
PAUSES = 0.01, 0.05, 0.2, 0.5, 1, 2
RECOGNISED_BYTES = 2**20


@contextlib.contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn a disk's error into one that says what was being written and what is left."""
    try:
        yield
    except OSError as error:
        raise RunFailed(
            f"Could not write {path}: {error.strerror or error}. The last complete checkpoint is "
            "untouched; mend that, then use `rollick resume`."
        ) from None


def write_atomically(path: Path, content: bytes) -> None:
    # A name of its own, so that it takes the place of no file of the user's or of another writer's.
    partial = path.with_name(f"{path.name[:50]}.{secrets.token_hex(6)}{PARTIAL}")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("xb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            _replace(partial, path)
        finally:
            partial.unlink(missing_ok=True)
        # The rename is on disk only once its directory is. Windows cannot open one.
        if os.name == "posix":
            directory = os.open(path.parent, os.O_RDONLY)
            try:
                os.fsync(directory)
            finally:
                os.close(directory)


def _replace(source: Path, target: Path) -> None:
    for pause in PAUSES:
        try:
            source.replace(target)
        except PermissionError:
            time.sleep(pause)
        else:
            return
    source.replace(target)


def cut_back(path: Path, size: int) -> None:
    """Drop what was added to a log after it had this size."""
    if size == 0:
        path.unlink(missing_ok=True)
    elif path.exists() and path.stat().st_size > size:
        os.truncate(path, size)


def write_output(path: Path, content: bytes) -> None:
    """Write a file that a command was asked for, as opposed to a part of a run."""
    try:
        write_atomically(path, content)
    except RunFailed as failure:
        reason = getattr(failure.__context__, "strerror", None) or failure.__context__
        raise Refused(f"Cannot write {path}: {reason}. Choose another place.") from None


def check_writable(path: Path) -> None:
    """Refuse an output that could not be written, before any work is done for it."""
    nearest = next(folder for folder in path.absolute().parents if os.path.lexists(folder))
    if path.is_dir():
        raise Refused(f"Cannot write {path}: it is a folder. Give a file's name.")
    try:
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise Refused(f"Cannot write {path}: {error.strerror}. Choose another place.") from None


def check_replaceable(path: Path, is_own: Callable[[bytes], bool], cure: str) -> None:
    """Refuse to write a file that the user did not name, if one is there that rollick did not make.

    `is_own` is given the start of the file that is there.
    """
    if not os.path.lexists(path):
        return
    with contextlib.suppress(OSError), path.open("rb") as file:
        if is_own(file.read(RECOGNISED_BYTES)):
            return
    raise Refused(f"{path} would be replaced, and it is not as rollick wrote it. {cure}")


def checksum(data: object, *contents: bytes) -> str:
    """Hash plain data, however its JSON is laid out, and any bytes that go with it."""
    text = json.dumps(json.loads(json.dumps(data), parse_int=float), sort_keys=True)
    digest = xxhash.xxh3_64(text.encode())
    for content in contents:
        digest.update(content)
    return digest.hexdigest()


def check_format(path: Path, found: object, newest: int) -> None:
    if type(found) is not int or found < 1:
        raise Refused(f"{path} has the format version {found!r}, which rollick never wrote.")
    if found > newest:
        raise Refused(
            f"{path} has format {found}, from a newer rollick; this one reads up to {newest}. "
            "Upgrade rollick to open it."
        )
