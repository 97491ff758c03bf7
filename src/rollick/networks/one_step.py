"""These networks model one decision: the reward for an action, and how often a log took it.

Each is an ensemble, whose members' weights are stacked along a first axis.
"""

import dataclasses
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from rollick.core import Actions, Choices, Continuous, MixedActions
from rollick.maths.distributions import Categorical, bell, pick
from rollick.maths.moments import Moments
from rollick.networks.heads import Features
from rollick.networks.layers import MLP, Architecture

BINS = 32  # over the range of a continuous number


def count_parts(actions: Actions) -> tuple[tuple[int, ...], int]:
    """Return the sizes of an action's choices, which come first, and the count of its numbers."""
    parts = actions.parts if isinstance(actions, MixedActions) else (actions,)
    sizes = tuple(size for x in parts if isinstance(x, Choices) for size in x.sizes)
    return sizes, sum(x.size for x in parts if isinstance(x, Continuous))


def _create_members(count: int, inputs: int, outputs: int, layers: Architecture, key: Array) -> MLP:
    create = jax.vmap(lambda key: MLP.create(inputs, outputs, layers, key, output_gain=0.1))
    return create(jax.random.split(key, count))


def _apply_members(members: MLP, inputs: Array) -> Array:
    flat = inputs.reshape(-1, inputs.shape[-1])
    outputs = jax.vmap(lambda member: member(flat))(members)
    return outputs.reshape(len(outputs), *inputs.shape[:-1], -1)


class RewardModels(eqx.Module):
    """Each member predicts the reward, standardised by `moments`.

    A choice is read as an amount too, and adds an output of its own to one that all share. So
    options that are in order, such as prices, learn from each other, and codes can still differ.
    """

    members: MLP
    sizes: tuple[int, ...] = eqx.field(static=True)
    moments: Moments | None = None  # which only a policy's copy has, since they are not learned

    @staticmethod
    def create(
        count: int, inputs: int, actions: Actions, architecture: Architecture, key: Array
    ) -> "RewardModels":
        sizes, inputs = count_parts(actions)[0], inputs + actions.columns
        return RewardModels(
            _create_members(count, inputs, 1 + sum(sizes), architecture, key), sizes
        )

    def __call__(self, features: Features, action: Array) -> Float[Array, "member *batch"]:
        indices, numbers = jnp.split(action.astype(jnp.float32), [len(self.sizes)], -1)
        sizes = np.array(self.sizes, np.float32)
        # These are about as large as standardised features are.
        amounts = 2 * jnp.concatenate([(2 * indices + 1) / sizes - 1, numbers], -1)
        outputs = _apply_members(self.members, jnp.concatenate([features, amounts], -1))
        shared, *choices = jnp.split(outputs, np.cumsum((1, *self.sizes))[:-1], -1)
        own = (pick(x, indices[..., k : k + 1].astype(int)) for k, x in enumerate(choices))
        return sum(own, shared[..., 0])

    def value(self, features: Features, action: Array) -> Float[Array, "*batch"]:
        assert self.moments
        return self.moments.mean + jnp.sqrt(self.moments.variance) * self(features, action).mean(0)


class Propensities(NamedTuple):
    """These are the chances of each column of an action. A number's options are its bins."""

    log_probabilities: Float[Array, "*batch column option"]
    sizes: tuple[int, ...]  # of the choices

    def of(self, action: Array) -> Float[Array, "*batch column"]:
        """Return the log-probability of each column of an action."""
        indices, numbers = jnp.split(action, [len(self.sizes)], -1)
        bins = ((numbers + 1) * BINS / 2).clip(0, BINS - 1)
        options = jnp.concatenate([indices, bins], -1).astype(int)
        return pick(self.log_probabilities, options[..., None])

    def floor(self, share: float) -> Float[Array, " column"]:
        """Return the log-probability that is this share of an even chance, for each column."""
        numbers = self.log_probabilities.shape[-2] - len(self.sizes)
        return jnp.log(max(share, 1e-30) / np.array([*self.sizes, *[BINS] * numbers], np.float32))

    def supports(self, action: Array, share: float) -> Bool[Array, "*batch"]:
        return (self.of(action) >= self.floor(share)).all(-1)

    def draw(self, count: int, share: float, key: Array) -> Float[Array, "count *batch _"]:
        """Draw actions evenly from those that have at least this share of an even chance."""
        allowed = jnp.cumsum(self.log_probabilities >= self.floor(share)[:, None], -1)
        place = jax.random.uniform(key, (count, *allowed.shape[:-1])) * allowed[..., -1]
        options = (allowed <= place[..., None]).sum(-1)
        is_choice = np.arange(options.shape[-1]) < len(self.sizes)
        return jnp.where(is_choice, options, (options + place % 1) * 2 / BINS - 1)


class BehaviourModels(eqx.Module):
    """Each member predicts the logged action.

    Its logits are a bell, which is quick to learn where options are in order, plus one for each.
    """

    members: MLP
    sizes: tuple[int, ...] = eqx.field(static=True)
    numbers: int = eqx.field(static=True)

    @staticmethod
    def create(
        count: int, inputs: int, actions: Actions, architecture: Architecture, key: Array
    ) -> "BehaviourModels":
        sizes, numbers = count_parts(actions)
        outputs = sum(sizes) + numbers * BINS + 2 * actions.columns
        layers = dataclasses.replace(architecture, hidden=architecture.hidden[:1])
        return BehaviourModels(_create_members(count, inputs, outputs, layers, key), sizes, numbers)

    def __call__(self, features: Features, mask: Array | None) -> Propensities:
        """Return each member's chances, along a first axis."""
        counts = (*self.sizes, *[BINS] * self.numbers)
        outputs = _apply_members(self.members, features)
        parts = jnp.split(outputs, np.cumsum([count + 2 for count in counts])[:-1], -1)
        logits = jnp.concatenate(
            [bell(x[..., :2], x.shape[-1] - 2) + x[..., 2:] for x in parts], -1
        )
        if mask is not None:
            bins = jnp.ones((*mask.shape[:-1], self.numbers * BINS), bool)
            mask = jnp.concatenate([mask[..., : sum(self.sizes)], bins], -1)
            mask = jnp.broadcast_to(mask, logits.shape)
        return Propensities(Categorical.of(logits, counts, mask).log_probabilities, self.sizes)

    def pooled(self, features: Features, mask: Array | None) -> Propensities:
        """Return the mean of the members' chances."""
        each = self(features, mask).log_probabilities
        return Propensities(jax.nn.logsumexp(each, 0) - np.log(len(each)), self.sizes)
