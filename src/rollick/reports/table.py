"""Rows of numbers and text as a CSV or a Parquet file."""

import importlib.util
import io
import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rollick.errors import Refused, missing_extra
from rollick.files import write_output


def check(path: Path) -> None:
    if path.suffix.lower() not in (".csv", ".parquet"):
        raise Refused(f"A trace is a .csv or a .parquet, and {path.name} is neither.")
    if importlib.util.find_spec("pyarrow") is None:
        raise missing_extra("A trace", "tables")


def write_table(rows: Sequence[Mapping[str, Any]], path: Path) -> None:
    """Write the rows to a file. A column that a row lacks is empty there."""
    import pyarrow
    from pyarrow import csv, parquet

    is_csv, content = path.suffix.lower() == ".csv", io.BytesIO()
    columns = {}
    for name in dict.fromkeys(itertools.chain.from_iterable(rows)):
        cells = [row.get(name) for row in rows]
        kinds = set(map(type, cells)) - {type(None)}
        is_huge = kinds == {int} and max(abs(cell or 0) for cell in cells) >= 2**63
        if is_huge or len(kinds) > 1 or not kinds <= {bool, int, float}:
            kind = float if kinds <= {bool, int, float} else _as_cell if is_csv else str
            cells = [None if cell is None else kind(cell) for cell in cells]
        columns[_as_cell(name) if is_csv else name] = pyarrow.array(cells)
    (csv.write_csv if is_csv else parquet.write_table)(pyarrow.table(columns), content)
    write_output(path, content.getvalue())


def inert(cell: object) -> object:
    """Quote text that starts like a formula, which a spreadsheet would otherwise run."""
    if not isinstance(cell, str) or not cell.lstrip(" ").startswith(
        ("=", "+", "-", "@", "\t", "\r")
    ):
        return cell
    try:
        return float(cell)
    except ValueError:
        return f"'{cell}"


def _as_cell(value: object) -> str:
    return str(inert(str(value)))
