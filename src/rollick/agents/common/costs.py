"""The wrapper that turns an ordinary critic into one that keeps limits on costs.

`WithCosts` puts a head for the costs beside the critic's own. The actor then climbs the Lagrangian:
its value, less each cost's value times that cost's Lagrange multiplier. An algorithm reaches all
this through `WithActionCritic` or `WithStateCritic`, which change nothing in a run without limits.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from rollick.agents.base import Metrics
from rollick.agents.common.critic import critic_heads
from rollick.agents.common.ppo_loss import Sample, WithClipping
from rollick.agents.common.settings import WithCritic, WithReplay
from rollick.buffers.rollout import values_along
from rollick.core import Batch, Observation, Spec, Transition
from rollick.maths.counting import Clock
from rollick.maths.mixed import Blend
from rollick.maths.returns import advantages, discount_over
from rollick.networks.heads import Network, StateValue
from rollick.networks.layers import MLP
from rollick.networks.optimiser import Target, Trainable
from rollick.networks.teams import TeamValues

# What a critic's loss keeps beside its value. The batch's features come first.
Outputs = TypeVar("Outputs", bound=tuple[Array, ...])


class WithCosts(eqx.Module):
    """The wrapper's two heads share one torso, one optimiser and one target network."""

    reward: PyTree
    costs: PyTree

    def __call__(self, *inputs: Array | Blend) -> Array:
        return self.reward(*inputs)


def without_costs(tree: PyTree) -> PyTree:
    """Return the same networks with their reward heads alone, as a saved policy has them."""

    def is_wrapper(node: object) -> bool:
        return isinstance(node, WithCosts)

    return jax.tree.map(lambda x: x.reward if is_wrapper(x) else x, tree, is_leaf=is_wrapper)


# From replay: one Q(s, a) for each cost. The lower of two would be optimistic about a cost.


class PenalisedCritics(NamedTuple):
    """This stands in for the critics, and takes the costs off every value that they give."""

    head: WithCosts
    batch: Batch

    def __call__(self, features: Array, action: Array | Blend) -> Array:
        return less_costs(self.head(features, action), self.head, features, action, self.batch)

    def value(self, features: Array, action: Array) -> Array:
        value = self.head.reward.value(features, action)
        return less_costs(value, self.head, features, action, self.batch)

    def first(self, features: Array, action: Array) -> Array:
        value = self.head.reward.first(features, action)
        return less_costs(value, self.head, features, action, self.batch)


class WrapsCritic:
    keeps_limits: ClassVar[bool] = True

    def unwrap_critic(self, head: PyTree) -> PyTree:
        """Return the part of the critic's head that a saved policy keeps."""
        return without_costs(head)


@dataclass(frozen=True, kw_only=True)
class WithActionCritic(WrapsCritic, WithCritic, WithReplay):
    """An algorithm with this base has a critic Q(s, a), which is wrapped if the run has limits."""

    def start_critic(
        self, network: Network, spec: Spec, key: Array
    ) -> tuple[Trainable[Network], Target[Network]]:
        """Return the critic with its optimiser, and its target network."""
        network = with_cost_critics(self, network, spec, key)
        return self.critic_optimiser.start(network), self.target_of(network)

    def update_critic(
        self,
        critic: Trainable[Network],
        target: Target[Network],
        loss: Callable[[Network], tuple[Array, Outputs]],
        next_action: Callable[[Array], Array | Blend],
        batch: Batch,
        clock: Clock,
    ) -> tuple[Trainable[Network], Array, Outputs, PyTree]:
        """Take one step down `loss`, whose outputs begin with the batch's features.

        `next_action` is the policy that the critic evaluates, as a function of the next features.
        The result is that of `minimise`, and then the new critics as the actor is to climb them.
        """
        targets = cost_targets(target.model, batch, next_action)

        def total_loss(network: Network) -> tuple[Array, Outputs]:
            value, outputs = loss(network)
            return value + cost_loss(network.head, outputs[0], batch, targets), outputs

        critic, value, outputs = critic.minimise(total_loss, clock)
        head = critic.model.head
        return critic, value, outputs, head if batch.cost is None else PenalisedCritics(head, batch)


def with_cost_critics(agent: WithCritic, critic: Network, spec: Spec, key: Array) -> Network:
    if not spec.costs:
        return critic
    costs = critic_heads(agent, spec.costs, critic.torso.size, spec, jax.random.fold_in(key, 2**20))
    return Network(critic.torso, WithCosts(critic.head, costs))


def cost_targets(
    target: Network, batch: Batch, act: Callable[[Array], Array | Blend]
) -> Float[Array, "cost batch"] | None:
    """Return each cost's target. `act` gives the next action from the next features."""
    if batch.cost is None:
        return None
    features = target.torso(batch.next_observation)
    return batch.cost.T + batch.discount * target.head.costs(features, act(features))


def cost_loss(head: WithCosts, features: Array, batch: Batch, targets: Array | None) -> Array | int:
    if targets is None:
        return 0
    return jnp.mean(batch.weight * (targets - head.costs(features, batch.action)) ** 2)


def less_costs(
    value: Array, head: WithCosts, features: Array, action: Array | Blend, batch: Batch
) -> Array:
    """Return the Lagrangian, divided so that a large multiplier does not enlarge its gradient."""
    if batch.multiplier is None:
        return value
    return (value - batch.multiplier @ head.costs(features, action)) / (1 + batch.multiplier.sum())


# From rollouts: one V(s) for each cost.


@dataclass(frozen=True, kw_only=True)
class WithStateCritic(WrapsCritic, WithClipping):
    """An algorithm with this base has a critic V(s), which is wrapped if the run has limits."""

    def adjust_samples(
        self,
        samples: Sample,
        rollout: Transition[Observation],
        ends: tuple[Array, Array, Array],
        critic: PyTree,
        encode: Callable[[Observation], Array | Observation],
    ) -> Sample:
        """Let the wrapper adjust the advantages. `encode` gives the critic's input."""
        if rollout.cost is None:
            return samples
        values = values_along(lambda x: _cost_values(critic, encode(x)), rollout)
        # A cost is the whole team's, so every member answers for all of it.
        cost = rollout.cost[..., None, :] if isinstance(critic, TeamValues) else rollout.cost
        return priced(self, samples, cost, rollout.multiplier, values, ends, rollout.duration)

    def wrapper_terms(self, critic: PyTree, inputs: Array | Observation, batch: Sample) -> Metrics:
        """Return the wrapper's own losses for each sample, by name."""
        return cost_terms(batch, lambda: _cost_values(critic, inputs))

    def critic_loss(self, means: Metrics) -> Array:
        """Return the value loss together with the wrapper's."""
        return means["value_loss"] + means.get("cost_loss", 0)


def _cost_values(critic: PyTree, inputs: Array | Observation) -> Float[Array, "*step cost"]:
    if isinstance(inputs, Observation):
        return jnp.stack(critic.critics.each(lambda head, x: head.costs(x), inputs), -2)
    return critic.costs(inputs)


def value_head(agent: WithCritic, inputs: int, spec: Spec, key: Array) -> StateValue | WithCosts:
    head = StateValue(MLP.create(inputs, 1, agent.critic_architecture, key))
    if not spec.costs:
        return head
    key = jax.random.fold_in(key, 2**20)
    return WithCosts(head, MLP.create(inputs, spec.costs, agent.critic_architecture, key))


def priced(
    agent: WithClipping,
    samples: Sample,
    cost: Float[Array, "*step cost"],
    multiplier: Array | None,
    values: tuple[Array, Array],
    ends: tuple[Array, Array, Array],
    duration: Array | None = None,
) -> Sample:
    """Add targets for the cost critic, and take each cost's advantage from the reward's.

    `values` are the costs' values at each observation and the next. `ends` are the flags
    terminated, truncated and valid.
    """
    assert multiplier is not None
    terminated, truncated, valid = (jnp.broadcast_to(x[..., None], values[0].shape) for x in ends)
    cost = jnp.broadcast_to(cost, values[0].shape)
    discount = discount_over(None if duration is None else duration[..., None], agent.gamma)
    own = advantages(cost, *values, terminated, truncated, valid, discount, agent.gae_lambda)
    # A greedy step has the probability of another action, which must not overflow its ratio.
    old = jnp.where(samples.valid.T, samples.log_probability.T, 1e4).T
    return samples._replace(
        log_probability=old,
        advantage=samples.advantage - own @ multiplier,
        cost_target=values[0] + own,
    )


def cost_terms(batch: Sample, values: Callable[[], Array]) -> Metrics:
    if batch.cost_target is None:
        return {}
    return {"cost_loss": ((batch.cost_target - values()) ** 2).mean(-1)}
