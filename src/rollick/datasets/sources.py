"""What `--data` may name: a file, a folder, a pattern, a DataFrame, or several of those."""

import glob
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TypeGuard

from rollick.errors import Refused

WORKBOOKS = ".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"
PARQUET, FEATHER, JSON_LINES = (".parquet", ".pq"), (".feather", ".arrow"), (".jsonl", ".ndjson")
TABLES = ".csv", ".tsv", *PARQUET, *FEATHER, *JSON_LINES, *WORKBOOKS
# Notes and settings have these too, so a folder's are read only if it has no other tables.
MAYBE_TABLES = ".txt", ".dat", ".log", ".json", ".zip"
COMPRESSIONS = ".gz", ".bz2", ".xz", ".zst"


def suffix_of(path: Path) -> str:
    """Return the suffix that says what a file holds, under any compression."""
    return (Path(path.stem) if path.suffix.lower() in COMPRESSIONS else path).suffix.lower()


def names_a_table(word: str) -> bool:
    """Return True if a word on the command line can only be tables, and not a run or a task."""
    if word.startswith("-"):
        return False
    if (path := Path(word)).is_dir() and word:
        is_run = any((path / name).exists() for name in ("config.toml", "metrics.jsonl"))
        return not is_run and any(suffix_of(file) in TABLES for file in _files_under(path))
    return "*" in word or suffix_of(path) in (*TABLES, *MAYBE_TABLES)


def _each(data: object) -> list[object]:
    """Return the separate sources. A list of dicts is one table, with a dict for each row."""
    if isinstance(data, list | tuple) and not (data and isinstance(data[0], Mapping)):
        return list(data)
    return [data]


def _is_path(source: object) -> TypeGuard[str | os.PathLike[str]]:
    return isinstance(source, str | os.PathLike)


def make_absolute(data: object) -> object:
    """Return the setting as a config holds it, so that it names the same files from any folder."""
    sources = _each(data)
    if not sources or not all(map(_is_path, sources)):
        return list(data) if isinstance(data, tuple) else data
    names = []
    for source in filter(_is_path, sources):
        path = Path(source).expanduser()
        if path.exists():
            names.append(str(path.absolute()))
        elif _is_pattern(path) and not path.is_absolute():
            names.append(str(Path(glob.escape(str(Path.cwd())), path)))
        else:
            names.append(os.fspath(source))
    return names[0] if len(names) == 1 else tuple(names)


def label_of(data: object) -> str:
    """Return a short name for a log."""
    first, *others = _each(data) or [None]
    if not _is_path(first):
        return "the tables" if others else "the table"
    name = Path(first).absolute().name
    return f"{name} and {len(others):,} more" if others else name


def is_data_set(data: object) -> bool:
    """Return True if this can only be the id or the folder of one of Minari's data sets."""
    if not _is_path(data):
        return False
    path = Path(data).expanduser()
    if path.exists():
        return (path / "data" / "metadata.json").exists()
    return not (_is_pattern(path) or names_a_table(str(path)) or os.fspath(data).endswith("/"))


def list_tables(data: object) -> list[tuple[str, object]]:
    """Return the label of each table, with its path or the table itself, in the order to read."""
    sources, tables = _each(data), dict[int | Path, tuple[str, object]]()
    if not sources:
        raise Refused("--data is an empty list. Give it a table, or several.")
    for number, source in enumerate(sources, 1):
        if not _is_path(source):
            tables[number] = ("the table" if len(sources) == 1 else f"table {number}"), source
            continue
        for path in _files(Path(source).expanduser()):
            tables[path.resolve()] = path.name, path
    if len({label for label, _ in tables.values()}) < len(tables):
        return [(str(x) if isinstance(x, Path) else label, x) for label, x in tables.values()]
    return list(tables.values())


def _is_pattern(path: Path) -> bool:
    return re.search(r"[*?\[]", str(path)) is not None


def _files(path: Path) -> list[Path]:
    if path.is_dir():
        found = sorted(_files_under(path), key=_in_counting_order)
        for suffixes in (TABLES, MAYBE_TABLES):
            if tables := [file for file in found if suffix_of(file) in suffixes]:
                return tables
        raise Refused(f"The folder {path} holds no table: no file in it is {', '.join(TABLES)}.")
    if path.exists():
        return [path]
    if not _is_pattern(path):
        raise Refused(f"There is no file {path}. Give --data the log's path.")
    matches = map(Path, glob.glob(str(path), recursive=True))  # noqa: PTH207
    if not (found := sorted(matches, key=_in_counting_order)):
        raise Refused(f"No file matches {path}. Give --data the log's path, or another pattern.")
    return [file for match in found for file in _files(match)]


def _files_under(folder: Path) -> Iterator[Path]:
    """Yield a folder's files, but not hidden ones, Excel's locks, or what a run has written."""
    for path in folder.iterdir():
        if path.name.startswith((".", "_", "~$")):
            continue
        if path.is_file():
            yield path
        elif path.is_dir() and not path.is_symlink() and not (path / "metrics.jsonl").exists():
            yield from _files_under(path)


def _in_counting_order(path: Path) -> list[int | str]:
    """Return a key by which part-2 comes before part-10."""
    pieces = re.split(r"(\d+)", str(path))
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)]
