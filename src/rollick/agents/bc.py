"""Behaviour cloning: teaching a policy to take the actions that were logged."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from rollick.core import Batch
from rollick.maths.counting import Clock, Count
from rollick.maths.distributions import Categorical
from rollick.maths.mixed import Mixed
from rollick.networks.heads import Network
from rollick.networks.optimiser import Optimiser, Trainable
from rollick.networks.values import Greedy, branches_of
from rollick.schedules import Linear

CLONING_BATCH, CLONING_RATE = 256, 2e-3


def cloning_loss(network: Network, batch: Batch) -> Array:
    """Cross-entropy for a choice, with values standing as logits; squared error otherwise."""
    features, actor, mask = network.torso(batch.observation), network.head, batch.observation.mask
    if isinstance(actor, Greedy):
        values = actor.head(features)
        options: Any = Categorical.of(values, branches_of(actor.head) or values.shape[-1:], mask)
    else:
        options = actor.distribution(features, mask)
    if isinstance(options, Categorical):
        return -jnp.mean(batch.weight * options.log_probability(batch.action))
    if isinstance(options, Mixed):
        indices, numbers = jnp.split(batch.action, [options.choices], -1)
        error = ((options.numbers.mode() - numbers) ** 2).sum(-1)
        return jnp.mean(batch.weight * (error - options.choice.log_probability(indices)))
    return jnp.mean(batch.weight * ((options.mode() - batch.action) ** 2).sum(-1))


def clone(
    network: Network, sample: Callable[[Clock, Array], Batch], updates: int, key: Array
) -> tuple[Network, Array]:
    """The network after this many updates on sampled batches, and its last loss."""

    def update(trainable: Trainable[Network], number: Array) -> tuple[Trainable[Network], Array]:
        clock = Clock.at()._replace(steps=Count.of(0).plus(number))
        batch = sample(clock, jax.random.fold_in(key, number))
        return trainable.minimise(lambda x: (cloning_loss(x, batch), None), clock)[:2]

    optimiser = Optimiser(Linear(CLONING_RATE, 0, updates), max_grad_norm=1.0)
    trainable, losses = jax.lax.scan(update, optimiser.start(network), jnp.arange(updates))
    return trainable.model, losses[-1]
