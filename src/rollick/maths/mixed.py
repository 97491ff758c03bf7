"""Distributions over choices and numbers that apply at once. An action has the choices first."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from rollick.maths.distributions import Categorical, Gaussian, SquashedGaussian

# Of the most entropy that the legal options allow, the share that SAC aims to keep.
CHOICE_ENTROPY = 0.15


class Blend(NamedTuple):
    """A blend is an action with its choices left open, so that a critic can average over them."""

    chances: Float[Array, "*batch choice option"]
    numbers: Float[Array, "*batch number"]  # or [*batch, combination, number]

    @staticmethod
    def certain(action: Array, sizes: tuple[int, ...]) -> "Blend":
        indices = action[..., : len(sizes)].astype(jnp.int32)
        return Blend(jax.nn.one_hot(indices, max(sizes)), action[..., len(sizes) :])


def combinations(
    chances: Float[Array, "*batch choice option"], sizes: tuple[int, ...]
) -> Float[Array, "*batch combination"]:
    """Return the chance of each combination, with the last choice varying fastest."""
    joint, *rest = (chances[..., index, :size] for index, size in enumerate(sizes))
    for own in rest:
        joint = jax.lax.collapse(joint[..., :, None] * own[..., None, :], -2)
    return joint


class Mixed(NamedTuple):
    """With the choices' `sizes`, each combination of them has numbers of its own."""

    choice: Categorical
    numbers: Gaussian | SquashedGaussian
    sizes: tuple[int, ...] | None = None

    @property
    def choices(self) -> int:
        return self.choice.log_probabilities.shape[-2]

    @property
    def is_choice(self) -> np.ndarray:
        """Flag each column of an action that is a choice."""
        return np.arange(self.choices + self.numbers.mean.shape[-1]) < self.choices

    def numbers_with(self, indices: Array) -> Gaussian | SquashedGaussian:
        if self.sizes is None:
            return self.numbers
        chosen = combinations(jax.nn.one_hot(indices, max(self.sizes)), self.sizes)
        return jax.tree.map(lambda x: (chosen[..., None] * x).sum(-2), self.numbers)

    def mode(self) -> Array:
        indices = self.choice.mode()
        return jnp.concatenate([indices, self.numbers_with(indices).mode()], -1, jnp.float32)

    def sample(self, key: Array) -> Array:
        choice_key, numbers_key = jax.random.split(key)
        indices = self.choice.sample(choice_key)
        numbers = self.numbers_with(indices).sample(numbers_key)
        return jnp.concatenate([indices, numbers], -1, jnp.float32)

    def log_probability(self, action: Array) -> Float[Array, "*batch"]:
        assert isinstance(self.numbers, Gaussian)
        indices, numbers = action[..., : self.choices], action[..., self.choices :]
        of_choices = self.choice.log_probability(indices.astype(jnp.int32))
        return of_choices + self.numbers.log_probability(numbers)

    def entropy(self) -> Float[Array, "*batch"]:
        assert isinstance(self.numbers, Gaussian)
        return self.choice.entropy() + self.numbers.entropy()

    def from_draw(self, draw: Array) -> tuple[Blend, Float[Array, "*batch 2"]]:
        """Draw the numbers alone and leave the choices open, for SAC (Delalleau et al. 2019).

        Beside their log-probability is the choices' expected one, plus the entropy that is wanted
        of them. So that is to be 0 however few options a mask leaves.
        """
        assert isinstance(self.numbers, SquashedGaussian)
        draw, logs = draw[..., self.choices :], self.choice.log_probabilities
        draw = jnp.broadcast_to(draw[..., None, :], self.numbers.mean.shape) if self.sizes else draw
        numbers, of_numbers = self.numbers.from_draw(draw)
        if self.sizes:
            of_numbers = (combinations(jnp.exp(logs), self.sizes) * of_numbers).sum(-1)
        wanted = CHOICE_ENTROPY * jnp.log((logs > -5e8).sum(-1)).sum(-1)
        both = jnp.stack([of_numbers, wanted - self.choice.entropy()], -1)
        return Blend(jnp.exp(logs), numbers), both
