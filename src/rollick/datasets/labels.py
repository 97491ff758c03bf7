"""Columns of words, of names and of flags."""

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from rollick.datasets.amounts import NO_VALUE
from rollick.datasets.cells import Cells, matches

TRUE = r"^(1([.,]0*)?|true|t|yes|y|on|x|wahr|vrai|verdadero|verdadeiro|vero|waar|ja|oui|sí|si|sim)$"
FALSE = r"^(0([.,]0*)?|false|f|no|n|off|falsch|faux|falso|onwaar|nein|nee|non|não)$"
MOST_WORDS = 1024


class Labels:
    """Gathers a column of words, which are alike in any case, or of names, which are not."""

    def __init__(self, are_words: bool, allows_missing: bool = False) -> None:
        self.are_words, self.allows_missing = are_words, allows_missing
        self.labels: list[pa.Array] = []  # the different ones of each batch
        self.places = bytearray()  # of each row's among all of those
        self.count = 0

    def add(self, cells: Cells) -> None:
        text, indices = cells.distinct
        if not self.allows_missing:
            fault = NO_VALUE if self.are_words else "has no value. Fill it in."
            cells.check(matches(text, "^$")[indices], fault)
        if self.are_words:
            # As `plain_word` has them.
            text = pc.replace_substring_regex(pc.utf8_lower(text), r"(\pL)\.$", r"\1")
        self.labels.append(text)
        self.places += (indices + self.count).astype(np.int32).tobytes()
        self.count += len(text)
        if self.are_words and len(pa.concat_arrays(self.labels).unique()) > MOST_WORDS:
            cells.refuse(
                int(indices.argmax()),
                f"has passed {MOST_WORDS:,} different words. Leave it out, or use numbers.",
            )

    def result(self) -> tuple[np.ndarray, pa.Array]:
        """Return each row's place among the different labels, and those, as they first came."""
        coded = pa.concat_arrays(self.labels).dictionary_encode()
        places, self.places = np.frombuffer(self.places, np.int32), bytearray()
        return coded.indices.to_numpy()[places], coded.dictionary


def holds_flags(cells: Cells) -> bool:
    """Return True if the column is mostly of flags, so that its name can be believed."""
    if pa.types.is_nested(cells.values.type):
        return False
    is_flag = cells.matching(TRUE) | cells.matching(FALSE)
    return bool(is_flag.sum() >= 0.9 * (~cells.matching("^$")).sum())


class Flags:
    """Gathers a column of flags. An empty cell is false where only the true ones are marked."""

    def __init__(self) -> None:
        self.flags = bytearray()
        self.blank: Cells | None = None
        self.has_false = False

    def add(self, cells: Cells) -> None:
        is_true, is_false, is_blank = map(cells.matching, (TRUE, FALSE, "^$"))
        cells.check(~(is_true | is_false | is_blank), "holds {}. Write true or false, or 1 or 0.")
        self.has_false |= bool(is_false.any())
        if self.blank is None and is_blank.any():
            self.blank = cells.take(is_blank.nonzero()[0][:1])
        if self.blank and self.has_false:
            self.blank.refuse(0, "has no value. Write true or false, or 1 or 0.")
        self.flags += is_true.tobytes()

    def result(self) -> np.ndarray:
        return np.frombuffer(self.flags, bool)
