"""Parametrised deep Q-networks.

Xiong et al. 2018, "Parametrized Deep Q-Networks Learning", join DQN and DDPG: an actor gives the
parameters of every choice, and a Q-network values each choice with them. The best choice is taken,
and the actor climbs the sum of the values. But each value then depends on the other choices'
parameters too, which sends false gradients to the actor. Bester et al. 2019, "Multi-Pass
Q-Networks for Deep Reinforcement Learning with Parameterised Action Spaces", value each choice in
a pass of its own, with the other parameters at zero.

Departures from the papers: the actor and the critic have one `tau`, and the actor has no fixed
linear layer beside it; `initial_parameters` sets its starting outputs.
"""

from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from rollick.agents.base import Decision, Learned
from rollick.agents.common.critic import critic_torso
from rollick.agents.common.parameterised import State, WithParameters
from rollick.core import Batch, Observation, Parameterised, Spec
from rollick.maths.counting import Clock
from rollick.maths.distributions import pick
from rollick.maths.noise import best_legal
from rollick.networks.heads import Network, PolicyNetworks
from rollick.networks.layers import MLP
from rollick.networks.parameterised import BoundedActor, ChoiceValues, Chooser
from rollick.schedules import Linear, Schedule


@dataclass(frozen=True, kw_only=True)
class ParametrisedDQN(WithParameters):
    multi_pass: ClassVar[bool]

    gamma: float = 0.9
    learning_rate: Schedule = 1e-4
    batch_size: int = 128
    hidden: tuple[int, ...] = (128,)
    buffer_size: int = 10_000
    learning_starts: int = 500
    tau: float | None = 0.1
    epsilon: Schedule = Linear(1, 0.01, 1000, "episodes")

    def init(self, spec: Spec, key: Array) -> State:
        assert isinstance(spec.actions, Parameterised)
        sizes, (torso_key, critic_key, actor_key) = spec.actions.sizes, jax.random.split(key, 3)
        torso = critic_torso(self, spec, torso_key)
        mlp = MLP.create(torso.size + sum(sizes), len(sizes), self.critic_architecture, critic_key)
        critic = Network(torso, ChoiceValues(mlp, sizes, self.multi_pass))
        return self.start(spec, 0, critic, actor_key)

    def policy_networks(self, state: State) -> PolicyNetworks:
        torso, critic = state.critic.model
        return PolicyNetworks(torso, Chooser(state.actor.model, critic))

    def trained_networks(self, state: State) -> PolicyNetworks:
        torso, critic = state.critic.model
        return PolicyNetworks(torso, Chooser(state.actor.model, critic), critic)

    def act(
        self, state: State, observation: Observation, carry: Array, clock: Clock, key: Array
    ) -> Decision:
        torso, critic = state.critic.model
        action = (
            Chooser(state.actor.model, critic)
            .distribution(torso(observation), observation.mask)
            .mode()
        )
        return self.explore(action, len(critic.sizes), carry, clock, key)

    def targets(self, state: State, batch: Batch) -> Float[Array, " batch"]:
        torso, critic = state.target_critic.model

        def best_value(observation: Observation) -> Array:
            features = torso(observation)
            values = critic(features, state.target_actor.model(features))
            return pick(values, best_legal(values, observation.mask))

        return self.mixed_targets(batch, best_value)

    def learn(self, state: State, batch: Batch, clock: Clock, key: Array) -> Learned:
        target, mask = self.targets(state, batch), batch.observation.mask

        def critic_loss(network: Network) -> tuple[Array, tuple[Array, Array]]:
            features = network.torso(batch.observation)
            value = network.head.value(features, batch.action)
            return jnp.mean(batch.weight * self.value_loss(target - value)), (features, value)

        critic, value_loss, (features, value) = state.critic.minimise(critic_loss, clock)

        def loss(actor: BoundedActor) -> tuple[Array, None]:
            """Every legal choice counts, or one that is not yet the best could never become so."""
            return -critic.model.head(features, actor(features)).sum(-1, where=mask).mean(), None

        actor, actor_loss, _ = state.actor.minimise(loss, clock)
        errors = jnp.abs(target - value)
        metrics = {"value_loss": value_loss, "value": value.mean(), "value_error": errors.mean()}
        return Learned(state.following(actor, critic), metrics | {"actor_loss": actor_loss}, errors)


@dataclass(frozen=True, kw_only=True)
class PDQN(ParametrisedDQN):
    """Parametrised DQN: an actor gives the parameters, and their values pick the choice."""

    multi_pass = False


@dataclass(frozen=True, kw_only=True)
class MPDQN(ParametrisedDQN):
    """Multi-pass DQN: P-DQN, with each choice valued on its own parameters alone."""

    multi_pass = True
