"""Fully parameterised quantile function.

Yang et al. 2019, "Fully Parameterized Quantile Function for Distributional Reinforcement
Learning". IQN reads its quantile function at random fractions. FQF learns where to read it: a
small layer cuts the range from 0 to 1 into slices for each state, placed so that a staircase
through their midpoints is as close to the function as it can be. A bonus for the entropy of the
slices' widths keeps them from bunching together.

Departures from the paper: the fractions' optimiser is Adam, not RMSProp. And a target reads the
next state at that state's own fractions, weighted by their widths, not at this state's. A state's
function is trained only at its own midpoints, and reading it anywhere else biased the values.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from rollick.agents.base import Learned
from rollick.agents.common.q_learning import WithEpsilon, WithQuantiles
from rollick.core import Batch, Spec
from rollick.maths.counting import Clock
from rollick.maths.quantiles import edges_and_midpoints, quantile_huber, wasserstein_gradient
from rollick.networks.heads import Network
from rollick.networks.layers import Dense
from rollick.networks.optimiser import Optimiser, Target, Trainable
from rollick.networks.torso import Torso
from rollick.networks.values import ProposedValues, QuantileFunction, branches_of, of_action
from rollick.schedules import Schedule
from rollick.settings import setting


class State(NamedTuple):
    online: Trainable[Network]
    target: Target[Network]
    proposal: Trainable[Dense]

    @property
    def whole(self) -> Network:
        torso, function = self.online.model
        return Network(torso, ProposedValues(function, self.proposal.model))


@dataclass(frozen=True, kw_only=True)
class FQF(WithEpsilon, WithQuantiles):
    """Fully parameterised quantile function: IQN that learns which fractions to read."""

    accepts = ("choice", "branches")

    quantiles: int = 32
    fraction_learning_rate: Schedule = setting(
        2.5e-9, "Step size of the layer that proposes fractions.", least=0
    )
    fraction_entropy: float = setting(1e-3, "Weight of the bonus for even fractions.", least=0)

    def init(self, spec: Spec, key: Array) -> State:
        keys = jax.random.split(key, 3)
        torso = Torso.create(spec, self.architecture, keys[0])
        function = QuantileFunction.create(
            torso, spec.actions, self.architecture, self.dueling, keys[1]
        )
        network, width = Network(torso, function), len(function.embedding.bias)
        layer = Dense.create(width, self.quantiles, "glorot", keys[2], 0.01)
        proposal = Optimiser(self.fraction_learning_rate).start(layer)
        return State(self.optimiser.start(network), self.target_of(network), proposal)

    def online(self, state: State) -> Network:
        return state.whole

    def fraction_loss(self, logits: Array, gradient: Array, weight: Array) -> tuple[Array, Array]:
        """This loss has the Wasserstein error's slope in each edge, less an entropy bonus."""
        widths = jax.nn.softmax(logits)
        entropy = -(widths * jax.nn.log_softmax(logits)).sum(-1)
        error = (gradient * edges_and_midpoints(widths)[0]).sum(-1)
        return jnp.mean(weight * (error - self.fraction_entropy * entropy)), entropy.mean()

    def learn(self, state: State, batch: Batch, clock: Clock, key: Array) -> Learned:
        """Take one update of the paper's algorithm 1."""
        torso, function = state.target.model
        head, branches = ProposedValues(function, state.proposal.model), branches_of(function)
        following = head.returns(torso(batch.next_observation))
        best = self.next_action(state.whole, following.mean(), batch.next_observation)
        returns = of_action(following.values, best, branches)
        chances = following.probabilities[:, 0]
        targets = batch.reward[:, None] + batch.discount[:, None] * returns

        def loss(network: Network) -> tuple[Array, tuple[Array, ...]]:
            embedded = network.head.embed(network.torso(batch.observation))
            # The fractions are given here: each of the two losses trains its own part alone.
            widths = jax.nn.softmax(state.proposal.model(jax.lax.stop_gradient(embedded)))
            edges, middles = edges_and_midpoints(widths)
            quantiles = of_action(network.head.at(embedded, middles), batch.action, branches)
            each = quantile_huber(quantiles, middles, targets, self.huber_threshold, chances)
            return jnp.mean(batch.weight * each), (each, embedded, widths, edges, quantiles)

        online, value_loss, kept = state.online.minimise(loss, clock)
        each, embedded, widths, edges, quantiles = kept
        at_edges = of_action(state.online.model.head.at(embedded, edges), batch.action, branches)
        gradient = wasserstein_gradient(at_edges, quantiles)
        proposal, _, entropy = state.proposal.minimise(
            lambda layer: self.fraction_loss(layer(embedded), gradient, batch.weight), clock
        )
        metrics = {
            "value_loss": value_loss,
            "value": (widths * quantiles).sum(-1).mean(),
            "value_error": jnp.abs((chances * targets - widths * quantiles).sum(-1)).mean(),
            "fraction_entropy": entropy,
        }
        return Learned(State(online, state.target.following(online.model), proposal), metrics, each)
