"""Opening a file or a DataFrame with the library that reads its format."""

import datetime
import io
import itertools
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import python_calamine
from pyarrow import parquet

from rollick.datasets import sources
from rollick.datasets.columns import Columns, Header
from rollick.datasets.delimited import open_csv
from rollick.datasets.lending import lend
from rollick.datasets.sheets import (
    MOST_TITLE_ROWS,
    RowBatch,
    Sheet,
    find_header,
    open_bytes,
    reading,
)
from rollick.errors import Refused

BATCH_ROWS, JSON_ROWS = 2**16, 2**13


def open_sheets(label: str, source: object, columns: Columns) -> list[Sheet]:
    """Open a table. A workbook gives each of its sheets that has the wanted columns."""
    with reading(label):
        if not isinstance(source, Path):
            return [_in_memory(label, source, 0)]
        if not source.stat().st_size:
            raise Refused(f"{label} is empty. Give a log with a header and a row for each step.")
        suffix = sources.suffix_of(source)
        with open_bytes(source) as file:
            if suffix in sources.WORKBOOKS:
                return _workbook(label, file, columns)
            if suffix in sources.FEATHER:
                return [_feather(label, source)]
            if suffix in sources.JSON_LINES:
                return [_json_lines(label, source)]
            if suffix == ".json":
                return [_in_memory(label, json.load(file), 1)]
            is_parquet = file.read(4) == b"PAR1" or suffix in sources.PARQUET
        return [_parquet(label, source) if is_parquet else open_csv(label, source, columns)]


def _numbered(batches: Iterator[list[pa.Array]], label: str, first: int) -> Iterator[RowBatch]:
    with reading(label):
        for columns in batches:
            count = len(columns[0]) if columns else 0
            yield RowBatch(columns, np.arange(first, first + count))
            first += count


def _parquet(label: str, path: Path) -> Sheet:
    def batches() -> Iterator[list[pa.Array]]:
        with open_bytes(path) as file:
            stored = parquet.ParquetFile(lend(file), pre_buffer=False)
            yield from (batch.columns for batch in stored.iter_batches(BATCH_ROWS))

    with open_bytes(path) as file:
        return Sheet(label, parquet.read_schema(file).names, _numbered(batches(), label, 1))


def _feather(label: str, path: Path) -> Sheet:
    def batches() -> Iterator[list[pa.Array]]:
        with open_bytes(path) as file:
            stored = pa.ipc.open_file(lend(file))
            yield from (stored.get_batch(k).columns for k in range(stored.num_record_batches))

    with open_bytes(path) as file:
        return Sheet(label, pa.ipc.open_file(file).schema.names, _numbered(batches(), label, 1))


def _json_lines(label: str, path: Path) -> Sheet:
    """Read with Python's parser, since Arrow's refuses a field whose type changes, read or not."""

    def chunks() -> Iterator[tuple[list[dict[str, object]], np.ndarray]]:
        with reading(label), io.TextIOWrapper(open_bytes(path), "utf-8-sig") as text:
            first = 1
            while lines := list(itertools.islice(text, JSON_ROWS)):
                yield _json_records(lines, first), np.arange(first, first + len(lines))
                first += len(lines)

    records, _ = next(chunks(), ([], None))
    header = list(dict.fromkeys(itertools.chain.from_iterable(records)))
    batches = (
        RowBatch([_as_array([record.get(name) for record in records]) for name in header], rows)
        for records, rows in chunks()
    )
    return Sheet(label, header, batches)


def _json_records(lines: Sequence[str], first: int) -> list[dict[str, object]]:
    """Return an object for each line. Parsing them as one list takes half the time."""
    joined = ",\n".join(line.strip() or "{}" for line in lines)
    try:
        records = json.loads(f"[{joined}]")
    except json.JSONDecodeError as error:
        raise ValueError(f"line {first + error.lineno - 1:,} is not one JSON object") from None
    if len(records) != len(lines) or not all(type(record) is dict for record in records):
        raise ValueError(f"from line {first:,} on, not every line is one JSON object")
    return records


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


def _workbook(label: str, file: IO[bytes], columns: Columns) -> list[Sheet]:
    book, found = python_calamine.load_workbook(io.BytesIO(file.read())), []
    for name in book.sheet_names:
        sheet = book.get_sheet_by_name(name, load_merged_cells=False)
        if rows := sheet.to_python(skip_empty_area=False):
            top = [list(map(_as_text, row)) for row in rows[:MOST_TITLE_ROWS]]
            skipped, header = find_header(top, columns)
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


def _typed_column(cells: Sequence[object]) -> pa.Array:
    kinds = {type(cell) for cell in cells if cell != ""}
    if kinds <= {int, float}:
        return pa.array([None if cell == "" else cell for cell in cells], pa.float64())
    if datetime.datetime in kinds:
        # Midnight comes as a date.
        cells = [f"{cell} 00:00:00" if type(cell) is datetime.date else cell for cell in cells]
    return pa.array(map(_as_text, cells), pa.string())
