"""These heads are for discrete actions. Calling one gives the value of every action.

Several choices with too many combinations get a branch each: outputs for their own options, end to
end. An action is then worth the mean over its branches, so each can take its best by itself.
"""

import dataclasses
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from rollick.core import Actions, Choices
from rollick.maths.distributions import Certain, pick
from rollick.maths.noise import best_legal
from rollick.maths.quantiles import cosines, edges_and_midpoints, midpoints
from rollick.networks.heads import ChoiceNetwork, Features
from rollick.networks.layers import ACTIVATIONS, MLP, Architecture, Dense
from rollick.networks.lists import Pointer, choice_network, stretched
from rollick.networks.torso import Torso

Values = Float[Array, "*batch option"]


class Returns(NamedTuple):
    """This is the distribution of each action's return, as [..., option, sample]."""

    values: Array
    probabilities: Array

    def mean(self) -> Values:
        return (self.values * self.probabilities).sum(-1)


class Greedy(eqx.Module):
    """This actor takes the best legal action of any head here."""

    head: Any

    def distribution(self, features: Features, mask: Array | None = None) -> Certain:
        values = self.head(features)
        return Certain(best_legal(values, mask, self._branches(values)))

    def value(self, features: Features, action: Array) -> Float[Array, "*batch"]:
        values = self.head(features)
        return value_of(values, action, self._branches(values))

    def _branches(self, values: Values) -> tuple[int, ...] | None:
        if (sizes := branches_of(self.head)) is None or sum(sizes) == values.shape[-1]:
            return sizes
        return stretched(sizes, self.head.net.advantage, values.shape[-1] - sum(sizes))


class PerAction(eqx.Module):
    """This network has outputs for each action, and may duel (Wang et al. 2016, equation 9)."""

    advantage: ChoiceNetwork
    baseline: MLP | None
    options: int = eqx.field(static=True)
    branches: tuple[int, ...] | None = eqx.field(static=True, default=None)

    @staticmethod
    def create(
        inputs: int,
        choices: Actions,
        outputs: int,
        architecture: Architecture,
        dueling: bool,
        key: Array,
    ) -> "PerAction":
        assert isinstance(choices, Choices)
        keys = jax.random.split(key)
        sizes, pointing = choices.sizes, choices.pointing
        advantage = choice_network(inputs, sizes, pointing, architecture, keys[0], each=outputs)
        baseline = MLP.create(inputs, outputs, architecture, keys[1]) if dueling else None
        branches = choices.sizes if choices.columns > 1 else None
        return PerAction(advantage, baseline, choices.size, branches)

    def __call__(self, features: Features) -> Float[Array, "*batch option output"]:
        net, outputs = self.advantage, self.advantage(features)
        shape = (-1, len(net.score.bias)) if isinstance(net, Pointer) else (self.options, -1)
        advantage = outputs.reshape(*outputs.shape[:-1], *shape)
        if self.baseline is None:
            return advantage
        if isinstance(net, Pointer):
            # A mean over the options would depend on the padding.
            return self.baseline(features)[..., None, :] + advantage
        return self.baseline(features)[..., None, :] + advantage - advantage.mean(-2, keepdims=True)


class ActionValues(eqx.Module):
    net: PerAction

    def __call__(self, features: Features) -> Values:
        return self.net(features)[..., 0]


class AtomValues(eqx.Module):
    """This head gives probabilities on evenly spaced returns."""

    net: PerAction
    support: tuple[float, float] = eqx.field(static=True)

    def returns(self, features: Features) -> Returns:
        logits = self.net(features)
        return Returns(jnp.linspace(*self.support, logits.shape[-1]), jax.nn.softmax(logits))

    def __call__(self, features: Features) -> Values:
        return self.returns(features).mean()


class QuantileValues(eqx.Module):
    """This head gives returns at evenly spaced fractions."""

    net: PerAction

    def returns(self, features: Features) -> Returns:
        quantiles = self.net(features)
        return Returns(quantiles, jnp.asarray(1 / quantiles.shape[-1]))

    def __call__(self, features: Features) -> Values:
        return self.returns(features).mean()


class QuantileFunction(eqx.Module):
    """This function gives the return at any fraction (Dabney et al. 2018b, section 3.1)."""

    stem: MLP | None
    embedding: Dense
    net: PerAction

    @staticmethod
    def create(
        torso: Torso, choices: Actions, architecture: Architecture, dueling: bool, key: Array
    ) -> "QuantileFunction":
        """The fraction enters before the last hidden layer, and never meets a raw vector."""
        keys, hidden = jax.random.split(key, 3), architecture.hidden
        before = hidden[:-1] or (() if torso.encoders else hidden)
        width, stem = torso.size, None
        if before:
            width, layers = before[-1], dataclasses.replace(architecture, hidden=before[:-1])
            stem = MLP.create(torso.size, width, layers, keys[0])
        embedding = Dense.create(64, width, architecture.initialisation, keys[1])
        after = dataclasses.replace(architecture, hidden=hidden[-1:])
        return QuantileFunction(
            stem, embedding, PerAction.create(width, choices, 1, after, dueling, keys[2])
        )

    def embed(self, features: Features) -> Float[Array, "*batch width"]:
        return (
            features
            if self.stem is None
            else ACTIVATIONS[self.stem.activation](self.stem(features))
        )

    def at(
        self, embedded: Float[Array, "*batch width"], fractions: Float[Array, "*#batch fraction"]
    ) -> Float[Array, "*batch option fraction"]:
        gate = jax.nn.relu(self.embedding(cosines(fractions, len(self.embedding.weight))))
        return self.net(embedded[..., None, :] * gate)[..., 0].swapaxes(-1, -2)


class ImplicitValues(eqx.Module):
    """This head reads a quantile function on an even grid over its lowest share, `risk`."""

    function: QuantileFunction
    samples: int = eqx.field(static=True)
    risk: float = eqx.field(static=True)

    def at(self, features: Features, fractions: Array) -> Float[Array, "*batch option fraction"]:
        return self.function.at(self.function.embed(features), fractions)

    def returns(self, features: Features) -> Returns:
        return Returns(self.at(features, midpoints(self.samples)), jnp.asarray(1 / self.samples))

    def __call__(self, features: Features) -> Values:
        return self.at(features, self.risk * midpoints(self.samples)).mean(-1)


class ProposedValues(eqx.Module):
    """This head reads a quantile function at the fractions that a layer proposes for each state."""

    function: QuantileFunction
    proposal: Dense

    def returns(self, features: Features) -> Returns:
        embedded = self.function.embed(features)
        widths = jax.nn.softmax(self.proposal(embedded))
        quantiles = self.function.at(embedded, edges_and_midpoints(widths)[1])
        return Returns(quantiles, widths[..., None, :])

    def __call__(self, features: Features) -> Values:
        return self.returns(features).mean()


# The heads that give the whole distribution of returns.
Distributional = AtomValues | QuantileValues | ImplicitValues | ProposedValues


def branches_of(head: object) -> tuple[int, ...] | None:
    """Return the sizes of the choices, if this head has a branch for each."""
    if isinstance(head, ImplicitValues | ProposedValues):
        return head.function.net.branches
    if isinstance(head, ActionValues | AtomValues | QuantileValues | QuantileFunction):
        return head.net.branches
    return None


def taken(action: Array, branches: tuple[int, ...]) -> Float[Array, "*batch choice option"]:
    """Make each choice one-hot, among the options of them all."""
    return jax.nn.one_hot(action + np.cumsum((0, *branches[:-1])), sum(branches))


def value_of(
    values: Values, action: Array, branches: tuple[int, ...] | None
) -> Float[Array, "*batch"]:
    if branches is None:
        return pick(values, action)
    return (values * taken(action, branches).mean(-2)).sum(-1)


def of_action(
    outputs: Float[Array, "batch option output"],
    action: Array,
    branches: tuple[int, ...] | None = None,
) -> Float[Array, "batch output"]:
    return value_of(outputs.swapaxes(-1, -2), action[:, None], branches)
