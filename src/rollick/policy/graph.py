"""This module traces a JAX function to one flat list of operations, for ONNX, C and NumPy."""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from jax.core import ShapedArray
from jax.extend import core

from rollick.errors import Refused

Arrays = dict[str, jax.Array]


class Tensor:
    """A tensor stands for an array that depends on the inputs."""


Value = Tensor | jax.Array | np.ndarray  # an array is a constant


@dataclass(frozen=True, eq=False)
class Operation:
    primitive: core.Primitive
    params: dict[str, Any]  # JAX's own, for the primitive
    operands: Sequence[Value]
    results: Sequence[Tensor]
    forms: Sequence[ShapedArray]  # of the operands, and then of the results

    @property
    def name(self) -> str:
        return self.primitive.name

    def __getitem__(self, param: str) -> Any:
        return self.params[param]


@dataclass(frozen=True)
class Graph:
    """A graph has no calls, nothing twice and nothing unused."""

    inputs: dict[str, Tensor]
    operations: list[Operation]
    outputs: dict[str, Value]
    forms: dict[str, jax.ShapeDtypeStruct]  # of the outputs

    def run(
        self, inputs: Mapping[str, Any], apply: Callable[[Operation, list[Any]], Any]
    ) -> dict[str, Any]:
        """Give `apply` each operation with its operands, and return what the outputs come to.

        An operand is a constant, one of `inputs`, or an earlier result of `apply`.
        """
        values = {tensor: inputs[name] for name, tensor in self.inputs.items()}

        def read(value: Value) -> Any:
            return values[value] if isinstance(value, Tensor) else value

        for operation in self.operations:
            results = apply(operation, [read(x) for x in operation.operands])
            results = results if operation.primitive.multiple_results else [results]
            values.update(zip(operation.results, results, strict=True))
        return {name: read(value) for name, value in self.outputs.items()}

    def check_operations(self, known: Collection[str], language: str) -> None:
        for operation in self.operations:
            if operation.name not in known:
                raise unwritable(f"JAX's {operation.name}", language)
            if form := _unusual_form(operation):
                raise unwritable(form, language)


def unwritable(what: str, language: str) -> Refused:
    return Refused(
        f"The policy's network uses {what}, which rollick cannot write as {language}. Build it "
        "from dense, convolution, pooling and normalisation layers."
    )


def _unusual_form(operation: Operation) -> str | None:
    """Name a form of a known operation that no writer has."""
    name, params = operation.name, operation.params
    if {*params.get("lhs_dilation", ())} - {1}:
        return "a transposed convolution"
    if {*params.get("base_dilation", ()), *params.get("window_dilation", ())} - {1}:
        return "dilated pooling"
    if name == "pad" and any(inside for *_, inside in params["padding_config"]):
        return "padding between elements"
    if name == "select_n" and operation.forms[0].dtype != bool:
        return "a selection by index"
    if name.removeprefix("reduce_") in ("and", "or", "not") and operation.forms[0].dtype != bool:
        return f"a bitwise {name}"
    return None


def trace(
    function: Callable[[Arrays], Arrays],
    inputs: Mapping[str, jax.ShapeDtypeStruct],
    folds: bool = True,
) -> Graph:
    """If it `folds`, JAX computes each operation of constants alone, and must compile for that."""
    with jax.disable_jit(False):
        traced, forms = jax.make_jaxpr(function, return_shape=True)(dict(inputs))
    # JAX flattens a dict in the order of its keys.
    tensors, flattener = {name: Tensor() for name in sorted(inputs)}, _Flattener(folds)
    outputs = dict(zip(sorted(forms), flattener.inline(traced, [*tensors.values()]), strict=True))
    needed, operations = set(map(id, outputs.values())), []
    for operation in reversed(flattener.operations):
        if needed.intersection(map(id, operation.results)):
            needed.update(map(id, operation.operands))
            operations.append(operation)
    return Graph(tensors, operations[::-1], outputs, forms)


class _Flattener:
    def __init__(self, folds: bool) -> None:
        self.folds = folds
        self.operations: list[Operation] = []
        self.literals: dict[Hashable, np.ndarray] = {}
        # The operands are kept with the results, so that their ids are never used again.
        self.seen: dict[Hashable, tuple[Sequence[Value], Sequence[Value]]] = {}

    def inline(self, closed: core.ClosedJaxpr, operands: Sequence[Value]) -> list[Value]:
        jaxpr, given = closed.jaxpr, [*closed.consts, *operands]
        values = dict(zip([*jaxpr.constvars, *jaxpr.invars], given, strict=True))

        def read(x: core.Var | core.Literal) -> Value:
            if isinstance(x, core.Var):
                return values[x]
            array = np.asarray(x.val, _form(x).dtype)
            return self.literals.setdefault((array.dtype, array.shape, array.tobytes()), array)

        for equation in jaxpr.eqns:
            results = self.find(equation, [read(var) for var in equation.invars])
            values |= zip(equation.outvars, results, strict=True)
        return [read(var) for var in jaxpr.outvars]

    def find(self, equation: core.JaxprEqn, operands: list[Value]) -> Sequence[Value]:
        """Return an equation's results, which an earlier one may have given already."""
        primitive, params = equation.primitive, equation.params
        if primitive.name in ("jit", "custom_jvp_call", "custom_vjp_call"):
            return self.inline(params.get("jaxpr") or params["call_jaxpr"], operands)
        if primitive.name in ("stop_gradient", "copy"):
            return operands
        key = primitive, *params.items(), *map(id, operands)
        if key not in self.seen:
            self.seen[key] = operands, self.add(equation, operands)
        return self.seen[key][1]

    def add(self, equation: core.JaxprEqn, operands: list[Value]) -> Sequence[Value]:
        primitive, params = equation.primitive, equation.params
        forms = list(map(_form, (*equation.invars, *equation.outvars)))
        sizes = [size for form in forms[len(operands) :] for size in form.shape]
        if not primitive.multiple_results and any(isinstance(x, int) and not x for x in sizes):
            # ONNX reads a size of 0 as "unchanged". Only a join uses such an array, and skips it.
            return [np.zeros([x if isinstance(x, int) else 1 for x in sizes], forms[-1].dtype)]
        is_constant = not any(isinstance(x, Tensor) for x in operands)
        if self.folds and is_constant and all(isinstance(x, int) for x in sizes):
            results = primitive.bind(*operands, **params)
            return results if primitive.multiple_results else [results]
        tensors = [Tensor() for _ in equation.outvars]
        self.operations.append(Operation(primitive, params, operands, tensors, forms))
        return tensors


def _form(var: core.Var | core.Literal) -> ShapedArray:
    assert isinstance(var.aval, ShapedArray)
    return var.aval
