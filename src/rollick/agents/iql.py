"""Implicit Q-learning.

Kostrikov et al. 2022, "Offline Reinforcement Learning with Implicit Q-Learning". A critic that is
asked about actions that nobody took will make up values for them. IQL never asks. A state's value
is an upper expectile of the values of the logged actions, which stands in for their maximum, and
the actor clones the log with more weight on the actions that did better than that.

Departures from the paper: advantages are divided by their root mean square in the batch, in place
of scaling rewards by the range of the log's returns, which may be zero; and actions can be
discrete, or discrete and continuous at once.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from rollick.agents.base import Learned
from rollick.agents.common.critic import critic_torso
from rollick.agents.common.from_logs import StochasticActor, WithLog, random_actor, size_of
from rollick.agents.common.settings import WithCritic
from rollick.core import Batch, Choices, Spec
from rollick.maths.counting import Clock
from rollick.maths.losses import expectile_loss
from rollick.networks.heads import (
    Critics,
    GaussianActor,
    Network,
    PolicyNetworks,
    SoftCritics,
    StateValue,
)
from rollick.networks.layers import MLP
from rollick.networks.mixed import MixedActor
from rollick.networks.optimiser import Target, Trainable
from rollick.settings import setting

LARGEST_WEIGHT = 100


class State(NamedTuple):
    critic: Trainable[Network]  # both Q and V
    target_critic: Target[Network]
    actor: Trainable[StochasticActor]


@dataclass(frozen=True, kw_only=True)
class IQL(WithCritic, WithLog):
    """Implicit Q-learning: from a log, clone the actions that did better than usual."""

    accepts = ("choice", "choices", "continuous", "mixed")

    normalise_rewards: bool = True
    expectile: float = setting(
        0.7, "0.5 values a state by its usual action, and 1 by its best.", above=0, below=1
    )
    greed: float = setting(
        2.0, "An action's weight is exp(this x its standardised advantage).", least=0
    )

    def init(self, spec: Spec, key: Array) -> State:
        keys, layers = jax.random.split(key, 4), self.critic_architecture
        torso = critic_torso(self, spec, keys[0])
        actor = random_actor(torso.size, spec.actions, self.architecture, keys[1])
        action = as_input(jnp.zeros((1, spec.actions.columns), int), actor)
        critics = Critics.create(2, torso.size + action.shape[-1], layers, keys[2])
        state_value = StateValue(MLP.create(torso.size, 1, layers, keys[3]))
        critic = Network(torso, SoftCritics(critics, state_value))
        return State(
            self.critic_optimiser.start(critic), self.target_of(critic), self.optimiser.start(actor)
        )

    def policy_networks(self, state: State) -> PolicyNetworks:
        torso, head = state.critic.model
        return PolicyNetworks(torso, state.actor.model, head.state_value)

    def trained_networks(self, state: State) -> PolicyNetworks:
        torso, head = state.critic.model
        return PolicyNetworks(torso, state.actor.model, head)

    def learn(self, state: State, batch: Batch, clock: Clock, key: Array) -> Learned:
        """Take one update of algorithm 1, with the two value losses in one step."""
        action = as_input(batch.action, state.actor.model)
        (target_torso, target_head), now = state.target_critic.model, state.critic.model
        action_value = target_head.critics(target_torso(batch.observation), action).min(0)
        following = now.head.state_value(now.torso(batch.next_observation))
        target = batch.reward + batch.discount * following

        def critic_loss(network: Network) -> tuple[Array, tuple[Array, ...]]:
            """The two value losses are equations 5 and 6."""
            features = network.torso(batch.observation)
            advantage = action_value - network.head.state_value(features)
            errors = target - network.head.critics(features, action)
            losses = expectile_loss(advantage, self.expectile) + self.value_loss(errors).mean(0)
            return jnp.mean(batch.weight * losses), (features, advantage, jnp.abs(errors).mean(0))

        critic, value_loss, (features, advantage, errors) = state.critic.minimise(
            critic_loss, clock
        )
        weight = batch.weight * self.weights(advantage)

        def actor_loss(actor: StochasticActor) -> tuple[Array, None]:
            """The actor's loss is equation 7."""
            options = actor.distribution(features, batch.observation.mask)
            return -jnp.mean(weight * options.log_probability(batch.action)), None

        actor, loss, _ = state.actor.minimise(actor_loss, clock)
        metrics = {"value_loss": value_loss, "value": action_value.mean(), "actor_loss": loss}
        state = State(critic, state.target_critic.following(critic.model), actor)
        return Learned(state, metrics | {"value_error": errors.mean()}, errors)

    def weights(self, advantage: Float[Array, " batch"]) -> Float[Array, " batch"]:
        return jnp.minimum(jnp.exp(self.greed * advantage / size_of(advantage)), LARGEST_WEIGHT)


def as_input(action: Array, actor: StochasticActor | Choices) -> Array:
    """Encode an action for a critic: an amount from -1 to 1, and any other choice one-hot."""
    if isinstance(actor, MixedActor):
        indices, numbers = jnp.split(action, [actor.choices.columns], -1)
        return jnp.hstack([as_input(indices.astype(int), actor.choices), numbers])
    if isinstance(actor, GaussianActor):
        return action
    ordered, parts = actor.ordered or (False,) * len(actor.sizes), []
    for index, size, is_amount in zip(action.T, actor.sizes, ordered, strict=True):
        parts.append(
            2 * index[:, None] / (size - 1) - 1 if is_amount else jax.nn.one_hot(index, size)
        )
    return jnp.hstack(parts)
