"""Holds the run's state as a few flat arrays, and compiles functions that change it in place.

Between small steps the cost is not arithmetic but handling: flattening a deep tree, and making a
Python object for every array that comes back. So the state stays flat with its small parts packed,
and a compiled function takes only the arrays that it reads and returns only those that it changes,
in the very buffers that it was given.
"""

import itertools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from rollick import runtime
from rollick.loop.drivers import arithmetic, one_kernel
from rollick.loop.state import RunState
from rollick.maths.packing import Packing
from rollick.maths.trees import firmly_typed

# Packed arrays are copied at every call, so only those with up to this many entries are.
SMALL = 512

Change = Callable[..., tuple[RunState, PyTree]]
Program = Callable[..., PyTree]  # a function of arrays, compiled or ready to be


def is_debugging() -> bool:
    return jax.config.values["jax_disable_jit"]


@dataclass(frozen=True)
class InPlace:
    """This compiled function replaces a state's `changed` arrays, and only reads the `read`."""

    owner: "PackedState"
    compiled: Program
    changed: list[int]
    read: list[int]

    def __call__(self, *args: PyTree) -> PyTree:
        arrays, answers = self.owner.arrays, list[tuple[list[Array], PyTree]]()
        arguments = [arrays[i] for i in self.changed], [arrays[i] for i in self.read], *args
        try:
            # Python raises for Ctrl-C as soon as a call returns. An assignment would come too late
            # for that, and lose the only copy of what was donated.
            answers.extend(itertools.starmap(self.compiled, [arguments]))
        finally:
            for new, _ in answers:
                for index, array in zip(self.changed, new, strict=True):
                    arrays[index] = array
        return answers[0][1]


class PackedState:
    # The agent's arrays stay apart, since acting reads a few of them and changes none.
    is_agent_apart = True

    def __init__(self, state: RunState) -> None:
        self._hold(state)

    def reshape(self, state: RunState) -> None:
        """Hold a state whose arrays have other shapes. Its functions must then be made again."""
        self.arrays: list[PyTree] = []  # of JAX or of NumPy
        self._hold(state)

    def pack_agent_too(self) -> None:
        """Pack the agent's small arrays as well, for a run in which every call learns."""
        self.is_agent_apart = False
        self.reshape(self.state)

    def _hold(self, state: RunState) -> None:
        apart = set(map(id, jax.tree.leaves(state.agent) if self.is_agent_apart else ()))
        self.packing = Packing.of(state, lambda leaf: leaf.size <= SMALL and id(leaf) not in apart)
        self.state = state

    @property
    def state(self) -> RunState:
        """Return the state, whose large arrays are good only until a call changes them."""
        words, *rest = self._local()
        return self.packing.unpack([np.array(words), *rest])

    @state.setter
    def state(self, state: RunState) -> None:
        self.arrays = self._place(self.packing.pack(state, np))

    @property
    def arithmetic(self) -> str:
        return arithmetic.describe()

    def why_inexact(self, saved_under: str) -> str | None:
        """Return why sums may round otherwise than in a run that never stopped, or None."""
        return arithmetic.why_inexact(saved_under, self.arithmetic)

    def _local(self) -> list[Array]:
        return self.arrays

    def _place(self, arrays: list[Array]) -> list[Array]:
        return [jax.device_put(arrays[0], may_alias=False), *arrays[1:]]

    def _jit(self, function: Program, **options: Any) -> jax.stages.Wrapped:
        return jax.jit(function, **options)

    def _compile_main(
        self, function: Program, examples: tuple[PyTree, ...], **options: Any
    ) -> Program:
        """Compile the main function. With a core to spare, that starts now on another thread."""
        jitted = self._jit(function, **options)
        if runtime.threads() == 1:
            return jitted
        compiling = ThreadPoolExecutor(1).submit(jitted.lower(*examples).compile)

        def call(*args: PyTree) -> PyTree:
            compiling.result()
            return jitted(*args)

        return call

    def in_place(
        self, function: Change, *examples: PyTree, tiny: bool = False, main: bool = False
    ) -> Program:
        """From `function(state, *args) -> (state, result)`, make `call(*args) -> result`.

        The `main` one is where a run spends its time.
        """
        if is_debugging():
            return self._call_directly(function)
        return self.compile(function, examples, tiny, main)

    def compile(
        self,
        function: Change,
        examples: tuple[PyTree, ...],
        tiny: bool,
        main: bool = False,
        urgent: bool = False,
    ) -> InPlace:
        """An `urgent` function is made one kernel if it can be, so that it waits for no thread."""
        changed: list[int] = []

        @jax.jit
        def apply(arrays: list[Array], *args: PyTree) -> tuple[list[Array], PyTree]:
            state, result = function(self.packing.unpack(arrays), *args)
            new = self.packing.pack(state)
            changed[:] = [index for index, array in enumerate(new) if array is not arrays[index]]
            return firmly_typed([new[index] for index in changed]), result

        jaxpr = apply.trace(self.arrays, *examples).jaxpr.jaxpr
        used = {id(var) for equation in jaxpr.eqns for var in equation.invars}
        used |= set(map(id, jaxpr.outvars))
        read = [
            i for i in range(len(self.arrays)) if id(jaxpr.invars[i]) in used and i not in changed
        ]
        forms = [jax.ShapeDtypeStruct(array.shape, array.dtype) for array in self.arrays]
        is_one_kernel = urgent and not runtime.is_accelerated() and one_kernel.fits(jaxpr)

        def trimmed(
            given: list[Array], lent: list[Array], *args: PyTree
        ) -> tuple[list[Array], PyTree]:
            known = dict(zip(changed + read, given + lent, strict=True))
            # What stands in for an unread array is dropped when compiling.
            arrays = [known[i] if i in known else jnp.zeros_like(x) for i, x in enumerate(forms)]
            return apply(arrays, *args)

        def as_one_kernel(*args: PyTree) -> tuple[list[Array], PyTree]:
            return one_kernel.mark(jax.jit(trimmed)(*args))

        program = as_one_kernel if is_one_kernel else trimmed
        options = {"donate_argnums": 0, "compiler_options": runtime.compiler_options(tiny)}
        given = ([self.arrays[i] for i in indices] for indices in (changed, read))
        compiled = (
            self._compile_main(program, (*given, *examples), **options)
            if main
            else self._jit(program, **options)
        )
        return InPlace(self, compiled, changed, read)

    def _call_directly(self, function: Change) -> Program:
        def call(*args: PyTree) -> PyTree:
            state, result = function(*jax.tree.map(jnp.asarray, (self.state, *args)))
            self._hold(state)
            return result

        return call
