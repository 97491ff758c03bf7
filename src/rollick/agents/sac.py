"""Soft actor-critic.

Haarnoja et al. 2018, "Soft Actor-Critic Algorithms and Applications". The actor is paid for its
entropy as well as for reward, at a price called the temperature, so it explores for as long as
that costs little. Like TD3 it has two critics and trusts the lower. Unlike TD3 its actor is
random, which smooths the targets by itself and needs no slow copy. The temperature is learned so
that the entropy settles at `target_entropy`.

Departures from the paper: the temperature is learned through its logarithm, which keeps it
positive and has the same fixed point. `noise` and `actor_every` are additions, off by default.
"""

import dataclasses
import math
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from rollick.agents.base import Decision, Learned
from rollick.agents.critic import create_critics, fit_critics
from rollick.agents.options import WithCritic, WithNoise, WithReplay
from rollick.core import Batch, Observation, Spec
from rollick.maths.counting import Clock
from rollick.maths.keys import normal
from rollick.nets.heads import Behaviour, Critics, Network, SquashedGaussianActor
from rollick.nets.layers import MLP
from rollick.nets.optimiser import Target, Trainable, once_in
from rollick.schedules import Schedule
from rollick.settings import setting


class Improved(NamedTuple):
    """What the policy improvement step changes."""

    actor: Trainable[SquashedGaussianActor]
    log_temperature: Trainable[Array]
    actor_loss: Array
    entropy: Array


class State(NamedTuple):
    critic: Trainable[Network]
    target_critic: Target[Network]
    policy: Improved


@dataclass(frozen=True, kw_only=True)
class SAC(WithNoise, WithCritic, WithReplay):
    """Soft actor-critic: a random actor that is paid for its entropy too."""

    accepts = ("continuous",)

    noise: Schedule = 0.0
    temperature: float = setting(
        1.0, "Price of entropy; only its starting value if it is learned.", least=0
    )
    learn_temperature: bool = setting(True, "Move the temperature toward target_entropy.")
    target_entropy: float | None = setting(
        None, "Entropy to aim for, in nats; minus the action's size if unset."
    )
    temperature_learning_rate: Schedule | None = setting(
        None, "The temperature's own learning_rate.", least=0
    )
    actor_every: int = setting(1, "Critic updates for each of the actor's.", least=1, most=1000)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.temperature == 0:
            # No logarithm to learn from: a temperature of 0 can only be a fixed one.
            object.__setattr__(self, "learn_temperature", False)

    def init(self, spec: Spec, key: Array) -> State:
        actor_key, critic_key = jax.random.split(key)
        critic = create_critics(self, 2, spec, critic_key)
        actor = SquashedGaussianActor(
            MLP.create(critic.torso.size, 2 * spec.actions.size, self.architecture, actor_key)
        )
        rate = self.temperature_learning_rate
        optimiser = dataclasses.replace(
            self.optimiser,
            learning_rate=self.learning_rate if rate is None else rate,
            weight_decay=0,
        )
        log_temperature = optimiser.start(jnp.float32(math.log(self.temperature or 1)))
        policy = Improved(self.optimiser.start(actor), log_temperature, *jnp.zeros(2, jnp.float32))
        return State(self.critic_optimiser.start(critic), self.target_of(critic), policy)

    def behaviour(self, state: State) -> Behaviour:
        torso, critics = state.critic.model
        return Behaviour(torso, state.policy.actor.model, critics)

    def act(
        self, state: State, seen: Observation, carry: Array, clock: Clock, key: Array
    ) -> Decision:
        distribution = state.policy.actor.model.distribution(state.critic.model.torso(seen))
        return self.sample_with_noise(distribution, carry, clock, key)

    def price(self, policy: Improved) -> Array | float:
        return jnp.exp(policy.log_temperature.model) if self.learn_temperature else self.temperature

    def targets(self, state: State, batch: Batch, draw: Array) -> Float[Array, " batch"]:
        """Equations 3 and 5, with a fresh action from the current actor."""
        torso, critics = state.target_critic.model
        features = torso(batch.next_observation)
        action, log_probability = state.policy.actor.model.distribution(features).from_draw(draw)
        value = critics(features, action).min(0) - self.price(state.policy) * log_probability
        return batch.reward + batch.discount * value

    def improve(
        self, policy: Improved, critics: Critics, features: Array, draw: Array, clock: Clock
    ) -> Improved:
        def loss(actor: SquashedGaussianActor) -> tuple[Array, Array]:
            """Equation 9."""
            action, log_probability = actor.distribution(features).from_draw(draw)
            value = critics(features, action).min(0)
            return jnp.mean(self.price(policy) * log_probability - value), -log_probability.mean()

        actor, actor_loss, entropy = policy.actor.minimise(loss, clock)
        log_temperature = policy.log_temperature
        if self.learn_temperature:
            wanted = -draw.shape[-1] if self.target_entropy is None else self.target_entropy
            # The gradient of equation 18: with entropy to spare, its price falls.
            log_temperature = log_temperature.descend(entropy - wanted, clock)
        return Improved(actor, log_temperature, actor_loss, entropy)

    def learn(self, state: State, batch: Batch, clock: Clock, key: Array) -> Learned:
        target_draw, actor_draw = normal(key, (2, *batch.action.shape))
        target = self.targets(state, batch, target_draw)
        critic, features, metrics, errors = fit_critics(self, state.critic, batch, target, clock)
        policy = once_in(
            self.actor_every,
            clock,
            lambda policy: self.improve(policy, critic.model.head, features, actor_draw, clock),
            state.policy,
        )
        metrics |= {
            "actor_loss": policy.actor_loss,
            "entropy": policy.entropy,
            "temperature": jnp.asarray(self.price(policy)),
        }
        return Learned(
            State(critic, state.target_critic.following(critic.model), policy), metrics, errors
        )
