"""A packed state that every one of several devices holds."""

import contextlib
import functools
import operator
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, PyTree

from rollick.loop.drivers.arithmetic import SEPARATOR
from rollick.loop.drivers.devices import Devices
from rollick.loop.drivers.packed_state import Change, PackedState, Program
from rollick.loop.state import RunState


class ShardedState(PackedState):
    def __init__(self, state: RunState, devices: Devices) -> None:
        self.devices, self.calls = devices, list[Callable[[], PyTree]]()
        self.arrays, self.viewed = [], list[Array]()
        super().__init__(state)
        devices.dismiss = functools.partial(self._announce, 0)

    def _local(self) -> list[Array]:
        if any(map(operator.is_not, self.viewed, self.arrays)) or not self.viewed:
            self.viewed, self.views = [*self.arrays], [x.addressable_data(0) for x in self.arrays]
        return self.views

    def _place(self, arrays: list[Array]) -> list[Array]:
        """With several hosts, only the packed words may change once the run has started."""
        if not self.arrays:
            return [self.devices.replicate(array, agree=True) for array in arrays]
        kept = zip(arrays, self._local(), self.arrays, strict=True)
        return [x if new is old else self.devices.replicate(new) for new, old, x in kept]

    def in_place(
        self, function: Change, *examples: PyTree, tiny: bool = False, main: bool = False
    ) -> Program:
        mesh, number = self.devices.mesh.abstract_mesh, len(self.calls) + 1

        def on_the_mesh(*args: PyTree) -> PyTree:
            with jax.sharding.use_abstract_mesh(mesh):
                return function(*args)

        # A CPU device is one core.
        compiled = super().in_place(on_the_mesh, *examples, tiny=True)

        def agreed(*args: PyTree) -> PyTree:
            with older_partitioner():
                return compiled(*jax.tree.map(self.devices.agreed, args))

        def call(*args: PyTree) -> PyTree:
            self._announce(number)
            return agreed(*args)

        self.calls.append(functools.partial(agreed, *examples))
        return call

    def _jit(self, function: Program, **options: Any) -> jax.stages.Wrapped:
        return jax.jit(function, out_shardings=self.devices.everywhere, **options)

    def _announce(self, number: int) -> int:
        """Agree on which call comes next, or 0 for none, and on the packed words."""
        if self.devices.hosts > 1:
            told = self.devices.agreed(np.append(np.array(self.arrays[0]), np.uint32(number)))
            self.arrays[0], number = self.devices.replicate(told[:-1]), int(told[-1])
        return number

    def follow(self) -> None:
        """Make each call that the first host makes. This is for the other hosts."""
        while number := self._announce(0):
            self.calls[number - 1]()

    @property
    def arithmetic(self) -> str:
        return f"{super().arithmetic}{SEPARATOR}{self.devices.count} devices"


@contextlib.contextmanager
def older_partitioner() -> Iterator[None]:
    """Before JAX 0.12, the usual one cannot compile the multiplication in Philox's keys."""
    option = "jax_use_shardy_partitioner"
    if jax.__version_info__ >= (0, 12) or not jax.config.values[option]:
        yield
        return
    jax.config.update(option, False)
    try:
        yield
    finally:
        jax.config.update(option, True)
