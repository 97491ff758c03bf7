"""A traced JAX function as an ONNX graph of plain operators, with a batch of any size.

jax2onnx is not used: with a batch axis of unknown size it wrote broken reshapes and joins for a
categorical actor and for teams, and importing it changes jax.numpy for the whole process.
"""

import string
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend import core
from onnx import GraphProto, helper, numpy_helper

from rollick.errors import Refused

OPSET = 17
# JAX's primitives that are one operator with the same operands.
ALIKE = "Abs Add And Ceil Cos Div Erf Exp Floor Log Max Min Mul Neg Not Or Pow Sign Sin Sqrt Sub"
SAME = {operator.lower(): operator for operator in ALIKE.split()} | {"tanh": "Tanh"}
SAME |= {"eq": "Equal", "lt": "Less", "le": "LessOrEqual", "gt": "Greater", "ge": "GreaterOrEqual"}
SAME |= {"logistic": "Sigmoid", "stop_gradient": "Identity", "copy": "Identity"}


def kind_of(dtype: Any) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class Builder:
    """A value is the name of a tensor, or an array if it is known already."""

    def __init__(self, first_input: str) -> None:
        self.graph = GraphProto(name="policy")
        self.batch = self.op("Shape", first_input, end=1)

    def op(self, kind: str, *operands: Any, **attributes: Any) -> str:
        name, inputs = f"{kind}_{len(self.graph.node)}", [self.named(x) for x in operands]
        self.graph.node.append(helper.make_node(kind, inputs, [name], **attributes))
        return name

    def named(self, value: Any) -> str:
        if isinstance(value, str):
            return value
        name = f"constant_{len(self.graph.initializer)}"
        array = np.array(value, np.int64 if isinstance(value, list | tuple) else None)
        self.graph.initializer.append(numpy_helper.from_array(array, name))
        return name

    def cast(self, value: Any, dtype: Any) -> str:
        return self.op("Cast", value, to=kind_of(dtype))

    def reshaped(self, value: Any, shape: Sequence[Any]) -> str:
        """Only the batch's size is unknown, so it is the one axis that is left to follow."""
        return self.op("Reshape", value, [x if isinstance(x, int) else -1 for x in shape])

    def run(self, jaxpr: Any, constants: Sequence[Any], operands: Sequence[Any]) -> list[Any]:
        values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*constants, *operands], strict=True))

        def read(var: Any) -> Any:
            dtype = var.aval.dtype
            return np.asarray(var.val, dtype) if isinstance(var, core.Literal) else values[var]

        needed, equations = {x for x in jaxpr.outvars if isinstance(x, core.Var)}, list[Any]()
        for equation in reversed(jaxpr.eqns):
            if needed.intersection(equation.outvars):
                needed |= {x for x in equation.invars if isinstance(x, core.Var)}
                equations.append(equation)
        for equation in reversed(equations):
            results = self.equation(equation, [read(var) for var in equation.invars])
            values |= zip(equation.outvars, results, strict=True)
        return [read(var) for var in jaxpr.outvars]

    def equation(self, equation: Any, operands: list[Any]) -> list[Any]:
        primitive, given = equation.primitive, equation.params
        if primitive.name in ("jit", "custom_jvp_call", "custom_vjp_call"):
            inner = given.get("jaxpr") or given["call_jaxpr"]
            return self.run(inner.jaxpr, inner.consts, operands)
        sizes = [size for var in equation.outvars for size in var.aval.shape]
        if not primitive.multiple_results and any(isinstance(x, int) and not x for x in sizes):
            # ONNX reads a size of 0 as "unchanged". Only a join uses such an array, and skips it.
            shape = [x if isinstance(x, int) else 1 for x in sizes]
            results: Any = np.zeros(shape, equation.outvars[0].aval.dtype)
        elif not any(isinstance(x, str) for x in operands) and all(
            isinstance(x, int) for x in sizes
        ):
            results = primitive.bind(*operands, **given)
        elif primitive.name in SAME:
            results = self.op(SAME[primitive.name], *operands)
        elif rule := RULES.get(primitive.name):
            forms = [var.aval for var in (*equation.invars, equation.outvars[0])]
            results = rule(self, forms, *operands, **given)
        else:
            raise Refused(
                f"The policy's network uses JAX's {primitive.name}, which rollick cannot write as "
                "ONNX. Build it from dense, convolution, pooling and normalisation layers."
            )
        return results if primitive.multiple_results else [results]


# Each rule is given the builder, the forms of the operands and then of the result, and the rest.


def _broadcast(
    b: Builder, forms: Any, x: Any, *, shape: Any, broadcast_dimensions: Any, **_: Any
) -> str:
    own = dict(zip(broadcast_dimensions, forms[0].shape, strict=True))
    sizes = ([size] if isinstance(size, int) else b.batch for size in shape)
    spread = b.reshaped(x, [own.get(axis, 1) for axis in range(len(shape))])
    is_enough = all(own.get(axis, 1) == size for axis, size in enumerate(shape))
    return spread if is_enough else b.op("Expand", spread, b.op("Concat", *sizes, axis=0))


def _reshape(b: Builder, forms: Any, x: Any, *, dimensions: Any, **_: Any) -> str:
    return b.reshaped(b.op("Transpose", x, perm=dimensions) if dimensions else x, forms[-1].shape)


def _slice(
    b: Builder, forms: Any, x: Any, *, start_indices: Any, limit_indices: Any, strides: Any
) -> str:
    ends = [end if isinstance(end, int) else 2**62 for end in limit_indices]
    return b.op("Slice", x, start_indices, ends, [*range(len(ends))], strides or [1] * len(ends))


def _split(b: Builder, forms: Any, x: Any, *, sizes: Any, axis: int) -> list[str]:
    ends = np.cumsum(sizes).tolist()
    return [
        b.op("Slice", x, [start], [end], [axis])
        for start, end in zip([0, *ends], ends, strict=False)
    ]


def _select(b: Builder, forms: Any, condition: Any, otherwise: Any, chosen: Any) -> str:
    # Runtimes lack Where for flags and small integers.
    if (dtype := forms[-1].dtype).itemsize >= 4:
        return b.op("Where", condition, chosen, otherwise)
    return b.cast(
        b.op("Where", condition, b.cast(chosen, np.int32), b.cast(otherwise, np.int32)), dtype
    )


def _reduction(kind: str) -> Callable[..., str]:
    def rule(b: Builder, forms: Any, x: Any, *, axes: Any, **_: Any) -> str:
        if forms[0].dtype == bool:
            return b.cast(b.op(kind, b.cast(x, np.int32), axes=axes, keepdims=0), bool)
        if kind == "ReduceSum":
            return b.op(kind, x, axes, keepdims=0)
        return b.op(kind, x, axes=axes, keepdims=0)

    return rule


def _product(
    b: Builder, forms: Any, left: Any, right: Any, *, dimension_numbers: Any, **_: Any
) -> str:
    (summed, batched), ranks = dimension_numbers, [form.ndim for form in forms]
    if summed == ((ranks[0] - 1,), (0,)) and not batched[0] and ranks[1] == 2:
        return b.op("MatMul", left, right)
    ours, theirs = (
        list(string.ascii_lowercase[at:][:rank]) for at, rank in zip((0, 13), ranks, strict=False)
    )
    for mine, other in (*zip(*summed, strict=True), *zip(*batched, strict=True)):
        theirs[other] = ours[mine]
    shared = {*ours} & {*theirs}
    kept = [ours[axis] for axis in batched[0]] + [x for x in ours + theirs if x not in shared]
    return b.op(
        "Einsum", left, right, equation=f"{''.join(ours)},{''.join(theirs)}->{''.join(kept)}"
    )


def _convolution(b: Builder, forms: Any, x: Any, kernel: Any, **given: Any) -> str:
    if set(given["lhs_dilation"]) != {1}:
        raise Refused(
            "The policy's network has a transposed convolution, which rollick cannot export."
        )
    of_x, of_kernel, of_result = given["dimension_numbers"]
    result = b.op(
        "Conv",
        b.op("Transpose", x, perm=of_x),
        b.op("Transpose", kernel, perm=of_kernel),
        strides=given["window_strides"],
        pads=np.transpose(given["padding"]).ravel().tolist(),
        dilations=given["rhs_dilation"],
        group=given["feature_group_count"],
    )
    return b.op("Transpose", result, perm=np.argsort(of_result).tolist())


def _pooling(kind: str) -> Callable[..., str]:
    def rule(b: Builder, forms: Any, x: Any, **given: Any) -> str:
        window, strides = given["window_dimensions"], given["window_strides"]
        first = next(
            axis for axis, pair in enumerate(zip(window, strides, strict=True)) if pair != (1, 1)
        )
        pads = np.transpose(given["padding"][first:]).ravel().tolist()
        options = {"kernel_shape": window[first:], "strides": strides[first:], "pads": pads}
        x = b.reshaped(x, [None, 1, *forms[0].shape[first:]])
        if kind == "MaxPool":
            return b.reshaped(b.op(kind, x, **options), forms[-1].shape)
        mean = b.op(kind, x, count_include_pad=1, **options)
        return b.reshaped(b.op("Mul", mean, np.float32(np.prod(window))), forms[-1].shape)

    return rule


def _as_reshape(b: Builder, forms: Any, x: Any, **_: Any) -> str:
    return b.reshaped(x, forms[-1].shape)


ONE = np.float32(1)
RULES: dict[str, Callable[..., Any]] = {
    "broadcast_in_dim": _broadcast,
    "reshape": _reshape,
    "squeeze": _as_reshape,
    "slice": _slice,
    "split": _split,
    "select_n": _select,
    "dot_general": _product,
    "conv_general_dilated": _convolution,
    "reduce_window_max": _pooling("MaxPool"),
    "reduce_window_sum": _pooling("AveragePool"),
    "reduce_sum": _reduction("ReduceSum"),
    **dict.fromkeys(("reduce_max", "reduce_or"), _reduction("ReduceMax")),
    **dict.fromkeys(("reduce_min", "reduce_and"), _reduction("ReduceMin")),
    "argmax": lambda b, forms, x, axes, **_: b.cast(
        b.op("ArgMax", x, axis=axes[0], keepdims=0), np.int32
    ),
    "concatenate": lambda b, forms, *xs, dimension: b.op(
        "Concat", *(x for x in xs if isinstance(x, str) or np.size(x)), axis=dimension
    ),
    "stack": lambda b, forms, *xs, axis: b.op(
        "Concat", *(b.op("Unsqueeze", x, [axis]) for x in xs), axis=axis
    ),
    "unstack": lambda b, forms, x, axis: [
        b.op("Gather", x, np.int64(n), axis=axis) for n in range(forms[0].shape[axis])
    ],
    "pad": lambda b, forms, x, fill, padding_config: b.op(
        "Pad", x, np.transpose(padding_config)[:2].ravel().tolist(), fill
    ),
    "tile": lambda b, forms, x, reps: b.op("Tile", x, reps),
    "transpose": lambda b, forms, x, permutation: b.op("Transpose", x, perm=permutation),
    "convert_element_type": lambda b, forms, x, **_: b.cast(x, forms[-1].dtype),
    "cumsum": lambda b, forms, x, axis, reverse: b.op(
        "CumSum", x, np.int64(axis), reverse=int(reverse)
    ),
    "integer_pow": lambda b, forms, x, y: b.op("Pow", x, np.array(y, forms[0].dtype)),
    "round": lambda b, forms, x, **_: b.op("Round", x),
    "square": lambda b, forms, x: b.op("Mul", x, x),
    "rem": lambda b, forms, x, y: b.op("Mod", x, y, fmod=1),
    "ne": lambda b, forms, x, y: b.op("Not", b.op("Equal", x, y)),
    "rsqrt": lambda b, forms, x, **_: b.op("Reciprocal", b.op("Sqrt", x)),
    "expm1": lambda b, forms, x, **_: b.op("Sub", b.op("Exp", x), ONE),
    "log1p": lambda b, forms, x, **_: b.op("Log", b.op("Add", x, ONE)),
    "erfc": lambda b, forms, x: b.op("Sub", ONE, b.op("Erf", x)),
    "is_finite": lambda b, forms, x: b.op("Less", b.op("Abs", x), np.float32(np.inf)),
}


def converted(function: Callable[..., dict[str, Any]], examples: dict[str, np.ndarray]) -> Any:
    """The model that maps `function`, from and to dicts by name, over a batch.

    Its whole numbers have 64 bits, as Gymnasium's do.
    """
    (batch,) = jax.export.symbolic_shape("batch")
    inputs = {k: jax.ShapeDtypeStruct((batch, *x.shape), x.dtype) for k, x in examples.items()}
    traced, outputs = jax.make_jaxpr(jax.vmap(function), return_shape=True)(inputs)
    builder = Builder(next(iter(inputs)))

    def declared(name: str, form: Any) -> Any:
        dtype = np.int64 if form.dtype == np.int32 else form.dtype
        return helper.make_tensor_value_info(name, kind_of(dtype), ["batch", *form.shape[1:]])

    # JAX flattens a dict in the order of its keys.
    operands = [builder.cast(name, inputs[name].dtype) for name in sorted(inputs)]
    results, graph = builder.run(traced.jaxpr, traced.consts, operands), builder.graph
    graph.input.extend(declared(name, form) for name, form in inputs.items())
    for name, result in zip(sorted(outputs), results, strict=True):
        graph.output.append(declared(name, outputs[name]))
        kind = graph.output[-1].type.tensor_type.elem_type
        graph.node.append(helper.make_node("Cast", [builder.named(result)], [name], to=kind))
    opsets = [helper.make_opsetid("", OPSET)]
    return helper.make_model_gen_version(graph, opset_imports=opsets, producer_name="rollick")
