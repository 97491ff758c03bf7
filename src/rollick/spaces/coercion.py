"""One rule says whether a value is of its declared space, in another type or wrapping.

Any type will do that keeps the value: float64 for float32, a list, a boolean, a whole float for an
integer. So will axes of length 1, added or left out. A Box's bounds are no part of the rule, since
a network reads a number outside them as it is.
"""

import math

import numpy as np

LARGEST = float(np.finfo(np.float32).max)
NO_NUMBERS = str, bytes, complex, np.complexfloating, type(None)


class Unreadable(ValueError):
    """The text of this error follows the value's name, as in "observation holds NaN"."""

    def __init__(self, fault: str, fix: str) -> None:
        super().__init__(fault, fix)
        self.fault, self.fix = fault, fix

    def __str__(self) -> str:
        return self.fault


def conform(
    value: object,
    shape: tuple[int, ...],
    batch: tuple[int, ...] = (),
    whole: str | None = None,
    flattens: bool = True,
) -> np.ndarray:
    """Return an array of shape `batch + shape` that float32, or the integer type `whole`, holds.

    It may be the value itself. `flattens` lets a flat array and a table stand for each other.
    """
    array = value if type(value) is np.ndarray and value.dtype.kind in "fiub" else _read_real(value)
    if array.shape != batch + shape:
        array = _reshape(array, shape, batch, flattens)
    # The sum of squares is the quickest test, and it fails wherever the exact one would.
    if array.dtype.kind == "f" and not float(np.vdot(array, array)) < LARGEST:
        _check_finite(array)
    if whole and array.dtype != whole:
        _check_whole(array, np.dtype(whole))
    return array


def _read_real(value: object) -> np.ndarray:
    fix = "give real numbers, in an array of the space's shape"
    if np.ma.is_masked(value):
        raise Unreadable("has masked entries", "fill them, as with .filled(0)")
    try:
        array = np.asarray(value)
        if array.dtype.kind in "fiub":
            return array
        strays = [x for x in array.flat if isinstance(x, NO_NUMBERS)]
        if not strays and (array.dtype == object or np.can_cast(array.dtype, float)):
            return array.astype(float)
    except (TypeError, ValueError, OverflowError):
        raise Unreadable(f"is a {type(value).__name__}, not an array of numbers", fix) from None
    if value is None:
        raise Unreadable("is None, not an array of numbers", fix)
    what = repr(np.asarray(strays[0]).item())[:40] if strays else str(array.dtype)
    raise Unreadable(f"holds {what}, so it is not an array of numbers", fix)


def long_axes(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(side for side in shape if side != 1)


def _reshape(
    array: np.ndarray, shape: tuple[int, ...], batch: tuple[int, ...], flattens: bool
) -> np.ndarray:
    given, rows, declared = long_axes(array.shape), long_axes(batch), long_axes(shape)
    each = given[len(rows) :]
    is_flat = flattens and min(len(each), len(declared)) == 1
    same = each == declared or (is_flat and math.prod(each) == math.prod(declared))
    if not same or given[: len(rows)] != rows:
        fault = f"has shape {array.shape}, but its space says {shape}"
        raise Unreadable(fault, "make the space and the array agree")
    return array.reshape(batch + shape)


def _check_finite(array: np.ndarray) -> None:
    fix = "look for a division by zero or an overflow"
    if not np.isfinite(array).all():
        raise Unreadable(f"holds {'NaN' if np.isnan(array).any() else 'infinity'}", fix)
    if (largest := float(np.abs(array).max())) > LARGEST:
        raise Unreadable(f"holds {largest:.3g}, which is infinity as a float32", fix)


def fraction_in(array: np.ndarray) -> Unreadable | None:
    """Return the fault if an array for a space of whole numbers holds a fraction."""
    if array.dtype.kind != "f" or not (fractions := array[array != np.floor(array)]).size:
        return None
    return Unreadable(
        f"holds the fraction {fractions[0]!s}, but its space is of whole numbers",
        "give whole numbers, or declare a Box of float32",
    )


def _check_whole(array: np.ndarray, dtype: np.dtype) -> None:
    if fault := fraction_in(array):
        raise fault
    if np.can_cast(array.dtype, dtype) or not array.size:
        return
    least, most = np.iinfo(dtype).min, np.iinfo(dtype).max
    for extreme in (int(array.min()), int(array.max())):
        if not least <= extreme <= most:
            raise Unreadable(
                f"holds {extreme}, which is outside its space and does not fit in {dtype}",
                f"keep it from {least} to {most}, or declare a wider space",
            )
