"""DDPG in a parameterised action space.

Hausknecht and Stone 2016, "Deep Reinforcement Learning in Parameterized Action Space". The actor
gives a score for each choice and the parameters of them all, and the choice with the best score is
taken. To the critic that is one continuous action, so DDPG applies. Two things make it work: the
actor's outputs are kept in bounds by inverting their gradients, since tanh saturates; and a target
is mixed with the return that the episode really went on to have (the same authors' "On-Policy vs.
Off-Policy Updates for Deep Reinforcement Learning").

Departures from the paper: updates are spread over the steps, not saved for an episode's end
(`update_unit` changes that), and the return of an episode that ran out of time is bootstrapped.
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from rollick.agents.base import Decision, Learned
from rollick.agents.common.critic import create_critics
from rollick.agents.common.parameterised import State, WithParameters
from rollick.core import Batch, Observation, Spec
from rollick.maths.counting import Clock
from rollick.networks.heads import Network, PolicyNetworks
from rollick.networks.layers import Activation
from rollick.networks.parameterised import BoundedActor
from rollick.schedules import Linear, Schedule


@dataclass(frozen=True, kw_only=True)
class PADDPG(WithParameters):
    """Parameterised-action DDPG: the choice's scores are continuous outputs too."""

    learning_rate: Schedule = 1e-5
    batch_size: int = 32
    hidden: tuple[int, ...] = (1024, 512, 256, 128)
    activation: Activation = "leaky-relu"
    adam_betas: tuple[float, float] = (0.95, 0.999)
    buffer_size: int = 500_000
    updates_per_step: float = 0.1
    tau: float | None = 1e-3
    epsilon: Schedule = Linear(1, 0.1, 1e5)
    monte_carlo: float = 0.5

    def init(self, spec: Spec, key: Array) -> State:
        actor_key, critic_key = jax.random.split(key)
        critic = create_critics(self, 1, spec, critic_key)
        return self.start(spec, spec.actions.size, critic, actor_key)

    def policy_networks(self, state: State) -> PolicyNetworks:
        torso, critic = state.critic.model
        return PolicyNetworks(torso, state.actor.model, critic)

    def act(
        self, state: State, observation: Observation, carry: Array, clock: Clock, key: Array
    ) -> Decision:
        actor = state.actor.model
        action = actor(state.critic.model.torso(observation), observation.mask)
        return self.explore(action, actor.scores, carry, clock, key)

    def targets(self, state: State, batch: Batch) -> Float[Array, " batch"]:
        torso, critic = state.target_critic.model

        def value(observation: Observation) -> Array:
            features = torso(observation)
            return critic.value(features, state.target_actor.model(features, observation.mask))

        return self.mixed_targets(batch, value)

    def learn(self, state: State, batch: Batch, clock: Clock, key: Array) -> Learned:
        target = self.targets(state, batch)

        def critic_loss(network: Network) -> tuple[Array, tuple[Array, Array]]:
            """The critic reads the scores and all the parameters, as replay holds them."""
            features = network.torso(batch.observation)
            values = network.head(features, batch.action)
            return jnp.mean(batch.weight * self.value_loss(target - values)), (features, values)

        critic, value_loss, (features, values) = state.critic.minimise(critic_loss, clock)
        errors = jnp.abs(target - values).mean(0)
        metrics = {"value_loss": value_loss, "value": values.mean(), "value_error": errors.mean()}

        def loss(actor: BoundedActor) -> tuple[Array, None]:
            action = actor(features, batch.observation.mask)
            return -critic.model.head.value(features, action).mean(), None

        actor, actor_loss, _ = state.actor.minimise(loss, clock)
        return Learned(state.following(actor, critic), metrics | {"actor_loss": actor_loss}, errors)
