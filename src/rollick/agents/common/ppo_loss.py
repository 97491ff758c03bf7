"""PPO's settings and its objective, which one agent and a team both use."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from rollick.agents.base import Learned, Metrics
from rollick.agents.common.settings import WithCritic, WithRollouts
from rollick.core import Choices, Observation, Parameterised
from rollick.maths.counting import Clock
from rollick.maths.losses import clipped_surrogate, estimated_kl
from rollick.maths.returns import advantages
from rollick.networks.heads import CategoricalActor, GaussianActor
from rollick.networks.layers import MLP, Activation, Initialisation
from rollick.networks.parameterised import HybridActor
from rollick.schedules import Schedule
from rollick.settings import setting


class Sample(NamedTuple):
    observation: Observation
    action: Array
    log_probability: Array  # when the action was taken
    advantage: Array
    target: Array
    valid: Array


@dataclass(frozen=True, kw_only=True)
class WithClipping(WithCritic, WithRollouts):
    """Schulman et al. 2017, "Proximal Policy Optimization Algorithms"."""

    hidden: tuple[int, ...] = (64, 64)
    activation: Activation = "tanh"
    initialisation: Initialisation = "orthogonal"
    adam_epsilon: float = 1e-5
    normalise_observations: bool = True
    normalise_rewards: bool = True
    clip_range: Schedule = setting(0.2, "How far a probability ratio may move from 1.", least=0)
    gae_lambda: float = setting(0.95, "Reach of an advantage: 0 is one step.", least=0, most=1)
    value_target: Literal["gae", "returns"] = setting(
        "gae", "Regress values on the lambda-return, or on the plain discounted return."
    )
    value_coefficient: float = setting(0.5, "Weight of the value loss.", least=0)
    entropy_coefficient: Schedule = setting(0.0, "Weight of the entropy bonus.", least=0)
    log_std: float = setting(0.0, "Starting log deviation of a continuous action.", fixed=True)

    def actor_head(self, actions: Any, inputs: int, key: Array) -> Any:
        mlp = MLP.create(inputs, actions.outputs, self.architecture, key, 0.01)
        if isinstance(actions, Parameterised):
            log_std = jnp.full(sum(actions.sizes), self.log_std, jnp.float32)
            return HybridActor(mlp, log_std, actions.sizes)
        if isinstance(actions, Choices):
            return CategoricalActor(mlp, actions.sizes)
        return GaussianActor(mlp, jnp.full(actions.size, self.log_std, jnp.float32))

    def estimates(
        self, reward: Array, value: Array, next_value: Array, *ends: Array
    ) -> tuple[Array, Array]:
        """Advantages and value targets. `ends` are terminated, truncated and valid."""
        terminated, truncated, valid = ends

        def estimate(gae_lambda: float) -> Array:
            return advantages(
                reward, value, next_value, terminated, truncated, valid, self.gamma, gae_lambda
            )

        advantage = estimate(self.gae_lambda)
        return advantage, value + (advantage if self.value_target == "gae" else estimate(1.0))

    def terms(
        self, batch: Sample, log_probability: Array, entropy: Array, value: Array, clock: Clock
    ) -> Metrics:
        """The parts of the loss and what is logged beside them, for each sample.

        A choice and its parameters have a ratio each, and their clipped losses are added.
        """
        log_ratio = (log_probability - batch.log_probability).reshape(*value.shape, -1)
        advantage = jnp.broadcast_to(batch.advantage[..., None], log_ratio.shape)
        ratio, clip_range = jnp.exp(log_ratio), clock.read(self.clip_range)
        return {
            "actor_loss": -clipped_surrogate(ratio, advantage, clip_range).sum(-1),
            "value_loss": self.value_loss(batch.target - value),
            "entropy": entropy,
            "value": value,
            "value_error": jnp.abs(batch.target - value),
            "kl": estimated_kl(log_ratio).sum(-1),
            "clip_fraction": (jnp.abs(ratio - 1) > clip_range).mean(-1),
        }

    def combined(self, means: Metrics, clock: Clock) -> Array:
        """Equation 9, negated."""
        bonus = clock.read(self.entropy_coefficient) * means["entropy"]
        return means["actor_loss"] + self.value_coefficient * means["value_loss"] - bonus

    def descend(
        self,
        loss: Callable[[Any, Any, Sample, Clock], tuple[Array, Metrics]],
        state: Any,
        samples: Sample,
        clock: Clock,
        key: Array,
    ) -> Learned:
        """Every epoch's minibatch updates of `loss(actor, critic, minibatch, clock)`.

        `state` is a named tuple with an `actor` and a `critic`.
        """

        def update(state: Any, minibatch: Sample) -> tuple[Any, Metrics]:
            differentiate = jax.grad(loss, argnums=(0, 1), has_aux=True)
            gradients, metrics = differentiate(
                state.actor.model, state.critic.model, minibatch, clock
            )
            actor = state.actor.descend(gradients[0], clock)
            critic = state.critic.descend(gradients[1], clock)
            return state._replace(actor=actor, critic=critic), metrics

        return self.over_epochs(update, state, samples, key)
