"""Conservative Q-learning, for discrete actions.

Kumar et al. 2020, "Conservative Q-Learning for Offline Reinforcement Learning". It is double DQN
with one more loss, which pushes the values of all legal actions down and the logged one's up. An
action that the log never tried in such a state then cannot win by a made-up value.

Departures from the paper: values are single numbers and not quantiles, and rewards are normalised,
so that `conservatism` does not depend on their units.
"""

from dataclasses import dataclass

import jax.numpy as jnp
from jaxtyping import Array

from rollick.agents.base import Learned
from rollick.agents.common.from_logs import WithLog
from rollick.agents.common.q_learning import State, WithEpsilon, action_values
from rollick.agents.common.settings import WithRegression
from rollick.core import Batch, Spec
from rollick.maths.counting import Clock
from rollick.maths.distributions import Categorical, pick
from rollick.maths.noise import best_legal
from rollick.networks.heads import Network
from rollick.networks.values import ActionValues
from rollick.schedules import Schedule
from rollick.settings import setting


@dataclass(frozen=True, kw_only=True)
class CQL(WithEpsilon, WithRegression, WithLog):
    """Conservative Q-learning: from a log, value discrete actions, and untried ones low."""

    epsilon: Schedule = 0.02
    normalise_rewards: bool = True
    conservatism: float = setting(1.0, "Weight of the loss that favours logged actions.", least=0)

    def init(self, spec: Spec, key: Array) -> State:
        network = self.value_network(spec, 1, ActionValues, key)
        return State(self.optimiser.start(network), self.target_of(network))

    def learn(self, state: State, batch: Batch, clock: Clock, key: Array) -> Learned:
        following = batch.next_observation
        best = best_legal(action_values(state.online.model, following), following.mask)
        later = pick(action_values(state.target.model, following), best)
        target = batch.reward + batch.discount * later

        def loss(network: Network) -> tuple[Array, tuple[Array, Array]]:
            """In equation 4, logsumexp(Q) - Q(a) is the cross-entropy of values taken as logits."""
            values = action_values(network, batch.observation)
            options = Categorical.of(values, values.shape[-1:], batch.observation.mask)
            gap, value = -options.log_probability(batch.action), pick(values, batch.action)
            losses = self.value_loss(target - value) + self.conservatism * gap
            return jnp.mean(batch.weight * losses), (value, gap)

        online, value_loss, (value, gap) = state.online.minimise(loss, clock)
        errors = jnp.abs(target - value)
        metrics = {"value_loss": value_loss, "value": value.mean(), "value_error": errors.mean()}
        state = State(online, state.target.following(online.model))
        return Learned(state, metrics | {"gap": gap.mean()}, errors)
