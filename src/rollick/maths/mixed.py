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
    """An action whose choices are left open, so that a critic can average over them exactly."""

    chances: Float[Array, "*batch choice option"]
    numbers: Float[Array, "*batch number"]

    @staticmethod
    def certain(action: Array, sizes: tuple[int, ...]) -> "Blend":
        indices = action[..., : len(sizes)].astype(jnp.int32)
        return Blend(jax.nn.one_hot(indices, max(sizes)), action[..., len(sizes) :])


class Mixed(NamedTuple):
    choice: Categorical
    numbers: Gaussian | SquashedGaussian

    @property
    def choices(self) -> int:
        return self.choice.log_probabilities.shape[-2]

    @property
    def is_choice(self) -> np.ndarray:
        """For each column of an action."""
        return np.arange(self.choices + self.numbers.mean.shape[-1]) < self.choices

    def mode(self) -> Array:
        return jnp.concatenate([self.choice.mode(), self.numbers.mode()], -1, jnp.float32)

    def sample(self, key: Array) -> Array:
        choice_key, numbers_key = jax.random.split(key)
        parts = self.choice.sample(choice_key), self.numbers.sample(numbers_key)
        return jnp.concatenate(parts, -1, jnp.float32)

    def log_probability(self, action: Array) -> Float[Array, "*batch"]:
        assert isinstance(self.numbers, Gaussian)
        indices, numbers = action[..., : self.choices], action[..., self.choices :]
        of_choices = self.choice.log_probability(indices.astype(jnp.int32))
        return of_choices + self.numbers.log_probability(numbers)

    def entropy(self) -> Float[Array, "*batch"]:
        assert isinstance(self.numbers, Gaussian)
        return self.choice.entropy() + self.numbers.entropy()

    def from_draw(self, draw: Array) -> tuple[Blend, Float[Array, "*batch 2"]]:
        """For SAC (Delalleau et al. 2019): only the numbers are drawn.

        Beside their log-probability is the choices' expected one, plus the entropy that is wanted
        of them. So that is to be 0 however few options a mask leaves.
        """
        assert isinstance(self.numbers, SquashedGaussian)
        numbers, of_numbers = self.numbers.from_draw(draw[..., self.choices :])
        logs = self.choice.log_probabilities
        wanted = CHOICE_ENTROPY * jnp.log((logs > -5e8).sum(-1)).sum(-1)
        both = jnp.stack([of_numbers, wanted - self.choice.entropy()], -1)
        return Blend(jnp.exp(logs), numbers), both
