"""Compiling a very small function as one kernel, which runs on the thread that calls it.

On a CPU, XLA makes a kernel of each operation, and hands any list of more than eight to its pool of
threads. That takes longer than choosing one action does, and must wait if the pool is learning.
XLA compiles its own small loops as one kernel, and does the same for any call that is so marked.
"""

import math
from collections.abc import Iterator

import jax
from jax.experimental.xla_metadata import set_xla_metadata
from jax.extend.core import Jaxpr, JaxprEqn, jaxprs_in_params
from jaxtyping import PyTree

MARKS = {"inlineable": "false", "xla_cpu_small_call": "true"}
# Such a kernel can call no library and no other thread, so it cannot scatter, sort or convolve.
# Operations that are not known to be safe are left out too.
PLAIN = frozenset(
    """
    abs add and argmax argmin bitcast_convert_type broadcast_in_dim clamp concatenate cond
    convert_element_type copy cos div dot_general dynamic_slice dynamic_update_slice
    eq erf erf_inv exp expm1 floor gather ge gt integer_pow iota is_finite le log log1p logistic
    lt max min mul ne neg not or pad pow random_bits random_fold_in random_seed random_split
    random_unwrap random_wrap reduce_and reduce_max reduce_min reduce_or reduce_sum rem
    round rsqrt select_n shift_left shift_right_logical sign sin slice split sqrt square squeeze
    stack sub tanh unstack xor
    """.split()  # noqa: SIM905
)
# These are calls and views, which compute nothing themselves.
OF_ANY_SIZE = "custom_jvp_call", "jit", "reshape", "stop_gradient", "transpose"
MOST_ENTRIES = 2048  # of an array. XLA may give a larger one to a library, or to several threads.


def fits(jaxpr: Jaxpr) -> bool:
    return all(map(_is_plain, _list_equations(jaxpr)))


def mark(results: PyTree) -> PyTree:
    """Mark the call of a jitted function that gave these results."""
    (first, *others), structure = jax.tree.flatten(results)
    return jax.tree.unflatten(structure, [set_xla_metadata(first, **MARKS), *others])


def _list_equations(jaxpr: Jaxpr) -> Iterator[JaxprEqn]:
    for equation in jaxpr.eqns:
        yield equation
        for inner in jaxprs_in_params(equation.params):
            yield from _list_equations(inner)


def _is_plain(equation: JaxprEqn) -> bool:
    name = equation.primitive.name
    shapes = [getattr(each.aval, "shape", ()) for each in (*equation.invars, *equation.outvars)]
    if name == "dot_general":
        # Only the product of a matrix and a vector needs no library.
        return sum(size > 1 for size in shapes[-1]) <= 1 and math.prod(shapes[-1]) <= MOST_ENTRIES
    return name in OF_ANY_SIZE or (
        name in PLAIN and all(math.prod(x) <= MOST_ENTRIES for x in shapes)
    )
