"""Numbers as people write them: with a decimal comma, thousands, a currency, a unit or brackets."""

import contextlib
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import compute as pc

from rollick.datasets.cells import MISSING, Cells, matches
from rollick.spaces.mixed import LARGEST_EXACT

MARKS = ".", ","
LARGEST = 1e18  # whose square float32 still holds
CURRENCY = (
    r"[a-z]{0,2}\p{Sc}|(?:usd|eur|gbp|chf|jpy|cny|rmb|inr|aud|cad|nzd|sek|nok|dkk|pln|czk|huf|brl"
    r"|mxn|zar|krw|sgd|hkd|rub|kr|rs|rp|fr|zł)\.?"
)
IN_A_UNIT = r"a-z%$\x{a1}-\x{ffff}"
AMOUNT = (
    rf"^(?P<open>\(?)(?P<sign>[-+]?) ?(?P<currency>{CURRENCY}|) ?(?P<late_sign>[-+]?)"
    r"(?P<digits>(?:\d(?:[\d.,' ]*[\d.])?|[.,]\d+)(?:e[-+]?\d+)?)(?P<space> ?)"
    rf"(?P<unit>(?:[{IN_A_UNIT}][{IN_A_UNIT}/.\d]*)?)(?P<minus>-?)(?P<close>\)?)$"
)
DECIMAL_POINT = r"\.(\d{0,2}|\d{4,})($|[eE])|^[-+]?0?\."  # which could not set off thousands
NO_VALUE = "has no value. Fill it in, or add gaps=cut to --columns to leave such rows out."
OR_WORDS = "If the column holds labels, add it to --columns as words=NAME."
MANY_LABELS = 20  # beyond which whole numbers with one unit, as 1500rpm, are amounts


class Written(NamedTuple):
    """The different cells of a column, taken apart. Each array has an entry for each."""

    is_missing: np.ndarray
    is_amount: np.ndarray
    digits: pa.Array
    sign: np.ndarray
    currency: pa.Array
    unit: pa.Array
    is_spaced: np.ndarray

    @staticmethod
    def of(cells: Cells) -> "Written":
        text = cells.lowered
        for old, new in (("[\N{MINUS SIGN}\N{EN DASH}]", "-"), ("^true$", "1"), ("^false$", "0")):
            text = pc.replace_substring_regex(text, old, new)
        found = pc.extract_regex(pc.replace_substring(text, "\u2019", "'"), AMOUNT)
        parts = {field.name: found.field(field.name).fill_null("") for field in found.type}

        def holds(name: str, value: str) -> np.ndarray:
            return pc.equal(parts[name], value).to_numpy(zero_copy_only=False)

        signs = holds("open", "("), holds("sign", "-"), holds("late_sign", "-"), holds("minus", "-")
        is_amount = found.is_valid().to_numpy(zero_copy_only=False)
        is_amount &= (signs[0] == holds("close", ")")) & (np.sum(signs, 0) <= 1)
        return Written(
            matches(text, MISSING),
            is_amount,
            parts["digits"],
            np.where(np.any(signs, 0), -1.0, 1.0),
            parts["currency"],
            parts["unit"],
            holds("space", " "),
        )

    def values(self, mark: str) -> np.ndarray:
        """Return the numbers with this decimal mark, and NaN where a cell is not one."""
        other = "," if mark == "." else "."
        # India groups by twos above the first thousand.
        whole = rf"\d*|[1-9]\d{{0,2}}([{other}' ]\d{{3}})+|[1-9]\d?([{other}]\d\d)+[{other}]\d{{3}}"
        fits = self.is_amount & matches(self.digits, rf"^({whole})([{mark}]\d*)?(e.*)?$")
        plain = pc.replace_substring_regex(self.digits, f"[{other}' ]", "")
        plain = pc.if_else(fits, pc.replace_substring(plain, ",", "."), "nan")
        scale = np.where(pc.equal(self.unit, "%").to_numpy(zero_copy_only=False), 100, 1)
        return self.sign * plain.cast(pa.float64()).to_numpy() / scale


def holds_words(cells: Cells) -> bool:
    """Return True for labels. A column that mixes them with amounts is refused as amounts."""
    if not cells.is_text or _cast(cells.values) is not None:
        return False
    written, text = Written.of(cells), cells.lowered
    counts = np.bincount(cells.distinct[1], minlength=len(text))
    has_unit = written.is_amount & matches(written.unit, ".")
    is_plainly_amount = written.is_amount & (
        matches(written.digits, "[.,]")
        | matches(written.currency, ".")
        | matches(written.unit, rf"^({CURRENCY}|%|°.*)$")
    )
    if is_plainly_amount.any():
        return False
    has_one_unit = len(written.unit.filter(has_unit).unique()) == 1
    is_measured = has_one_unit and (written.is_spaced.any() or has_unit.sum() > MANY_LABELS)
    is_amount = written.is_amount & (is_measured | ~has_unit)
    is_word = ~is_amount & ~written.is_missing
    if not is_word.any():
        return False
    if is_word.sum() > 1 and matches(text, r"^\D+\d+[.,]\d+\D*$")[is_word].all():
        # These are amounts in a form that is not known here, such as T=21.5.
        return False
    share = counts[is_word].sum() / counts[is_word | is_amount].sum()
    # Among hashed ids, some happen to be all digits.
    are_codes = share > 0.1 and matches(text, r"\d")[is_word].all()
    return bool(are_codes or (share > 0.5 and is_word.sum() >= is_amount.sum()))


def _cast(text: pa.Array) -> np.ndarray | None:
    with contextlib.suppress(pa.ArrowInvalid):
        # Failing is slow, so a few cells go first.
        text[:16].cast(pa.float64())
        return text.cast(pa.float64()).to_numpy(zero_copy_only=False)
    return None


class Amounts:
    """Gathers one file's column of numbers, with each decimal mark that fits all of its cells."""

    def __init__(
        self, dtype: type, mark: str | None, allows_missing: bool, may_be_codes: bool = False
    ) -> None:
        self.dtype: np.dtype = np.dtype(dtype)
        self.allows_missing, self.may_be_codes = allows_missing, may_be_codes
        # The marks share their numbers until they differ.
        self.readings = dict.fromkeys([mark] if mark else MARKS, bytearray())
        self.unit: str | None = None
        self.doubt: Cells | None = None  # the first cell that the marks read differently
        self.shows_thousands = False

    @property
    def shown_mark(self) -> str | None:
        """The decimal mark, if the column fits only one."""
        return next(iter(self.readings)) if len(self.readings) == 1 else None

    def add(self, cells: Cells) -> None:
        values = self._read(cells)
        self.readings = {mark: self.readings[mark] for mark in values}
        first, last = (values[mark] for mark in (min(values), max(values)))
        if not self.allows_missing:
            cells.check(np.isnan(first), NO_VALUE)
        if self.dtype == np.float32 or np.isinf(first).any():
            is_huge = np.abs(first) > LARGEST
            cells.check(is_huge, "holds {}, which is too large. Mend or rescale it.")
            if self.may_be_codes and (np.abs(first) > LARGEST_EXACT).any():
                self._widen()
        if self.doubt is None and first is not last and (differs := np.abs(first - last) > 0).any():
            self.doubt = cells.take(differs.nonzero()[0][:1])
            self.readings = {mark: kept.copy() for mark, kept in self.readings.items()}
            # With three decimals always written, 1,200 would not stand beside 950.
            is_beside = cells.matching(r"^\D*\d{3}\D*$").any()
            self.shows_thousands = bool(is_beside and cells.matching(r",\d\d0\D*$").any())
        for mark in self.readings if self.doubt else [min(values)]:
            self.readings[mark] += values[mark].astype(self.dtype).tobytes()

    def _widen(self) -> None:
        """Keep the numbers as float64, since float32 would round long codes to one another."""
        for kept in {id(kept): kept for kept in self.readings.values()}.values():
            kept[:] = np.frombuffer(bytes(kept), self.dtype).astype(np.float64).tobytes()
        self.dtype = np.dtype(np.float64)

    def result(self, shown: set[str], usual: str | None) -> np.ndarray:
        """Return the numbers, given the marks that other columns show and that the format has."""
        if self.doubt is None or self.shown_mark:
            return np.frombuffer(next(iter(self.readings.values())), self.dtype)
        if len(shown) == 1:
            return np.frombuffer(self.readings[min(shown)], self.dtype)
        if usual and not shown and (self.shows_thousands or not self.doubt.matching(",").any()):
            return np.frombuffer(self.readings[usual], self.dtype)
        self.doubt.refuse(
            0,
            f"holds {self.doubt.shown(0)}, whose mark could set off decimals or thousands. Add "
            "decimal=point or decimal=comma to --columns.",
        )

    def _read(self, cells: Cells) -> dict[str, np.ndarray]:
        """Return the numbers under each mark that still fits. A missing one is NaN."""
        if not cells.is_text:
            kind = cells.values.type
            if pa.types.is_temporal(kind) or pa.types.is_nested(kind):
                cells.refuse(0, f"holds a {kind}, which is not a number. Give it as one.")
            numbers = cells.values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
            return dict.fromkeys(self.readings, numbers)
        if not self.unit and (plain := self._read_plain(cells.values)):
            self.unit = "" if any(values.any() for values in plain.values()) else self.unit
            return plain
        written, indices = Written.of(cells), cells.distinct[1]
        values = {mark: written.values(mark) for mark in self.readings}
        misfits = {mark: (np.isnan(x) & ~written.is_missing)[indices] for mark, x in values.items()}
        fitting = [mark for mark in values if not misfits[mark].any()]
        if not fitting:
            mark = max(misfits, key=lambda mark: misfits[mark].argmax())
            cure = f"Write it plainly, like -1234{mark}5. {OR_WORDS}"
            cells.check(misfits[mark], f"holds {{}}, which is not a number. {cure}")
        self._check_unit(cells, written, values[fitting[0]])
        return {mark: values[mark][indices] for mark in fitting}

    def _read_plain(self, text: pa.Array) -> dict[str, np.ndarray]:
        """Return the numbers if they need no taking apart, which is many times quicker."""
        marks = list(self.readings)
        if self.shown_mark != ".":
            if pc.any(pc.match_substring(text, ".")).as_py():
                if self.shown_mark or not matches(text[:1000].drop_null(), DECIMAL_POINT).any():
                    return {}
                marks = ["."]
            elif self.shown_mark:
                text = pc.replace_substring(text, ",", ".")
        return {} if (numbers := _cast(text)) is None else dict.fromkeys(marks, numbers)

    def _check_unit(self, cells: Cells, written: Written, values: np.ndarray) -> None:
        """Refuse a cell whose unit is not the column's, since 5 kg is not less than 300 g."""
        units = pc.binary_join_element_wise(written.currency, written.unit, "")
        is_bare = matches(units, "^$")
        if self.unit is None:
            counted = np.flatnonzero(~is_bare | (np.nan_to_num(values) != 0))
            self.unit = units[int(counted[0])].as_py() if len(counted) else None
        if self.unit is None:
            return
        is_money = matches(pa.array([self.unit]), f"^({CURRENCY})$")[0]
        is_same = pc.equal(units, self.unit).to_numpy(zero_copy_only=False)
        is_fine = is_same | written.is_missing | (is_bare & (is_money | (values == 0)))
        above = f"are in {self.unit}" if self.unit else "have no unit"
        cells.check(
            ~is_fine[cells.distinct[1]],
            f"holds {{}}, and the rows above {above}. Write them all in one unit. {OR_WORDS}",
        )
