"""Proximal policy optimisation.

Schulman et al. 2017, "Proximal Policy Optimization Algorithms". Play a rollout with the current
policy, estimate how much better than expected each action turned out, then make the better ones
likelier over several passes. Clipping removes the reward for moving any probability far from
where the rollout had it, which is what makes those passes safe. It has no replay: it needs more
steps than SAC, and far less arithmetic for each.

Departures from the paper: advantages are standardised over the rollout; gradients are clipped and
inputs normalised, as in the authors' code; the actor and the critic each have their own Adam. The
first action of a rollout is chosen just before the update, so that environments can step while it
runs, and its stored probability keeps its ratio right.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from rollick.agents.base import Decision, Learned, Metrics
from rollick.agents.options import WithCritic, WithRollouts
from rollick.core import Continuous, Observation, Spec, Transition
from rollick.maths.counting import Clock
from rollick.maths.losses import clipped_surrogate, estimated_kl, mean_where, standardised
from rollick.maths.returns import advantages
from rollick.nets.heads import Behaviour, CategoricalActor, GaussianActor, Network, StateValue
from rollick.nets.layers import MLP, Activation, Initialisation
from rollick.nets.optimiser import Trainable
from rollick.nets.torso import Torso
from rollick.replay.rollout import over_epochs, values_along
from rollick.schedules import Linear, Schedule
from rollick.settings import setting


class State(NamedTuple):
    actor: Trainable[Network]
    critic: Trainable[StateValue]


class Sample(NamedTuple):
    observation: Observation
    action: Array
    log_probability: Array  # when the action was taken
    advantage: Array
    target: Array
    valid: Array


@dataclass(frozen=True, kw_only=True)
class PPO(WithCritic, WithRollouts):
    """Proximal policy optimisation: clipped policy gradients on fresh rollouts."""

    accepts = ("choice", "choices", "continuous")

    learning_rate: Schedule = Linear(3e-4, 0)
    batch_size: int = 64
    hidden: tuple[int, ...] = (64, 64)
    activation: Activation = "tanh"
    initialisation: Initialisation = "orthogonal"
    adam_epsilon: float = 1e-5
    max_grad_norm: float | None = 0.5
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

    def init(self, spec: Spec, key: Array) -> State:
        torso_key, actor_key, critic_key = jax.random.split(key, 3)
        torso = Torso.create(spec, self.architecture, torso_key)
        mlp = MLP.create(torso.size, spec.actions.size, self.architecture, actor_key, 0.01)
        if isinstance(spec.actions, Continuous):
            log_std = jnp.full(spec.actions.size, self.log_std, jnp.float32)
            actor = Network(torso, GaussianActor(mlp, log_std))
        else:
            actor = Network(torso, CategoricalActor(mlp, spec.actions.sizes))
        critic = StateValue(MLP.create(torso.size, 1, self.critic_architecture, critic_key))
        return State(self.optimiser.start(actor), self.critic_optimiser.start(critic))

    def behaviour(self, state: State) -> Behaviour:
        return Behaviour(*state.actor.model, state.critic.model)

    def act(
        self, state: State, seen: Observation, carry: None, clock: Clock, key: Array
    ) -> Decision:
        torso, actor = state.actor.model
        distribution = actor.distribution(torso(seen), seen.mask)
        # The sample is stored unclipped: a clipped action has another probability.
        action = distribution.sample(key)
        return Decision(action, extras=distribution.log_probability(action))

    def samples(self, state: State, rollout: Transition[Observation]) -> Sample:
        torso, critic = state.actor.model.torso, state.critic.model
        value, next_value = values_along(lambda seen: critic(torso(seen)), rollout)
        ends = rollout.terminated, rollout.truncated, rollout.valid

        def estimate(gae_lambda: float) -> Array:
            return advantages(rollout.reward, value, next_value, *ends, self.gamma, gae_lambda)

        advantage = estimate(self.gae_lambda)
        target = value + (advantage if self.value_target == "gae" else estimate(1.0))
        advantage = standardised(advantage, rollout.valid)
        return Sample(
            rollout.observation, rollout.action, rollout.extras, advantage, target, rollout.valid
        )

    def total_loss(
        self, actor: Network, critic: StateValue, batch: Sample, clock: Clock
    ) -> tuple[Array, Metrics]:
        """Equation 9, negated."""
        features = actor.torso(batch.observation)
        distribution = actor.head.distribution(features, batch.observation.mask)
        log_ratio = distribution.log_probability(batch.action) - batch.log_probability
        ratio, clip_range, value = jnp.exp(log_ratio), clock.read(self.clip_range), critic(features)
        terms = {
            "actor_loss": -clipped_surrogate(ratio, batch.advantage, clip_range),
            "value_loss": self.value_loss(batch.target - value),
            "entropy": distribution.entropy(),
            "value": value,
            "value_error": jnp.abs(batch.target - value),
            "kl": estimated_kl(log_ratio),
            "clip_fraction": 1.0 * (jnp.abs(ratio - 1) > clip_range),
        }
        means = {name: mean_where(term, batch.valid) for name, term in terms.items()}
        bonus = clock.read(self.entropy_coefficient) * means["entropy"]
        return means["actor_loss"] + self.value_coefficient * means["value_loss"] - bonus, means

    def learn(
        self, state: State, batch: Transition[Observation], clock: Clock, key: Array
    ) -> Learned:
        def update(state: State, minibatch: Sample) -> tuple[State, Metrics]:
            differentiate = jax.grad(self.total_loss, argnums=(0, 1), has_aux=True)
            gradients, metrics = differentiate(
                state.actor.model, state.critic.model, minibatch, clock
            )
            actor = state.actor.descend(gradients[0], clock)
            return State(actor, state.critic.descend(gradients[1], clock)), metrics

        samples = self.samples(state, batch)
        return Learned(*over_epochs(update, state, samples, self.epochs, self.batch_size, key))
