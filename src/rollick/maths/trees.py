"""Operations on every array of a pytree."""

from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

Tree = TypeVar("Tree")


def where_env(condition: Array | np.ndarray, chosen: Tree, otherwise: Tree) -> Tree:
    """Select between two like trees, along the first axis of every array."""

    def select(chosen: Array | np.ndarray, otherwise: Array | np.ndarray) -> Array:
        return jnp.where(condition.reshape(-1, *[1] * (chosen.ndim - 1)), chosen, otherwise)

    return jax.tree.map(select, chosen, otherwise)


def named(tree: PyTree) -> dict[str, PyTree]:
    paths = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="."): leaf for path, leaf in paths}


def with_replaced(tree: Tree, part: PyTree, new: PyTree) -> Tree:
    """Put the arrays of `new` wherever the very arrays of `part` are in the tree."""
    pairs = zip(jax.tree.leaves(part), jax.tree.leaves(new), strict=True)
    replacements = {id(old): array for old, array in pairs}
    return jax.tree.map(lambda leaf: replacements.get(id(leaf), leaf), tree)


def firmly_typed(tree: Tree) -> Tree:
    """Give each leaf a strong type, since a weak one would make every function compile twice."""
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf)), tree)
