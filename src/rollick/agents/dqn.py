"""Deep Q-learning.

Mnih et al. 2015, "Human-level control through deep reinforcement learning". A network gives the
value of every action. It is regressed on the reward plus the best value that a target network sees
in the next state, over transitions drawn from replay. With `double` (van Hasselt et al. 2016) the
online network chooses that best action and the target network only values it, which removes most of
the maximum's upward bias. `dueling`, `n_step` and `prioritised` combine with it freely.

Where one step changes little, actions differ in value by less than the network's errors.
`gap_increase` widens those gaps and leaves the best action's value as it is (Bellemare et al. 2016,
"Increasing the Action Gap", advantage learning).

Departure from the paper: Adam replaces centred RMSProp, as in most later work.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from rollick.agents.parts import (
    ActionValues,
    Batch,
    Clock,
    Learned,
    Linear,
    Network,
    Schedule,
    Spec,
    Target,
    Trainable,
    WithAtariReplay,
    WithEpsilon,
    WithRegression,
    action_values,
    best_legal,
    branches_of,
    setting,
    value_of,
)


class State(NamedTuple):
    online: Trainable[Network]
    target: Target[Network]


@dataclass(frozen=True, kw_only=True)
class DQN(WithEpsilon, WithRegression, WithAtariReplay):
    """Deep Q-learning: values for discrete actions, learned from replay."""

    accepts = ("choice", "branches")
    can_point = True

    learning_rate: Schedule = 2.5e-4
    loss: Literal["squared", "huber"] = "huber"
    epsilon: Schedule = Linear(1, 0.1, 1e6)
    gap_increase: float = setting(
        0.0, "Share of an action's shortfall from the best that its target loses.", least=0, below=1
    )

    def init(self, spec: Spec, key: Array) -> State:
        network = self.value_network(spec, 1, ActionValues, key)
        return State(self.optimiser.start(network), self.target_of(network))

    def targets(self, state: State, batch: Batch) -> Float[Array, " batch"]:
        """Return the targets of the paper's algorithm 1."""
        values = action_values(state.target.model, batch.next_observation)
        best = self.next_action(state.online.model, values, batch.next_observation)
        branches = branches_of(state.target.model.head)
        target = batch.reward + batch.discount * value_of(values, best, branches)
        if not self.gap_increase:
            return target
        values = action_values(state.target.model, batch.observation)
        best = best_legal(values, batch.observation.mask, branches)
        shortfall = value_of(values, best, branches) - value_of(values, batch.action, branches)
        return target - self.gap_increase * shortfall

    def learn(self, state: State, batch: Batch, clock: Clock, key: Array) -> Learned:
        target = self.targets(state, batch)

        def loss(network: Network) -> tuple[Array, Array]:
            values = action_values(network, batch.observation)
            value = value_of(values, batch.action, branches_of(network.head))
            return jnp.mean(batch.weight * self.value_loss(target - value)), value

        online, value_loss, value = state.online.minimise(loss, clock)
        errors = jnp.abs(target - value)
        metrics = {"value_loss": value_loss, "value": value.mean(), "value_error": errors.mean()}
        return Learned(State(online, state.target.following(online.model)), metrics, errors)
