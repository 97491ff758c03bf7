"""PPO's settings and samples, which one agent and a team both use."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array

from rollick.agents.common.settings import WithCritic, WithRollouts
from rollick.core import Actions, Choices, MixedActions, Observation, Parameterised
from rollick.networks.heads import CategoricalActor, GaussianActor
from rollick.networks.layers import MLP, Activation, Initialisation
from rollick.networks.lists import choice_network
from rollick.networks.mixed import MixedActor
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
    cost_target: Array | None = None  # [..., cost], with limits
    value: Array | None = None  # when the rollout was played


@dataclass(frozen=True, kw_only=True)
class WithClipping(WithCritic, WithRollouts):
    """These are the settings of Schulman et al. 2017, "Proximal Policy Optimization Algorithms"."""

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
    value_clip_range: Schedule | None = setting(
        None, "How far a value may move in one rollout and still gain, in learned units.", least=0
    )
    target_kl: float | None = setting(
        None, "Leave a rollout once the policy's KL divergence passes 1.5 times this.", above=0
    )
    normalise_advantages: bool = setting(True, "Standardise the advantages of each rollout.")
    value_coefficient: float = setting(0.5, "Weight of the value loss.", least=0)
    entropy_coefficient: Schedule = setting(0.0, "Weight of the entropy bonus.", least=0)
    log_std: float = setting(0.0, "Starting log deviation of a continuous action.", fixed=True)

    def actor_head(
        self, actions: Actions, inputs: int, key: Array
    ) -> MixedActor | CategoricalActor | HybridActor | GaussianActor:
        if isinstance(actions, MixedActions):
            return MixedActor.create(inputs, actions, self.architecture, key, self.log_std)
        if isinstance(actions, Choices):
            widths, pointing = actions.widths, actions.pointing
            network = choice_network(inputs, widths, pointing, self.architecture, key, 0.01)
            return CategoricalActor(network, actions.sizes, actions.ordered)
        mlp = MLP.create(inputs, actions.outputs, self.architecture, key, 0.01)
        if isinstance(actions, Parameterised):
            log_std = jnp.full(sum(actions.sizes), self.log_std, jnp.float32)
            return HybridActor(mlp, log_std, actions.sizes)
        return GaussianActor(mlp, jnp.full(actions.size, self.log_std, jnp.float32))
