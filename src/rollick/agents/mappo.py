"""PPO for teams.

Yu et al. 2022, "The Surprising Effectiveness of PPO in Cooperative Multi-Agent Games", and de Witt
et al. 2020, "Is Independent Learning All You Need in the StarCraft Multi-Agent Challenge?". Every
member runs PPO on its own reward, with its own probability ratio. The two differ only in what a
critic sees: the whole state in MAPPO, and the member's own observation in IPPO.

Departures from the papers: rewards are scaled in place of value targets; the value loss is neither
clipped nor Huber's unless asked; with memory, a critic reads its actor's and has none of its own.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import equinox as eqx
import jax
from jaxtyping import Array

from rollick.agents.base import Decision, Learned, Metrics
from rollick.agents.common.ppo_loss import Sample
from rollick.agents.common.team import WithTeam, by_member, means_where
from rollick.agents.parts import value_head
from rollick.agents.ppo import WithClippedLoss
from rollick.buffers.rollout import values_along
from rollick.core import CUT, GONE, PLAYING, Member, Observation, Spec, Transition
from rollick.maths.counting import Clock
from rollick.maths.losses import standardised
from rollick.networks.heads import PolicyNetworks
from rollick.networks.optimiser import Trainable
from rollick.networks.teams import Groups, TeamActor, TeamValues, Whole, central
from rollick.schedules import Schedule


class State(NamedTuple):
    actor: Trainable[TeamActor]
    critic: Trainable[TeamValues]


@dataclass(frozen=True, kw_only=True)
class TeamPPO(WithTeam, WithClippedLoss):
    """The loss and the update are PPO's, over one more axis for the members."""

    learning_rate: Schedule = 5e-4
    batch_size: int = 3200
    rollout_steps: int = 3200
    epochs: int = 15
    max_grad_norm: float | None = 10.0
    value_coefficient: float = 1.0
    entropy_coefficient: Schedule = 0.01
    share_actors: bool = True
    share_critics: bool = True

    def init(self, spec: Spec, key: Array) -> State:
        assert spec.team
        members, state = spec.team.members, spec.team.state
        actor_key, critic_key = jax.random.split(key)

        def head(member: Member, inputs: int, key: Array) -> eqx.Module:
            return value_head(self, inputs, spec, key)

        actors = self.actors(spec, lambda x, *rest: self.actor_head(x.actions, *rest), actor_key)
        viewers = [central(x, state) for x in members] if self.reads_state else members
        # A central critic's own memory would need the global state at every step of play.
        architecture = replace(self.critic_architecture, memory="borrowed" if self.memory else None)
        critics = Groups.create(viewers, spec, architecture, self.share_critics, head, critic_key)
        return State(
            self.optimiser.start(TeamActor(actors)),
            self.critic_optimiser.start(TeamValues(critics)),
        )

    def policy_networks(self, state: State) -> PolicyNetworks:
        return PolicyNetworks(Whole(), state.actor.model, self.unwrap_critic(state.critic.model))

    def act(
        self, state: State, observation: Observation, carry: None, clock: Clock, key: Array
    ) -> Decision:
        distribution = state.actor.model.distribution(observation, observation.mask)
        action = distribution.sample(key)
        return Decision(action, extras=distribution.assess(action)[0])

    def samples(self, state: State, rollout: Transition[Observation]) -> Sample:
        """A member's episode ends when the team's does, or when it leaves."""
        value, next_value = values_along(state.critic.model, rollout)
        after = rollout.next_observation.status
        terminated = rollout.terminated[..., None] | (after == GONE)
        truncated = rollout.truncated[..., None] | (after == CUT)
        valid = rollout.valid[..., None] & (rollout.observation.status == PLAYING)
        ends = terminated, truncated, valid
        advantage, target = self.estimates(rollout.reward, value, next_value, *ends)
        samples = Sample(
            rollout.observation, rollout.action, rollout.extras, advantage, target, valid
        )._replace(value=value)
        samples = self.adjust_samples(samples, rollout, ends, state.critic.model, lambda x: x)
        if not self.normalise_advantages:
            return samples
        return samples._replace(advantage=jax.vmap(standardised, -1, -1)(samples.advantage, valid))

    def total_loss(
        self, actor: TeamActor, critic: TeamValues, batch: Sample, clock: Clock
    ) -> tuple[Array, Metrics]:
        observation = batch.observation
        log_probability, entropy = actor.distribution(observation, observation.mask).assess(
            batch.action
        )
        terms = self.terms(batch, log_probability, entropy, critic(observation), clock)
        terms |= self.wrapper_terms(critic, observation, batch)
        means = {name: means_where(term, batch.valid) for name, term in terms.items()}
        metrics = {name: each.mean() for name, each in means.items()}
        for name in ("actor_loss", "value_loss"):
            metrics |= by_member(name, means[name], actor.actors.members)
        return self.combined(metrics, clock), metrics

    def learn(
        self, state: State, batch: Transition[Observation], clock: Clock, key: Array
    ) -> Learned:
        return self.descend(self.total_loss, state, self.samples(state, batch), clock, key)


@dataclass(frozen=True, kw_only=True)
class MAPPO(TeamPPO):
    """Multi-agent PPO: each agent's critic sees the whole state."""

    reads_state = True


@dataclass(frozen=True, kw_only=True)
class IPPO(TeamPPO):
    """Independent PPO: each agent's critic sees only what its actor does."""
