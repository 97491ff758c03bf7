"""Soft actor-critic.

Haarnoja et al. 2018, "Soft Actor-Critic Algorithms and Applications". The actor is paid for its
entropy, weighted by the temperature, as well as for reward, so it explores for as long as that
loses little. Like TD3 it has two critics and trusts the lower. Unlike TD3 its actor is stochastic,
which smooths the targets by itself and needs no target actor. The temperature is learned so that
the entropy settles at `target_entropy`.

Departures from the paper: the temperature is learned through its logarithm, which keeps it
positive and has the same fixed point. `noise`, `actor_every` and `atoms` are off by default.
Choices beside the numbers are averaged over exactly, at a temperature of their own (Delalleau et
al. 2019, "Discrete and Continuous Action Representation for Practical RL in Video Games").
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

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
    WithAtoms,
    WithTemperature,
    categorical_targets,
    entropy_term,
    normal,
    once_in,
    wanted_entropy,
    with_warm_choices,
)


class State(NamedTuple):
    critic: Trainable[Network]
    target_critic: Target[Network]
    policy: ActorState


@dataclass(frozen=True, kw_only=True)
class SAC(WithTemperature, WithAtoms):
    """Soft actor-critic: a random actor that is paid for its entropy too."""

    accepts = ("continuous", "mixed")
    can_point = True

    def init(self, spec: Spec, key: Array) -> State:
        actor_key, critic_key = jax.random.split(key)
        network = self.first_critics(2, spec, critic_key)
        critic, target_critic = self.start_critic(network, spec, key)
        policy = self.first_policy(network.torso.size, spec, actor_key)
        return State(critic, target_critic, policy)

    def policy_networks(self, state: State) -> PolicyNetworks:
        torso, critics = state.critic.model
        return PolicyNetworks(torso, state.policy.actor.model, self.unwrap_critic(critics))

    def act(
        self, state: State, observation: Observation, carry: Array, clock: Clock, key: Array
    ) -> Decision:
        features = state.critic.model.torso(observation)
        distribution = state.policy.actor.model.distribution(features, observation.mask)
        return self.sample_with_noise(distribution, carry, clock, key)

    def targets(self, state: State, batch: Batch, draw: Array) -> Float[Array, "batch *atom"]:
        """Return the targets of equations 3 and 5, with a fresh action from the current actor."""
        torso, critics = state.target_critic.model
        features = torso(batch.next_observation)
        distribution = state.policy.actor.model.distribution(features, batch.next_observation.mask)
        action, log_probability = distribution.from_draw(draw)
        bonus = -entropy_term(self, state.policy, log_probability)
        if self.atoms:
            return categorical_targets(critics, features, action, bonus, batch)
        return batch.reward + batch.discount * (critics(features, action).min(0) + bonus)

    def improve(
        self,
        policy: ActorState,
        critics: Callable[..., Array],
        features: Array,
        draw: Array,
        clock: Clock,
        mask: Array | None = None,
    ) -> ActorState:
        def loss(actor: SquashedGaussianActor) -> tuple[Array, Array]:
            """The actor's loss is equation 9."""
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
        """Update the actor, whose `loss` also gives its entropy, and then the temperature."""
        actor, actor_loss, entropy = policy.actor.minimise(loss, clock)
        log_temperature = update_temperature(self, policy, entropy, size, clock)
        return ActorState(actor, log_temperature, actor_loss, entropy)

    def learn(self, state: State, batch: Batch, clock: Clock, key: Array) -> Learned:
        """Update the critics, the actor, the temperature and the target networks (algorithm 1)."""
        target_draw, actor_draw = normal(key, (2, *batch.action.shape))
        target = self.targets(state, batch, target_draw)

        def next_action(features: Array) -> Array:
            actor, mask = state.policy.actor.model, batch.next_observation.mask
            return actor.distribution(features, mask).from_draw(target_draw)[0]

        def critic_loss(network: Network) -> tuple[Array, tuple[Array, Array, Array]]:
            """Both critics regress on the one target, as in equation 5."""
            features = network.torso(batch.observation)
            losses, values, errors = self.compare_with_target(
                network.head, features, batch.action, target
            )
            return jnp.mean(batch.weight * losses), (features, values, jnp.abs(errors).mean(0))

        critic, value_loss, (features, values, errors), critics = self.update_critic(
            state.critic, state.target_critic, critic_loss, next_action, batch, clock
        )
        metrics = {"value_loss": value_loss, "value": values.mean(), "value_error": errors.mean()}
        policy = once_in(
            self.actor_every,
            clock,
            lambda x: self.improve(x, critics, features, actor_draw, clock, batch.observation.mask),
            state.policy,
        )
        state = State(critic, state.target_critic.following(critic.model), policy)
        return Learned(state, metrics | self.actor_metrics(policy), errors)


def update_temperature(
    agent: WithTemperature, policy: ActorState, entropy: Array, size: int, clock: Clock
) -> Trainable[Array]:
    """Descend equation 18: the temperature falls while the entropy is above its target."""
    if not agent.learn_temperature:
        return policy.log_temperature
    target_entropy = wanted_entropy(agent, policy, size)

    def loss(log_temperature: Array) -> tuple[Array, None]:
        return jnp.sum(log_temperature * (entropy - target_entropy)), None

    return with_warm_choices(policy.log_temperature.minimise(loss, clock)[0])
