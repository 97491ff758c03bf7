"""A MkDocs hook that writes the matrix of what combines, from the table that refuses runs."""

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import Files

from rollick.agents import ALGORITHMS
from rollick.resolve.combinations import KINDS, can_meet, list_working


def on_files(files: Files, config: MkDocsConfig) -> Files:
    page = files.src_uris["combining.md"]
    text = f"## With each algorithm\n\n{by_algorithm()}\n\n## With each other\n\n{by_pair()}"
    page.content_string = page.content_string.replace("<!-- generated: combinations -->", text)
    return files


def by_algorithm() -> str:
    """Write the matrix, with one column for all the algorithms that can do the same."""
    working = {kind: list_working(kind) for kind in KINDS}
    columns: dict[tuple[bool, ...], list[str]] = {}
    for name in ALGORITHMS:
        if any(marks := tuple(name in names for names in working.values())):
            columns.setdefault(marks, []).append(f"`{name}`")
    rows = [["", *map(" ".join, columns.values())], ["---", *[":-:"] * len(columns)]]
    for place, kind in enumerate(KINDS):
        rows.append([kind, *("yes" if marks[place] else "" for marks in columns)])
    return _table(rows)


def by_pair() -> str:
    rows = [["a run with", "cannot also have"], ["---", "---"]]
    for kind in KINDS:
        others = [other for other in KINDS if can_meet(kind, other)]
        if refused := [other for other in others if not list_working(kind, other)]:
            rows.append([kind, ", ".join(refused)])
    return _table(rows)


def _table(rows: list[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)
