"""This module writes loops of C over arrays whose shapes are known, and lays them out in memory.

Every number is a float, since that holds flags and whole numbers up to 2**24 exactly. To slice,
transpose or broadcast an array only changes how it is indexed, and arithmetic is put off until its
result is needed whole, so a run of operations becomes one loop.
"""

import math
import textwrap
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from string import ascii_lowercase
from types import EllipsisType
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from rollick.errors import Refused
from rollick.spaces.mixed import LARGEST_EXACT
from rollick.spaces.structure import Shape

INDENT = "    "
COUNTERS = ascii_lowercase[8:]


@dataclass(eq=False)
class Buffer:
    """A buffer is a run of floats: an argument, a constant, or a part of the `work` array."""

    name: str
    cells: np.ndarray  # a byte for each float, on which NumPy works out offsets and strides
    values: np.ndarray | None = None  # of a constant
    start: int = 0


class View(NamedTuple):
    buffer: Buffer
    cells: np.ndarray  # a NumPy view of the buffer's


@dataclass(frozen=True)
class Expression:
    """An expression is C for one element of an array, with `{}` for an element of each view."""

    text: str
    views: tuple[View, ...]  # all of the array's shape

    @property
    def shape(self) -> Shape:
        return self.views[0].cells.shape

    def rearranged(self, how: Callable[[np.ndarray], np.ndarray]) -> "Expression":
        """Apply a function of NumPy's that returns a view."""
        return Expression(self.text, tuple(View(x.buffer, how(x.cells)) for x in self.views))

    def broadcast(self, shape: Shape) -> "Expression":
        return self.rearranged(lambda x: np.broadcast_to(x, shape))

    def __getitem__(self, slices: Sequence[slice]) -> "Expression":
        # The ellipsis keeps an array of no axes a view.
        index: list[slice | EllipsisType] = [*slices, ...]
        return self.rearranged(lambda x: x[tuple(index)])


def combine(template: str, *parts: Expression) -> Expression:
    """Put expressions in the place of each `{}`, with their shapes broadcast together."""
    shape = np.broadcast_shapes(*(part.shape for part in parts))
    views = tuple(view for part in parts for view in part.broadcast(shape).views)
    return Expression(template.format(*(part.text for part in parts)), views)


def array(shape: Shape, name: str = "work", values: np.ndarray | None = None) -> Expression:
    buffer = Buffer(name, np.empty(math.prod(shape), np.uint8), values)
    return Expression("{}", (View(buffer, buffer.cells.reshape(shape)),))


class Program:
    """A program is the body of one function, as a list of statements that are each a loop."""

    def __init__(self, prefix: str) -> None:
        self.prefix = prefix
        self.statements: list[Expression] = []
        self.constants: dict[tuple[Shape, bytes], Expression] = {}

    def constant(self, value: ArrayLike) -> Expression:
        """Keep a constant once, without the axes along which it does not change."""
        values = np.asarray(value)
        if values.dtype.kind in "iu":
            check_exact(values)
        shape, values = values.shape, values.astype(np.float32)
        for axis in range(values.ndim if values.size else 0):
            first = values.take([0], axis)
            values = first if (values == first).all() else values
        fresh = array(values.shape, f"{self.prefix}_constant_{len(self.constants)}", values)
        return self.constants.setdefault((values.shape, values.tobytes()), fresh).broadcast(shape)

    def add(self, template: str, *parts: Expression) -> None:
        """Add a statement for each element, in order. Any array that it changes comes first."""
        statement = combine(template, *parts)
        if math.prod(statement.shape):
            self.statements.append(statement)

    def assign(self, target: Expression, value: Expression) -> Expression:
        self.add("{} = {};", target, value)
        return target

    def copy(self, value: Expression) -> Expression:
        return self.assign(array(value.shape), value)

    def store(self, value: Expression) -> Expression:
        """Compute an array now, so that reading it many times costs no more arithmetic."""
        return value if value.text == "{}" else self.copy(value)

    def reshape(self, value: Expression, shape: Shape) -> Expression:
        try:
            return value.rearranged(lambda x: x.reshape(shape, copy=False))
        except ValueError:
            return self.reshape(self.copy(value), shape)

    def lay_out(self) -> int:
        """Place each buffer in `work`, where one that is no longer read was. Return its size."""
        last = {x.buffer: n for n, each in enumerate(self.statements) for x in each.views}
        live: list[Buffer] = []
        size = 1
        for index, statement in enumerate(self.statements):
            live = [buffer for buffer in live if last[buffer] >= index]
            new = statement.views[0].buffer
            if new.name != "work" or new in live:
                continue
            for other in sorted(live, key=lambda x: x.start):
                if new.start + new.cells.size > other.start:
                    new.start = other.start + other.cells.size
            live.append(new)
            size = max(size, new.start + new.cells.size)
        return size

    def write_constants(self) -> Iterator[str]:
        for buffer in {x.buffer: None for each in self.statements for x in each.views}:
            if buffer.values is not None and buffer.values.size > 1:
                yield write_array(buffer.name, buffer.values)

    def write_body(self) -> str:
        lines = (line for statement in self.statements for line in _write_loops(statement))
        return textwrap.indent("\n".join(lines), INDENT)


def check_exact(numbers: ArrayLike) -> None:
    if (largest := np.abs(np.asarray(numbers, float)).max(initial=0)) > LARGEST_EXACT:
        raise Refused(
            f"This policy uses the whole number {largest:,.0f}, and the C's floats would round any "
            f"over {LARGEST_EXACT:,}. Number the values from 0, or export it with --onnx."
        )


def write_array(name: str, values: np.ndarray) -> str:
    numbers = list(map(_write_number, values.astype(np.float32).flat))
    rows = (", ".join(numbers[start : start + 6]) for start in range(0, len(numbers), 6))
    body = f",\n{INDENT}".join(rows)
    return f"static const float {name}[{len(numbers)}] = {{\n{INDENT}{body}\n}};\n"


def _write_number(number: np.floating) -> str:
    """Write the fewest digits that give back the same float."""
    text = str(number)
    return {"nan": "NAN", "inf": "INFINITY", "-inf": "-INFINITY"}.get(text, f"{text}f")


def _write_loops(statement: Expression) -> Iterator[str]:
    axes = _merge_axes(statement)
    elements, hoisted = [], []
    for index, view in enumerate(statement.views):
        strides = [steps[index] for _, steps in axes]
        element = _write_element(view, strides)
        # A compiler cannot see that the inner loop leaves this alone, and would not vectorise it.
        is_steady = len(axes) > 1 and not strides[-1] and view.buffer.values is None
        if is_steady and view.buffer is not statement.views[0].buffer:
            hoisted.append(f"const float x{index} = {element};")
            element = f"x{index}"
        elements.append(element)
    lines = [statement.text.format(*elements)]
    for counter, (size, _) in reversed(list(zip(COUNTERS, axes, strict=False))):
        head = f"for (int {counter} = 0; {counter} < {size}; ++{counter}) {{"
        lines, hoisted = [*hoisted, head, *(INDENT + line for line in lines), "}"], []
    yield from lines


def _merge_axes(statement: Expression) -> list[tuple[int, list[int]]]:
    """Return the length of each loop, with each view's stride. Axes that run on share a loop."""
    axes: list[tuple[int, list[int]]] = []
    for axis, size in enumerate(statement.shape):
        strides = [view.cells.strides[axis] for view in statement.views]
        if size > 1:
            runs_on = axes and axes[-1][1] == [size * stride for stride in strides]
            axes.append((axes.pop()[0] * size if runs_on else size, strides))
    return axes


def _write_element(view: View, strides: Sequence[int]) -> str:
    buffer = view.buffer
    if buffer.values is not None and buffer.values.size == 1:
        number = _write_number(buffer.values.flat[0])
        return f"({number})" if number.startswith("-") else number
    start = buffer.start + view.cells.ctypes.data - buffer.cells.ctypes.data
    pairs = zip(COUNTERS, strides, strict=False)
    terms = [counter if step == 1 else f"{step} * {counter}" for counter, step in pairs if step]
    return f"{buffer.name}[{' + '.join([str(start), *terms] if start else terms) or 0}]"
