"""This module writes a policy in ONNX's plain operators, with a batch of any size.

jax2onnx is not used: with a batch axis of unknown size it wrote broken reshapes and joins for a
categorical actor and for teams, and importing it changes jax.numpy for the whole process.
"""

import itertools
import json
from collections.abc import Callable, Sequence
from functools import partial
from string import ascii_lowercase
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import ArrayLike, DTypeLike
from onnx import GraphProto, ModelProto, ValueInfoProto, helper, numpy_helper

from rollick.policy.export.function import PolicyFunction, Status, forms_of
from rollick.policy.graph import Arrays, Operation, trace

OPSET = 17
# JAX's primitives that are one operator with the same operands.
ALIKE = "Abs Add And Ceil Cos Div Erf Exp Floor Log Max Min Mul Neg Not Or Pow Sign Sin Sqrt Sub"
SAME = {operator.lower(): operator for operator in ALIKE.split()} | {"tanh": "Tanh"}
SAME |= {"eq": "Equal", "lt": "Less", "le": "LessOrEqual", "gt": "Greater", "ge": "GreaterOrEqual"}
SAME |= {"logistic": "Sigmoid"}
Value = str | np.ndarray  # the name of a tensor, or an array that is known already


def kind_of(dtype: DTypeLike) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class Writer:
    def __init__(self, first_input: str) -> None:
        self.graph = GraphProto(name="policy")
        self.batch = self.op("Shape", first_input, end=1)

    def op(self, kind: str, *operands: ArrayLike, **attributes: Any) -> str:
        name, inputs = f"{kind}_{len(self.graph.node)}", [self.name(x) for x in operands]
        self.graph.node.append(helper.make_node(kind, inputs, [name], **attributes))
        return name

    def name(self, value: ArrayLike) -> str:
        if isinstance(value, str):
            return value
        name = f"constant_{len(self.graph.initializer)}"
        array = np.array(value, np.int64 if isinstance(value, list | tuple) else None)
        self.graph.initializer.append(numpy_helper.from_array(array, name))
        return name

    def cast(self, value: Value, dtype: DTypeLike) -> str:
        return self.op("Cast", value, to=kind_of(dtype))

    def reshape(self, value: Value, shape: Sequence[object]) -> str:
        """Only the batch's size is unknown, so it is the one axis that is left to follow."""
        return self.op("Reshape", value, [x if isinstance(x, int) else -1 for x in shape])

    def write(self, operation: Operation, operands: list[Value]) -> str | list[str]:
        if operation.name in SAME:
            return self.op(SAME[operation.name], *operands)
        return RULES[operation.name](self, operation, *operands)


def _broadcast(b: Writer, op: Operation, x: Value) -> str:
    shape = op["shape"]
    own = dict(zip(op["broadcast_dimensions"], op.forms[0].shape, strict=True))
    sizes = ([size] if isinstance(size, int) else b.batch for size in shape)
    spread = b.reshape(x, [own.get(axis, 1) for axis in range(len(shape))])
    is_enough = all(own.get(axis, 1) == size for axis, size in enumerate(shape))
    return spread if is_enough else b.op("Expand", spread, b.op("Concat", *sizes, axis=0))


def _reshape(b: Writer, op: Operation, x: Value) -> str:
    order = op["dimensions"]
    return b.reshape(b.op("Transpose", x, perm=order) if order else x, op.forms[-1].shape)


def _slice(b: Writer, op: Operation, x: Value) -> str:
    ends = [end if isinstance(end, int) else 2**62 for end in op["limit_indices"]]
    strides = op["strides"] or [1] * len(ends)
    return b.op("Slice", x, op["start_indices"], ends, [*range(len(ends))], strides)


def _split(b: Writer, op: Operation, x: Value) -> list[str]:
    spans = itertools.pairwise([0, *np.cumsum(op["sizes"]).tolist()])
    return [b.op("Slice", x, [start], [end], [op["axis"]]) for start, end in spans]


def _select(b: Writer, op: Operation, condition: Value, otherwise: Value, chosen: Value) -> str:
    # Runtimes lack Where for flags and the rarer types.
    if (dtype := op.forms[-1].dtype) in (np.float32, np.int32):
        return b.op("Where", condition, chosen, otherwise)
    wide = np.int64 if np.dtype(dtype).kind in "iub" else np.float32
    return b.cast(b.op("Where", condition, b.cast(chosen, wide), b.cast(otherwise, wide)), dtype)


def _reduce(kind: str, b: Writer, op: Operation, x: Value) -> str:
    axes = op["axes"]
    if op.forms[0].dtype == bool:
        return b.cast(b.op(kind, b.cast(x, np.int32), axes=axes, keepdims=0), bool)
    if kind == "ReduceSum":
        return b.op(kind, x, axes, keepdims=0)
    return b.op(kind, x, axes=axes, keepdims=0)


def _multiply(b: Writer, op: Operation, left: Value, right: Value) -> str:
    (summed, batched), ranks = op["dimension_numbers"], [form.ndim for form in op.forms]
    if summed == ((ranks[0] - 1,), (0,)) and not batched[0] and ranks[1] == 2:
        return b.op("MatMul", left, right)
    ours, theirs = list(ascii_lowercase[: ranks[0]]), list(ascii_lowercase[13:][: ranks[1]])
    for mine, other in (*zip(*summed, strict=True), *zip(*batched, strict=True)):
        theirs[other] = ours[mine]
    shared = {*ours} & {*theirs}
    kept = [ours[axis] for axis in batched[0]] + [x for x in ours + theirs if x not in shared]
    equation = f"{''.join(ours)},{''.join(theirs)}->{''.join(kept)}"
    return b.op("Einsum", left, right, equation=equation)


def _convolve(b: Writer, op: Operation, x: Value, kernel: Value) -> str:
    of_x, of_kernel, of_result = op["dimension_numbers"]
    result = b.op(
        "Conv",
        b.op("Transpose", x, perm=of_x),
        b.op("Transpose", kernel, perm=of_kernel),
        strides=op["window_strides"],
        pads=np.transpose(op["padding"]).ravel().tolist(),
        dilations=op["rhs_dilation"],
        group=op["feature_group_count"],
    )
    return b.op("Transpose", result, perm=np.argsort(of_result).tolist())


def _pool(kind: str, b: Writer, op: Operation, x: Value) -> str:
    window, strides = op["window_dimensions"], op["window_strides"]
    first = next(n for n, pair in enumerate(zip(window, strides, strict=True)) if pair != (1, 1))
    pads = np.transpose(op["padding"][first:]).ravel().tolist()
    options = {"kernel_shape": window[first:], "strides": strides[first:], "pads": pads}
    x = b.reshape(x, [None, 1, *op.forms[0].shape[first:]])
    if kind == "MaxPool":
        return b.reshape(b.op(kind, x, **options), op.forms[-1].shape)
    mean = b.op(kind, x, count_include_pad=1, **options)
    return b.reshape(b.op("Mul", mean, np.float32(np.prod(window))), op.forms[-1].shape)


ONE = np.float32(1)
# Each rule is given the writer, the operation and its operands.
RULES: dict[str, Callable[..., str | list[str]]] = {
    "broadcast_in_dim": _broadcast,
    "reshape": _reshape,
    "squeeze": lambda b, op, x: b.reshape(x, op.forms[-1].shape),
    "slice": _slice,
    "split": _split,
    "select_n": _select,
    "dot_general": _multiply,
    "conv_general_dilated": _convolve,
    "reduce_window_max": partial(_pool, "MaxPool"),
    "reduce_window_sum": partial(_pool, "AveragePool"),
    "reduce_sum": partial(_reduce, "ReduceSum"),
    **dict.fromkeys(("reduce_max", "reduce_or"), partial(_reduce, "ReduceMax")),
    **dict.fromkeys(("reduce_min", "reduce_and"), partial(_reduce, "ReduceMin")),
    "argmax": lambda b, op, x: b.cast(b.op("ArgMax", x, axis=op["axes"][0], keepdims=0), np.int32),
    "concatenate": lambda b, op, *xs: b.op(
        "Concat", *(x for x in xs if isinstance(x, str) or np.size(x)), axis=op["dimension"]
    ),
    "stack": lambda b, op, *xs: b.op(
        "Concat", *(b.op("Unsqueeze", x, [op["axis"]]) for x in xs), axis=op["axis"]
    ),
    "unstack": lambda b, op, x: [
        b.op("Gather", x, np.int64(n), axis=op["axis"]) for n in range(len(op.forms) - 1)
    ],
    "pad": lambda b, op, x, fill: b.op(
        "Pad", x, np.transpose(op["padding_config"])[:2].ravel().tolist(), fill
    ),
    "tile": lambda b, op, x: b.op("Tile", x, op["reps"]),
    "transpose": lambda b, op, x: b.op("Transpose", x, perm=op["permutation"]),
    "convert_element_type": lambda b, op, x: b.cast(x, op.forms[-1].dtype),
    "cumsum": lambda b, op, x: b.op("CumSum", x, np.int64(op["axis"]), reverse=int(op["reverse"])),
    "integer_pow": lambda b, op, x: b.op("Pow", x, np.array(op["y"], op.forms[0].dtype)),
    "round": lambda b, op, x: b.op("Round", x),
    "square": lambda b, op, x: b.op("Mul", x, x),
    "rem": lambda b, op, x, y: b.op("Mod", x, y, fmod=1),
    "ne": lambda b, op, x, y: b.op("Not", b.op("Equal", x, y)),
    "rsqrt": lambda b, op, x: b.op("Reciprocal", b.op("Sqrt", x)),
    "expm1": lambda b, op, x: b.op("Sub", b.op("Exp", x), ONE),
    "log1p": lambda b, op, x: b.op("Log", b.op("Add", x, ONE)),
    "erfc": lambda b, op, x: b.op("Sub", ONE, b.op("Erf", x)),
    "is_finite": lambda b, op, x: b.op("Less", b.op("Abs", x), np.array(np.inf, op.forms[0].dtype)),
}


def _mark_failure(function: PolicyFunction, given: Arrays) -> Arrays:
    """Where there is no action, give what cannot be taken for one, and keep the state.

    An output for the status would break the programs that ask for all the outputs and unpack them.
    """
    outputs, status = function(given)
    is_ok = status == Status.OK.value
    for name in function.actions:
        mark = _mark_for(outputs[name].dtype, function)
        outputs[name] = jnp.where(is_ok, outputs[name].astype(mark.dtype), mark)
    if "state" in given:
        outputs["next_state"] = jnp.where(is_ok, outputs["next_state"], given["state"])
    return outputs


def _mark_for(dtype: np.dtype, function: PolicyFunction) -> np.ndarray:
    """Return NaN, or the type's far end. If that is a legal action, a wider type is used."""
    if dtype.kind == "f":
        return np.array(np.nan, dtype)
    if dtype.kind != "b":
        mark = np.iinfo(dtype).min or np.iinfo(dtype).max
        if not any(mark in np.ravel(x.bounds) for x in function.action_leaves if x.dtype == dtype):
            return np.array(mark, dtype)
    return np.array(np.iinfo(np.int32).min, np.int32)


def write_model(function: PolicyFunction) -> ModelProto:
    """Map the policy over a batch, as a model whose whole numbers have 64 bits like Gymnasium's."""
    inputs = forms_of(function.inputs, *jax.export.symbolic_shape("batch"))
    traced = trace(jax.vmap(partial(_mark_failure, function)), inputs)
    traced.check_operations(SAME | RULES, "ONNX")
    writer = Writer(next(iter(inputs)))

    def declare(name: str, form: jax.ShapeDtypeStruct) -> ValueInfoProto:
        dtype = np.int64 if form.dtype == np.int32 else form.dtype
        return helper.make_tensor_value_info(name, kind_of(dtype), ["batch", *form.shape[1:]])

    operands = {name: writer.cast(name, form.dtype) for name, form in inputs.items()}
    results, graph = traced.run(operands, writer.write), writer.graph
    graph.input.extend(declare(name, form) for name, form in inputs.items())
    for name, result in results.items():
        graph.output.append(declare(name, traced.forms[name]))
        kind = graph.output[-1].type.tensor_type.elem_type
        graph.node.append(helper.make_node("Cast", [writer.name(result)], [name], to=kind))
    opsets = [helper.make_opsetid("", OPSET)]
    model = helper.make_model_gen_version(graph, opset_imports=opsets, producer_name="rollick")
    model.metadata_props.add(key="rollick", value=json.dumps(function.about))
    return model
