"""Many small arrays as one array of 32-bit words, exactly and reversibly.

Each array that enters or leaves compiled code costs several microseconds whatever its size, which
is more than a small network's whole forward pass.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import ModuleType

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PyTree

from rollick.core import Array

WORD, BOOL = np.dtype(np.uint32), np.dtype(bool)


def is_packable(array: Array) -> bool:
    return array.dtype in (np.float32, np.int32, np.uint32, np.bool_)


@dataclass(frozen=True)
class Packing:
    """A packing turns trees like its example into a list: the words, then each array left out."""

    structure: jax.tree_util.PyTreeDef
    # For each leaf, its shape and type if it is packed.
    packed: tuple[tuple[tuple[int, ...], np.dtype] | None, ...]

    @staticmethod
    def of(example: PyTree, wanted: Callable[[Array], bool] = lambda _: True) -> "Packing":
        leaves, structure = jax.tree.flatten(example)
        forms = ((x.shape, x.dtype) if is_packable(x) and wanted(x) else None for x in leaves)
        return Packing(structure, tuple(forms))

    def pack(self, tree: PyTree, xp: ModuleType = jnp) -> list[Array]:
        """Pack a tree with `xp`, which is NumPy or jax.numpy."""
        words, rest = self.pieces(tree, xp)
        return [xp.concatenate(words, dtype=WORD), *rest]

    def pieces(self, tree: PyTree, xp: ModuleType = jnp) -> tuple[list[Array], list[Array]]:
        """Return the words of each packed leaf, and the other leaves."""
        words, rest = [], []
        for leaf, form in zip(jax.tree.leaves(tree), self.packed, strict=True):
            if form is None:
                rest.append(leaf)
            else:
                flat = xp.asarray(leaf, form[1]).ravel()
                words.append(flat if form[1] == BOOL else flat.view(WORD))
        return words, rest

    def unpack(self, arrays: Sequence[Array]) -> PyTree:
        """Rebuild the tree, keeping any axes that were put in front of every array."""
        words, rest, start, leaves = arrays[0], iter(arrays[1:]), 0, []
        for form in self.packed:
            if form is None:
                leaves.append(next(rest))
                continue
            shape, dtype = form
            flat = words[..., start : (start := start + math.prod(shape))]
            flat = flat != 0 if dtype == BOOL else flat.view(dtype)
            leaves.append(flat.reshape((*words.shape[:-1], *shape)))
        return self.structure.unflatten(leaves)
