"""Soft actor-critic.

Haarnoja et al. 2018, "Soft Actor-Critic Algorithms and Applications". The actor is paid for its
entropy as well as for reward, at a price called the temperature, so it explores for as long as
that costs little. Like TD3 it has two critics and trusts the lower. Unlike TD3 its actor is
random, which smooths the targets by itself and needs no slow copy. The temperature is learned so
that the entropy settles at `target_entropy`.

Departures from the paper: the temperature is learned through its logarithm, which keeps it
positive and has the same fixed point. `noise` and `actor_every` are additions, off by default.
Choices beside the numbers are averaged over exactly, at a temperature of their own (Delalleau et
al. 2019, "Discrete and Continuous Action Representation for Practical RL in Video Games").
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from rollick.agents.parts import (
    ActorState,
    Batch,
    Clock,
    Decision,
    Learned,
    Network,
    Observation,
    PolicyNetworks,
    Spec,
    SquashedGaussianActor,
    Target,
    Trainable,
    WithCritic,
    WithReplay,
    WithTemperature,
    cost_loss,
    cost_targets,
    create_critics,
    entropy_term,
    less_costs,
    normal,
    once_in,
    wanted_entropy,
    with_cost_critics,
    with_warm_choices,
    without_costs,
)


class State(NamedTuple):
    critic: Trainable[Network]
    target_critic: Target[Network]
    policy: ActorState


@dataclass(frozen=True, kw_only=True)
class SAC(WithTemperature, WithCritic, WithReplay):
    """Soft actor-critic: a random actor that is paid for its entropy too."""

    accepts = ("continuous", "mixed")
    can_point = keeps_limits = True

    def init(self, spec: Spec, key: Array) -> State:
        actor_key, critic_key = jax.random.split(key)
        critic = with_cost_critics(self, create_critics(self, 2, spec, critic_key), spec, key)
        policy = self.first_policy(critic.torso.size, spec, actor_key)
        return State(self.critic_optimiser.start(critic), self.target_of(critic), policy)

    def policy_networks(self, state: State) -> PolicyNetworks:
        torso, critics = state.critic.model
        return PolicyNetworks(torso, state.policy.actor.model, without_costs(critics))

    def act(
        self, state: State, observation: Observation, carry: Array, clock: Clock, key: Array
    ) -> Decision:
        features = state.critic.model.torso(observation)
        distribution = state.policy.actor.model.distribution(features, observation.mask)
        return self.sample_with_noise(distribution, carry, clock, key)

    def targets(self, state: State, batch: Batch, draw: Array) -> Float[Array, " batch"]:
        """Equations 3 and 5, with a fresh action from the current actor."""
        torso, critics = state.target_critic.model
        features = torso(batch.next_observation)
        distribution = state.policy.actor.model.distribution(features, batch.next_observation.mask)
        action, log_probability = distribution.from_draw(draw)
        value = critics(features, action).min(0) - entropy_term(self, state.policy, log_probability)
        return batch.reward + batch.discount * value

    def improve(
        self,
        policy: ActorState,
        critics: Callable[[Array, Any], Array],
        features: Array,
        draw: Array,
        clock: Clock,
        mask: Array | None = None,
    ) -> ActorState:
        def loss(actor: SquashedGaussianActor) -> tuple[Array, Array]:
            """Equation 9."""
            action, log_probability = actor.distribution(features, mask).from_draw(draw)
            value = critics(features, action).min(0)
            each = entropy_term(self, policy, log_probability) - value
            return each.mean(), -log_probability.mean(0)

        return self.update_actor_and_temperature(policy, loss, draw.shape[-1], clock)

    def update_actor_and_temperature(
        self: WithTemperature,
        policy: ActorState,
        loss: Callable[[SquashedGaussianActor], tuple[Array, Array]],
        size: int,
        clock: Clock,
    ) -> ActorState:
        """A step of the actor, whose `loss` also gives its entropy, and one of the temperature."""
        actor, actor_loss, entropy = policy.actor.minimise(loss, clock)
        wanted = wanted_entropy(self, policy, size)

        def temperature_loss(log_temperature: Array) -> tuple[Array, None]:
            """Equation 18: with entropy to spare, its price falls."""
            return jnp.sum(log_temperature * (entropy - wanted)), None

        log_temperature = policy.log_temperature
        if self.learn_temperature:
            log_temperature, _, _ = log_temperature.minimise(temperature_loss, clock)
            log_temperature = with_warm_choices(log_temperature)
        return ActorState(actor, log_temperature, actor_loss, entropy)

    def learn(self, state: State, batch: Batch, clock: Clock, key: Array) -> Learned:
        """Algorithm 1: the critics, the actor, the temperature, and then the slow copies."""
        target_draw, actor_draw = normal(key, (2, *batch.action.shape))
        target = self.targets(state, batch, target_draw)

        def next_action(features: Array) -> Array:
            actor, mask = state.policy.actor.model, batch.next_observation.mask
            return actor.distribution(features, mask).from_draw(target_draw)[0]

        costs = cost_targets(state.target_critic.model, batch, next_action)

        def critic_loss(network: Network) -> tuple[Array, tuple[Array, Array]]:
            """Equation 5: both critics regress on the one target."""
            features = network.torso(batch.observation)
            values = network.head(features, batch.action)
            loss = jnp.mean(batch.weight * self.value_loss(target - values))
            return loss + cost_loss(network.head, features, batch, costs), (features, values)

        critic, value_loss, (features, values) = state.critic.minimise(critic_loss, clock)
        errors = jnp.abs(target - values).mean(0)
        metrics = {"value_loss": value_loss, "value": values.mean(), "value_error": errors.mean()}

        def worth(features: Array, action: Any) -> Array:
            head = critic.model.head
            return less_costs(head(features, action), head, features, action, batch)

        critics = critic.model.head if batch.cost is None else worth
        policy = once_in(
            self.actor_every,
            clock,
            lambda x: self.improve(x, critics, features, actor_draw, clock, batch.observation.mask),
            state.policy,
        )
        state = State(critic, state.target_critic.following(critic.model), policy)
        return Learned(state, metrics | self.actor_metrics(policy), errors)
