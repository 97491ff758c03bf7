"""A learned model of what a step leads to.

Its targets are the change in each observed number, the reward if the episode goes on, the reward if
it ends, and whether it ends. All but the last are amounts. The models that estimate a policy from
a log have the same targets and the same loss.
"""

from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float

from rollick.maths.counting import Clock
from rollick.maths.moments import Moments
from rollick.networks.layers import MLP, Architecture, Dense
from rollick.networks.optimiser import Optimiser, Trainable

REWARD, TERMINAL_REWARD, TERMINATION = -3, -2, -1  # the places of those targets
RARE_LOGIT = -4  # where the logit of an event starts
EXACT = 1e-3  # a squared error that counts as none, as a share of the target's variance
MEMBERS = 3
FORGETTING = 0.04  # of the held-out error, at each step of training
DOUBT = 2  # members disagree if their variance is this many times the held-out error

Inputs = Float[Array, "batch input"]
Targets = Float[Array, "batch target"]


def prediction_losses(outputs: Targets, wanted: Targets, known: Array) -> Float[Array, " target"]:
    """Return each target's loss. The targets are standardised amounts, and last an event."""
    errors = ((outputs - wanted) ** 2 * known)[:, :-1].mean(0)
    surprise = optax.sigmoid_binary_cross_entropy(outputs[:, -1] + RARE_LOGIT, wanted[:, -1])
    # The logarithm is a Gaussian's likelihood, so noisy targets do not drown exact ones.
    return jnp.append(0.1 * jnp.log(errors + EXACT), (surprise * known[:, -1]).mean())


class Ensemble(eqx.Module):
    """Each member is a linear map, which carries on past the data, plus a network."""

    members: tuple[tuple[Dense, MLP], ...]
    # Terminations are rare, so in layers that were shared the amounts would drown them.
    termination: MLP

    @staticmethod
    def create(inputs: int, amounts: int, hidden: tuple[int, ...], key: Array) -> "Ensemble":
        linear = Dense(jnp.zeros((inputs, amounts)), jnp.zeros(amounts))
        layers = Architecture(hidden, "silu", "fan-in", layer_norm=False)
        last_key, *keys = jax.random.split(key, MEMBERS + 1)
        members = tuple((linear, MLP.create(inputs, amounts, layers, x)) for x in keys)
        return Ensemble(members, MLP.create(inputs, 1, layers, last_key))

    def __call__(self, inputs: Inputs) -> Float[Array, "member batch target"]:
        logit = self.termination(inputs)
        amounts = [linear(inputs) + mlp(inputs) for linear, mlp in self.members]
        return jnp.stack([jnp.hstack([each, logit]) for each in amounts])


class Examples(NamedTuple):
    inputs: Inputs
    targets: Targets
    known: Bool[Array, "batch target"]


class Prediction(NamedTuple):
    targets: Targets  # of which the last is a probability
    is_agreed: Bool[Array, " batch"]


class Dynamics(NamedTuple):
    """This is an ensemble, with the scales of its data and its error on held-out steps."""

    ensemble: Trainable[Ensemble]
    inputs: Moments
    amounts: Moments  # each has its own scale, or the largest would drown the rest
    error: Float[Array, " amount"]  # a mean square, as a share of the variance

    @staticmethod
    def create(
        like: Examples, hidden: tuple[int, ...], optimiser: Optimiser, key: Array
    ) -> "Dynamics":
        inputs, amounts = like.inputs.shape[1], like.targets.shape[1] - 1
        return Dynamics(
            optimiser.start(Ensemble.create(inputs, amounts, hidden, key)),
            Moments.empty((inputs,)),
            Moments.empty((amounts,), apart=True),
            jnp.ones(amounts),
        )

    def including(self, examples: Examples) -> "Dynamics":
        """Add these examples to the statistics that standardise its inputs and targets."""
        inputs, targets, known = examples
        return self._replace(
            inputs=self.inputs.including(inputs, known[:, TERMINATION]),
            amounts=self.amounts.including(targets[:, :-1], known[:, :-1]),
        )

    def fit(
        self, examples: Examples, is_held_out: Bool[Array, " batch"], clock: Clock
    ) -> tuple["Dynamics", Prediction]:
        """Take one step of training. Return too what it predicted of the examples beforehand."""
        inputs, targets, known = examples
        wanted = targets.at[:, :-1].set(self.amounts.standardise(targets[:, :-1], 0.0))
        trained, tested = known & ~is_held_out[:, None], (known & is_held_out[:, None])[:, :-1]

        def loss(ensemble: Ensemble) -> tuple[Array, Array]:
            outputs = ensemble(self.inputs.standardise(inputs, 0.0))
            losses = [prediction_losses(each, wanted, trained) for each in outputs]
            return jnp.stack(losses).sum(), outputs

        ensemble, _, outputs = self.ensemble.minimise(loss, clock)
        excess = (tested * ((outputs.mean(0) - wanted)[:, :-1] ** 2 - self.error)).sum(0)
        error = self.error + FORGETTING * excess / jnp.maximum(tested.sum(0), 1)
        return self._replace(ensemble=ensemble, error=error), self._read(outputs)

    def predict(self, inputs: Inputs) -> Prediction:
        return self._read(self.ensemble.model(self.inputs.standardise(inputs, 0.0)))

    @property
    def unexplained(self) -> Array:
        """Return the share of the variance that it misses on held-out steps, at most 1."""
        return self._mean_over_varied(jnp.minimum(self.error, 1))

    def _read(self, outputs: Float[Array, "member batch target"]) -> Prediction:
        mean, spread = outputs.mean(0), outputs.var(0)[:, :-1] / (self.error + EXACT)
        amounts = self.amounts.mean + mean[:, :-1] * jnp.sqrt(self.amounts.variance)
        chance = jax.nn.sigmoid(mean[:, TERMINATION] + RARE_LOGIT)
        is_agreed = self._mean_over_varied(spread) < DOUBT
        return Prediction(jnp.column_stack([amounts, chance]), is_agreed)

    def _mean_over_varied(self, values: Array) -> Array:
        """Leave out what is constant, which takes no skill to predict, and the rare last reward."""
        mean, variance = self.amounts.mean[:-1], self.amounts.variance[:-1]
        varies = variance > (1e-4 * mean) ** 2
        return (values[..., :-1] * varies).sum(-1) / jnp.maximum(varies.sum(), 1)
