"""Some rows of one column, as text, as the numbers of arrays, and in refusals."""

import functools
from dataclasses import dataclass, replace
from typing import NoReturn

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from rollick.errors import Refused

# In lower case. Among words only an empty cell is missing, since NA may be a region.
MISSING = r"^(|na|n/a|n\.a\.|-?nan|nat|<na>|null|none|nil|missing|-+|–|—|\?|#n/a|#.*[!?])$"  # noqa: RUF001
# As NumPy, PyTorch and JAX print a value.
PRINTED = r"^[\w.]*(?:tensor|array|float\d*|int\d*|bool_?)\(((?s:.*?))(?:,\s*[a-z_]+=(?s:.*))?\)$"
ARRAY = r"^(\[[\[\s]*([-+]?\.?\d|true|false|nan)|\(\s*[-+]?[\d.e-]+,\s)"
TEXT_TYPES = pa.binary(), pa.large_binary(), pa.string(), pa.large_string()


def matches(text: pa.Array, pattern: str) -> np.ndarray:
    return pc.match_substring_regex(text, pattern).to_numpy(zero_copy_only=False)


@dataclass(frozen=True)
class Cells:
    label: str  # of the table
    name: str
    values: pa.Array
    rows: np.ndarray

    @staticmethod
    def of(label: str, name: str, values: pa.Array, rows: np.ndarray) -> "Cells":
        if pa.types.is_dictionary(values.type):
            values = values.dictionary_decode()
        if values.type == pa.string_view():
            values = values.cast(pa.string())
        return Cells(label, name, getattr(values, "storage", values), rows)

    def refuse(self, index: int, fault: str) -> NoReturn:
        place = f"In row {self.rows[index]:,} of {self.label}, the column {self.name}"
        raise Refused(f"{place} {fault}")

    def check(self, is_bad: np.ndarray, fault: str) -> None:
        """Refuse the first bad cell. `fault` may have a place for its value."""
        if is_bad.any():
            index = int(is_bad.argmax())
            self.refuse(index, fault.replace("{}", self.shown(index), 1))

    def shown(self, index: int) -> str:
        value = self.values[index].as_py()
        return repr(
            (value.decode(errors="replace") if isinstance(value, bytes) else str(value))[:80]
        )

    def take(self, indices: np.ndarray) -> "Cells":
        return replace(self, values=self.values.take(indices), rows=self.rows[indices])

    def head(self, count: int) -> "Cells":
        return replace(self, values=self.values[:count], rows=self.rows[:count])

    @property
    def is_text(self) -> bool:
        return self.values.type in TEXT_TYPES

    @functools.cached_property
    def distinct(self) -> tuple[pa.Array, np.ndarray]:
        """The different cells as trimmed text, and the place of each row's among them."""
        try:
            values = self.values if self.is_text else self.values.cast(pa.string())
            coded = values.dictionary_encode(null_encoding="encode")
            text = coded.dictionary.cast(pa.string()).fill_null("")
        except pa.ArrowNotImplementedError:
            self.refuse(0, f"holds a {self.values.type}. Give each number a column of its own.")
        except pa.ArrowInvalid:
            cells = (cell or b"" for cell in self.values.to_pylist())
            is_bad = np.array([cell.decode(errors="ignore").encode() != cell for cell in cells])
            self.check(is_bad, "holds {}, in another encoding than the rest. Save it as UTF-8.")
            raise
        if not pc.all(pc.string_is_ascii(text)).as_py():
            text = pc.utf8_normalize(text, "NFKC")
        # After a delimiter and a space, a cell's quotes are left in it.
        return pc.utf8_trim(text, ' \t\r\n\0"'), coded.indices.to_numpy()

    @functools.cached_property
    def lowered(self) -> pa.Array:
        """The different cells in lower case, without what a printed scalar has around it."""
        text = pc.utf8_lower(self.distinct[0])
        if pc.any(pc.ends_with(text, ")")).as_py():
            return pc.replace_substring_regex(text, PRINTED, r"\1")
        return text

    def matching(self, pattern: str) -> np.ndarray:
        """Return whether each row's cell, in lower case, matches a regular expression."""
        return matches(self.lowered, pattern)[self.distinct[1]]

    def may_hold(self, *texts: str) -> bool:
        """Return False if no cell holds any of these in any case, which is quick to see."""
        content = (self.values.buffers()[-1] or pa.py_buffer(b"")).to_pybytes().lower()
        return any(text.encode().lower() in content for text in texts)

    def are_blank(self) -> np.ndarray:
        if not self.is_text:
            return self.values.is_null(nan_is_null=True).to_numpy(zero_copy_only=False)
        return matches(self.values.cast(pa.binary()).fill_null(b""), r"^\s*$")

    def parts(self) -> list["Cells"]:
        """Return a column for each number, if the cells are arrays or records, or else itself."""
        kind = self.values.type
        if pa.types.is_struct(kind):
            fields = zip((field.name for field in kind), self.values.flatten(), strict=True)
            named = (Cells.of(self.label, f"{self.name}.{k}", x, self.rows) for k, x in fields)
            return [part for cells in named for part in cells.parts()]
        if hasattr(kind, "value_type") and not pa.types.is_map(kind):
            return self._elements(self.values)
        if not (self.is_text and self.head(1).matching(ARRAY).any()):
            return [self]
        text = pc.utf8_trim(pc.replace_substring_regex(self.lowered, r"[\[\](),\s]+", " "), " ")
        return self._elements(pc.split_pattern(text, " ").take(self.distinct[1]))

    def _elements(self, lists: pa.Array) -> list["Cells"]:
        sizes = pc.list_value_length(lists).fill_null(0).to_numpy()
        width = int(sizes[0])
        self.check(
            (sizes != width) | (sizes == 0),
            f"holds {{}}, and the rows above hold {width} numbers. Give each row as many.",
        )
        flat, starts = lists.flatten(), width * np.arange(len(sizes))
        elements = (
            Cells.of(self.label, "", flat.take(starts + k), self.rows) for k in range(width)
        )
        numbers = [part for element in elements for part in element.parts()]
        if len(numbers) == 1:
            return [replace(numbers[0], name=self.name)]
        return [replace(part, name=f"{self.name}.{k}") for k, part in enumerate(numbers)]
