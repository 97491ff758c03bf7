"""This module writes each operation of a graph as C."""

import collections
import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from rollick.policy.export.c_loops import Expression, Program, array, combine
from rollick.policy.graph import Graph, Operation, Value, unwritable

Axes = Sequence[int]

# Characters in an expression, past which it is stored. C99 promises only 63 levels of brackets.
LONGEST = 120
# A template is for one element. `$` stands for the policy's name, and calls one of `FUNCTIONS`.
IN_MATH_H = "ceil cos erf erfc exp expm1 floor log log1p sin sqrt"
ARITHMETIC = {"add": "+", "sub": "-", "mul": "*"}
COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
TEMPLATES = {
    **{name: f"{name}f({{}})" for name in IN_MATH_H.split()},
    **{name: f"({{}} {sign} {{}})" for name, sign in ARITHMETIC.items()},
    **{name: f"(float) ({{}} {sign} {{}})" for name, sign in COMPARISONS.items()},
    "abs": "fabsf({})",
    "neg": "(-{})",
    "pow": "powf({}, {})",
    "rem": "fmodf({}, {})",
    "rsqrt": "(1.0f / sqrtf({}))",
    "logistic": "(1.0f / (1.0f + expf(-{})))",
    "is_finite": "(float) (fabsf({}) < INFINITY)",
    "not": "(1.0f - {})",
    "and": "({} * {})",
    "or": "$_max({}, {})",
    "max": "$_max({}, {})",
    "min": "$_min({}, {})",
    "sign": "$_sign({})",
    "tanh": "$_tanh({})",
}
FUNCTIONS = {
    "$_max": """\
/* Unlike fmaxf, this does not drop a NaN. */
static inline float $_max(float a, float b) { return a < b || b != b ? b : a; }
""",
    "$_min": """\
static inline float $_min(float a, float b) { return a > b || b != b ? b : a; }
""",
    "$_sign": """\
static inline float $_sign(float x) { return x > 0.0f ? 1.0f : x < 0.0f ? -1.0f : x; }
""",
    "$_tanh": """\
/* Twelve terms of Lambert's continued fraction: within 4e-7, and far quicker than tanhf. */
static inline float $_tanh(float x)
{
    const float y = x < -8.0f ? -8.0f : x > 8.0f ? 8.0f : x, s = y * y;
    const float above = 1.0f + s * (0.14492753f + s * (4.968944e-3f + s * (5.8116304e-5f
        + s * (2.3740321e-7f + s * 2.4665267e-10f))));
    const float below = 1.0f + s * (0.47826087f + s * (0.031055901f + s * (6.102212e-4f
        + s * (4.2732577e-6f + s * (9.496128e-9f + s * 3.162214e-12f)))));
    return y * above / below;
}
""",
}


def write_graph(
    program: Program, graph: Graph, inputs: Mapping[str, Expression]
) -> dict[str, Expression]:
    graph.check_operations(TEMPLATES | RULES, "C")
    uses = collections.Counter(id(x) for each in graph.operations for x in each.operands)

    def as_expression(x: Expression | Value) -> Expression:
        return x if isinstance(x, Expression) else program.constant(np.asarray(x))

    def write(op: Operation, operands: list[Expression | Value]) -> Expression | list[Expression]:
        for form in op.forms:
            if form.dtype != np.float32 and np.dtype(form.dtype).kind not in "iub":
                raise unwritable(f"numbers of the type {form.dtype}", "C")
        rule = RULES.get(op.name) or partial(_elementwise, TEMPLATES[op.name])
        result = rule(program, op, *map(as_expression, operands))
        results = result if isinstance(result, list) else [result]
        results = [
            program.store(x) if uses[id(tensor)] > 1 or len(x.text) > LONGEST else x
            for x, tensor in zip(results, op.results, strict=True)
        ]
        return results if isinstance(result, list) else results[0]

    return {name: as_expression(x) for name, x in graph.run(inputs, write).items()}


def _elementwise(template: str, c: Program, op: Operation, *operands: Expression) -> Expression:
    shape = op.forms[-1].shape
    return combine(template, *(x if x.shape == shape else c.store(x) for x in operands))


def _divide(c: Program, op: Operation, x: Expression, y: Expression) -> Expression:
    return _elementwise("({} / {})" if _is_float(op, 0) else "truncf({} / {})", c, op, x, y)


def _convert(c: Program, op: Operation, x: Expression) -> Expression:
    if op.forms[-1].dtype == bool:
        return combine("(float) ({} != 0.0f)", x)
    return combine("truncf({})", x) if _is_float(op, 0) and not _is_float(op, -1) else x


def _is_float(op: Operation, place: int) -> bool:
    return op.forms[place].dtype == np.float32


def _power(c: Program, x: Expression, exponent: int) -> Expression:
    if not 1 <= exponent <= 4:
        return combine(f"powf({{}}, {exponent}.0f)", x)
    return combine(f"({' * '.join(['{}'] * exponent)})", *[c.store(x)] * exponent)


def _expand(x: Expression, axes: Axes) -> Expression:
    return x.rearranged(lambda cells: np.expand_dims(cells, tuple(axes)))


def _transpose(x: Expression, order: Axes) -> Expression:
    return x.rearranged(lambda cells: cells.transpose(order))


def _along(axis: int, start: int, stop: int | None) -> list[slice]:
    return [slice(None)] * axis + [slice(start, stop)]


def _broadcast(c: Program, op: Operation, x: Expression) -> Expression:
    shape = op.forms[-1].shape
    new = [axis for axis in range(len(shape)) if axis not in op["broadcast_dimensions"]]
    return _expand(c.store(x) if math.prod(shape) > math.prod(x.shape) else x, new).broadcast(shape)


def _reshape(c: Program, op: Operation, x: Expression) -> Expression:
    order = op["dimensions"]
    return c.reshape(_transpose(x, order) if order else x, op.forms[-1].shape)


def _slice(c: Program, op: Operation, x: Expression) -> Expression:
    strides = op["strides"] or [1] * len(x.shape)
    return x[list(map(slice, op["start_indices"], op["limit_indices"], strides))]


def _split(x: Expression, axis: int, sizes: Sequence[int]) -> list[Expression]:
    ends = itertools.accumulate(sizes, initial=0)
    return [x[_along(axis, start, stop)] for start, stop in itertools.pairwise(ends)]


def _unstack(c: Program, op: Operation, x: Expression) -> list[Expression]:
    parts = _split(x, op["axis"], [1] * len(op.results))
    return [c.reshape(part, op.forms[-1].shape) for part in parts]


def _concatenate(c: Program, op: Operation, parts: Sequence[Expression], axis: int) -> Expression:
    whole = array(op.forms[-1].shape)
    for place, part in zip(_split(whole, axis, [x.shape[axis] for x in parts]), parts, strict=True):
        c.assign(place, part)
    return whole


def _tile(c: Program, op: Operation, x: Expression) -> Expression:
    shape = tuple(itertools.chain(*zip(op["reps"], x.shape, strict=True)))
    return c.reshape(_expand(x, range(0, len(shape), 2)).broadcast(shape), op.forms[-1].shape)


def _pad(c: Program, x: Expression, fill: Expression, padding: Sequence[Axes]) -> Expression:
    """Add elements before and after each axis. A negative count takes some away."""

    def inside(sign: int) -> list[slice]:
        return [slice(max(sign * x[0], 0), min(-sign * x[1], 0) or None) for x in padding]

    if not np.any(padding):
        return x
    shape = tuple(size + ends[0] + ends[1] for size, ends in zip(x.shape, padding, strict=True))
    padded = c.assign(array(shape), fill)
    c.assign(padded[inside(1)], x[inside(-1)])
    return padded


def _reduce(kind: str, c: Program, x: Expression, axes: Axes) -> Expression:
    total = array(tuple(size for axis, size in enumerate(x.shape) if axis not in axes))
    c.assign(total, c.constant(STARTS[kind]))
    spread = _expand(total, axes)
    c.add(f"{{}} = {TEMPLATES[kind]};", spread, spread, x)
    return total


def _argmax(c: Program, op: Operation, x: Expression) -> Expression:
    """Find the greatest value, and then the first place that holds it."""
    (axis,), x = op["axes"], c.store(x)
    greatest = _expand(_reduce("max", c, x, [axis]), [axis])
    places = c.constant(np.arange(x.shape[axis]).reshape(-1, *[1] * (len(x.shape) - axis - 1)))
    return _reduce("min", c, combine("({} < {} ? INFINITY : {})", x, greatest, places), [axis])


def _accumulate(c: Program, op: Operation, x: Expression) -> Expression:
    sums, axis = c.copy(x), op["axis"]
    ordered = sums.rearranged(partial(np.flip, axis=axis)) if op["reverse"] else sums
    c.add("{} += {};", ordered[_along(axis, 1, None)], ordered[_along(axis, 0, -1)])
    return sums


def _multiply(
    c: Program, left: Expression, right: Expression, summed: Sequence[Axes], batched: Sequence[Axes]
) -> Expression:
    """Loop over the batch, the left's own axes, the summed ones, and innermost the right's own."""
    ours, theirs = (
        [axis for axis in range(len(x.shape)) if axis not in (*summed[n], *batched[n])]
        for n, x in enumerate((left, right))
    )
    a, b, d, end = itertools.accumulate(map(len, (batched[0], ours, summed[0], theirs)))
    left = _expand(_transpose(c.store(left), [*batched[0], *ours, *summed[0]]), range(d, end))
    right = _expand(_transpose(c.store(right), [*batched[1], *summed[1], *theirs]), range(a, b))
    return _reduce("add", c, combine("{} * {}", left, right), range(b, d))


def _windows(x: Expression, sizes: Axes, strides: Axes, dilations: Axes) -> Expression:
    """Turn the last axes into the place of each window, followed by the places within it."""
    spans = [(size - 1) * step + 1 for size, step in zip(sizes, dilations, strict=True)]
    axes = tuple(range(first := len(x.shape) - len(sizes), len(x.shape)))
    windows = x.rearranged(lambda cells: sliding_window_view(cells, spans, axes))
    return windows[[slice(None, None, step) for step in (*[1] * first, *strides, *dilations)]]


def _pool(kind: str, c: Program, op: Operation, x: Expression) -> Expression:
    rank, x = len(x.shape), c.store(_pad(c, x, c.constant(STARTS[kind]), op["padding"]))
    windows = _windows(x, op["window_dimensions"], op["window_strides"], [1] * rank)
    return _reduce(kind, c, windows, range(rank, 2 * rank))


def _convolve(c: Program, op: Operation, x: Expression, kernel: Expression) -> Expression:
    (of_x, of_kernel, of_result), groups = op["dimension_numbers"], op["feature_group_count"]
    x = c.store(_pad(c, _transpose(x, of_x), c.constant(0), [(0, 0), (0, 0), *op["padding"]]))
    kernel, rank = _transpose(kernel, of_kernel), len(x.shape) - 2
    x = c.reshape(x, (x.shape[0], groups, -1, *x.shape[2:]))
    kernel = c.reshape(kernel, (groups, -1, *kernel.shape[1:]))
    # [batch, group, channel, *places, *window] by [group, filter, channel, *window]
    x = _windows(x, kernel.shape[3:], op["window_strides"], op["rhs_dilation"])
    summed = (2, *range(3 + rank, 3 + 2 * rank)), range(2, 3 + rank)
    result = _transpose(
        _multiply(c, x, kernel, summed, [[1], [0]]), [1, 0, -1, *range(2, 2 + rank)]
    )
    result = c.reshape(result, (result.shape[0], -1, *result.shape[3:]))
    return _transpose(result, np.argsort(of_result).tolist())


# What a reduction begins with.
STARTS = {"add": 0, "max": -np.inf, "min": np.inf, "or": 0, "and": 1}
# Each rule is given the program, the operation and its operands.
RULES: dict[str, Callable[..., Expression | list[Expression]]] = {
    "div": _divide,
    "convert_element_type": _convert,
    "select_n": lambda c, op, flag, otherwise, chosen: _elementwise(
        "({} != 0.0f ? {} : {})", c, op, flag, chosen, otherwise
    ),
    "round": lambda c, op, x: combine("rintf({})" if op["rounding_method"] else "roundf({})", x),
    "square": lambda c, op, x: _power(c, x, 2),
    "integer_pow": lambda c, op, x: _power(c, x, op["y"]),
    "broadcast_in_dim": _broadcast,
    "reshape": _reshape,
    "squeeze": lambda c, op, x: c.reshape(x, op.forms[-1].shape),
    "transpose": lambda c, op, x: _transpose(x, op["permutation"]),
    "slice": _slice,
    "split": lambda c, op, x: _split(x, op["axis"], op["sizes"]),
    "unstack": _unstack,
    "concatenate": lambda c, op, *xs: _concatenate(c, op, xs, op["dimension"]),
    "stack": lambda c, op, *xs: _concatenate(
        c, op, [_expand(x, [op["axis"]]) for x in xs], op["axis"]
    ),
    "tile": _tile,
    "pad": lambda c, op, x, fill: _pad(c, x, fill, op["padding_config"]),
    "reduce_sum": lambda c, op, x: _reduce("add", c, x, op["axes"]),
    **{
        f"reduce_{kind}": lambda c, op, x, kind=kind: _reduce(kind, c, x, op["axes"])
        for kind in ("max", "min", "or", "and")
    },
    "argmax": _argmax,
    "cumsum": _accumulate,
    "dot_general": lambda c, op, x, y: _multiply(c, x, y, *op["dimension_numbers"]),
    "conv_general_dilated": _convolve,
    "reduce_window_max": partial(_pool, "max"),
    "reduce_window_sum": partial(_pool, "add"),
}
