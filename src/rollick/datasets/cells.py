"""A CSV, Parquet file or DataFrame as batches of cells, and those as numbers, words or times."""

import contextlib
import csv
import importlib.util
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from rollick.datasets.columns import matching
from rollick.errors import Refused, missing_extra

if importlib.util.find_spec("pyarrow") is None:
    raise missing_extra("A table", "tables")

import pyarrow as pa
from pyarrow import compute as pc
from pyarrow import csv as arrow_csv
from pyarrow import parquet

BATCH_ROWS, BATCH_BYTES, MOST_TITLE_ROWS = 2**16, 2**21, 50
MISSING = "", "na", "n/a", "nan", "null", "#n/a", "-"
TRUE, FALSE = (
    ("true", "yes", "y", "t", "1", "1.0", "1,0"),
    ("false", "no", "n", "f", "0", "0.0", "0,0"),
)
DATES = [
    day + time
    for day in ("%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %b %Y")
    for time in ("", " %H:%M", " %H:%M:%S")
]
# As people write numbers, and as Arrow reads them.
SPELLINGS = {
    "\N{MINUS SIGN}": "-",
    "^true$": "1",
    "^false$": "0",
    r"^(?:\((.*)\)|(.*)-)$": r"-\1\2",
}
NUMBER = r"^[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?$"


def _grouped(separator: str, mark: str) -> str:
    """A number whose thousands are set apart."""
    return rf"^[-+]?[1-9]\d{{0,2}}([{separator} ]\d{{3}})+([{mark}]\d*)?$"


@dataclass(frozen=True)
class Sheet:
    label: str
    header: list[str]
    batches: Iterator[Any]
    first_row: int  # the number by which the user knows it
    mark: str | None = "."  # before decimals; None if the file does not show which it uses
    date_forms: list[str] = field(default_factory=DATES.copy)  # that have fitted so far

    def parts(self) -> Iterator[list["Cells"]]:
        """Some rows at a time, as a list of columns. Blank rows are left out."""
        first = self.first_row
        try:
            for batch in self.batches:
                rows = np.arange(first, first := first + batch.num_rows)
                is_blank = np.ones(len(rows), bool)
                for column in batch.columns:
                    if is_blank.any():
                        is_blank &= _is_blank(column)
                if is_blank.any():
                    batch, rows = batch.filter(~is_blank), rows[~is_blank]
                if len(rows):
                    named = zip(batch.columns, self.header, strict=True)
                    yield [Cells(self, name, column, rows) for column, name in named]
        except (pa.ArrowException, OSError) as error:
            raise _unreadable(self.label, error) from None


def _is_blank(column: Any) -> np.ndarray:
    if pa.types.is_binary(column.type):
        return pc.match_substring_regex(column, r"^\s*$").to_numpy(False)
    return column.is_null(nan_is_null=True).to_numpy(False)


def opened(source: Any, label: str, wanted: Sequence[str]) -> Sheet:
    """The header of a CSV is the line with most of the `wanted` names."""
    try:
        if not isinstance(source, str | os.PathLike):
            table = pa.table(source)
            return Sheet(label, table.column_names, iter(table.to_batches(BATCH_ROWS)), 0)
        with Path(source).open("rb") as file:
            head = file.read(BATCH_BYTES // 4)
        if not head.startswith(b"PAR1"):
            return _csv(Path(source), head, label, wanted)
        stored = parquet.ParquetFile(source, pre_buffer=False)
        return Sheet(label, stored.schema_arrow.names, stored.iter_batches(BATCH_ROWS), 1)
    except Refused:
        raise
    except (pa.ArrowException, OSError, TypeError, ValueError, csv.Error) as error:
        raise _unreadable(label, error) from None


def _unreadable(label: str, error: Exception) -> Refused:
    reason = " ".join(str(error).split())[:300]
    return Refused(
        f"{label} cannot be read as a table: {reason}. Give a CSV, Parquet or DataFrame."
    )


def _csv(path: Path, head: bytes, label: str, wanted: Sequence[str]) -> Sheet:
    if b"\0" in head or not head.strip():
        raise Refused(f"{label} is empty, or is not UTF-8 text. Save it as CSV UTF-8, or Parquet.")
    lines = re.split(r"\r\n?|\n", head.decode("utf-8-sig", "replace"))
    options = [
        (index, delimiter, [name.strip() for name in next(csv.reader([line], delimiter=delimiter))])
        for index, line in enumerate(lines[:MOST_TITLE_ROWS])
        for delimiter in ",;\t|"
        if line
    ]
    index, delimiter, header = max(
        options, key=lambda x: (sum(bool(matching(name, x[2])) for name in wanted), len(x[2]))
    )

    def batches() -> Iterator[Any]:
        # All as bytes, since a type guessed from the first rows may not hold for the rest.
        names = [str(place) for place in range(len(header))]
        reading = {"skip_rows": index + 1, "block_size": BATCH_BYTES, "use_threads": False}
        parsing = {"ignore_empty_lines": False, "newlines_in_values": True}
        yield from arrow_csv.open_csv(
            path,
            arrow_csv.ReadOptions(column_names=names, **reading),
            arrow_csv.ParseOptions(
                delimiter=delimiter,
                invalid_row_handler=lambda row: "error" if row.text.strip() else "skip",
                **parsing,
            ),
            arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.binary())),
        )

    places = {place for name in wanted for place in matching(name, header)}
    rows = csv.reader(lines[index + 1 : index + 2000], delimiter=delimiter)
    cells = [cell.strip() for row in rows for place, cell in enumerate(row) if place in places]
    return Sheet(label, header, batches(), index + 2, _decimal_mark(cells, delimiter))


def _decimal_mark(cells: Sequence[str], delimiter: str) -> str | None:
    """1,234 and 1.234 could each be either number, but 1,5 and 0.123 could not."""
    for mark, other in (".,", ",."):
        shown = rf"[-+]?[\d{other}]*[{mark}](\d{{1,2}}|\d{{4,}})|[-+]?(0|\d{{4,}})[{mark}]\d+"
        if any(re.fullmatch(shown, cell) for cell in cells):
            return mark
    return None if delimiter == ";" else "."


@dataclass(frozen=True)
class Cells:
    """Some rows of one column."""

    sheet: Sheet
    name: str
    values: Any
    rows: np.ndarray

    def refuse(self, index: Any, fault: str) -> NoReturn:
        place = f"In row {self.rows[index]:,} of {self.sheet.label}, the column {self.name}"
        raise Refused(f"{place} {fault}")

    def shown(self, index: Any) -> str:
        value = self.values[int(index)].as_py()
        return repr(value.decode(errors="replace") if isinstance(value, bytes) else str(value))[:80]

    def _check(self, is_bad: Any, fault: str) -> None:
        """`fault` may have a place for the value."""
        if (is_bad := np.asarray(is_bad)).any():
            self.refuse(is_bad.argmax(), fault.format(self.shown(is_bad.argmax())))

    @property
    def is_text(self) -> bool:
        kind = getattr(self.values.type, "value_type", self.values.type)
        return kind in (pa.binary(), pa.string(), pa.large_string(), pa.string_view())

    def text(self) -> Any:
        try:
            text = pc.utf8_normalize(self.values.cast(pa.string()).fill_null(""), "NFKC")
            text = pc.utf8_trim_whitespace(text)
        except pa.ArrowInvalid:
            self.refuse(0, "or one below it is not UTF-8 text. Save the table as CSV UTF-8.")
        except pa.ArrowNotImplementedError:
            self.refuse(0, f"holds a {self.values.type}. Give each number a column of its own.")
        is_missing = pc.is_in(pc.utf8_lower(text), pa.array(MISSING))
        self._check(is_missing, "has no value. Fill it in, or end the episode before that row.")
        return text

    def holds_words(self) -> bool:
        """Whether most are words. A few among numbers are mistakes."""
        if not self.is_text:
            return False
        is_word = pc.match_substring_regex(self.text(), r"^\PN*\pL|^\PN+$").to_numpy(False)
        is_flag = pc.is_in(pc.utf8_lower(self.text()), pa.array(["true", "false"])).to_numpy(False)
        return bool(is_word.mean() > 0.5 and not is_flag.all())

    def numbers(self) -> np.ndarray:
        """As float64, all finite."""
        try:
            if self.sheet.mark != "." and self.is_text:
                raise pa.ArrowInvalid
            numbers = self.values.cast(pa.float64(), safe=False).to_numpy(False)
        except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
            numbers = self._as_typed()
        self._check(
            np.isnan(numbers), "has no value. Fill it in, or end the episode before that row."
        )
        self._check(np.abs(numbers) > 1e18, "holds {}, which is too large. Mend or rescale it.")
        return numbers

    def _as_typed(self) -> np.ndarray:
        text, mark = pc.utf8_lower(self.text()), self.sheet.mark
        for old, new in SPELLINGS.items():
            text = pc.replace_substring_regex(text, old, new)
        if mark is None:
            self._check(
                pc.match_substring_regex(text, r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"),
                "holds {}, whose mark could set off decimals or thousands. Save it with no "
                "thousands separator, and with commas between the columns.",
            )
            mark = "," if pc.any(pc.match_substring(text, ",")).as_py() else "."
        other = "," if mark == "." else "."
        ungrouped = pc.replace_substring_regex(text, rf"[{other} ]", "")
        text = pc.if_else(pc.match_substring_regex(text, _grouped(other, mark)), ungrouped, text)
        self._check(
            pc.invert(pc.match_substring_regex(text, NUMBER.replace("[.,]", f"[{mark}]"))),
            f"holds {{}}, which is not a number. Write it plainly, like -1234{mark}5.",
        )
        return pc.replace_substring(text, ",", ".").cast(pa.float64()).to_numpy()

    def codes(self, words: list[str], may_add: bool) -> np.ndarray:
        """Each word's place among `words`, in lower case."""
        coded = pc.utf8_lower(self.text()).dictionary_encode()
        met, indices = coded.dictionary.to_pylist(), coded.indices.to_numpy()
        known = {word: place for place, word in enumerate(words)}
        if may_add:
            words += [word for word in met if word not in known]
            known = {word: place for place, word in enumerate(words)}
        codes = np.array([known.get(word, -1) for word in met])[indices]
        self._check(codes < 0, "holds {}, a word that the policy's own log did not have.")
        return codes

    def flags(self) -> np.ndarray:
        text = pc.utf8_lower(self.text())
        is_known = pc.is_in(text, pa.array(TRUE + FALSE))
        self._check(pc.invert(is_known), "holds {}. Write true or false, or else 1 or 0.")
        return pc.is_in(text, pa.array(TRUE)).to_numpy(False)

    def times(self) -> np.ndarray:
        """Numbers as they are, and dates in seconds."""
        values = self.values
        if not (self.is_text or pa.types.is_temporal(values.type)):
            return self.numbers()
        if self.is_text and not re.search(r"\d[-/:]\d|\d\.\d+\.\d|\d[ -][A-Za-z]", self.shown(0)):
            return self.numbers()
        text = self.text()
        for kind in (pa.timestamp("ns"), pa.timestamp("ns", "UTC")):
            with contextlib.suppress(pa.ArrowInvalid):
                return text.cast(kind).cast(pa.int64()).to_numpy() / 1e9
        text, forms = pc.replace_substring_regex(text, "[-/.]", " "), self.sheet.date_forms
        readings = {x: pc.strptime(text, x, "s", error_is_null=True) for x in forms}
        nulls = min((x.is_null().to_numpy(False) for x in readings.values()), key=np.sum)
        forms[:] = [form for form, dates in readings.items() if not dates.null_count]
        if len(forms) != 1:
            self.refuse(
                nulls.argmax(),
                f"holds {self.shown(nulls.argmax())}, which could be read in "
                f"{'two ways' if forms else 'no way that fits the rest'}. Write times like "
                "2024-01-31 13:00, or give time= with no name to go by the rows' order.",
            )
        return readings[forms[0]].cast(pa.int64()).to_numpy().astype(float)
