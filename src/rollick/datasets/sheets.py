"""A file or a DataFrame as a header and batches of cells. Libraries read each format."""

import bz2
import contextlib
import csv
import datetime
import gzip
import io
import itertools
import json
import lzma
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, NamedTuple

import chardet
import clevercsv
import numpy as np
import pyarrow as pa
import python_calamine
from pyarrow import compute as pc
from pyarrow import csv as arrow_csv
from pyarrow import parquet
from pyarrow import json as arrow_json

from rollick.datasets import sources
from rollick.datasets.columns import Columns, Header
from rollick.errors import Refused, warn

BATCH_ROWS, BATCH_BYTES, SAMPLE_BYTES, MOST_TITLE_ROWS = 2**16, 2**21, 2**16, 100
# Those that spreadsheets and loggers write. A few accents fit many rarer ones as well.
ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp1252", "cp1250", "cp1251", "cp932", "cp949", "gb18030"),
)
DELIMITERS = ",;\t| "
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


class Batch(NamedTuple):
    columns: list[pa.Array]
    rows: np.ndarray  # the number by which the user knows each


@dataclass(frozen=True)
class Sheet:
    label: str
    header: list[str]
    batches: Iterator[Batch]
    usual_mark: str | None = "."  # before decimals, where the numbers do not show it


def open_sheets(label: str, source: Any, columns: Columns) -> list[Sheet]:
    """Open a table. A workbook gives each of its sheets that has the wanted columns."""
    with _reading(label):
        if not isinstance(source, Path):
            return [_in_memory(label, source, 0)]
        if not source.stat().st_size:
            raise Refused(f"{label} is empty. Give a log with a header and a row for each step.")
        suffix = sources.suffix_of(source)
        with _open_bytes(source) as file:
            if suffix in sources.WORKBOOKS:
                return _workbook(label, file, columns)
            if suffix in sources.FEATHER:
                return [_feather(label, source)]
            if suffix in sources.JSON_LINES:
                options = arrow_json.ReadOptions(block_size=8 * BATCH_BYTES)
                return [_in_memory(label, arrow_json.read_json(file, options), 1)]
            if suffix == ".json":
                return [_in_memory(label, json.load(file), 1)]
            is_parquet = file.read(4) == b"PAR1" or suffix in sources.PARQUET
        return [_parquet(label, source) if is_parquet else _csv(label, source, columns)]


@contextlib.contextmanager
def _reading(label: str) -> Iterator[None]:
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


def _open_bytes(path: Path) -> IO[bytes]:
    if path.suffix.lower() != ".zip":
        return DECOMPRESSORS.get(path.suffix.lower(), lambda path: path.open("rb"))(path)
    with zipfile.ZipFile(path) as archive:
        names = [x for x in archive.namelist() if not x.endswith("/") and "__MACOSX" not in x]
        if len(names) != 1:
            raise Refused(f"{path.name} holds {len(names)} files. Unpack it, and give the folder.")
        return archive.open(names[0])


def _numbered(batches: Iterator[list[pa.Array]], label: str, first: int) -> Iterator[Batch]:
    with _reading(label):
        for columns in batches:
            count = len(columns[0]) if columns else 0
            yield Batch(columns, np.arange(first, first + count))
            first += count


def _parquet(label: str, path: Path) -> Sheet:
    def batches() -> Iterator[list[pa.Array]]:
        with _open_bytes(path) as file:
            stored = parquet.ParquetFile(file, pre_buffer=False)
            yield from (batch.columns for batch in stored.iter_batches(BATCH_ROWS))

    with _open_bytes(path) as file:
        return Sheet(label, parquet.read_schema(file).names, _numbered(batches(), label, 1))


def _feather(label: str, path: Path) -> Sheet:
    def batches() -> Iterator[list[pa.Array]]:
        with _open_bytes(path) as file:
            stored = pa.ipc.open_file(file)
            yield from (stored.get_batch(k).columns for k in range(stored.num_record_batches))

    with _open_bytes(path) as file:
        return Sheet(label, pa.ipc.open_file(file).schema.names, _numbered(batches(), label, 1))


def _in_memory(label: str, source: Any, first_row: int) -> Sheet:
    if isinstance(source, list):
        if not all(isinstance(row, Mapping) for row in source):
            raise TypeError("a list of rows needs a dict for each")
        names = dict.fromkeys(name for row in source for name in row)
        source = {name: [row.get(name) for row in source] for name in names}
    if hasattr(source, "iloc"):
        is_named = any(name not in (None, *source.columns) for name in source.index.names)
        if source.index.dtype.kind in "mM" and not is_named and "timestamp" not in source.columns:
            source, is_named = source.rename_axis("timestamp"), True
        pairs = list((source.reset_index() if is_named else source).items())
    elif isinstance(source, Mapping):
        pairs = list(source.items())
    else:
        table = pa.table(source)
        batches = (batch.columns for batch in table.to_batches(BATCH_ROWS))
        return Sheet(label, table.column_names, _numbered(batches, label, first_row))
    if len(lengths := {len(column) for _, column in pairs}) > 1:
        raise ValueError(f"its columns have from {min(lengths):,} to {max(lengths):,} rows")
    header = [".".join(map(str, x)) if isinstance(x, tuple) else str(x) for x, _ in pairs]
    columns = [getattr(column, "iloc", column) for _, column in pairs]
    batches = (
        [_as_array(column[start : start + BATCH_ROWS]) for column in columns]
        for start in range(0, max(lengths, default=0), BATCH_ROWS)
    )
    return Sheet(label, header, _numbered(batches, label, first_row))


def _as_array(values: Any) -> pa.Array:
    """Return Python's or NumPy's values as a column. Mixed types become text, as in a CSV."""
    try:
        array = pa.array(values, from_pandas=True)
    except (pa.ArrowException, TypeError, ValueError, OverflowError):
        cells = [np.ravel(x) if np.ndim(x) else x for x in values]
        if all(isinstance(cell, np.ndarray) and cell.dtype.kind in "fiub" for cell in cells):
            return pa.array([cell.astype(float) for cell in cells])
        return pa.array(map(_as_text, cells), pa.string())
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array


def _as_text(cell: object) -> str:
    if isinstance(cell, float):
        # A fourth decimal says that the point in 1.234 is no separator of thousands.
        return re.sub(r"(\.\d{3})$", r"\g<1>0", str(cell)).removesuffix(".0")
    return "" if cell is None else str(cell)


def _find_header(rows: Sequence[Sequence[str]], columns: Columns) -> tuple[int, list[str]]:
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


def _workbook(label: str, file: IO[bytes], columns: Columns) -> list[Sheet]:
    book, found = python_calamine.load_workbook(io.BytesIO(file.read())), []
    for name in book.sheet_names:
        sheet = book.get_sheet_by_name(name, load_merged_cells=False)
        if rows := sheet.to_python(skip_empty_area=False):
            top = [list(map(_as_text, row)) for row in rows[:MOST_TITLE_ROWS]]
            skipped, header = _find_header(top, columns)
            if any(cell != "" for row in rows[skipped:] for cell in row):
                found.append(
                    (Header(header).likeness(columns.wanted()), name, header, skipped, rows)
                )
    if not found:
        raise Refused(f"{label} has no rows under a header. Give a log with a row for each step.")
    best, sheets = max(likeness for likeness, *_ in found), []
    for likeness, name, header, skipped, rows in found:
        if likeness == best:
            cells = [_typed_column(column) for column in zip(*rows[skipped:], strict=True)]
            own = f"{label}, sheet {name}" if len(found) > 1 else label
            sheets.append(Sheet(own, header, _numbered(iter([cells]), own, skipped + 1), None))
    return sheets


def _typed_column(cells: Sequence[Any]) -> pa.Array:
    kinds = {type(cell) for cell in cells if cell != ""}
    if kinds <= {int, float}:
        return pa.array([None if cell == "" else cell for cell in cells], pa.float64())
    if datetime.datetime in kinds:
        # Midnight comes as a date.
        cells = [f"{cell} 00:00:00" if type(cell) is datetime.date else cell for cell in cells]
    return pa.array(map(_as_text, cells), pa.string())


def _encoding_sample(path: Path) -> bytes:
    """Return the first block that is not ASCII, since only that shows an encoding."""
    with _open_bytes(path) as file:
        blocks = iter(lambda: file.read(SAMPLE_BYTES) + file.readline(SAMPLE_BYTES), b"")
        first = next(blocks, b"")
        return next((x for x in itertools.chain([first], blocks) if not x.isascii()), first)


def _csv(label: str, path: Path, columns: Columns) -> Sheet:
    encoding = chardet.detect(_encoding_sample(path), include_encodings=ENCODINGS)["encoding"]
    if encoding is None:
        raise ValueError("it is not text")
    with io.TextIOWrapper(_open_bytes(path), encoding, "replace") as text:
        lines = list(itertools.islice(text, 4)) + text.readlines(SAMPLE_BYTES)
    lines = [line.replace("\0", "") for line in lines[: 2 * MOST_TITLE_ROWS]]
    if not "".join(lines).strip():
        raise Refused(f"{label} is empty. Give a log with a header and a row for each step.")
    dialect = clevercsv.Detector().detect("".join(lines), delimiters=DELIMITERS)
    delimiter, quote = (
        (dialect and dialect.delimiter) or ",",
        (dialect and dialect.quotechar) or '"',
    )
    rows = [next(csv.reader([line], delimiter=delimiter, quotechar=quote), []) for line in lines]
    skipped, header = _find_header(rows, columns)
    header = _as_wide_as_the_rows(header, rows[skipped:])
    parsing = {"delimiter": delimiter, "quote_char": quote}
    batches = _csv_batches(label, path, encoding, parsing, header, skipped)
    return Sheet(label, header, batches, "." if delimiter == "," else None)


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


def _csv_batches(
    label: str, path: Path, encoding: str, parsing: dict[str, str], header: list[str], skipped: int
) -> Iterator[Batch]:
    names, not_rows, misfits = [str(place) for place in range(len(header))], list[int](), []

    def judge(row: Any) -> str:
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
            encoding="utf8" if encoding.lower().startswith("utf-8") else encoding,
        ),
        arrow_csv.ParseOptions(
            invalid_row_handler=judge, ignore_empty_lines=False, newlines_in_values=True, **parsing
        ),
        arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.binary())),
    )
    first = skipped + 1
    with _reading(label), _open_bytes(path) as file:
        try:
            for batch in arrow_csv.open_csv(file, *options):
                rows = np.arange(first, first + batch.num_rows)
                rows, first = rows + np.searchsorted(not_rows, rows, "right"), first + len(rows)
                if misfits and (rows >= misfits[0].number).any():
                    raise misfit()
                _check_quotes(label, header, Batch(batch.columns, rows), parsing["delimiter"])
                yield Batch(batch.columns, rows)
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


def _check_quotes(label: str, header: Sequence[str], batch: Batch, delimiter: str) -> None:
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
