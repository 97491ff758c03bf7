"""One generation of neuro-evolution (Khadka and Tumer 2018, algorithms 1 and 3).

A population is one network whose every array has a first axis for its members.
"""

from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from rollick.maths.keys import normal

ELITE, SELECTED, DISCARDED = range(3)
TOURNAMENT = 3

Model = TypeVar("Model")


class Generation(NamedTuple):
    population: PyTree
    fates: Array  # [member] of the one before
    protected: Array  # [member] holds an unchanged copy of an elite


def member(population: Model, index: Array | int | slice) -> Model:
    return jax.tree.map(lambda x: x[index], population)


def with_member(population: Model, index: Array | int | slice, network: Model) -> Model:
    return jax.tree.map(lambda x, new: x.at[index].set(new), population, network)


def tournaments(size: int, count: int, key: Array) -> Array:
    """Return the rank that wins each tournament, where 0 is the fittest."""
    return jax.random.randint(key, (count, TOURNAMENT), 0, size).min(-1)


def decide_fates(ranking: Array, elites: int, winning_ranks: Array) -> Array:
    """Return each member's fate. `ranking` lists the members from the fittest down."""
    fates = jnp.full(len(ranking), DISCARDED).at[ranking[winning_ranks]].set(SELECTED)
    return fates.at[ranking[:elites]].set(ELITE)


def cross(network: Model, other: Model, key: Array) -> Model:
    """Give the network a random share of the other's units, each taken whole."""

    def cross_units(own: Array, theirs: Array, key: Array) -> Array:
        # The chance that one of a uniform number of swaps picks a unit, in this direction.
        units, draws = own.shape[-1], jax.random.uniform(key, (1 + own.shape[-1],))
        swaps = jnp.floor(draws[0] * own.ndim * units)
        return jnp.where(draws[1:] < 1 - (1 - 0.5 / units) ** swaps, theirs, own)

    return jax.tree.map(cross_units, network, other, _keys_like(network, key))


def mutation(weight: Array, kind: Array, draw: Array, strength: float) -> Array:
    """Mutate by `kind`, uniform in [0, 1): mostly a nudge, and one time in 20 a jump or a reset."""
    moved = weight + jnp.where(kind < 0.05, 100, 1) * strength * jnp.abs(weight) * draw
    return jnp.clip(jnp.where(kind >= 0.95, draw, moved), -1e6, 1e6)


def mutate(network: Model, share: Array | float, strength: float, key: Array) -> Model:
    """Change up to `share` of the entries of three matrices in four. Vectors are left alone."""

    def mutate_matrix(weight: Array, key: Array) -> Array:
        if weight.ndim < 2:
            return weight
        keys = jax.random.split(key, 3)
        wanted, amount = jax.random.uniform(keys[0], (2,))
        chosen, kind = jax.random.uniform(keys[1], (2, *weight.shape))
        changed = mutation(weight, kind, normal(keys[2], weight.shape), strength)
        return jnp.where((wanted < 0.75) & (chosen < amount * share), changed, weight)

    return jax.tree.map(mutate_matrix, network, _keys_like(network, key))


def breed(
    population: PyTree,
    ranking: Array,
    elites: int,
    crossover: float,
    mutations: tuple[float, float, float],
    key: Array,
) -> Generation:
    """Breed a generation. `mutations` is a member's chance, the share and the strength."""
    size, keys = len(ranking), jax.random.split(key, 6)
    winning_ranks = tournaments(size, size - elites, keys[0])
    fates = decide_fates(ranking, elites, winning_ranks)
    # The elites' copies go where the least is lost: discarded slots first, from the weakest.
    weakest_first = ranking[::-1]
    homes = weakest_first[jnp.argsort(-fates[weakest_first], stable=True)][:elites]
    protected = jnp.zeros(size, bool).at[homes].set(True)

    elite = ranking[jax.random.randint(keys[1], (size,), 0, elites)]
    winner = ranking[jax.random.choice(keys[2], winning_ranks, (size,))]
    swapped, crossing, mutating = jax.random.uniform(keys[3], (3, size))
    refilled, swapped = fates == DISCARDED, swapped < 0.5
    first = jnp.where(refilled, jnp.where(swapped, winner, elite), jnp.arange(size))
    second = jnp.where(refilled, jnp.where(swapped, elite, winner), first)
    second = jnp.where((fates == SELECTED) & (crossing < crossover), winner, second)
    first, second = (parent.at[homes].set(ranking[:elites]) for parent in (first, second))

    def child(first: Array, second: Array, mutates: Array, *keys: Array) -> PyTree:
        network = cross(member(population, first), member(population, second), keys[0])
        return mutate(network, mutates * mutations[1], mutations[2], keys[1])

    mutates = (mutating < mutations[0]) & ~protected
    own_keys = (jax.random.split(key, size) for key in keys[4:])
    return Generation(jax.vmap(child)(first, second, mutates, *own_keys), fates, protected)


def _keys_like(tree: Model, key: Array) -> Model:
    leaves, structure = jax.tree.flatten(tree)
    return jax.tree.unflatten(structure, list(jax.random.split(key, len(leaves))))
