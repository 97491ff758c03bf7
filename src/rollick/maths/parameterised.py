"""Maths for an action that is a choice with parameters: its scores, then every parameter."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from rollick.maths.distributions import Categorical, Gaussian


def ownership(sizes: tuple[int, ...]) -> np.ndarray:
    """Return a matrix [choice, parameter] that is 1 where the parameter is that choice's."""
    return np.repeat(np.eye(len(sizes), dtype=np.float32), sizes, axis=1)


@jax.custom_vjp
def inverting(outputs: Array) -> Array:
    """Pass the outputs through, under a gradient that keeps them in [-1, 1].

    Hausknecht and Stone 2016, equation 11. A gradient shrinks as it nears the bound that it points
    to, and turns round beyond it. Unlike tanh, it is never lost on the way back from a bound.
    """
    return outputs


def _inverted(outputs: Array, gradient: Array) -> tuple[Array]:
    # The gradient is a loss's, so where it is negative the output is about to rise.
    return (gradient * jnp.where(gradient < 0, 1 - outputs, outputs + 1) / 2,)


inverting.defvjp(lambda outputs: (outputs, outputs), _inverted)


def zeroing(outputs: Array) -> Array:
    """Zero the gradient beyond a bound, which leaves no way back (the same paper, equation 10)."""
    return jnp.where(jnp.abs(outputs) < 1, outputs, jax.lax.stop_gradient(outputs))


def demote(
    scores: Float[Array, "*batch choice"], mask: Bool[Array, "*batch choice"] | None
) -> Float[Array, "*batch choice"]:
    """Put each illegal choice's score just under all the others."""
    if mask is None:
        return scores
    lowest = jax.lax.stop_gradient(jnp.minimum(scores.min(-1, keepdims=True), -1))
    return jnp.where(mask, scores, 1.01 * lowest)


def joined(choice: Array, choices: int, parameters: Array) -> Array:
    """Build the action for a choice [..., 1], whose scores are one-hot."""
    return jnp.concatenate([jax.nn.one_hot(choice[..., 0], choices), parameters], -1)


class Hybrid(NamedTuple):
    """This is a categorical choice, with a Gaussian over its parameters (Fan et al. 2019)."""

    choice: Categorical
    parameters: Gaussian
    owners: np.ndarray  # from `ownership`

    def mode(self) -> Array:
        return joined(self.choice.mode(), len(self.owners), self.parameters.mode())

    def sample(self, key: Array) -> Array:
        keys = jax.random.split(key)
        return joined(
            self.choice.sample(keys[0]), len(self.owners), self.parameters.sample(keys[1])
        )

    def log_probability(self, action: Array) -> Float[Array, "*batch 2"]:
        """Return the log-probability of the choice and of its own parameters alone."""
        scores, parameters = jnp.split(action, [len(self.owners)], -1)
        each = self.parameters.log_densities(parameters)
        chosen = self.choice.log_probability(scores.argmax(-1, keepdims=True))
        return jnp.stack([chosen, (scores @ self.owners * each).sum(-1)], -1)

    def entropy(self) -> Array:
        """A parameter's entropy counts as often as it is used, and does not favour its choice."""
        used = (
            jax.lax.stop_gradient(jnp.exp(self.choice.log_probabilities[..., 0, :])) @ self.owners
        )
        return self.choice.entropy() + (used * self.parameters.entropies()).sum(-1)
