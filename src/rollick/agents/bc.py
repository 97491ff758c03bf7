"""Behaviour cloning.

Pomerleau 1988, "ALVINN". The policy is fitted to the logged actions by maximum likelihood, and
rewards are never read. Its greedy action is the behaviour policy's usual one, so it often beats a
noisy policy, and never a poor one. `clone` does the same to another algorithm's policy.
"""

from collections.abc import Callable
from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from rollick.agents.base import Learned
from rollick.agents.common.from_logs import WithLog, random_actor
from rollick.core import Batch, Observation, Spec
from rollick.maths.counting import Clock, Count
from rollick.maths.distributions import Categorical
from rollick.maths.mixed import Mixed
from rollick.networks.heads import Network, PolicyNetworks
from rollick.networks.optimiser import Optimiser, Trainable
from rollick.networks.torso import Torso
from rollick.networks.values import Greedy, branches_of
from rollick.schedules import Linear

CLONING_BATCH, CLONING_RATE = 256, 2e-3
SPREAD, MARGIN = 0.15, 0.05  # where actions span -1 to 1, and values are about 1


@dataclass(frozen=True, kw_only=True)
class BC(WithLog):
    """Behaviour cloning: act as a log does."""

    accepts = ("choice", "choices", "continuous", "mixed")
    goes_online = False

    def init(self, spec: Spec, key: Array) -> Trainable[Network]:
        torso_key, actor_key = jax.random.split(key)
        torso = Torso.create(spec, self.architecture, torso_key)
        actor = random_actor(torso.size, spec.actions, self.architecture, actor_key)
        return self.optimiser.start(Network(torso, actor))

    def policy_networks(self, state: Trainable[Network]) -> PolicyNetworks:
        return PolicyNetworks(*state.model)

    def learn(self, state: Trainable[Network], batch: Batch, clock: Clock, key: Array) -> Learned:
        def loss(network: Network) -> tuple[Array, None]:
            likelihood = action_distribution(network, batch.observation).log_probability(
                batch.action
            )
            return -jnp.mean(batch.weight * likelihood), None

        state, actor_loss, _ = state.minimise(loss, clock)
        return Learned(state, {"actor_loss": actor_loss})


def action_distribution(network: Network, observation: Observation) -> PyTree:
    """Return the distribution of any policy's action. Values stand as logits."""
    features, actor = network.torso(observation), network.head
    if isinstance(actor, Greedy):
        values = actor.head(features)
        return Categorical.of(
            values, branches_of(actor.head) or values.shape[-1:], observation.mask
        )
    return actor.distribution(features, observation.mask)


def cloning_loss(network: Network, batch: Batch, gently: bool = False) -> Array:
    """Return the cross-entropy for a choice, and the squared error otherwise.

    `gently` is for a policy that goes on learning. A Gaussian is then taught a small deviation. A
    value need only lead by a margin (Hester et al. 2018), since as a logit it would grow for ever.
    """
    options = action_distribution(network, batch.observation)
    if gently and isinstance(network.head, Greedy):
        values = options.log_probabilities
        is_other = jnp.arange(values.shape[-1]) != batch.action[..., None]
        best = (values + MARGIN * is_other).max(-1).sum(-1)
        return jnp.mean(batch.weight * (best - options.log_probability(batch.action)))
    if isinstance(options, Categorical):
        return -jnp.mean(batch.weight * options.log_probability(batch.action))
    if isinstance(options, Mixed):
        indices, numbers = jnp.split(batch.action, [options.choices], -1)
        error = ((options.numbers_with(indices).mode() - numbers) ** 2).sum(-1)
        likelihood = options.choice.log_probability(indices.astype(jnp.int32))
        return jnp.mean(batch.weight * (error - likelihood))
    errors = (options.mode() - batch.action) ** 2
    if gently and hasattr(options, "log_std"):
        errors += (SPREAD * (options.log_std - jnp.log(SPREAD))) ** 2
    return jnp.mean(batch.weight * errors.sum(-1))


def clone(
    network: Network,
    sample: Callable[[Clock, Array], Batch],
    updates: int,
    key: Array,
    gently: bool = False,
) -> tuple[Network, Array]:
    """Train the network for this many updates on sampled batches, and give its last loss too."""

    def update(trainable: Trainable[Network], number: Array) -> tuple[Trainable[Network], Array]:
        clock = Clock.at()._replace(steps=Count.of(0).plus(number))
        batch = sample(clock, jax.random.fold_in(key, number))
        return trainable.minimise(lambda x: (cloning_loss(x, batch, gently), None), clock)[:2]

    optimiser = Optimiser(Linear(CLONING_RATE, 0, updates), max_grad_norm=1.0)
    trainable, losses = jax.lax.scan(update, optimiser.start(network), jnp.arange(updates))
    return trainable.model, losses[-1]
