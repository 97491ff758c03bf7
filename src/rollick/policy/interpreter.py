"""This module runs a small graph in NumPy, which takes less time than XLA needs to start a call.

It also compiles nothing. Its results differ from XLA's only by rounding.
"""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from rollick.policy.graph import Graph, Operation
from rollick.spaces.structure import Shape

# XLA is the quicker past either. The numbers are summed over every operand and result.
MOST_OPERATIONS, MOST_NUMBERS = 200, 2**18

Function = Callable[..., Any]


class Slot(NamedTuple):
    """A slot is a place in a call's list of arrays, with the shape of the array that is there."""

    place: int
    shape: Shape


def suits(graph: Graph) -> bool:
    """Return True if NumPy has every operation of the graph, and would be the quicker."""
    operations = graph.operations
    forms = [form for operation in operations for form in operation.forms]
    is_small = len(operations) <= MOST_OPERATIONS and sum(x.size for x in forms) <= MOST_NUMBERS
    is_plain = all(isinstance(x.dtype, np.dtype) and x.dtype.kind in "fiub" for x in forms)
    return is_small and is_plain and all(map(_translate, operations))


class Interpreter:
    """The graph's first inputs are the `weights`, and whatever they alone decide is done once."""

    @np.errstate(all="ignore")
    def __init__(self, graph: Graph, weights: Sequence[ArrayLike], shapes: Sequence[Shape]) -> None:
        self._arrays: list[Any] = [None] * len(shapes)  # the inputs, then constants and results
        self._steps: list[tuple[int, Function, Function]] = []
        inputs = [*weights, *(Slot(*pair) for pair in enumerate(shapes))]
        outputs = graph.run(dict(zip(graph.inputs, inputs, strict=True)), self._add)
        self._outputs = [self._find(x, graph.forms[name].shape) for name, x in outputs.items()]

    # XLA overflows in silence too, and a mask rules an option out by an infinity.
    @np.errstate(all="ignore")
    def __call__(self, inputs: list[np.ndarray]) -> list[np.ndarray]:
        arrays = self._arrays.copy()
        arrays[: len(inputs)] = inputs
        for place, function, pick in self._steps:
            arrays[place] = function(*pick(arrays))
        return [arrays[place] for place in self._outputs]

    def _add(self, operation: Operation, operands: list[Any]) -> object:
        functions, count = _translate(operation), len(operands)
        if not any(isinstance(x, Slot) for x in operands):
            results = [function(*map(np.asarray, operands)) for function in functions]
        elif _only_reshapes(operation):
            # Reshapes come in runs, so `_find` makes the one that is needed.
            results = operands[:1]
        else:
            places = list(map(self._find, operands, (x.shape for x in operation.forms)))
            pairs = zip(functions, operation.forms[count:], strict=True)
            results = [Slot(self._add_step(each, places), form.shape) for each, form in pairs]
        return results if operation.primitive.multiple_results else results[0]

    def _find(self, value: Slot | ArrayLike, shape: Shape) -> int:
        """Return the place where a value has this shape."""
        if not isinstance(value, Slot):
            self._arrays.append(np.asarray(value, order="C"))
            return len(self._arrays) - 1
        if value.shape == shape:
            return value.place
        return self._add_step(operator.methodcaller("reshape", shape), [value.place])

    def _add_step(self, function: Function, places: list[int]) -> int:
        # An itemgetter of one place would give no sequence.
        picked = places if len(places) > 1 else [slice(places[0], places[0] + 1)]
        self._steps.append((len(self._arrays), function, operator.itemgetter(*picked)))
        self._arrays.append(None)
        return len(self._arrays) - 1


def _only_reshapes(op: Operation) -> bool:
    keeps_order = op.name in ("reshape", "squeeze", "broadcast_in_dim", "pad", "slice", "stack")
    return keeps_order and op.forms[0].size == op.forms[-1].size


def _translate(op: Operation) -> list[Function]:
    """Return a function for each of the operation's results, or none if NumPy has no like one."""
    is_unlike = (
        (op.name in ("div", "rem") and op.forms[0].dtype.kind != "f")
        or (op.name in ("select_n", "reduce_and", "reduce_or") and op.forms[0].dtype != bool)
        or (op.name == "reshape" and op["dimensions"] is not None)
        or (op.name == "pad" and any(min(x) < 0 or x[2] for x in op["padding_config"]))
        or (op.name == "cumsum" and op["reverse"])
    )
    if is_unlike or op.name not in SAME.keys() | RULES.keys():
        return []
    made = SAME.get(op.name) or RULES[op.name](op)
    return made if isinstance(made, list) else [made]


def _reshape(op: Operation) -> Function:
    return operator.methodcaller("reshape", op.forms[-1].shape)


def _broadcast(op: Operation) -> Function:
    form, own = op.forms[-1], dict(zip(op["broadcast_dimensions"], op.forms[0].shape, strict=True))
    aligned = [own.get(axis, 1) for axis in range(form.ndim)]
    return lambda x: np.full(form.shape, x.reshape(aligned), form.dtype)


def _slice(op: Operation) -> Function:
    strides = op["strides"] or [1] * op.forms[0].ndim
    return operator.itemgetter((*map(slice, op["start_indices"], op["limit_indices"], strides),))


def _pad(op: Operation) -> Function:
    (given, _, form), starts = op.forms, (start for start, _, _ in op["padding_config"])
    inside = tuple(slice(at, at + size) for at, size in zip(starts, given.shape, strict=True))

    def pad(x: np.ndarray, fill: np.ndarray) -> np.ndarray:
        padded = np.full(form.shape, fill)
        padded[inside] = x
        return padded

    return pad


def _along(axis: int, indices: Sequence[int | slice]) -> list[Function]:
    return [operator.itemgetter((*[slice(None)] * axis, index)) for index in indices]


def _split(op: Operation) -> list[Function]:
    ends = np.cumsum([0, *op["sizes"]]).tolist()
    return _along(op["axis"], list(map(slice, ends, ends[1:])))


def _reduce(function: np.ufunc, op: Operation) -> Function:
    return functools.partial(function.reduce, axis=tuple(op["axes"]), dtype=op.forms[-1].dtype)


def _argmax(op: Operation) -> Function:
    (axis,), dtype = op["axes"], op.forms[-1].dtype
    return lambda x: x.argmax(axis).astype(dtype)


def _multiply(op: Operation) -> Function | list[Function]:
    left, right, result = op.forms
    (summed, summed_right), (batched, batched_right) = op["dimension_numbers"]
    if not left.dtype == right.dtype == result.dtype:
        return []
    if (*summed, *summed_right, *batched) == (left.ndim - 1, 0) and max(left.ndim, right.ndim) < 3:
        return np.ndarray.dot
    own, own_right = (
        [axis for axis in range(form.ndim) if axis not in shared]
        for form, shared in ((left, (*summed, *batched)), (right, (*summed_right, *batched_right)))
    )
    stack, inner = (math.prod(left.shape[axis] for axis in axes) for axes in (batched, summed))
    order, order_right = (*batched, *own, *summed), (*batched_right, *summed_right, *own_right)
    return lambda x, y: np.matmul(
        x.transpose(order).reshape(stack, -1, inner),
        y.transpose(order_right).reshape(stack, inner, -1),
    ).reshape(result.shape)


def _count(op: Operation) -> Function:
    return lambda: np.indices(op.forms[-1].shape, op.forms[-1].dtype)[op["dimension"]]


IN_NUMPY = "abs add ceil cos exp expm1 floor log log1p pow sign sin sqrt square tanh"
SAME: dict[str, Function] = {
    **{name: getattr(np, name) for name in IN_NUMPY.split()},
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "rem": np.fmod,
    "neg": np.negative,
    "max": np.maximum,
    "min": np.minimum,
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "not": np.invert,
    "is_finite": np.isfinite,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "logistic": lambda x: 1 / (1 + np.exp(-x)),
    "select_n": lambda flag, otherwise, chosen: np.where(flag, chosen, otherwise),
}
# Each rule is given the operation, and returns a function of its operands.
RULES: dict[str, Callable[[Operation], Function | list[Function]]] = {
    "convert_element_type": lambda op: operator.methodcaller("astype", op.forms[-1].dtype),
    "integer_pow": lambda op: functools.partial(pow, exp=op["y"]),
    "iota": _count,
    "broadcast_in_dim": _broadcast,
    "reshape": _reshape,
    "squeeze": _reshape,
    "transpose": lambda op: operator.methodcaller("transpose", op["permutation"]),
    "slice": _slice,
    "pad": _pad,
    "split": _split,
    "unstack": lambda op: _along(op["axis"], range(len(op.results))),
    "concatenate": lambda op: lambda *parts: np.concatenate(parts, op["dimension"]),
    "stack": lambda op: lambda *parts: np.stack(parts, op["axis"]),
    "tile": lambda op: functools.partial(np.tile, reps=op["reps"]),
    "reduce_sum": functools.partial(_reduce, np.add),
    "reduce_max": functools.partial(_reduce, np.maximum),
    "reduce_min": functools.partial(_reduce, np.minimum),
    "reduce_and": functools.partial(_reduce, np.logical_and),
    "reduce_or": functools.partial(_reduce, np.logical_or),
    "argmax": _argmax,
    "cumsum": lambda op: operator.methodcaller("cumsum", op["axis"], op.forms[-1].dtype),
    "dot_general": _multiply,
}
