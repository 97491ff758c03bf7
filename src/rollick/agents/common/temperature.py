"""A random actor that is paid for its entropy at a learned price, as in SAC and TQC."""

import dataclasses
import math
from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array

from rollick.agents.base import Metrics
from rollick.agents.common.settings import WithNoise
from rollick.core import Spec
from rollick.networks.heads import SquashedGaussianActor
from rollick.networks.layers import MLP
from rollick.networks.optimiser import Trainable
from rollick.schedules import Schedule
from rollick.settings import setting


class ActorState(NamedTuple):
    """What the policy improvement step changes."""

    actor: Trainable[SquashedGaussianActor]
    log_temperature: Trainable[Array]
    actor_loss: Array
    entropy: Array


@dataclass(frozen=True, kw_only=True)
class WithTemperature(WithNoise):
    """Haarnoja et al. 2018, "Soft Actor-Critic Algorithms and Applications", section 5."""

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

    def first_policy(self, inputs: int, spec: Spec, key: Array) -> ActorState:
        actor = SquashedGaussianActor(
            MLP.create(inputs, 2 * spec.actions.size, self.architecture, key)
        )
        rate = self.temperature_learning_rate
        optimiser = dataclasses.replace(
            self.optimiser,
            learning_rate=self.learning_rate if rate is None else rate,
            weight_decay=0,
        )
        log_temperature = optimiser.start(jnp.float32(math.log(self.temperature or 1)))
        return ActorState(self.optimiser.start(actor), log_temperature, *jnp.zeros(2, jnp.float32))

    def current_temperature(self, policy: ActorState) -> Array | float:
        return jnp.exp(policy.log_temperature.model) if self.learn_temperature else self.temperature

    def actor_metrics(self, policy: ActorState) -> Metrics:
        temperature = jnp.asarray(self.current_temperature(policy))
        return {
            "actor_loss": policy.actor_loss,
            "entropy": policy.entropy,
            "temperature": temperature,
        }
