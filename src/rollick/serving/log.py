"""A log of decisions is written here. docs/formats.md has its format, and `--data` reads it."""

import contextlib
import io
import os
import re
import secrets
from pathlib import Path

import filelock
import xxhash

from rollick.datasets import decisions
from rollick.errors import Refused
from rollick.files import write_output
from rollick.serving.protocol import Json, Rejected, dumps

PART_BYTES = 2**26  # after which the log goes on in a new file
SCANNED_BYTES = 2**28  # of the latest files, for their ids, at a start
BITS = 27  # of a place in the filter of ids, which so takes 16 MiB
DECISION_ID = re.compile(rb'\n\{"id":("[^"\\]*(?:\\.[^"\\]*)*")')


class KnownIds:
    """This Bloom filter has the id of every decision, in a fixed amount of memory.

    It may take an unknown id for a known one, 1 time in 200 after ten million, but never the
    reverse.
    """

    def __init__(self) -> None:
        self._bits = bytearray(bytes(2**BITS // 8))
        self.is_complete = True

    def add(self, text: bytes) -> None:
        """Add an id, given as JSON."""
        for place in self._places(text):
            self._bits[place >> 3] |= 1 << (place & 7)

    def may_have(self, text: bytes) -> bool:
        places = self._places(text)
        return not self.is_complete or all(self._bits[x >> 3] >> (x & 7) & 1 for x in places)

    @staticmethod
    def _places(text: bytes) -> tuple[int, ...]:
        digest, ones = xxhash.xxh3_128_intdigest(text), 2**BITS - 1
        return digest & ones, digest >> 32 & ones, digest >> 64 & ones, digest >> 96 & ones


class DecisionLog:
    """Each line is with the operating system before `append` returns, so a kill loses none.

    A file is never opened again, so a line that was cut short can only be a file's last.
    """

    def __init__(self, folder: Path, header: Json, ids: KnownIds) -> None:
        self.folder, self._header = folder, header
        self._file: io.FileIO | None = None
        self._size, self._unsynced = 0, set[Path]()
        self._lock = filelock.FileLock(folder / ".lock", timeout=0, thread_local=False)
        try:
            folder.mkdir(parents=True, exist_ok=True)
            self._lock.acquire()
        except filelock.Timeout:
            raise Refused(
                f"Another server is writing to {folder}. Give each a --log of its own; --data "
                "reads several."
            ) from None
        except OSError as error:
            raise Refused(
                f"Cannot write to {folder}: {error.strerror}. Give another --log."
            ) from None
        with contextlib.ExitStack() as on_refusal:
            on_refusal.callback(self._lock.release)
            self._name, self._part = self._go_on(ids)
            on_refusal.pop_all()

    def _go_on(self, ids: KnownIds) -> tuple[str, int]:
        """Return the name and the last part of any log that is here, and add its latest ids."""
        parts = decisions.list_parts(self.folder.glob("decisions-*"))
        if not parts:
            return secrets.token_hex(8), 0
        last, ours = parts[-1], decisions.build_spaces(self._header)
        if not decisions.are_alike(last.spaces, ours):
            raise Refused(
                f"{self.folder} holds decisions with the spaces {last.spaces[0]} and "
                f"{last.spaces[1]}, and these have {ours[0]} and {ours[1]}. Give another --log."
            )
        scanned, number = 0, last.header["part"]
        for part in reversed(parts):
            if scanned > SCANNED_BYTES:
                ids.is_complete = False
                break
            with part.open() as file:
                scanned += len(content := file.read())
            for text in DECISION_ID.findall(content):
                ids.add(text)
        return last.header["log"], number

    def describe(self, header: Json) -> None:
        """Begin a new file for the decisions to come, such as those of a new policy."""
        self._header = header
        self._end_part()

    def append(self, records: list[Json]) -> None:
        content = memoryview(b"\n".join(map(dumps, records)) + b"\n")
        try:
            if self._file is None or self._size > PART_BYTES:
                self._file = self._begin_part()
            self._size += len(content)
            while content:
                content = content[self._file.write(content) :]
            self._unsynced.add(self._path)
        except (OSError, Refused) as error:
            self._end_part()
            reason = getattr(error, "strerror", error)
            raise Rejected(
                503, f"The log cannot be written, so this is not done: {reason}"
            ) from None

    def _begin_part(self) -> io.FileIO:
        self._end_part()
        number = self._part + 1
        while (path := self.folder / f"decisions-{number:06}.jsonl").exists():
            number += 1
        place = {decisions.MARK: decisions.FORMAT, "log": self._name, "part": number}
        write_output(path, dumps(place | self._header) + b"\n")
        self._path, self._part, self._size = path, number, 0
        return io.FileIO(path, "a")

    def _end_part(self) -> None:
        if (file := self._file) is not None:
            self._file = None
            with contextlib.suppress(OSError):
                file.close()

    def sync(self) -> None:
        """Put what has been appended on the disk itself. Another thread may append meanwhile."""
        for path in self._unsynced.copy():
            self._unsynced.discard(path)
            try:
                descriptor = os.open(path, os.O_WRONLY)
            except OSError:
                # It has been moved or deleted, so what follows goes to a new file.
                self._size = PART_BYTES + 1
                continue
            with contextlib.suppress(OSError):
                os.fsync(descriptor)
            os.close(descriptor)

    def close(self) -> None:
        self._end_part()
        self.sync()
        self._lock.release()
