"""Operations on every array of a pytree."""

from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array

Tree = TypeVar("Tree")


def where_env(condition: Any, chosen: Tree, otherwise: Tree) -> Tree:
    """`where` along the first axis of every array in two like trees."""

    def select(chosen: Any, otherwise: Any) -> Array:
        return jnp.where(condition.reshape(-1, *[1] * (chosen.ndim - 1)), chosen, otherwise)

    return jax.tree.map(select, chosen, otherwise)


def named(tree: Any) -> dict[str, Any]:
    paths = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="."): leaf for path, leaf in paths}


def with_replaced(tree: Tree, part: Any, new: Any) -> Tree:
    """With the arrays of `new` wherever the very arrays of `part` were."""
    pairs = zip(jax.tree.leaves(part), jax.tree.leaves(new), strict=True)
    replacements = {id(old): array for old, array in pairs}
    return jax.tree.map(lambda leaf: replacements.get(id(leaf), leaf), tree)


def firmly_typed(tree: Any) -> Any:
    """A weakly typed leaf, such as a Python number, would make every function compile twice."""
    return jax.tree.map(lambda leaf: jnp.asarray(leaf, jnp.result_type(leaf)), tree)
