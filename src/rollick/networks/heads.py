"""Heads read the torso's features. An actor gives a distribution, and a critic a value."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, runtime_checkable

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from rollick.core import Choices
from rollick.maths.distributions import Categorical, Certain, Gaussian, SquashedGaussian, bell
from rollick.networks.layers import MLP, Architecture
from rollick.networks.lists import stretched
from rollick.networks.recurrent import Remembering
from rollick.networks.torso import Torso

Features = Float[Array, "*batch feature"]
# An `MLP`, or a `Pointer`, which reads `ItemFeatures`.
ChoiceNetwork = Callable[..., Array]


class DeterministicActor(eqx.Module):
    mlp: MLP

    def __call__(self, features: Features) -> Float[Array, "*batch action"]:
        return jnp.tanh(self.mlp(features))

    def with_square(self, features: Features) -> tuple[Array, Array]:
        """Return the action, and the mean square of what tanh was given, for a penalty on it."""
        outputs = self.mlp(features)
        return jnp.tanh(outputs), (outputs**2).mean(-1)

    def distribution(self, features: Features, mask: Array | None = None) -> Certain:
        return Certain(self(features))


class SquashedGaussianActor(eqx.Module):
    mlp: MLP  # the means, then the log standard deviations

    def distribution(self, features: Features, mask: Array | None = None) -> SquashedGaussian:
        mean, log_std = jnp.split(self.mlp(features), 2, axis=-1)
        return SquashedGaussian(mean, jnp.clip(log_std, -20, 2))


class GaussianActor(eqx.Module):
    mlp: MLP
    log_std: Float[Array, " action"]

    def distribution(self, features: Features, mask: Array | None = None) -> Gaussian:
        return Gaussian(self.mlp(features), self.log_std)


class CategoricalActor(eqx.Module):
    mlp: ChoiceNetwork
    sizes: tuple[int, ...] = eqx.field(static=True)
    ordered: tuple[bool, ...] | None = eqx.field(static=True, default=None)

    def distribution(self, features: Features, mask: Array | None = None) -> Categorical:
        return categorical(self.mlp(features), Choices(self.sizes, self.ordered), self.mlp, mask)


def categorical(
    outputs: Array, choices: Choices, network: ChoiceNetwork, mask: Array | None
) -> Categorical:
    """Make a distribution from the outputs that `network` gave for the choices."""
    sizes = stretched(choices.sizes, network, outputs.shape[-1] - choices.outputs)
    choices = Choices(sizes, choices.ordered)
    if choices.ordered:
        parts = jnp.split(outputs, np.cumsum(choices.widths)[:-1], -1)
        each = zip(parts, choices.sizes, choices.ordered, strict=True)
        outputs = jnp.concatenate([bell(x, size) if on else x for x, size, on in each], -1)
    return Categorical.of(outputs, choices.sizes, mask)


@runtime_checkable
class Critic(Protocol):
    def value(self, features: Features, action: Array) -> Array: ...


class StateValue(eqx.Module):
    mlp: MLP

    def __call__(self, features: Features) -> Float[Array, "*batch"]:
        return self.mlp(features)[..., 0]

    def value(self, features: Features, action: Array) -> Float[Array, "*batch"]:
        return self(features)


class Critics(eqx.Module):
    """These are independent estimates of Q(s, a) for a continuous action."""

    members: tuple[MLP, ...]

    @staticmethod
    def create(count: int, inputs: int, architecture: Architecture, key: Array) -> "Critics":
        keys = jax.random.split(key, count)
        return Critics(tuple(MLP.create(inputs, 1, architecture, key) for key in keys))

    def __call__(self, features: Features, action: Array) -> Float[Array, "critic *batch"]:
        inputs = jnp.concatenate([features, action], -1)
        return jnp.stack([member(inputs)[..., 0] for member in self.members])

    def value(self, features: Features, action: Array) -> Float[Array, "*batch"]:
        return self(features, action).mean(0)

    def first(self, features: Features, action: Array) -> Float[Array, "*batch"]:
        """Return the first critic's estimate, without computing the others."""
        return self.members[0](jnp.concatenate([features, action], -1))[..., 0]


class AtomCritics(eqx.Module):
    """These critics give probabilities on evenly spaced returns. Calling them gives the means."""

    members: tuple[MLP, ...]
    largest: float = eqx.field(static=True)  # return, of either sign

    @staticmethod
    def create(
        count: int, inputs: int, atoms: int, largest: float, architecture: Architecture, key: Array
    ) -> "AtomCritics":
        keys = jax.random.split(key, count)
        return AtomCritics(tuple(MLP.create(inputs, atoms, architecture, x) for x in keys), largest)

    @property
    def atoms(self) -> Float[Array, " atom"]:
        return jnp.linspace(-self.largest, self.largest, len(self.members[0].layers[-1].bias))

    def mean_of(self, probabilities: Float[Array, "*batch atom"]) -> Float[Array, "*batch"]:
        return (probabilities * self.atoms).sum(-1)

    def logits(self, features: Features, action: Array) -> Float[Array, "critic *batch atom"]:
        inputs = jnp.concatenate([features, action], -1)
        return jnp.stack([member(inputs) for member in self.members])

    def __call__(self, features: Features, action: Array) -> Float[Array, "critic *batch"]:
        return self.mean_of(jax.nn.softmax(self.logits(features, action)))

    def value(self, features: Features, action: Array) -> Float[Array, "*batch"]:
        return self(features, action).mean(0)


class QuantileCritics(eqx.Module):
    """These are independent estimates of the quantiles of a continuous action's return."""

    members: tuple[MLP, ...]

    @staticmethod
    def create(
        count: int, inputs: int, quantiles: int, architecture: Architecture, key: Array
    ) -> "QuantileCritics":
        keys = jax.random.split(key, count)
        return QuantileCritics(tuple(MLP.create(inputs, quantiles, architecture, x) for x in keys))

    def __call__(self, features: Features, action: Array) -> Float[Array, "*batch critic quantile"]:
        inputs = jnp.concatenate([features, action], -1)
        return jnp.stack([member(inputs) for member in self.members], -2)

    def value(self, features: Features, action: Array) -> Float[Array, "*batch"]:
        return self(features, action).mean((-2, -1))


class SoftCritics(eqx.Module):
    """These critics keep the value network that gives their targets, for a warm start."""

    critics: Critics
    state_value: StateValue

    def value(self, features: Features, action: Array) -> Float[Array, "*batch"]:
        return self.critics.value(features, action)


class Network(NamedTuple):
    """A network is a torso, and the head whose loss trains it."""

    torso: Torso
    head: Any


class PolicyNetworks(eqx.Module):
    """A saved policy needs these networks. Without a critic, the actor gives the values."""

    torso: Any
    actor: Any
    critic: Any = None

    @property
    def recurrent_part(self) -> Remembering:
        """Return the torso, or in a team the actors, which have torsos of their own."""
        return self.torso if isinstance(self.torso, Torso) else self.actor
