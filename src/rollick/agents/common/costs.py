"""Critics of the costs that have limits, and what an actor makes of them.

An actor climbs its value less each cost's, at the price that the batch gives. With no limits every
function here leaves things as they were, so that an algorithm is written once.
"""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from rollick.agents.base import Metrics
from rollick.agents.common.critic import critic_heads
from rollick.agents.common.ppo_loss import Sample, WithClipping
from rollick.agents.common.settings import WithCritic
from rollick.core import Batch, Spec
from rollick.maths.returns import advantages
from rollick.networks.heads import Network, StateValue
from rollick.networks.layers import MLP


class WithCosts(eqx.Module):
    """A head with one for the costs beside it. Both share its torso, optimiser and target."""

    reward: Any
    costs: Any

    def __call__(self, *inputs: Any) -> Any:
        return self.reward(*inputs)


def without_costs(tree: Any) -> Any:
    """The same networks with their reward heads alone, as a policy keeps them."""

    def is_pair(node: Any) -> bool:
        return isinstance(node, WithCosts)

    return jax.tree.map(lambda x: x.reward if is_pair(x) else x, tree, is_leaf=is_pair)


# From replay: one Q(s, a) for each cost. The lower of two would be optimistic about a cost.


def with_cost_critics(agent: WithCritic, critic: Network, spec: Spec, key: Array) -> Network:
    if not spec.costs:
        return critic
    costs = critic_heads(agent, spec.costs, critic.torso.size, spec, jax.random.fold_in(key, 2**20))
    return Network(critic.torso, WithCosts(critic.head, costs))


def cost_targets(
    target: Network, batch: Batch, act: Callable[[Array], Any]
) -> Float[Array, "cost batch"] | None:
    """`act` gives the next action, from the features of the next observation."""
    if batch.cost is None:
        return None
    features = target.torso(batch.next_observation)
    return batch.cost.T + batch.discount * target.head.costs(features, act(features))


def cost_loss(head: Any, features: Array, batch: Batch, targets: Array | None) -> Any:
    if targets is None:
        return 0
    return jnp.mean(batch.weight * (targets - head.costs(features, batch.action)) ** 2)


def less_costs(value: Array, head: Any, features: Array, action: Any, batch: Batch) -> Array:
    """Divided so that a high price does not make the actor's gradient any larger."""
    if batch.multiplier is None:
        return value
    return (value - batch.multiplier @ head.costs(features, action)) / (1 + batch.multiplier.sum())


# From rollouts: one V(s) for each cost.


def value_head(agent: WithCritic, inputs: int, spec: Spec, key: Array) -> Any:
    head = StateValue(MLP.create(inputs, 1, agent.critic_architecture, key))
    if not spec.costs:
        return head
    key = jax.random.fold_in(key, 2**20)
    return WithCosts(head, MLP.create(inputs, spec.costs, agent.critic_architecture, key))


def priced(
    agent: WithClipping,
    samples: Sample,
    cost: Float[Array, "*step cost"],
    multiplier: Any,
    values: tuple[Array, Array],
    ends: tuple[Array, Array, Array],
) -> Sample:
    """With targets for the cost critic, and each cost's advantage taken from the reward's.

    `values` are the costs' at each observation and the next; `ends` as `advantages` takes them.
    """
    terminated, truncated, valid = (jnp.broadcast_to(x[..., None], values[0].shape) for x in ends)
    cost = jnp.broadcast_to(cost, values[0].shape)
    own = advantages(cost, *values, terminated, truncated, valid, agent.gamma, agent.gae_lambda)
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
