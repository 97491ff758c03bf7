"""Proximal policy optimisation.

Schulman et al. 2017, "Proximal Policy Optimization Algorithms". Play a rollout with the current
policy, estimate how much better than expected each action turned out, then make the better ones
likelier over several passes. Clipping removes the reward for moving any probability far from
where the rollout had it, which is what makes those passes safe. It has no replay: it needs more
steps than SAC, and far less arithmetic for each.

Departures from the paper: advantages are standardised over the rollout; gradients are clipped and
inputs normalised, as in the authors' code; the actor and the critic each have their own Adam. The
first action of a rollout is chosen just before the update, so that environments can step while it
runs, and its stored probability keeps its ratio right. `value_clip_range` and `target_kl` come
from the authors' later code, and are off by default.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from rollick.agents.parts import (
    Clock,
    Decision,
    Learned,
    Linear,
    Metrics,
    Network,
    Observation,
    PolicyNetworks,
    Sample,
    Schedule,
    Spec,
    Target,
    Torso,
    Trainable,
    Transition,
    WithStateCritic,
    advantages,
    clipped_surrogate,
    discount_over,
    estimated_kl,
    mean_where,
    setting,
    standardised,
    value_head,
    values_along,
)


class State(NamedTuple):
    actor: Trainable[Network]
    critic: Trainable[PyTree]  # a `StateValue`, or a wrapper of one
    magnet: Target[Network] | None = None  # a target network of the actor


@dataclass(frozen=True, kw_only=True)
class WithClippedLoss(WithStateCritic):
    """The loss and the update suit any leading axes, so MAPPO uses them for a team's members."""

    def estimates(
        self,
        reward: Array,
        value: Array,
        next_value: Array,
        *ends: Array,
        duration: Array | None = None,
    ) -> tuple[Array, Array]:
        """Return the advantages (equation 11) and the value targets."""
        (terminated, truncated, valid), discount = ends, discount_over(duration, self.gamma)

        def estimate(gae_lambda: float) -> Array:
            return advantages(
                reward, value, next_value, terminated, truncated, valid, discount, gae_lambda
            )

        advantage = estimate(self.gae_lambda)
        return advantage, value + (advantage if self.value_target == "gae" else estimate(1.0))

    def terms(
        self,
        batch: Sample,
        log_probability: Array,
        entropy: Array,
        value: Array,
        clock: Clock,
    ) -> Metrics:
        """Return the parts of the loss and the other metrics, for each sample.

        A choice and its parameters have a ratio each, and their clipped losses are added.
        """
        log_ratio = (log_probability - batch.log_probability).reshape(*value.shape, -1)
        advantage = jnp.broadcast_to(batch.advantage[..., None], log_ratio.shape)
        ratio, clip_range = jnp.exp(log_ratio), clock.read(self.clip_range)
        return {
            # Equation 7: min(ratio * advantage, clip(ratio, 1 - range, 1 + range) * advantage).
            "actor_loss": -clipped_surrogate(ratio, advantage, clip_range).sum(-1),
            "value_loss": self.clipped_value_loss(batch, value, clock),
            "entropy": entropy,
            "value": value,
            "value_error": jnp.abs(batch.target - value),
            "kl": estimated_kl(log_ratio).sum(-1),
            "clip_fraction": (jnp.abs(ratio - 1) > clip_range).mean(-1),
        }

    def clipped_value_loss(self, batch: Sample, value: Array, clock: Clock) -> Array:
        """As with the ratio, a value gains nothing by moving beyond the range, if there is one."""
        loss = self.value_loss(batch.target - value)
        if self.value_clip_range is None:
            return loss
        assert batch.value is not None
        reach = clock.read(self.value_clip_range)
        clipped = jnp.clip(value, batch.value - reach, batch.value + reach)
        return jnp.maximum(loss, self.value_loss(batch.target - clipped))

    def combined(self, means: Metrics, clock: Clock) -> Array:
        """Return the whole loss, which is equation 9 negated."""
        bonus = clock.read(self.entropy_coefficient) * means["entropy"]
        return means["actor_loss"] + self.value_coefficient * self.critic_loss(means) - bonus

    def descend(
        self,
        loss: Callable[[PyTree, PyTree, Sample, Clock], tuple[Array, Metrics]],
        state: PyTree,
        samples: Sample,
        clock: Clock,
        key: Array,
    ) -> Learned:
        """Descend `loss(actor, critic, minibatch, clock)` on each minibatch of each epoch.

        `state` is a named tuple with an `actor` and a `critic`.
        """

        def update(state: PyTree, minibatch: Sample) -> tuple[PyTree, Metrics]:
            differentiate = jax.grad(loss, argnums=(0, 1), has_aux=True)
            gradients, metrics = differentiate(
                state.actor.model, state.critic.model, minibatch, clock
            )
            actor = state.actor.descend(gradients[0], clock)
            critic = state.critic.descend(gradients[1], clock)
            return state._replace(actor=actor, critic=critic), metrics

        limit = self.target_kl
        has_moved_too_far = (lambda metrics: metrics["kl"] > 1.5 * limit) if limit else None
        return self.over_epochs(update, state, samples, key, clock, has_moved_too_far)


@dataclass(frozen=True, kw_only=True)
class PPO(WithClippedLoss):
    """Proximal policy optimisation: clipped policy gradients on fresh rollouts."""

    accepts = ("choice", "choices", "continuous", "mixed", "parameterised")
    can_point = True

    learning_rate: Schedule = Linear(3e-4, 0)
    batch_size: int = 64
    max_grad_norm: float | None = 0.5
    magnet: float = setting(
        0.0, "Pull toward a target policy, which steadies self-play.", least=0, fixed=True
    )
    magnet_tau: float = setting(0.03, "How far each rollout moves that target.", above=0, most=1)

    def init(self, spec: Spec, key: Array) -> State:
        torso_key, actor_key, critic_key = jax.random.split(key, 3)
        torso = Torso.create(spec, self.architecture, torso_key)
        actor = Network(torso, self.actor_head(spec.actions, torso.size, actor_key))
        critic = value_head(self, torso.size, spec, critic_key)
        magnet = Target(actor, jnp.float32(0), self.magnet_tau, 0) if self.magnet else None
        return State(self.optimiser.start(actor), self.critic_optimiser.start(critic), magnet)

    def policy_networks(self, state: State) -> PolicyNetworks:
        torso, actor = state.actor.model
        return PolicyNetworks(torso, actor, self.unwrap_critic(state.critic.model))

    def act(
        self, state: State, observation: Observation, carry: None, clock: Clock, key: Array
    ) -> Decision:
        torso, actor = state.actor.model
        distribution = actor.distribution(torso(observation), observation.mask)
        # The sample is stored unclipped: a clipped action has another probability.
        action = distribution.sample(key)
        return Decision(action, extras=distribution.log_probability(action))

    def samples(self, state: State, rollout: Transition[Observation]) -> Sample:
        torso, critic = state.actor.model.torso, state.critic.model
        value, next_value = values_along(lambda observation: critic(torso(observation)), rollout)
        ends = rollout.terminated, rollout.truncated, rollout.valid
        advantage, target = self.estimates(
            rollout.reward, value, next_value, *ends, duration=rollout.duration
        )
        samples = Sample(
            rollout.observation, rollout.action, rollout.extras, advantage, target, rollout.valid
        )
        samples = self.adjust_samples(samples._replace(value=value), rollout, ends, critic, torso)
        if not self.normalise_advantages:
            return samples
        return samples._replace(advantage=standardised(samples.advantage, rollout.valid))

    def total_loss(
        self, actor: Network, critic: PyTree, batch: Sample, clock: Clock
    ) -> tuple[Array, Metrics]:
        features = actor.torso(batch.observation)
        distribution = actor.head.distribution(features, batch.observation.mask)
        log_probability = distribution.log_probability(batch.action)
        terms = self.terms(batch, log_probability, distribution.entropy(), critic(features), clock)
        terms |= self.wrapper_terms(critic, features, batch)
        means = {name: mean_where(term, batch.valid) for name, term in terms.items()}
        return self.combined(means, clock), means

    def attracted(self, samples: Sample, magnet: Network) -> Sample:
        """Charge for the KL divergence from the magnet (Sokota et al. 2023, "A Unified Approach to
        Reinforcement Learning, Quantal Response Equilibria, and Two-Player Zero-Sum Games").

        Two players' gradients circle an equilibrium. This damps that, and since the magnet follows
        the policy, it leaves the equilibrium where it was, which entropy does not.
        """
        seen = samples.observation
        distribution = magnet.head.distribution(magnet.torso(seen), seen.mask)
        log_ratio = samples.log_probability - distribution.log_probability(samples.action)
        charge = self.magnet * log_ratio.reshape(*samples.valid.shape, -1).sum(-1)
        return samples._replace(advantage=samples.advantage - jnp.where(samples.valid, charge, 0))

    def learn(
        self, state: State, batch: Transition[Observation], clock: Clock, key: Array
    ) -> Learned:
        samples = self.samples(state, batch)
        if state.magnet:
            samples = self.attracted(samples, state.magnet.model)
            state = state._replace(magnet=state.magnet.following(state.actor.model))
        return self.descend(self.total_loss, state, samples, clock, key)
