"""These networks read a list or a graph. No weight depends on its items' order or number."""

import dataclasses

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from rollick.core import Observation, Pointing, Spec
from rollick.networks.layers import MLP, Architecture, Dense, ItemFeatures

Items = Float[Array, "*batch item unit"]


class Messages(eqx.Module):
    """Messages go once along each edge, both ways (Battaglia et al. 2018, "graph networks")."""

    message: Dense
    update: Dense

    def __call__(self, nodes: Items, edges: Float[Array, "*batch edge column"]) -> Items:
        # One-hot, since products are quick anywhere and can be exported. Padding joins nothing.
        places = np.arange(nodes.shape[-2], dtype=np.float32)
        tails, heads = (edges[..., :1] * (x == places) for x in jnp.split(edges[..., -2:], 2, -1))
        seen = jnp.concatenate([tails @ nodes, heads @ nodes, edges[..., 1:-2]], -1)
        messages, heard = jnp.split(jax.nn.relu(self.message(seen)), 2, -1), [nodes]
        for ends, own in zip((heads, tails), messages, strict=True):
            degree = ends.sum(-2)[..., None]
            heard += (ends.swapaxes(-1, -2) @ own) / jnp.maximum(degree, 1), jnp.log1p(degree)
        return nodes + jax.nn.relu(self.update(jnp.concatenate(heard, -1)))


class ListEncoder(eqx.Module):
    """Every item meets the same two layers, then a pooling (Zaheer et al. 2017, "Deep Sets")."""

    first: Dense
    context: Dense | None  # shows each item the rest of the observation
    second: Dense
    rounds: tuple[Messages, ...]
    source: int = eqx.field(static=True)  # among the observation's lists

    @staticmethod
    def create(spec: Spec, source: int, architecture: Architecture, key: Array) -> "ListEncoder":
        size, count = architecture.item_size, architecture.message_rounds
        keys = iter(jax.random.split(key, 3 + 2 * count))

        def dense(inputs: int, outputs: int = size) -> Dense:
            return Dense.create(inputs, outputs, architecture.initialisation, next(keys))

        rounds = tuple(
            Messages(dense(2 * size + edges.width, 2 * size), dense(3 * size + 2))
            for edges in spec.lists[source + 1 : source + 2] * count
            if edges.is_edges
        )
        context = dense(spec.vector) if spec.vector else None
        return ListEncoder(dense(spec.lists[source].width), context, dense(size), rounds, source)

    @property
    def size(self) -> int:
        return 2 * self.second.bias.shape[-1] + 1

    def __call__(self, observation: Observation) -> ItemFeatures:
        """Give the mean, the maximum and the count. A sum would grow past all that training saw."""
        rows = observation.lists[self.source]
        present, items = rows[..., :1], self.first(rows[..., 1:])
        if self.context is not None and observation.vector is not None:
            items += self.context(observation.vector)[..., None, :]
        items = jax.nn.relu(self.second(jax.nn.relu(items)))
        for messages in self.rounds:
            items = messages(items, observation.lists[self.source + 1])
        # None is negative, so zeros leave the maximum alone.
        items, count = present * items, present.sum(-2)
        pooled = items.sum(-2) / jnp.maximum(count, 1), items.max(-2), jnp.log1p(count)
        return ItemFeatures(jnp.concatenate(pooled, -1), items)


class Pointer(eqx.Module):
    """A pointer stands for an MLP, but gives an item's outputs from its own features."""

    context: MLP
    from_item: Dense
    score: Dense
    others: MLP | None  # for the outputs before and after those
    choice: int = eqx.field(static=True)
    before: int = eqx.field(static=True)

    def __call__(self, features: ItemFeatures) -> Float[Array, "*batch output"]:
        hidden = self.from_item(features.items) + self.context(features)[..., None, :]
        scores = jax.lax.collapse(self.score(jax.nn.relu(hidden)), -2)
        if self.others is None:
            return scores
        others = self.others(features)
        return jnp.concatenate([others[..., : self.before], scores, others[..., self.before :]], -1)


def choice_network(
    inputs: int,
    widths: tuple[int, ...],
    pointing: Pointing | None,
    architecture: Architecture,
    key: Array,
    gain: float = 1.0,
    each: int = 1,
) -> MLP | Pointer:
    """Make a network with `each` outputs for all that `widths` counts, a choice at a time."""
    if pointing is None:
        return MLP.create(inputs, each * sum(widths), architecture, key, gain)
    keys, size = jax.random.split(key, 4), architecture.item_size
    others = each * (sum(widths) - pointing.rows)
    shallower = dataclasses.replace(architecture, hidden=architecture.hidden[:-1])
    return Pointer(
        MLP.create(inputs, size, shallower, keys[0]),
        Dense.create(size, size, architecture.initialisation, keys[1]),
        Dense.create(size, each, architecture.initialisation, keys[2], gain),
        MLP.create(inputs, others, architecture, keys[3], gain) if others else None,
        pointing.choice,
        each * sum(widths[: pointing.choice]),
    )


def stretched(sizes: tuple[int, ...], network: object, more: int) -> tuple[int, ...]:
    """Return the choices' sizes, where a pointer has given `more` outputs than in training."""
    if not (more and isinstance(network, Pointer)):
        return sizes
    return tuple(x + more if n == network.choice else x for n, x in enumerate(sizes))


def beside(features: Array | ItemFeatures, more: Array) -> Array | ItemFeatures:
    if isinstance(features, ItemFeatures):
        return features._replace(summary=jnp.concatenate([features.summary, more], -1))
    return jnp.concatenate([features, more], -1)
