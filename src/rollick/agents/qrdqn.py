"""Quantile regression DQN.

Dabney et al. 2018a, "Distributional Reinforcement Learning with Quantile Regression". C51 fixes
the returns and learns their probabilities; QR-DQN fixes the probabilities and learns the returns,
so it needs no support and no projection. Output i is to be the quantile at fraction (i + 1/2) / N,
and gets there under a loss that charges errors on its two sides unequally.

Departure from the paper: the loss is divided by its threshold, as in IQN. They agree at 1.
"""

from dataclasses import dataclass

from jaxtyping import Array

from rollick.agents.base import Learned
from rollick.agents.common.q_learning import State, WithEpsilon, WithQuantiles, fit
from rollick.core import Batch, Spec
from rollick.maths.counting import Clock
from rollick.maths.quantiles import midpoints, quantile_huber
from rollick.networks.heads import Network
from rollick.networks.values import QuantileValues, branches_of, of_action


@dataclass(frozen=True, kw_only=True)
class QRDQN(WithEpsilon, WithQuantiles):
    """Quantile regression DQN: each action's return as evenly spaced quantiles."""

    accepts = ("choice", "branches")
    can_point = True

    quantiles: int = 200

    def init(self, spec: Spec, key: Array) -> State:
        network = self.value_network(spec, self.quantiles, QuantileValues, key)
        return State(self.optimiser.start(network), self.target_of(network))

    def learn(self, state: State, batch: Batch, clock: Clock, key: Array) -> Learned:
        """Take one update of the paper's algorithm 1."""
        torso, head = state.target.model
        branches = branches_of(head)
        following = head.net(torso(batch.next_observation))
        best = self.next_action(state.online.model, following.mean(-1), batch.next_observation)
        returns = of_action(following, best, branches)
        targets = batch.reward[:, None] + batch.discount[:, None] * returns

        def losses(network: Network) -> tuple[Array, Array]:
            outputs = network.head.net(network.torso(batch.observation))
            quantiles = of_action(outputs, batch.action, branches)
            fractions = midpoints(self.quantiles)
            each = quantile_huber(quantiles, fractions, targets, self.huber_threshold)
            return each, quantiles.mean(-1)

        return fit(state, losses, targets.mean(-1), batch, clock)
