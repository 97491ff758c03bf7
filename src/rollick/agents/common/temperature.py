"""A stochastic actor that is paid for its entropy at a learned temperature, as in SAC and TQC."""

import dataclasses
import math
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array

from rollick.agents.base import ActionKind, Metrics
from rollick.agents.common.settings import WithNoise
from rollick.core import MixedActions, Spec
from rollick.networks.heads import SquashedGaussianActor
from rollick.networks.layers import MLP
from rollick.networks.mixed import MixedActor
from rollick.networks.optimiser import Trainable
from rollick.schedules import Schedule
from rollick.settings import setting


class ActorState(NamedTuple):
    """This is the part of the state that the policy improvement step changes."""

    actor: Trainable  # a `SquashedGaussianActor`, or with choices too a `MixedActor`
    log_temperature: Trainable[Array]
    actor_loss: Array
    entropy: Array


@dataclass(frozen=True, kw_only=True)
class WithTemperature(WithNoise):
    """The temperature is learned as in Haarnoja et al. 2018, section 5."""

    accepts: ClassVar[tuple[ActionKind, ...]] = ("continuous",)

    noise: Schedule = 0.0
    temperature: float = setting(
        1.0, "Weight of entropy; only its starting value if it is learned.", least=0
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
        """Create the actor and its temperature. Choices beside the numbers have a second one."""
        actions, architecture = spec.actions, self.architecture
        actor: SquashedGaussianActor | MixedActor
        if isinstance(actions, MixedActions):
            actor, zero = MixedActor.create(inputs, actions, architecture, key), jnp.zeros(2)
        else:
            actor = SquashedGaussianActor(MLP.create(inputs, 2 * actions.size, architecture, key))
            zero = jnp.float32(0)
        rate = self.temperature_learning_rate
        optimiser = dataclasses.replace(
            self.optimiser,
            learning_rate=self.learning_rate if rate is None else rate,
            weight_decay=0,
        )
        log_temperature = optimiser.start(zero + jnp.float32(math.log(self.temperature or 1)))
        return ActorState(self.optimiser.start(actor), log_temperature, jnp.float32(0), zero)

    def current_temperature(self, policy: ActorState) -> Array | float:
        return jnp.exp(policy.log_temperature.model) if self.learn_temperature else self.temperature

    def actor_metrics(self, policy: ActorState) -> Metrics:
        entropy, metrics = policy.entropy, {"actor_loss": policy.actor_loss}
        temperature = jnp.broadcast_to(self.current_temperature(policy), jnp.shape(entropy))
        if jnp.ndim(entropy):
            metrics |= {"spare_choice_entropy": entropy[1], "choice_temperature": temperature[1]}
            entropy, temperature = entropy[0], temperature[0]
        return metrics | {"entropy": entropy, "temperature": temperature}


def entropy_term(agent: WithTemperature, policy: ActorState, log_probability: Array) -> Array:
    """Multiply the log-probability by the temperature, summing over both if there are two."""
    term = agent.current_temperature(policy) * log_probability
    return term.sum(-1) if jnp.ndim(policy.entropy) else term


def wanted_entropy(agent: WithTemperature, policy: ActorState, columns: int) -> Array | float:
    """Return the target entropy. The choices' is 0, since theirs is measured from its target."""
    actor = policy.actor.model
    size = actor.numbers if isinstance(actor, MixedActor) else columns
    wanted = -size if agent.target_entropy is None else agent.target_entropy
    return jnp.array([wanted, 0]) if isinstance(actor, MixedActor) else wanted


def with_warm_choices(log_temperature: Trainable[Array]) -> Trainable[Array]:
    """Keep the choices' temperature from falling below the numbers' temperature.

    Doubt in a few states can meet the choices' whole target. Their temperature would then fall for
    ever, and everywhere else the softmax would saturate, and never learn another choice.
    """
    logs = log_temperature.model
    if not jnp.ndim(logs):
        return log_temperature
    return eqx.tree_at(lambda x: x.model, log_temperature, jnp.maximum(logs, logs[0]))
