"""Whatever is given as a log: a table, or a data set of Minari's."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from rollick.datasets import minari
from rollick.datasets.columns import Columns
from rollick.datasets.log import Log
from rollick.errors import Refused

TABLES = ".csv", ".tsv", ".txt", ".parquet"


def label_of(source: Any) -> str:
    return Path(source).name if isinstance(source, str | os.PathLike) else "the table"


def read(
    source: Any, columns: Columns | None, words: Mapping[str, Sequence[str]] | None = None
) -> Log:
    if isinstance(source, str | os.PathLike) and not (path := Path(source).expanduser()).is_file():
        if path.suffix.lower() in TABLES:
            raise Refused(f"There is no file {source}. Give --data the log's path.")
        return minari.read(os.fspath(source))
    # Imported only now, since it needs an extra.
    from rollick.datasets import table

    given = path if isinstance(source, str | os.PathLike) else source
    return table.read(given, label_of(source), columns or Columns(), words)


def read_for_policy(source: Any, columns: Columns | None, about: Mapping[str, Any]) -> Log:
    """Read a log as a trained policy needs it, given that policy's `about`."""
    return read(source, columns, about.get("words"))
