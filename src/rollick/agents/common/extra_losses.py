"""Adding a subclass's own terms to the losses of an algorithm, whose `learn` knows nothing of them.

The gradient of a sum is the sum of the gradients. So for the length of one update, each `Trainable`
that holds part of the actor or the critic is handed the term, and adds its gradient to the loss's.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, PyTree

from rollick.agents.base import Agent, AgentState, Experience, Learned
from rollick.core import Batch
from rollick.errors import Refused
from rollick.maths.counting import Clock
from rollick.maths.losses import mean_where
from rollick.networks.heads import PolicyNetworks
from rollick.networks.optimiser import Trainable

ACTOR, CRITIC = "extra_actor_loss", "extra_critic_loss"
STREAM = 2**21  # of random keys, apart from those that an algorithm derives

Samples = TypeVar("Samples")
Term = Callable[[PolicyNetworks], Array]


def learn_from(
    agent: Agent, state: AgentState, batch: Experience, clock: Clock, key: Array
) -> Learned:
    """Call the agent's `learn`. A rollout gets its terms in each minibatch of `over_epochs`."""
    if isinstance(batch, Batch):
        return with_extra_losses(
            agent, lambda x, y: agent.learn(x, y, clock, key), clock, key, state, batch
        )
    if (names := _overridden(agent)) and not any(
        map(_is_trainable, jax.tree.leaves(state, _is_trainable))
    ):
        raise Refused(
            f"{type(agent).__name__} takes no gradients, so its {names[0]} would do nothing. Leave "
            "it out, or change the reward."
        )
    learned = agent.learn(state, batch, clock, key)
    if missed := [name for name in _overridden(agent) if name not in learned.metrics]:
        raise Refused(
            f"{type(agent).__name__} has an {missed[0]}, which over_epochs adds if it is given the "
            "clock. Call it so in learn, or put the term in the loss itself."
        )
    return learned


def with_extra_losses(
    agent: Agent,
    update: Callable[[AgentState, Samples], Learned],
    clock: Clock,
    key: Array,
    state: AgentState,
    batch: Samples,
) -> Learned:
    """Take this update, with any terms of the agent's own added and logged."""
    if not (names := _overridden(agent)):
        return update(state, batch)
    networks = agent.trained_networks(state)
    trainables = list(filter(_is_trainable, jax.tree.leaves(state, _is_trainable)))
    trained = {name: _trained_by(name, networks, trainables) for name in names}
    if unheard := [name for name in names if not trained[name]]:
        raise Refused(
            f"{type(agent).__name__} trains no {unheard[0].split('_')[1]} by gradients, so its "
            f"{unheard[0]} would do nothing. Leave it out, or put the term in "
            f"{CRITIC if unheard[0] == ACTOR else ACTOR}."
        )
    # Adam's count tells one minibatch of a rollout from the next.
    key = jax.random.fold_in(jax.random.fold_in(key, STREAM), trainables[0].adam.count)  # type: ignore[union-attr]
    terms = {name: functools.partial(_mean_term, agent, name, batch, clock, key) for name in names}

    def extra_loss_of(trainable: Trainable) -> Callable[[PyTree], Array] | None:
        held = [id(leaf) for leaf in jax.tree.leaves(trainable.model)]
        own = [name for name in names if trained[name].intersection(held)]

        def extra_loss(model: PyTree) -> Array:
            leaves = dict(zip(held, jax.tree.leaves(model), strict=True))

            def varying(name: str) -> PolicyNetworks:
                varied = {k: x for k, x in leaves.items() if k in trained[name]}
                return jax.tree.map(lambda leaf: varied.get(id(leaf), leaf), networks)

            return jnp.stack([terms[name](varying(name)) for name in own]).sum()

        return extra_loss if own else None

    learned = update(_handing_out(extra_loss_of, state), batch)
    metrics = learned.metrics | {name: term(networks) for name, term in terms.items()}
    return Learned(_handing_out(lambda _: None, learned.state), metrics, learned.errors)


def _overridden(agent: Agent) -> list[str]:
    return [x for x in (ACTOR, CRITIC) if getattr(type(agent), x) is not getattr(Agent, x)]


def _trained_by(name: str, networks: PolicyNetworks, trainables: Sequence[Trainable]) -> set[int]:
    """Identify the arrays that a term trains. It trains the torso if its network's loss does."""
    torso, actor, critic = map(_identities, (networks.torso, networks.actor, networks.critic))
    holders = [_identities(trainable.model) for trainable in trainables]
    if name == CRITIC:
        return critic | torso if any(held & critic for held in holders) else set()
    actor -= critic
    return {leaf for held in holders if held & actor for leaf in held & (actor | torso)}


def _mean_term(
    agent: Agent, name: str, batch: PyTree, clock: Clock, key: Array, networks: PolicyNetworks
) -> Array:
    """Average a term as the loss's own are: by the samples' weights, or over the valid ones."""
    term = getattr(agent, name)(networks, batch, clock, key)
    counted = batch.weight if isinstance(batch, Batch) else batch.valid
    if term is None or jnp.shape(term) not in ((), counted.shape):
        given = None if term is None else f"the shape {jnp.shape(term)}"
        raise Refused(
            f"{name} must return one number, or one for each sample, in the shape "
            f"{counted.shape}. It returned {given}."
        )
    if not jnp.ndim(term):
        return jnp.asarray(term, jnp.float32)
    return jnp.mean(counted * term) if isinstance(batch, Batch) else mean_where(term, counted)


def _handing_out(
    extra_loss_of: Callable[[Trainable], Callable[[PyTree], Array] | None], state: AgentState
) -> AgentState:
    def hand_to(node: PyTree) -> PyTree:
        if not _is_trainable(node):
            return node
        return dataclasses.replace(node, extra_loss=extra_loss_of(node))

    return jax.tree.map(hand_to, state, is_leaf=_is_trainable)


def _is_trainable(node: object) -> bool:
    return isinstance(node, Trainable)


def _identities(tree: PyTree) -> set[int]:
    return {id(leaf) for leaf in jax.tree.leaves(tree)}
