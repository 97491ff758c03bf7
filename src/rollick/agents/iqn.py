"""Implicit quantile networks.

Dabney et al. 2018b, "Implicit Quantile Networks for Distributional Reinforcement Learning". QR-DQN
has one output for each quantile. IQN takes the fraction as an input, so one network is the whole
quantile function, trained at fractions drawn afresh for every sample. Acting on the low fractions
alone makes the policy averse to risk.

Departure from the paper: an action is chosen by the mean over an even grid of fractions, not over
random ones, which has less noise and makes the greedy policy deterministic.
"""

from dataclasses import dataclass

import jax
from jaxtyping import Array

from rollick.agents.base import Learned
from rollick.agents.common.q_learning import State, WithEpsilon, WithQuantiles, fit
from rollick.core import Batch, Spec
from rollick.maths.counting import Clock
from rollick.maths.quantiles import quantile_huber
from rollick.networks.heads import Network
from rollick.networks.torso import Torso
from rollick.networks.values import ImplicitValues, QuantileFunction, branches_of, of_action
from rollick.settings import setting


@dataclass(frozen=True, kw_only=True)
class IQN(WithEpsilon, WithQuantiles):
    """Implicit quantile networks: each action's return at any fraction."""

    accepts = ("choice", "branches")

    quantiles: int = 64
    risk: float = setting(
        1.0, "Act on this worst share of the returns (CVaR); 1 is their mean.", above=0, most=1
    )

    def init(self, spec: Spec, key: Array) -> State:
        torso_key, head_key = jax.random.split(key)
        torso = Torso.create(spec, self.architecture, torso_key)
        function = QuantileFunction.create(
            torso, spec.actions, self.architecture, self.dueling, head_key
        )
        network = Network(torso, ImplicitValues(function, self.quantiles, self.risk))
        return State(self.optimiser.start(network), self.target_of(network))

    def learn(self, state: State, batch: Batch, clock: Clock, key: Array) -> Learned:
        """Take one update on the loss of equations 2 and 3."""
        shape = len(batch.reward), self.quantiles
        fractions, target_fractions = jax.random.uniform(key, (2, *shape))
        torso, head = state.target.model
        branches = branches_of(head)
        features = torso(batch.next_observation)
        best = self.next_action(state.online.model, head(features), batch.next_observation)
        following = of_action(head.at(features, target_fractions), best, branches)
        targets = batch.reward[:, None] + batch.discount[:, None] * following

        def losses(network: Network) -> tuple[Array, Array]:
            features = network.torso(batch.observation)
            quantiles = of_action(network.head.at(features, fractions), batch.action, branches)
            each = quantile_huber(quantiles, fractions, targets, self.huber_threshold)
            return each, quantiles.mean(-1)

        return fit(state, losses, targets.mean(-1), batch, clock)
