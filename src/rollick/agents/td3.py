"""Twin delayed DDPG.

Fujimoto et al. 2018, "Addressing Function Approximation Error in Actor-Critic Methods". DDPG's
actor exploits its critic's errors. TD3 answers with three changes: two critics, of which a target
trusts the lower; noise on the target's action, so that a narrow peak is worth little; and an
actor and targets that move only at every second update.

The defaults are those of the authors' published code, which differ from the paper's runs in the
widths, the rate and the batch size. `output_penalty` is an addition, off by default.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from rollick.agents.parts import (
    MLP,
    Batch,
    Clock,
    Decision,
    Delayed,
    DeterministicActor,
    Learned,
    Network,
    Observation,
    PolicyNetworks,
    Spec,
    Target,
    Trainable,
    WithActionCritic,
    WithNoise,
    WithReplay,
    create_critics,
    normal,
    once_in,
    setting,
    smoothed,
)


class State(NamedTuple):
    critic: Trainable[Network]
    delayed: Delayed


def create_actor(
    agent: WithReplay, target_critic: Target[Network], spec: Spec, key: Array
) -> Delayed:
    """Create the actor, together with the target networks that move when it does."""
    inputs = target_critic.model.torso.size
    actor = DeterministicActor(MLP.create(inputs, spec.actions.size, agent.architecture, key))
    targets = agent.target_of(actor), target_critic
    return Delayed(agent.optimiser.start(actor), *targets, jnp.float32(0))


@dataclass(frozen=True, kw_only=True)
class TD3(WithNoise, WithActionCritic):
    """Twin delayed DDPG: two critics, a smoothed target and a slower actor."""

    accepts = ("continuous",)

    learning_starts: int = 25_000
    actor_every: int = setting(2, "Critic updates for each of the actor's.", least=1, most=1000)
    target_noise: float = setting(0.2, "Sigma of the noise on a target's action.", least=0)
    target_noise_clip: float = setting(0.5, "Largest size of that noise.", least=0)
    output_penalty: float = setting(0.0, "Weight on the square of the actor's outputs.", least=0)

    def init(self, spec: Spec, key: Array) -> State:
        actor_key, critic_key = jax.random.split(key)
        network = create_critics(self, 2, spec, critic_key)
        critic, target_critic = self.start_critic(network, spec, key)
        return State(critic, create_actor(self, target_critic, spec, actor_key))

    def policy_networks(self, state: State) -> PolicyNetworks:
        torso, critics = state.critic.model
        return PolicyNetworks(torso, state.delayed.actor.model, self.unwrap_critic(critics))

    def act(
        self, state: State, observation: Observation, carry: Array, clock: Clock, key: Array
    ) -> Decision:
        action = state.delayed.actor.model(state.critic.model.torso(observation))
        return self.with_noise(action, carry, clock, key)

    def targets(self, state: State, batch: Batch, key: Array) -> Float[Array, " batch"]:
        """Return the targets of equations 10 and 14."""
        torso, critics = state.delayed.target_critic.model
        features = torso(batch.next_observation)
        action = state.delayed.target_actor.model(features)
        draw = normal(key, action.shape)
        action = smoothed(action, draw, self.target_noise, self.target_noise_clip)
        return batch.reward + batch.discount * critics(features, action).min(0)

    def learn(self, state: State, batch: Batch, clock: Clock, key: Array) -> Learned:
        target = self.targets(state, batch, key)
        target_critic, target_actor = state.delayed.target_critic, state.delayed.target_actor.model

        def critic_loss(network: Network) -> tuple[Array, tuple[Array, Array]]:
            """Both critics regress on the one target."""
            features = network.torso(batch.observation)
            values = network.head(features, batch.action)
            return jnp.mean(batch.weight * self.value_loss(target - values)), (features, values)

        critic, value_loss, (features, values), critics = self.update_critic(
            state.critic, target_critic, critic_loss, target_actor, batch, clock
        )
        errors = jnp.abs(target - values).mean(0)
        metrics = {"value_loss": value_loss, "value": values.mean(), "value_error": errors.mean()}

        def loss(actor: DeterministicActor) -> tuple[Array, Array]:
            action, square = actor.with_square(features)
            value = critics.first(features, action).mean()
            return self.output_penalty * square.mean() - value, -value

        def catch_up(old: Delayed) -> Delayed:
            """Update the actor, and then move both target networks toward their networks."""
            actor, _, actor_loss = old.actor.minimise(loss, clock)
            target_actor = old.target_actor.following(actor.model, self.actor_every)
            target_critic = old.target_critic.following(critic.model, self.actor_every)
            return Delayed(actor, target_actor, target_critic, actor_loss)

        delayed = once_in(self.actor_every, clock, catch_up, state.delayed)
        return Learned(State(critic, delayed), metrics | {"actor_loss": delayed.actor_loss}, errors)
