"""Networks that predict what a step leads to, for learning from and for estimating by.

Their targets are the change in each observed number, the reward if the episode goes on, the reward
if it ends, and whether it ends.
"""

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

from rollick.networks.layers import MLP, Architecture, Dense

REWARD, TERMINAL_REWARD, TERMINATION = -3, -2, -1
RARE_LOGIT = -4  # where the logit of an event starts

Targets = Float[Array, "batch target"]


def prediction_losses(outputs: Targets, wanted: Targets, known: Targets) -> Float[Array, " target"]:
    """Return each target's loss. They are standardised amounts, and last an event."""
    errors = ((outputs - wanted) ** 2 * known)[:, :-1].mean(0)
    surprise = optax.sigmoid_binary_cross_entropy(outputs[:, -1] + RARE_LOGIT, wanted[:, -1])
    # The logarithm is a Gaussian's likelihood, so noisy targets do not drown exact ones.
    return jnp.append(0.1 * jnp.log(errors + 1e-3), (surprise * known[:, -1]).mean())


class Ensemble(eqx.Module):
    """Each member is a linear map, which carries on past the data, plus a network."""

    members: tuple[tuple[Dense, MLP], ...]

    @staticmethod
    def create(
        count: int, inputs: int, targets: int, architecture: Architecture, key: Array
    ) -> "Ensemble":
        linear = Dense(jnp.zeros((inputs, targets)), jnp.zeros(targets))
        keys = jax.random.split(key, count)
        return Ensemble(tuple((linear, MLP.create(inputs, targets, architecture, x)) for x in keys))

    def __call__(self, inputs: Float[Array, "batch input"]) -> Float[Array, "member batch target"]:
        return jnp.stack([linear(inputs) + mlp(inputs) for linear, mlp in self.members])
