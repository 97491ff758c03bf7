"""A table of any format, as a header and batches of cells."""

import bz2
import contextlib
import csv
import gzip
import io
import lzma
import re
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, NamedTuple

import clevercsv
import numpy as np
import pyarrow as pa
import python_calamine

from rollick.datasets.columns import Columns, Header
from rollick.errors import Refused

MOST_TITLE_ROWS = 100
DECOMPRESSORS: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": lambda path: io.BufferedReader(pa.input_stream(path)),
}
UNREADABLE = (
    *(pa.ArrowException, python_calamine.CalamineError, csv.Error, clevercsv.Error, zlib.error),
    *(lzma.LZMAError, zipfile.BadZipFile, OSError, EOFError, TypeError, ValueError),
)
STARTS_AS_NUMBER = re.compile(r"\W*\d")


class RowBatch(NamedTuple):
    columns: list[pa.Array]
    rows: np.ndarray  # the number by which the user knows each


@dataclass(frozen=True)
class Sheet:
    label: str
    header: list[str]
    batches: Iterator[RowBatch]
    usual_mark: str | None = "."  # before decimals, where the numbers do not show it


@contextlib.contextmanager
def reading(label: str) -> Iterator[None]:
    """Turn a library's complaint about a table into a refusal that names it."""
    try:
        yield
    except Refused:
        raise
    except UNREADABLE as error:
        reason = " ".join(str(error).split())[:300]
        raise Refused(
            f"{label} cannot be read as a table: {reason}. Give a CSV, a workbook, Parquet, "
            "Feather, JSON Lines or a DataFrame."
        ) from None


def open_bytes(path: Path) -> IO[bytes]:
    """Open a file, through any compression that its suffix names."""
    if path.suffix.lower() != ".zip":
        return DECOMPRESSORS.get(path.suffix.lower(), lambda path: path.open("rb"))(path)
    with zipfile.ZipFile(path) as archive:
        names = [x for x in archive.namelist() if not x.endswith("/") and "__MACOSX" not in x]
        if len(names) != 1:
            raise Refused(f"{path.name} holds {len(names)} files. Unpack it, and give the folder.")
        return archive.open(names[0])


def find_header(rows: Sequence[Sequence[str]], columns: Columns) -> tuple[int, list[str]]:
    """Return how many rows come before the data, and the header, which has most of the names."""
    wanted, top = columns.wanted(), rows[:MOST_TITLE_ROWS]
    cleaned = [[cell.strip() for cell in row] for row in top]
    if columns.are_by_number:
        index = max(range(len(top)), key=lambda index: sum(map(bool, cleaned[index])))
        if any(map(STARTS_AS_NUMBER.match, cleaned[index])):
            return index, [f"#{place + 1}" for place in range(len(cleaned[index]))]
        return index + 1, cleaned[index]
    for row in cleaned:
        if row and row[0].startswith("#") and row[0] not in wanted:
            # numpy.savetxt writes its header as a comment.
            row[0] = row[0].lstrip("# ")
    scores = [(Header(row).likeness(wanted), sum(map(bool, row))) for row in cleaned]
    index = scores.index(max(scores))
    return index + 1, cleaned[index]
