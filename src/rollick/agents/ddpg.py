"""Deep deterministic policy gradient.

Lillicrap et al. 2016, "Continuous control with deep reinforcement learning". DQN cannot take a
maximum over continuous actions, so an actor learns to give the best one: the critic learns
Q(s, a) from replay, and the actor climbs the critic's gradient. Noise added to the action does
the exploring.

Departures from the paper, which keep one critic for all the continuous methods: the action enters
the critic's first layer, not its second; the critic's last layer starts at the usual size; its
weight decay is decoupled from Adam, since the coupled kind drags values toward zero; and there is
no batch normalisation (see `normalise_observations` and `layer_norm`). `output_penalty` is an
addition, off by default.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from rollick.agents.parts import (
    MLP,
    Batch,
    Clock,
    Decision,
    DeterministicActor,
    Learned,
    Network,
    Observation,
    PolicyNetworks,
    Schedule,
    Spec,
    Target,
    Trainable,
    WithCritic,
    WithNoise,
    WithReplay,
    create_critics,
    setting,
)


class State(NamedTuple):
    actor: Trainable[DeterministicActor]
    critic: Trainable[Network]
    target_actor: Target[DeterministicActor]
    target_critic: Target[Network]


@dataclass(frozen=True, kw_only=True)
class DDPG(WithNoise, WithCritic, WithReplay):
    """Deep deterministic policy gradient: an actor that climbs its critic."""

    accepts = ("continuous",)

    learning_rate: Schedule = 1e-4
    critic_learning_rate: Schedule | None = 1e-3
    critic_weight_decay: float | None = 1e-2
    batch_size: int = 64
    hidden: tuple[int, ...] = (400, 300)
    tau: float | None = 1e-3
    noise: Schedule = 0.2
    noise_kind: Literal["gaussian", "ou"] = "ou"
    output_penalty: float = setting(0.0, "Weight on the square of the actor's outputs.", least=0)

    def init(self, spec: Spec, key: Array) -> State:
        actor_key, critic_key = jax.random.split(key)
        critic = create_critics(self, 1, spec, critic_key)
        actor = DeterministicActor(
            MLP.create(critic.torso.size, spec.actions.size, self.architecture, actor_key, 0.05)
        )
        return State(
            actor=self.optimiser.start(actor),
            critic=self.critic_optimiser.start(critic),
            target_actor=self.target_of(actor),
            target_critic=self.target_of(critic),
        )

    def policy_networks(self, state: State) -> PolicyNetworks:
        return PolicyNetworks(state.critic.model.torso, state.actor.model, state.critic.model.head)

    def act(
        self, state: State, observation: Observation, carry: Array, clock: Clock, key: Array
    ) -> Decision:
        action = state.actor.model(state.critic.model.torso(observation))
        return self.with_noise(action, carry, clock, key)

    def targets(self, state: State, batch: Batch) -> Float[Array, " batch"]:
        """Return the targets of equation 5, from both target networks."""
        torso, critic = state.target_critic.model
        features = torso(batch.next_observation)
        value = critic.value(features, state.target_actor.model(features))
        return batch.reward + batch.discount * value

    def learn(self, state: State, batch: Batch, clock: Clock, key: Array) -> Learned:
        target = self.targets(state, batch)

        def critic_loss(network: Network) -> tuple[Array, tuple[Array, Array]]:
            """The critic's loss is equation 4, on the action that replay holds."""
            features = network.torso(batch.observation)
            values = network.head(features, batch.action)
            return jnp.mean(batch.weight * self.value_loss(target - values)), (features, values)

        critic, value_loss, (features, values) = state.critic.minimise(critic_loss, clock)
        errors = jnp.abs(target - values).mean(0)
        metrics = {"value_loss": value_loss, "value": values.mean(), "value_error": errors.mean()}

        def loss(actor: DeterministicActor) -> tuple[Array, Array]:
            """The gradient of the actor's loss is equation 6."""
            action, square = actor.with_square(features)
            value = critic.model.head.value(features, action).mean()
            return self.output_penalty * square.mean() - value, -value

        actor, _, actor_loss = state.actor.minimise(loss, clock)
        state = State(
            actor=actor,
            critic=critic,
            target_actor=state.target_actor.following(actor.model),
            target_critic=state.target_critic.following(critic.model),
        )
        return Learned(state, metrics | {"actor_loss": actor_loss}, errors)
