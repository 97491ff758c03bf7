"""Revisited behaviour-regularised actor-critic.

Tarasov et al. 2023, "Revisiting the Minimalist Approach to Offline Reinforcement Learning". It is
TD3 with a penalty for straying from the logged action, in the actor's loss and in the critic's
target, and with normalised layers in the critics. TD3+BC (Fujimoto and Gu 2021) is the case with no
penalty in the target and no normalised layers.

Departures from the paper, whose two penalties are tuned for each dataset: unless `actor_penalty` is
given, the actor's is whatever keeps it `stray` times as far from the behaviour policy's usual
action as that policy's own noise is; and the critic's is in units of the rewards' size.
"""

import dataclasses
import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from rollick.agents.base import Decision, Learned
from rollick.agents.common.critic import create_critics, fit_critics
from rollick.agents.common.from_logs import WithLog, size_of
from rollick.agents.common.settings import WithCritic, WithNoise
from rollick.agents.td3 import State, create_actor
from rollick.buffers.replay import ReplayBuffer
from rollick.core import Batch, Observation, Spec
from rollick.maths.counting import Clock
from rollick.maths.keys import normal
from rollick.maths.noise import smoothed
from rollick.networks.heads import DeterministicActor, PolicyNetworks
from rollick.schedules import Schedule
from rollick.settings import setting


@dataclass(frozen=True, kw_only=True)
class ReBRAC(WithNoise, WithCritic, WithLog):
    """ReBRAC: from a log, climb a critic while staying near the logged actions."""

    accepts = ("continuous",)

    hidden: tuple[int, ...] = (256, 256, 256)
    critic_layer_norm: bool | None = True
    batch_size: int = 1024
    learning_rate: Schedule = 1e-3
    normalise_rewards: bool = True
    stray: float = setting(
        1.0, "How far the actor may go from the behaviour policy, in units of its noise.", above=0
    )
    actor_penalty: float | None = setting(
        None, "A fixed penalty on the actor's squared distance, in place of that.", least=0
    )
    critic_penalty: float = setting(0.003, "The penalty in a target, in typical rewards.", least=0)
    actor_every: int = setting(2, "Critic updates for each of the actor's.", least=1, most=1000)
    target_noise: float = setting(0.2, "Sigma of the noise on a target's action.", least=0)
    target_noise_clip: float = setting(0.5, "Largest size of that noise.", least=0)

    def buffer(self, spec: Spec, frames: int, most_steps: int | None) -> ReplayBuffer:
        return dataclasses.replace(super().buffer(spec, frames, most_steps), next_actions=True)

    def init(self, spec: Spec, key: Array) -> State:
        actor_key, critic_key = jax.random.split(key)
        critic = create_critics(self, 2, spec, critic_key)
        delayed = create_actor(self, self.target_of(critic), spec, actor_key)
        return State(self.critic_optimiser.start(critic), delayed)

    def policy_networks(self, state: State) -> PolicyNetworks:
        torso, critics = state.critic.model
        return PolicyNetworks(torso, state.delayed.actor.model, critics)

    def act(
        self, state: State, observation: Observation, carry: Array, clock: Clock, key: Array
    ) -> Decision:
        action = state.delayed.actor.model(state.critic.model.torso(observation))
        return self.with_noise(action, carry, clock, key)

    def targets(self, state: State, batch: Batch, key: Array) -> Float[Array, " batch"]:
        torso, critics = state.delayed.target_critic.model
        features = torso(batch.next_observation)
        action = state.delayed.target_actor.model(features)
        draw = normal(key, action.shape)
        action = smoothed(action, draw, self.target_noise, self.target_noise_clip)
        weight = self.critic_penalty * jnp.abs(batch.reward).mean()
        assert batch.next_action is not None
        penalty = weight * ((action - batch.next_action) ** 2).sum(-1)
        return batch.reward + batch.discount * (critics(features, action).min(0) - penalty)

    def ascent(self, value: Array, slope: Array, offset: Array) -> Array:
        """Return minus the loss's gradient in the action, from Q, its slope and action - logged.

        With both terms of size 1, they cancel where the mean offset d, beside noise of size n, has
        d / hypot(d, n) = stray / hypot(stray, 1), and so d = stray x n.
        """
        if self.actor_penalty is not None:
            return slope / jnp.abs(value).mean() - 2 * self.actor_penalty * offset
        share = self.stray / math.hypot(self.stray, 1)
        return share * slope / size_of(slope) - offset / size_of(offset)

    def learn(self, state: State, batch: Batch, clock: Clock, key: Array) -> Learned:
        fit = fit_critics(self, state.critic, batch, self.targets(state, batch, key), clock)

        def loss(actor: DeterministicActor) -> tuple[Array, Array]:
            action = actor(fit.features)
            taken = jax.lax.stop_gradient(action)
            value, back = jax.vjp(lambda x: fit.critic.model.head(fit.features, x).min(0), taken)
            ascent = self.ascent(value, back(jnp.ones_like(value))[0], taken - batch.action)
            return -jnp.mean(batch.weight * (ascent * action).sum(-1)), size_of(
                taken - batch.action
            )

        delayed = state.delayed.every(self.actor_every, loss, fit.critic.model, clock)
        metrics = fit.metrics | {"action_distance": delayed.actor_loss}
        return Learned(State(fit.critic, delayed), metrics, fit.errors)
