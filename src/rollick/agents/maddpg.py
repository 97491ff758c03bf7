"""Multi-agent DDPG.

Lowe et al. 2017, "Multi-Agent Actor-Critic for Mixed Cooperative-Competitive Environments". To one
learner among several, the world keeps changing as the others learn, and old experience misleads.
So each member's critic is shown the whole state and everyone's action, given which nothing
changes. Its actor still sees only its own observation, so the team needs no critic to play. A
discrete action is made differentiable by the Gumbel-softmax.

Departures from the paper: a discrete action is one-hot wherever a critic reads it, with the soft
sample's gradient, and a target takes the likeliest; gradients are clipped over the whole team.
`pooled_critics` is an addition, off by default.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from rollick.agents.base import Decision, Learned
from rollick.agents.common.critic import SUMMARY
from rollick.agents.common.delayed import Delayed
from rollick.agents.common.settings import WithCritic, WithNoise, WithReplay
from rollick.agents.common.team import WithTeam, by_member, means_where
from rollick.core import GONE, PLAYING, Batch, Choices, Member, Observation, Spec
from rollick.errors import Refused, nearest
from rollick.maths.counting import Clock
from rollick.maths.distributions import gumbel_softmax
from rollick.networks.heads import CategoricalActor, Critics, DeterministicActor, PolicyNetworks
from rollick.networks.layers import MLP
from rollick.networks.optimiser import Trainable
from rollick.networks.pooled import POOLED, PooledCritics
from rollick.networks.teams import Groups, TeamActor, TeamCritics, Whole, central, mask_of
from rollick.schedules import Schedule
from rollick.settings import setting

MemberActor = CategoricalActor | DeterministicActor


class State(NamedTuple):
    critic: Trainable[TeamCritics]
    delayed: Delayed


@dataclass(frozen=True, kw_only=True)
class MADDPG(WithTeam, WithNoise, WithCritic, WithReplay):
    """Multi-agent DDPG: actors that see their own view, and critics that see everything."""

    reads_state, can_remember = True, False

    gamma: float = 0.95
    learning_rate: Schedule = 1e-2
    batch_size: int = 1024
    hidden: tuple[int, ...] = (64, 64)
    max_grad_norm: float | None = 0.5
    learning_starts: int = 25_600
    updates_per_step: float = 0.01
    tau: float | None = 0.01
    noise_kind: Literal["gaussian", "ou"] = "ou"
    local_critics: tuple[str, ...] | None = setting(
        None, "Agents or sides whose critics see only their own part; all for everyone.", fixed=True
    )
    pooled_critics: bool = setting(
        False, "Critics see their own part, and a mean over the other agents'.", fixed=True
    )
    actor_every: int = setting(1, "Critic updates for each of the actors'.", least=1, most=1000)
    gumbel_temperature: float = setting(1.0, "Softness of a discrete action's gradient.", above=0)
    output_penalty: float = setting(1e-3, "Weight on the square of an actor's outputs.", least=0)

    def local(self, members: tuple[Member, ...]) -> tuple[int, ...]:
        named = set(self.local_critics or ())
        known = ["all", *dict.fromkeys(name for x in members for name in (x.side, x.name))]
        for name in named.difference(known):
            raise Refused(
                f"--local-critics names {name}, which is no agent or side.{nearest(name, known)} "
                f"It takes: {', '.join(known)}."
            )
        return tuple(x.index for x in members if {"all", x.side, x.name} & named)

    def init(self, spec: Spec, key: Array) -> State:
        assert spec.team
        members, state = spec.team.members, spec.team.state
        local, (actor_key, critic_key) = self.local(members), jax.random.split(key)

        def is_central(member: Member) -> bool:
            return not (self.pooled_critics or member.index in local)

        def actor_head(member: Member, inputs: int, key: Array) -> MemberActor:
            mlp = MLP.create(inputs, member.actions.size, self.architecture, key, 0.05)
            if isinstance(member.actions, Choices):
                return CategoricalActor(mlp, member.actions.sizes)
            return DeterministicActor(mlp)

        def critic_head(member: Member, inputs: int, key: Array) -> Critics:
            inputs += (spec if is_central(member) else member).actions.size
            inputs += POOLED * self.pooled_critics
            return Critics.create(1, inputs, self.critic_architecture, key)

        actor = TeamActor(self.actors(spec, actor_head, actor_key))
        critics = Groups.create(
            [central(x, state) if is_central(x) else x for x in members],
            spec,
            self.critic_architecture,
            self.share_critics,
            critic_head,
            critic_key,
            SUMMARY,
            apart=lambda member: member.index in local,
        )
        critic = (
            PooledCritics.create(critics, local, jax.random.fold_in(critic_key, len(members)))
            if self.pooled_critics
            else TeamCritics(critics, local)
        )
        targets = self.target_of(actor), self.target_of(critic)
        delayed = Delayed(self.optimiser.start(actor), *targets, jnp.zeros(len(members)))
        return State(self.critic_optimiser.start(critic), delayed)

    def policy_networks(self, state: State) -> PolicyNetworks:
        return PolicyNetworks(Whole(), state.delayed.actor.model, state.critic.model)

    def act(
        self, state: State, observation: Observation, carry: Array, clock: Clock, key: Array
    ) -> Decision:
        """A discrete action explores by being sampled, and a continuous one by noise."""
        actor = state.delayed.actor.model
        distribution = actor.distribution(observation, observation.mask)
        parts = [member.actions for member in actor.actors.members]
        discrete = np.repeat([isinstance(x, Choices) for x in parts], [x.columns for x in parts])
        return self.sample_with_noise(distribution, carry, clock, key, discrete)

    def targets(self, state: State, batch: Batch) -> Float[Array, "batch member"]:
        """Return equation 6. A member that has terminated has no future, though others play on."""
        following, critic = batch.next_observation, state.delayed.target_critic.model
        action = state.delayed.target_actor.model.distribution(following, following.mask).mode()
        there = following.status != GONE
        values = critic(following, critic.encode(action, there))  # type: ignore[arg-type]
        return batch.reward + batch.discount[:, None] * there * values

    def proposal(
        self, head: MemberActor, features: Array, mask: Array | None, key: Array
    ) -> tuple[Array, Array]:
        """Return a member's action for its critic, with a gradient, and its outputs' square."""
        if isinstance(head, DeterministicActor):
            return head.with_square(features)
        outputs = head.mlp(features)
        noise = jax.random.gumbel(key, outputs.shape)
        action = gumbel_softmax(outputs, noise, head.sizes, mask, self.gumbel_temperature)
        return action, (outputs**2).mean(-1)

    def learn(self, state: State, batch: Batch, clock: Clock, key: Array) -> Learned:
        observation, target = batch.observation, self.targets(state, batch)
        playing = jnp.asarray(observation.status == PLAYING)
        taken = state.critic.model.encode(batch.action, playing)
        members = state.critic.model.critics.members

        def critic_loss(critic: TeamCritics) -> tuple[Array, tuple[Array, Array]]:
            values = critic(observation, taken)
            losses = means_where(batch.weight[:, None] * self.value_loss(target - values), playing)
            return losses.sum(), (losses, values)

        critic, _, (value_losses, values) = state.critic.minimise(critic_loss, clock)

        def actor_loss(actor: TeamActor) -> tuple[Array, Array]:
            """The gradient of this loss is equation 5. The others' actions are those in replay."""
            keys = jax.random.split(key, len(members))
            proposals = actor.actors.each(
                self.proposal,
                observation,
                lambda x: mask_of(x, observation.mask),
                lambda x: keys[x.index],
            )
            own, squares = zip(*proposals, strict=True)
            penalty = self.output_penalty * jnp.stack(squares, -1)
            losses = means_where(penalty - critic.model(observation, taken, own), playing)
            return losses.sum(), losses

        delayed = state.delayed.every(self.actor_every, actor_loss, critic.model, clock)
        errors = playing * jnp.abs(target - values)
        metrics = {
            **by_member("value_loss", value_losses, members),
            **by_member("actor_loss", delayed.actor_loss, members),
            "value": means_where(values, playing).mean(),
            "value_error": means_where(errors, playing).mean(),
        }
        return Learned(State(critic, delayed), metrics, errors.mean(-1))
