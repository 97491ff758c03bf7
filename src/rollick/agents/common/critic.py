"""Critics of a continuous action: building them, and a ready-made step toward one target."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from rollick.agents.base import Metrics
from rollick.agents.common.settings import WithCritic
from rollick.core import Batch, MixedActions, Spec
from rollick.maths.counting import Clock
from rollick.networks.heads import Critics, Network
from rollick.networks.mixed import MixedCritics
from rollick.networks.optimiser import Trainable
from rollick.networks.torso import Torso

# Features kept of each image. Among thousands, the critic would hardly notice the action.
SUMMARY = 50


class Fit(NamedTuple):
    critic: Trainable[Network]
    features: Array  # of the batch's observations, for the actor, which must not train the torso
    metrics: Metrics
    errors: Array


def create_critics(agent: WithCritic, count: int, spec: Spec, key: Array) -> Network:
    torso_key, head_key = jax.random.split(key)
    torso = critic_torso(agent, spec, torso_key)
    return Network(torso, critic_heads(agent, count, torso.size, spec, head_key))


def critic_torso(agent: WithCritic, spec: Spec, key: Array) -> Torso:
    return Torso.create(spec, agent.critic_architecture, key, SUMMARY)


def critic_heads(
    agent: WithCritic, count: int, inputs: int, spec: Spec, key: Array
) -> Critics | MixedCritics:
    if isinstance(spec.actions, MixedActions):
        return MixedCritics.create(count, inputs, spec.actions, agent.critic_architecture, key)
    return Critics.create(count, inputs + spec.actions.columns, agent.critic_architecture, key)


def fit_critics(
    agent: WithCritic,
    critic: Trainable[Network],
    batch: Batch,
    target: Float[Array, " batch"],
    clock: Clock,
) -> Fit:
    def loss(network: Network) -> tuple[Array, tuple[Array, Array]]:
        features = network.torso(batch.observation)
        values = network.head(features, batch.action)
        return jnp.mean(batch.weight * agent.value_loss(target - values)), (features, values)

    critic, value_loss, (features, values) = critic.minimise(loss, clock)
    errors = jnp.abs(target - values).mean(0)
    metrics = {"value_loss": value_loss, "value": values.mean(), "value_error": errors.mean()}
    return Fit(critic, features, metrics, errors)
