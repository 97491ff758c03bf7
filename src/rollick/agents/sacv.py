"""Soft actor-critic as first published, with a value network.

Haarnoja et al. 2018, "Soft Actor-Critic: Off-Policy Maximum Entropy Deep Reinforcement Learning
with a Stochastic Actor". A network V learns what a state is worth, entropy included. The critics
regress on V's target network, where the later SAC draws an action and asks their own targets.
The temperature is fixed, so the size of the rewards decides how random the actor is.

Departures from the paper: the actor climbs the lower critic, as the text says and the authors'
code does not. `noise` is an addition, off by default, which driving needs to get under way.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from rollick.agents.base import Decision, Learned
from rollick.agents.common.critic import create_critics, fit_critics
from rollick.agents.common.settings import WithCritic, WithNoise, WithReplay
from rollick.core import Batch, Observation, Spec
from rollick.maths.counting import Clock
from rollick.maths.keys import normal
from rollick.networks.heads import (
    Network,
    PolicyNetworks,
    SoftCritics,
    SquashedGaussianActor,
    StateValue,
)
from rollick.networks.layers import MLP
from rollick.networks.optimiser import Target, Trainable
from rollick.schedules import Schedule
from rollick.settings import setting


class State(NamedTuple):
    actor: Trainable[SquashedGaussianActor]
    critic: Trainable[Network]
    value: Trainable[StateValue]
    target_value: Target[StateValue]


@dataclass(frozen=True, kw_only=True)
class SACV(WithNoise, WithCritic, WithReplay):
    """The first soft actor-critic: a value network, and a fixed temperature."""

    accepts = ("continuous",)

    reward_scale: float = 5.0
    noise: Schedule = 0.0
    temperature: float = setting(1.0, "Weight of entropy.", least=0)

    def init(self, spec: Spec, key: Array) -> State:
        actor_key, critic_key, value_key = jax.random.split(key, 3)
        critic = create_critics(self, 2, spec, critic_key)
        inputs = critic.torso.size
        actor = MLP.create(inputs, 2 * spec.actions.size, self.architecture, actor_key)
        value = StateValue(MLP.create(inputs, 1, self.critic_architecture, value_key))
        return State(
            actor=self.optimiser.start(SquashedGaussianActor(actor)),
            critic=self.critic_optimiser.start(critic),
            value=self.critic_optimiser.start(value),
            target_value=self.target_of(value),
        )

    def policy_networks(self, state: State) -> PolicyNetworks:
        torso, critics = state.critic.model
        return PolicyNetworks(torso, state.actor.model, SoftCritics(critics, state.value.model))

    def act(
        self, state: State, observation: Observation, carry: Array, clock: Clock, key: Array
    ) -> Decision:
        distribution = state.actor.model.distribution(state.critic.model.torso(observation))
        return self.sample_with_noise(distribution, carry, clock, key)

    def targets(self, state: State, batch: Batch) -> Float[Array, " batch"]:
        """Return the targets of equation 8."""
        features = state.critic.model.torso(batch.next_observation)
        return batch.reward + batch.discount * state.target_value.model(features)

    def learn(self, state: State, batch: Batch, clock: Clock, key: Array) -> Learned:
        target = self.targets(state, batch)
        critic, features, metrics, errors = fit_critics(self, state.critic, batch, target, clock)
        draw = normal(key, batch.action.shape)

        def actor_loss(actor: SquashedGaussianActor) -> tuple[Array, tuple[Array, Array]]:
            """The actor's loss is equation 12."""
            action, log_probability = actor.distribution(features).from_draw(draw)
            soft = critic.model.head(features, action).min(0) - self.temperature * log_probability
            return -soft.mean(), (soft, -log_probability.mean())

        actor, policy_loss, (soft, entropy) = state.actor.minimise(actor_loss, clock)

        def value_loss(value: StateValue) -> tuple[Array, None]:
            """The value loss is equation 5, at the actions just drawn and not those in replay."""
            return jnp.mean(batch.weight * self.value_loss(soft - value(features))), None

        value, state_value_loss, _ = state.value.minimise(value_loss, clock)
        metrics |= {
            "actor_loss": policy_loss,
            "state_value_loss": state_value_loss,
            "entropy": entropy,
        }
        state = State(actor, critic, value, state.target_value.following(value.model))
        return Learned(state, metrics, errors)
