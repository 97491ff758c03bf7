"""Whatever is given as a log: tables, a server's decisions, or a data set of Minari's."""

import importlib.util
from collections.abc import Mapping
from typing import Any

from rollick.datasets import decisions, minari, sources
from rollick.datasets.columns import Columns
from rollick.datasets.dataset import Dataset
from rollick.datasets.memory import Remembered
from rollick.datasets.sources import label_of as label_of
from rollick.errors import Refused, missing_extra

LIBRARIES = "chardet", "clevercsv", "pandas", "pyarrow", "python_calamine"


def read(source: object, columns: Columns | None, known: Remembered | None = None) -> Dataset:
    """Read a log, in the terms of any policy that is `known`. A table need have no rewards."""
    source = sources.make_absolute(source)
    if sources.is_data_set(source):
        return minari.read(str(source))
    tables, label = [table for _, table in sources.list_tables(source)], label_of(source)
    if parts := list(filter(decisions.is_part, tables)):
        if len(parts) < len(tables):
            other = next(table for table in tables if not decisions.is_part(table))
            raise Refused(
                f"{label} has a server's decisions, and {label_of(other)} is none of them. Learn "
                "from the tables first, and then from the decisions with --init-from."
            )
        return decisions.read(parts, label, known or Remembered())
    if not all(map(importlib.util.find_spec, LIBRARIES)):
        raise missing_extra("A table", "tables")
    # Imported only now, since it needs an extra.
    from rollick.datasets import table

    return table.read(source, columns or Columns(), known or Remembered())


def read_for_policy(source: object, columns: Columns | None, about: Mapping[str, Any]) -> Dataset:
    """Read a log to judge a trained policy by, given that policy's `about`."""
    log = read(source, columns, Remembered.of(about))
    log.check_has_rewards("An estimate")
    return log
