"""Holds the run's state as flat arrays, and compiles functions that change it in place.

Between small steps the cost is not arithmetic but handling: flattening a deep tree, and making a
Python object for every array that comes back. So the state stays flat, and a compiled function
returns only the arrays that it changes, in the very buffers that it was given.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from rollick.training.loop import RunState


def firmly_typed(tree: Any) -> Any:
    """A weakly typed leaf, such as a Python number, would make every function compile twice."""
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf)), tree)


class Store:
    def __init__(self, state: RunState) -> None:
        self.state = state

    @property
    def state(self) -> RunState:
        """Its arrays are good only until the next call that changes them."""
        return self.structure.unflatten(self.arrays)

    @state.setter
    def state(self, state: RunState) -> None:
        self.arrays, self.structure = jax.tree.flatten(state)

    def in_place(
        self, function: Callable[..., tuple[RunState, Any]], *examples: Any
    ) -> Callable[..., Any]:
        """From `function(state, *args) -> (state, result)`, make `call(*args) -> result`."""
        if jax.config.jax_disable_jit:
            return self._directly(function)
        changed: list[int] = []

        @jax.jit
        def traced(arrays: list[Any], *args: Any) -> tuple[list[Any], Any]:
            state, result = function(self.structure.unflatten(arrays), *args)
            new = self.structure.flatten_up_to(state)
            changed[:] = [index for index, array in enumerate(new) if array is not arrays[index]]
            return firmly_typed([new[index] for index in changed]), result

        traced.eval_shape(self.arrays, *examples)
        kept = [index for index in range(len(self.arrays)) if index not in changed]

        def split(given: list[Any], lent: list[Any], *args: Any) -> tuple[list[Any], Any]:
            by_index = dict(zip(changed + kept, given + lent, strict=True))
            return traced([by_index[index] for index in sorted(by_index)], *args)

        compiled = jax.jit(split, donate_argnums=0)

        def call(*args: Any) -> Any:
            arrays = self.arrays
            new, result = compiled([arrays[i] for i in changed], [arrays[i] for i in kept], *args)
            for index, array in zip(changed, new, strict=True):
                arrays[index] = array
            return result

        return call

    def _directly(self, function: Callable[..., tuple[RunState, Any]]) -> Callable[..., Any]:
        def call(*args: Any) -> Any:
            self.state, result = function(self.state, *jax.tree.map(jnp.asarray, args))
            return result

        return call
