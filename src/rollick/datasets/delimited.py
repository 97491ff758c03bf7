"""CSV and its kin. chardet finds the encoding, CleverCSV the dialect, and Arrow the cells."""

import contextlib
import csv
import io
import itertools
import tempfile
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO

import chardet
import clevercsv
import numpy as np
import pyarrow as pa
from pyarrow import compute as pc
from pyarrow import csv as arrow_csv

from rollick.datasets.columns import Columns
from rollick.datasets.lending import lend
from rollick.datasets.sheets import (
    MOST_TITLE_ROWS,
    STARTS_AS_NUMBER,
    RowBatch,
    Sheet,
    find_header,
    open_bytes,
    reading,
)
from rollick.errors import Refused, warn

BATCH_BYTES, SAMPLE_BYTES = 2**21, 2**16
# Those that spreadsheets and loggers write. A few accents fit many rarer ones as well.
ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1252", "cp1250", "cp1251", "cp932", "cp949", "gb18030"),
)
DELIMITERS = ",;\t| "


def open_csv(label: str, path: Path, columns: Columns) -> Sheet:
    encoding = chardet.detect(_encoding_sample(path), include_encodings=ENCODINGS)["encoding"]
    if encoding is None:
        raise ValueError("it is not text")
    with io.TextIOWrapper(open_bytes(path), encoding, "replace") as text:
        lines = list(itertools.islice(text, 4)) + text.readlines(SAMPLE_BYTES)
    lines = [line.replace("\0", "") for line in lines[: 2 * MOST_TITLE_ROWS]]
    if not "".join(lines).strip():
        raise Refused(f"{label} is empty. Give a log with a header and a row for each step.")
    dialect = clevercsv.Detector().detect("".join(lines), delimiters=DELIMITERS)
    delimiter, quote = (
        (dialect and dialect.delimiter) or ",",
        (dialect and dialect.quotechar) or '"',
    )
    if delimiter == " ":
        lines = list(map(_single_spaced, lines))
    rows = [next(csv.reader([line], delimiter=delimiter, quotechar=quote), []) for line in lines]
    skipped, header = find_header(rows, columns)
    header = _as_wide_as_the_rows(header, rows[skipped:])
    parsing = {"delimiter": delimiter, "quote_char": quote}
    batches = _batches(label, path, encoding, parsing, header, skipped)
    return Sheet(label, header, batches, "." if delimiter == "," else None)


def _encoding_sample(path: Path) -> bytes:
    """Return the first block that is not ASCII, since only that shows an encoding."""
    with open_bytes(path) as file:
        blocks = iter(lambda: file.read(SAMPLE_BYTES) + file.readline(SAMPLE_BYTES), b"")
        first = next(blocks, b"")
        return next((x for x in itertools.chain([first], blocks) if not x.isascii()), first)


def _single_spaced(line: str) -> str:
    return " ".join(line.split()) + "\n"


@contextlib.contextmanager
def _open_for_arrow(path: Path, encoding: str, delimiter: str) -> Iterator[tuple[IO[bytes], str]]:
    """Give a file and its encoding. Arrow would take the padding of aligned columns for cells."""
    with open_bytes(path) as file:
        if delimiter != " ":
            yield file, "utf8" if encoding.lower().startswith("utf-8") else encoding
            return
        with tempfile.TemporaryFile() as copy:
            copy.writelines(_single_spaced(x).encode() for x in io.TextIOWrapper(file, encoding))
            copy.seek(0)
            yield copy, "utf8"


def _as_wide_as_the_rows(header: list[str], rows: Sequence[Sequence[str]]) -> list[str]:
    """Return the header with a cell for each of the rows', where it is plain which it lacks."""
    widths = Counter(len(row) for row in rows if any(row))
    width = widths.most_common(1)[0][0] if widths else len(header)
    if len(header) == width + 1 and not header[0] and header[-1]:
        # Between spaces, the mark of a comment is a cell of its own.
        return header[1:]
    if width == len(header) + 1 and _are_numbered([row for row in rows if any(row)]):
        # R gives the column of row numbers no name.
        return ["", *header]
    if any(header[width:]) or any(cell.strip() for row in rows for cell in row[len(header) :]):
        return header
    return (header + [""] * width)[:width]


def _are_numbered(rows: Sequence[Sequence[str]]) -> bool:
    """Return True if each row begins with a higher number than the last, and ends in a value."""
    if not all(row[0].isdecimal() and row[-1].strip() for row in rows):
        return False
    return all(int(row[0]) < int(below[0]) for row, below in itertools.pairwise(rows))


def _batches(
    label: str, path: Path, encoding: str, parsing: dict[str, str], header: list[str], skipped: int
) -> Iterator[RowBatch]:
    names, not_rows, misfits = [str(place) for place in range(len(header))], list[int](), []

    @lend
    def judge(row: arrow_csv.InvalidRow) -> str:
        is_remark = row.actual_columns == 1 and row.text.startswith(("#", "```"))
        if is_remark or not row.text.strip(f" \t\x1a\0{parsing['delimiter']}"):
            not_rows.append(row.number - len(not_rows))
            return "skip"
        misfits.append(row)
        # One short line is let by for now, in case it is the last.
        is_short = row.actual_columns < len(header) and len(row.text.splitlines()) == 1
        return "skip" if is_short and len(misfits) == 1 else "error"

    def misfit() -> Refused:
        row = misfits[0]
        return Refused(
            f"{label} cannot be read as a table: row {row.number:,} has {row.actual_columns} "
            f"cells, and the header has {len(header)}. Mend that row, or a quote that is never "
            f"closed: {row.text[:80]!r}"
        )

    # All are read as bytes, since a type guessed from the first rows may not hold for the rest.
    options = (
        arrow_csv.ReadOptions(
            column_names=names,
            skip_rows=skipped,
            block_size=max(BATCH_BYTES, 2**12 * len(names)),
            use_threads=False,
        ),
        arrow_csv.ParseOptions(
            invalid_row_handler=judge, ignore_empty_lines=False, newlines_in_values=True, **parsing
        ),
        arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.binary())),
    )
    first = skipped + 1
    with reading(label), _open_for_arrow(path, encoding, parsing["delimiter"]) as (file, codec):
        options[0].encoding = codec
        try:
            for batch in arrow_csv.open_csv(lend(file), *options):
                rows = np.arange(first, first + batch.num_rows)
                rows, first = rows + np.searchsorted(not_rows, rows, "right"), first + len(rows)
                if misfits and (rows >= misfits[0].number).any():
                    raise misfit()
                _check_quotes(label, header, RowBatch(batch.columns, rows), parsing["delimiter"])
                yield RowBatch(batch.columns, rows)
        except pa.ArrowInvalid as error:
            if misfits:
                raise misfit() from None
            if "straddl" in str(error):
                raise Refused(
                    f"From row {first:,} of {label} on, a quote is never closed. Take it out."
                ) from None
            if "Empty CSV" not in str(error):
                raise
    if misfits:
        warn(f"Row {misfits[0].number:,}, the last of {label}, is cut short, and is left out.")


def _check_quotes(label: str, header: Sequence[str], batch: RowBatch, delimiter: str) -> None:
    """Refuse a cell that holds the rows below it, as one does after a stray quote."""
    for name, column in zip(header, batch.columns, strict=True):
        content = (column.buffers()[2] or pa.py_buffer(b"")).to_pybytes()
        if b"\n" not in content and b"\r" not in content:
            continue
        for index in np.flatnonzero(pc.match_substring_regex(column, r"[\r\n]")):
            text = column[index].as_py().decode(errors="replace")
            stretches = (part.split(delimiter) for part in (text, *text.splitlines()[1:]))
            if any(
                len(cells) == len(header) and any(map(STARTS_AS_NUMBER.match, cells))
                for cells in stretches
            ):
                raise Refused(
                    f"In row {batch.rows[index]:,} of {label}, the column {name} opens a quote "
                    f"that takes in the rows below it: {text[:40]!r}. Close it, or take it out."
                )
