"""Critics of a continuous action that learn the distribution of returns, as C51's values do.

The gradient of a cross-entropy is bounded however large the error is, so a rare fall does not upset
what was learned elsewhere (Lee et al. 2025, "Hyperspherical Normalization for Scalable Deep
Reinforcement Learning").
"""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PyTree

from rollick.agents.common.costs import WithActionCritic, without_costs
from rollick.agents.common.critic import create_critics, critic_torso
from rollick.core import Batch, Spec
from rollick.errors import Refused
from rollick.maths.quantiles import project
from rollick.networks.heads import AtomCritics, Network
from rollick.settings import setting


@dataclass(frozen=True, kw_only=True)
class WithAtoms(WithActionCritic):
    """The critics are ordinary ones unless `atoms` is set. Their grid spans `largest_return`."""

    atoms: int | None = setting(
        None,
        "Learn each return as probabilities on a grid of this many points.",
        least=2,
        most=1000,
        fixed=True,
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.atoms and self.loss != "squared":
            raise Refused("--atoms has a loss of its own. Leave out that or --loss.")

    def first_critics(self, count: int, spec: Spec, key: Array) -> Network:
        if not (self.atoms and self.largest_return):
            return create_critics(self, count, spec, key)
        torso_key, head_key = jax.random.split(key)
        torso = critic_torso(self, spec, torso_key)
        inputs = torso.size + spec.actions.columns
        largest, layers = self.largest_return * self.reward_scale, self.critic_architecture
        head = AtomCritics.create(count, inputs, self.atoms, largest, layers, head_key)
        return Network(torso, head)

    def compare_with_target(
        self, head: PyTree, features: Array, action: Array, target: Array
    ) -> tuple[Array, Array, Array]:
        """Return each critic's losses, values and errors, as [critic, batch]."""
        if not self.atoms:
            values = head(features, action)
            return self.value_loss(target - values), values, target - values
        critics: AtomCritics = without_costs(head)
        logs = jax.nn.log_softmax(critics.logits(features, action))
        values = critics.mean_of(jnp.exp(logs))
        return -(target * logs).sum(-1), values, critics.mean_of(target) - values


def categorical_targets(
    head: PyTree, features: Array, action: Array, bonus: Float[Array, " batch"], batch: Batch
) -> Float[Array, "batch atom"]:
    """Back up the whole distribution of whichever of two critics has the lower mean."""
    critics: AtomCritics = without_costs(head)
    first, second = jax.nn.softmax(critics.logits(features, action))
    lower = jnp.where((critics.mean_of(first) < critics.mean_of(second))[:, None], first, second)
    returns = batch.reward[:, None] + batch.discount[:, None] * (critics.atoms + bonus[:, None])
    return project(returns, lower, critics.atoms)
