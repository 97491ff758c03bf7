"""Truncated quantile critics.

Kuznetsov et al. 2020, "Controlling Overestimation Bias with Truncated Mixture of Continuous
Distributional Quantile Critics". SAC fights optimism by trusting the lower of two critics, which is
all or nothing. Here each critic learns quantiles of the return. A target pools them all and drops
the highest few, so `dropped_quantiles` sets how pessimistic it is. The actor climbs their mean.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from rollick.agents.base import Decision, Learned
from rollick.agents.common.critic import critic_torso
from rollick.agents.common.temperature import ActorState, WithTemperature
from rollick.agents.parts import WithActionCritic
from rollick.agents.sac import SAC
from rollick.core import Batch, Observation, Spec
from rollick.errors import Refused
from rollick.maths.counting import Clock
from rollick.maths.keys import normal
from rollick.maths.quantiles import lowest, midpoints, quantile_huber
from rollick.networks.heads import Network, PolicyNetworks, QuantileCritics, SquashedGaussianActor
from rollick.networks.optimiser import Target, Trainable, once_in
from rollick.schedules import Schedule
from rollick.settings import setting


class State(NamedTuple):
    critic: Trainable[Network]
    target_critic: Target[Network]
    policy: ActorState


@dataclass(frozen=True, kw_only=True)
class TQC(WithTemperature, WithActionCritic):
    """Truncated quantile critics: SAC with critics that learn the spread of returns."""

    critic_hidden: tuple[int, ...] | None = (512, 512, 512)
    loss: Literal["huber"] = "huber"
    critics: int = setting(5, "Critics whose quantiles are pooled.", least=1, most=50, fixed=True)
    quantiles: int = setting(25, "Quantiles of each critic.", least=2, most=1000, fixed=True)
    dropped_quantiles: int = setting(2, "How many a target drops, for each critic.", least=0)
    huber_threshold: Schedule = setting(
        1.0, "Errors under this are squared; 0 gives true quantiles.", least=0
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.dropped_quantiles >= self.quantiles:
            raise Refused(f"A target must keep some of the {self.quantiles} quantiles. Drop fewer.")

    def init(self, spec: Spec, key: Array) -> State:
        actor_key, torso_key, head_key = jax.random.split(key, 3)
        torso, architecture = critic_torso(self, spec, torso_key), self.critic_architecture
        inputs = torso.size + spec.actions.size
        head = QuantileCritics.create(self.critics, inputs, self.quantiles, architecture, head_key)
        critic, target_critic = self.start_critic(Network(torso, head), spec, key)
        return State(critic, target_critic, self.first_policy(torso.size, spec, actor_key))

    def policy_networks(self, state: State) -> PolicyNetworks:
        torso, critics = state.critic.model
        return PolicyNetworks(torso, state.policy.actor.model, self.unwrap_critic(critics))

    def act(
        self, state: State, observation: Observation, carry: Array, clock: Clock, key: Array
    ) -> Decision:
        distribution = state.policy.actor.model.distribution(state.critic.model.torso(observation))
        return self.sample_with_noise(distribution, carry, clock, key)

    def targets(self, state: State, batch: Batch, draw: Array) -> Float[Array, "batch kept"]:
        """Return targets from the pooled quantiles at a fresh action, without the highest."""
        torso, critics = state.target_critic.model
        features = torso(batch.next_observation)
        action, log_probability = state.policy.actor.model.distribution(features).from_draw(draw)
        pooled = critics(features, action).reshape(len(action), -1)
        kept = lowest(pooled, self.critics * (self.quantiles - self.dropped_quantiles))
        soft = kept - self.current_temperature(state.policy) * log_probability[:, None]
        return batch.reward[:, None] + batch.discount[:, None] * soft

    update_actor_and_temperature = SAC.update_actor_and_temperature

    def learn(self, state: State, batch: Batch, clock: Clock, key: Array) -> Learned:
        target_draw, actor_draw = normal(key, (2, *batch.action.shape))
        target = self.targets(state, batch, target_draw)

        def next_action(features: Array) -> Array:
            return state.policy.actor.model.distribution(features).from_draw(target_draw)[0]

        threshold = clock.read(self.huber_threshold)

        def critic_loss(network: Network) -> tuple[Array, tuple[Array, Array, Array]]:
            """Every quantile of every critic regresses on every target."""
            features = network.torso(batch.observation)
            quantiles = network.head(features, batch.action).reshape(len(target), -1)
            fractions = jnp.tile(midpoints(self.quantiles), self.critics)
            each = quantile_huber(quantiles, fractions, target, threshold) / len(fractions)
            return jnp.mean(batch.weight * each), (features, quantiles.mean(-1), each)

        critic, value_loss, (features, value, errors), critics = self.update_critic(
            state.critic, state.target_critic, critic_loss, next_action, batch, clock
        )

        def actor_loss(actor: SquashedGaussianActor) -> tuple[Array, Array]:
            """Nothing is dropped here: the targets have already been pessimistic once."""
            action, log_probability = actor.distribution(features).from_draw(actor_draw)
            bonus = -self.current_temperature(state.policy) * log_probability
            soft = critics.value(features, action) + bonus
            return -soft.mean(), -log_probability.mean()

        size = batch.action.shape[-1]
        policy = once_in(
            self.actor_every,
            clock,
            lambda x: self.update_actor_and_temperature(x, actor_loss, size, clock),
            state.policy,
        )
        metrics = {"value_loss": value_loss, "value": value.mean(), **self.actor_metrics(policy)}
        metrics["value_error"] = jnp.abs(target.mean(-1) - value).mean()
        state = State(critic, state.target_critic.following(critic.model), policy)
        return Learned(state, metrics, errors)
