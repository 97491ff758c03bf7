"""Parallelised Q-network.

Gallici et al. 2025, "Simplifying Deep Temporal Difference Learning". DQN without its replay or its
target network. Many environments supply the variety that replay did, and layer
normalisation keeps the bootstrapping stable. Like PPO it learns from one fresh rollout at a time,
regressing on lambda-returns that are computed once for all the epochs.

Departure from the paper: Adam replaces RAdam. The paper also has a `num_envs` of 128.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from rollick.agents.base import Learned, Metrics
from rollick.agents.common.q_learning import WithEpsilon, action_values
from rollick.agents.common.settings import WithRegression, WithRollouts
from rollick.buffers.rollout import values_along
from rollick.core import Observation, Spec, Transition
from rollick.maths.counting import Clock
from rollick.maths.losses import mean_where
from rollick.maths.noise import best_legal
from rollick.maths.returns import advantages, discount_over
from rollick.networks.heads import Network
from rollick.networks.optimiser import Trainable
from rollick.networks.values import ActionValues, branches_of, value_of
from rollick.schedules import Linear, Schedule
from rollick.settings import setting

State = Trainable[Network]


class Sample(NamedTuple):
    observation: Observation
    action: Array
    target: Array
    valid: Array


@dataclass(frozen=True, kw_only=True)
class PQN(WithEpsilon, WithRegression, WithRollouts):
    """Parallelised Q-network: Q-learning on fresh rollouts, with no replay or target."""

    accepts = ("choice", "branches")
    can_point = True

    learning_rate: Schedule = 2.5e-4
    batch_size: int = 128
    layer_norm: bool = True
    max_grad_norm: float | None = 10.0
    epsilon: Schedule = Linear(1, 0.001, 0.1, "budget")
    rollout_steps: int = 32
    epochs: int = 2
    q_lambda: float = setting(0.65, "Reach of a target: 0 is one step.", least=0, most=1)

    def init(self, spec: Spec, key: Array) -> State:
        return self.optimiser.start(self.value_network(spec, 1, ActionValues, key))

    def online(self, state: State) -> Network:
        return state.model

    def targets(
        self, network: Network, rollout: Transition[Observation]
    ) -> Float[Array, "time env"]:
        """Peng's Q(lambda) is the lambda-return of the best legal action's value."""

        def best_value(observation: Observation) -> Array:
            values, branches = action_values(network, observation), branches_of(network.head)
            return value_of(values, best_legal(values, observation.mask, branches), branches)

        value, next_value = values_along(best_value, rollout)
        ends = rollout.terminated, rollout.truncated, rollout.valid
        discount = discount_over(rollout.duration, self.gamma)
        return value + advantages(rollout.reward, value, next_value, *ends, discount, self.q_lambda)

    def learn(
        self, state: State, batch: Transition[Observation], clock: Clock, key: Array
    ) -> Learned:
        def update(state: State, minibatch: Sample) -> tuple[State, Metrics]:
            def loss(network: Network) -> tuple[Array, Array]:
                values = action_values(network, minibatch.observation)
                value = value_of(values, minibatch.action, branches_of(network.head))
                return mean_where(self.value_loss(minibatch.target - value), minibatch.valid), value

            state, value_loss, value = state.minimise(loss, clock)
            return state, {
                "value_loss": value_loss,
                "value": mean_where(value, minibatch.valid),
                "value_error": mean_where(jnp.abs(minibatch.target - value), minibatch.valid),
            }

        targets = self.targets(state.model, batch)
        samples = Sample(batch.observation, batch.action, targets, batch.valid)
        return self.over_epochs(update, state, samples, key, clock)
